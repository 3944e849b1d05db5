"""Read a network's pixels as rows, so that a head treats both alike.

Outputs for pixels are `(member, example, output, *sites)`, with two axes of sites for an image and
three for a volume. Their targets are `(member, example, *sites)` class numbers, or floats with a
last axis of targets. An unknown pixel is negative or NaN. A text's tokens are an image of one row.
"""

import math

import torch
from torch import Tensor

from errorbar.data.lazy import Data
from errorbar.data.packing import SITES

_PIXELS_FOR_A_ROW = 128
_FEWEST_TILES = 8
_MOST_NUMBERS = 2**26


def is_dense(out: Tensor) -> bool:
    return out.ndim >= 5


def has_pixels(y: Data) -> bool:
    """Whether targets with no axis of members are maps."""
    return y.ndim > 2


def pixels_in(y: Data) -> int:
    """Return how many pixels each example has, given maps with no axis of members."""
    return math.prod(y.shape[1 : -1 if y.is_floating_point() else None])


def output_rows(out: Tensor) -> Tensor:
    """Return `(member, pixel, output)`, in the order of examples, then rows, then columns."""
    return out.movedim(2, -1).flatten(1, -2) if is_dense(out) else out


def sites_of(x: Tensor) -> tuple[int, ...]:
    """Return the sides of the outputs for images, or for packed texts."""
    return tuple(x.shape[2:]) or (1, int(x[0, SITES]))


def as_maps(rows: Tensor, x: Tensor) -> Tensor:
    """Undo `output_rows`, for the pixels of the images `x`."""
    return rows.unflatten(1, (len(x), *sites_of(x))).movedim(-1, 2)


def target_rows(y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the targets of those rows, with zero where they are unknown, and the known ones."""
    y = y.flatten(1, -2 if y.is_floating_point() else -1)
    if y.ndim == 2:
        return y.long().clamp(min=0), y >= 0
    return y.nan_to_num(), ~y.isnan().any(-1)


def some_known(y: Tensor, most: int | None) -> tuple[Tensor, Tensor]:
    """Return the row numbers and targets of known pixels, given maps with no axis of members.

    The choice depends on the targets alone, so that networks are compared on the same pixels.
    """
    targets, known = (part[0] for part in target_rows(y[None]))
    rows = known.nonzero()[:, 0]
    if most is not None and len(rows) > most:
        generator = torch.Generator().manual_seed(len(rows) + int(targets[rows[:64]].sum() * 64))
        rows = rows[torch.randint(len(rows), (most,), generator=generator).to(rows.device)]
    return rows, targets[rows]


def at_rows(out: Tensor, rows: Tensor) -> Tensor:
    """Return `output_rows(out)[:, rows]` without making all of them."""
    pixels = out.shape[3:].numel()
    return out.flatten(3).movedim(2, -1)[:, rows // pixels, rows % pixels]


def known_rows(out: Tensor, y: Tensor, most: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the outputs and targets of known pixels, for targets that all members share.

    Outputs that are rows already come back as they are.
    """
    if not is_dense(out):
        return out, y
    rows, targets = some_known(y[0], most)
    return at_rows(out, rows), targets[None]


def affordable(rows: int, x: Data, y: Data) -> int:
    """Return how many examples to look at, where `rows` would be right for a table."""
    if has_pixels(y):
        rows = min(rows, max(rows * _PIXELS_FOR_A_ROW // pixels_in(y), _FEWEST_TILES))
    return min(rows, max(_MOST_NUMBERS // math.prod(x.shape[1:]), _FEWEST_TILES))
