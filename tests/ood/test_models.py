"""Monitors on errorbar's own models."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from contract_cases import barely_trained, data, quick_model
from PIL import Image
from scipy import special
from scipy.spatial.distance import cdist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import errorbar as eb
from errorbar._container import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = {"net": eb.nets.MLP(hidden=(8,)), "training": eb.Training(epochs=5)}
NEAREST = "dknn(k=1, normalise=False)"
REASON = "more unusual than 95% of normal examples"

pytestmark = pytest.mark.filterwarnings("ignore:The 90% intervals", "ignore:On held-out rows")


def people(rows, seed):
    """Weight follows height closely, so a short and heavy person is new in no single column."""
    rng = np.random.default_rng(seed)
    height = rng.uniform(150, 200, rows)
    return pd.DataFrame(
        {
            "height": height,
            "weight": height - 100 + rng.normal(size=rows),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.uniform(20, 60, rows)),
            "town": rng.choice(["Ayr", "Bath"], rows),
            "size": np.select([height < 165, height < 185], ["small", "medium"], "large"),
        }
    )


ODD = people(2, seed=9).assign(height=[155, 195], weight=[95, 55])


@cache
def classifier():
    return eb.fit(people(300, seed=0), "size", **SMALL)


@cache
def monitor():
    return eb.ood.fit(classifier(), people(300, seed=0), detector="mahalanobis")


def squares(number, seed):
    """Noise that is brighter on the left or on the right."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(100, size=(number, 8, 8), dtype=np.uint8), np.arange(number) % 2
    x[y == 0, :, :4] += 120
    x[y == 1, :, 4:] += 120
    return x, np.array(["left", "right"])[y]


@cache
def image_model():
    net = eb.nets.CNN(widths=(4,), hidden=8)
    return eb.fit(*squares(150, seed=0), net=net, training=eb.Training(epochs=4))


def test_new_combinations_of_usual_values_are_flagged():
    plain, watched = classifier(), classifier().with_monitor(monitor())
    assert watched.predict(ODD).flags.tolist() == [REASON] * 2
    assert plain.predict(ODD).flags.tolist() == ["", ""]
    assert (plain.monitor, watched.monitor, watched.with_monitor(None).monitor) == (
        (None, monitor(), None)
    )
    np.testing.assert_array_equal(watched.predict(ODD).probs, plain.predict(ODD).probs)
    far = watched.predict(ODD.assign(height=900)).flags[0]
    assert far == f"far above the training range of height; {REASON}"


def test_a_threshold_from_training_rows_holds_if_no_weight_is_read():
    train, new = people(1000, seed=1), people(3000, seed=2)
    model = eb.fit(train, "height", method="single", **SMALL)
    fitted = eb.ood.fit(model, train, detector=NEAREST, held_out=0.5)
    flagged = model.with_monitor(fitted, 0.2).predict(new).flags != ""
    # The threshold's own error, from 500 rows, and that of counting.
    assert flagged.mean() == pytest.approx(0.2, abs=4 * (0.16 / 500 + 0.16 / 3000) ** 0.5)
    np.testing.assert_array_equal(flagged, fitted.flag(new, 0.2))


def test_the_features_of_a_table_are_its_standardised_columns():
    (x, _), (new, _) = data("regression", 120), data("regression", 20, seed=1)
    fitted = eb.ood.fit(quick_model("cv_ensemble", "regression"), x, detector=NEAREST, held_out=0)
    expected = cdist(new / x.std(0), x / x.std(0)).min(1)
    np.testing.assert_allclose(fitted.score(new), expected, rtol=1e-3)


@barely_trained
@pytest.mark.parametrize("method", ["cv_ensemble", "mc_dropout", "laplace", "sngp", "dvi", "vi"])
def test_the_logits_are_those_of_the_whole_model(method):
    model, (x, y) = quick_model(method, "classification"), data("classification", 60, seed=1)
    x, before = x / 2, model.predict(x / 2).probs
    found = eb.ood.fit(model, x, y, detector="dknn(k=3) + fisher").read(x)
    np.testing.assert_allclose(special.softmax(found.logits, axis=1), before, atol=1e-4)
    np.testing.assert_array_equal(model.predict(x).probs, before)


def test_a_named_head_gives_the_network_as_torch_would():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3))
    (x, y), new = data("classification", 100), data("classification", 50, seed=1)[0]
    model = eb.wrap(net, x, y, method="single", task="classification", check=False)
    for detector in ("vim", "odin", "energy + react"):
        ours, torchs = (
            eb.ood.fit(one, new, detector=detector, held_out=0).score(x)
            for one in (eb.ood.Network(model, head_layer=-1), net)
        )
        np.testing.assert_allclose(ours, torchs, rtol=1e-4, atol=1e-5)


def test_every_form_of_rows_gives_the_same_scores(tmp_path):
    new = people(30, seed=3)
    new[["town", "weight", "age", "height"]].to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_allclose(monitor().score(tmp_path / "new.csv"), monitor().score(new), 1e-5)
    parts = monitor().score(iter([new[:7], new[7:]]))
    np.testing.assert_allclose(parts, monitor().score(new))

    x, y = data("classification", 40, seed=1)
    fitted = eb.ood.fit(quick_model("cv_ensemble", "classification"), x, y, detector="msp")
    loader = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 7, shuffle=True)
    np.testing.assert_allclose(fitted.read(loader).scores, fitted.score(x), rtol=1e-5)
    np.testing.assert_array_equal(fitted.read(loader).labels, y)


def test_labels_come_from_the_column_of_training_if_they_are_all_classes():
    new = people(30, seed=3)
    expected = new["size"].map({"large": 0, "medium": 1, "small": 2})
    np.testing.assert_array_equal(monitor().read(new).labels, expected)
    np.testing.assert_array_equal(monitor().read((new.iloc[:, :4], new["size"])).labels, expected)
    assert monitor().read(new.assign(size="huge")).labels is None

    comparison = eb.ood.compare(classifier(), people(200, 4), new, ODD, detectors="mahalanobis")
    right = classifier().predict(new).to_frame()["label"] == new["size"]
    assert comparison.accuracy == {"net": pytest.approx(right.mean())}
    assert comparison.to_frame()["auroc"].tolist() == [1]


def test_a_data_set_with_other_classes_is_matched_by_name_in_monitors_and_scores():
    def named(x, y, *classes):
        dataset = TensorDataset(torch.tensor(x), torch.tensor(y))
        dataset.classes = classes
        return dataset

    x, y = data("classification", 60)
    model = eb.fit(named(x, y, "ant", "bee", "cat"), task="classification", **SMALL)
    fitted = eb.ood.fit(model, x, detector="msp")
    later = named(x, y % 2, "ant", "cat", "dog")
    np.testing.assert_array_equal(fitted.read(later).labels, 2 * (y % 2))
    truth = -np.log(model.predict(x).probs[np.arange(60), 2 * (y % 2)]).mean()
    assert model.evaluate(later)["nll"].value == pytest.approx(truth)
    for call in (fitted.read, model.evaluate):
        with pytest.raises(eb.InputError, match="'dog'"):
            call(named(x, y, "ant", "cat", "dog"))


def test_numbers_in_text_are_not_sorted_as_text():
    labels = [str(number) for number in range(12)]
    fitted = eb.ood.fit(None, {"logits": 2 * np.eye(12)}, detector="mls", held_out=0)
    with pytest.warns(eb.ErrorbarWarning, match="put '10' before '2'"):
        assert fitted.read(({"logits": 2 * np.eye(12)}, labels)).labels.tolist() == [*range(12)]


def test_rows_that_were_trained_on_set_no_threshold():
    model, train, new = classifier(), people(300, seed=0), people(90, seed=5)
    for held_out in (None, 0.3, train[:100]):
        fitted = eb.ood.fit(model, train[100:], detector="msp", held_out=held_out)
        for use in (lambda one: one.flag(new), model.with_monitor):
            with pytest.raises(eb.InputError, match="trained on about 100%"):
                use(fitted)
    mixed = eb.ood.fit(model, train[30:], detector="msp", held_out=pd.concat([train[:30], new]))
    np.testing.assert_allclose(mixed.held_out_scores, np.sort(mixed.score(new)), atol=1e-5)
    model.with_monitor(mixed)
    eb.ood.fit(model, people(300, seed=6), detector="msp").flag(new)


def test_outliers_choose_no_detector_whose_threshold_would_be_lost():
    train = people(300, seed=0)
    unsure = people(200, seed=3).assign(height=165, weight=65)
    fitted = eb.ood.fit(classifier(), train, outliers=unsure)
    assert len(fitted.held_out_scores) == 20


def test_a_wrapped_network_may_have_trained_on_rows_that_it_does_not_recognise():
    x, y = data("classification", 400)
    net = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3))
    model = eb.wrap(
        net, x[:50], y[:50], held_out=(x[50:99], y[50:99]), task="classification", check=False
    )
    with pytest.raises(eb.InputError, match="may have been trained"):
        eb.ood.fit(model, x[99:], detector="msp").flag(x)
    eb.ood.fit(model, x[99:], detector="msp", held_out=0.2).flag(x)


def test_rows_that_were_not_trained_on_set_the_threshold():
    new = people(100, seed=5)
    fitted = eb.ood.fit(classifier(), pd.concat([people(300, seed=0), new]), detector="msp")
    assert "fitted on 320 examples, with a threshold from 80 others" in repr(fitted)
    assert cdist(fitted.held_out_scores[:, None], fitted.score(new)[:, None]).min(1).max() < 1e-6
    fitted.flag(new)


def test_the_fold_that_no_network_trained_on_sets_the_threshold_of_images(tmp_path):
    x, y = squares(150, seed=0)
    image_model().save(tmp_path / "model")
    fitted = eb.ood.fit(eb.load(tmp_path / "model"), x, y, detector=NEAREST, seed=1)
    other = eb.ood.fit(image_model(), x, y, detector=NEAREST, seed=2)
    assert len(fitted.held_out_scores) == 30
    np.testing.assert_allclose(fitted.held_out_scores, other.held_out_scores, rtol=1e-3)
    fitted.flag(x)


def test_images_are_flagged_from_any_source(tmp_path):
    x, y = squares(6, seed=1)
    x[-1] = np.where(np.indices((8, 8)).sum(0) % 2, 220, 0)
    fitted = eb.ood.fit(image_model(), squares(200, seed=2), detector="mahalanobis + fisher")
    files = [tmp_path / "in" / label / f"{index}.png" for index, label in enumerate(y)]
    for image, file in zip(x, files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    pd.DataFrame({"file": files}).to_csv(tmp_path / "files.csv", index=False)
    np.savez(tmp_path / "x.npz", x=x, y=y)
    for source in (files, tmp_path / "files.csv", tmp_path / "x.npz", iter([x[:2], x[2:]])):
        np.testing.assert_allclose(fitted.score(source), fitted.score(x), rtol=1e-4)
    found = fitted.read(tmp_path / "in")
    assert list(found.names) == sorted(f"{file.parent.name}/{file.name}" for file in files)
    assert found.labels.tolist() == [0, 0, 0, 1, 1, 1]

    watched = image_model().with_monitor(fitted)
    assert watched.predict(x).flags[-1] == REASON
    np.testing.assert_array_equal(watched.predict(files).flags != "", fitted.flag(x))


def test_a_monitor_stays_through_calibration_batches_files_and_pickles(tmp_path):
    new = pd.concat([people(40, seed=3), ODD], ignore_index=True)
    new.to_csv(tmp_path / "new.csv", index=False)
    expected = monitor().flag(new, 0.3)
    model = classifier().with_monitor(monitor(), 0.3).calibrate(people(50, seed=7))
    model.save(tmp_path / "model")
    loaded = eb.load(tmp_path / "model")
    later = classifier().calibrate(people(50, seed=7)).with_monitor(monitor(), 0.3)
    for one in (model, loaded, later, pickle.loads(pickle.dumps(model))):
        (p,) = one.predict_batches(tmp_path / "new.csv")
        np.testing.assert_array_equal(p.flags != "", expected)
    np.testing.assert_array_equal(loaded.monitor.score(new), monitor().score(new))
    assert len(loaded.predict(new[:0])) == 0


def test_a_monitor_of_another_model_is_refused(tmp_path):
    other = eb.fit(people(300, seed=0), "size", seed=1, **SMALL)
    with pytest.raises(eb.InputError, match="fitted on another model"):
        other.with_monitor(monitor())
    with pytest.raises(eb.InputError, match="fitted on another model"):
        other.with_monitor(eb.ood.fit(None, data("regression", 200)[0]))
    monitor().save(tmp_path / "monitor")
    with pytest.raises(eb.InputError, match="computes something else"):
        eb.ood.load(tmp_path / "monitor", other)
    assert eb.ood.load(tmp_path / "monitor", classifier()).flag(ODD).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.with_monitor("auto"), "must come from eb.ood.fit"),
        (lambda m: m.with_monitor(monitor(), 0.001), "needs at least 999 held-out"),
        (lambda m: eb.ood.fit(m, ODD.drop(columns="age")), "needs the column 'age'"),
        (lambda m: eb.ood.fit(m, ODD, "sise"), "Did you mean 'size'"),
        (lambda m: eb.ood.fit(m, ODD, [0, 1]), "the model's classes are 'large'"),
        (lambda m: eb.ood.fit(m, ODD, np.zeros(3)), "x has 2 rows"),
        (lambda m: eb.ood.fit(m, ODD.assign(size=None), "size"), "missing label"),
        (lambda m: eb.ood.fit(m, np.zeros((9, 4))), "matches columns by name"),
        (lambda m: eb.ood.fit(eb.ood.Network(m, preprocess=abs), ODD), "prepares its own"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(eb.InputError, match=message):
        call(classifier())


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_monitors_open_in_every_format(version):
    folder = FIXTURES / f"format_{version}"
    expected = json.loads((folder / "monitors.json").read_text())
    lone, model = eb.ood.load(folder / "monitor.errorbar"), eb.load(folder / "watched.errorbar")
    x = {name: np.array(values) for name, values in expected["x"].items()}
    np.testing.assert_allclose(lone.score(x), expected["scores"], rtol=1e-4)
    np.testing.assert_allclose(lone.p_value(x), expected["p_values"])
    np.testing.assert_allclose(model.monitor.score(folder / "new.csv"), expected["inside"], 1e-3)
    assert model.predict(folder / "new.csv").flags.tolist() == expected["flags"]
