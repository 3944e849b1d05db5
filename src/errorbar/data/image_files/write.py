"""Write TIFFs whole or not at all, with the same bytes for the same array."""

import numpy as np
from tifffile import TiffWriter

from errorbar._files import IMAGE, SIGNATURE, StrPath, replacing
from errorbar.data.image_files.raster import Pixels

# Offsets in a classic TIFF end at 4 GiB, and noise grows a little when compressed.
_CLASSIC_BYTES = 2**32 - 2**26
_GDAL_NODATA = 42113


def write_tiff(path: StrPath, pages: Pixels, missing: Pixels | None = None) -> None:
    """Write `(page, H, W)` or `(page, H, W, C)`, with floats as float32.

    Args:
        missing: Shape `(H, W)`. These pixels get a nodata value: NaN, or else the largest integer
            of the type, which is widened if a label has that.
    """
    pages, tags = _storable(pages.reshape(*pages.shape[:3], -1)), []
    if missing is not None:
        if pages.dtype.kind != "f" and pages.max() == np.iinfo(pages.dtype).max:
            pages = pages.astype(f"{pages.dtype.kind}{2 * pages.itemsize}")
        nodata = np.nan if pages.dtype.kind == "f" else np.iinfo(pages.dtype).max
        pages = np.where(missing[..., None], nodata, pages)
        tags = [(_GDAL_NODATA, "s", 0, str(nodata), False)]
    bands, big = pages.shape[-1], pages.nbytes > _CLASSIC_BYTES
    with (
        replacing(path, IMAGE) as temporary,
        TiffWriter(temporary, bigtiff=big, byteorder="<") as writer,
    ):
        for page in pages:
            writer.write(
                page if bands > 1 else page[..., 0],
                photometric="minisblack",
                planarconfig="contig" if bands > 1 else None,
                compression="zlib",
                compressionargs={"level": 1},
                metadata=None,
                software=SIGNATURE,
                extratags=tags,
            )


def _storable(values: Pixels) -> Pixels:
    """Choose a dtype that Pillow and ImageJ read, unless that would change an integer."""
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.itemsize == 8 and values.min() >= -(2**31) and values.max() < 2**31:
        return values.astype(np.int32)
    return values
