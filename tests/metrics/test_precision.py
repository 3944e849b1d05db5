import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_cases import class_coverage, imbalanced
from pixel_cases import labels
from scipy import special, stats
from sklearn import metrics

import errorbar as eb

NAMES = ["precision", "recall", "average_precision"]


def of_scikit_learn(y, label, probs, average, **weights):
    shares = metrics.precision_recall_fscore_support(
        y, label, average=average, zero_division=0, **weights
    )
    if y.ndim < probs.ndim:
        present = np.unique(y)
        y, probs = y[:, None] == present, probs[:, present]
    kind = average and "macro"
    return [*shares[:2], metrics.average_precision_score(y, probs, average=kind, **weights)]


def values(scores):
    return [scores[name].value for name in NAMES]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 6), st.booleans())
def test_they_equal_scikit_learn_with_ties_and_absent_classes(seed, classes, weighted):
    rng = np.random.default_rng(seed)
    probs = special.softmax(rng.integers(3, size=(12, classes)), axis=1)
    p, y = eb.Categorical(probs), np.append([0, 1], rng.integers(classes, size=10))
    weights = rng.lognormal(size=12) if weighted else None
    ranks = np.log(probs[:, 1]) - np.log(probs[:, 0]) if classes == 2 else probs
    average = "binary" if classes == 2 else "macro"
    expected = of_scikit_learn(y, p.label, ranks, average, sample_weight=weights)
    assert values(eb.evaluate(p, y, scores=NAMES, weights=weights)) == pytest.approx(expected)


def test_multilabel_scores_are_means_over_the_labels():
    probs = np.random.default_rng(0).beta(1, [1, 3, 9], (300, 3))
    p = eb.Bernoulli(probs)
    y = p.sample(1, seed=0)[0]
    scores = eb.evaluate(p, y)
    assert values(scores) == pytest.approx(of_scikit_learn(y, p.label, probs, "macro"))
    each = np.transpose([values(target) for target in scores.targets.values()])
    assert each == pytest.approx(np.array(of_scikit_learn(y, p.label, probs, None)))


@pytest.mark.parametrize("shares", [[5, 1], [5, 3, 1]])
def test_each_class_has_its_own(shares):
    p, y = imbalanced(np.random.default_rng(0), 400, shares)
    scores = eb.evaluate(p, y)
    classes = scores.classes.values()
    expected = np.array(of_scikit_learn(y, p.label, p.probs, None))
    assert np.transpose([values(one) for one in classes]) == pytest.approx(expected)
    assert [one.n for one in classes] == np.bincount(y).tolist()
    assert [one["coverage"].value for one in classes] == pytest.approx(class_coverage(p.sets(), y))
    found = stats.binomtest(int((p.label[y == 1] == 1).sum()), int((y == 1).sum()))
    wilson = found.proportion_ci(method="wilson")
    assert scores.classes[1]["recall"][1:] == pytest.approx(wilson, abs=1e-3)
    assert scores.to_dict()["classes"]["1"]["n"] == scores.classes[1].n


def test_a_class_that_is_never_predicted_has_an_unknown_precision():
    scores = eb.evaluate(eb.Bernoulli([0.1, 0.2, 0.3]), [0, 1, 0])
    assert scores["precision"] == (0, 0, 1)
    with pytest.raises(KeyError, match="examples of the class"):
        eb.evaluate(eb.Bernoulli([0.1, 0.2, 0.3]), [0, 0, 0])["recall"]


@pytest.mark.parametrize("classes", [2, 4])
def test_pixels_are_pooled(classes):
    p, y = labels(np.random.default_rng(0), (6, 64, 64), classes)
    y[:, 2:] *= y[:, 2:] != 1  # A rare class, whose precision hangs on the top of the ranking.
    scores, probs = eb.evaluate(p, y, scores=NAMES), p.probs.reshape(-1, classes)
    expected = np.array(of_scikit_learn(y.ravel(), p.label.ravel(), probs, None))
    each = np.transpose([values(one) for one in scores.classes.values()])
    assert each[:2] == pytest.approx(expected[:2])
    assert each[2] == pytest.approx(expected[2], rel=0.01)
    assert values(scores) == pytest.approx(each[:, classes == 2 :].mean(1))


@pytest.mark.parametrize("shape", [(500,), (30, 6, 6)])
def test_intervals_hold_the_true_scores(shape):
    rng, trials = np.random.default_rng(0), 200
    truth = values(eb.evaluate(*labels(rng, (200_000,), 3), scores=NAMES))
    found = [eb.evaluate(*labels(rng, shape, 3), scores=NAMES) for _ in range(trials)]
    for name, value in zip(NAMES, truth, strict=True):
        _, low, high = np.transpose([scores[name] for scores in found])
        # Three standard errors. Taking pixels as independent would hold about half.
        assert np.mean((low <= value) & (value <= high)) > 0.95 - 3 * np.sqrt(0.05 / trials)
        assert np.mean(high - low) < 1.5 * 3.92 * np.std([x[name].value for x in found])
