import numpy as np
import pandas as pd
import pytest
from label_cases import imbalanced
from scipy import special, stats

import errorbar as eb
from errorbar.calibrators.class_sets import fit_class_sets, with_class_sets
from errorbar.prediction import CensoredNormal

N = 2000
RNG = np.random.default_rng(0)
Z, AGE = RNG.normal(size=N), RNG.integers(20, 100, N)
STANDARD = eb.Normal(np.zeros(N), 1)


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (Z, "intervals hold up"),
        (1.3 * Z, "90% intervals are too narrow"),
        (0.7 * Z, "90% intervals are too wide"),
        (0.97 * Z + 0.25, "predictions are too low"),
        (1.645 / 0.9 * (2 * special.ndtr(Z) - 1), "other levels are off"),
        (np.where(AGE > 90, 2, 0.9) * Z, "worst where age > "),
    ],
)
def test_each_fault_of_numbers_is_named(y, words):
    found = eb.verdict(STANDARD, y, features=pd.DataFrame({"age": AGE}))
    assert words in str(found)
    assert (found.status == "calibrated") == (y is Z)


@pytest.mark.parametrize(
    ("factor", "words"), [(1, "hold up"), (2, "overconfident"), (0.5, "underconfident")]
)
def test_each_fault_of_labels_is_named(factor, words):
    y = np.random.default_rng(1).random(N) < special.expit(2 * Z)
    assert words in eb.verdict(eb.Bernoulli(logits=2 * factor * Z), y).headline


def test_one_bad_group_or_target_is_named():
    site = np.arange(N) % 20
    assert "group 7" in str(eb.verdict(STANDARD, np.where(site == 7, 2, 0.97) * Z, groups=site))
    both = eb.verdict(eb.Normal(np.zeros((N, 2)), 1), np.column_stack([Z, 1.5 * Z]))
    assert both.headline == "target 1: The 90% intervals are too narrow."


def test_a_small_sample_is_called_so():
    found = eb.verdict(STANDARD[:30], Z[:30])
    assert (found.status, found.headline) == ("unclear", "30 examples are too few to tell.")


def calibrated(kind, rng, n=400):
    mean, units = rng.normal(size=n), None
    if kind == "draws":
        draws = mean + rng.normal(size=(12, n))
        return eb.Samples(draws[1:]), draws[0], units
    p = {
        "normal": eb.Normal(mean, np.exp(mean / 2)),
        "censored": CensoredNormal(mean, 1),
        "labels": eb.Categorical(logits=2 * rng.normal(size=(n, 4))),
        "units": eb.Normal(0 * mean, 1),
    }[kind]
    if kind == "units":
        units = np.arange(n) // 5
        return p, 0.8 * rng.normal(size=n)[units] + 0.6 * rng.normal(size=n), units
    return p, p.sample(1, seed=rng)[0], units


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "censored", "draws", "labels", "units"])
def test_a_calibrated_forecast_is_rarely_accused(kind):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        p, y, units = calibrated(kind, rng)
        found = eb.verdict(
            p, y, features=rng.normal(size=400), groups=np.arange(400) % 3, units=units
        )
        alarms += found.status == "miscalibrated"
    assert alarms <= stats.binom.ppf(0.9, 200, 0.05)


@pytest.mark.slow
def test_conditional_coverage_is_the_closed_form():
    def procedure(x, y, grid, seed):
        return {"fixed": eb.Normal(grid, 1), "fitted": eb.Normal(grid + np.mean(y - x), grid)}

    found = eb.conditional_coverage(
        lambda x: eb.Normal(x, x), lambda rng: np.ones(4), procedure, [0.5, 1, 2], repeats=1500
    )
    assert found["fixed"].picf == pytest.approx([0.9990, 0.9000, 0.5892], abs=1e-4)
    # The fitted mean errs with variance 1 / 4, which adds to that of the noise.
    std = np.array([0.5, 1, 2])
    expected = 2 * stats.norm.cdf(1.6449 * std / np.hypot(std, 0.5)) - 1
    assert found["fitted"].picf == pytest.approx(expected, abs=0.015)


def test_errors_that_cancel_over_classes_or_groups_are_found():
    rng = np.random.default_rng(0)
    probs, odd = rng.uniform(0.15, 0.85, N), np.arange(N) % 2
    assert "1 is too low" in eb.verdict(eb.Bernoulli(probs), rng.random(N) < probs + 0.15).headline
    y = rng.random(N) < 0.5 + 0.4 * odd
    assert (
        "too high in the group 0" in eb.verdict(eb.Bernoulli(0.7 + 0 * odd), y, groups=odd).headline
    )


def test_exact_quantiles_of_counts_are_not_too_wide():
    levels, y = np.array([0.05, 0.95]), np.random.default_rng(0).poisson(AGE / 30)
    assert (
        eb.verdict(eb.Quantiles(levels, stats.poisson.ppf(levels[:, None], AGE / 30)), y).status
        == "calibrated"
    )


@pytest.mark.filterwarnings("ignore:Level")
def test_conformal_intervals_that_are_useless_or_unlucky_are_called_so():
    p = eb.Point(np.zeros(N))

    def judged(errors):
        return eb.verdict(eb.calibrate(p[: len(errors)], errors)(p), Z)

    assert judged(Z[:5]).headline == "100% of the intervals are infinite."
    assert judged(10 * Z[:500]).headline == "The 90% intervals are too wide."
    unlucky = judged(0.88 * stats.halfnorm.ppf(np.arange(1, 100) / 100))
    assert (unlucky.status, unlucky.advice) == ("unclear", "Calibrate on more examples.")


def with_rare_class(method, seed=0, n=4000):
    rng = np.random.default_rng(seed)
    held, (p, y) = (imbalanced(rng, size, [0.9, 0.08, 0.02]) for size in (3000, n))
    if method == "held out":
        return with_class_sets(fit_class_sets(*held), p), y
    return p if method is None else eb.calibrate(*held, method=method)(p), y


@pytest.mark.parametrize(
    ("method", "status"),
    [
        ("lac(by_class=False)", "miscalibrated"),
        ("aps(by_class=False)", "miscalibrated"),
        (None, "unclear"),
    ],
)
def test_sets_that_miss_a_rare_class_are_not_approved(method, status):
    found = eb.verdict(*with_rare_class(method))
    assert found.status == status
    assert "sets fail for the class 2" in found.headline


@pytest.mark.parametrize("method", ["conformal", "held out"])
def test_sets_that_cover_each_class_are_approved_until_one_changes(method):
    p, y = with_rare_class(method)
    assert eb.verdict(p, y).status == "calibrated"
    easy = np.flatnonzero(y == 0)[np.argsort(p.probs[y == 0, 2])[:80]]
    y[y == 2], y[easy] = 0, 2
    found = eb.verdict(p, y)
    assert found.status == "miscalibrated"
    assert "Coverage of the class 2 is 0" in str(found)


def test_a_class_with_too_few_examples_is_named():
    p, y = with_rare_class("conformal", n=600)
    assert "too few examples of '2' to tell" in str(eb.verdict(p, y))
    p, y = with_rare_class("lac(by_class=False)")
    rows = np.append(np.flatnonzero(y == 0)[:1000], np.flatnonzero(y == 2)[0])
    assert eb.verdict(p[rows], y[rows]).headline == "The 90% sets may miss a rare class."


@pytest.mark.slow
@pytest.mark.parametrize("method", ["conformal", "aps", "held out", None])
def test_a_calibrated_model_with_a_rare_class_is_rarely_accused(method):
    found = [eb.verdict(*with_rare_class(method, seed, n=2000)).status for seed in range(150)]
    assert found.count("miscalibrated") <= stats.binom.ppf(0.9, 150, 0.05)


def test_many_targets_get_a_few_sentences():
    scale = np.ones(100)
    scale[[7, 40, 41, 90]] = 1.6, 1.7, 3, 1.8
    y = scale * np.random.default_rng(0).normal(size=(300, 100))
    found = eb.verdict(eb.Normal(np.zeros(y.shape), 1), y)
    assert found.headline == "target 41: The 90% intervals are too narrow."
    assert found.findings[0].startswith("Of 100 targets, 4 failed ('target 41', ")
    assert len(str(found)) < 400
