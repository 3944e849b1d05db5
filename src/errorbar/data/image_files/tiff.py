"""Say what the samples of a TIFF mean: colours, bands, transparency or missing data."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffPage

from errorbar.data.image_files.raster import Pixels, Raster, UnusableError, full_scale, plain
from errorbar.data.image_files.tiff_codecs import JPEG
from errorbar.data.image_files.tiff_pages import read_bands

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_COLOUR_SPACES = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.YCBCR,
    PHOTOMETRIC.SEPARATED,
)


def decode(file: BinaryIO, *, stack: bool = False) -> Raster:
    """Decode the main image. In a `stack` every band is a label image, whatever the tags say."""
    with read_bands(file) as (page, values, valid):
        values = plain(values)
        missing = _missing(page, values, valid)
        raster = Raster(
            values,
            missing=missing,
            bits=page.bitspersample if page.bitspersample < 8 * values.itemsize else None,
            lossy=page.compression in JPEG or page.compression == COMPRESSION.JPEG_LOSSY,
            orientation=int(page.tags.valueof("Orientation", 1)),
        )
        if not stack:
            return _coloured(page, _without_alpha(page, raster))
        # tifffile saves an array of three or four images as planar RGB unless told otherwise.
        if page.photometric == PHOTOMETRIC.RGB and page.planarconfig == PLANARCONFIG.CONTIG:
            raise UnusableError("it is a colour picture. Save one page for each label image.")
        return raster


def _missing(page: TiffPage, values: Pixels, valid: Pixels | None) -> Pixels | None:
    missing = None if valid is None else valid[..., None] == 0
    text = page.tags.valueof("GDAL_NODATA")
    if not text:
        return missing
    nodata = float(text.replace(",", "."))
    if values.dtype.kind == "f":
        lowest = float(np.finfo(values.dtype).min)
        # The usual marker is the extreme of the type, often written with too few digits.
        if abs(abs(nodata / lowest) - 1) < 1e-5:
            marked = np.sign(nodata) * values.astype(np.float64) > -lowest * (1 - 1e-5)
        else:
            with np.errstate(over="ignore"):
                marked = values == values.dtype.type(nodata)
    else:
        marked = values == nodata
    return marked if missing is None else marked | missing


def _without_alpha(page: TiffPage, raster: Raster) -> Raster:
    kinds = page.extrasamples
    found = [i for i, kind in enumerate(kinds) if kind != EXTRASAMPLE.UNSPECIFIED]
    if not found or page.samplesperpixel <= len(kinds):
        return raster
    band = page.samplesperpixel - len(kinds) + found[0]
    alpha = raster.values[..., band : band + 1]
    if (alpha < 0).any() or (alpha > full_scale(alpha.dtype)).any():
        return raster  # Writers call any fourth band alpha, but this one cannot be.
    missing = raster.missing
    if missing is not None and missing.shape[-1] > 1:
        missing = np.delete(missing, band, axis=-1)
    return replace(
        raster,
        values=np.delete(raster.values, band, axis=-1),
        alpha=alpha,
        premultiplied=kinds[found[0]] == EXTRASAMPLE.ASSOCALPHA,
        missing=missing,
    )


def _coloured(page: TiffPage, raster: Raster) -> Raster:
    values, space = raster.values, page.photometric
    if space not in _COLOUR_SPACES:
        name = getattr(space, "name", space)
        raise UnusableError(f"its colour space is {name}. Save it as grey or RGB.")
    if space == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        return replace(raster, inverted=values.dtype.kind == "u")
    if space == PHOTOMETRIC.PALETTE and values.shape[-1] == 1:
        return replace(raster, palette=_palette(page))
    if space == PHOTOMETRIC.SEPARATED:
        white = full_scale(values.dtype)
        light = white - values[..., :4].astype(np.float32)
        rgb = light[..., :3] * (light[..., 3:] / white)
        rgb = rgb if values.dtype.kind == "f" else rgb.round()
        missing = None if raster.missing is None else np.all(raster.missing, -1, keepdims=True)
        return replace(raster, values=rgb.astype(values.dtype), missing=missing)
    if space == PHOTOMETRIC.YCBCR and page.compression not in JPEG:  # JPEG decodes to RGB.
        if values.dtype != np.uint8 or values.shape[-1] != 3:
            raise UnusableError("it is YCbCr, but not three bands of 8 bits. Save it as RGB.")
        image = Image.frombytes("YCbCr", values.shape[1::-1], values.tobytes())
        return replace(raster, values=np.asarray(image.convert("RGB")))
    return raster


def _palette(page: TiffPage) -> Pixels:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    colours: Pixels = page.colormap.T
    if colours.max() > 255:  # The standard asks for 16 bits, but some writers store 8.
        colours = colours >> 8
    return np.column_stack([colours, np.full(len(colours), 255)]).astype(np.uint8)
