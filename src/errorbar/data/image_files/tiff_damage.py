"""Refuse a damaged TIFF, of which tifffile would drop pages and tags, or fill in the pixels."""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from tifffile import TiffFile, TiffPageSeries

from errorbar import _limits
from errorbar.data.image_files.raster import Pixels, UnusableError, check_size, within

# The tags that say how to read pixels. A file may do without any other, such as a maker's own.
_NEEDED_TAGS = {*range(256, 263), 266, 270, 273, 274, 277, 278, 279, 284, 317, 320}
_NEEDED_TAGS |= {*range(322, 326), 338, 339, 347, 530, 42112, 42113}

_LOG = logging.getLogger("tifffile")
_LEVELS: ContextVar[list[int]] = ContextVar("tifffile_log_levels")


def _is_logged(level: int) -> bool:
    if (levels := _LEVELS.get(None)) is None:
        return logging.Logger.isEnabledFor(_LOG, level)
    levels.append(level)
    return False


# Only tifffile's log tells of a short strip, and a filter would miss it where that is silenced.
_LOG.isEnabledFor = _is_logged  # type: ignore[method-assign]


@contextmanager
def muted() -> Iterator[list[int]]:
    """Collect the levels of what tifffile would log in this thread, and log none of it."""
    token = _LEVELS.set(levels := list[int]())
    try:
        yield levels
    finally:
        _LEVELS.reset(token)


def whole_array(series: TiffPageSeries) -> Pixels:
    if any(page is None for page in series):
        raise UnusableError("some of its pages are lost or in other files. Save it as one file.")
    with muted() as levels:
        values = series.asarray(maxworkers=1)
    if logging.ERROR in levels:
        raise ValueError("pixels are missing")
    return values


def check_pages(tiff: TiffFile) -> None:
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
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if len(page.dataoffsets) < math.prod(page.chunked) or max(ends) > file.size:
            raise ValueError("pixels are missing")
        following = number(layout.offsetformat, start + tags * layout.tagsize)
    if following != 0:
        raise ValueError("a page is missing")
    if (tiff.imagej_metadata or {}).get("images", 1) > 1 and tiff.series[0].kind != "imagej":
        raise ValueError("a page is missing")
