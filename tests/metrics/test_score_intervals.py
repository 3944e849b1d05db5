"""The 95% intervals must hold the true score as often as they claim.

Run with `-s` to see the shares.
"""

import numpy as np
import pytest
from scipy import stats

from errorbar.metrics import evaluate
from errorbar.prediction import Bernoulli, Normal

TRIALS, N = 1000, 500
THREE_ERRORS = 3 * np.sqrt(0.95 * 0.05 / TRIALS)  # 0.021; a 90% interval would be 0.05 off.


def shares_held(draw, truths):
    rng = np.random.default_rng(0)
    results = [evaluate(*draw(rng), scores=truths) for _ in range(TRIALS)]
    shares = {
        name: float(np.mean([r[name].low <= truth <= r[name].high for r in results]))
        for name, truth in truths.items()
    }
    print(shares)
    return shares


@pytest.mark.parametrize(("hits", "n"), [(90, 100), (20, 20), (0, 7)])
def test_rates_get_wilsons_interval(hits, n):
    score = evaluate(Bernoulli(np.full(n, 0.9)), np.arange(n) < hits)["accuracy"]
    assert score[1:] == pytest.approx(stats.binomtest(hits, n).proportion_ci(method="wilson"))


def test_means_get_students_interval():
    y = np.array([3.0, 4, 4.5, 6, 9])
    score = evaluate(Normal(np.zeros(5), 1), y, confidence=0.8)["nll"]
    assert score[1:] == pytest.approx(
        stats.ttest_1samp(-stats.norm.logpdf(y), 0).confidence_interval(0.8)
    )


def test_the_normal_approximation_can_be_asked_for():
    score = evaluate(Bernoulli(np.full(100, 0.9)), np.arange(100) < 90, rates="normal")["accuracy"]
    assert score == pytest.approx((0.9, 0.9 - 0.0588, 0.9 + 0.0588), abs=1e-5)


@pytest.mark.slow
def test_named_units_keep_the_intervals_honest():
    rng, patient = np.random.default_rng(0), np.arange(100).repeat(5)
    truths, held = {"mae": np.sqrt(2 / np.pi), "coverage": 0.9}, {True: [], False: []}
    for _ in range(TRIALS):
        y = 0.96 * rng.normal(size=100)[patient] + 0.28 * rng.normal(size=500)
        for named in held:
            scores = evaluate(Normal(0 * y, 1), y, units=patient if named else None, scores=truths)
            held[named].append([scores[k].low <= v <= scores[k].high for k, v in truths.items()])
    assert np.mean(held[True], axis=0) == pytest.approx(0.95, abs=THREE_ERRORS)
    assert np.mean(held[False]) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mace", "ence", "ece", "equal_mass_ece", "mce"])
def test_the_reference_is_what_a_calibrated_model_scores(name):
    rng, found = np.random.default_rng(0), []
    spread = rng.uniform(0.5, 1, 300)
    for _ in range(200):
        if name in ("mace", "ence"):
            scores = evaluate(Normal(0 * spread, spread), rng.normal(0, spread), scores=name)
        else:
            scores = evaluate(Bernoulli(spread), rng.random(300) < spread, scores=name)
        found.append((scores[name].value, scores.if_calibrated[name].value))
    observed, reference = np.mean(found, axis=0)
    assert reference == pytest.approx(observed, rel=0.12)  # Over three errors of the widest.


@pytest.mark.slow
@pytest.mark.parametrize("sites", [1, 4])
def test_regression_intervals_hold_the_truth(sites):
    def draw(rng):
        std = rng.uniform(1, 2, (N, 1))
        noise = 0.8 * rng.normal(size=(N, 1)) + 0.6 * rng.normal(size=(N, sites))
        return Normal(np.zeros(noise.shape), std), std * noise

    truths = {
        "rmse": np.sqrt(7 / 3),
        "mae": 1.5 * np.sqrt(2 / np.pi),
        "nll": stats.norm.entropy() + 2 * np.log(2) - 1,
        "crps": 1.5 / np.sqrt(np.pi),
        "coverage": 0.9,
        "width": 3 * stats.norm.ppf(0.95),
    }
    expected = dict.fromkeys(truths, 0.95)
    assert shares_held(draw, truths) == pytest.approx(expected, abs=THREE_ERRORS)


@pytest.mark.slow
@pytest.mark.parametrize("excess", [0, 0.05, 0.2])
def test_classification_intervals_hold_the_truth(excess):
    def draw(rng):
        confidence = rng.uniform(0.5, 1, N)
        return Bernoulli(confidence), rng.random(N) < confidence - excess

    truths = {
        "accuracy": 0.75 - excess,
        "nll": 0.5 + excess * 2 * np.log(2),
        "brier": 1 / 6 + excess / 2,
        "ece": excess,
    }
    shares = shares_held(draw, truths)
    assert shares.pop("ece") >= 0.95 - THREE_ERRORS
    assert shares == pytest.approx(dict.fromkeys(shares, 0.95), abs=THREE_ERRORS)


def test_the_ece_interval_still_exposes_overconfidence():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 2000)
    score = evaluate(Bernoulli(confidence), rng.random(2000) < confidence - 0.1)["ece"]
    assert 0.03 < score.low < 0.1 < score.high < 0.14


def test_a_few_confident_successes_do_not_prove_calibration():
    # A true accuracy of 0.87 gives 20 successes in a row 6% of the time.
    assert evaluate(Bernoulli(np.ones(20)), np.ones(20))["ece"].high > 0.13
