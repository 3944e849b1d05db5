"""Gather the draws of one network's latent into a mixture of a few components for each pixel."""

from typing import final

import numpy as np
import torch
from torch import Tensor

from errorbar.prediction.draws import NumberDraws

MOST_MODES = 4


@final
class Modes:
    """Keeps the exact mean and variance, and modes that are far apart stay apart.

    Whenever a pixel has a component too many, the two neighbours whose merging loses least become
    one (Runnalls, 2007).

    Attributes:
        count: The draws so far.
    """

    def __init__(self) -> None:
        self.count = 0
        self._parts = torch.empty(0)  # Counts, means and variances: (3, pixel, target, component).
        self._df: np.ndarray | None = None

    def add(self, draw: NumberDraws) -> None:
        """Take one member with one component."""
        self.count, self._df = self.count + 1, draw.df
        variance = self._tails() * draw.scale[0] ** 2
        new = torch.from_numpy(np.stack([np.ones_like(variance), draw.loc[0], variance]))
        parts = torch.cat([self._parts, new], dim=-1) if self.count > 1 else new
        self._parts = _one_fewer(parts) if self.count > MOST_MODES else parts

    def result(self) -> NumberDraws:
        counts, means, variances = self._parts.numpy()[:, None]
        return NumberDraws(means, np.sqrt(variances / self._tails()), counts / self.count, self._df)

    def _tails(self) -> np.ndarray | float:
        """Return the variance at a scale of 1."""
        return 1.0 if self._df is None else (self._df / (self._df - 2)).T


def _one_fewer(parts: Tensor) -> Tensor:
    parts = parts.gather(-1, parts[1].argsort(dim=-1, stable=True).expand_as(parts))
    left, right = parts[..., :-1], parts[..., 1:]
    count = left[0] + right[0]
    share, gap = right[0] / count, right[1] - left[1]
    variance = left[2].lerp(right[2], share) + share * (1 - share) * gap**2
    own = parts[0] * parts[2].log()
    first = (count * variance.log() - own[..., :-1] - own[..., 1:]).argmin(-1, keepdim=True)
    merged, place = torch.stack([count, left[1] + share * gap, variance]), torch.arange(MOST_MODES)
    return torch.where(place < first, left, torch.where(place == first, merged, right))
