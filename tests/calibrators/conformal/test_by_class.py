"""Conformal sets cover each class, and pool those that are too rare."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_cases import class_coverage, imbalanced
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.linear_model import LogisticRegression

import errorbar as eb
from errorbar import calibrators


def at_least(found, level):
    return (np.mean(found, axis=0) > level - 3 * stats.sem(found, axis=0)).all()


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from([0.5, 0.8, 0.9]))
def test_pooled_sets_are_their_definition(seed, level):
    rng, needed = np.random.default_rng(seed), {0.5: 1, 0.8: 4, 0.9: 9}[level]
    p, y = imbalanced(rng, 120, rng.dirichlet(np.full(6, 0.5)) + 1e-3)
    group, scores = np.arange(120) % 2, -p.probs[np.arange(120), y]

    def threshold(values):
        rank = math.ceil(round((len(values) + 1) * level, 9))
        return np.sort(values)[rank - 1] if rank <= len(values) else np.inf

    expected = p.label[:, None] == np.arange(6)
    for g, k in np.ndindex(2, 6):
        own, labels = scores[group == g], y[group == g]
        sizes = np.bincount(labels, minlength=6)
        pool = own[labels == k] if sizes[k] >= needed else own[sizes[labels] <= needed]
        limit = threshold(pool) if len(pool) >= needed else max([*pool, threshold(own)])
        expected[:, k] |= (group == g) & (-p.probs[:, k] <= limit)
    assert_array_equal(eb.calibrate(p, y, groups=group)(p, groups=group).sets(level), expected)


@pytest.mark.parametrize("method", ["conformal", "aps", "raps", "cv_plus", "adaptive"])
def test_a_rare_class_is_covered_by_default(method):
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        p, y = imbalanced(rng, 3000, [0.88, 0.1, 0.02])
        folds = {"folds": np.arange(1000) % 2} if method == "cv_plus" else {}
        calibrator, new = eb.calibrate(p[:1000], y[:1000], method=method, **folds), p[1000:]
        outcomes = {"y": y[1000:]} if method == "adaptive" else {}
        new = calibrator([new, new] if folds else new, **outcomes)
        sets = new.sets(0.9)
        assert sets[np.arange(2000), new.label].all()
        found.append([*class_coverage(sets, y[1000:]), sets.mean()])
    assert at_least(np.array(found)[:, :3], 0.9)
    assert np.mean(found, axis=0)[2] < 0.96
    assert np.mean(found, axis=0)[3] < 0.75
    assert "class" in new.guarantee
    assert "pooled" in new.guarantee


@pytest.mark.parametrize(("shares", "promised"), [([92, *[1] * 8], 0.8), ([1, 1], 2 / 3)])
def test_a_pool_is_covered_as_the_guarantee_says(shares, promised):
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        p, y = imbalanced(rng, 600, shares)
        rows = np.arange(100)
        if len(shares) == 2:  # The pool holds two examples.
            rows = np.append(np.flatnonzero(y == 0)[:50], np.flatnonzero(y == 1)[:2])
        new = eb.calibrate(p[rows], y[rows], method="lac(never_empty=False)")(p[200:])
        found.append(new.sets(0.8)[np.arange(400), y[200:]][y[200:] > 0].mean())
    assert at_least(found, promised)
    assert np.mean(found) < 0.9


def test_weights_keep_each_class_covered_under_a_shift():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        p, y = imbalanced(rng, 9000, [0.9, 0.1])
        ratio = np.where(p.probs[:, 1] < 0.1, 1, 0.15)  # Hard positives become the most.
        new = 1000 + np.flatnonzero(rng.random(8000) < ratio[1000:])
        weighted = eb.calibrate(p[:1000], y[:1000], weights=ratio[:1000])(
            p[new], weights=ratio[new]
        )
        both = weighted, eb.calibrate(p[:1000], y[:1000])(p[new])
        found.append([class_coverage(q.sets(0.9), y[new])[1] for q in both])
    assert at_least(np.array(found)[:, 0], 0.9)
    assert np.mean(found, axis=0)[1] < 0.8


@pytest.mark.parametrize("weighted", [False, True])
def test_many_classes_with_a_few_examples_each_keep_small_sets(weighted):
    rng = np.random.default_rng(0)
    p, y = imbalanced(rng, 3500, np.ones(1000), apart=4)
    weights = rng.uniform(0.2, 2, 3500) if weighted else np.full(3500, None)
    old, new = ({"weights": w} if weighted else {} for w in (weights[:3000], weights[3000:]))
    by_class, marginal = (
        eb.calibrate(p[:3000], y[:3000], method=m, **old)(p[3000:], **new).sets(0.9)
        for m in ("lac", "lac(by_class=False)")
    )
    assert by_class.sum() < 1.5 * marginal.sum()
    assert by_class[np.arange(500), y[3000:]].mean() > 0.9 - 3 * 0.015


def test_only_a_group_that_is_too_small_gets_every_label():
    p, y = imbalanced(np.random.default_rng(0), 205, [5, 3, 0.1], apart=3)
    site = np.repeat(["big", "small"], [200, 5])
    new = eb.calibrate(p, y, groups=site)(p[:3], groups=["big", "small", "unseen"])
    with pytest.warns(eb.ErrorbarWarning, match=r"'small \(5\)', 'unseen \(0\)'"):
        assert new.sets(0.9).all(1).tolist() == [False, True, True]
    with pytest.raises(eb.InputError, match=r"LAC\(by_class=False\)"):
        new.sets(0.9, by_class=False)


def test_adaptive_keeps_its_bound_for_a_class_that_drifts():
    rng = np.random.default_rng(0)
    calibrator = eb.calibrate(*imbalanced(rng, 500, [9, 1]), method=calibrators.Adaptive(step=0.1))
    p, y = imbalanced(rng, 6000, [9, 1])
    y[1000:] = rng.permutation(y[1000:])
    hits = calibrator(p, y=y).sets(0.9)[y == 1, 1]
    steps = np.arange(1, len(hits) + 1)
    assert (hits.cumsum() / steps >= 0.9 - 1.1 / (0.1 * steps)).all()


def test_the_sets_of_pixels_cover_each_class_and_the_verdict_tests_that(tmp_path):
    rng, found = np.random.default_rng(0), []

    def images(n):
        p, y = imbalanced(rng, n * 144, [0.9, 0.07, 0.03])
        return eb.Categorical(p.probs.reshape(n, 12, 12, 3)), y.reshape(n, 12, 12)

    p, y = images(80)
    for _ in range(8):
        sets = eb.calibrate(*images(30))(p).sets(0.9)
        assert sets.any(-1).all()
        found.append(class_coverage(sets.reshape(-1, 3), y.ravel()))
    assert at_least(found, 0.9)
    assert np.mean(found, axis=0)[2] < 0.97
    assert eb.verdict(eb.calibrate(*images(30))(p), y).status == "calibrated"
    marginal = eb.calibrate(*images(30), method=calibrators.Masks(by_class=False))(p)
    assert "too small for the class" in eb.report(marginal, y, tmp_path / "r.html").headline
    assert (tmp_path / "r.html").read_text().count("Low: ") == 2


def test_the_defaults_of_credit_cards_are_covered(real_data):
    table = pd.read_csv(real_data / "r_tables" / "Default.csv")
    x, y = table[["balance", "income"]].to_numpy() / 1e3, (table.default == "Yes").to_numpy(int)
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        train, held, test = np.split(rng.permutation(len(y)), [2500, 5000])
        p = eb.Categorical(LogisticRegression().fit(x[train], y[train]).predict_proba(x))
        found.append(class_coverage(eb.calibrate(p[held], y[held])(p[test]).sets(0.9), y[test]))
    assert np.mean(found, axis=0).min() > 0.88
