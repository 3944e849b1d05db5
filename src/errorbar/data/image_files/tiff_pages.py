"""Find the pages of a TIFF that make up its main image, and join them into bands."""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from errorbar import _limits
from errorbar.data.image_files.raster import (
    Pixels,
    UnusableError,
    check_size,
    looks_like_bands,
    within,
)
from errorbar.data.image_files.tiff_codecs import decode_series

# The tags that say how to read pixels. A file may do without any other, such as a maker's own.
_NEEDED_TAGS = {*range(256, 263), 266, 270, 273, 274, 277, 278, 279, 284, 317, 320}
_NEEDED_TAGS |= {*range(322, 326), 338, 339, 347, 530, 42113}

# tifffile logs damage and carries on. We raise instead, so its log would only be noise.
_READING = ContextVar("reading_tiff", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _READING.get())


@contextmanager
def read_bands(file: BinaryIO) -> Iterator[tuple[TiffPage, Pixels, Pixels | None]]:
    """Yield the page with the tags, the samples `(H, W, C)`, and any mask of valid pixels."""
    token = _READING.set(True)
    try:
        # Without the last argument, OME metadata could lead to files that were not asked for.
        with TiffFile(file, _multifile=False) as tiff:
            _check_whole(tiff)
            parts = _main_series(tiff)
            first = parts[0]
            check_size((len(parts), *first.shape))
            values = np.stack([decode_series(part) for part in parts])
            yield first.keyframe, _bands_last(values, first), _valid(tiff, first.keyframe)
    finally:
        _READING.reset(token)


def _check_whole(tiff: TiffFile) -> None:
    """Raise where tifffile would drop a page or a tag, or fill in zeros."""
    file, layout = tiff.filehandle, tiff.tiff

    def number(form: str, at: int) -> int:
        file.seek(at)
        return struct.unpack(form, file.read(struct.calcsize(form)))[0]

    with suppress(IndexError):  # Not `len`, as the pages may link in a circle.
        tiff.pages[_limits.PAGES.most]
        fix = "If it is not damaged, save each image in its own file."
        within(_limits.PAGES, _limits.PAGES.most + 1, fix, exact=False)
    following = None
    for frame in tiff.pages:
        page = frame.aspage()
        check_size(page.shaped)
        check_size(page.chunks)
        start, tags = page.offset + layout.tagnosize, number(layout.tagnoformat, page.offset)
        codes = {number(f"{tiff.byteorder}H", start + i * layout.tagsize) for i in range(tags)}
        if any(code not in page.tags for code in codes & _NEEDED_TAGS):
            raise ValueError("a tag is lost")
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        if any(offset + size > file.size for offset, size in segments):
            raise ValueError("pixels are missing")
        if len(page.dataoffsets) < math.prod(page.chunked):
            raise ValueError("pixels are missing")
        following = number(layout.offsetformat, start + tags * layout.tagsize)
    if following != 0:
        raise ValueError("a page is missing")
    if (tiff.imagej_metadata or {}).get("images", 1) > 1 and tiff.series[0].kind != "imagej":
        raise ValueError("a page is missing")


def _main_series(tiff: TiffFile) -> list[TiffPageSeries]:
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


def _bands_last(values: Pixels, series: TiffPageSeries) -> Pixels:
    """Reduce `(part, *series.shape)` to `(H, W, C)`."""
    axes = "I" + series.axes
    if "Y" not in axes or "X" not in axes:
        raise UnusableError(f"its axes are {series.axes}. Save an image with rows and columns.")
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    if sum(length > 1 for length in values.shape[2:]) > 1:
        raise UnusableError(
            f"it is a volume or a series of images, of shape {values.shape}, not one image with "
            "bands. Save each slice or frame in its own file."
        )
    values = values.reshape(*values.shape[:2], -1)
    rows, columns, pages = values.shape
    # Unless told otherwise, tifffile saves an array (H, W, C) as H pages of W by C pixels.
    if series.axes == "QYX" and looks_like_bands(columns, pages, rows):
        return values.transpose(2, 0, 1)
    return values


def _valid(tiff: TiffFile, page: TiffPage) -> Pixels | None:
    """GDAL can mark missing pixels in a page of their own."""
    for series in tiff.series:
        if series.keyframe.is_mask and series.shape == (page.imagelength, page.imagewidth):
            return decode_series(series)
    return None
