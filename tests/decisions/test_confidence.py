"""Confidence scores with right-or-wrong labels, in `selective` and `calibrate`."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import errorbar as eb
from errorbar.decisions import risk_bound


def answers(seed, n=4000):
    """Keeping chances from t up has the risk (1 - t) / 2."""
    rng = np.random.default_rng(seed)
    chance = rng.uniform(size=n)
    return chance, rng.random(n) < chance


CHANCE, RIGHT = answers(0)
SCALES = {
    "probability": lambda c: c,
    "log probability": np.log,
    "tiny": lambda c: c**30,
    "huge": lambda c: 1e6 * special.logit(c),
    "list": lambda c: c.tolist(),
    "series": pd.Series,
    "tensor": torch.tensor,
}


@pytest.mark.parametrize("scale", SCALES.values(), ids=SCALES)
def test_only_the_order_of_scores_matters(scale):
    new, _ = answers(1)
    chosen, plain = (eb.selective(x, RIGHT, risk=0.1) for x in (scale(CHANCE), CHANCE))
    assert np.array_equal(chosen.keeps(scale(new)), new >= plain.threshold)
    assert 0.8 < plain.threshold < 0.91
    for method in (None, "platt", "histogram"):
        found = eb.calibrate(scale(CHANCE), RIGHT, method=method)(scale(new)).probs
        assert np.array_equal(found, eb.calibrate(CHANCE, RIGHT, method=method)(new).probs)
        assert np.abs(found - new).mean() < 0.03


def test_a_threshold_is_in_the_units_of_the_scores():
    scores, right = [-np.inf, -3, -2, -1], [0, 1, 0, 1]
    assert eb.selective(scores, right, keep=0.5).threshold == -2
    found = eb.selective(scores, right, threshold=-3, groups=[*"aabb"])
    assert (found.kept.value, found.before.value, found.after.value) == (0.75, 0.5, 2 / 3)
    assert found.groups["a"].threshold == -3
    assert "Keeping confidence >= -3\n" in repr(found)
    with pytest.warns(eb.ErrorbarWarning, match="nothing is kept"):
        assert not eb.selective(scores, right, risk=0.1).keeps([1e300]).any()


def test_calibrated_chances_never_keep_what_is_surely_wrong(tmp_path):
    eb.calibrate(np.log(CHANCE), RIGHT).save(tmp_path / "c")
    new, right = answers(1)
    scores = pd.Series(np.log(new), index=np.arange(4000)[::-1])
    p = eb.Calibrator.load(tmp_path / "c")(scores)
    assert p.to_frame().index.equals(scores.index)
    assert new[eb.selective(p, right, risk=0.1).keeps(p)].min() > 0.75
    assert eb.evaluate(p, right)["brier"].value == pytest.approx(1 / 6, abs=0.01)


@pytest.mark.parametrize("call", [eb.selective, eb.calibrate])
@pytest.mark.parametrize(
    ("p", "y", "message"),
    [
        (CHANCE, CHANCE, "whether each answer was right.*eb.Point"),
        (CHANCE, RIGHT[1:], "y has shape"),
        (np.append(CHANCE[1:], np.nan), RIGHT, "1 NaN value"),
        (np.append(CHANCE[1:], np.inf), RIGHT, "1 infinite"),
        (np.ones((4000, 2)) / 2, RIGHT, "needs a prediction first"),
        (np.zeros(0), [], "nothing to score"),
        (pd.Series(CHANCE), pd.Series(RIGHT)[::-1], "another order"),
    ],
)
def test_faults_are_named(call, p, y, message):
    with pytest.raises(ValueError, match=message):
        call(p, y)


def test_scores_and_predictions_are_not_mixed_up():
    p = eb.Bernoulli(CHANCE)
    for use in (eb.calibrate(CHANCE, RIGHT), eb.selective(CHANCE, RIGHT).keeps):
        with pytest.raises(ValueError, match="a confidence score for each answer"):
            use(p)
    for use in (eb.calibrate(p, RIGHT), eb.selective(p, RIGHT).keeps):
        with pytest.raises(ValueError, match="needs a prediction first"):
            use(CHANCE)
    with pytest.raises(ValueError, match=r"histogram.*isotonic.*platt"):
        eb.calibrate(CHANCE, RIGHT, method="temperature")
    with pytest.raises(ValueError, match=r"eb\.selective"):
        eb.calibrate(CHANCE, RIGHT, method="conformal")


def test_the_bound_holds_for_new_units_where_that_of_examples_fails():
    rng, unit = np.random.default_rng(0), np.arange(60).repeat(30)
    passed = np.zeros(2)
    for _ in range(300):
        # Every threshold has a risk of 0.21, and a unit's answers are right or wrong together.
        uncertainty, wrong = rng.random(len(unit)), (rng.random(60) < 0.21)[unit]
        passed += [
            risk_bound.of_units(uncertainty, wrong, unit, 0.2, 0.1) is not None,
            risk_bound.of_examples(uncertainty, wrong, 0.2, 0.1) is not None,
        ]
    assert passed[0] / 300 < 0.1 < 0.2 < passed[1] / 300


def test_betting_has_its_error_rate():
    losses = np.random.default_rng(0).random((2000, 300)) < 0.3
    passed = np.mean([risk_bound._is_below(row, 0.3, 0.1) for row in losses])
    assert 0.05 < passed < 0.1 + 3 * np.sqrt(0.09 / 2000)


def test_units_keep_most_of_what_they_could_in_any_order():
    unit, order = np.arange(800).repeat(5), np.random.default_rng(0).permutation(4000)
    chosen = eb.selective(CHANCE, RIGHT, risk=0.2, units=unit)
    assert 0.6 < chosen.threshold < 0.75
    shuffled = eb.selective(CHANCE[order], RIGHT[order], risk=0.2, units=unit[order])
    assert shuffled.threshold == chosen.threshold
    with pytest.warns(eb.ErrorbarWarning, match="on 1 unit, so nothing is kept"):
        eb.selective(CHANCE, RIGHT, risk=0.2, units=np.zeros(4000))
