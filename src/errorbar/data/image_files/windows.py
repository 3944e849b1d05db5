"""Read a GeoTIFF that is too large for memory, a window at a time."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from errorbar._errors import InputError
from errorbar.data.image_files import tiff
from errorbar.data.image_files.place import Place, Window, gdal, place_of
from errorbar.data.image_files.raster import Pixels, Raster, opened, plain, thinning
from errorbar.data.image_files.read import Scene, decode, known_sums, picture_of, warn_if_data
from errorbar.data.image_files.tiff_damage import check_pages, muted

MOST_AT_ONCE = 2**24  # Numbers, over all bands.
OVERVIEW = 2**18  # Pixels.
_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)


@final
@dataclass(frozen=True)
class OnDisk:
    """Stands for an array, and reads the window with which it is indexed.

    Attributes:
        overview: The array, thinned to about `OVERVIEW` pixels.
    """

    shape: tuple[int, ...]
    read: Callable[[Window], Any]
    overview: Any = None

    def __getitem__(self, window: Window) -> Pixels:
        ends = (part.indices(side)[:2] for part, side in zip(window, self.shape, strict=False))
        return self.read(tuple(slice(*pair) for pair in ends))


@final
class Placed(NamedTuple):
    """A `Scene`, whose arrays may be `OnDisk`, and its place."""

    pixels: Any
    missing: Any
    bands: tuple[str, ...]
    place: Place | None


def read_placed(path: Path) -> Placed:
    """Give the numbers that `read_scene` does. Those of a large GeoTIFF stay on disk."""
    place = place_of(path)
    with opened(path) as file:
        if place is not None and file.read(4) in tiff.MAGIC and (page := _large_page(path)):
            return Placed(*_Reader(path, *page).scene(file), place)
        raster = decode(file)
        warn_if_data(path, file, raster.alpha)
        scene = picture_of(raster)
    if place is not None and raster.orientation != 1:
        raise InputError(
            f"{path} has a georeference, and a tag that turns it, which maps ignore. Remove the "
            "tag, as gdal_translate does."
        )
    return Placed(*scene, place)


def _large_page(path: Path) -> tuple[Any, bool] | None:
    """Return its one page and whether that has a mask, if windows read as the whole would."""
    with muted(), TiffFile(path, _multifile=False) as file:
        page: Any = file.pages.first
        if page.size <= MOST_AT_ONCE or not page.is_geotiff:
            return None
        check_pages(file)
        size, parts = (page.imagelength, page.imagewidth), tiff.main_series(file)
        alone = len(parts) == len(parts[0]) == page.imagedepth == 1 and parts[0].keyframe is page
        stored = page.photometric in _AS_STORED or page.compression == COMPRESSION.JPEG
        # Among other numbers, all of a band that is marked as alpha decides whether it is.
        sure = page.dtype.kind == "u" or {*page.extrasamples} <= {EXTRASAMPLE.UNSPECIFIED}
        if not (alone and stored and sure and page.tags.valueof("Orientation", 1) == 1):
            return None
        for tag in page.tags.values():  # They are read lazily, and the file is about to close.
            _ = tag.value
        return page, any(one.keyframe.is_mask and one.shape == size for one in file.series)


@final
class _Reader:
    """GDAL reads the samples, and they mean what they would in a file that is read whole."""

    def __init__(self, path: Path, page: Any, masked: bool) -> None:
        self._path, self._page, self._masked, self._context = path, page, masked, copy_context()
        with gdal() as rasterio:
            self._file = rasterio.open(path.expanduser().absolute(), driver="GTiff")

    def scene(self, file: Any) -> tuple[OnDisk, OnDisk | None, tuple[str, ...]]:
        """Pass over it once, for the means that fill its gaps and for an overview."""
        size = height, width = self._file.shape
        step, gaps, thinned = thinning(size, OVERVIEW), False, list[Raster]()
        rows, sums = step * max(MOST_AT_ONCE // (step * width * self._file.count), 1), np.zeros(())
        for top in range(0, height, rows):
            raster = self._raster(np.s_[top : min(top + rows, height), 0:width])
            if raster.missing is not None:
                sums, gaps = sums + known_sums(raster), gaps or bool(raster.missing.all(-1).any())
            thinned.append(replace(raster, **_joined([raster], step)))
        overview = replace(thinned[0], **_joined(thinned, 1))
        warn_if_data(self._path, file, overview.alpha)

        def read(window: Window) -> Scene:
            with opened(self._path):
                return picture_of(self._raster(window), sums)

        def missing(window: Window) -> Pixels:
            found: Any = self._raster(window).missing
            return found.all(-1)

        shown = picture_of(overview, sums).pixels
        pixels = OnDisk((*size, shown.shape[-1]), lambda window: read(window).pixels, shown)
        return pixels, OnDisk(size, missing) if gaps else None, overview.bands

    def _raster(self, window: Window) -> Raster:
        ends = tuple((part.start, part.stop) for part in window)
        with gdal():
            values = np.moveaxis(self._file.read(window=ends), 0, -1)
            masks = [self._file.read_masks(1, window=ends)] if self._masked else []
        return self._context.run(tiff.interpret, self._page, plain(values), masks)


def _joined(strips: list[Raster], step: int) -> dict[str, Any]:
    """Return a copy of their arrays, one below the other, with every so many pixels."""
    names = [n for n in ("values", "alpha", "missing") if getattr(strips[0], n) is not None]
    return {n: np.concatenate([getattr(one, n)[::step, ::step] for one in strips]) for n in names}
