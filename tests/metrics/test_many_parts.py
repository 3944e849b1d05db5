"""The short cuts that keep a breakdown into many groups or targets fast."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import errorbar as eb
from errorbar.metrics.calibration import LEVELS, Curve, binomial_draws
from errorbar.metrics.definitions import for_labels, for_numbers
from errorbar.metrics.summaries import UndefinedError
from errorbar.metrics.units import Sampling

SCORES = for_numbers(15) | for_labels(15)


@pytest.mark.parametrize("name", ["r2", "std_variation", "ause", "error_correlation", "aurc"])
@given(n=st.integers(2, 60), digits=st.integers(0, 3), units=st.booleans(), seed=st.integers(0, 99))
def test_all_resamples_at_once_give_the_interval_of_one_at_a_time(name, n, digits, units, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=n).round(digits), 1e3 + rng.gamma(2, size=n).round(digits)
    terms = {"std_variation": [second], "aurc": [second, first > 0]}.get(name, [first, second])
    unit = np.unique(rng.integers(n, size=n), return_inverse=True)[1] if units else None
    summary, sampling = SCORES[name].summary, Sampling(n, unit)
    try:
        expected = replace(summary, at_once=None).score(sampling, *terms)
    except UndefinedError:
        return
    np.testing.assert_allclose(summary.score(sampling, *terms), expected, rtol=1e-6, atol=1e-9)


def test_binomial_draws_have_the_binomial_distribution_and_are_independent():
    count, chance = np.array([1, 7, 7, 40, 900, 9000]), np.array([0.3, 0, 1, 0.02, 0.5, 0.999])
    draws = binomial_draws(count, chance, 1000)
    for own, n, p in zip(draws.T, count, chance, strict=True):
        below = np.searchsorted(np.sort(own), np.arange(n + 1), "right") / 1000
        # A systematic sample is off by less than one draw.
        np.testing.assert_allclose(below, stats.binom.cdf(np.arange(n + 1), n, p), atol=1e-3)
    assert abs(np.corrcoef(draws[:, 4], draws[:, 5])[0, 1]) < 4 / np.sqrt(1000)


@pytest.mark.parametrize("norm", ["mean", "rms"])
def test_the_noise_of_a_coverage_curve_is_that_of_resampling_it(norm):
    rng, error = np.random.default_rng(0), Curve(norm)
    pit = special.ndtr(3 * rng.normal(size=200))
    gaps = error.gaps(np.column_stack([pit, pit]))
    again = [error.gaps(np.tile(rng.choice(pit, (200, 1)), 2)).observed for _ in range(1000)]
    expected = error.size(np.array(again) - gaps.observed)
    assert gaps.observed.shape == LEVELS.shape
    # The sizes vary by half their mean, so each of the two means is good to 1.6%.
    assert gaps.noise().mean() == pytest.approx(expected.mean(), rel=0.08)


def test_the_energy_score_of_many_targets_is_unbiased():
    n, targets = 200, 400
    y = np.random.default_rng(0).normal(size=(n, targets))
    found = eb.evaluate(eb.Normal(np.zeros(y.shape), 1), y, scores="energy_score")["energy_score"]
    # Both distances are sqrt(2) times a chi variable.
    exact = np.sqrt(2) * stats.chi(targets).mean() / 2
    assert abs(found.value - exact) < found.high - found.low


@pytest.mark.parametrize("shape", [(30,), (3, 4, 4)], ids=["rows", "pixels"])
def test_a_tally_goes_through_pickle_and_on(shape):
    rng = np.random.default_rng(0)
    for p, y in [
        (eb.Normal(rng.normal(size=shape), 1), rng.normal(size=shape)),
        (eb.Bernoulli(rng.random(shape)), rng.integers(2, size=shape)),
    ]:
        tally = pickle.loads(pickle.dumps(eb.Tally().add(p[:2], y[:2]))).add(p[2:], y[2:])
        for name, score in eb.evaluate(p, y).items():
            assert tally.scores()[name] == pytest.approx(score)
