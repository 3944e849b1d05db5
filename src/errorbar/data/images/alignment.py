"""Bring a scan to the orientation and voxel size that a network knows, and its maps back."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from pydantic import Field, PositiveFloat

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar._settings import Settings
from errorbar.data.image_files.nifti import Grid, in_millimetres, order_of, turned
from errorbar.data.images.preprocessing import resampled
from errorbar.data.images.sets import Picture

_SAME, _FAR, _ABSURD = 1.05, 1.5, 5.0  # Ratios of a voxel's sides.
_Sides = tuple[PositiveFloat, PositiveFloat, PositiveFloat]


@final
class Alignment(Settings):
    """The voxels of the training scans. A volume that does not state its own is taken to have them.

    Attributes:
        axes: Their commonest orientation, as in "RAS", if they state one.
        spacing, coarsest: The median and the longest side of a voxel along each axis, in mm.
    """

    axes: str = Field(pattern="^([LRPAIS]{3})?$")
    spacing: _Sides
    coarsest: _Sides

    @classmethod
    def of(cls, sample: Sequence[Picture]) -> Self | None:
        if not (grids := [one.place for one in sample if isinstance(one.place, Grid)]):
            return None
        axes = max(stated := Counter(g.axes for g in grids if g.axes), key=stated.get, default="")  # type: ignore[arg-type]
        sides = np.sort([np.take(g.spacing, order_of(g.axes, axes)) for g in grids], axis=0)
        median, coarsest = (tuple(sides[row].tolist()) for row in (len(sides) // 2, -1))
        return cls(axes=axes, spacing=median, coarsest=coarsest)

    def __call__(self, picture: Picture) -> Picture:
        """Interpolate its values linearly, and take the nearest of its targets."""
        if not isinstance(grid := picture.place, Grid):
            return picture
        spacing, axes = self._sides(grid), grid.axes and (self.axes or grid.axes)
        ratios = spacing / self.spacing
        if not 1 / _ABSURD < ratios.prod() ** (1 / 3) < _ABSURD:
            raise InputError(
                f"{picture.name} has voxels of {in_millimetres(spacing)}, but the training scans "
                f"have about {in_millimetres(self.spacing)}. Correct the unit or the affine in its "
                "header."
            )
        pixels = turned(picture.pixels, grid.axes, axes)
        old, differs = pixels.shape[:3], np.abs(np.log(ratios)) > math.log(_SAME)
        new = tuple(np.where(differs, np.rint(old * ratios), old).clip(1).astype(int).tolist())
        if (axes, new) == (grid.axes, old):
            return picture
        zoom, pixels = np.divide(new, old), pixels.copy()
        if new != old:
            pixels = np.moveaxis(
                resampled(np.moveaxis(pixels, -1, 0), new, "trilinear", "torch"), 0, -1
            )

        def moved(values: Array | None) -> Array | None:
            return None if values is None else _nearest(turned(values, grid.axes, axes), new, 0)

        return picture._replace(
            pixels=np.ascontiguousarray(pixels),
            map=moved(picture.map),
            missing=moved(picture.missing),
            place=Grid(tuple(spacing / zoom), axes, grid.millilitres / zoom.prod()),
            original=picture,
        )

    def flag(self, picture: Picture) -> str:
        """Interpolation cannot bring back the detail that held-out scans had."""
        grid = (picture.original or picture).place
        coarse = isinstance(grid, Grid) and (self._sides(grid) / self.coarsest > _FAR).any()
        return "the scan has far larger voxels than any training scan" * bool(coarse)

    def _sides(self, grid: Grid) -> Array:
        return np.take(grid.spacing, order_of(grid.axes, self.axes))

    def __str__(self) -> str:
        turn = f"turned to {self.axes} and " * bool(self.axes)
        return f"Scans are {turn}resampled to voxels of {in_millimetres(self.spacing)}, if need be."


def restored(picture: Any, first: int, values: Array, *, linear: bool = False) -> Array:
    """Put an aligned picture's values on the grid of its file. Sites start at `first`."""
    values = turned(values, picture.place.axes, picture.original.place.axes, first)
    return (_linear if linear else _nearest)(values, picture.original.size, first)


def unblurred(picture: Any) -> Picture | None:
    """Return a resampled picture with the nearest values of its file, or None if it has those."""
    values = turned(picture.original.pixels, picture.original.place.axes, picture.place.axes)
    same = values.shape == picture.pixels.shape
    return None if same else picture._replace(pixels=_nearest(values, picture.size, 0))


def resampling_std(picture: Any, region: Array) -> float:
    """Return the error that resampling leaves in the size of a region, in voxels of the file.

    The coarser grid places an edge only to within its voxel, uniformly, and moves all the edges
    between two slices alike.
    """
    sides = np.take(picture.size, order_of(picture.place.axes, picture.original.place.axes))
    variance = 0.0
    for axis in np.flatnonzero(sides != region.shape):
        areas = np.moveaxis(region, axis, 0).sum((1, 2))
        variance += np.square(np.diff(areas) * max(len(areas) / sides[axis], 1)).sum() / 12
    return math.sqrt(variance)


def _linear(values: Array, size: tuple[int, ...], first: int) -> Array:
    for axis, new in enumerate(size, first):
        if (old := values.shape[axis]) != new:
            share, low = np.modf(((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1))
            share = share.astype(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
            below, above = (values.take(low.astype(int) + k, axis, mode="clip") for k in (0, 1))
            values = below + share * (above - below)
    return values


def _nearest(values: Array, size: tuple[int, ...], first: int) -> Array:
    for axis, new in enumerate(size, first):
        values = values.take((2 * np.arange(new) + 1) * values.shape[axis] // (2 * new), axis)
    return values
