"""Draws of related rows have the correlations that were asked for, and keep their own laws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import errorbar as eb
from errorbar.calibrators.held_out.copula import intraclass_correlations
from errorbar.prediction import concatenate
from errorbar.prediction.bounded import bounded
from errorbar.prediction.copula import CopulaMixture
from errorbar.prediction.random_effects import random_effects

BLOCKS = np.array([[0, 0, 0, 1, np.nan], [0, 0, 1, 2, np.nan]])
EFFECTS = random_effects(BLOCKS, (0.3, 0.8))
P = eb.Normal(np.arange(5.0), 2.0)._with(_effects=EFFECTS)


@pytest.mark.parametrize(("at_once", "calls"), [(1, 4000), (100_000, 1)])
def test_rows_correlate_by_the_finest_block_that_they_share(at_once, calls):
    draws = np.vstack([P.sample(at_once, seed=seed) for seed in range(calls)])
    error = 3.5 / len(draws) ** 0.5
    expected = np.eye(5)
    expected[0, 1], expected[0, 2], expected[1, 2] = 0.8, 0.3, 0.3
    assert_allclose(np.triu(np.corrcoef(draws.T)), expected, atol=error)
    assert_allclose(draws.mean(0), np.arange(5), atol=2 * error)
    assert_allclose(draws.std(0), 2, rtol=error)


def test_effects_follow_their_rows():
    draws = concatenate([P[[3, 1]], P[:1]]).sample(4000, seed=0)
    assert_allclose(np.corrcoef(draws.T)[2], [0, 0.8, 1], atol=0.05)
    assert P[:0].sample(3).shape == (3, 0)
    assert P.sample(0).shape == (0, 5)


def test_ties_do_not_join_unrelated_rows():
    p = bounded(eb.Normal(np.zeros(5), 1.0), 1.0, np.inf, 0.0)._with(_effects=EFFECTS)
    assert np.corrcoef(p.sample(20_000, seed=0).T)[3, 4] == pytest.approx(0, abs=0.03)


def test_the_targets_of_a_row_still_err_together():
    p = CopulaMixture([eb.Normal(np.zeros((5, 2)), 1.0)], np.full((2, 1), 0.7**0.5))
    draws = p._with(_effects=EFFECTS).sample(4000, seed=0)
    assert_allclose(np.corrcoef(draws[:, :2].reshape(-1, 4).T)[0], [1, 0.7, 0.8, 0.56], atol=0.05)


def test_intraclass_correlations_find_the_shares_of_nested_effects():
    rng, blocks = np.random.default_rng(0), np.arange(20_000) // np.array([[20], [4]])
    coarse, fine, noise = rng.normal(size=(3, 20_000))
    y = 0.3**0.5 * coarse[blocks[0]] + 0.5**0.5 * fine[blocks[1]] + 0.2**0.5 * noise
    found = intraclass_correlations(eb.Normal(np.zeros(20_000), 1.0), y, blocks)
    assert_allclose(found, [0.3 + 0.5 * 3 / 19, 0.8], atol=0.03)
