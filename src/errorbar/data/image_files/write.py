"""Write images whole or not at all, with the same bytes for the same array."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, PngImagePlugin
from tifffile import TiffWriter

from errorbar._files import IMAGE, SIGNATURE, StrPath, replacing
from errorbar.data.image_files.raster import Pixels

# Offsets in a classic TIFF end at 4 GiB, and noise grows a little when compressed.
_CLASSIC_BYTES = 2**32 - 2**26


def write_tiff(path: StrPath, array: ArrayLike) -> None:
    """Write `(H, W)` or `(H, W, C)`, with floats as float32."""
    values = _storable(as_bands(array))
    bands = values.shape[-1]
    page = values[..., 0] if bands == 1 else values
    _write(path, page[None], rgb=bands == 3 and values.dtype.kind == "u")


def write_stack(path: StrPath, array: ArrayLike) -> None:
    """Write `(N, H, W)` as a TIFF of N pages."""
    values = np.asarray(array)
    if values.ndim != 3 or not values.size:
        raise ValueError(f"A stack has shape (N, H, W), but got {values.shape}.")
    _write(path, _storable(values))


def write_png(path: StrPath, array: ArrayLike) -> None:
    """Write grey `(H, W)` or RGB `(H, W, 3)`, in uint8."""
    values = as_bands(array)
    if values.dtype != np.uint8 or values.shape[-1] not in (1, 3):
        raise ValueError(
            f"A PNG holds grey or RGB in uint8, but got {values.dtype} of shape {values.shape}. "
            "Write a TIFF instead."
        )
    (info := PngImagePlugin.PngInfo()).add_text("Software", SIGNATURE)
    image = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
    with replacing(path, IMAGE) as temporary:
        image.save(temporary, "PNG", compress_level=1, pnginfo=info)


def as_bands(array: ArrayLike) -> Pixels:
    """Return `(H, W, C)` from `(H, W)` or `(H, W, C)`."""
    values = np.asarray(array)
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(f"An image has shape (H, W) or (H, W, C), but got {values.shape}.")
    return np.atleast_3d(values)


def _storable(values: Pixels) -> Pixels:
    """Choose a dtype that Pillow and ImageJ read, unless that would change an integer."""
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind not in "iu":
        raise ValueError(f"An image holds real numbers, but got {values.dtype}.")
    if values.dtype == np.int8:
        return values.astype(np.int16)
    if values.itemsize == 8 and values.min() >= -(2**31) and values.max() < 2**31:
        return values.astype(np.int32)
    return values


def _write(path: StrPath, pages: Pixels, *, rgb: bool = False) -> None:
    """Write `(page, H, W)` or `(page, H, W, C)`."""
    big = pages.nbytes > _CLASSIC_BYTES
    with (
        replacing(path, IMAGE) as temporary,
        TiffWriter(temporary, bigtiff=big, byteorder="<") as writer,
    ):
        for page in pages:
            writer.write(
                page,
                photometric="rgb" if rgb else "minisblack",
                planarconfig="contig" if page.ndim == 3 else None,
                compression="zlib",
                compressionargs={"level": 1},
                metadata=None,
                software=SIGNATURE,
            )
