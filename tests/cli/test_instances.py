import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import errorbar as eb
from errorbar.data.image_files import read_mask, write_tiff
from errorbar.files import instance_outputs

# Six squares in all three passes, of which five are true; and six in one pass, of which one is.
IDS = np.kron(np.arange(1, 13).reshape(2, 6), np.pad(np.ones((2, 2)), (0, 1))).astype(np.uint8)
PASSES = np.stack([IDS, IDS * (IDS < 7), 2 * IDS * (IDS < 7)])
TRUTH = IDS * np.isin(IDS, [1, 2, 3, 4, 5, 7])
TRUTH[-1, -1] = 99


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("p0", "p1", "p2", "masks", "stacks", "arrays"):
        (tmp_path / folder).mkdir()
    for name in ("a", "b.1"):
        for number, labels in enumerate(PASSES):
            Image.fromarray(labels).save(f"p{number}/{name}.png")
        Image.fromarray(TRUTH).save(f"masks/{name}.png")
        write_tiff(f"stacks/{name}.tif", PASSES)
        np.savez(f"arrays/{name}.npz", 255 * (PASSES > 0))


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(instance_outputs, "_save", lambda figure, path: None)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.usefixtures("no_pictures")
def test_every_layout_gives_the_same_files(run, tmp_path):
    assert run("instances", "p0", "p1", "p2", "--out", "one", "--json").json()["instances"] == 24
    assert run("instances", "stacks", "--out", "two").status == 0
    assert run("instances", "arrays", "--binary", "--out", "three").status == 0
    assert contents(tmp_path / "one") == contents(tmp_path / "two") == contents(tmp_path / "three")
    assert_array_equal(read_mask("one/consensus/b.1.tif"), PASSES[1])
    counts = pd.read_csv("one/counts.csv", keep_default_na=False).iloc[1].tolist()
    assert counts == ["b.1", 6, 8, pytest.approx(8**0.5), 6, 12, ""]
    second = json.loads((tmp_path / "one/outlines/a.geojson").read_text())["features"][3]
    assert second["geometry"]["coordinates"] == [[[[5, 0], [5, 2], [3, 2], [3, 0], [5, 0]]]]


@pytest.mark.usefixtures("no_pictures")
def test_a_calibration_is_scored_on_other_images_saved_and_applied(run):
    Image.fromarray(IDS * (IDS < 7)).save("masks/a.png")
    result = run("instances", "stacks", "--truth", "masks", "--out", "one", "--json").json()
    assert result["raw"]["scores"]["precision"]["value"] == 11 / 12
    # Image a promises 6/7 and 1/7, with its imagined surprises. Image b gives 5/6 and 1/6.
    assert result["calibrated"]["scores"]["ece"]["value"] == pytest.approx(1 / 42)
    assert pd.read_csv("one/missed.csv").to_numpy().tolist() == [["b.1", 99]]
    again = "instances", "stacks", "--calibrator", result["calibrator"], "--out", "two"
    assert run(*again).status == 0
    probability = pd.read_csv("two/instances.csv").probability
    assert probability.tolist() == pytest.approx(np.repeat([11, 2, 11, 2], 6) / 13, abs=1e-6)
    assert "is for --score hybrid" in run(*again, "--score", "spatial").refusal()


@pytest.mark.usefixtures("no_pictures")
def test_a_file_name_never_becomes_a_formula(run, tmp_path):
    (tmp_path / "stacks/a.tif").rename("stacks/=a.tif")
    assert run("instances", "stacks", "--out", "one").status == 0
    assert pd.read_csv("one/counts.csv")["image"].tolist() == ["'=a", "b.1"]


def test_stardist_arrays_of_one_image_give_the_same_files_twice(run, tmp_path):
    prob = np.zeros((2, 3, 9))
    prob[:, 1, 4] = 1
    np.savez("arrays/a.npz", prob=prob, dist=np.ones((2, 3, 9, 4)))
    for name in ("arrays/b.1.npz", "masks/b.1.png"):
        (tmp_path / name).unlink()
    command = "instances", "arrays", "--truth", "masks", "--out"
    assert "--grid 2" in run(*command, "one").refusal()
    assert "--grid 2" in run(*command, "one", "--grid", 1).refusal()
    for out in ("one", "two"):
        assert "No calibrator was saved" in run(*command, out, "--grid", 2).err
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert np.argwhere(read_mask("one/consensus/a.tif")).mean(0).tolist() == [2, 8]
    with Image.open("one/overlays/a.png") as overlay:
        assert np.ptp(np.asarray(overlay.convert("RGB"))[:, 300:600], axis=2).any()  # Not grey.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("p0 --out new", "a folder for each pass"),
        ("p0 p0 --out new", "given twice"),
        ("p0 p9 --out new", "p9 is not a folder"),
        ("p0 p1 --out p1/new", "would write into the input"),
        ("p0 p2 --out new", "'a.png'"),
        ("arrays --truth p2 --out new", "with no mask: 'a.npz'"),
        ("arrays --out new", "Image 'a': Cannot read"),
    ],
)
def test_bad_input_is_explained(run, tmp_path, words, message):
    (tmp_path / "p2/a.png").unlink()
    (tmp_path / "arrays/a.npz").write_text("not an archive")
    assert message in run("instances", *words.split()).refusal()


@pytest.mark.usefixtures("no_pictures")
def test_black_is_the_background_of_a_coloured_mask(run, tmp_path):
    mask = np.zeros((12, 16, 3), np.uint8)
    mask[1:4, 1:4, 0] = mask[6:10, 8:12, 1] = 200
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(mask).save(tmp_path / name / "0.png")
    assert run("instances", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out").status == 0
    assert sorted(pd.read_csv(tmp_path / "out" / "instances.csv")["area"]) == [9, 16]


@pytest.mark.usefixtures("no_pictures")
def test_python_reads_and_writes_what_the_command_does(run, tmp_path):
    said = run("instances", "stacks", "--truth", "masks", "--out", "one").out
    written = eb.files.write_instances(["p0", "p1", "p2"], "two", truth="masks")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert str(written).replace("two", "one") == said.strip()
    assert [written[key] for key in ("images", "instances", "in_consensus")] == [2, 24, 12]
    found = dict(eb.files.read_instances("stacks"))
    assert list(found) == ["a", "b.1"]
    assert found["a"].fractional.tolist() == [1] * 6 + [1 / 3] * 6
    assert found["a"].to_geojson() == json.loads((tmp_path / "one/outlines/a.geojson").read_text())


@pytest.mark.parametrize(
    ("passes", "options", "message"),
    [
        (["p0", "p1"], {"out": "p1/new"}, "out= would write into the input"),
        (PASSES, {}, "For arrays, use eb.instances.cluster"),
        ("stacks", {"score": "hybird"}, "Did you mean 'hybrid'"),
        ("stacks", {"method": "temperature"}, "cannot calibrate instances"),
        ("stacks", {"calibrator": "c.errorbar"}, "Calibrator.load"),
    ],
)
def test_a_bad_call_is_refused_before_anything_is_written(tmp_path, passes, options, message):
    with pytest.raises(eb.InputError, match=message):
        eb.files.write_instances(passes, **{"out": "new"} | options)
    assert not list(tmp_path.rglob("new"))
