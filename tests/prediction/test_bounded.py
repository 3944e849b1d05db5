import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from errorbar import calibrate
from errorbar.prediction import (
    CensoredNormal,
    LogWarp,
    Mixture,
    Normal,
    Quantiles,
    Samples,
    StudentT,
    Warped,
)
from errorbar.prediction.bounded import Bounded, bounded, latent_values
from errorbar.prediction.copula import CopulaMixture


@pytest.mark.parametrize("centre", [-4, -1, 0, 0.5, 2.5, 4, 30])
def test_a_clipped_normal_has_the_closed_forms_of_a_censored_one(centre):
    ours = Bounded(Normal([centre] * 3, 1.0), 0, np.inf, 0)
    exact, y = CensoredNormal([centre] * 3, 1.0, 0), [0, 0.3, 5]
    for name in ("mean", "std"):
        assert_allclose(getattr(ours, name), getattr(exact, name), rtol=1e-3, atol=1e-6)
    for name in ("cdf", "log_prob", "crps"):
        assert_allclose(getattr(ours, name)(y), getattr(exact, name)(y), rtol=1e-4, atol=1e-6)


def test_what_lies_beyond_either_bound_lies_on_it():
    p, law = Bounded(StudentT([90.0] * 3, 20, 4), 0, 100, 0), stats.t(4, 90, 20)
    assert_allclose(np.exp(p.log_prob([0, 50, 100])), [law.cdf(0), law.pdf(50), law.sf(100)])
    assert_allclose(p.cdf([-1e-9, 0, 100]), [0, law.cdf(0), 1])
    assert (p.log_prob([-1, 101, 1e9]) == -np.inf).all()
    assert_allclose(p.interval(0.9)[1], 100)
    assert_allclose(p.mean, law.expect(lb=0, ub=100) + 100 * law.sf(100), rtol=1e-5)


@pytest.mark.parametrize(("centre", "scale"), [(0.2, 0.4), (3, 2), (40, 30), (500, 3)])
def test_whole_numbers_agree_with_sums_over_all_of_them(centre, scale):
    p, k = Bounded(Normal([centre], scale), 0, np.inf, 1), np.arange(1000)
    cdf = stats.norm.cdf(k + 0.5, centre, scale)
    mass, y = np.diff(cdf, prepend=0), round(centre) + 1
    assert_allclose(p.mean, mass @ k, rtol=1e-3)
    assert_allclose(p.std, np.sqrt(mass @ (k - mass @ k) ** 2), rtol=2e-3)
    assert_allclose(p.log_prob([y]), np.log(mass[y]))
    assert_allclose(p.crps([y]), np.sum((cdf - (k >= y)) ** 2), rtol=2e-3)
    assert p.quantile(0.8) == cdf.searchsorted(0.8)
    assert p.log_prob([y + 0.5]) == -np.inf


def test_an_ensemble_on_a_log_scale_bears_out_its_draws():
    members = Mixture([StudentT([0.3, -1, 2], scale, 30) for scale in (0.3, 0.8)])
    p = Bounded(Warped(members, [LogWarp(0, 20, -1)]), 0, np.inf, 1)
    draws = p.sample(200_000, seed=0)
    assert draws.min() == 0
    assert not (draws % 1).any()
    assert_allclose(draws.mean(0), p.mean, atol=4 * draws.std() / 200_000**0.5)
    k = np.arange(500.0)
    mass = np.diff([p.cdf(value) for value in k], axis=0, prepend=0)
    assert_allclose(p.std, np.sqrt(k**2 @ mass - (k @ mass) ** 2), rtol=1e-4)


def test_members_that_agree_on_the_bound_leave_no_epistemic_part():
    p = Bounded(Mixture([Normal([-50.0, 50], 1), Normal([-20.0, 56], 1)]), 0, np.inf, 0)
    assert_allclose(p.epistemic_std, [0, 3], atol=1e-6)
    assert_allclose(p.aleatoric_std, [0, 1], atol=1e-6)


def test_draws_stay_draws():
    p = bounded(Samples([[-1.0], [0.4], [7.0]]), 0, 5, 1)
    assert isinstance(p, Samples)
    assert_allclose(p.mean, 5 / 3)


@pytest.mark.parametrize("step", [0, 1])
def test_the_std_of_a_clipped_mixture_is_that_of_its_draws(step):
    weights = np.random.default_rng(0).dirichlet([3, 3, 3], 50).T
    parts = [Normal(np.full(50, centre), 0.5) for centre in (-8, 1, 2)]
    p = Bounded(Mixture(parts, weights), 0, np.inf, step)
    assert_allclose(p.std, p.sample(20_000, seed=0).std(0), rtol=0.05)


def test_latent_values_follow_the_law_before_it_was_clipped():
    p = Bounded(Normal(np.ones(5000), 2), 0, 3, 1)
    z = latent_values(p, p.sample(1, seed=1)[0])
    assert stats.kstest(z, stats.norm(1, 2).cdf).pvalue > 0.01


@given(st.floats(-30, 30), st.floats(0.01, 30), st.integers(1, 20), st.booleans())
def test_every_answer_keeps_to_the_range(centre, scale, high, whole):
    p = Bounded(StudentT([centre], scale, 3), 0, high, whole)
    values = np.concatenate([p.mean, *p.interval(0.99), *p.sample(20, seed=0)])
    assert ((values >= -1e-9) & (values <= high + 1e-9)).all()
    assert 0 <= p.std[0] <= high / 2 + 1e-3
    assert p.exceedance(high) == 0


@pytest.mark.parametrize("quantiles", [False, True])
def test_cqr_on_counts_covers_no_more_than_its_level(quantiles):
    rng = np.random.default_rng(0)
    p = Normal(rng.uniform(3, 9, 8000), 0.8)
    y = bounded(p, 0, np.inf, 1).sample(1, seed=0)[0]
    p = Quantiles([0.05, 0.95], p.interval(0.9)) if quantiles else p
    p = bounded(p, 0, np.inf, 1)
    lower, upper = calibrate(p[:4000], y[:4000], method="cqr")(p[4000:]).interval(0.9)
    assert np.mean((lower <= y[4000:]) & (y[4000:] <= upper)) == pytest.approx(0.9, abs=0.02)


def test_a_copula_joins_the_targets_and_leaves_each_its_own_law():
    factor = np.array([[0.9], [0.8], [-0.5]])
    p = CopulaMixture([Normal([[1.0, 2, 3]], [[1.0, 2, 3]])], factor)
    exact = np.where(np.eye(3), 1, factor @ factor.T) * np.outer([1, 2, 3], [1, 2, 3])
    draws = p.sample(40_000, seed=0)[:, 0]
    assert_allclose(p.covariance[0], exact)
    assert_allclose(np.cov(draws.T), exact, rtol=0.05)
    assert stats.kstest(draws[:, 1], stats.norm(2, 2).cdf).pvalue > 0.01


def test_a_single_draw_is_as_dependent_as_many():
    p = CopulaMixture([Normal(np.zeros((4000, 2)), 1)], np.full((2, 1), 0.9))
    assert np.corrcoef(p.sample(1, seed=0)[0].T)[0, 1] == pytest.approx(0.81, abs=0.03)
