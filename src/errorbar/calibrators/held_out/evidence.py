"""Held-out predictions, and how much they can tell."""

from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._caching import cached_property
from errorbar.metrics.units import Sampling
from errorbar.prediction.draws import Draws, NumberDraws, held_out_loss

LEVEL = 0.9
# With many targets or members, each target is fitted on fewer rows.
_MOST_VALUES, _MOST_DRAWS, _FEWEST_ROWS = 60_000, 500_000, 500
_MOST_FOR_A_UNIT = 10  # A few units cannot show how alike their rows are.


@final
@dataclass(frozen=True)
class HeldOut:
    """The draws for some rows, from members that did not train on them.

    Attributes:
        y: Encoded targets `(example, target)`, or class numbers `(example,)`. An inexact target
            has three columns, as in `NumberDraws`.
        units: A number that rows share if they are not independent.
        members: The size of the whole ensemble, if these are only some of it.
        floor: The smallest scale of each numeric target.
        reused: These few rows also chose the weights, which flatters them. They then count half.
        weights: How much each row counts, if not all alike.
    """

    draws: Any
    y: Floats
    units: Array | None = None
    members: int | None = None
    floor: Any = 0.0
    reused: bool = False
    weights: Floats | None = None

    @cached_property
    def targets(self) -> int:
        return int(self.draws.at(slice(1)).centres.shape[-1])

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))

    def of_target(self, target: int) -> Self:
        one = replace(
            self,
            draws=self.draws.of_target(target),
            y=self.y[:, target :: self.targets],
            floor=np.broadcast_to(self.floor, self.targets)[target],
        )
        most = min(_MOST_VALUES // self.targets, _MOST_DRAWS // len(one.draws.centres))
        rows = slice(max(most, _FEWEST_ROWS))
        units, weights = (a if a is None else a[rows] for a in (self.units, self.weights))
        return replace(one, draws=one.draws.at(rows), y=one.y[rows], units=units, weights=weights)

    @property
    def efficiency(self) -> float:
        """The share of their number that unequally weighted rows are worth (Kish, 1965)."""
        return 1.0 if self.weights is None else self.weights.mean() / self.mean(self.weights)

    def size(self, draws: Draws) -> float:
        """Return how many independent rows would say as much about the spread of `draws`."""
        return self.efficiency * self._independent(draws)

    def _independent(self, draws: Draws) -> float:
        if self.units is None:
            return len(self.y)
        losses = held_out_loss(draws, self.y)
        losses = losses.clip(*np.quantile(losses[np.isfinite(losses)], [0.01, 0.99]))
        sampling = Sampling(len(losses), np.unique(self.units, return_inverse=True)[1])
        most = min(len(losses), _MOST_FOR_A_UNIT * len(sampling))
        if len(sampling) < 3:
            return most
        ratio = sampling.standard_error(losses) / (losses.std() / len(losses) ** 0.5 or 1)
        return float(np.clip(len(losses) / max(ratio, 1) ** 2, len(sampling), most))

    def allowance(self, size: float) -> float:
        """Return the factor by which intervals must widen if their scale rests on so few rows."""
        return float(student_ratio(max(size / 2 if self.reused else size, 2)))


def student_ratio(df: Any) -> Any:
    """Return how much wider an interval of Student's distribution is than the normal one."""
    return special.stdtrit(df, (1 + LEVEL) / 2) / special.ndtri((1 + LEVEL) / 2)


def coverage(draws: Draws, y: Floats, weights: Floats | None = None) -> float:
    """Return the share of `y` within the central intervals. One on an atom counts in part."""
    if isinstance(draws, NumberDraws):
        low, high = draws.cdf_bounds(y)
    else:
        law: Any = draws.combined()  # type: ignore[union-attr]
        if law._obstacle("cdf"):
            lower, upper = law.interval(
                min(LEVEL, 2 * min(law._levels[-1], 1 - law._levels[0]) - 1)
            )
            return float(np.average(((lower <= y) & (y <= upper)).mean(1), weights=weights))
        low, high = law._blockwise(type(law)._pit, y, lead=(2,))
    ends = np.array([1 - LEVEL, 1 + LEVEL])[:, None, None] / 2
    below, reached = np.clip((ends - low) / np.maximum(high - low, 1e-12), 0, 1)
    return float(np.average((reached - below).mean(1), weights=weights))
