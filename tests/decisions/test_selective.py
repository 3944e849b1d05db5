import numpy as np
import pytest
from numpy.testing import assert_allclose

import errorbar as eb


def test_a_threshold_from_validation_is_applied_by_group():
    validation = eb.selective(eb.Normal(np.zeros(10), np.arange(1, 11)), np.ones(10))
    assert (validation.threshold, validation.kept.value) == (8, 0.8)
    p, y = eb.Normal(np.zeros(4), [1, 8, 9, 9]), [1, 7, 10, 10]
    test = eb.selective(p, y, threshold=validation.threshold, groups=[*"aaab"])
    assert validation.keeps(p).tolist() == [True, True, False, False]
    assert (test.kept.value, test.after.value) == (0.5, 5)
    assert test.gain.value == pytest.approx(np.sqrt(250 / 4) - 5)
    assert test.groups["a"].gain.value == pytest.approx(np.sqrt(50) - 5)
    assert test.groups["b"].after is None
    assert_allclose(test.curve, [[0.25, 0.5, 0.75, 1], np.sqrt([1, 25, 50, 62.5])])
    assert "50.0%" in repr(test)


def classifier(rng, n):
    """Keeping error probabilities up to t has the risk t / 2."""
    doubt = rng.uniform(0, 0.5, n)
    return eb.Bernoulli(1 - doubt), rng.random(n) > doubt


def test_the_gain_in_accuracy_has_an_honest_interval():
    rng = np.random.default_rng(0)
    gains = [eb.selective(*classifier(rng, 300), threshold=0.3).gain for _ in range(150)]
    assert np.mean([gain.low < 0.1 < gain.high for gain in gains]) == pytest.approx(0.95, abs=0.05)


def test_a_bounded_risk_holds_and_keeps_most_of_what_it_could():
    rng = np.random.default_rng(0)
    risks = [
        eb.selective(*classifier(rng, 2000), risk=0.15, confidence=0.8).threshold / 2
        for _ in range(60)
    ]
    assert np.mean(np.array(risks) > 0.15) < 0.2
    assert np.mean(risks) > 0.1


def test_a_risk_out_of_reach_keeps_nothing():
    p = eb.Normal(np.zeros(50), np.linspace(1, 2, 50))
    with pytest.warns(eb.ErrorbarWarning, match="nothing is kept"):
        assert not eb.selective(p, np.ones(50), risk=0.01, tolerance=2).keeps(p).any()


def test_equal_widths_are_kept_alike():
    mean, y = np.random.default_rng(0).normal(size=(2, 200))
    assert eb.selective(eb.calibrate(eb.Point(mean), y)(eb.Point(mean)), y).kept.value == 1
