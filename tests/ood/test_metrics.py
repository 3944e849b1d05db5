import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import errorbar as eb

SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=60)


@given(SCORES, SCORES)
def test_metrics_equal_scikit_learns_with_ties(normal, outliers):
    truth, scores = np.repeat([0, 1], [len(normal), len(outliers)]), np.array(normal + outliers)
    fpr, tpr, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    passed, kept, _ = metrics.roc_curve(1 - truth, -scores, drop_intermediate=False)
    expected = {
        "auroc": metrics.roc_auc_score(truth, scores),
        "aupr_out": metrics.average_precision_score(truth, scores),
        "aupr_in": metrics.average_precision_score(1 - truth, -scores),
        "fpr95_ood_positive": fpr[tpr >= 0.95].min(),
        "fpr95_id_positive": passed[kept >= 0.95].min(),
        "detection_accuracy": max(np.mean((scores >= t) == truth) for t in range(14)),
        "tnr@80tpr": 1 - fpr[tpr >= 0.8].min(),
        "tpr@10fpr": tpr[fpr <= 0.1].max(),
        "fpr@0tpr": 0,
        "fnr@100fpr": 0,
        "tpr@100tnr": tpr[fpr == 0].max(),
        "roc_auc_score": metrics.roc_auc_score(truth, scores),
        "f1_score": metrics.f1_score(truth, scores > 6),
    }
    further = [name for name in expected if "@" in name]
    further += [metrics.roc_auc_score, metrics.f1_score]
    found = eb.ood.evaluate(normal, outliers, metrics=further, threshold=6)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_two_kinds_of_fpr95_differ():
    z = stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1])
    found = eb.ood.evaluate(z, 3 + 2 * z)
    assert found["fpr95_ood_positive"] == pytest.approx(stats.norm.sf(3 - 2 * 1.6449), abs=1e-3)
    assert found["fpr95_id_positive"] == pytest.approx(stats.norm.cdf(1.6449, 3, 2), abs=1e-3)


def test_the_interval_of_auroc_covers():
    rng, truth = np.random.default_rng(0), stats.norm.cdf(1.5 / 2**0.5)
    found = [eb.ood.evaluate(rng.normal(size=200), rng.normal(1.5, 1, 60)) for _ in range(600)]
    covered = np.mean([one["auroc_low"] <= truth <= one["auroc_high"] for one in found])
    assert covered == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize(
    ("normal", "settings", "message"),
    [
        ([0, np.nan], {}, "1 NaN"),
        ([], {}, "one score for each"),
        ([0], {"metrics": "fpr95"}, "such as 'tnr@95tpr'"),
        ([0], {"metrics": metrics.f1_score}, "needs a threshold"),
        ([0], {"metrics": {"auroc": metrics.roc_auc_score}}, "that of a built-in result"),
    ],
)
def test_bad_input_is_refused(normal, settings, message):
    with pytest.raises(eb.InputError, match=message):
        eb.ood.evaluate(normal, [1.0], **settings)
