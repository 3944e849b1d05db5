import numpy as np
import pandas as pd
import pytest
from scipy import stats

import errorbar as eb

RNG = np.random.default_rng(0)
STD = RNG.uniform(0.5, 2, 200)
Y, P = RNG.normal(0, STD), eb.Normal(np.zeros(200), STD)
SKY, PATIENT = RNG.choice(["cloudy", "sunny"], 200), RNG.integers(40, size=200)


def test_batches_and_merged_tallies_equal_one_call():
    first, second = eb.Tally(), eb.Tally()
    for tally, rows in ((first, slice(1)), (first, slice(1, 77)), (second, slice(77, None))):
        tally.add(P[rows], Y[rows], groups=SKY[rows], units=PATIENT[rows])
    whole = eb.evaluate(P, Y, groups=SKY, units=PATIENT)
    assert (first + second).scores().to_dict() == whole.to_dict()
    assert first.scores().n == 77


def test_auroc_is_exact_one_row_at_a_time():
    tally = eb.Tally(scores="auroc")
    for logit, y in zip((1.2, 0.9678, 1.7), (1, 0, 1), strict=True):
        tally.add(eb.Bernoulli(logits=[logit]), [y])
    assert tally.scores()["auroc"].value == 1


def test_batches_that_do_not_belong_together_are_refused():
    with pytest.raises(eb.InputError, match="same targets or classes"):
        eb.Tally().add(P, Y).add(eb.Bernoulli([0.5]), [1])
    with pytest.raises(eb.InputError, match="same settings"):
        eb.Tally() + eb.Tally(level=0.5)


def test_a_group_is_scored_as_if_alone():
    scores, sunny = eb.evaluate(P, Y, groups=SKY), SKY == "sunny"
    assert scores.groups["sunny"].to_dict() == eb.evaluate(P[sunny], Y[sunny]).to_dict()
    assert f"sunny   {sunny.sum():>3}" in str(scores)


def test_the_paired_test_of_a_mean_is_scipys():
    other = eb.Normal(np.zeros(200), 1.3)
    expected = stats.ttest_rel(P.crps(Y), other.crps(Y))
    found = eb.paired_test(P, other, Y)
    assert found[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert eb.paired_test(P, P, Y, score="ause") == (0, 0, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rmse", "coverage", "r2"])
def test_equally_good_models_rarely_differ(name):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        y, errors = rng.normal(0, 3, 100), rng.normal(size=(2, 100))
        found.append(eb.paired_test(*(eb.Normal(y + e, 1) for e in errors), y, score=name).p_value)
    assert np.mean(np.array(found) < 0.2) == pytest.approx(0.2, abs=0.085)  # Three errors.


def test_the_worst_slice_is_found_and_measured():
    rng = np.random.default_rng(0)
    features = pd.DataFrame({"noise": rng.normal(size=6000), "age": rng.integers(100, size=6000)})
    features["sex"] = rng.choice(["f", "m"], 6000)
    hard = (features.age > 80) & (features.sex == "m")
    found = eb.worst_slice(eb.Normal(np.zeros(6000), 1), rng.normal(0, 1 + 2 * hard), features)
    assert "sex is m" in found.description
    assert (found.rows == hard).mean() > 0.99
    truth = 2 * stats.norm.cdf(1.645 / (1 + 2 * hard[found.rows])).mean() - 1
    assert found.coverage.value == pytest.approx(truth, abs=3 * 0.5 / found.n**0.5)


@pytest.mark.slow
def test_searching_many_features_does_not_bias_the_slice():
    rng, p = np.random.default_rng(0), eb.Normal(np.zeros(600), 1)
    slices = [eb.worst_slice(p, rng.normal(size=600), rng.normal(size=(600, 5))) for _ in range(60)]
    assert np.mean([found.coverage.value for found in slices]) == pytest.approx(0.9, abs=0.025)


def test_pinball_scores_of_different_levels_are_not_compared():
    with pytest.raises(eb.InputError, match="different levels"):
        eb.paired_test(P, eb.Quantiles([0.05, 0.95], P.interval(0.9)), Y, score="pinball")
