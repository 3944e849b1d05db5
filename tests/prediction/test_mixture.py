import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import scoringrules as sr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

from errorbar._errors import InputError
from errorbar.prediction import Mixture, Normal, Point, Quantiles, Samples, StudentT, annotate

components = st.lists(
    st.tuples(st.floats(-30, 30), st.floats(-3, 1).map(lambda x: 10**x), st.floats(0.01, 1)),
    min_size=2,
    max_size=5,
).map(lambda rows: np.array(rows).T)


def test_a_normal_mixture_agrees_with_scoringrules():
    rng = np.random.default_rng(0)
    mean, std = rng.uniform(0.2, 3, (2, 40, 4))
    weights, y = rng.dirichlet(np.ones(4), 40), rng.normal(size=40)
    p = Mixture(map(Normal, mean.T, std.T), weights.T)
    assert_allclose(p.crps(y), sr.crps_mixnorm(y, mean, std, weights), rtol=1e-12)
    assert_allclose(-p.log_prob(y), sr.logs_mixnorm(y, mean, std, weights), rtol=1e-12)


@given(components, st.floats(1e-6, 1 - 1e-6), st.sampled_from([0.8, 3, 1e3]))
def test_quantiles_solve_scipys_cdf_however_far_apart_the_components(parts, level, df):
    loc, scale, weights = parts
    weights = weights / weights.sum()
    p = Mixture([StudentT([m], s, df) for m, s in zip(loc, scale, strict=True)], weights)
    reached = weights @ special.stdtr(df, (p.quantile(level) - loc) / scale)
    assert reached == pytest.approx(level, rel=1e-9)


def test_ensemble_quantiles_agree_with_a_scalar_root_finder():
    loc, scale = np.random.default_rng(0).uniform(0.5, 1.5, (2, 20, 15))
    p = Mixture([StudentT(m, s, 4) for m, s in zip(loc.T, scale.T, strict=True)])

    def excess(x, m, s):
        return special.stdtr(4, (x - m) / s).mean() - 0.95

    roots = [optimize.brentq(excess, 0, 9, row, 1e-14) for row in zip(loc, scale, strict=True)]
    assert_allclose(p.quantile(0.95), roots, rtol=1e-12)


@pytest.mark.parametrize("df", [1.2, 2.1, 4, 200])
@pytest.mark.parametrize(("apart", "uneven"), [(0.3, 0.2), (2, 0.3), (0, 3), (300, 1)])
def test_t_mixture_crps_is_the_integral_that_defines_it(df, apart, uneven):
    rng = np.random.default_rng(1)
    loc, scale = apart * rng.normal(size=4), np.exp(uneven * rng.normal(size=4))
    y = loc[0] + 2 * scale[0]

    def squared_gap(x):
        return (special.stdtr(df, (x - loc) / scale).mean() - (x > y)) ** 2

    marks = loc + scale * np.array([-30, -3, 3, 30])[:, None]
    edges = np.sort([-np.inf, y, *marks.flat, np.inf])
    expected = sum(integrate.quad(squared_gap, a, b, epsrel=1e-9)[0] for a, b in pairwise(edges))
    p = Mixture([StudentT([m], s, df) for m, s in zip(loc, scale, strict=True)])
    assert p.crps([y]) == pytest.approx(expected, rel=1e-6)


def test_only_disagreement_between_members_is_epistemic():
    def head(centre):
        return Mixture([Normal([centre - 4], 3), Normal([centre + 4], 3)], epistemic=False)

    assert (head(0).aleatoric_std, head(0).epistemic_std) == (5, 0)
    p = Mixture([head(1e9 - 12), head(1e9 + 12)])
    assert (p.mean, p.aleatoric_std, p.epistemic_std, p.std) == (1e9, 5, 12, 13)


def test_equal_members_do_not_disagree():
    p = Mixture([Normal([1e9 + 0.1], 1)] * 7)
    assert p.epistemic_std == 0
    assert p.interval(0.9)[1] - p.mean == pytest.approx(1.644854, abs=1e-6)


def test_a_component_without_weight_has_no_effect():
    p = Mixture([StudentT([1e12], 1, 1.5), Normal([0.1], 1)], [0, 1])
    assert (p.mean, p.std) == (0.1, 1)
    assert p.quantile(0.9) == pytest.approx(stats.norm.ppf(0.9, 0.1))
    assert p.crps([0.1]) == pytest.approx(0.2336950)
    assert p.sample(100, seed=0).max() < 9


def test_log_density_survives_far_in_the_tail():
    p = Mixture([Normal([0], 1), Normal([1], 1)])
    assert p.log_prob([1e3]) == pytest.approx(stats.norm.logpdf(999) - np.log(2), rel=1e-14)


def test_point_masses_are_hit_exactly():
    assert Mixture([Normal([0], 0), Normal([1], 0)]).crps([0]) == 0.25
    rain = Mixture([Point([0]), Normal([-1e-3], 9)], [0.6, 0.4], epistemic=False)
    assert_array_equal(rain.quantile([0.25, 0.75]), 0)
    tenths = Mixture([Point([value]) for value in range(10)])
    assert_array_equal(tenths.quantile([0.1, 0.8, 0.81])[:, 0], [0, 7, 8])


def test_mixing_draws_pools_them():
    draws = np.random.default_rng(0).normal(size=(8, 5))
    mixed, pooled = Mixture([Samples(draws[:2]), Samples(draws[2:])], [0.25, 0.75]), Samples(draws)
    assert_array_equal(mixed.interval(0.5), pooled.interval(0.5))
    assert_allclose(mixed.crps(np.zeros(5)), pooled.crps(np.zeros(5)))


def test_a_draw_uses_one_member_for_all_examples_but_modes_are_drawn_apart():
    parts = [Point(np.zeros(50)), Point(np.ones(50))]
    assert set(Mixture(parts).sample(20, seed=0).mean(1)) == {0, 1}
    assert not {0, 1} & set(Mixture(parts, epistemic=False).sample(20, seed=0).mean(1))


def test_many_rows_need_little_memory_and_get_the_same_answers():
    loc = np.random.default_rng(0).normal(size=(5, 100_000)) / 4
    p, y = Mixture([StudentT(m, 1, 4) for m in loc]), loc[0]
    tracemalloc.start()
    upper, crps = p.interval(0.9)[1], p.crps(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6  # One array of rows x quadrature nodes would take 26 MB.
    assert_allclose(upper[::9001], p[::9001].interval(0.9)[1], rtol=1e-12)
    assert_allclose(crps[::9001], p[::9001].crps(y[::9001]), rtol=1e-12)


def test_components_pass_on_their_names_and_flags():
    first = annotate(Normal([0, 0], 1), names=["y"], flags=["far", ""])
    p = Mixture([first, annotate(Normal([0, 0], 1), flags=["", "new"])])
    assert (p.names, list(p.flags)) == (("y",), ["far", "new"])
    with pytest.raises(InputError, match="same targets"):
        Mixture([first, annotate(first, names=["z"])])


TWO = [Normal([0, 0, 0], 1)] * 2


@pytest.mark.parametrize(
    ("parts", "weights", "message"),
    [
        (TWO, [0.5, 0.6], "sum of 1.1"),
        (TWO, [1.5, -0.5], "1 negative value"),
        (TWO, np.full((3, 2), 0.5), "components first"),
        ([], None, "list of predictions"),
        (TWO[0], None, "list of predictions"),
        ([np.zeros(3)], None, "list of predictions"),
        ([TWO[0], Normal([0], 1)], None, "one shape"),
        ([Quantiles([0.1, 0.9], [[0], [1]])], None, "Quantiles cannot be mixed"),
    ],
)
def test_bad_input_is_explained(parts, weights, message):
    with pytest.raises(InputError, match=message):
        Mixture(parts, weights)


@pytest.mark.parametrize("rows", [1, 32, 33, 200])
@pytest.mark.parametrize("df_by_row", [False, True])
def test_few_rows_and_many_have_the_quantiles_that_scipy_confirms(rows, df_by_row):
    rng = np.random.default_rng(rows)
    loc, scale = 3 * rng.normal(size=(4, rows)), rng.uniform(0.1, 2, (4, rows))
    df, weights = rng.uniform(2, 9, (4, rows if df_by_row else 1)), rng.dirichlet([2] * 4, rows).T
    p = Mixture(map(StudentT, loc, scale, df), weights)
    for level in (0.001, 0.3, 0.95):
        reached = (weights * stats.t.cdf(p.quantile(level), df, loc, scale)).sum(0)
        assert_allclose(reached, level, rtol=1e-9)
