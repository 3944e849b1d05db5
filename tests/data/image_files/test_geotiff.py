"""Nodata, masks, alpha and scales mean what they mean to GDAL, which writes and reads each file."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from geotiffs import write_geotiff
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from errorbar._errors import ErrorbarWarning
from errorbar.data.image_files import COLOUR, read_map, read_mask, read_scene, read_stack, scene_of

VALUES = np.random.default_rng(0).integers(1, 200, size=(4, 20, 37))
GAP = np.add.outer(np.arange(20) // 16, np.arange(37) // 16) == 0  # The first tile.
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scene.tif"


def assert_read_as_gdal(path, bands=None):
    with rasterio.open(path) as source:
        stored = source.read(masked=True).transpose(1, 2, 0)
        truth = (stored * np.array(source.scales) + source.offsets)[..., :bands]
        empty = source.dataset_mask() == 0
    assert_allclose(read_map(path), truth.filled(np.nan), rtol=1e-6, atol=1e-5)
    pixels, missing, _ = read_scene(path)
    assert_allclose(pixels[~truth.mask], truth.compressed(), rtol=1e-6, atol=1e-5)
    assert_array_equal(missing, empty if empty.any() else None)
    return pixels, truth


@given(
    marker=st.sampled_from(
        [("u1", 0), ("u1", 255), ("u2", 65535), ("i2", -9999), ("i2", 32767), ("i4", -(2**31))]
        + [("f4", value) for value in (-9999.9, np.nan, float(np.finfo("f4").min))]
    ),
    bands=st.sampled_from([1, 3]),
    compress=st.sampled_from(["none", "lzw", "deflate", "zstd"]),
    layout=st.sampled_from([{}, {"interleave": "band"}, TILES, TILES | {"sparse_ok": True}]),
)
def test_nodata_leaves_no_trace(tmp_path_factory, marker, bands, compress, layout):
    (dtype, nodata), path = marker, tmp_path_factory.getbasetemp() / "nodata.tif"
    values = VALUES[:bands].astype(dtype)
    values[:, GAP] = values[0, 18] = nodata
    write_geotiff(path, values, nodata=nodata, compress=compress, **layout)
    pixels, truth = assert_read_as_gdal(path)
    assert pixels.dtype == dtype
    rounding = 1e-4 if dtype == "f4" else 0.5
    assert_allclose(pixels.mean((0, 1), float), truth.mean((0, 1)), atol=rounding)


def test_nan_on_a_map_is_nodata_without_a_tag(path):
    write_geotiff(path, np.where(GAP, np.nan, VALUES[:1]))
    pixels, missing, _ = read_scene(path)
    assert_array_equal(missing, GAP)
    assert_allclose(pixels[GAP], VALUES[0][~GAP].mean())


def test_a_mask_band(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        write_geotiff(path, np.uint8(VALUES[:3]))
        with rasterio.open(path, "r+") as file:
            file.write_mask(~GAP)
    assert_read_as_gdal(path)
    assert_array_equal(read_mask(path) < 0, GAP)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_each_band_has_its_own_scale_and_offset(path, dtype):
    values = np.where(GAP, 0, VALUES[:3]).astype(dtype)
    write_geotiff(path, values, nodata=0, scales=(1e-4, 1, 2), offsets=(-0.1, 0, 273.15))
    assert_read_as_gdal(path)


@pytest.mark.parametrize(("dtype", "opaque"), [("u1", 255), ("u2", 255), ("u2", 65535)])
def test_alpha_marks_nodata_and_darkens_nothing(path, dtype, opaque):
    values = np.array([*VALUES[:3], np.where(GAP, 0, opaque)], dtype)
    values[3, -1] = opaque // 2
    write_geotiff(path, values, photometric="rgb", alpha="yes", scales=(2, 3, 4, 1))
    assert_read_as_gdal(path, bands=3)
    assert_array_equal(read_mask(path) < 0, GAP)


def test_floats_have_255_for_opaque_as_gdalwarp_writes_them(path):
    values = np.float32([VALUES[0], np.where(GAP, 0, 255)])
    write_geotiff(path, values, alpha="yes")
    assert_array_equal(read_map(path)[..., 0], np.where(GAP, np.nan, values[0]))


def test_infrared_that_gdal_calls_alpha_does_not_darken_the_colours(path):
    write_geotiff(path, np.uint8(VALUES))
    with pytest.warns(ErrorbarWarning, match="looks like data"):
        assert_array_equal(read_scene(path).pixels, VALUES[:3].transpose(1, 2, 0))


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 0), ("u2", 65535), ("f4", -9999.5)])
def test_nodata_is_no_label(path, dtype, nodata):
    write_geotiff(path, np.where(GAP, nodata, VALUES[:1]).astype(dtype), nodata=nodata)
    with rasterio.open(path) as source:
        truth = source.read(1, masked=True).astype(int)
    assert_array_equal(read_mask(path), truth.filled(-1))
    assert_array_equal(read_mask(path, nodata=0), truth.filled(0))
    assert_array_equal(read_stack(path)[0], truth.filled(0))


def test_a_colour_is_nodata_only_if_all_its_bands_are(path):
    write_geotiff(path, np.uint8([[[0, 255]], [[0, 0]], [[0, 0]]]), nodata=0)
    assert read_mask(path).tolist() == [[-1, COLOUR + 0xFF0000]]
    write_geotiff(path, np.uint8([[[0, 1]]]), nodata=0, palette={0: (0, 0, 0), 1: (255, 0, 0)})
    assert read_mask(path).tolist() == [[-1, 1]]
    assert read_mask(path, coloured=True).tolist() == [[-1, COLOUR + 0xFF0000]]


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("bands", [1, 3])
def test_the_colour_key_of_a_png(tmp_path, dtype, bands):
    path, values = tmp_path / "keyed.png", np.where(GAP, 250, VALUES[:bands]).astype(dtype)
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(path, "w", "PNG", dtype=values.dtype, nodata=250, **shape) as file:
        file.write(values)
    Path(f"{path}.aux.xml").unlink(missing_ok=True)
    pixels, _ = assert_read_as_gdal(path)
    assert not pixels[GAP].any()
    assert_array_equal(read_mask(path) < 0, GAP)
    if dtype == "u1":
        with Image.open(path) as image:
            np.testing.assert_equal(scene_of(image)[:2], (pixels, GAP))


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_jpeg_compression(path, interleave):
    write_geotiff(path, np.uint8(VALUES[:3]), compress="jpeg", interleave=interleave)
    with rasterio.open(path) as source:
        assert_allclose(read_scene(path).pixels, source.read().transpose(1, 2, 0), atol=1)
