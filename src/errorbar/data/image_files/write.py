"""Write maps whole or not at all, with the same bytes for the same array."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffWriter, imwrite

from errorbar._errors import InputError
from errorbar._files import IMAGE, SIGNATURE, StrPath, replacing
from errorbar.data.image_files import nifti
from errorbar.data.image_files.place import Place, Window, gdal
from errorbar.data.image_files.raster import Pixels, opened
from errorbar.data.image_files.tiff_damage import check_pages, muted

# Offsets in a classic TIFF end at 4 GiB, and noise grows a little when compressed.
_CLASSIC_BYTES = 2**32 - 2**26
_GDAL_NODATA = 42113
_GEOTIFF = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}


def write_tiff(
    path: StrPath, pages: Pixels, missing: Pixels | None = None, place: Place | None = None
) -> None:
    """Write `(page, H, W)` or `(page, H, W, C)`, with floats as float32.

    Args:
        missing: Shape `(H, W)`. These pixels get a nodata value: NaN, or else the largest integer
            of the type, which is widened if a label has that.
        place: It makes a GeoTIFF, whose pages are bands.
    """
    with tiff_writer(path, size := pages.shape[1:3], place) as write:
        write(tuple(slice(0, side) for side in size), pages, missing)


@contextmanager
def tiff_writer(
    path: StrPath, size: tuple[int, ...], place: Place | None
) -> Iterator[Callable[[Window, Pixels, Pixels | None], None]]:
    """Yield a function that does as `write_tiff` for a window. With no `place`, it is the whole."""
    with replacing(path, IMAGE) as temporary, ExitStack() as stack:
        file: Any = None

        def write(window: Window, pages: Pixels, missing: Pixels | None) -> None:
            nonlocal file
            pages, nodata = _with_nodata(_storable(pages.reshape(*pages.shape[:3], -1)), missing)
            if place is None:
                return _write_pages(temporary, pages, nodata)
            bands = np.moveaxis(pages, -1, 1).reshape(-1, *pages.shape[1:3])
            if file is None:
                options = {"count": len(bands), "dtype": bands.dtype, "nodata": nodata}
                options |= {"interleave": "band" if len(pages) > 1 else "pixel", **vars(place)}
                file = stack.enter_context(_geotiff(temporary, Path(path), size, options))
            return file.write(bands, window=tuple((part.start, part.stop) for part in window))

        yield write


def write_volume(
    path: Path, grid: nifti.Grid | None, _: Window, pages: Pixels, missing: Pixels | None
) -> None:
    """Do as `tiff_writer` for a whole volume: as NIfTI on a grid, or else as a stack of slices."""
    pages, nodata = _with_nodata(_storable(pages.reshape(*pages.shape[:4], -1)), missing)
    values = np.moveaxis(pages, 0, -2).reshape(*pages.shape[1:4], -1)
    with replacing(path, IMAGE if grid is None else nifti.VOLUME) as temporary:
        if grid is None:
            stack = values.transpose(0, 3, 1, 2) if values.shape[3] > 1 else values[..., 0]
            axes = {"axes": "ZCYX" if stack.ndim > 3 else "ZYX"}
            imwrite(temporary, stack, byteorder="<", metadata=axes, **_tiff_options(nodata))
        else:
            nifti.write(temporary, values, grid)


@contextmanager
def _geotiff(temporary: Path, path: Path, size: tuple[int, ...], options: Any) -> Iterator[Any]:
    beside = Path(f"{temporary}.aux.xml")  # GDAL puts a CRS there if GeoTIFF has no words for it.
    options = options | _GEOTIFF | {"height": size[0], "width": size[1]}
    try:
        with (
            gdal() as rasterio,
            rasterio.open(temporary, "w", "GTiff", photometric="minisblack", **options) as file,
        ):
            file.update_tags(TIFFTAG_SOFTWARE=SIGNATURE)
            yield file
        _require_whole(temporary, path)
        with suppress(FileNotFoundError):
            beside.replace(f"{path.expanduser()}.aux.xml")
    finally:
        beside.unlink(missing_ok=True)


def _require_whole(temporary: Path, path: Path) -> None:
    """GDAL only logs a failure to write its last blocks."""
    try:
        with opened(temporary) as written, muted(), TiffFile(written) as tiff:
            check_pages(tiff)
    except InputError as error:
        raise InputError(f"Cannot write all of {path}. Check that the disk has room.") from error


def _with_nodata(pages: Pixels, missing: Pixels | None) -> tuple[Pixels, float | None]:
    if missing is None:
        return pages, None
    if pages.dtype.kind != "f" and pages.max() == np.iinfo(pages.dtype).max:
        pages = pages.astype(f"{pages.dtype.kind}{2 * pages.itemsize}")
    nodata = np.nan if pages.dtype.kind == "f" else np.iinfo(pages.dtype).max
    return np.where(missing[..., None], nodata, pages), nodata


def _write_pages(path: Path, pages: Pixels, nodata: float | None) -> None:
    bands, big = pages.shape[-1], pages.nbytes > _CLASSIC_BYTES
    with TiffWriter(path, bigtiff=big, byteorder="<") as writer:
        for page in pages:
            writer.write(
                page if bands > 1 else page[..., 0],
                planarconfig="contig" if bands > 1 else None,
                metadata=None,
                **_tiff_options(nodata),
            )


def _tiff_options(nodata: float | None) -> dict[str, Any]:
    return {
        "photometric": "minisblack",
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "software": SIGNATURE,
        "extratags": [] if nodata is None else [(_GDAL_NODATA, "s", 0, str(nodata), False)],
    }


def _storable(values: Pixels) -> Pixels:
    """Choose a dtype that Pillow and ImageJ read, unless that would change an integer."""
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.itemsize == 8 and values.min() >= -(2**31) and values.max() < 2**31:
        return values.astype(np.int32)
    return values
