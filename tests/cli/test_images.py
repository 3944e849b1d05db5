"""`fit` and `predict` on images give what the same calls in Python do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from image_cases import spots, write
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import errorbar as eb

X, MASKS, COUNTS = spots(12, (16, 20))
BRIEF = ("--epochs", 2, "--method", "mc_dropout", "--set", "samples=9")


def test_a_table_of_file_names_to_numbers(run, tmp_path):
    names = [path.name for path in write(tmp_path / "frames", X)]
    table, model, out = tmp_path / "labels.csv", tmp_path / "m.errorbar", tmp_path / "out.csv"
    pd.DataFrame({"file": names, "count": COUNTS + 0.5}).to_csv(table, index=False)
    flags = ("--target", "count", "--image-column", "file", "--size", 8, "--freeze")
    assert run("fit", table, *flags, *BRIEF, "--out", model, "--json").json()["rows"] == 12
    expected = eb.load(model).predict(X)
    for data in (table, tmp_path / "frames"):
        out.unlink(missing_ok=True)
        assert run("predict", model, data, "--out", out).status == 0
        found = pd.read_csv(out)
        assert [Path(path).name for path in found.iloc[:, 0]] == names
        assert_allclose(found["upper"], expected.interval(0.9)[1], rtol=1e-5)


def test_masks_to_maps_areas_and_instances(run, tmp_path):
    images, masks, model, out = (tmp_path / name for name in ("a", "b", "m.errorbar", "maps"))
    write(images, X), write(masks, 255 * MASKS)
    assert run("fit", images, "--masks", masks, *BRIEF, "--out", model).status == 0
    assert run("predict", model, images, "--out", out, "--draws").status == 0
    p, draws = eb.load(model).predict(X), list(eb.load(model).draws(X))[10]

    def read(kind):
        return tifffile.imread(out / kind / "10.tif")

    assert_array_equal(read("label"), p.label[10])
    assert_array_equal(read("draws"), draws)
    assert_allclose(read("total"), p.entropy[10], atol=1e-6)
    assert_allclose(read("epistemic"), p.mutual_information[10], atol=1e-6)
    assert_allclose(read("aleatoric") + read("epistemic"), read("total"), atol=1e-6)
    assert Image.open(out / "previews" / "10_total.png").size == (20, 16)
    found = pd.read_csv(out / "summary.csv")[["area_255_lower", "area_255", "area_255_upper"]]
    assert_array_equal(
        found.T, eb.load(model).measure(X)[:, "area_255"].quantile([0.05, 0.5, 0.95])
    )
    assert run("instances", out / "draws", "--binary", "--out", tmp_path / "found").status == 0
    again = run("predict", model, images, "--out", out)
    assert "holds earlier maps" in again.err
    assert "not calibrated" not in again.out


def test_a_model_that_is_not_calibrated_gives_the_range_of_its_draws_and_says_so(run, tmp_path):
    settings = {"method": eb.methods.MCDropout(samples=9), "training": eb.Training(epochs=2)}
    (model := eb.fit(X, MASKS, calibrate=False, **settings)).save(path := tmp_path / "m.errorbar")
    found = run("predict", path, write(tmp_path / "a", X[:1])[0], "--out", tmp_path / "maps")
    assert "are not calibrated" in found.out
    row = pd.read_csv(tmp_path / "maps/summary.csv").iloc[0]
    areas = next(model.draws(X[:1])).sum((1, 2))
    assert row["area_1"] == pytest.approx(areas.mean())
    assert (row["area_1_lower"], row["area_1_upper"]) == (areas.min(), areas.max())


@pytest.mark.slow
@pytest.mark.parametrize("axis", [1, 3])
def test_maps_of_several_channels_keep_them_apart(axis, run, tmp_path):
    data, model, out = tmp_path / "set.npz", tmp_path / "m.errorbar", tmp_path / "maps"
    x, y = np.stack([X, X // 2, X // 3], axis), np.stack([MASKS + 0.5, 100 - MASKS], axis)
    np.savez(data, x=x, y=y)
    assert run("fit", data, *BRIEF, "--out", model).status == 0
    assert run("predict", model, data, "--out", out, "--draws", "--level", 0.8).status == 0
    p, draws = eb.load(model).predict(x[:1]), next(eb.load(model).draws(x))
    for kind, values in {"mean": p.mean, "total": p.std, "lower": p.interval(0.8)[0]}.items():
        found = tifffile.imread(out / kind / "000000.tif")
        assert_allclose(found, np.moveaxis(values, axis, -1)[0], rtol=1e-4)
    pages = np.moveaxis(draws, axis, 1).reshape(-1, 16, 20)
    assert_allclose(tifffile.imread(out / "draws" / "000000.tif"), pages, rtol=1e-4)


def test_a_bad_mask_is_named_and_nothing_is_written(run, tmp_path):
    write(tmp_path / "a", X)
    write(tmp_path / "b", MASKS)[4].write_bytes(b"")
    found = run("fit", tmp_path / "a", "--masks", tmp_path / "b", "--out", tmp_path / "m.errorbar")
    assert "4.png" in found.refusal()
    assert not (tmp_path / "m.errorbar").exists()


def test_a_split_of_an_archive_is_scored_and_mapped_into_a_folder_with_a_dot(run, tmp_path):
    data, model, out = tmp_path / "set.npz", tmp_path / "m.errorbar", tmp_path / "maps_0.9"
    np.savez(data, x_train=X[1:], y_train=MASKS[1:], x_test=X[:3], y_test=MASKS[:3])
    assert run("fit", data, "--method", "single", "--epochs", 1, "--out", model).status == 0
    scores = run("evaluate", model, f"{data}:test", "--json").json()["scores"]
    expected = eb.load(model).evaluate(X[:3], MASKS[:3])["nll"].value
    assert scores["nll"]["value"] == pytest.approx(expected)
    assert run("predict", model, f"{data}:test", "--out", out, "--json").json()["images"] == 3
