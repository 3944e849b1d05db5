import io
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import errorbar as eb

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
NEAREST = "dknn(k=1, normalise=False)"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def points():
    """Features in train.npy, held.npy and new.npy. The last ten new ones lie far off."""
    rng = np.random.default_rng(0)
    train, held, new = (rng.normal(size=(rows, 3)) for rows in (100, 99, 50))
    new[-10:] += 8
    for name, x in {"train": train, "held": held, "new": new}.items():
        np.save(f"{name}.npy", x)
    return train, held, new


def test_features_get_distances_p_values_and_flags(run, points):
    train, held, new = points
    words = ["--detector", NEAREST, "--held-out", "held.npy", "--out", "m", "--json"]
    fitted = run("ood", "fit", "train.npy", *words).json()
    assert (fitted["examples"], fitted["held_out"], fitted["caveats"]) == (100, 99, [])
    scores, normal = cdist(new, train).min(1), cdist(held, train).min(1)
    p = (1 + (normal >= scores[:, None]).sum(1)) / 100

    printed = run("ood", "score", "m", "new.npy", "--false-alarm-rate", 0.3)
    found = pd.read_csv(io.StringIO(printed.out))
    assert list(found) == ["index", "score", "p_value", "flag"]
    np.testing.assert_allclose(found[["score", "p_value"]], np.c_[scores, p], rtol=1e-4)
    assert found["flag"].tolist() == list(p <= 0.3)
    assert "The batch as a whole is unlike" in printed.err
    assert "no clear shift" in run("ood", "score", "m", "held.npy", "--out", "s.csv").out

    found = run("ood", "score", "m", "new.npy", "--false-discovery-rate", 0.11, "--json").json()
    assert [row["flag"] for row in found["scores"]] == list(
        stats.false_discovery_control(p) <= 0.11
    )
    truth = np.r_[np.zeros(99), np.ones(50)]
    assert found["shift"]["auroc"] == pytest.approx(roc_auc_score(truth, np.r_[normal, scores]))


def test_an_archive_may_bring_its_head_and_unknown_labels(run, points):
    train, _, new = points
    weight, bias = np.array([[1.0, 2, 0], [0, -1, 1]]), np.array([0.5, 0])
    np.savez("train.npz", features=train, y=np.arange(100) % 2, weight=weight, bias=bias)
    np.savez("new.npz", features=new, y=np.arange(50))
    assert run("ood", "fit", "train.npz", "--detector", "energy", "--out", "m").status == 0
    found = pd.DataFrame(run("ood", "score", "m", "new.npz", "--json").json()["scores"])
    logits = new @ weight.T + bias
    np.testing.assert_allclose(found["score"], -special.logsumexp(logits, axis=1))
    np.testing.assert_array_equal(found["predicted"], logits.argmax(1))

    # The head may have been trained on train.npz, so no rate is stated.
    assert (set(found["flag"]), set(found["p_value"])) == ({"no threshold"}, {None})
    for _ in range(2):
        said = run("ood", "score", "m", "new.npz", "--out", "s.csv")
        assert (said.status, "%" in said.out, "--held-out 0.2" in said.err) == (0, False, True)
    assert (
        "no false-alarm rate"
        in run("ood", "score", "m", "new.npz", "--false-alarm-rate", 0.1).refusal()
    )


def test_a_table_of_features_is_matched_by_name_and_keeps_its_text(run, save, points):
    train, held, new = (pd.DataFrame(x, columns=["a", "b", "c"]) for x in points)
    words = ["--target", "kind", "--drop", "c", "--detector", NEAREST, "--out", "m"]
    train = save(train.assign(kind=["cat", "dog"] * 50), "train.csv")
    assert run("ood", "fit", train, "--held-out", save(held, "held.csv"), *words).status == 0
    given = new[["b", "a"]].assign(code="007", score="1.50")
    assert run("ood", "score", "m", save(given), "--out", "out.csv").status == 0
    found = pd.read_csv("out.csv", dtype={"code": str, "score": str})
    assert (set(found["code"]), set(found["score"])) == ({"007"}, {"1.50"})
    expected = cdist(points[2][:, :2], points[0][:, :2]).min(1)
    np.testing.assert_allclose(found["score_2"], expected, rtol=1e-4)
    gap = save(given.assign(a=given["a"].mask(given.index == 3)))
    assert "'a' is missing on line 5" in run("ood", "score", "m", gap).refusal()


def test_a_monitor_inside_a_model_marks_its_predictions(run, save, model, beams):
    before, train = model.read_bytes(), save(beams, "train.csv")
    # Steel is used only with much cement, though no single value is new.
    normal = save(beams[(beams.frame == "wood") | (beams.cement > 5)], "normal.csv")
    new = save(pd.DataFrame({"frame": ["steel", "wood"], "cement": [1, "-"]}), "new.csv")
    words = ["ood", "fit", normal, "--net", model, "--detector", NEAREST, "--out"]
    assert run(*words, "watched", "--inside", "--false-alarm-rate", 0.02).status == 0
    assert run(*words, "lone").status == 0
    assert model.read_bytes() == before

    flags = [row["flag"] for row in run("predict", "watched", new, "--json").json()["predictions"]]
    assert flags[0] == "more unusual than 98% of normal examples"
    assert flags[1].startswith("missing cement")
    inside = run("ood", "score", "watched", train, "--json").json()
    lone = run("ood", "score", "lone", train, "--net", model, "--json").json()
    assert (inside["false_alarm_rate"], lone["false_alarm_rate"]) == (0.02, 0.05)
    inside, lone = (pd.DataFrame(found["scores"]) for found in (inside, lone))
    assert inside["flag"][(beams.frame == "steel") & (beams.cement < 4.5)].all()
    pd.testing.assert_series_equal(inside["score"], lone["score"])

    assert "Give the same --net" in run("ood", "score", "lone", train).refusal()
    assert "has no monitor" in run("ood", "score", model, train).refusal()
    assert "would overwrite" in run(*words, model, "--inside").refusal()
    other = FIXTURES / "regression.errorbar"
    assert "computes something else" in run("ood", "score", "lone", new, "--net", other).refusal()


def test_a_classifier_names_its_classes(run):
    words = [FIXTURES / "watched.errorbar", FIXTURES / "new.csv", "--json"]
    scores, predictions = run("ood", "score", *words).json(), run("predict", *words).json()
    # The third row is so far off that predict moves the members apart.
    predicted = [scores["scores"][row]["predicted"] for row in (0, 1, 3)]
    assert predicted == [predictions["predictions"][row]["label"] for row in (0, 1, 3)]
    assert {type(label) for label in predicted} == {bool}


def test_a_folder_of_images_is_scored_by_name(run):
    images = np.random.default_rng(1).integers(256, size=(60, 6, 6), dtype=np.uint8)
    np.savez("normal.npz", x=images)
    Path("new").mkdir()
    Image.fromarray(images[0]).save("new/2.png")
    Image.fromarray(images[1]).save("new/10.png")
    net = ["--net", FIXTURES / "images.errorbar"]
    words = ["--detector", "dknn(k=5, normalise=False)", "--held-out", 0.5, "--out", "m"]
    assert run("ood", "fit", "normal.npz", *net, *words).status == 0
    found = run("ood", "score", "m", "new", *net, "--json").json()["scores"]
    assert [row["name"] for row in found] == ["2.png", "10.png"]
    expected = eb.ood.load("m", eb.load(net[1])).score(images[:2])
    np.testing.assert_allclose([row["score"] for row in found], expected, atol=1e-6)
    assert (
        "would overwrite" in run("ood", "fit", "normal.npz:train", "--out", "normal.npz").refusal()
    )


@pytest.fixture
def photos():
    """Sixty images, and a table with two columns of them and labels that no network knows."""
    images = np.random.default_rng(1).integers(256, size=(60, 6, 6), dtype=np.uint8)
    Path("photos").mkdir()
    names = [f"photos/{number}.png" for number in range(60)]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(name)
    table = pd.DataFrame({"left": names, "right": names[::-1], "label": list("abcde") * 12})
    table.to_csv("pairs.csv", index=False)
    return images


@pytest.fixture
def named(monkeypatch):
    """Make "timm:tiny" a classifier of those images."""
    import torch
    from torch import nn

    pytest.importorskip("timm")
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    monkeypatch.setattr("errorbar.nets.pretrained.named._timm", lambda name: net)


@pytest.mark.parametrize(("name", "stock"), [("resnet18", True), ("own/tuned", False)])
def test_only_stock_weights_are_known_not_to_have_seen_the_data(run, photos, named, name, stock):
    words = ["--net", f"timm:{name}", "--json"]
    assert (
        run("ood", "fit", "photos", *words, "--size", 6, "--out", "m").json()["held_out"]
        == 8 * stock
    )


@pytest.mark.parametrize("net", [FIXTURES / "images.errorbar", "timm:tiny"])
def test_each_command_takes_the_column_of_images(run, photos, named, net):
    words = ["--detector", NEAREST, "--held-out", 0.5, "--out", "m", "--image-column", "left"]
    size = ["--size", 6] * (net == "timm:tiny")
    assert run("ood", "fit", "pairs.csv", "--net", net, *words, *size).status == 0
    score = ["ood", "score", "m", "--net", net, "--json"]
    assert "one column of image files" in run(*score, "pairs.csv").refusal()
    found, expected = (
        [row["score"] for row in run(*score, *data).json()["scores"]]
        for data in (["pairs.csv", "--image-column", "right"], ["photos"])
    )
    np.testing.assert_allclose(found, expected[::-1], atol=3e-3)  # The root of float32's error.


def test_predict_suggests_no_flag_that_it_lacks(run, photos):
    refusal = run("predict", FIXTURES / "images.errorbar", "pairs.csv").refusal()
    assert "has 'left', 'right'. Give it just one" in refusal


def test_flags_for_images_pass_over_a_model_that_prepares_its_own(run, photos, named):
    words = ["ood", "compare", "photos", "photos", "--outliers", "photos", "--size", 6, "--json"]
    words += ["--detectors", NEAREST, "--net", FIXTURES / "images.errorbar"]
    assert "--size is for" in run(*words).refusal()
    assert len(run(*words, "timm:tiny").json()["results"]) == 2


def test_an_image_in_a_folder_of_inputs_is_not_overwritten(run, photos):
    assert "is not a monitor" in run("ood", "fit", "photos", "--out", "photos/3.png").refusal()


def test_compare_writes_a_table_and_a_report(run, points):
    train, held, new = points
    np.save("far.npy", new[-10:])
    sets = ["--outliers", "near=new.npy", "far/x=far.npy", "--detectors", NEAREST, "mahalanobis"]
    files = ["--held-out", "held.npy", "--out", "table.csv", "--report", "report.html", "--json"]
    found = run("ood", "compare", "train.npy", "held.npy", *sets, *files).json()
    table = pd.read_csv("table.csv")
    assert table["group"].tolist() == ["near", "far"] * 2
    np.testing.assert_allclose(table["auroc"], [row["auroc"] for row in found["results"]], 1e-5)
    expected = roc_auc_score(np.arange(149) >= 99, cdist(np.r_[held, new], train).min(1))
    assert table["auroc"][0] == pytest.approx(expected)
    assert "far/x" in Path("report.html").read_text()


def test_compare_takes_several_models(run, save, model, beams):
    eb.load(model).save("copy")
    sets = [save(beams[:300], "a.csv"), save(beams[300:400], "b.csv")]
    far = save(beams[:20].assign(cement=50), "far.csv")
    words = ["--outliers", far, "--net", model, "copy", "--detectors", "dknn(k=3)", "msp", "--json"]
    found = run("ood", "compare", *sets, *words).json()
    assert [(row["net"], row["outliers"]) for row in found["results"]] == [
        (str(model), "far"),
        ("copy", "far"),
    ]
    assert "classifier" in found["skipped"]["copy"]["msp"]


def test_keras_is_opened_in_safe_mode_only(run, points, monkeypatch):
    def load_model(path, *, compile, safe_mode):
        raise ValueError(f"safe_mode is {safe_mode}. To override it, pass safe_mode=False.")

    keras = types.SimpleNamespace(saving=types.SimpleNamespace(load_model=load_model))
    monkeypatch.setitem(sys.modules, "keras", keras)
    with zipfile.ZipFile("net.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    Path("net.h5").touch()
    words = ["ood", "fit", "train.npy", "--out", "m", "--net"]
    assert "safe_mode is True. Load it in Python" in run(*words, "net.keras").refusal()
    assert "can run code" in run(*words, "net.h5").refusal()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit train.npy --out train.npy", "would overwrite"),
        ("fit absent.npy --out nowhere/m", "Cannot write"),
        ("fit absent.npy --out m", "no file or folder absent.npy"),
        ("fit train.npy --out m --detector mahalanobes", "Did you mean 'mahalanobis'"),
        ("fit train.npy --out m --held-out 20", "--held-out must be"),
        ("fit train.npy --out m --inside", "--inside needs an errorbar model"),
        ("fit train.npy --out m --false-alarm-rate 0.1", "needs --inside"),
        ("fit train.npy --out m --net resnet18", "timm:NAME"),
        ("fit train.npy --out m --target y", "is not a table"),
        ("fit train.npy --out m --size 8", "--size is for"),
        ("fit train.npy --out m --image-column file", "--image-column is for"),
        ("fit . --out m", "Images need a network"),
        ("score m new.npy --false-alarm-rate 0.1 --false-discovery-rate 0.1", "not both"),
        ("score m new.npy --false-alarm-rate 5", "--false-alarm-rate"),
        ("score m new.npy --out scores.txt", "which format"),
        ("score train.npy new.npy", "not an errorbar model"),
        ("compare train.npy held.npy --outliers a=new.npy a=held.npy", "a name of its own"),
        ("compare train.npy held.npy --outliers a=new.npy --report new.npy", "--report would"),
    ],
)
def test_bad_input_is_named(run, points, words, message):
    assert message in run("ood", *words.split()).refusal()
    assert not Path("m").exists()


@pytest.mark.slow
def test_help_and_features_need_neither_torch_nor_matplotlib(points):
    commands = [[name, "--help"] for name in ("fit", "score", "compare")]
    commands += [["fit", "train.npy", "--held-out", "0.5", "--out", "m"], ["score", "m", "new.npy"]]
    code = (
        f"import sys; sys.path[:0] = {sys.path}; from errorbar.cli import main; "
        f"status = [main(['ood', *words]) for words in {commands}]; "
        "sys.exit(any(status) or bool({'torch', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
