import logging
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from errorbar._errors import ErrorbarWarning, InputError
from errorbar.data.image_files import read_image, read_map, read_mask, read_stack

BANDS = np.random.default_rng(0).integers(2**16, size=(20, 21, 5), dtype=np.uint16)
PLANES = BANDS.transpose(2, 0, 1)
GREY = {"photometric": "minisblack"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scene.tif"


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


def nodata(text):
    return {"extratags": [(42113, "s", 0, text)]}


def lzw(data):
    """Valid LZW that saves nothing: a clear code before each byte, then the end code."""
    bits = "".join(f"{256:09b}{byte:09b}" for byte in data) + f"{257:09b}"
    return np.packbits(np.frombuffer(bits.encode(), np.uint8) & 1).tobytes()


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (BANDS, {**GREY, "planarconfig": "contig", "byteorder": ">"}),
        (BANDS, {}),
        (PLANES, {**GREY, "planarconfig": "separate", "tile": (16, 16), "bigtiff": True}),
        (PLANES, {}),
        (PLANES, {"metadata": None, "compression": "zlib", "predictor": True}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (PLANES, {"imagej": True, "truncate": True}),
        (PLANES[None, None], {"ome": True, "metadata": {"axes": "TZCYX"}}),
    ],
)
def test_bands_in_every_layout(path, stored, options):
    tifffile.imwrite(path, stored, **options)
    same(read_image(path), BANDS)


@pytest.mark.parametrize("metadata", [None, {}])
def test_thumbnails_and_pyramid_levels_are_not_bands(path, metadata):
    with tifffile.TiffWriter(path) as writer:
        writer.write(np.zeros((4, 4, 3), np.uint8), subfiletype=1, metadata=metadata)
        for plane in PLANES:
            writer.write(plane, metadata=metadata)
            writer.write(plane[::2, ::2], subfiletype=1, metadata=metadata)
    same(read_image(path), BANDS)


def test_volumes_and_several_images_are_refused(path):
    tifffile.imwrite(path, np.stack([PLANES, PLANES]), imagej=True)
    with pytest.raises(InputError, match="volume"):
        read_image(path)
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(PLANES[0])
        writer.write(PLANES[1])
    with pytest.raises(InputError, match="2 separate images"):
        read_image(path)


def test_a_fourth_band_is_kept_unless_it_is_alpha(path):
    tifffile.imwrite(path, BANDS[..., :4], photometric="rgb", extrasamples=["unspecified"])
    same(read_image(path), BANDS[..., :4])
    tifffile.imwrite(path, np.float32(BANDS[..., :4]), photometric="rgb")
    same(read_image(path), np.float32(BANDS[..., :4]))
    tifffile.imwrite(path, BANDS[..., :4], photometric="rgb")
    with pytest.warns(ErrorbarWarning, match="looks like data"):
        assert read_image(path).shape == (20, 21, 3)


def test_premultiplied_alpha_is_not_applied_twice(path):
    values = np.uint8([[[40, 20, 10, 51], [0, 0, 0, 0]]])
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=["assocalpha"])
    same(read_image(path), values[..., :3])
    assert_allclose(read_map(path), [[[200, 100, 50], [np.nan] * 3]], rtol=1e-6)


def test_min_is_white_turns_a_picture_but_not_labels(path):
    tifffile.imwrite(path, PLANES[0], photometric="miniswhite")
    same(read_image(path)[..., 0], 65535 - PLANES[0])
    tifffile.imwrite(path, np.array([[True, False]]), photometric="miniswhite")
    assert read_image(path).ravel().tolist() == [0, 255]
    assert read_mask(path).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("marker", "text"),
    [(-9999.9, "-9999.9"), (np.finfo(np.float32).min, "-3.40282e+38"), (np.nan, "nan")],
)
def test_nodata_in_floats(path, marker, text):
    tifffile.imwrite(path, np.float32([[2, marker]]), **nodata(text))
    same(read_image(path), np.float32([[[2], [2]]]))
    same(read_map(path), np.float32([[[2], [np.nan]]]))
    assert read_mask(path).tolist() == [[2, -1]]


def test_a_mask_page_marks_missing_pixels(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(np.uint8([[2, 3]]), metadata=None)
        writer.write(np.array([[True, False]]), subfiletype=4, photometric="mask", metadata=None)
    same(read_map(path), np.float32([[[2], [np.nan]]]))


@pytest.mark.parametrize(
    ("values", "compression", "predictor"),
    [
        (np.uint8(BANDS[..., :3]), "tiff_lzw", 2),
        (PLANES[0], "tiff_lzw", 2),
        (np.int32(PLANES[0]) - 999, "tiff_lzw", 1),
        (np.float32(PLANES[0]) / 7, "tiff_lzw", 3),
        (np.float32(PLANES[0]) / 7, "tiff_adobe_deflate", 3),
        (PLANES[0] > 30000, "tiff_lzw", 1),
        (PLANES[0] > 30000, "group4", 1),
        (np.uint8(PLANES[0]), "packbits", 1),
    ],
)
def test_compression_by_libtiff(path, values, compression, predictor):
    tags = {317: predictor} if predictor > 1 else {}
    Image.fromarray(values).save(path, compression=compression, tiffinfo=tags, strip_size=256)
    same(
        read_image(path), np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    )


@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr"])
def test_jpeg_compression(path, mode):
    Image.fromarray(np.uint8(BANDS[..., :3])).convert(mode).save(path, compression="jpeg")
    with Image.open(path) as image:
        expected = np.atleast_3d(image.convert("L" if mode == "L" else "RGB"))
    assert_allclose(read_image(path), expected, atol=1)
    with pytest.raises(InputError, match="invents labels"):
        read_mask(path)


@pytest.mark.parametrize("planar", [False, True])
def test_lzw_tiles_of_many_deep_bands(path, planar):
    padded = np.pad(BANDS, ((0, 12), (0, 11), (0, 0)))
    tiles = (
        lzw(
            np.diff(plane[y : y + 16, x : x + 16], axis=1, prepend=np.uint16(0))
            .astype(">u2")
            .tobytes()
        )
        for plane in (padded.transpose(2, 0, 1) if planar else [padded])
        for y in (0, 16)
        for x in (0, 16)
    )
    layout = {"planarconfig": "separate" if planar else "contig", "tile": (16, 16), **GREY}
    coding = {"dtype": "u2", "byteorder": ">", "compression": "zlib", "predictor": True}
    tifffile.imwrite(path, tiles, shape=(PLANES if planar else BANDS).shape, **layout, **coding)
    retag(path, Compression=5)
    same(read_image(path), BANDS)


def test_packed_twelve_bit_samples(path):
    tifffile.imwrite(path, np.uint8([[0xAB, 0xC1, 0x23]]), metadata=None)
    retag(path, ImageWidth=2, BitsPerSample=12)
    same(read_image(path), np.uint16([[[0xABC], [0x123]]]))


def test_headers_that_are_refused(path):
    for tags, message in [
        ({"ImageWidth": 10**5, "ImageLength": 10**5}, "limit is 4,000,000,000"),
        ({"Compression": 12345}, "compression 12345"),
        ({"PhotometricInterpretation": 8}, "CIELAB"),
        ({"ImageLength": 400}, "damaged"),
    ]:
        tifffile.imwrite(path, PLANES[0], metadata=None)
        retag(path, **tags)
        with pytest.raises(InputError, match=message):
            read_image(path)


@pytest.mark.parametrize("level", [logging.NOTSET, logging.CRITICAL])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (16, 16)}])
def test_a_short_strip_is_refused_even_if_tifffile_is_silenced(path, caplog, level, layout):
    caplog.set_level(level, "tifffile")
    strips = (zlib.compress(bytes(range(size))) for size in (256, 200))
    tifffile.imwrite(path, strips, shape=(32, 16), dtype="u1", compression="zlib", **layout)
    with pytest.raises(InputError, match="damaged"):
        read_image(path)
    assert not caplog.records


def test_tifffile_still_logs_for_others(path, caplog):
    tifffile.imwrite(path, PLANES[0], metadata=None)
    read_image(path)
    tifffile.logger().warning("for another reader")
    assert caplog.messages == ["for another reader"]


@pytest.mark.parametrize("n", [1, 3, 4, 5])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_stacks_as_numpy_and_tifffile_save_them(path, n):
    tifffile.imwrite(path, PLANES[:n])
    same(read_stack(path), PLANES[:n])
    np.save(path.with_suffix(".npy"), np.float32(PLANES[:n]))
    same(read_stack(path.with_suffix(".npy")), np.int32(PLANES[:n]))


def test_a_picture_is_not_a_stack_and_bands_are_not_a_mask(path):
    tifffile.imwrite(path, BANDS[..., :3], photometric="rgb")
    with pytest.raises(InputError, match="colour picture"):
        read_stack(path)
    with pytest.raises(InputError, match="0 to 255"):
        read_mask(path)
    tifffile.imwrite(path, PLANES)
    with pytest.raises(InputError, match="5 bands"):
        read_mask(path)
