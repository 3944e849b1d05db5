import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss

import errorbar as eb
from errorbar import calibrators

RNG = np.random.default_rng(0)
LOGITS = 2 * RNG.normal(size=(8000, 3))
Y = np.argmax(LOGITS + RNG.gumbel(size=LOGITS.shape), axis=1)
ODDS = LOGITS[:, 0] * 1.5
YES = RNG.random(8000) < special.expit(ODDS)


def temperature(logits):
    return eb.calibrate(eb.Categorical(logits=logits), Y, method="temperature").parameters[
        "temperature"
    ]


@pytest.mark.parametrize("factor", [0.3, 2.5, 10, 1e5])
def test_the_temperature_scales_with_the_logits(factor):
    assert temperature(factor * LOGITS) == pytest.approx(factor * temperature(LOGITS), rel=1e-9)


def test_the_temperature_minimises_the_log_loss():
    best = optimize.minimize_scalar(
        lambda t: log_loss(Y, special.softmax(3 * LOGITS / t, axis=1)), (2, 4)
    )
    assert temperature(3 * LOGITS) == pytest.approx(best.x, rel=1e-6)


@pytest.mark.parametrize("n", [10, 100, 8000])
def test_perfect_predictions_are_trusted_as_far_as_their_number_allows(n):
    p = eb.Bernoulli(logits=np.where(YES[:n], 0.5, -0.5))
    found = eb.calibrate(p, YES[:n], method="temperature")(p)
    assert_allclose(np.exp(found.log_prob(YES[:n])), (n + 1) / (n + 2))  # Laplace's rule.
    sure = eb.Bernoulli(logits=np.where(YES[:n], 12, -12))
    assert eb.calibrate(sure, YES[:n], method="temperature").parameters == {"temperature": 1}


@pytest.mark.parametrize(
    ("method", "distorted"),
    [
        ("vector", LOGITS * [0.5, 2, 3] + [1, 0, -1]),
        ("dirichlet", LOGITS @ [[2, 0.7, 0], [-0.5, 1.3, 0], [-0.5, -1, 1]] + [1, 0, -1]),
    ],
)
def test_a_linear_map_undoes_its_own_kind_of_distortion(method, distorted):
    p, truth = eb.Categorical(logits=distorted), special.softmax(LOGITS, axis=1)
    errors = {
        m: np.abs(eb.calibrate(p, Y, method=m)(p).probs - truth).mean()
        for m in (method, "temperature")
    }
    assert errors[method] < 0.012 < 0.05 < errors["temperature"]


def test_platt_keeps_small_probabilities_and_the_order_of_large_scores():
    calibrator = eb.calibrate(eb.Bernoulli(special.expit(ODDS)), YES, method="platt")
    assert calibrator(eb.Bernoulli([0.001])).probs == pytest.approx(0.001, rel=0.35)
    large = eb.Bernoulli(logits=1e5 + ODDS)
    assert_allclose(
        eb.calibrate(large, YES, method="platt")(large).probs, special.expit(ODDS), atol=0.02
    )


def test_isotonic_is_scikit_learns():
    p = eb.Bernoulli(special.expit(3 * ODDS).round(2))
    expected = IsotonicRegression().fit_transform(p.probs, YES)
    assert_allclose(eb.calibrate(p, YES, method="isotonic")(p).probs, expected, atol=1e-4)


def test_histogram_binning_gives_each_bins_frequency():
    p, bins = eb.Bernoulli(logits=ODDS), np.argsort(ODDS).reshape(4, -1)
    found = eb.calibrate(p, YES, method=calibrators.Histogram(bins=4))(p).probs
    assert_allclose(found[bins], YES[bins].mean(1, keepdims=True).repeat(2000, 1))


@pytest.mark.parametrize("method", ["platt", "isotonic", "histogram"])
def test_one_class_at_a_time_mends_overconfidence(method):
    p = eb.Categorical(logits=4 * LOGITS)
    new = eb.calibrate(p[:4000], Y[:4000], method=method)(p[4000:])
    best = log_loss(Y[4000:], special.softmax(LOGITS[4000:], axis=1))
    assert log_loss(Y[4000:], new.probs) < best + 0.03 < log_loss(Y[4000:], p.probs[4000:]) - 0.3
