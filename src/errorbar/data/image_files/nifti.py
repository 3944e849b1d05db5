"""NIfTI volumes, and where their voxels lie. Only they need nibabel."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, final

import numpy as np

from errorbar._arrays import Floats
from errorbar._errors import import_extra
from errorbar._files import SIGNATURE, FileKind, StrPath
from errorbar.data.image_files.raster import (
    Pixels,
    Raster,
    UnusableError,
    check_size,
    opened,
    plain,
)

_MILLIMETRES = {1: 1000.0, 2: 1.0, 3: 0.001}  # By the code in the header.
_LINES = dict(zip("LRPAIS", "xxyyzz", strict=True))
_GEOMETRY = ["qform_code", "sform_code", "xyzt_units", "pixdim", "srow_x", "srow_y", "srow_z"]
_GEOMETRY += [*(f"quatern_{c}" for c in "bcd"), *(f"qoffset_{c}" for c in "xyz")]
_MOST_SHIFT = 0.1  # Voxels. Headers are rounded to 32 bits.


def is_nifti(path: StrPath) -> bool:
    return str(path).lower().endswith((".nii", ".nii.gz"))


def nibabel() -> Any:
    return import_extra("nibabel", extra="nifti", purpose="Reading a NIfTI file")


@final
@dataclass(frozen=True)
class Grid:
    """The voxels of a volume. It answers for their volume as a `Place` does for pixels' area.

    Attributes:
        spacing: The sides of a voxel, in millimetres.
        axes: Where each axis points, as in "RAS". Empty if the file does not say.
        millilitres: The volume of a voxel.
        header: That of its file, unless it has been turned or resampled.
    """

    spacing: tuple[float, ...]
    axes: str
    millilitres: float
    header: Any = field(default=None, compare=False)

    area_unit = "millilitre"

    def areas(self, window: tuple[slice, ...]) -> Floats:
        return np.broadcast_to(self.millilitres, [part.stop - part.start for part in window])

    def matched(self, values: Pixels, other: "Grid") -> Pixels | None:
        """Turn the `(*sites, channel)` of another grid to this one, if its voxels are the same."""
        if not (self.axes and other.axes):
            return values
        # A mask that a script has saved often has its scan's affine, but no unit.
        unit = _unit(self.header, _unit(other.header, 1.0))
        own, its = (_unit(h, unit) * h.get_best_affine()[:3] for h in (self.header, other.header))
        ours, theirs = _corners(self.header), _corners(other.header)
        gaps = ours @ own.T - turned(theirs, other.axes, self.axes) @ its.T
        same = np.abs(gaps).max() <= _MOST_SHIFT * np.linalg.norm(own[:, :3], axis=0).min()
        return turned(values, other.axes, self.axes) if same else None

    def __str__(self) -> str:
        size = " by ".join(map(str, _sites(self.header)))
        origin = ", ".join(f"{v:.5g}" for v in self.header.get_best_affine()[:3, 3])
        return f"{size} voxels of {in_millimetres(self.spacing)}, {self.axes} from ({origin})"


def in_millimetres(spacing: Any) -> str:
    return " by ".join(f"{side:.3g}" for side in spacing) + " mm"


def order_of(old: str, new: str) -> list[int]:
    """Return the old axis that lies along each new one. Without both, they stay."""
    if not (old and new):
        return [0, 1, 2]
    return [[_LINES[code] for code in old].index(_LINES[code]) for code in new]


def turned(values: Pixels, old: str, new: str, first: int = 0) -> Pixels:
    """Transpose and mirror the three axes from `first` on, so that they point the `new` way."""
    axes = range(first, first + 3)
    values = np.moveaxis(values, [first + axis for axis in order_of(old, new)], axes)
    return np.flip(values, tuple(i for i, code in enumerate(new, first) if old and code not in old))


def grid_of(path: StrPath) -> Grid | None:
    if not is_nifti(path):
        return None
    library = nibabel()
    with opened(path):
        header = library.load(Path(path).expanduser()).header
        affine = header.get_best_affine()
        steps = affine[:3, :3] * _unit(header, 1.0)
        if not (np.isfinite(affine).all() and (size := np.linalg.det(steps))):
            raise UnusableError("its affine gives its voxels no size. Convert the scan again.")
        if header["qform_code"] and size * np.linalg.det(header.get_qform()) < 0:
            raise UnusableError(
                "its qform and sform disagree on left and right. Set the wrong one from the other, "
                "as with fslorient -copysform2qform."
            )
        stated = header["qform_code"] or header["sform_code"]
        axes = "".join(library.aff2axcodes(affine)) if stated else ""
    return Grid(tuple(np.linalg.norm(steps, axis=0).tolist()), axes, abs(size) / 1000, header)


def _unit(header: Any, default: float) -> float:
    return _MILLIMETRES.get(int(header["xyzt_units"]) % 8, default)


def _sites(header: Any) -> tuple[int, ...]:
    return (*header.get_data_shape(), 1, 1)[:3]


def _corners(header: Any) -> Pixels:
    """Return the voxel at each corner, `(2, 2, 2, 4)`, in homogeneous coordinates."""
    return np.reshape([*product(*[(0, side - 1) for side in _sites(header)], [1])], (2, 2, 2, 4))


def decode(path: str) -> Raster:
    """Return `(*sites, channel)` in the order of the file, scaled. NaN is missing."""
    image = nibabel().load(path, mmap=False)
    check_size(image.shape)
    if sum(length > 1 for length in image.shape[3:]) > 1:
        raise UnusableError(f"it has shape {image.shape}. Save three axes, and one of channels.")
    plain(np.empty(0, image.get_data_dtype()))
    values = image.get_fdata(dtype=np.float32).reshape(*_sites(image.header), -1)
    values, step = np.ascontiguousarray(values), abs(float(image.dataobj.slope))
    # Labels that went through floats, or through integers with a slope, are no longer quite whole.
    error = max(0.51 * step * (step < 0.1), 1e-4)
    if not any((np.abs(part - part.round()) > error).any() for part in values):
        values = values.round(out=values) if (np.abs(values) > 0.5).any() else values
    missing = np.isnan(values)
    return Raster(values, missing=missing if missing.any() else None)


def write(path: Path, values: Pixels, grid: Grid) -> None:
    """Write `(*sites, channel)` with the qform, sform and unit of the grid, and always alike."""
    library = nibabel()
    kind = library.Nifti2Image if grid.header["sizeof_hdr"] == 540 else library.Nifti1Image
    values = values if values.shape[-1] > 1 else values[..., 0]
    image = kind(values, None, dtype=values.dtype)
    for name in _GEOMETRY:
        image.header[name] = grid.header[name]
    image.header["pixdim"][4:], image.header["descrip"] = 1, SIGNATURE
    image.header["xyzt_units"] %= 8  # A fourth axis is not time.
    with path.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        image.to_stream(packed)


def _is_ours(path: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as file:
        return SIGNATURE.encode() in file.read(540)
    return False


VOLUME = FileKind("a volume", _is_ours)
