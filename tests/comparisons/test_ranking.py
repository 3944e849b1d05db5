"""The statistics, against formulas worked by hand and against simulations with a known truth."""

import numpy as np
import pytest
from scipy import stats

from errorbar.comparisons.statistics import Design
from errorbar.comparisons.variance import sources_of, spread_of


def test_the_test_is_that_of_nadeau_and_bengio():
    a, b = np.random.default_rng(0).normal([[1], [0]], 1, size=(2, 10))
    plain = stats.ttest_rel(a, b).statistic
    t = plain * np.sqrt(0.1 / (0.1 + 0.25))
    design = Design(np.arange(10), overlap=0.25)
    found = design.contrast(a, b, sign=1)
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(t), 9))
    assert found.high - found.value == pytest.approx(stats.t.ppf(0.975, 9) * (a - b).mean() / t)
    assert found.wins.value == np.mean(a > b) == 1 - design.contrast(a, b, sign=-1).wins.value
    several = design.contrast(a, b, sign=1, tests=3)
    assert several.p_value == pytest.approx(min(3 * found.p_value, 1))
    assert several.high - found.value == pytest.approx(
        stats.t.ppf(1 - 0.025 / 3, 9) * (a - b).mean() / t
    )


def test_seeds_on_the_same_splits_are_no_further_splits():
    a, b = np.random.default_rng(1).normal(size=(2, 4))
    once = Design(np.arange(4), 0.1).contrast(a, b, 1)
    assert Design(np.arange(20) % 4, 0.1).contrast(np.tile(a, 5), np.tile(b, 5), 1)[:4] == (
        pytest.approx(once[:4])
    )
    one_split = Design(np.zeros(4, dtype=int), 0.1).contrast(a, b, 1)
    assert one_split.p_value == pytest.approx(stats.ttest_rel(a, b).pvalue)


def test_equal_infinite_and_lone_runs():
    design, a = Design(np.arange(3), 0.5), np.array([1.0, np.inf, 2.0])
    assert design.contrast(a, a, -1)[:4] == (0, 0, 0, 1)
    assert design.contrast(a, a, -1).wins.value == 0.5
    assert design.contrast(a, np.ones(3), -1)[:4] == (np.inf, np.inf, np.inf, 0)
    assert design.contrast(a, np.roll(a, 1), -1).p_value == 1
    assert Design(np.zeros(1, int), 0.5).contrast(a[:1], a[2:], 1)[:4] == (-1, -np.inf, np.inf, 1)


@pytest.mark.slow
def test_equally_good_learners_are_rarely_called_different():
    """Each regresses on one of two equally useful columns. The plain t test is fooled."""
    rng, trials, ours, plain = np.random.default_rng(0), 600, 0, 0
    for _ in range(trials):
        x = rng.normal(size=(100, 2))
        y, losses = x.sum(1) + rng.normal(size=100), []
        for test in np.concatenate([rng.permutation(100).reshape(5, 20) for _ in range(4)]):
            a, b = np.delete(x, test, 0), np.delete(y, test)
            losses.append(((x[test] * (b @ a) / (a**2).sum(0) - y[test, None]) ** 2).mean(0))
        first, second = np.transpose(losses)
        ours += Design(np.arange(20), 0.25).contrast(first, second, -1).p_value < 0.05
        plain += stats.ttest_rel(first, second).pvalue < 0.05
    assert 0.01 < ours / trials < 0.05 + 2 * np.sqrt(0.05 * 0.95 / trials)
    assert plain / trials > 0.25


def simulated(rng, stds, folds=10):
    """Blocks of test scores, in which each run also has noise of its own."""
    test, split, start, order, both = stds
    shapes = [(folds, 1, 1, 20), (folds, 1, 1, 1), (folds, 2, 1, 1), (folds, 1, 2, 1)]
    sizes = [test * 20**0.5, split, start, order, both * 20**0.5]
    return sum(map(rng.normal, [0] * 5, sizes, [*shapes, (folds, 2, 2, 20)]))


def test_each_source_of_variance_is_recovered():
    rng, stds = np.random.default_rng(0), np.array([1.0, 0.8, 1.4, 0.5, 1.2])
    blocks = simulated(rng, stds, folds=1500)
    found = sources_of(blocks.mean(-1), list(blocks.reshape(-1, 4, 20)))
    np.testing.assert_allclose(found["std"], stds, atol=0.1)
    np.testing.assert_allclose(found["share"], stds**2 / (stds**2).sum(), atol=0.03)


@pytest.mark.slow
def test_the_intervals_of_the_sources_hold():
    rng, stds, hits, inside = np.random.default_rng(1), np.ones(5), [], []
    for _ in range(200):
        blocks = simulated(rng, stds)
        scores = blocks.mean(-1)
        found = sources_of(scores, list(blocks.reshape(-1, 4, 20)))
        hits.append((found["low"] <= 1) & (found["high"] >= 1))
        _, low, high = spread_of(scores.ravel(), 10)
        inside.append(np.mean((low < (new := simulated(rng, stds).mean(-1))) & (new < high)))
    assert np.mean(hits, 0).min() > 0.95 - 3 * np.sqrt(0.05 * 0.95 / 200)
    assert 0.94 < np.mean(inside) < 0.99
