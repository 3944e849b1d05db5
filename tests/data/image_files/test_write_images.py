import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from PIL import Image

from errorbar.data import image_files
from errorbar.data.image_files import write_png, write_preview, write_stack, write_tiff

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
    write_tiff(path, values)
    assert_array_equal(image_files.read_image(path), values, strict=True)
    assert_array_equal(tifffile.imread(path).reshape(values.shape), values)


@settings(max_examples=25)
@given(arrays(st.sampled_from(["u1", "u2", "i8"]), SHAPES))
def test_stack_round_trip(path, values):
    write_stack(path, values)
    assert_array_equal(image_files.read_stack(path), values)


@pytest.mark.parametrize(
    ("given", "stored"), [("f8", "f4"), ("i8", "i4"), ("?", "u1"), (">u2", "u2")]
)
def test_pillow_opens_one_band(path, given, stored):
    write_tiff(path, RAMP.astype(given))
    assert_array_equal(opened(path), RAMP.astype(given).astype(stored), strict=True)


def test_bigtiff_only_when_needed(path, monkeypatch):
    monkeypatch.setattr(image_files.write, "_CLASSIC_BYTES", 200)
    for width, magic in [(10, b"II*"), (100, b"II+")]:
        write_tiff(path, RAMP[:, :width])
        assert path.read_bytes().startswith(magic)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3)])
def test_png(path, shape):
    values = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    write_png(path, values)
    assert_array_equal(image_files.read_image(path), np.atleast_3d(values), strict=True)
    assert_array_equal(opened(path), values)


@pytest.mark.parametrize("write", [write_tiff, write_stack, write_png])
def test_writing_repeats_exactly_and_a_failure_changes_nothing(path, write):
    write(path, np.ones((4, 5, 3), np.uint8))
    first = path.read_bytes()
    write(path, np.ones((4, 5, 3), np.uint8, order="F"))
    with pytest.raises(ValueError, match="complex"):
        write(path, np.ones((4, 5, 3), complex))
    assert path.read_bytes() == first
    assert list(path.parent.iterdir()) == [path]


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
