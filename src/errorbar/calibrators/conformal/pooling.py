"""A threshold for each class, and one for all those that are too rare to have their own."""

from dataclasses import dataclass, field
from typing import final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar._caching import cached_property
from errorbar.calibrators.conformal.ranks import Ranks, rows_needed

# In the state of a calibrator whose classes are pooled. Older files lack it.
POOLED = {"pooled": np.array([True])}
POOLING = (
    "Classes with too few calibration examples for the level (under 9 for 90%) are pooled, and "
    "covered together rather than each."
)


@final
@dataclass(frozen=True, eq=False)
class ClassRanks:
    """Scores whose cells are `group * classes + class`.

    Attributes:
        across_groups: A class is rare by its count in all groups together, as for folds.
    """

    ranks: Ranks
    classes: int
    across_groups: bool = False
    _last: dict[int, tuple[Ranks, Array]] = field(default_factory=dict)

    @cached_property
    def _cell(self) -> Array:
        return np.arange(len(self.ranks.starts) - 1).repeat(np.diff(self.ranks.starts))

    @cached_property
    def examples(self) -> Floats:
        """The effective number of examples of each class."""
        weights, label = self.ranks.weights / self.ranks.weights.max(), self._cell % self.classes
        total, squares = (np.bincount(label, weights**k, self.classes) for k in (1, 2))
        return total**2 / np.maximum(squares, 1e-300)

    def pools(self, level: float) -> tuple[Ranks, Array]:
        """Give each group `classes + 2` cells: each class, the rare ones, and all of them.

        Returns:
            Those ranks, and the cell that sets each threshold, with shape `(groups, classes)`.
        """
        needed, width = rows_needed(level), self.classes + 2
        if needed not in self._last:
            sizes = np.diff(self.ranks.starts).reshape(-1, self.classes)
            sizes = np.broadcast_to(sizes.sum(0), sizes.shape) if self.across_groups else sizes
            group, label = np.divmod(self._cell, self.classes)
            # The new example counts towards its own class. So a class with just enough examples
            # joins the pool too, or the pool would not be exchangeable with the new example.
            every, rare = np.arange(len(label)), np.flatnonzero(sizes[group, label] <= needed)
            rows = np.concatenate([every, rare, every])
            place = np.append(label, np.repeat([width - 2, width - 1], [len(rare), len(every)]))
            scores, weights = self.ranks.scores[rows], self.ranks.weights[rows]
            ranks = Ranks.of(scores, group[rows] * width + place, len(sizes) * width, weights)
            chosen = np.where(sizes < needed, self.classes, np.arange(self.classes))
            self._last.clear()
            self._last[needed] = ranks, chosen + width * np.arange(len(sizes))[:, None]
        return self._last[needed]

    def threshold(self, level: float, group: Array, weight: Floats) -> Floats:
        """Return shape `(n, classes)`. It is infinite only if a whole group has too few examples.

        A cell that is too small gives its largest score, or the threshold of all if that is higher.
        """
        ranks, cells = self.pools(level)
        distinct, position = np.unique(group + 1j * weight, return_inverse=True)
        group, weight = distinct.real.astype(np.intp), distinct.imag[:, None]
        cell = cells.take(group, axis=0, mode="clip")
        own, (start, end) = ranks.threshold(level, cell, weight), ranks.span(cell)
        shared = ranks.threshold(level, (group[:, None] + 1) * (self.classes + 2) - 1, weight)
        largest = np.where(end > start, ranks.scores[end - 1], -np.inf)
        short = (own == np.inf) | (shared == np.inf)
        return np.where(short, np.maximum(largest, shared), own)[position]
