import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from PIL import Image

from errorbar.data import image_files
from errorbar.data.image_files import write_preview, write_tiff

SHAPES = array_shapes(min_dims=3, max_dims=3, max_side=5)
RAMP = np.arange(101.0)[None]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("written") / "image"


def opened(path):
    with Image.open(path) as image:
        return np.asarray(image)


@settings(max_examples=25)
@given(arrays(st.sampled_from(["u1", "u2", "i2", "i4", "f4"]), SHAPES))
def test_tiff_round_trip(path, values):
    write_tiff(path, values[None])
    assert_array_equal(image_files.read_image(path), values, strict=True)
    assert_array_equal(tifffile.imread(path).reshape(values.shape), values)


@settings(max_examples=25)
@given(arrays(st.sampled_from(["u1", "u2", "i8"]), SHAPES))
def test_stack_round_trip(path, values):
    write_tiff(path, values)
    assert_array_equal(image_files.read_stack(path), values)


@pytest.mark.parametrize(
    ("given", "stored"), [("f8", "f4"), ("i8", "i4"), ("?", "u1"), (">u2", "u2")]
)
def test_pillow_opens_one_band(path, given, stored):
    write_tiff(path, RAMP[None].astype(given))
    assert_array_equal(opened(path), RAMP.astype(given).astype(stored), strict=True)


def test_bigtiff_only_when_needed(path, monkeypatch):
    monkeypatch.setattr(image_files.write, "_CLASSIC_BYTES", 200)
    for width, magic in [(10, b"II*"), (100, b"II+")]:
        write_tiff(path, RAMP[None, :, :width])
        assert path.read_bytes().startswith(magic)


def test_writing_repeats_exactly(path):
    write_tiff(path, np.ones((4, 5, 3), np.uint8))
    first = path.read_bytes()
    write_tiff(path, np.ones((4, 5, 3), np.uint8, order="F"))
    assert path.read_bytes() == first
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@given(arrays(st.sampled_from(["u1", "u2", "i4", "?"]), (1, 2, 3)), arrays(bool, (2, 3)))
def test_gdal_finds_the_nodata_whatever_the_labels(path, labels, missing):
    labels = labels % 2**20 if labels.dtype == "i4" else labels
    write_tiff(path, labels, missing)
    with rasterio.open(path) as source:
        read = source.read(1, masked=True)
    assert_array_equal(np.ma.getmaskarray(read), missing)
    assert_array_equal(read.compressed(), labels[0][~missing])


def test_each_label_has_its_own_colour_in_every_picture(path):
    write_preview(path, np.arange(-1, 2000)[None], kind="labels")
    colours = opened(path)[0]
    assert len(np.unique(colours, axis=0)) == 2001
    write_preview(path, [[7, 0]], kind="labels")
    assert opened(path).tolist() == [[colours[8].tolist(), [0, 0, 0]]]


def test_values_are_scaled_to_limits_or_percentiles(path):
    write_preview(path, [[-5, 2, 10, np.inf]], kind="values", limits=(0, 10))
    assert opened(path).tolist() == [[0, 51, 255, 255]]
    write_preview(path, np.where(RAMP == 100, 1e9, RAMP), kind="values")
    assert opened(path)[0, [1, 15, 99]].tolist() == [0, 36, 255]  # 255 * 14 / 98 = 36.4
    write_preview(path, [[[0, 1, 5], [0, np.nan, 0]]], kind="values", limits=(0, 5))
    assert opened(path).tolist() == [[[0, 51, 255], [0, 255, 255]]]


def test_doubt_brightens_from_zero(path):
    write_preview(path, RAMP[:, ::10] + 100, kind="uncertainty")
    brightness = opened(path)[0] @ [0.3, 0.6, 0.1]
    assert (np.diff(brightness) > 0).all()
    assert brightness[0] > 80


@pytest.mark.parametrize("kind", ["values", "uncertainty"])
def test_flat_sparse_and_empty_maps(path, kind):
    for fill in (0, 3, np.nan):
        write_preview(path, np.full((2, 2), fill), kind=kind)
    write_preview(path, np.eye(1, 500), kind=kind)
    assert opened(path)[0, 0].max() > 250


def test_a_large_preview_is_shrunk(path):
    write_preview(path, np.ones((10, 4096), int), kind="labels")
    assert opened(path).shape == (5, 2048, 3)
