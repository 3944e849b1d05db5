import numpy as np
import pytest
from scipy import special, stats

from errorbar import Normal
from errorbar.calibrators.held_out.copula import fit_copula
from errorbar.calibrators.held_out.corrections import SpreadCorrection, TemperatureCorrection
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.calibrators.held_out.excess import Excess
from errorbar.prediction.draws import ClassDraws, NumberDraws

ROWS = 8000


def draws(loc, scale, df=None):
    loc = loc[..., None, None]
    tails = None if df is None else np.full((len(loc), 1), df)
    return NumberDraws(loc, np.full_like(loc, scale), np.ones_like(loc), tails)


def fit(held_out, y, members=15, floor=1e-3):
    return SpreadCorrection.fit(HeldOut(held_out, y[:, None], members=members, floor=floor))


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
    assert fit(exact, np.zeros(100), floor=0.29)(exact).scale.min() == pytest.approx(0.29, rel=0.02)


@pytest.mark.parametrize("exclusive", [True, False])
def test_the_true_temperature_is_recovered(exclusive):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(ROWS, 3))
    if exclusive:
        y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    else:
        y = rng.random(logits.shape) < special.expit(logits)
    held_out = ClassDraws(np.stack([2.5 * logits] * 3), exclusive=exclusive)
    found = TemperatureCorrection.fit(held_out, y).temperature
    assert found == pytest.approx(2.5 if exclusive else (2.5,) * 3, rel=0.04)
    if not exclusive:  # Each label has its own, from a grid in steps of a tenth.
        held_out = ClassDraws(np.stack([logits * (own := (1.2, 2, 3.5))] * 3), exclusive=False)
        assert TemperatureCorrection.fit(held_out, y).temperature == pytest.approx(own, rel=0.08)


def test_a_sample_with_no_errors_gives_the_rule_of_succession():
    y = np.arange(98) % 2
    held_out = ClassDraws(4 * np.eye(2)[y][None], exclusive=True)
    logits = TemperatureCorrection.fit(held_out, y)(held_out).logits
    assert special.softmax(logits[0, 0])[0] == pytest.approx(99 / 100, abs=0.001)


@pytest.mark.parametrize(("scale", "most"), [(1, 0.95), (0.3, 0.93), (3, 0.97)])
def test_a_few_rows_give_intervals_that_cover_on_average(scale, most):
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        held_out = draws(np.zeros((1, 10)), scale)
        fitted = fit(held_out, rng.normal(size=10), members=None)(held_out).scale.mean()
        covered.append(2 * stats.norm.cdf(1.645 * fitted) - 1)
    assert 0.85 < np.mean(covered) < most


def test_rows_that_err_alike_count_as_their_units():
    rng, units = np.random.default_rng(0), np.arange(2000) // 20
    held_out, own = draws(np.zeros((1, 2000)), 1), rng.normal(size=(2000, 1))
    assert HeldOut(held_out, own, units).size(held_out) == 10 * 100  # The most for a unit.
    assert HeldOut(held_out, own[units], units).size(held_out) == pytest.approx(100, rel=0.1)


def test_the_variance_of_a_random_effect_is_recovered_as_epistemic():
    y = np.random.default_rng(0).normal(0, np.hypot(0.5, 2), (ROWS, 1))
    known = draws(np.zeros((2, ROWS)), 0.5)
    widened = Excess.fit(HeldOut(known, y))(known)
    assert widened.scale.mean() == 0.5
    assert widened.epistemic.mean() == pytest.approx(2, rel=0.03)


def test_the_excess_of_a_random_walk_grows_with_the_root_of_the_horizon():
    rng = np.random.default_rng(0)
    reach = rng.uniform(size=ROWS)
    y = rng.normal(0, np.sqrt(0.1**2 + 4 * reach))[:, None]
    excess = Excess.fit(HeldOut(draws(np.zeros((2, ROWS)), 0.1), y), reach)
    epistemic = excess(draws(np.zeros((2, 4)), 0.1), np.array([np.nan, 0.1, 0.5, 1])).epistemic
    assert epistemic[0].ravel() == pytest.approx([0, 0.4**0.5, 2**0.5, 2], rel=0.08)


def test_a_random_effect_flattens_the_odds_of_classes():
    rng = np.random.default_rng(0)
    logits = np.outer(3 * rng.normal(size=ROWS), [-0.5, 0.5])
    y = rng.random(ROWS) < special.expit(logits[:, 1])
    held_out = ClassDraws(np.stack([logits] * 2), exclusive=True)
    found = np.diff(Excess.fit(HeldOut(held_out, y * 1.0))(held_out).logits[0])[:, 0]
    assert np.polyfit(logits[:, 1], found, 1)[0] == pytest.approx(1, abs=0.06)


def correlation_of(y):
    factor = fit_copula(Normal(np.zeros(y.shape), 1), y)
    return (factor @ factor.T)[~np.eye(y.shape[1], dtype=bool)]


@pytest.mark.parametrize(("rows", "targets", "error"), [(3000, 3, 0.03), (60, 300, 0.12)])
@pytest.mark.parametrize("rho", [0, 0.7])
def test_the_correlation_of_errors_is_recovered_even_with_more_targets_than_rows(
    rows, targets, error, rho
):
    rng = np.random.default_rng(0)
    y = rho**0.5 * rng.normal(size=(rows, 1)) + (1 - rho) ** 0.5 * rng.normal(size=(rows, targets))
    # With no shrinkage, 60 rows would give independent targets correlations of about 0.13.
    assert np.sqrt(np.mean((correlation_of(y) - rho) ** 2)) < (error if rho else 0.02)
