import numpy as np
import pandas as pd
import pytest
from pixel_cases import labels, numbers
from sklearn import metrics

import errorbar as eb
from errorbar.metrics.definitions import NEVER_WEIGHTED

CASES = {
    "numbers": lambda rng, n: numbers(rng, (n,), 0.8),
    "targets": lambda rng, n: numbers(rng, (n, 2), 0.8),
    "draws": lambda rng, n: (eb.Samples(rng.normal(size=(5, n, 2))), rng.normal(size=(n, 2))),
    "binary": lambda rng, n: labels(rng, (n,), 2, 1.5),
    "classes": lambda rng, n: labels(rng, (n,), 4, 1.5),
}


@pytest.mark.parametrize("case", CASES)
def test_every_score_equals_that_of_repeated_rows_or_is_refused(case):
    rng = np.random.default_rng(0)
    (p, y), weights = CASES[case](rng, 200), rng.integers(4, size=200)
    rows = np.arange(200).repeat(weights)
    weighted, repeated = eb.evaluate(p, y, weights=weights), eb.evaluate(p[rows], y[rows])
    assert weighted.n == np.count_nonzero(weights)
    for name, score in repeated.items():
        if name in NEVER_WEIGHTED:
            with pytest.raises(KeyError, match="no weighted form"):
                weighted[name]
            with pytest.raises(ValueError, match=f"no weighted form of '{name}'"):
                eb.evaluate(p, y, weights=weights, scores=name)
        else:
            drawn = (name, case) == ("energy_score", "targets")
            assert weighted[name].value == pytest.approx(score.value, rel=0.02 if drawn else 1e-9)


def test_they_equal_scikit_learn():
    rng = np.random.default_rng(0)
    weights, (p, y), (q, z) = rng.lognormal(size=300), numbers(rng, (300,)), labels(rng, (300,))
    scores = {**eb.evaluate(p, y, weights=weights), **eb.evaluate(q, z, weights=weights)}
    for name, peer, given in [
        ("mae", metrics.mean_absolute_error, (y, p.mean)),
        ("rmse", metrics.root_mean_squared_error, (y, p.mean)),
        ("r2", metrics.r2_score, (y, p.mean)),
        ("accuracy", metrics.accuracy_score, (z, q.label)),
        ("nll", metrics.log_loss, (z, q.probs)),
        ("brier", metrics.brier_score_loss, (z, q.probs[:, 1])),
        ("auroc", metrics.roc_auc_score, (z, q.probs[:, 1])),
    ]:
        assert scores[name].value == pytest.approx(peer(*given, sample_weight=weights)), name


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_equal_weights_of_any_size_change_nothing(size):
    p, y = labels(np.random.default_rng(0), (400,))
    plain = eb.evaluate(p, y)
    for name, score in eb.evaluate(p, y, weights=np.full(400, size)).items():
        assert score == pytest.approx(plain[name], abs=1e-3), name


def test_batches_groups_and_skipped_rows_keep_their_weights():
    rng = np.random.default_rng(0)
    (p, y), weights, groups = numbers(rng, (90,)), rng.random(90), np.arange(90) % 2
    y[40], weights[:10] = np.nan, 0
    tally = eb.Tally(scores="mae")
    for rows in (slice(10), slice(10, 50), slice(50, None)):
        tally.add(p[rows], y[rows], weights=weights[rows], groups=groups[rows], skip_missing=True)
    used = (groups == 0) & ~np.isnan(y)
    expected = np.average(np.abs(y - p.mean)[used], weights=weights[used])
    assert tally.scores().groups[0]["mae"].value == pytest.approx(expected)
    with pytest.raises(ValueError, match="for all batches or for none"):
        tally.add(p[:9], y[:9], groups=groups[:9])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "1 negative value"),
        ([1, np.nan, 1], "1 NaN value"),
        ([1, np.inf, 1], "1 infinite value"),
        ([1, 1], "one number for each of 3 rows"),
        (2.0, "one number for each of 3 rows"),
        ([0, 0, 0], "all 0"),
        (pd.Series([1, 2, 3], index=list("cab")), "weights has the same index .* another order"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        eb.evaluate(eb.Normal(np.zeros(3), 1), pd.Series([1, 2, 3], list("abc")), weights=weights)


def test_images_take_no_weights():
    with pytest.raises(ValueError, match="weights are for rows"):
        eb.evaluate(*labels(np.random.default_rng(0), (3, 4, 4)), weights=[1, 2, 3])


@pytest.mark.parametrize("related", [False, True])
def test_intervals_hold_the_scores_of_the_population_that_was_sampled_unevenly(related):
    rng, trials, names = np.random.default_rng(0), 300, ["accuracy", "brier", "auroc", "recall"]
    p, y = labels(rng, (100_000,))
    truth, chance = eb.evaluate(p, y, scores=names), np.where(p.label == y, 1, 0.3) * (0.2 + y)
    held = np.zeros(len(names))
    for _ in range(trials):
        rows = rng.choice(len(y), 600, p=chance / chance.sum()).repeat(1 + 2 * related)
        units = rows if related else None
        scores = eb.evaluate(p[rows], y[rows], weights=1 / chance[rows], units=units, scores=names)
        held += [scores[name].low <= truth[name].value <= scores[name].high for name in names]
    assert held / trials == pytest.approx(0.95, abs=3.5 * np.sqrt(0.05 * 0.95 / trials))
