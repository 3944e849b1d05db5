"""Names, users' own detectors, tuning and comparison."""

from typing import ClassVar

import numpy as np
import pytest
from ood_cases import feature_case
from sklearn.metrics import f1_score, roc_auc_score

import errorbar as eb
from errorbar.ood.detectors.names import label, resolve

CASE = feature_case()
TRAIN, TEST = (CASE.x, CASE.y), (CASE.test, CASE.y_test)


def layered(z):
    return {"early": z[:, :8], "late": z[:, 8:], "features": z}


class Centroid(eb.ood.FeatureDetector):
    name = "centroid"
    grid: ClassVar = {"order": (1, 2)}

    order: int = 2

    def fit(self, known):
        return {"mean.of.all": known.rows.features.mean(0)}

    def score(self, state, rows):
        return np.linalg.norm(rows.features - state["mean.of.all"], self.order, axis=1)


class Margin(eb.ood.LogitDetector):
    name = "margin"

    def score(self, state, rows):
        return -np.diff(np.sort(rows.logits))[:, -1]


def test_a_users_detector_gets_shaping_aggregation_a_grid_and_a_file(tmp_path):
    sets = (layered(CASE.x), layered(CASE.test), {"far": layered(CASE.far)})
    found = eb.ood.compare(
        CASE.head, *sets, detectors=[Centroid(), "margin"], grid=True, held_out=layered(CASE.held)
    )
    clipped = np.sort(
        np.minimum(CASE.far, np.quantile(CASE.x, 0.9)) @ CASE.head[0].T + CASE.head[1]
    )
    np.testing.assert_allclose(
        found.scores("margin + react")["far"], clipped[:, -2] - clipped[:, -1]
    )
    expected = np.abs(CASE.far - CASE.x.mean(0)).sum(1)
    np.testing.assert_allclose(found.scores("centroid(order=1)")["far"], expected)
    monitor = eb.ood.fit(
        CASE.head, sets[0], detector="centroid+fisher", held_out=layered(CASE.held)
    )
    monitor.save(tmp_path / "m")
    scores = eb.ood.load(tmp_path / "m").score(layered(CASE.far))
    np.testing.assert_allclose(scores, found.scores("centroid + fisher")["far"])


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda rows: rows.features, "one number for each"),
        (lambda rows: np.full(len(rows), np.nan), "NaN or infinite"),
    ],
)
def test_a_faulty_detector_is_named(score, message):
    class Faulty(eb.ood.Detector):
        name = "faulty"

        def score(self, state, rows):
            return score(rows)

    with pytest.raises(eb.InputError, match=f"faulty .*{message}"):
        eb.ood.fit(None, CASE.x, detector=Faulty())


def test_every_label_names_its_detector():
    found = eb.ood.compare(CASE.head, layered(CASE.x), layered(CASE.test), {"a": layered(CASE.far)})
    every = [*found._trials["net"].detectors.values(), eb.ood.Gram(aggregation="fisher")]
    every.append(eb.ood.Combined(detectors=["msp+react(quantile=0.5)", "rmds++(layers=[1, 'a'])"]))
    assert [resolve(label(detector)) for detector in every] == every
    assert [resolve(detector.spec()) for detector in every] == every


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mahalanobi", "Did you mean 'mahalanobis'"),
        ("ash", "three variants"),
        ("dknn+react", "can be followed by"),
        ("fdbd+fisher", "takes no shaping"),
        ("dknn(k=0)", "cannot take k=0"),
        ("dknn(k=print(1))", "Cannot read the settings"),
        ("odin", "needs gradients"),
        ("gram", "needs inner layers"),
    ],
)
def test_a_bad_detector_is_explained(name, message):
    with pytest.raises(eb.InputError, match=message):
        eb.ood.fit(CASE.head, *TRAIN, detector=name)


def test_example_outliers_choose_the_detector_that_finds_their_like():
    def faint(size):  # Nearer to every class than its own examples are.
        return 0.7 * CASE.draw(size)[0]

    new, strange = CASE.draw(1000)[0], faint(1000)
    blind = eb.ood.fit(CASE.head, *TRAIN, held_out=CASE.held)
    taught = eb.ood.fit(CASE.head, *TRAIN, held_out=CASE.held, outliers=faint(100))
    areas = [eb.ood.evaluate(m.score(new), m.score(strange))["auroc"] for m in (blind, taught)]
    assert areas[1] > max(areas[0] + 0.1, 0.85)
    assert len(taught.held_out_scores) == 100  # The rows that chose it set no threshold.


def test_example_outliers_tune_a_named_detector():
    outliers = 1.6 * CASE.draw(200)[0]
    assert eb.ood.fit(CASE.head, *TRAIN, detector="she", outliers=outliers).detector == eb.ood.SHE(
        similarity="distance"
    )


def test_a_comparison_holds_what_single_monitors_give():
    outliers = {"far/wide": CASE.far, "far/large": 2 * CASE.test, "near": CASE.test + 0.3}
    nets = {"own": CASE.head, "bare": None}
    found = eb.ood.compare(
        nets, TRAIN, TEST, outliers, detectors=["energy", "rmds"], metrics=f1_score, seed=3
    )
    table = found.to_frame().set_index(["net", "detector", "outliers"])
    assert table["group"].tolist() == ["far", "far", "near"] * 3
    assert "logits" in found.skipped["bare"]["energy"]
    predicted = (CASE.test @ CASE.head[0].T + CASE.head[1]).argmax(1)
    assert found.accuracy == {"own": np.mean(predicted == CASE.y_test), "bare": None}
    monitor = eb.ood.fit(None, TRAIN, detector="rmds", held_out=0.2, seed=3)
    row, truth, flags = table.loc["bare", "rmds", "far/wide"], np.arange(400) >= 200, monitor.flag
    assert row["auroc"] == pytest.approx(roc_auc_score(truth, monitor.score(CASE.new)))
    assert row["f1_score"] == pytest.approx(f1_score(truth, flags(CASE.new)))
    assert (row["false_alarms"], row["detected"]) == (
        flags(CASE.test).mean(),
        flags(CASE.far).mean(),
    )
    assert f"{table.loc['own', 'energy', 'near']['auroc']:.3f}" in repr(found)


def test_an_iterator_cannot_serve_two_networks():
    with pytest.raises(eb.InputError, match="'train', but an iterator"):
        eb.ood.compare({"a": None, "b": None}, iter([CASE.x]), CASE.test, CASE.far)
