"""Summaries of fixed size that stand for any number of pixels."""

from collections.abc import Sequence
from typing import NamedTuple, Self, final

import numpy as np

from errorbar._arrays import Array, Floats

POINTS = 256


@final
class Sketch(NamedTuple):
    """Order statistics, and the number of values that each stands for."""

    points: Array
    weight: Floats | float

    @classmethod
    def of_top(cls, values: Array) -> Self:
        """Space them geometrically from the highest, since a few false positives sway precision."""
        if (n := len(values)) <= POINTS:
            return cls.of(values)
        ends = np.unique(np.append(0, np.geomspace(1, n, POINTS).round().astype(np.intp)))
        points = np.sort(values.astype(np.float32))[n - 1 - (ends[:-1] + ends[1:] - 1) // 2]
        return cls(points, np.diff(ends).astype(np.float64))

    @classmethod
    def of(cls, values: Array) -> Self:
        """Space them evenly: their CDF is within `1 / (2 * POINTS)` of that of all the values."""
        points, n = np.sort(values.astype(np.float32)), len(values)
        if n <= POINTS:
            return cls(points, 1.0)
        return cls(points[(2 * np.arange(POINTS) + 1) * n // (2 * POINTS)], n / POINTS)


@final
class Ranked:
    """The sketches of many images, merged in order.

    Attributes:
        unit: For each point, the independent unit that it came from.
        sizes: How many values each unit has.
    """

    def __init__(self, sketches: Sequence[Sketch], unit: Array) -> None:
        points = np.concatenate([sketch.points for sketch in sketches])
        order, lengths = np.argsort(points), [len(sketch.points) for sketch in sketches]
        self.points, self.unit = points[order], unit.repeat(lengths)[order]
        self.weights = np.concatenate([np.full(len(x), weight) for x, weight in sketches])[order]
        self._mass, self._units = np.append(0, self.weights.cumsum()), unit.max() + 1
        self.sizes = self.by_unit(1.0)

    def by_unit(self, values: Array | float) -> Floats:
        """Add up a value for each point, as often as the point counts."""
        return np.bincount(self.unit, self.weights * values, self._units).astype(np.float64)

    def up_to(self, limits: Array) -> Floats:
        """Count the values at or below each limit."""
        return self._mass[self.points.searchsorted(limits, "right")]

    def placements(self, values: Array) -> Floats:
        """Return the share that lies below each of `values`. Ties count half."""
        below = self._mass[self.points.searchsorted(values)]
        return (below + self.up_to(values)) / (2 * self._mass[-1])


@final
class Products(NamedTuple):
    """Sums of the products of 1 and some variables, measured from an origin among their values.

    That origin keeps a variance exact when the values lie near 1e9.
    """

    origin: Floats
    sums: Floats

    @classmethod
    def of(cls, *variables: Floats) -> Self:
        values = np.stack(variables)
        origin = values[:, 0].copy()
        terms = np.vstack([np.ones(values.shape[1]), values - origin[:, None]])
        return cls(origin, terms @ terms.T)

    @staticmethod
    def aligned(parts: Sequence["Products"]) -> Floats:
        """Return the sums of each part, measured from the origin of the first."""
        moves = np.tile(np.eye(len(parts[0].sums)), (len(parts), 1, 1))
        moves[:, 1:, 0] = np.array([part.origin for part in parts]) - parts[0].origin
        return moves @ np.array([part.sums for part in parts]) @ moves.swapaxes(1, 2)
