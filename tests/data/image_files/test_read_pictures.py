import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from errorbar._errors import InputError
from errorbar.data.image_files import COLOUR, read_image, read_map, read_mask

RGB = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
GREY = RGB[..., 0]


@pytest.fixture
def saved(tmp_path):
    """Save bytes, or an image in a format, under a name that says nothing of the format."""

    def save(content, form="PNG", **options):
        path = tmp_path / "picture.dat"
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            image = Image.fromarray(content) if isinstance(content, np.ndarray) else content
            image.save(path, form, **options)
        return path

    return save


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def png(width, height, depth, colour_type, data, *, interlace=0, extra=()):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, *extra, b"IDAT" + zlib.compress(data), b"IEND")
    )


def filtered(values):
    """Rows under PNG's Sub filter, which only a decoder with the right pixel size can undo."""
    raw = values.astype(">u2", order="C").view(np.uint8)
    return b"".join(b"\1" + np.diff(row, axis=0, prepend=np.uint8(0)).tobytes() for row in raw)


def indexed(indices, colours):
    image = Image.fromarray(np.array(indices, np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP", "WEBP"])
def test_formats_go_by_content(saved, form):
    image = read_image(saved(RGB, form, lossless=True))
    same(image, RGB)
    assert image.flags.writeable


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
@pytest.mark.parametrize("values", [GREY, GREY * np.uint16(251)])
def test_grey_has_one_band_and_keeps_its_depth(saved, form, values):
    same(read_image(saved(values, form)), values[..., None])
    same(read_mask(saved(values, form)), values)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP"])
def test_one_bit(saved, form):
    path, ones = saved(GREY > 99, form), (GREY > 99).astype(np.uint8)
    same(read_image(path), 255 * ones[..., None])
    same(read_mask(path), ones)


def test_two_bit_grey_is_stretched_only_as_a_picture(saved):
    path = saved(png(4, 1, 2, 0, bytes([0, 0b00011011])))
    assert read_image(path).ravel().tolist() == [0, 85, 170, 255]
    assert read_mask(path).tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP", "GIF"])
def test_palette_gives_colours_to_a_picture_and_indices_to_a_mask(saved, form):
    path = saved(indexed([[2, 0, 1]], [(9, 8, 7), (200, 0, 0), (1, 2, 3)]), form)
    assert read_image(path).tolist() == [[[1, 2, 3], [9, 8, 7], [200, 0, 0]]]
    assert read_mask(path).tolist() == [[2, 0, 1]]
    assert (read_mask(path, coloured=True) - COLOUR).tolist() == [[0x010203, 0x090807, 0xC80000]]


@pytest.mark.parametrize(
    ("form", "mode"), [("JPEG", "CMYK"), ("JPEG", "RGB"), ("TIFF", "CMYK"), ("TIFF", "YCbCr")]
)
def test_colour_spaces_become_rgb(saved, form, mode):
    path = saved(Image.new("RGB", (8, 8), (200, 100, 30)).convert(mode), form)
    assert_allclose(read_image(path), np.full((8, 8, 3), (200, 100, 30)), atol=3)


@pytest.mark.parametrize(("colour_type", "bands", "alpha"), [(2, 3, 0), (4, 1, 1), (6, 3, 1)])
@pytest.mark.parametrize("interlace", [0, 1])
def test_sixteen_bit_png_keeps_every_bit(saved, colour_type, bands, alpha, interlace):
    values = np.random.default_rng(1).integers(2**16, size=(9, 10, bands), dtype=np.uint16)
    stored = np.pad(values, ((0, 0), (0, 0), (0, alpha)), constant_values=65535)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    passes = [*adam7, (1, 2, 0, 1)] if interlace else [(0, 1, 0, 1)]
    data = b"".join(filtered(stored[y::dy, x::dx]) for y, dy, x, dx in passes)
    same(read_image(saved(png(10, 9, 16, colour_type, data, interlace=interlace))), values)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF"])
def test_orientation_agrees_with_pillow(saved, form, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = saved(GREY, form, exif=exif, compression="tiff_lzw")
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape == ((5, 7) if orientation < 5 else (7, 5))
    same(read_image(path)[..., 0], expected)
    if form != "JPEG":
        same(read_mask(path), expected)


def test_broken_exif_is_passed_over(saved):
    same(read_image(saved(RGB, exif=b"Exif\0\0nonsense")), RGB)


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_alpha_is_laid_over_black_and_marks_missing_targets(saved, form):
    rgba = np.array([[[200, 100, 50, a] for a in (255, 51, 0)]], np.uint8)
    path = saved(rgba, form)
    assert read_image(path).tolist() == [[[200, 100, 50], [40, 20, 10], [0, 0, 0]]]
    same(read_map(path), np.float32([[[200, 100, 50], [200, 100, 50], [np.nan] * 3]]))
    same(read_image(saved(rgba[..., 2:], form)), np.uint8([[[50], [10], [0]]]))


def test_transparent_keys_and_palette_entries(saved):
    path = saved(np.uint16([[7, 900]]), transparency=900)
    same(read_map(path), np.float32([[[7], [np.nan]]]))
    assert read_mask(path).tolist() == [[7, -1]]
    assert read_mask(saved(np.uint8([[7, 0]]), transparency=0)).tolist() == [[7, 0]]
    path = saved(indexed([[0, 1]], [(9, 9, 9), (5, 6, 7)]), transparency=1)
    assert read_image(path).tolist() == [[[9, 9, 9], [0, 0, 0]]]
    assert read_mask(path).tolist() == [[0, 1]]


def test_rgb_masks(saved):
    grey = np.uint8([[[0, 0, 0], [3, 3, 3]]])
    assert read_mask(saved(grey)).tolist() == [[0, 3]]
    assert read_mask(saved(grey), coloured=True).tolist() == [[COLOUR, COLOUR + 0x030303]]
    assert read_mask(saved(grey[..., 0]), coloured=True).tolist() == [[COLOUR, COLOUR + 0x030303]]
    rgba = np.uint8([[[255, 1, 2, 255], [255, 255, 255, 0]]])
    assert read_mask(saved(rgba)).tolist() == [[COLOUR + 0xFF0102, COLOUR]]


def test_float_masks(saved):
    same(read_mask(saved(np.float32([[70000, np.nan]]), "TIFF")), np.int32([[70000, -1]]))


@pytest.mark.parametrize(
    ("values", "form", "message"),
    [
        (GREY, "JPEG", "invents labels"),
        (RGB, "WEBP", "invents labels"),
        (np.float32([[1, 0.5]]), "TIFF", "holds 0.5"),
        (np.float32([[1, np.inf]]), "TIFF", "holds inf"),
        (np.uint8([[[0, 0], [0, 255]]]), "PNG", "black with transparent parts"),
    ],
)
def test_masks_that_cannot_be_trusted(saved, values, form, message):
    with pytest.raises(InputError, match=f"picture.dat.*{message}"):
        read_mask(saved(values, form))


def test_npy(tmp_path):
    path, values = tmp_path / "a.npy", RGB.astype(np.int16) - 99
    np.save(path, np.asfortranarray(values.astype(">i2")))
    same(read_image(path), values)
    np.save(path, np.arange(3 * 8 * 9).reshape(3, 8, 9))
    assert read_image(path)[0, 1].tolist() == [1, 73, 145]
    np.save(path, np.array([[True, False]]))
    same(read_image(path), np.uint8([[[255], [0]]]))
    for array, message in [
        (np.array([[{}]]), "pickled"),
        (np.zeros((2, 2, 2, 2)), "shape"),
        (np.zeros((2, 0)), "no pixels"),
        (np.zeros((2, 2), complex), "complex"),
    ]:
        np.save(path, array)
        with pytest.raises(InputError, match=message):
            read_image(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP"])
def test_pillows_limit_is_neither_applied_nor_changed(saved, monkeypatch, form):
    path = saved(RGB, form, compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    assert read_image(path).shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 4


@pytest.mark.parametrize(("form", "since"), [("WEBP", (13, 0)), ("JPEG", (13, 1))])
def test_where_pillow_applies_its_limit_the_error_gives_the_way_out(
    saved, monkeypatch, form, since
):
    path = saved(RGB, form)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    if tuple(map(int, Image.__version__.split(".")[:2])) >= since:
        with pytest.raises(InputError, match=r"more pixels than Pillow allows.*MAX_IMAGE_PIXELS"):
            read_image(path)
        Image.MAX_IMAGE_PIXELS = 35
    assert read_image(path).shape == RGB.shape


def test_files_that_are_not_pictures(saved, tmp_path):
    for content, message in [
        (b"", "it is empty"),
        (b"<html>Not found</html>", "not a PNG"),
        (b"RIFF\0\0\0\0WAVEfmt ", "not a PNG"),
        (png(100_000, 100_000, 8, 0, b""), "10,000,000,000 pixels.*limit"),
    ]:
        with pytest.raises(InputError, match=f"picture.dat: .*{message}"):
            read_image(saved(content))
    with pytest.raises(InputError, match="animation"):
        read_image(saved(RGB, save_all=True, append_images=[Image.fromarray(~RGB)]))
    with pytest.raises(InputError, match="no such file"):
        read_image(tmp_path / "absent.png")
    with pytest.raises(InputError, match="is a folder"):
        read_image(tmp_path)


def pages(file, **options):
    first, *rest = (Image.fromarray(RGB[..., band]) for band in range(3))
    first.save(file, "TIFF", save_all=True, append_images=rest, **options)


WRITERS = {
    "png": lambda file: Image.fromarray(RGB).save(file, "PNG"),
    "jpeg": lambda file: Image.fromarray(RGB).save(file, "JPEG"),
    "bmp": lambda file: Image.fromarray(RGB).save(file, "BMP"),
    "npy": lambda file: np.save(file, RGB),
    "tiff": lambda file: tifffile.imwrite(file, RGB, compression="zlib"),
    "pages": pages,
    "lzw": lambda file: pages(file, compression="tiff_lzw"),
    "imagej": lambda file: tifffile.imwrite(file, RGB.transpose(2, 0, 1), imagej=True),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_refused_or_still_right(saved, caplog, kind):
    WRITERS[kind](file := io.BytesIO())
    content = file.getvalue()
    whole = read_image(saved(content))
    for end in np.linspace(1, len(content) - 1, 30, dtype=int):
        try:
            image = read_image(saved(content[:end]))
        except InputError:
            continue
        same(image, whole)
    assert not caplog.records


@given(st.data())
def test_a_changed_byte_in_a_png_is_refused_or_harmless(tmp_path_factory, data):
    content = bytearray(png(7, 5, 8, 0, np.pad(GREY, ((0, 0), (1, 0))).tobytes()))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "changed.png"
    path.write_bytes(content)
    try:
        image = read_image(path)
    except InputError:
        return
    same(image[..., 0], GREY)


def test_threads_do_not_mix_files_up(tmp_path):
    paths = [tmp_path / f"{i}.{'tif' if i % 2 else 'png'}" for i in range(16)]
    for i, path in enumerate(paths):
        Image.fromarray(RGB + i).save(path, compression="tiff_lzw")
    with ThreadPoolExecutor(4) as pool:
        for i, image in enumerate(pool.map(read_image, paths)):
            same(image, RGB + i)
