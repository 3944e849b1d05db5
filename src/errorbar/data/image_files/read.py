"""Read a file as a picture, as labels or as measurements. All of it is thread-safe."""

from typing import BinaryIO

import numpy as np
from PIL.Image import Image

from errorbar._errors import warn
from errorbar._files import StrPath
from errorbar.data.image_files import npy, pillow, tiff
from errorbar.data.image_files.raster import Pixels, Raster, UnusableError, full_scale, opened

COLOUR = 0x1000000
"""Added to 0xRRGGBB in a coloured mask, so that a colour is not taken for a class number."""


def read_image(path: StrPath) -> Pixels:
    """Return `(H, W, C)` in the file's own dtype, upright, with transparency laid over black.

    Depths under 8 bits are stretched to 255. In floats, declared missing values become NaN.
    """
    with opened(path) as file:
        raster = _decode(file)
        values, alpha = _shown(raster)
        if alpha is not None and (alpha != full_scale(alpha.dtype)).any():
            _warn_if_data(path, file, alpha)
            if not raster.premultiplied:
                values = _over_black(values, alpha)
        if raster.missing is not None and values.dtype.kind == "f":
            values = np.where(raster.missing, np.nan, values)
        return raster.upright(values)


def pixels_of(image: Image) -> Pixels:
    """Return a Pillow image as `read_image` would its file, but not turned by its EXIF tag."""
    values, alpha = _shown(pillow.in_memory(image))
    return values if alpha is None else _over_black(values, alpha)


def read_map(path: StrPath) -> Pixels:
    """Return `(H, W, C)` in float32, with NaN where pixels are missing or fully transparent."""
    with opened(path) as file:
        raster = _decode(file)
        values, alpha = _shown(raster)
        if raster.missing is not None:
            values = np.where(raster.missing, np.float32("nan"), values)
        values = values.astype(np.float32)
        if alpha is not None:
            _warn_if_data(path, file, alpha)
            values[alpha[..., 0] == 0] = np.nan
            if raster.premultiplied:
                values /= alpha / full_scale(alpha.dtype)
        return raster.upright(values)


def read_mask(path: StrPath, *, coloured: bool = False) -> Pixels:
    """Return integer labels `(H, W)`: stored values, palette indices, or `COLOUR + 0xRRGGBB`.

    NaN becomes -1, and a fully transparent pixel 0, or black.

    Args:
        coloured: Give colour codes even if this file is grey or has a palette.
    """
    with opened(path) as file:
        raster = _decode(file)
        labels = _labels(raster)
        if coloured and (raster.palette is not None or raster.bits):
            labels = _shown(raster)[0]
        if labels.shape[-1] not in (1, 3):
            raise UnusableError(
                f"it has {labels.shape[-1]} bands, and a mask has one, or three for colours. "
                "Save one band of class numbers."
            )
        if raster.alpha is not None and not raster.alpha.all():
            labels = np.where(raster.alpha == 0, 0, labels)
            if raster.alpha.any() and not labels.any():
                raise UnusableError(
                    "it is black with transparent parts, so its classes are unclear. "
                    "Save the mask as grey values, without transparency."
                )
        if coloured or (labels != labels[..., :1]).any():
            return raster.upright(_colour_codes(labels))
        return raster.upright(labels[..., 0])


def read_stack(path: StrPath) -> Pixels:
    """Return integer label images `(N, H, W)` from the pages of a TIFF or from an .npy file."""
    with opened(path) as file:
        raster = _decode(file, stack=True)
        return np.moveaxis(raster.upright(_labels(raster)), -1, 0).copy()


def _magic(file: BinaryIO) -> bytes:
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    return magic


def _decode(file: BinaryIO, *, stack: bool = False) -> Raster:
    magic = _magic(file)
    if magic in tiff.MAGIC:
        return tiff.decode(file, stack=stack)
    if magic == npy.MAGIC:
        return npy.decode(file, stack=stack)
    if stack:
        raise UnusableError("it is not a TIFF or .npy file. Save one page for each label image.")
    return pillow.decode(file)


def _shown(raster: Raster) -> tuple[Pixels, Pixels | None]:
    """Return the values that a viewer would show, and their alpha."""
    values = raster.values
    if raster.palette is not None:
        colours = raster.palette[values[..., 0]]
        return colours[..., :3], colours[..., 3:] if raster.alpha is None else raster.alpha
    white = 2**raster.bits - 1 if raster.bits else full_scale(values.dtype)
    if raster.inverted:
        values = white - values
    if white < 255 and values.dtype == np.uint8:
        values = (values.astype(np.uint16) * 255 // white).astype(np.uint8)
    return values, raster.alpha


def _over_black(values: Pixels, alpha: Pixels) -> Pixels:
    blended = values * (alpha.astype(np.result_type(alpha, np.float32)) / full_scale(alpha.dtype))
    return (blended if values.dtype.kind == "f" else blended.round()).astype(values.dtype)


def _warn_if_data(path: StrPath, file: BinaryIO, alpha: Pixels) -> None:
    """GDAL and tifffile both mark a fourth band as alpha unless they are told otherwise."""
    partial = (alpha > 0) & (alpha < full_scale(alpha.dtype))
    if _magic(file) in tiff.MAGIC and partial.mean() > 0.5 and alpha.min() < alpha.max():
        warn(
            f"{path} marks a band as transparency, so it was removed, but it looks like data. "
            "To keep it, save the file with photometric='minisblack' and planarconfig='contig' "
            "in tifffile, or with -co ALPHA=NO in GDAL."
        )


def _labels(raster: Raster) -> Pixels:
    if raster.lossy:
        raise UnusableError(
            "it has JPEG or other lossy compression, which invents labels along every edge. "
            "Export the original labels as PNG or TIFF."
        )
    values = raster.values
    if values.dtype.kind != "f":
        return values
    missing = np.isnan(values) | (False if raster.missing is None else raster.missing)
    values = np.where(missing, -1, values)
    wrong = (values != values.round()) | (np.abs(values) > np.float64(2**53))
    if wrong.any():
        raise UnusableError(
            f"labels are whole numbers, but it holds {values[wrong][0]:g}. "
            "Save class numbers, and resize masks only by nearest neighbour."
        )
    return values.astype(np.int32 if float(np.abs(values).max()) < 2**31 else np.int64)


def _colour_codes(colours: Pixels) -> Pixels:
    if colours.min() < 0 or colours.max() > 255:
        raise UnusableError(
            "a coloured mask needs values from 0 to 255. Save 8-bit colours or class numbers."
        )
    rgb = np.broadcast_to(colours, (*colours.shape[:2], 3)).astype(np.int32)
    return COLOUR | rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]
