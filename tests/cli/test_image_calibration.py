"""`evaluate` and `calibrate` with models of images, checked against the same steps on arrays."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import errorbar as eb
from errorbar.reports import examples, prediction

pytestmark = pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")

N = 10
RNG = np.random.default_rng(0)
X = RNG.integers(256, size=(2 * N, 8, 8), dtype=np.uint8)
NOISY = (X + RNG.normal(0, 30, X.shape)).astype(np.float32)
MASKS = (NOISY > 128).astype(np.uint8)
NAMES = [f"{i}.png" for i in range(N)]


def fit(y, path, **options):
    options |= {"method": eb.methods.Ensemble(members=2), "training": eb.Training(epochs=1)}
    net = eb.nets.UNet(widths=(4, 4)) if y.ndim > 1 else eb.nets.CNN(widths=(4,))
    model = eb.fit(X[N:], y[N:], net=net, **options)
    model.save(path)
    return model


def write(folder, arrays, suffix=".png"):
    folder.mkdir(exist_ok=True)
    for i, array in enumerate(arrays[:N]):
        Image.fromarray(array).save(folder / f"{i}{suffix}")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("images")
    write(home / "images", X)
    write(home / "masks", MASKS)
    write(home / "void", np.where(np.arange(8) < 6, MASKS, 9).astype(np.uint8))
    fit(MASKS, home / "m.errorbar")
    return home


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setattr(prediction, "_answerable", lambda *_: ())
    monkeypatch.setattr(examples, "render", lambda *_: "data:,")


def test_a_calibrated_model_writes_the_guaranteed_masks(run, tmp_path):
    words = [
        "calibrate",
        "m.errorbar",
        "images",
        "--masks",
        "void",
        "--ignore",
        "9",
        "--set",
        "adaptive=true",
        "--json",
    ]
    saved = tmp_path / "c.errorbar"
    found = run(*words, "--save", saved, "--apply", "images/3.png", "--out", tmp_path).json()
    assert found["n"] == N
    assert "foreground" in found["guarantee"]
    p = eb.load("m.errorbar").predict(X[:N])
    y, method = np.where(np.arange(8) < 6, MASKS[:N], 9), eb.calibrators.Masks(adaptive=True)
    expected = eb.calibrate(p, y, method=method, ignore=9)(p).mask(0.9)
    assert_array_equal(eb.load(saved).predict(X[:N]).mask(0.9), expected)
    assert_array_equal(tifffile.imread(tmp_path / "mask/3.tif"), expected[3])
    assert pd.read_csv(tmp_path / "summary.csv")["mask_area"][0] == expected[3].sum()


def test_steps_add_up_and_folders_equal_arrays(tmp_path):
    model = eb.load("m.errorbar")
    p, y = model.predict(X[:N]), MASKS[:N]
    p = eb.calibrate(p, y, method="temperature")(p)
    model = model.calibrate("images", "masks", method="temperature").calibrate(X[:N], y)
    assert_allclose(model.predict("images").probs, p.probs, atol=1e-5)
    assert model.evaluate("images", "masks", level=0.8)["risk"].value <= 0.2


def test_points_get_maps_and_then_intervals(run, tmp_path):
    y = NOISY.copy()
    y[:, 0] = np.nan
    write(tmp_path / "maps", y, ".tif")
    p = fit(y, path := tmp_path / "p.errorbar", head="point").predict(X[:N])
    words = ["--masks", tmp_path / "maps", "--save", tmp_path / "c.errorbar"]
    assert run("calibrate", path, "images", *words).status == 0
    assert run("predict", words[-1], "images/0.png", "--out", tmp_path / "out").status == 0
    for name, end in zip(("lower", "upper"), eb.calibrate(p, y[:N])(p).interval(0.9), strict=True):
        assert_allclose(tifffile.imread(tmp_path / f"out/{name}/0.tif"), end[0], atol=1e-2)


def test_a_table_of_files_is_scored_by_group_and_reported(run, home):
    table = {"file": [f"images/{n}" for n in NAMES], "mask": [f"masks/{n}" for n in NAMES]}
    pd.DataFrame(table | {"site": ["a", "b"] * 5}).to_csv("pairs.csv", index=False)
    words = "evaluate m.errorbar pairs.csv --target mask --groups site --report r.html --json"
    found = run(*words.split()).json()
    right = eb.load("m.errorbar").predict(X[:N]).label == MASKS[:N]
    assert found["scores"]["accuracy"]["value"] == pytest.approx(right.mean())
    assert found["groups"]["b"]["scores"]["accuracy"]["value"] == pytest.approx(right[1::2].mean())
    page = (home / "r.html").read_text("utf-8")
    assert f"<strong>images/{right.mean((1, 2)).argmin()}.png</strong>" in page


def test_whole_images_come_from_class_folders_or_a_table(run, tmp_path):
    y = np.array(["cat", "dog"] * N)
    p = fit(y, model := tmp_path / "w.errorbar").predict(X[:N])
    files = [f"pets/{label}/{name}" for label, name in zip(y, NAMES, strict=False)]
    for file, image in zip(files, X, strict=False):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / file)
    table = pd.DataFrame({"file": [files[1], *files], "pet": [None, *y[:N]]})
    table.to_csv(tmp_path / "pets.csv", index=False)
    losses, report = -p.log_prob(y[:N]), tmp_path / "r.html"
    for data in ([tmp_path / "pets"], [tmp_path / "pets.csv", "--target", "pet"]):
        found = run("evaluate", model, *data, "--report", report, "--json").json()
        assert found["scores"]["nll"]["value"] == pytest.approx(losses.mean(), rel=1e-5)
        first = report.read_text("utf-8").split("<figcaption><strong>")[1].split("<")[0]
        assert first.removeprefix("pets/") == files[losses.argmax()].removeprefix("pets/")
    saved = tmp_path / "c.errorbar"
    assert "on 10 images" in run("calibrate", model, tmp_path / "pets", "--save", saved).out
    assert_array_equal(eb.load(saved).predict(X[:N]).sets(0.8), eb.calibrate(p, y[:N])(p).sets(0.8))
    assert (
        "need a model of pixels" in run("evaluate", model, "images", "--masks", "masks").refusal()
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate m.errorbar images", "with --masks"),
        ("evaluate m.errorbar nowhere --masks masks", "no file or folder nowhere"),
        ("evaluate m.errorbar images --masks void", "0.png has the labels '9'"),
        ("evaluate m.errorbar images --masks masks --groups site", "needs a table"),
        ("evaluate m.errorbar images --masks masks --features a", "Leave out --features"),
        ("calibrate m.errorbar images --masks masks --apply images", "Name a folder"),
        ("calibrate m.errorbar images --masks masks --method aps --save c", "cannot calibrate"),
    ],
)
def test_bad_input_is_explained(run, words, message):
    assert message in run(*words.split()).refusal()
