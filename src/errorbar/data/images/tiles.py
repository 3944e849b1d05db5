"""Cut an image into overlapping tiles, each of which answers for the pixels nearest its centre."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self, final

import numpy as np
import torch
from torch import Tensor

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


@final
@dataclass(frozen=True)
class TileGrid:
    """The tiles of an image, or of a rectangle in it. They are counted row by row."""

    rows: Sequence[Span]
    columns: Sequence[Span]
    size: tuple[int, int]

    @classmethod
    def of(cls, shape: tuple[int, ...], size: tuple[int, ...], *, margin: float) -> Self:
        """Return the fewest tiles whose own pixels cover each pixel of the image exactly once.

        Args:
            margin: Own pixels are at least this share of a side from any edge inside the image.
        """
        rows, columns = (_spans(shape[i], size[i], int(margin * size[i])) for i in (0, 1))
        return cls(rows, columns, (size[0], size[1]))

    def __len__(self) -> int:
        return len(self.rows) * len(self.columns)

    def __iter__(self) -> Iterator[Tile]:
        return (Tile(*spans, self.size) for spans in product(self.rows, self.columns))

    def split(self, most: int) -> list[Self]:
        """Return grids of at most so many tiles: whole rows, or else parts of one."""
        down, across = max(most // len(self.columns), 1), min(most, len(self.columns))
        return [
            type(self)(self.rows[i : i + down], self.columns[j : j + across], self.size)
            for i in range(0, len(self.rows), down)
            for j in range(0, len(self.columns), across)
        ]

    @property
    def corners(self) -> Array:
        """Each tile's first row and column in the image."""
        return np.array([(i.start, j.start) for i, j in product(self.rows, self.columns)])

    @property
    def outside(self) -> tuple[slice, slice]:
        """Its own pixels, as an index into the image."""
        return self._whole.outside

    @property
    def end(self) -> tuple[int, int]:
        return self.rows[-1].stop, self.columns[-1].stop

    def area(self, image: Array) -> Array:
        """Return the part of `(height, width, ...)` that its tiles cover."""
        return self._whole.cut(image)

    def tiles(self, area: Tensor) -> Tensor:
        """Cut that part, as `(band, height, width)`, into `(tile, band, height, width)`."""
        for axis, spans in (-1, self.columns), (-2, self.rows):
            offsets = (span.start - spans[0].start for span in spans)
            area = torch.stack([area.narrow(axis, offset, self.size[axis]) for offset in offsets])
        return area.flatten(0, 1)

    def own(self, device: torch.device) -> Tensor:
        """Return where its own pixels, row by row, lie among all the pixels of its tiles."""
        (height, width), places = self.size, []
        for spans, of_tile, of_pixel in (
            (self.rows, len(self.columns) * height * width, width),
            (self.columns, height * width, 1),
        ):
            each = [
                of_tile * index + of_pixel * np.arange(span.inside.start, span.inside.stop)
                for index, span in enumerate(spans)
            ]
            places.append(torch.from_numpy(np.concatenate(each)).to(device))
        return (places[0][:, None] + places[1]).flatten()

    @property
    def _whole(self) -> Tile:
        rows, columns = (Span(*spans[0][:2], spans[-1].stop) for spans in (self.rows, self.columns))
        height = self.rows[-1].start - rows.start + self.size[0]
        return Tile(rows, columns, (height, self.columns[-1].start - columns.start + self.size[1]))


def side_by_side(grids: Sequence[TileGrid]) -> Array:
    """Return the order that puts the own pixels of one row of grids into rows of the image."""
    blocks, first = [], 0
    for rows, columns in (grid.outside for grid in grids):
        height, width = rows.stop - rows.start, columns.stop - columns.start
        blocks.append(np.arange(first, first := first + height * width).reshape(height, width))
    return np.hstack(blocks).ravel()


def _spans(length: int, side: int, margin: int) -> list[Span]:
    last = max(length - side, 0)
    gaps = -(-last // (side - 2 * margin))
    starts = [index * last // max(gaps, 1) for index in range(gaps + 1)]
    cuts = [0, *((a + side + b) // 2 for a, b in pairwise(starts)), length]
    return [Span(start, *own) for start, own in zip(starts, pairwise(cuts), strict=True)]
