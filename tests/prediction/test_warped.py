from itertools import pairwise

import numpy as np
import pytest
import scoringrules as sr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from errorbar._errors import InputError
from errorbar.prediction import LogWarp, Mixture, Normal, StudentT, Warped, concatenate

RIGHT, LEFT = LogWarp(0, 60, -1), LogWarp(-5, 2, 2.5)
PURE_LOG = LogWarp(1e-6, 1e12, 0)


def test_the_warp_is_a_logarithm_continued_by_its_tangents():
    assert_allclose(RIGHT.forward([-3, 0, 9, 60, 121]), [-3, 0, *np.log([10, 61]), np.log(61) + 1])
    assert_allclose(LEFT.forward([1.5, 2, 3]), [0, np.log(2), np.log(2) + 2], atol=1e-15)
    assert_allclose(np.exp(RIGHT.log_slope([-3, 9, 121])), [1, 1 / 10, 1 / 61])


@given(st.sampled_from([RIGHT, LEFT]), st.floats(-1e4, 1e4))
def test_the_warp_increases_and_can_be_undone(warp, y):
    assert warp.forward(y + 1e-6) > warp.forward(y)
    assert warp.inverse(warp.forward(y)) == pytest.approx(y, rel=1e-12, abs=1e-12)


def test_a_warped_normal_is_lognormal_when_the_tangents_are_out_of_reach():
    mu, sigma, y = np.array([0, 3, -1]), np.array([1e-3, 0.4, 1.2]), np.array([1, 30, 0.01])
    p, law = Warped(Normal(mu, sigma), [PURE_LOG]), stats.lognorm(sigma, scale=np.exp(mu))
    assert_allclose(p.interval(0.9), law.interval(0.9), rtol=1e-12)
    assert_allclose(p.log_prob(y), law.logpdf(y), rtol=1e-10)
    assert_allclose([p.mean, p.std], [law.mean(), law.std()], rtol=1e-6)
    assert_allclose(p.crps(y), sr.crps_lognormal(y, mu, sigma), rtol=1e-6)


def test_the_variance_is_split_after_warping():
    members = [stats.lognorm(0.3, scale=1), stats.lognorm(0.5, scale=np.e)]
    p = Warped(Mixture([Normal([0], 0.3), Normal([1], 0.5)]), [PURE_LOG])
    assert p.aleatoric_std**2 == pytest.approx(np.mean([law.var() for law in members]))
    assert p.epistemic_std == pytest.approx(np.std([law.mean() for law in members]))
    # Given the mean m ~ N(0, 0.3), the expected target is exp(m + 0.4**2 / 2).
    p = Warped(Normal([0], 0.5, epistemic_std=0.3), [PURE_LOG])
    assert p.epistemic_std == pytest.approx(stats.lognorm.std(0.3, scale=np.exp(0.08)))


@pytest.mark.parametrize("warp", [RIGHT, LEFT], ids=["right", "left"])
@pytest.mark.parametrize(
    ("loc", "scale", "df"), [(0.3, 0.01, 3), (0.5, 0.5, 2.5), (-3, 2, 5), (7, 0.3, 40)]
)
def test_moments_and_crps_are_the_integrals_that_define_them(warp, loc, scale, df):
    p, y = Warped(StudentT([loc], scale, df), [warp]), 1.0
    marks = (warp.forward([warp.low, warp.high, y]) - loc) / scale
    edges = np.sort([-np.inf, *marks, -4, 4, np.inf])
    peak = stats.t.pdf(0, df)

    def integral(function):
        def integrand(t):
            return function(t, warp.inverse(loc + scale * t))

        return sum(integrate.quad(integrand, a, b, epsabs=1e-11)[0] for a, b in pairwise(edges))

    def expectation(function):
        return integral(lambda t, x: function(t, x) * peak * (1 + t * t / df) ** (-(df + 1) / 2))

    mean = expectation(lambda t, x: x)
    assert p.mean == pytest.approx(mean, rel=1e-6)
    assert p.std**2 == pytest.approx(expectation(lambda t, x: (x - mean) ** 2), rel=1e-6)
    # The CRPS is twice the pinball loss, averaged over all levels.
    crps = expectation(lambda t, x: 2 * ((x > y) - special.stdtr(df, t)) * (x - y))
    assert p.crps([y]) == pytest.approx(crps, rel=1e-6)


def test_no_warp_changes_nothing():
    base, y = StudentT([1e-20, 1e9], [1e-21, 1], 3), [0, 1e9]
    p = Warped(base, [None])
    assert p.to_frame().equals(base.to_frame())
    assert_array_equal([p.log_prob(y), p.crps(y)], [base.log_prob(y), base.crps(y)])


def test_degenerate_spreads():
    p = Warped(StudentT(np.log([10, 10]), [0, 1], 1.5), [RIGHT])
    assert_array_equal(p.std, [0, np.inf])
    assert p.mean[0] == pytest.approx(9)
    assert p.crps([2, 2])[0] == pytest.approx(7)


def test_predictions_with_different_warps_can_be_joined():
    parts = [Warped(Normal([0.5], 0.2), [warp]) for warp in (RIGHT, None, LEFT)]
    joined = concatenate(parts)
    assert_allclose(joined.std, [part.std[0] for part in parts], rtol=1e-6)
    assert_allclose(joined.crps([1, 1, 1]), [part.crps([1])[0] for part in parts], rtol=1e-6)


def test_bad_input_is_explained():
    with pytest.raises(InputError, match="pole outside"):
        LogWarp(0, 1, 0)
    with pytest.raises(InputError, match="needs 2 warps, but got 1"):
        Warped(Normal(np.zeros((3, 2)), 1), [RIGHT])
    with pytest.raises(InputError, match="only once"):
        Warped(Warped(Normal([0], 1), [RIGHT]), [LEFT])
