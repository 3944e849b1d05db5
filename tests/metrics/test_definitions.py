"""Each score beside a direct transcription of its definition, or a case worked by hand."""

import numpy as np
import pytest
import scoringrules as sr
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn.metrics import roc_auc_score

import errorbar as eb
from errorbar.prediction import CensoredNormal

RNG = np.random.default_rng(0)
STD = RNG.uniform(0.5, 2, 300)
Y = RNG.normal(0.2, 1.1 * STD)
PROBS = special.softmax(2 * RNG.normal(size=(300, 4)), axis=1)
LABELS = np.argmax(np.log(PROBS) + 1.5 * RNG.gumbel(size=PROBS.shape), axis=1)


def score(name, p, y, **settings):
    return eb.evaluate(p, y, scores=name, **settings)[name].value


def test_errors_of_the_calibration_curve():
    levels, p = np.linspace(0, 1, 100), eb.Normal(0 * Y, STD)
    gaps = (np.abs(Y / STD) <= stats.norm.ppf((1 + levels[:, None]) / 2)).mean(1) - levels
    fine = np.linspace(0, 1, 200_001)
    area = integrate.trapezoid(np.abs(np.interp(fine, levels, gaps)), fine)
    assert score("mace", p, Y) == pytest.approx(np.abs(gaps).mean(), rel=1e-9)
    assert score("rmsce", p, Y) == pytest.approx(np.sqrt(np.mean(gaps**2)), rel=1e-9)
    assert score("miscalibration_area", p, Y) == pytest.approx(area, rel=1e-6)


def test_atoms_do_not_make_a_calibrated_forecast_look_wrong():
    draws = np.random.default_rng(1).normal(size=(6, 20_000))
    assert score("mace", eb.Samples(draws[1:]), draws[0]) < 0.006
    assert score("mace", CensoredNormal(np.zeros(20_000), 1), draws[0].clip(0)) < 0.006


def test_ence():
    bins = np.argsort(STD).reshape(10, -1)
    rmv, rmse = np.sqrt((STD[bins] ** 2).mean(1)), np.sqrt((Y[bins] ** 2).mean(1))
    assert score("ence", eb.Normal(0 * Y, STD), Y, bins=10) == pytest.approx(
        np.mean(abs(rmv - rmse) / rmv)
    )


def test_a_constant_scale_has_one_bin_of_ence():
    assert score("ence", eb.Normal(0 * Y, 2), Y) == pytest.approx(1 - np.sqrt(np.mean(Y**2)) / 2)


def test_ause():
    by_std, best = abs(Y)[np.argsort(STD)], np.sort(abs(Y))
    gaps = [by_std[:k].mean() - best[:k].mean() for k in range(1, 301)]
    assert score("ause", eb.Normal(0 * Y, STD), Y) == pytest.approx(np.mean(gaps) / abs(Y).mean())


def test_aurc():
    wrong = (PROBS.argmax(1) != LABELS)[np.argsort(-PROBS.max(1))]
    expected = np.mean([wrong[:k].mean() for k in range(1, 301)])
    assert score("aurc", eb.Categorical(PROBS), LABELS) == pytest.approx(expected)


def test_the_variants_of_ece():
    def gaps(probs, hits, cells):
        return np.array(
            [((hits - probs)[cells == c].sum(), (cells == c).sum()) for c in set(cells)]
        )

    p, top, right = eb.Categorical(PROBS), PROBS.max(1), PROBS.argmax(1) == LABELS
    even, equal = gaps(top, right, top * 15 // 1), gaps(top, right, top.argsort().argsort() // 20)
    each = [abs(gaps(q, c == LABELS, q * 15 // 1)[:, 0]).sum() for c, q in enumerate(PROBS.T)]
    assert score("ece", p, LABELS) == pytest.approx(abs(even[:, 0]).sum() / 300)
    assert score("mce", p, LABELS) == pytest.approx(abs(even[:, 0] / even[:, 1]).max())
    assert score("equal_mass_ece", p, LABELS) == pytest.approx(abs(equal[:, 0]).sum() / 300)
    assert score("classwise_ece", p, LABELS) == pytest.approx(np.mean(each) / 300)


@pytest.mark.parametrize(
    ("name", "probs", "y", "bins", "expected"),
    [
        ("positive_ece", [0.95, 1], [1, 0], 10, 0.475),
        ("positive_ece", [1, 1, 1, 1, 0], [0, 0, 1, 1, 1], 2, 0.6),
        ("positive_ece", [0.1, 0.9], [0, 1], 1, 0),
        ("ece", [0.1, 0.9], [0, 1], 1, 0.1),
    ],
)
def test_worked_cases_of_ece(name, probs, y, bins, expected):
    assert score(name, eb.Bernoulli(probs), y, bins=bins) == pytest.approx(expected)


@given(st.integers(2, 200).flatmap(lambda bins: st.tuples(st.just(bins), st.integers(1, bins - 1))))
def test_a_probability_on_an_edge_opens_its_bin(case):
    bins, k = case
    probs = [np.nextafter(k / bins, 0), k / bins]
    assert score("positive_ece", eb.Bernoulli(probs), [0, 1], bins=bins) == pytest.approx(0.5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_ten_million_narrow_confidences_do_not_drift(dtype):
    rng = np.random.default_rng(0)
    probs = rng.uniform(0.95, 1, 10**7).astype(dtype)
    assert score("ece", eb.Bernoulli(probs), rng.random(10**7) < probs) < 2e-4


def test_scores_of_sets():
    p = eb.Categorical([[0.95, 0.05, 0]] * 2 + [[0.5, 0.45, 0.05]] * 3)
    scores = eb.evaluate(p, [0, 1, 0, 1, 2])
    found = [scores[name].value for name in ("coverage", "set_size", "stratified_coverage")]
    assert found == [0.6, 1.6, 0.5]


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=40))
def test_auroc_with_ties_is_scikit_learns(pairs):
    logits, y = np.array([(5, 0), (-5, 1), *pairs]).T
    assert score("auroc", eb.Bernoulli(logits=logits), y) == pytest.approx(roc_auc_score(y, logits))


def test_auroc_ranks_the_raw_scores():
    assert score("auroc", eb.Bernoulli(logits=[20, 21, 22, 23]), [0, 0, 1, 1]) == 1
    assert score("auroc", eb.Bernoulli(logits=[50, 51, 52, 53]), [0, 0, 1, 1]) == 1
    assert score("auroc", eb.Bernoulli(logits=[7] * 4), [0, 0, 1, 1]) == 0.5
    with pytest.warns(eb.ErrorbarWarning, match="both kinds"):
        assert np.isnan(score("auroc", eb.Bernoulli(logits=[20, 21]), [1, 1]))


def test_scores_of_draws_are_scoringrules():
    draws, y = RNG.normal(size=(7, 50, 3)), RNG.normal(size=(50, 3))
    energy = sr.es_ensemble(y, draws.swapaxes(0, 1)).mean()
    fair = sr.crps_ensemble(y, np.moveaxis(draws, 0, -1), estimator="fair").mean()
    assert score("energy_score", eb.Samples(draws), y) == pytest.approx(energy, rel=1e-9)
    assert score("fair_crps", eb.Samples(draws), y) == pytest.approx(fair, rel=1e-9)


def test_the_energy_score_of_a_law_is_estimated_without_bias():
    expected = stats.chi(3).mean() * (1 - 2**-0.5)
    zeros = np.zeros((200, 3))
    assert score("energy_score", eb.Normal(zeros, 1), zeros) == pytest.approx(expected, abs=0.01)


def test_a_missing_member_is_omitted_only_on_request():
    with pytest.raises(eb.InputError, match="draws has 1 NaN"):
        eb.Samples([[1], [3], [np.nan]])
    p = eb.Samples([[1], [3], [np.nan]], skip_missing=True)
    assert (score("crps", p, [2]), score("fair_crps", p, [2])) == (0.5, 0)
    assert (p.mean, p.std, p.cdf(2), p.quantile(0.9)) == (2, 1, 0.5, 3)
    assert set(p.sample(50, seed=0).ravel()) == {1, 3}


def test_a_missing_truth_is_omitted_only_on_request():
    scores = eb.evaluate(eb.Point([0, 0, 0]), [1, np.nan, 3], groups=[*"aab"], skip_missing=True)
    assert (scores.n, scores["mae"].value, scores.groups["a"].n) == (2, 2, 1)


def test_one_member_has_no_fair_crps():
    assert score("crps", eb.Samples([[1.5]]), [4]) == 2.5
    with pytest.raises(eb.InputError, match="at least two draws"):
        score("fair_crps", eb.Samples([[1.5]]), [4])


def test_worked_cases_of_atoms_intervals_and_quantiles():
    assert score("crps", eb.Mixture([eb.Normal([0], 0), eb.Normal([1], 0)]), [0]) == 0.25
    assert [score("crps", eb.Samples([[-c], [c]]), [0]) for c in (1, 10)] == [0.5, 5]
    assert score("interval_score", eb.Quantiles([0.05, 0.95], [[0], [1]]), [2]) == pytest.approx(21)
    pinball = [score("pinball", eb.Quantiles([0.9], [[0]]), [y]) for y in (1, -1)]
    assert pinball == pytest.approx([0.9, 0.1])


def test_a_change_of_units_leaves_calibration_errors_alone():
    one, other = (eb.evaluate(eb.Normal(0 * Y, c * STD), c * Y) for c in (1, 1000))
    for name in ("mace", "rmsce", "ence", "ause", "r2", "coverage"):
        assert other[name] == pytest.approx(one[name])
    for name in ("crps", "width", "pinball", "interval_score"):
        assert other[name] == pytest.approx(1000 * np.array(one[name]))


def test_the_order_of_tied_rows_does_not_matter():
    p, order = eb.Normal(0 * Y, STD.round()), RNG.permutation(300)
    for name in ("ence", "ause"):
        assert score(name, p[order], Y[order]) == pytest.approx(score(name, p, Y))
