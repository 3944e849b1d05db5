"""The share of an image's pixels that each threshold would miss, added up over images."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar._errors import warn
from errorbar.calibrators.base import State
from errorbar.calibrators.conformal.risk import examples_needed, is_safe

# Fixed before any data are seen, with steps of 0.3%. Scores are never negative.
_GRID = np.concatenate([[0], np.exp2(np.arange(-60 * 256, 40 * 256) / 256), [np.inf]])


@final
@dataclass
class Misses:
    """A loss curve in the making. Scores round up to the grid, so losses on it are exact."""

    images: int = 0
    _mass: Floats = field(default_factory=lambda: np.zeros(len(_GRID)))

    def add(self, scores: Array) -> None:
        """Add one image. If it has no pixel that could be missed, it does not count."""
        if len(scores):
            np.add.at(self._mass, _GRID.searchsorted(np.sort(scores)), 1 / len(scores))
            self.images += 1

    def save(self, prefix: str) -> State:
        used = np.union1d(np.flatnonzero(self._mass), [0, len(_GRID) - 1])
        beyond = np.append(self._mass[used][:0:-1].cumsum()[::-1], 0)
        found = {"thresholds": _GRID[used], "losses": beyond, "images": np.array(self.images)}
        return {prefix + name: array for name, array in found.items()}


@final
@dataclass(frozen=True, eq=False)
class RiskCurve:
    """The calibration images' summed loss, at increasing thresholds of which the last is infinite.

    Attributes:
        confidence: None holds the risk on average over calibration sets.
        noun: What counts, such as "images with foreground", and `where` in which group.
    """

    thresholds: Floats
    losses: Floats
    images: int
    confidence: float | None
    noun: str
    where: str

    def threshold(self, level: float, trivial: str, remedy: str) -> float:
        """Return the least threshold that holds the risk at `1 - level`.

        Args:
            trivial: What an infinite threshold leads to, for the warning.
            remedy: What to say if there are enough images, but no threshold reaches their pixels.
        """
        first = bisect_left(self.losses, True, key=lambda loss: self._holds(loss, level))
        if first == len(self.losses):
            needed = examples_needed(1 - level, self.confidence)
            warn(
                f"Level {level:g} needs at least {needed:,} calibration {self.noun}, "
                f"but there are {self.images}{self.where}. {trivial}. Add more, or lower the level."
            )
        elif first == len(self.losses) - 1:
            warn(f"{trivial} at level {level:g}{self.where}, since {remedy}")
        return float(self.thresholds[min(first, len(self.losses) - 1)])

    def best_effort(self, level: float) -> float:
        """Like `threshold`, but with too few images, hold the risk on those that there are."""
        first = bisect_left(self.losses, True, key=lambda loss: self._holds(loss, level))
        if first == len(self.losses):
            first = bisect_left(self.losses, True, key=lambda x: x <= (1 - level) * self.images)
        return float(self.thresholds[first])

    def _holds(self, loss: float, level: float) -> bool:
        return self.images > 0 and is_safe(loss, self.images, 1 - level, self.confidence)

    def level_to_hold(self, scores: Floats) -> Floats:
        """Return the level above which risk control on average takes in each of `scores`."""
        below = self.thresholds.searchsorted(scores) - 1
        return np.where(below < 0, 0, (self.images - self.losses[below]) / (self.images + 1))
