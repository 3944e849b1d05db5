"""Say what the samples of a TIFF mean: colours, bands, transparency or missing data."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    PLANARCONFIG,
    TIFF,
    TiffFile,
    TiffPage,
    TiffPageSeries,
)

from errorbar.data.image_files.geotiff import (
    band_names,
    fill_sparse_with_nodata,
    nodata_of,
    with_scaling,
)
from errorbar.data.image_files.raster import (
    Pixels,
    Raster,
    UnusableError,
    as_volume,
    check_size,
    full_scale,
    looks_like_bands,
    plain,
)
from errorbar.data.image_files.tiff_damage import check_pages, muted, whole_array

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_LOSSY = (*_JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.WEBP)
_COLOUR_SPACES = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.YCBCR,
    PHOTOMETRIC.SEPARATED,
)


def decode(file: BinaryIO, *, stack: bool = False, volume: bool = False) -> Raster:
    """Decode the main image. In a `stack` every band is a label image, whatever the tags say."""
    # Without the last argument, OME metadata could lead to files that were not asked for.
    with muted(), TiffFile(file, _multifile=False) as tiff:
        check_pages(tiff)
        parts = main_series(tiff)
        page = parts[0].keyframe
        check_size((len(parts), *parts[0].shape))
        if page.compression not in TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise UnusableError(f"it has compression {name}. Save it with Deflate or LZW.")
        planar = page.planarconfig == PLANARCONFIG.SEPARATE
        if planar and page.compression in _JPEG and page.photometric == PHOTOMETRIC.RGB:
            page.photometric = PHOTOMETRIC.MINISBLACK  # Or tifffile takes each plane for RGB.
        for part in parts:
            fill_sparse_with_nodata(part.keyframe)
        values = np.stack([whole_array(part) for part in parts])
        if volume:
            return replace(
                interpret(page, plain(_slices_first(values, parts[0])), []), orientation=1
            )
        values = plain(_bands_last(values, parts[0]))
        masks = [  # GDAL can mark the valid pixels in a page of their own.
            whole_array(series)
            for series in tiff.series
            if series.keyframe.is_mask and series.shape == values.shape[:2]
        ]
        if not stack:
            return interpret(page, values, masks)
        # tifffile saves an array of three or four images as planar RGB unless told otherwise.
        if page.photometric == PHOTOMETRIC.RGB and not planar:
            raise UnusableError("it is a colour picture. Save one page for each label image.")
        return _stored(page, values, masks)


def interpret(page: TiffPage, values: Pixels, masks: list[Pixels]) -> Raster:
    """Take the samples of a page, or of a window in it. `masks` are 0 where it has no data."""
    return _coloured(page, _without_alpha(page, with_scaling(page, _stored(page, values, masks))))


def _stored(page: TiffPage, values: Pixels, masks: list[Pixels]) -> Raster:
    raster = Raster(
        values,
        missing=nodata_of(page, values),
        bits=page.bitspersample if page.bitspersample < 8 * values.itemsize else None,
        lossy=page.compression in _LOSSY,
        orientation=int(page.tags.valueof("Orientation", 1)),
        bands=band_names(page),
    )
    for mask in masks:
        raster = raster.without(mask[..., None] == 0)
    return raster


def main_series(tiff: TiffFile) -> list[TiffPageSeries]:
    """Return the series with the largest pages: several if the pages were saved one by one."""

    def area(series: TiffPageSeries) -> int:
        return series.keyframe.imagelength * series.keyframe.imagewidth

    images = [series for series in tiff.series if not series.keyframe.is_mask]
    largest = max(map(area, images))
    parts = [series for series in images if area(series) == largest]
    kinds = {(part.shape, part.dtype) for part in parts}
    if len(parts) > 1 and (len(kinds) > 1 or parts[0].kind == "ome"):
        raise UnusableError(f"it holds {len(parts)} separate images. Save each in its own file.")
    return parts


def sites_in(file: BinaryIO) -> tuple[int, ...]:
    """Return the shape of its main image from the header, without the samples of a pixel."""
    with muted(), TiffFile(file, _multifile=False) as tiff:
        check_pages(tiff)
        parts = main_series(tiff)
        return len(parts), *(n for axis, n in parts[0].sizes.items() if axis != "S")


def _slices_first(values: Pixels, series: TiffPageSeries) -> Pixels:
    """Reduce `(part, *series.shape)` to `(slice, H, W, C)`."""
    kept = {i: a for i, a in enumerate("I" + series.axes) if values.shape[i] > 1 or a in "YX"}
    axes, values = "".join(kept.values()), values.reshape([values.shape[i] for i in kept])
    if len(axes) == 3 and "S" in axes:
        raise UnusableError(
            "it is one picture with bands, not a volume. Save a page for each slice, with "
            "photometric='minisblack' in tifffile."
        )
    return as_volume(values, next((axes.index(a) for a in "SCT" if a in axes), None))


def _bands_last(values: Pixels, series: TiffPageSeries) -> Pixels:
    """Reduce `(part, *series.shape)` to `(H, W, C)`."""
    axes = "I" + series.axes
    if "Y" not in axes or "X" not in axes:
        raise UnusableError(f"its axes are {series.axes}. Save an image with rows and columns.")
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    if sum(length > 1 for length in values.shape[2:]) > 1:
        raise UnusableError(
            f"it is a volume or a series of images, of shape {values.shape}, not one image with "
            "bands. Save each slice or frame in its own file, or fit a model of volumes."
        )
    values = values.reshape(*values.shape[:2], -1)
    rows, columns, pages = values.shape
    # Unless told otherwise, tifffile saves an array (H, W, C) as H pages of W by C pixels.
    if series.axes == "QYX" and looks_like_bands(columns, pages, rows):
        return values.transpose(2, 0, 1)
    return values


def _without_alpha(page: TiffPage, raster: Raster) -> Raster:
    kinds = page.extrasamples
    found = [i for i, kind in enumerate(kinds) if kind != EXTRASAMPLE.UNSPECIFIED]
    if not found or page.samplesperpixel <= len(kinds):
        return raster
    band = page.samplesperpixel - len(kinds) + found[0]
    alpha = raster.values[..., band : band + 1]
    # GDAL may write 255 for opaque in a type of any depth.
    if (
        alpha.max() == 255
        and np.isin(alpha, (0, 255) if alpha.dtype.kind == "f" else range(256)).all()
    ):
        alpha = alpha.astype(np.uint8)
    if (alpha < 0).any() or (alpha > full_scale(alpha.dtype)).any():
        return raster  # Writers call any fourth band alpha, but this one cannot be.

    def others(bands: Pixels | None) -> Any:
        return None if bands is None else np.delete(bands, band, axis=-1)

    raster = replace(
        raster,
        values=others(raster.values),
        missing=others(raster.missing),
        scaling=others(raster.scaling),
        alpha=alpha,
        premultiplied=kinds[found[0]] == EXTRASAMPLE.ASSOCALPHA,
    )
    if not page.is_geotiff:
        return raster
    return replace(raster.without(alpha == 0), blends=False)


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
        colours = replace(raster, values=rgb.astype(values.dtype), missing=None, scaling=None)
        missing = raster.missing
        return colours if missing is None else colours.without(np.all(missing, -1, keepdims=True))
    if space == PHOTOMETRIC.YCBCR and page.compression not in _JPEG:  # JPEG decodes to RGB.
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
