"""Pixels that a file marks as nodata are no class, and count in no mean, score or area."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from fixtures.answers import read_inputs
from geotiffs import write_geotiff
from image_cases import BRIEF, UNET, spots
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import errorbar as eb
from errorbar.cli import main

X, MASKS, _ = spots(12)
GAP = np.zeros(X.shape, bool)
GAP[::2, :5] = True


def scenes(folder, values, dtype, nodata, gap=GAP, **options):
    for index, one in enumerate(np.where(gap, nodata, values.astype(dtype))):
        write_geotiff(folder / f"{index}.tif", one[None], nodata=nodata, **options)
    return folder


def fit(*data, **settings):
    return eb.fit(*data, **BRIEF | {"net": UNET} | settings)


def test_the_marker_changes_neither_the_model_nor_its_scores(tmp_path):
    found = []
    for low, void in [(-9999, 7), (np.nan, 200)]:
        x = scenes(tmp_path / f"x{void}", X, "f4", low)
        y = scenes(tmp_path / f"y{void}", MASKS, "u1", void, gap=GAP[::-1, ::-1])
        p = (model := fit(x, y)).predict(x)
        assert p.classes.tolist() == [0, 1]
        known = ~GAP & ~GAP[::-1, ::-1]
        assert_allclose(model.evaluate(x, y)["accuracy"].value, (p.label == MASKS)[known].mean())
        found.append(p.probs)
    assert_array_equal(*found)


def test_the_mean_of_integer_scenes_is_gdals(tmp_path):
    x = scenes(tmp_path, X, "i2", -9999)
    means, sizes = [], []
    for path in x.iterdir():
        with rasterio.open(path) as source:
            means.append(source.read(masked=True).mean())
            sizes.append(source.read(masked=True).count())
    assert_allclose(
        fit(x, MASKS)._predictor.record.inputs.mean, np.average(means, weights=sizes), rtol=1e-5
    )


def test_gaps_and_empty_scenes_change_neither_mean_nor_std(tmp_path):
    gap = GAP | (np.arange(len(X)) < 2)[:, None, None]
    inputs = fit(scenes(tmp_path, X, "i2", -9999, gap), MASKS)._predictor.record.inputs
    assert_allclose([*inputs.mean, *inputs.std], [X[~gap].mean(), X[~gap].std()], rtol=1e-5)


def test_scenes_that_are_packed_in_two_ways_give_the_same_maps(tmp_path):
    plain = scenes(tmp_path / "plain", X, "f4", -1)
    packed = scenes(
        tmp_path / "packed", 4 * np.int32(X) + 1000, "u2", 0, scales=[0.25], offsets=[-250]
    )
    model = fit(plain, MASKS)
    assert_allclose(model.predict(packed).probs, model.predict(plain).probs, atol=1e-6)


def test_a_model_of_format_1_still_gets_the_stored_values(tmp_path):
    folder = Path(__file__).parents[1] / "fixtures/format_1"
    model = eb.load(next(folder.glob("models/single-*segmentation*.errorbar")))
    x = read_inputs(folder)["images"][-2:]
    for index, one in enumerate(x):
        write_geotiff(tmp_path / f"{index}.tif", one[None], scales=[0.25], offsets=[-250])
    assert_allclose(model.predict(tmp_path).probs, model.predict(x).probs, atol=1e-6)


@pytest.mark.parametrize("calibrate", [True, False])
def test_areas_leave_nodata_out(tmp_path, calibrate):
    model = fit(X, MASKS, method=eb.methods.Ensemble(members=2), calibrate=calibrate)
    model.save(tmp_path / "model.errorbar")
    gap = np.arange(24 * 48).reshape(1, 24, 48) >= np.array([0, 100, 1000])[:, None, None]
    x = scenes(tmp_path / "x", np.tile(X[:3], (1, 2, 3)), "u1", 0, gap=gap)
    main(["predict", str(tmp_path / "model.errorbar"), str(x), "--out", str(tmp_path / "maps")])
    summary = pd.read_csv(tmp_path / "maps/summary.csv")
    for index, row in summary.iterrows():
        with rasterio.open(x / f"{index}.tif") as source:
            valid = source.dataset_mask() > 0
        assert row["area_0_upper"] <= 100 * valid.sum()  # Square metres.
        pixels = (row["area_0"] + row["area_1"]) / 100
        assert pixels == pytest.approx(valid.sum(), abs=calibrate + 1e-9)
        entropy = tifffile.imread(tmp_path / f"maps/total/{index}.tif")[valid]
        assert_allclose(row["total_uncertainty"], entropy.mean() if index else np.nan, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("y", [MASKS, 255 * np.uint8(MASKS), MASKS + 0.5], ids=["01", "255", "map"])
def test_every_written_map_has_nodata_where_its_image_has(tmp_path, y):
    model, x = fit(X, y), scenes(tmp_path / "x", X[:2], "i2", -9999, GAP[:2])
    eb.files.write_predictions(model, x, maps := tmp_path / "maps", draws=True)
    paths = list(maps.glob("*/*.tif"))
    assert len(paths) >= 10
    for path in paths:
        with rasterio.open(path) as source:
            assert (np.ma.getmaskarray(source.read(masked=True)) == GAP[int(path.stem)]).all(), path
    for path in maps.glob("previews/0_*.png"):
        with Image.open(path) as preview:
            assert_array_equal((np.asarray(preview) == (0, 255, 255)).all(-1), GAP[0])
    p, kind = model.predict(x), "mean" if y.dtype.kind == "f" else "label"
    written = tifffile.imread(maps / kind / "0.tif")
    assert_allclose(written[~GAP[0]], getattr(p, kind)[0][~GAP[0]], rtol=1e-6)


@pytest.mark.parametrize("calibrate", [True, False])
def test_a_sum_over_no_data_is_zero(tmp_path, calibrate):
    y = np.float32(MASKS) + 0.5
    model = fit(X, y, method=eb.methods.Ensemble(members=2), calibrate=calibrate)
    x = scenes(tmp_path, X[:1], "u1", 0, gap=True)
    assert_allclose(model.measure(x).interval(0.9), 0, atol=1e-6)


def test_nodata_that_hides_a_class_is_named(tmp_path):
    with pytest.raises(eb.InputError, match="nodata value is not a class"):
        fit(X, sorted(scenes(tmp_path / "a", MASKS, "u1", 0, gap=False).iterdir()))
    with pytest.raises(eb.InputError, match="No pixel is known"):
        fit(scenes(tmp_path / "b", X, "u1", 0, gap=True), MASKS)
