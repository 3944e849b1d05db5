"""Random numbers that belong to places in an image, so that tiles agree where they overlap."""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from errorbar._arrays import Array
from errorbar.nets.surgery.latent import Grid


def noise_field(seed: int, draws: int, channels: int, grid: Grid, corners: Array) -> Tensor:
    """Return standard normal numbers `(draw, tile, channel, row, column)`.

    Cells are independent, and each one's draws come one from each of equally likely strata.

    Args:
        corners: Shape `(tile, 2)`: each tile's first row and column in its image. Its cells take
            the numbers of the nearest cells of a grid over the whole image.
    """
    first = (corners + grid.cell // 2) // grid.cell if grid.cell else np.zeros_like(corners)
    rows = first[:, 0, None, None, None] + np.arange(grid.rows)[:, None]
    columns = first[:, 1, None, None, None] + np.arange(grid.columns)
    keys = np.array([seed], np.uint64)
    for part in (rows, columns, np.arange(channels)[:, None, None]):
        keys = _scrambled(keys + part.astype(np.uint64))
    keys = _scrambled(np.add.outer(np.arange(draws, dtype=np.uint64), keys))
    within = ((keys & np.uint64(0xFFFF)) + 0.5) / 0x10000
    return torch.from_numpy(special.ndtri((keys.argsort(0) + within) / draws)).float()


def _scrambled(keys: Array) -> Array:
    """The output function of SplitMix64 (Steele et al., 2014)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys ^ keys >> np.uint64(31)
