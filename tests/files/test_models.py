"""The calls that take a model and files, checked against the same steps on arrays."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from image_cases import spots, write
from numpy.testing import assert_allclose, assert_array_equal

import errorbar as eb
from errorbar.cli import main
from errorbar.files import output_table
from errorbar.model.predicting import tables

pytestmark = pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")

RNG = np.random.default_rng(0)
T = pd.DataFrame(RNG.normal(size=(200, 2)), RNG.permutation(200) + 5, ["a", "b"])
T["y"] = np.array([*"wxyz"])[(T.a > 0) + 2 * (T.b > 0)]
X, MASKS, _ = spots(12, (16, 20))
BRIEF = {"method": eb.methods.MCDropout(samples=4), "training": eb.Training(epochs=2)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    T[100:].to_csv("new.csv", index=False)


@pytest.fixture(scope="module")
def rows():
    return eb.fit(T[:100], "y", **BRIEF)


@pytest.fixture(scope="module")
def pixels():
    return eb.fit(X, MASKS, net=eb.nets.UNet(widths=(4, 4)), **BRIEF)


@pytest.mark.parametrize("data", ["new.csv", T[100:]], ids=["file", "frame"])
def test_a_table_is_predicted_in_blocks_that_shrink_with_the_classes(rows, data, monkeypatch):
    monkeypatch.setattr(output_table, "_CELLS_AT_ONCE", 120)
    blocks = []
    assert eb.files.write_predictions(rows, data, blocks.append)["rows"] == 100
    assert max(map(len, blocks)) == 120 // 4
    expected = rows.predict(T[100:]).to_frame(sets=True).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.concat(blocks, ignore_index=True), expected, atol=1e-6)


@pytest.mark.parametrize("data", ["images", "images.npz"])
def test_images_are_predicted_in_blocks_too(data, monkeypatch):
    model = eb.fit(X, np.arange(12) % 2, net=eb.nets.CNN(widths=(4,)), calibrate=False, **BRIEF)
    write(Path("images"), X), np.savez("images.npz", x=X, y=np.arange(12) % 2)
    expected, sizes, predict = model.predict(data).probs, [], tables.predict_rows
    monkeypatch.setattr(output_table, "_CELLS_AT_ONCE", 8)
    monkeypatch.setattr(tables, "predict_rows", lambda *a: sizes.append(len(p := predict(*a))) or p)
    eb.files.write_predictions(model, data, "out.csv")
    written = pd.read_csv("out.csv")
    assert sizes == [5, 5, 2]
    assert_allclose(written[["prob_0", "prob_1"]], expected, atol=1e-6)
    assert written["image"].str.extract(r"(\d+)")[0].astype(int).tolist() == [*range(12)]


@pytest.mark.parametrize("data", ["new.csv", T[100:]], ids=["file", "frame"])
def test_a_model_is_scored_and_calibrated_as_by_its_own_methods(rows, data):
    found = eb.files.evaluate(rows, data).scores
    assert found["nll"] == pytest.approx(rows.evaluate(T[100:])["nll"], rel=1e-5)
    calibrated = eb.files.calibrate(rows, data, method="temperature").calibrated
    expected = rows.calibrate(T[100:], method="temperature")
    assert_allclose(calibrated.predict(T).probs, expected.predict(T).probs, atol=1e-5)


def test_json_holds_the_rows_of_every_block_or_nothing(rows, monkeypatch, capsys):
    monkeypatch.setattr(output_table, "_CELLS_AT_ONCE", 120)
    rows.save("m")
    assert main(["predict", "m", "new.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["rows"], found["out"]) == (100, None)
    assert [row["label"] for row in found["predictions"]] == rows.predict(T[100:]).label.tolist()
    T.assign(a=[*T.a[:-1], np.inf]).to_csv("late.csv", index=False)
    assert (main(["predict", "m", "late.csv", "--json"]), capsys.readouterr().out) == (1, "")


def test_a_model_describes_itself_as_plain_data(rows):
    facts = rows.to_dict()
    assert (facts["task"], facts["rows"], facts["targets"]) == ("classification", 100, ("y",))
    assert [column["name"] for column in facts["columns"]] == ["a", "b"]
    assert facts["caveats"] == rows.caveats
    assert str(rows).count("Warning: ") == len(rows.caveats)
    assert "Warning: " not in rows.describe(caveats=False)


def test_maps_are_written_scored_and_read_as_instances(pixels):
    write(Path("images"), X[:3]), write(Path("masks"), MASKS[:3])
    written = eb.files.write_predictions(pixels, "images", "maps", draws=True)
    p = pixels.predict(X[:3])
    assert (written["images"], written["guarantee"]) == (3, None)
    assert_array_equal(tifffile.imread("maps/label/2.tif"), p.label[2])
    assert [name for name, _ in eb.files.read_instances("maps")] == ["0", "1", "2"]
    accuracy = eb.files.evaluate(pixels, "images", masks="masks").scores["accuracy"]
    assert accuracy.value == pytest.approx((p.label == MASKS[:3]).mean())


def test_a_monitor_of_a_table_finds_its_columns_by_name():
    saved = eb.files.fit_monitor(None, "new.csv", "m", target="y", held_out=0.5)
    later = pd.DataFrame({"note": ["usual", "odd"], "b": [0.5, 40], "a": [0.5, 0]})
    later.to_csv("later.csv", index=False)
    written = eb.files.write_scores("m", "later.csv", "scores.csv", false_alarm_rate=0.1)
    scores = pd.read_csv("scores.csv")
    assert_allclose(scores.score, eb.ood.load("m").score(later[["a", "b"]].to_numpy()), rtol=1e-6)
    assert scores.flag.tolist() == [False, True]
    assert (saved["examples"], written["examples"], written["flagged"]) == (50, 2, 1)


def test_messages_speak_python(rows, pixels):
    write(Path("images"), X[:1])
    for call, message in [
        (lambda: eb.files.write_predictions(rows, "new.csv", None, draws=True), "draws= is for"),
        (lambda: eb.files.calibrate(rows, "new.csv", out="p.csv"), "Give them as apply="),
        (
            lambda: eb.files.write_predictions(pixels, "images", "images/maps"),
            "out= would write into",
        ),
        (lambda: eb.files.write_predictions(pixels, "images", "maps.csv"), "as in out='maps/'"),
        (lambda: eb.files.write_predictions(rows, "new.csv", "new.csv"), "out= would overwrite"),
        (lambda: eb.files.evaluate(pixels, "images"), "with masks= alone"),
        (lambda: eb.files.evaluate(rows, "new.csv", ignore=0), "need a model of pixels"),
        (lambda: eb.files.calibrate(rows, "new.csv", weights="a"), "cannot keep weights="),
        (lambda: eb.files.fit_monitor(None, "new.csv", "m"), "name the labels as the target"),
        (lambda: eb.files.fit_monitor(None, "new.csv", "m", inside=True), "model as net="),
        (lambda: eb.files.fit_monitor(None, T, "m"), "use eb.ood.fit"),
    ]:
        with pytest.raises(eb.InputError, match=message) as caught:
            call()
        assert "--" not in str(caught.value)
