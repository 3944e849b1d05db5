"""Decode PNG, JPEG, BMP, GIF and WebP."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from errorbar.data.image_files.raster import Pixels, Raster, UnusableError, check_size, full_scale

_DEFLATE_RATIO = 1032  # It cannot pack more bytes into one.
# `Image.open` would apply a limit on size that can only be lifted for the whole process.
_OPENERS: dict[bytes, type[ImageFile]] = {
    b"\x89PNG": PngImageFile,
    b"\xff\xd8\xff": JpegImageFile,
    b"BM": BmpImageFile,
    b"GIF8": GifImageFile,
    b"RIFF....WEBP": WebPImageFile,
}


def decode(file: BinaryIO) -> Raster:
    """Decode a file in the format that its first bytes announce."""
    head = file.read(26)
    opener = next((_OPENERS[magic] for magic in _OPENERS if re.match(magic, head, re.DOTALL)), None)
    if opener is None:
        raise UnusableError(
            "it is not a PNG, JPEG, TIFF, BMP, GIF, WebP or .npy image. "
            "Convert it to PNG or TIFF, or remove it."
        )
    file.seek(0)
    try:
        image = opener(file)
    except Image.DecompressionBombError as error:  # Some formats apply that limit themselves.
        raise UnusableError(
            "it has more pixels than Pillow allows in this format. Convert it to PNG or TIFF, or "
            "raise PIL.Image.MAX_IMAGE_PIXELS if you trust it."
        ) from error
    check_size((*image.size, len(image.getbands())))
    if getattr(image, "is_animated", False):
        raise UnusableError("it is an animation. Save each frame as a file of its own.")
    if opener is PngImageFile:
        # Pillow would fill a stream that ends early with black.
        most_bits = 8 * _DEFLATE_RATIO * os.fstat(file.fileno()).st_size
        if image.width * image.height * head[24] > most_bits:
            raise ValueError("pixels are missing")
        image.verify()  # Decoding alone skips the checksums of the pixels.
        return _png(file, depth=head[24], colour_type=head[25])
    raster = _raster(image, _pixels(image))
    lossy = opener is JpegImageFile or (opener is WebPImageFile and b"VP8 " in _riff_chunks(file))
    return replace(raster, lossy=lossy)


def in_memory(image: Image.Image) -> Raster:
    """Take an image as its owner sees it, who may have turned it upright already."""
    if image.mode in ("RGBa", "La", "PA", "RGBX", "HSV", "LAB"):
        image = image.convert({"La": "LA", "RGBa": "RGBA", "PA": "RGBA"}.get(image.mode, "RGB"))
    own = image.copy() if image.mode == "P" else image  # Reading the palette changes it.
    return replace(_keyed(own, _raster(own, _pixels(own))), orientation=1)


def _pixels(image: Image.Image) -> Pixels:
    if image.mode in ("CMYK", "YCbCr"):
        image = image.convert("RGB")
    values = np.atleast_3d(np.asarray(image))
    return values.astype(np.uint8) if image.mode == "1" else values


def _raster(image: Image.Image, values: Pixels) -> Raster:
    has_alpha = image.mode in ("LA", "RGBA")
    return Raster(
        values[..., :-1] if has_alpha else values,
        alpha=values[..., -1:] if has_alpha else None,
        palette=_palette(image) if image.mode == "P" else None,
        bits=1 if image.mode == "1" else None,
        orientation=_orientation(image),
    )


def _palette(image: Image.Image) -> Pixels:
    image.apply_transparency()
    colours = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
    palette = np.full((256, 4), (0, 0, 0, 255), np.uint8)
    palette[: len(colours)] = colours
    return palette


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1  # Viewers, too, show the pixels as stored when the EXIF block is broken.


def _png(file: BinaryIO, *, depth: int, colour_type: int) -> Raster:
    file.seek(0)
    image = PngImageFile(file)
    if depth == 16 and colour_type != 0:  # Pillow would keep one byte of each sample.
        file.seek(0)
        values = imagecodecs.png_decode(file.read())[..., : len(image.getbands())]
    else:
        values = _pixels(image)
    raster = _raster(image, values)
    if colour_type == 0 and depth in (2, 4):  # Pillow stretches these to 255.
        raster = replace(raster, values=values // (255 // (2**depth - 1)), bits=depth)
    return _keyed(image, raster)


def _keyed(image: Image.Image, raster: Raster) -> Raster:
    """One colour may be transparent, which is also how GDAL writes nodata in a PNG."""
    key = image.info.get("transparency")
    if key is None or raster.palette is not None or raster.alpha is not None:
        return raster
    values, key = raster.values, min(key, 1) if image.mode == "1" else key
    missing = (values == key).all(axis=-1, keepdims=True)
    alpha = (~missing).astype(values.dtype) * full_scale(values.dtype)
    return replace(raster.without(missing), alpha=alpha)


def _riff_chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(12)
    while len(header := file.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        yield name
        file.seek(size + size % 2, 1)
