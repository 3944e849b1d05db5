import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import errorbar as eb

P, GRID = eb.Normal([2, 5], [1, 0.5]), np.linspace(0, 8, 401)


def test_squared_loss_gives_the_mean():
    p = eb.Mixture([eb.Normal([1], 0.1), eb.Normal([6], 0.1)], [0.8, 0.2])
    assert eb.decide(
        p, cost=lambda a, y: (a - y) ** 2, actions=GRID, samples=20_000
    ).action == pytest.approx(2, abs=0.05)


def test_the_newsvendor_orders_a_quantile_for_each_examples_own_prices():
    under = np.array([3, 0.25])
    found = eb.decide(P, lambda a, y: -np.maximum(under * (y - a), a - y), GRID)
    assert_allclose(found.action, stats.norm.ppf(under / (under + 1), P.mean, P.std), atol=0.011)


def test_a_cost_matrix_and_its_realised_utility():
    p = eb.Categorical([[0.95, 0.05], [0.8, 0.2], [0.1, 0.9]], classes=["well", "ill"])
    cost = pd.DataFrame({"ill": [10, 1], "well": [0, 1]}, index=["wait", "treat"])
    for found in (eb.decide(p, cost=cost), eb.decide(p, [[0, -10], [-1, -1]], ["wait", "treat"])):
        assert found.action.tolist() == ["wait", "treat", "treat"]
        assert_allclose(found.values, [[-0.5, -1], [-2, -1], [-9, -1]])
        assert found.realised(["ill", "well", "ill"]).tolist() == [-10, -1, -1]
        interval = stats.ttest_1samp([-10, -1, -1], 0).confidence_interval()
        assert found.score(["ill", "well", "ill"]) == pytest.approx((-4, *interval))
    assert eb.decide(p, np.eye(2)).action.tolist() == p.label.tolist()


def test_cvar_is_the_mean_of_the_worst_outcomes():
    found = eb.decide(P, lambda a, y: y if a == "bet" else 1.5, ["bet", "keep"], cvar=0.1)
    assert_allclose(
        found.values[:, 0], P.mean - P.std * stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1, atol=0.003
    )
    assert found.action.tolist() == ["keep", "bet"]
    split = eb.decide(eb.Categorical([[0.04, 0.96]]), [[-10, 5]], cvar=0.1)
    assert split.value == pytest.approx(0.4 * -10 + 0.6 * 5)


def test_several_targets_are_drawn_together():
    p = eb.Samples([[[0, 10]], [[10, 0]]])
    assert eb.decide(p, lambda a, y: a * y.prod(-1), [1]).value == 0
    with pytest.raises(eb.InputError, match="Combine several targets"):
        eb.decide(p, lambda a, y: y, [1])


def test_exceedance():
    assert_allclose(P.exceedance(3), stats.norm.sf(3, P.mean, P.std))


def test_the_members_disagreement_does_not_average_out_in_a_total():
    p = eb.Mixture([eb.Normal(np.full(100, mean), 2) for mean in (-1, 1)])
    assert eb.propagate(p, np.sum, samples=4000).std == pytest.approx(np.hypot(100, 20), rel=0.02)


def test_a_labelled_matrix_is_matched_by_name():
    p = eb.Categorical([[0.1, 0.9]], classes=["well", "ill"])
    cost = pd.DataFrame({"ill": [10, 1], "well": [0, 1]}, index=["wait", "treat"])
    assert eb.decide(p, cost=cost, actions=["treat", "wait"]).action == "treat"
    with pytest.raises(eb.InputError, match="but the classes are 'well', 'ill'"):
        eb.decide(p, cost=cost.rename(columns={"ill": "sick"}))
