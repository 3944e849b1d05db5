"""Maps lie where their images do, as GDAL reads both, and windows give what the whole does."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
import torch
from geotiffs import PLACE, write_geotiff
from image_cases import BRIEF, UNET, spots
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import Affine, features, warp
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from torch.utils.data import DataLoader, Dataset

import errorbar as eb
from errorbar.data.image_files import preview, read_scene, windows
from errorbar.model.predicting import tiler

X, MASKS, _ = spots(24)
SCENE = np.block([[*row] for row in X[:20].reshape(4, 5, *X.shape[1:])]).clip(1)[None, 3:, 5:]
GAP = np.add(*np.indices(SCENE.shape[1:])) < 25
DEGREES = {"crs": "EPSG:4326", "transform": Affine(0.5, 0, 10, 0, -1, 80)}
CORNERS = [GroundControlPoint(i, j, 10 + j / 99, 50 - i / 99) for i in (0, 40) for j in (0, 70)]
PLACES = {
    "utm": PLACE,
    "degrees": DEGREES,
    "turned": {"crs": "EPSG:2263", "transform": Affine(3, 4, 1e6, 4, -3, 2e5)},
    "beyond geotiff": PLACE | {"crs": "+proj=ob_tran +o_proj=moll +o_lat_p=40 +datum=WGS84"},
    "no crs": PLACE | {"crs": None},
    "control points": {"crs": "EPSG:4326", "transform": None, "gcps": CORNERS},
}


def fit(y=MASKS, x=X, **settings):
    return eb.fit(
        x, y, **BRIEF | {"net": UNET, "method": eb.methods.Ensemble(members=2)} | settings
    )


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.fixture(scope="module")
def raw():
    """It finds the bright pixels, by one draw."""
    net = torch.nn.Conv2d(1, 2, 1)
    net.load_state_dict({"weight": torch.tensor([0.0, 9]).view(2, 1, 1, 1), "bias": torch.zeros(2)})
    images, x = eb.Images(mean=0.5, std=0.1), np.uint8(255 * MASKS)
    return eb.wrap(net, x, MASKS, method="single", images=images, calibrate=False)


def ground(path):
    with rasterio.open(path) as file:
        points = [(one.row, one.col, one.x, one.y) for one in file.gcps[0]]
        return file.crs, file.transform, points, file.gcps[1], file.dataset_mask().tolist()


def assert_in_place(maps, scene, least=5):
    paths = [*maps.glob(f"*/{scene.stem}.tif")]
    assert len(paths) >= least
    for path in paths:
        assert ground(path) == ground(scene), path
    assert not [*maps.rglob(".*")]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("place", PLACES)
def test_every_map_lies_where_its_image_does(model, tmp_path, place):
    scene = write_geotiff(tmp_path / "x/a.tif", SCENE * ~GAP, nodata=0, **PLACES[place])
    eb.files.write_predictions(model, scene, tmp_path / "maps", draws=True)
    assert_in_place(tmp_path / "maps", scene)
    with rasterio.open(tmp_path / "maps/draws/a.tif") as file:
        assert_array_equal(file.read()[:, ~GAP], next(model.draws(scene))[:, ~GAP])
    with pytest.warns(eb.ErrorbarWarning, match="earlier maps"):  # They are known as ours.
        eb.files.write_predictions(model, scene, tmp_path / "maps")


def test_the_coefficients_of_a_satellites_view_are_kept(model, tmp_path):
    axes = {
        f"{axis}_{part}": 2.0
        for axis in ("height", "lat", "long", "line", "samp")
        for part in ("off", "scale")
    }
    terms = {
        f"{axis}_{part}_coeff": [*range(1, 21)]
        for axis in ("line", "samp")
        for part in ("num", "den")
    }
    rpcs = RPC(**axes, **terms, err_bias=1.0, err_rand=1.0)
    scene = write_geotiff(tmp_path / "a.tif", SCENE, crs=None, transform=None, rpcs=rpcs)
    eb.files.write_predictions(model, scene, tmp_path / "maps")
    with rasterio.open(tmp_path / "maps/label/a.tif") as file:
        assert file.rpcs == rpcs


def test_the_objects_of_our_own_draws_keep_place_and_nodata(model, tmp_path):
    scene = write_geotiff(tmp_path / "x/a.tif", SCENE * ~GAP, nodata=0)
    eb.files.write_predictions(model, scene, tmp_path / "maps", draws=True)
    eb.files.write_instances(tmp_path / "maps", tmp_path / "found")
    assert_in_place(tmp_path / "found", scene, least=1)


@pytest.mark.parametrize(("image", "world"), [("png", "pgw"), ("jpg", "JGW"), ("gif", "wld")])
def test_a_world_file_counts(model, tmp_path, image, world):
    Image.fromarray(SCENE[0]).save(scene := tmp_path / f"a.{image}")
    (tmp_path / f"a.{world}").write_text("2\n0\n0\n-2\n101\n499\n")
    eb.files.write_predictions(model, scene, tmp_path / "maps")
    assert ground(tmp_path / "maps/label/a.tif")[1] == Affine(2, 0, 100, 0, -2, 500)


def test_without_rasterio_only_a_georeference_is_refused(model, tmp_path, monkeypatch):
    scene = write_geotiff(tmp_path / "a.tif", SCENE)
    tifffile.imwrite(plain := tmp_path / "b.tif", SCENE[0])
    (tmp_path / "b.tif.aux.xml").write_text("<PAMDataset><PAMRasterBand band='1'/></PAMDataset>")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ImportError, match=r"errorbar\[geo\]"):
        eb.files.write_predictions(model, scene, tmp_path / "maps")
    eb.files.write_predictions(model, plain, tmp_path / "maps")
    assert "area_unit" not in pd.read_csv(tmp_path / "maps/summary.csv")
    assert_array_equal(model.predict(scene).probs, model.predict(plain).probs)


def test_a_georeference_that_a_tag_would_turn_is_refused(model, tmp_path):
    tifffile.imwrite(scene := tmp_path / "a.tif", SCENE[0], extratags=[(274, "H", 1, 3, False)])
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n101\n499\n")
    with pytest.raises(eb.InputError, match="a tag that turns it"):
        eb.files.write_predictions(model, scene, tmp_path / "maps")


@pytest.mark.parametrize(
    ("place", "area", "unit"),
    [("utm", 100, "square metre"), ("turned", 25, "square US survey foot")],
)
def test_areas_are_in_the_maps_units(model, tmp_path, place, area, unit):
    scene = write_geotiff(tmp_path / "a.tif", SCENE, **PLACES[place])
    ends = np.array(model.measure(SCENE).interval(0.9)) * area
    assert_allclose(model.measure(scene).interval(0.9), ends)
    eb.files.write_predictions(
        model.calibrate(*spots(12, seed=1)[:2]), scene, maps := tmp_path / "m"
    )
    row = pd.read_csv(maps / "summary.csv").iloc[0]
    assert_allclose([*row[["area_1_lower", "area_1_upper"]]], ends[:, 0, 1])
    assert row["mask_area"] == area * tifffile.imread(maps / "mask/a.tif").sum()
    assert row["area_unit"] == unit


def test_areas_in_two_units_are_not_one_prediction(model, tmp_path):
    for place in ("utm", "turned"):
        write_geotiff(tmp_path / f"{place}.tif", SCENE, **PLACES[place])
    with pytest.raises(eb.InputError, match="differ in their unit"):
        model.measure(tmp_path)


def test_pixels_of_degrees_have_their_areas_on_the_ellipsoid(raw, model, tmp_path):
    north = np.uint8(255 * (np.indices((1, 180, 90))[1] < 30))
    globe = {"crs": "EPSG:4326", "transform": Affine(4, 0, -180, 0, -1, 90)}
    scene = write_geotiff(tmp_path / "a.tif", north, **globe)
    eb.files.write_predictions(raw, scene, tmp_path / "maps")
    row = pd.read_csv(tmp_path / "maps/summary.csv").iloc[0]
    # EPSG:6933 is a cylindrical projection that keeps areas.
    (west, east), (south, pole) = warp.transform("EPSG:4326", "EPSG:6933", [-180, 180], [60, 90])
    assert_allclose(row["area_1"], (east - west) * (pole - south), rtol=1e-4)
    assert_allclose(row["area_0"] + row["area_1"], 5.10065622e14, rtol=1e-4)
    # A calibrated area is scaled by the pixels of its own class.
    scene = write_geotiff(tmp_path / "b.tif", SCENE, **DEGREES)
    edges = warp.transform("EPSG:4326", "EPSG:6933", [0.5] * 99, 80 - np.arange(99))
    of_row = -np.diff(edges[1]) * edges[0][0]
    labels = model.predict(scene).label[0]
    each = [
        of_row[np.nonzero(labels == k)[0] if k in labels else slice(len(labels))].mean()
        for k in (0, 1)
    ]
    assert_allclose(
        model.measure(scene).quantile(0.95), model.measure(SCENE).quantile(0.95) * each, rtol=1e-4
    )


def by_windows(monkeypatch):
    monkeypatch.setattr(windows, "MOST_AT_ONCE", 300)
    monkeypatch.setattr(tiler, "_PIXELS_AT_ONCE", 3 * X[0].size)


@pytest.mark.parametrize("kind", ["conformal", "adaptive", "raw", "numbers"])
def test_windows_give_the_maps_of_the_whole(model, tmp_path, monkeypatch, kind):
    if kind == "numbers":
        model = fit(np.stack([MASKS + 0.5, X / 9], 1), images=eb.Images(normalise="each"))
    elif kind == "raw":
        model = fit(255 * np.uint8(MASKS), calibrate=False)
    else:
        method = eb.calibrators.Masks(adaptive=kind == "adaptive")
        model = model.calibrate(*spots(12, seed=1)[:2], method=method)
    for name in "ab":
        write_geotiff(tmp_path / f"x/{name}.tif", SCENE * ~GAP, nodata=0, **DEGREES)
    monkeypatch.setattr(preview, "_LONG_SIDE", 30)
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    eb.files.write_predictions(model, tmp_path / "x", whole, draws=True)
    totals = model.measure(tmp_path / "x").quantile(0.9)
    by_windows(monkeypatch)
    monkeypatch.setattr(windows, "decode", None)  # Nothing may read the whole.
    eb.files.write_predictions(model, tmp_path / "x", parts, draws=True)
    assert_allclose(model.measure(tmp_path / "x").quantile(0.9), totals, rtol=1e-5)
    assert_in_place(parts, tmp_path / "x/b.tif")
    for path in whole.glob("*/*.tif"):
        found, wanted = (tifffile.imread(one / path.relative_to(whole)) for one in (parts, whole))
        assert found.dtype == wanted.dtype
        assert_allclose(found, wanted, 1e-4, 1e-5)
    for path in whole.glob("previews/*.png"):
        with Image.open(path) as wanted, Image.open(parts / "previews" / path.name) as found:
            assert_allclose(np.array(found, int), np.array(wanted, int), atol=4)
    tables = (pd.read_csv(one / "summary.csv") for one in (parts, whole))
    pd.testing.assert_frame_equal(*tables, rtol=1e-4)


@pytest.mark.parametrize("kind", ["scaled", "nan", "alpha", "palette", "mask", "jpeg", "bits"])
def test_a_window_holds_what_the_whole_file_does_there(tmp_path, monkeypatch, kind):
    bands = np.concatenate([SCENE, SCENE[:, ::-1], 255 - SCENE])
    holed = np.stack([GAP, GAP, GAP | GAP[::-1]])
    values, options = {
        "scaled": (np.uint16(bands) * ~holed, {"nodata": 0, "scales": [1, 2, 0.5]}),
        "nan": (np.where(holed, np.nan, bands), {"interleave": "band"}),
        "alpha": (np.uint8([*bands, 255 * ~GAP]), {"photometric": "rgb", "alpha": "yes"}),
        "palette": (SCENE % 2 + ~GAP, {"nodata": 0, "palette": {1: (9, 9, 0), 2: (0, 5, 200)}}),
        "mask": (bands, {"tiled": True, "blockxsize": 16, "blockysize": 16}),
        "jpeg": (SCENE.repeat(3, 0), {"compress": "jpeg", "photometric": "ycbcr"}),
        "bits": (SCENE // 16, {"nbits": 4}),
    }[kind]
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        path = write_geotiff(tmp_path / "a.tif", values, **options)
        if kind == "mask":
            with rasterio.open(path, "r+") as file:
                file.write_mask(~GAP)
    by_windows(monkeypatch)
    (pixels, missing, *_), whole = windows.read_placed(path), read_scene(path)
    assert isinstance(pixels, windows.OnDisk)
    assert pixels.shape == whole.pixels.shape
    window = np.s_[7:30, 2:900]
    assert_allclose(pixels[window], whole.pixels[window], 1e-6, atol=3 * (kind == "jpeg"))
    assert (missing is None) == (whole.missing is None) == (kind in ("jpeg", "bits"))
    assert missing is None or np.array_equal(missing[window], whole.missing[window])


def test_a_failure_in_a_late_window_leaves_no_map(model, tmp_path, monkeypatch):
    values = np.float32(SCENE)
    values[0, -1, -1] = np.inf
    by_windows(monkeypatch)
    monkeypatch.setattr(windows, "OVERVIEW", 30)
    with pytest.raises(eb.InputError, match="infinite value"):
        eb.files.write_predictions(model, write_geotiff(tmp_path / "a.tif", values), tmp_path / "m")
    assert (tmp_path / "m/label").is_dir()
    assert not [path for path in (tmp_path / "m").rglob("*") if path.is_file()]


def test_outlines_are_in_longitude_and_latitude(tmp_path):
    objects = np.zeros((3, 30, 40), np.uint8)
    objects[:, 4:14, 20:35] = 1
    objects[:, 7:9, 25:28] = 0
    scene = write_geotiff(tmp_path / "passes/a.tif", objects, interleave="band")
    eb.files.write_instances(tmp_path / "passes", out := tmp_path / "found")
    assert ground(out / "consensus/a.tif") == ground(scene)
    shape = json.loads((out / "outlines/a.geojson").read_text())["features"][1]["geometry"]
    (x, y), back = np.transpose(shape["coordinates"][0][0]), PLACE["crs"]
    assert x[:-1] @ y[1:] > x[1:] @ y[:-1]  # Anticlockwise, as RFC 7946 asks.
    shape = warp.transform_geom("EPSG:4326", back, shape)
    assert_array_equal(
        features.rasterize([shape], (30, 40), transform=PLACE["transform"]), objects[0]
    )
    assert pd.read_csv(out / "instances.csv")["map_area"].tolist() == [100 * objects[0].sum()]


class Patches(Dataset):
    """As a GeoDataset of TorchGeo, which is indexed by slices of x, y and time."""

    crs = rasterio.CRS.from_user_input(PLACE["crs"])

    def __len__(self):
        return 1

    def __getitem__(self, query):
        index = round(query[0].start - 500_000.01) // 1000
        images = {
            "image": torch.tensor(X[index, None] / 1).float(),
            "mask": torch.tensor(MASKS[index]).long(),
        }
        return images | {"bounds": torch.zeros(9), "transform": torch.zeros(9)}


def test_a_torchgeo_loader_trains_and_its_patches_keep_their_place(tmp_path):
    height, width = X.shape[1:]
    lefts, y = 500_000.01 + 1000 * np.arange(len(X)), slice(5e6 - 10 * height, 5e6)
    loader = DataLoader(Patches(), 4, sampler=[(slice(x, x + 10 * width), y) for x in lefts])
    model = fit(None, loader)
    assert_allclose(model.predict(loader).probs, model.predict(X / 1).probs, atol=1e-6)
    eb.files.write_predictions(model, loader, tmp_path)
    crs, transform, *_ = ground(tmp_path / "label/000002.tif")
    assert crs == Patches.crs
    assert transform.almost_equals(Affine(10, 0, 502_000.01, 0, -10, 5e6))


def test_patches_that_overlap_are_no_test_of_each_other():
    patches = [(slice(x, x + 2500), slice(0, 2500)) for x in 500_000 + 1000 * np.arange(len(X))]
    loader = DataLoader(Patches(), batch_sampler=[patches[:9], patches[9:]])
    with pytest.warns(eb.ErrorbarWarning, match="100% of the loader's patches overlap"):
        fit(None, loader)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
def test_real_scenes(real_data, tmp_path):
    sentinel = real_data / "sentinel2_landcover"
    landsat = real_data / "landsat_geotiff/RGB.byte.tif"
    scenes = sorted(sentinel.glob("scene_*.tif"))
    masks = [shutil.copy(sentinel / "landcover.tif", tmp_path / one.name) for one in scenes]
    model = fit(masks, scenes, task="segmentation", images=eb.Images(tile=32))
    eb.files.write_predictions(model, scenes, tmp_path / "cover")
    colours = fit(MASKS + 0.5, np.stack([X] * 3, -1))
    eb.files.write_predictions(colours, landsat, tmp_path / "numbers", draws=True)
    assert_in_place(tmp_path / "numbers", landsat)
    for scene in scenes:
        assert_in_place(tmp_path / "cover", scene, least=4)


@pytest.mark.parametrize(
    ("place", "away"),
    [
        ({"transform": Affine(10, 0, 500_005, 0, -10, 5_000_000)}, "0.5"),
        ({"transform": Affine(10, 0, 500_000, 0, 10, 5_000_000)}, f"{2 * X.shape[1]}.0"),
        ({"crs": "EPSG:32634"}, "4"),
    ],
    ids=["half a pixel east", "upside down", "in the next zone"],
)
def test_a_mask_on_another_grid_is_refused(model, tmp_path, place, away):
    image = write_geotiff(tmp_path / "image.tif", X[:1])
    mask = write_geotiff(tmp_path / "mask.tif", MASKS[:1].astype(np.uint8), **place)
    with pytest.raises(eb.InputError, match=f"mask.tif lies on another grid .* up to {away}"):
        model.evaluate([image], [mask])
    with pytest.raises(eb.InputError, match="another grid"):
        eb.fit([image] * 12, [mask] * 12, task="segmentation")


def test_a_mask_may_spell_its_grid_otherwise_or_have_none(model, tmp_path):
    image, mask = write_geotiff(tmp_path / "image.tif", X[:1]), MASKS[:1].astype(np.uint8)
    # The southern zone differs only by its false northing.
    south = {"crs": "EPSG:32733", "transform": Affine(10, 0, 500_000, 0, -10, 15_000_000)}
    tifffile.imwrite(tmp_path / "plain.tif", mask[0])
    expected = (model.predict([image]).label == mask).mean()
    for path in write_geotiff(tmp_path / "south.tif", mask, **south), tmp_path / "plain.tif":
        assert model.evaluate([image], [path])["accuracy"].value == pytest.approx(expected)


def test_bands_that_are_named_in_another_order_are_refused(tmp_path):
    def scene(name, bands, names):
        with rasterio.open(path := write_geotiff(tmp_path / name, bands), "r+") as file:
            file.descriptions = names
        return path

    bands = np.stack([X, 255 - X], axis=1)
    paths = [scene(f"{k}.tif", one, ("red", "nir")) for k, one in enumerate(bands)]
    eb.fit(paths, MASKS, task="segmentation", net=UNET, **BRIEF).save(tmp_path / "model")
    model, swapped = eb.load(tmp_path / "model"), scene("new.tif", bands[0, ::-1], ("nir", "red"))
    for call in model.predict, model.measure:
        with pytest.raises(eb.InputError, match=r"'nir', 'red', but .* gdal_translate -b 2 -b 1"):
            call(swapped)
    unnamed = write_geotiff(tmp_path / "unnamed.tif", bands[0])
    assert_array_equal(model.predict(unnamed).probs, model.predict(paths[0]).probs)
