"""What every decoder returns, and how every decoder fails."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self, final

import numpy as np
from numpy.typing import NDArray

from errorbar import _limits
from errorbar._errors import ErrorbarWarning, InputError, MissingExtraError
from errorbar._files import StrPath

Pixels = NDArray[Any]


@final
@dataclass(frozen=True)
class Raster:
    """A file's numbers as stored, and what the file says about them.

    Attributes:
        values: Shape `(H, W, C)`. A volume has a third axis of sites, here and below.
        alpha: Shape `(H, W, 1)`, opaque at the full scale of its own dtype.
        premultiplied: Whether `values` are already scaled by `alpha`.
        blends: Whether `alpha` darkens a picture. On a map it only marks what is `missing`.
        missing: The shape of `values`, true where the file declares no data.
        scaling: Shape `(2, C)`: the scale and the offset that give `values` their units.
        palette: The RGBA colours that `values` index, shape `(n, 4)`.
        bits: The depth, where it is less than that of the dtype.
        inverted: Whether zero is white.
        lossy: Whether compression has changed the values.
        orientation: The EXIF code, from 1 to 8.
        bands: Their names, if they have any.
    """

    values: Pixels
    alpha: Pixels | None = None
    premultiplied: bool = False
    blends: bool = True
    missing: Pixels | None = None
    scaling: Pixels | None = None
    palette: Pixels | None = None
    bits: int | None = None
    inverted: bool = False
    lossy: bool = False
    orientation: int = 1
    bands: tuple[str, ...] = ()

    def without(self, missing: Pixels) -> Self:
        """Mark more as missing, in every band if `missing` has only one."""
        missing = missing if self.missing is None else missing | self.missing
        return replace(self, missing=np.broadcast_to(missing, self.values.shape))

    def upright(self, array: Pixels) -> Pixels:
        """Turn an array of shape `(H, W, ...)` as a viewer would turn this image."""
        if self.orientation in (5, 6, 7, 8):
            array = array.swapaxes(0, 1)
        if self.orientation in (2, 3, 6, 7):
            array = array[:, ::-1]
        if self.orientation in (3, 4, 7, 8):
            array = array[::-1]
        # torch refuses a negative stride, which NumPy lets pass on an axis of length one.
        if min(array.strides) < 0:
            return array.copy()
        return np.require(array, requirements=["C", "W"])


class UnusableError(Exception):
    """The cause and the fix, to which `opened` adds the name of the file."""


@contextmanager
def opened(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file, and turn any failure to decode it into an `InputError` that names it."""
    source = Path(path).expanduser()
    try:
        if source.is_dir():
            raise UnusableError("it is a folder. Give the name of a file.")
        if not source.stat().st_size:
            raise UnusableError("it is empty. Copy it again, or remove it.")
        with source.open("rb") as file:
            yield file
    except (ErrorbarWarning, MissingExtraError):
        raise
    # Decoders meet damage with errors of nearly every type.
    except Exception as error:
        raise InputError(f"Cannot read {path}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    if isinstance(error, UnusableError):
        return str(error)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "there is no such file. Check the path."
    if isinstance(error, PermissionError):
        return "permission is denied. Make the file readable."
    if isinstance(error, MemoryError):
        return "it does not fit in memory. Cut it into smaller files."
    if re.search("allow_pickle|Python objects", str(error)):  # NumPy's two ways to refuse them.
        return (
            "it holds pickled objects, which could run code when loaded. Save plain arrays, "
            "or one file for each image if their sizes differ."
        )
    detail = str(error).rstrip(".") or type(error).__name__
    return f"it is damaged or cut short ({detail}). Copy it again, or remove it."


def check_size(shape: Sequence[int]) -> None:
    """Refuse a shape that a header declares, before any memory is taken for it."""
    if min(shape) <= 0:
        raise UnusableError("it has no pixels. Save it again, or remove it.")
    within(_limits.PIXELS, math.prod(shape), "If it is not damaged, cut it into smaller images.")


def within(limit: _limits.Limit, found: int, fix: str, *, exact: bool = True) -> None:
    if found > limit.most:
        raise UnusableError(limit.refusal(found, "it", fix, exact=exact))


def looks_like_bands(length: int, *sides: int) -> bool:
    """Tell whether an unnamed axis is too short, beside the others, to be a side of the image."""
    return length <= 32 and 2 * length <= min(sides)


def thinning(shape: Sequence[int], most: int) -> int:
    """Return a step that leaves about `most` sites. It is odd, to suit a colour filter too."""
    return int((math.prod(shape) / most) ** (1 / len(shape))) | 1


def as_volume(values: Pixels, bands: int | None = None) -> Pixels:
    """Return `(*sites, band)`. Of four axes, that of the `bands` is by default the shortest."""
    if values.ndim not in (3, 4):
        raise UnusableError(
            f"it has shape {values.shape}, but a volume has three axes, and at most one of bands. "
            "Save each volume whole in one file."
        )
    if values.ndim == 3:
        return values[..., None]
    return np.moveaxis(values, int(np.argmin(values.shape)) if bands is None else bands, -1)


def plain(values: Pixels) -> Pixels:
    """Return real numbers in native byte order, with 0 and 1 for booleans."""
    if values.dtype.kind not in "buif":
        raise UnusableError(f"it holds {values.dtype} values. Save real numbers instead.")
    dtype = np.uint8 if values.dtype.kind == "b" else values.dtype.newbyteorder("=")
    return values.astype(dtype, copy=False)


def full_scale(dtype: np.dtype[Any]) -> int:
    """Return the value that stands for white, or for opaque."""
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max
