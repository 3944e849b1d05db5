"""Cut an image into overlapping tiles, each of which answers for the pixels nearest its centre."""

import math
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
    spans: tuple[Span, ...]
    size: tuple[int, ...]

    @property
    def inside(self) -> tuple[slice, ...]:
        """Its own pixels, as an index into the tile."""
        return tuple(span.inside for span in self.spans)

    @property
    def outside(self) -> tuple[slice, ...]:
        """Its own pixels, as an index into the image."""
        return tuple(span.outside for span in self.spans)

    def cut(self, image: Array) -> Array:
        """Return its part of `(*sites, ...)`. An image that is too small is mirrored."""
        pairs = zip(self.spans, self.size, strict=True)
        part = image[tuple(slice(span.start, span.start + side) for span, side in pairs)]
        short = [(0, side - have) for side, have in zip(self.size, part.shape, strict=False)]
        if part.shape[: len(short)] == self.size:
            return part
        return np.pad(part, [*short, *[(0, 0)] * (part.ndim - len(short))], mode="symmetric")


@final
@dataclass(frozen=True)
class TileGrid:
    """The tiles of an image or a volume, or of a box in it. They are counted row by row.

    Attributes:
        spans: Those along each axis.
    """

    spans: tuple[Sequence[Span], ...]
    size: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], size: tuple[int, ...], *, margin: float) -> Self:
        """Return the fewest tiles whose own pixels cover each pixel of the image exactly once.

        Args:
            margin: Own pixels are at least this share of a side from any edge inside the image.
        """
        pairs = zip(shape, size, strict=False)
        return cls(tuple(_spans(n, side, int(margin * side)) for n, side in pairs), tuple(size))

    def __len__(self) -> int:
        return math.prod(map(len, self.spans))

    def __iter__(self) -> Iterator[Tile]:
        return (Tile(spans, self.size) for spans in product(*self.spans))

    def split(self, most: int) -> list[Self]:
        """Return grids of at most so many tiles: whole rows, or else parts of one."""
        runs: list[list[Sequence[Span]]] = []
        for spans in reversed(self.spans):
            runs.insert(0, [spans[i : i + most] for i in range(0, len(spans), most)])
            most = max(most // len(spans), 1)
        return [type(self)(spans, self.size) for spans in product(*runs)]

    @property
    def corners(self) -> Array:
        """Where each tile starts in the image, `(tile, axis)`."""
        return np.array([[span.start for span in tile.spans] for tile in self])

    @property
    def outside(self) -> tuple[slice, ...]:
        """Its own pixels, as an index into the image."""
        return self._whole.outside

    def area(self, image: Array) -> Array:
        """Return the part of `(*sites, ...)` that its tiles cover."""
        return self._whole.cut(image)

    def tiles(self, area: Tensor) -> Tensor:
        """Cut that part, as `(band, *sites)`, into `(tile, band, *sites)`."""
        for axis in range(-1, -1 - len(self.size), -1):
            offsets = (span.start - self.spans[axis][0].start for span in self.spans[axis])
            area = torch.stack([area.narrow(axis, offset, self.size[axis]) for offset in offsets])
        return area.flatten(0, len(self.size) - 1)

    def own(self, device: torch.device) -> Tensor:
        """Return where its own pixels, row by row, lie among all the pixels of its tiles."""
        places = torch.zeros((), dtype=torch.int64, device=device)
        for axis, spans in enumerate(self.spans):
            of_tile = math.prod([*map(len, self.spans[axis + 1 :]), *self.size])
            of_pixel = math.prod(self.size[axis + 1 :])
            each = [of_tile * i + of_pixel * np.r_[span.inside] for i, span in enumerate(spans)]
            places = places[..., None] + torch.from_numpy(np.concatenate(each)).to(device)
        return places.flatten()

    @property
    def _whole(self) -> Tile:
        pairs = zip(self.spans, self.size, strict=True)
        size = tuple(spans[-1].start - spans[0].start + side for spans, side in pairs)
        return Tile(tuple(Span(*spans[0][:2], spans[-1].stop) for spans in self.spans), size)


def side_by_side(grids: Sequence[TileGrid]) -> Array:
    """Return the order that puts the own pixels of one row or layer of grids into the image's."""
    rows, *others = grids[-1].outside
    order, first = np.empty((rows.stop - rows.start, *(part.stop for part in others)), np.intp), 0
    for grid in grids:
        block = order[:, *grid.outside[1:]]
        block[...] = np.arange(first, first := first + block.size).reshape(block.shape)
    return order.ravel()


def _spans(length: int, side: int, margin: int) -> list[Span]:
    last = max(length - side, 0)
    gaps = -(-last // (side - 2 * margin))
    starts = [index * last // max(gaps, 1) for index in range(gaps + 1)]
    cuts = [0, *((a + side + b) // 2 for a, b in pairwise(starts)), length]
    return [Span(start, *own) for start, own in zip(starts, pairwise(cuts), strict=True)]
