import numpy as np
import pytest
import scoringrules as sr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from errorbar._errors import ErrorbarWarning, InputError
from errorbar.prediction import Point, Quantiles, Samples


def test_samples_agree_with_numpy_and_scoringrules():
    rng = np.random.default_rng(0)
    draws, y = rng.normal(size=(13, 30)), rng.normal(size=30)
    p, levels = Samples(draws), [0.01, 0.3, 0.95]
    assert_allclose([p.mean, p.std], [draws.mean(0), draws.std(0)])
    assert_array_equal(p.quantile(levels), np.quantile(draws, levels, 0, method="inverted_cdf"))
    assert_allclose(p.crps(y), sr.crps_ensemble(y, draws.T, estimator="nrg"), rtol=1e-12)


def test_rounding_in_the_level_does_not_move_a_rank():
    assert Samples(np.arange(1, 101)[:, None]).interval(0.7) == (15, 85)


@pytest.mark.parametrize(("draws", "crps"), [([-1, 1], 0.5), ([-10, 10], 5), ([3], 3)])
def test_crps_of_atoms_at_any_offset(draws, crps):
    for offset in 0, 1e9:
        assert Samples(offset + np.array(draws)[:, None]).crps([offset]) == crps


def test_sampling_keeps_each_draw_whole():
    drawn = Samples([[0, 10], [1, 11], [2, 12]]).sample(50, seed=0)
    assert set(map(tuple, drawn)) == {(0, 10), (1, 11), (2, 12)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_given_quantiles_come_back_exactly(dtype):
    p = Quantiles(np.array([0.95, 0.05, 0.5], dtype), [[7], [0.1], [2]])
    assert p.interval(0.9) == (0.1, 7)
    assert p.to_frame().to_dict("list") == {"median": [2], "lower": [0.1], "upper": [7]}


def test_interpolation_is_exact_for_a_normal():
    law, levels = stats.norm(3, 2), np.array([0.05, 0.6, 0.95])
    p = Quantiles(levels, law.ppf(levels)[:, None])
    assert_allclose(p.quantile([0.1, 0.5, 0.9])[:, 0], law.ppf([0.1, 0.5, 0.9]))


def test_crossed_quantiles_are_sorted_and_counted():
    with pytest.warns(ErrorbarWarning, match="cross in 1 row"):
        p = Quantiles([0.05, 0.95], [[5, 0], [-5, 1]])
    assert_array_equal(p.interval(0.9), [[-5, 0], [5, 1]])


def test_infinite_quantiles_stay_infinite():
    p = Quantiles([0.05, 0.95], [[-np.inf], [np.inf]])
    assert p.interval(0.9) == p.interval(0.5) == (-np.inf, np.inf)


def test_a_point_is_scored_by_its_absolute_error():
    assert_array_equal(Point([1, 2]).crps([4, 1.5]), [3, 0.5])


DECILES = Quantiles([0.1, 0.9], [[0], [1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Point([1]).interval(0.9), r"no interval.*eb\.Normal"),
        (lambda: Point([1]).std, "no std"),
        (lambda: Samples([[1], [2]]).log_prob([1]), "no density. Use crps"),
        (lambda: Samples([[1], [2]]).epistemic_std, r"eb\.Mixture"),
        (lambda: Samples([1, 2]), r"draws\[:, None\]"),
        (lambda: DECILES.mean, "Use quantile or interval"),
        (lambda: DECILES.interval(0.9), "use level=0.8 or lower"),
        (lambda: DECILES.to_frame(), "use level=0.8 or lower"),
        (lambda: Quantiles([0.1, 0.9], np.zeros((5, 2))), r"values\.T"),
        (lambda: Quantiles([10, 90], [[0], [1]]), "levels has 2 impossible values"),
        (lambda: Quantiles([0.5, 0.5], [[0], [1]]), "distinct"),
    ],
)
def test_refusals_say_what_would_work(call, message):
    with pytest.raises(InputError, match=message):
        call()
