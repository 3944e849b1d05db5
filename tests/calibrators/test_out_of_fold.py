import numpy as np
import pytest
from scipy import special, stats

from errorbar.calibrators.held_out.corrections import SpreadCorrection, TemperatureCorrection
from errorbar.prediction.draws import ClassDraws, NumberDraws

ROWS = 8000


def draws(loc, scale, df=None):
    loc = loc[..., None, None]
    tails = None if df is None else np.full((len(loc), 1), df)
    return NumberDraws(loc, np.full_like(loc, scale), np.ones_like(loc), tails)


def fit(held_out, y, members=15, floor=1e-3):
    return SpreadCorrection.fit(held_out, y[:, None], members=members, floor=np.array([floor]))


def test_the_scale_and_tails_of_the_errors_are_recovered():
    y = 2 * np.random.default_rng(0).standard_t(4, ROWS)
    correction = fit(draws(np.zeros((3, ROWS)), 0.5, df=30.0), y)
    assert correction.noise[0] == pytest.approx(4, rel=0.04)
    assert correction.df[0] == pytest.approx(4, rel=0.12)


@pytest.mark.parametrize("scatter", [0.3, 1.0])
def test_three_members_calibrate_fifteen(scatter):
    """Members scatter about the truth, so fifteen of them err less than three."""
    rng = np.random.default_rng(0)
    y, members = rng.normal(size=ROWS), scatter * rng.normal(size=(15, ROWS))
    whole = fit(draws(members[:3], 0.5), y)(draws(members, 0.5))
    level = stats.norm.cdf(y, whole.loc[..., 0, 0], whole.scale[..., 0, 0]).mean(0)
    assert np.mean(np.abs(level - 0.5) < 0.45) == pytest.approx(0.9, abs=0.012)


def test_exact_answers_do_not_shrink_the_scale_below_the_floor():
    exact = draws(np.zeros((3, 100)), 0.3)
    assert fit(exact, np.zeros(100), floor=0.29)(exact).scale.min() == 0.29


@pytest.mark.parametrize("exclusive", [True, False])
def test_the_true_temperature_is_recovered(exclusive):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(ROWS, 3))
    if exclusive:
        y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    else:
        y = rng.random(logits.shape) < special.expit(logits)
    held_out = ClassDraws(np.stack([2.5 * logits] * 3), exclusive=exclusive)
    assert TemperatureCorrection.fit(held_out, y).temperature == pytest.approx(2.5, rel=0.04)


def test_a_sample_with_no_errors_gives_the_rule_of_succession():
    y = np.arange(98) % 2
    held_out = ClassDraws(4 * np.eye(2)[y][None], exclusive=True)
    logits = TemperatureCorrection.fit(held_out, y)(held_out).logits
    assert special.softmax(logits[0, 0])[0] == pytest.approx(99 / 100, abs=0.001)
