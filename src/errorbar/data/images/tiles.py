"""Cut an image into overlapping tiles, each of which answers for the pixels nearest its centre."""

from itertools import pairwise, product
from typing import NamedTuple, final

import numpy as np

from errorbar._arrays import Array


@final
class Span(NamedTuple):
    """Along one axis: where a tile starts, and the pixels of the image that it answers for."""

    start: int
    first: int
    stop: int

    @property
    def inside(self) -> slice:
        return slice(self.first - self.start, self.stop - self.start)

    @property
    def outside(self) -> slice:
        return slice(self.first, self.stop)


@final
class Tile(NamedTuple):
    rows: Span
    columns: Span
    size: tuple[int, int]

    @property
    def inside(self) -> tuple[slice, slice]:
        """Its own pixels, as an index into the tile."""
        return self.rows.inside, self.columns.inside

    @property
    def outside(self) -> tuple[slice, slice]:
        """Its own pixels, as an index into the image."""
        return self.rows.outside, self.columns.outside

    def cut(self, image: Array) -> Array:
        """Return its part of `(height, width, ...)`. An image that is too small is mirrored."""
        top, left = self.rows.start, self.columns.start
        part = image[top : top + self.size[0], left : left + self.size[1]]
        short = [(0, side - have) for side, have in zip(self.size, part.shape, strict=False)]
        if part.shape[:2] == self.size:
            return part
        return np.pad(part, [*short, *[(0, 0)] * (part.ndim - 2)], mode="symmetric")


def tiles_of(shape: tuple[int, ...], size: tuple[int, ...], *, margin: float) -> list[Tile]:
    """Return the fewest tiles whose own pixels cover each pixel of the image exactly once.

    Args:
        margin: Own pixels are at least this share of a side from any edge inside the image.
    """
    spans = (_spans(shape[axis], size[axis], int(margin * size[axis])) for axis in (0, 1))
    return [Tile(rows, columns, (size[0], size[1])) for rows, columns in product(*spans)]


def _spans(length: int, side: int, margin: int) -> list[Span]:
    last = max(length - side, 0)
    gaps = -(-last // (side - 2 * margin))
    starts = [index * last // max(gaps, 1) for index in range(gaps + 1)]
    cuts = [0, *((a + side + b) // 2 for a, b in pairwise(starts)), length]
    return [Span(start, *own) for start, own in zip(starts, pairwise(cuts), strict=True)]
