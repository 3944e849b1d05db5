"""Calibration scores in order, and the thresholds that they give."""

import math
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np

from errorbar._arrays import Array, Floats, effective_size
from errorbar._caching import cached_property
from errorbar._errors import count, listing, warn
from errorbar.calibrators.base import CalibrationMethod, Given, State

# A product this close above a whole number is that number: 150 * 0.82 is 123.00000000000001.
ROUNDING = 1 - 1e-12
# A network's logits move by less with the size of its batch. A row that equals some of calibration
# may sit on a threshold, and that must not shut it out, with all its like.
TIE = 1e-5


# Times the size of the numbers involved, this exceeds the rounding error of an interval's end.
FEW_ULPS = 8 * np.finfo(np.float64).eps


def probability_margin(probability: Floats) -> Floats:
    """Return how far it moves when its logit moves by `TIE`."""
    inside = probability.clip(0, 1)
    return TIE * inside * (1 - inside)


def tie_margins(errors: Floats) -> Floats:
    """Return more than a network's rounding moves each error, or 0 if no other error equals it.

    A network rounds in the units of its target, whose spread may be far above the errors.
    """
    _, which, counts = np.unique(errors, return_inverse=True, return_counts=True)
    size = np.nan_to_num(np.abs(errors), posinf=0)
    return 10 * TIE * (size + np.median(size)) * (counts[which] > 1)


def rank(n: int, level: float) -> int:
    """Return k such that a new score is at most the k-th of n with probability >= `level`."""
    return math.ceil((n + 1) * level * ROUNDING)


def rows_needed(level: float) -> int:
    """Return the least n with `rank(n, level) <= n`."""
    n = max(math.floor(level / (1 - level)) - 1, 1)
    while rank(n, level) > n:
        n += 1
    return n


@final
@dataclass(frozen=True, eq=False)
class Ranks:
    """Scores sorted by cell and then by size. A cell is a group, a class, or a pair of them.

    Attributes:
        starts: Where each cell begins, and then where the last ends.
        weights: In the order of `scores`.
    """

    scores: Floats
    starts: Array
    weights: Floats

    @classmethod
    def of(cls, scores: Floats, cell: Array, cells: int, weights: Floats | None = None) -> Self:
        order = np.lexsort((scores, cell)) if cells > 1 else np.argsort(scores)
        starts = np.append(0, np.bincount(cell, minlength=cells).cumsum())
        return cls(
            scores[order], starts, np.ones(len(order)) if weights is None else weights[order]
        )

    def save(self, prefix: str = "") -> State:
        return {prefix + name: getattr(self, name) for name in ("scores", "starts", "weights")}

    @classmethod
    def load(cls, state: State, prefix: str = "") -> Self:
        return cls(*(state[prefix + name] for name in ("scores", "starts", "weights")))

    @cached_property
    def _unit(self) -> float:
        """In this unit equal weights are exactly 1, and so give exactly the unweighted ranks."""
        return self.weights.max() or 1.0

    @cached_property
    def _mass(self) -> Floats:
        return np.append(0, np.cumsum(self.weights / self._unit))

    def span(self, cell: Array) -> tuple[Array, Array]:
        """Return where each cell starts and ends. One that calibration lacked is empty."""
        return self.starts.take(cell, mode="clip"), self.starts.take(cell + 1, mode="clip")

    def threshold(self, level: float, cell: Array, weight: Floats) -> Floats:
        """Return the score that a new one stays at or below; infinite if none can promise that.

        Args:
            weight: That of the new example, which counts as an infinite score.
        """
        start, end = self.span(cell)
        total = self._mass[end] - self._mass[start] + weight / self._unit
        reached = self._mass.searchsorted(self._mass[start] + level * total * ROUNDING)
        position = np.maximum(reached - 1, start)
        return np.where(position < end, self.scores.take(position, mode="clip"), np.inf)

    def share_below(self, scores: Floats, cell: Array, weight: Floats) -> Floats:
        """Return the level above which the threshold reaches each of `scores`."""
        (start, end), position = self.span(cell), np.empty(len(scores), dtype=np.intp)
        for one in np.unique(cell):
            rows, (first, last) = cell == one, self.span(one)
            position[rows] = first + self.scores[first:last].searchsorted(scores[rows])
        total = self._mass[end] - self._mass[start] + weight / self._unit
        return (self._mass[position] - self._mass[start]) / np.maximum(total, 1e-300)

    def warn_if_short(
        self, level: float, shown: float, cell: Array, names: Any, result: str
    ) -> None:
        """Say which of the cells `cell`, whose thresholds are infinite, lack how many examples.

        Args:
            shown: The level that the user asked for, which two tails share between them.
            names: Gives a cell's name. None if there is only one.
        """
        if not cell.size:
            return
        cells, needed = np.unique(cell), rows_needed(level)
        sizes = np.subtract(*self.span(cells)[::-1])
        short = sizes < needed
        need = f"Level {shown:g} needs at least {count(needed, 'calibration example')}"
        if not short.any():
            warn(
                f"{result} for {count(cell.size, 'example')} whose weight is too large beside "
                "those in calibration. Add calibration examples like them, or lower the level."
            )
        elif names is None:
            warn(f"{need}, but there are {sizes[0]}. {result}. Add more, or lower the level.")
        else:
            which = listing(
                f"{names(c)} ({n})" for c, n in zip(cells[short], sizes[short], strict=True)
            )
            warn(f"{need} in each group, but these have fewer: {which}. {result} for them.")


class Split(CalibrationMethod):
    """A method whose state is the `Ranks` of the calibration examples, for one or two tails."""

    takes = ("groups", "weights")
    promises = True

    def parameters(self, state: State) -> dict[str, float]:
        weights = state["weights" if "weights" in state else "0.weights"]
        return {"effective_size": effective_size(weights)}


def guarantee(given: Given, *, by_class: bool = False) -> str:
    within = [word for word, used in (("group", given.labels), ("class", by_class)) if used]
    where = f"within each {' and '.join(within)}" if within else "over examples"
    condition = "new examples are exchangeable with those of calibration"
    if given.weights is not None:
        condition = "the weights are the true density ratio and y given x has not changed"
    return f"Coverage is at least the level, on average {where}, if {condition}."
