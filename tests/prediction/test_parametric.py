import numpy as np
import pytest
import scoringrules as sr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from errorbar._errors import InputError
from errorbar.prediction import Normal, StudentT, affine

LOC, SCALE, Y = np.random.default_rng(0).uniform(0.1, 4, (3, 50))


@pytest.mark.parametrize("df", [None, 2.5, 30, np.linspace(2.1, 9, 50)], ids=type)
def test_agrees_with_scipy_and_scoringrules(df):
    if df is None:
        p, law, crps = Normal(LOC, SCALE), stats.norm(LOC, SCALE), sr.crps_normal(Y, LOC, SCALE)
    else:
        p, law = StudentT(LOC, SCALE, df), stats.t(df, LOC, SCALE)
        crps = sr.crps_t(Y, df, LOC, SCALE)
    for actual, expected in [
        (p.mean, law.mean()),
        (p.std, law.std()),
        (p.cdf(Y), law.cdf(Y)),
        (p.cdf(1), law.cdf(1)),
        (p.log_prob(Y), law.logpdf(Y)),
        (p.interval(0.8), law.interval(0.8)),
        (p.crps(Y), crps),
    ]:
        assert_allclose(actual, expected, rtol=1e-10)


@given(st.floats(-1, 9))
def test_the_fast_t_cdf_keeps_its_digits_deep_in_the_tail(log_df):
    z = np.geomspace(1e-6, 1e6, 500)
    z = np.concatenate([-z, [0], z])
    actual = StudentT(np.zeros(len(z)), 1, 10**log_df).cdf(z)
    assert_allclose(actual, stats.t.cdf(z, 10**log_df), rtol=1e-10, atol=1e-300)


def test_a_t_with_huge_df_is_normal():
    t, normal = StudentT(LOC, SCALE, 1e14), Normal(LOC, SCALE)
    assert_allclose(t.log_prob(Y), normal.log_prob(Y), rtol=1e-9)
    assert_allclose(t.crps(Y), normal.crps(Y), rtol=1e-9)


def test_heavy_tails_have_no_variance_and_then_no_mean():
    assert StudentT([0], 1, 2).std == np.inf
    cauchy = StudentT([0], 1, 1)
    assert cauchy.quantile(0.75) == pytest.approx(1)
    with pytest.raises(InputError, match="df <= 1 has no mean"):
        _ = cauchy.mean
    assert list(cauchy.to_frame()) == ["median", "lower", "upper"]


@pytest.mark.parametrize("p", [Normal([1, 1, 1], 0), StudentT([1, 1, 1], -0.0, 1.5)], ids=repr)
def test_a_spread_of_zero_is_a_point_mass(p):
    assert_array_equal(p.crps([-2, 1, 3]), [3, 0, 2])
    assert_array_equal(p.cdf([-2, 1, 3]), [0, 1, 1])
    assert_array_equal(p.interval(0.9), 1)
    assert_array_equal(p.std, 0)
    with pytest.raises(InputError, match="no density"):
        p.log_prob([1, 1, 1])


def test_std_is_the_total_and_epistemic_std_a_part_of_it():
    assert Normal([0], 5, epistemic_std=3).aleatoric_std == 4
    assert Normal([0], 5).epistemic_std == 0


def test_a_column_with_a_vector_gives_a_vector():
    for p in Normal(LOC[:, None], SCALE), Normal(LOC, SCALE[:, None]):
        assert_array_equal(p.std, SCALE, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal([0, np.nan, np.nan], 1), "mean has 2 NaN values"),
        (lambda: Normal([0, 1], [1, np.inf]), "std has 1 infinite value"),
        (lambda: Normal([0, 1], [1, -1]), "std has 1 negative value"),
        (lambda: Normal([0, 1], [1, 1, 1]), r"std has shape \(3,\)"),
        (lambda: Normal(np.zeros((3, 1)), np.ones((3, 2))), r"std has shape \(3, 2\)"),
        (lambda: Normal([0], 1, epistemic_std=2), "part of std"),
        (lambda: Normal(["a"], 1), "mean must hold numbers"),
        (lambda: Normal([1j], 1), "real numbers"),
        (lambda: Normal([[1, 2], [3]], 1), "rows differ in length"),
        (lambda: Normal(np.ma.masked_equal([1, -999], -999), 1), "1 masked value"),
        (lambda: StudentT([0], 1, 0), "must be positive"),
        (lambda: Normal([0], 1).interval(90), "For 90%, use 0.9"),
        (lambda: Normal([0], 1).quantile([0.5, 1]), "q has 1 impossible level"),
        (lambda: Normal([0], 1).sample(0.5), "whole number"),
        (lambda: affine(Normal([0], 1), 0, -1), "must be positive"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
