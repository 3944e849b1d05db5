"""CV+, which spends no examples on calibration."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, Floats, row_blocks
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State
from errorbar.calibrators.conformal.pooling import POOLED, POOLING, ClassRanks
from errorbar.calibrators.conformal.predictions import ConformalIntervals, ConformalSets
from errorbar.calibrators.conformal.ranks import (
    FEW_ULPS,
    Ranks,
    probability_margin,
    rank,
    tie_margins,
)
from errorbar.prediction import Categorical, Continuous, Mixture, Prediction


@CALIBRATORS.register
@final
class CVPlus(CalibrationMethod):
    """Intervals (Barber et al., 2021) or sets from the models of a cross-validation.

    Calibrate on the out-of-fold predictions, with `folds=` naming each example's fold. Apply it to
    a list with each fold's model's prediction, in the sorted order of the folds. The scores are
    those of "absolute" and "lac".

    Args:
        by_class: For labels, as in `LAC`: cover each class, and always hold the likeliest label.
    """

    name = "cv_plus"
    kinds = ("numbers", "labels")
    needs = ("folds",)
    promises = True

    by_class: bool = True

    def fit(self, p: Any, y: Array, given: Given) -> State:
        numbers = isinstance(p, Continuous)
        scores = np.abs(y - p.mean) if numbers else -p._probs[np.arange(len(y)), y]
        scores += tie_margins(scores) if numbers else probability_margin(-scores)
        if numbers or not self.by_class:
            return Ranks.of(scores, given.group, given.known_groups).save()
        classes = len(p._classes)
        ranks = Ranks.of(scores, given.group * classes + y, given.known_groups * classes)
        return ranks.save() | POOLED

    def apply(self, state: State, p: Any, given: Given) -> Prediction:
        ranks, members = Ranks.load(state), list[Any](given.members)
        cells = (
            ClassRanks(ranks, len(p._classes), across_groups=True) if "pooled" in state else None
        )
        rule = _Rule(ranks, cells)
        if isinstance(p, Continuous):
            return ConformalIntervals(Mixture(members), rule, given)
        logits = np.stack([member._log_probs for member in members])
        average = Categorical.from_members(logits, classes=p._classes)
        return ConformalSets(average, rule, given, np.stack([m._probs for m in members], axis=1))


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    """The cells of `ranks` are the folds, or else the `classes` of each fold."""

    ranks: Ranks
    classes: ClassRanks | None

    @property
    def guarantee(self) -> str:
        where, less = "", "a term below sqrt(2 / n)"
        if self.classes:
            where, less = " within each class", "2 * folds / n, for a class or pool of n examples"
        return (
            f"For exchangeable examples, coverage{where} is on average at least 2 * level - 1, "
            f"less {less}. In practice it is near the level." + f" {POOLING}" * bool(self.classes)
        )

    @property
    def class_examples(self) -> Floats | None:
        return self.classes.examples if self.classes else None

    @property
    def examples(self) -> float:
        return len(self.ranks.scores)

    def _folds(self) -> list[Floats]:
        return np.split(self.ranks.scores, self.ranks.starts[1:-1])

    def _rank(self, level: float, result: str) -> int:
        n = len(self.ranks.scores)
        if rank(n, level) > n:
            pooled = Ranks.of(self.ranks.scores, np.zeros(n, dtype=int), 1)
            pooled.warn_if_short(level, level, np.zeros(1, dtype=int), None, result)
        return rank(n, level)

    def interval(self, p: ConformalIntervals, level: float) -> Floats:
        k, scores = self._rank(level, "The interval is infinite"), self.ranks.scores
        ends = np.repeat([[-np.inf], [np.inf]], len(p), axis=1)
        if k > len(scores):
            return ends
        # Only this many of each fold's largest scores can reach the k-th place.
        beyond = len(scores) - k + 1
        tops = [fold[-beyond:] for fold in self._folds()]
        means, sizes, top = _means(p), list(map(len, tops)), np.concatenate(tops)
        for rows in row_blocks(len(p), len(top)):
            for side, sign in enumerate((-1, 1)):
                reach = np.repeat(sign * means[rows], sizes, axis=1) + top
                ends[side, rows] = sign * np.partition(reach, -beyond, axis=1)[:, -beyond]
        # m + (y - m) can fall short of y, unless m is 0.
        largest = np.abs(means).max(1)
        return ends + np.array([[-FEW_ULPS], [FEW_ULPS]]) * (np.abs(ends) + largest) * (largest > 0)

    def level_to_hold(self, p: ConformalIntervals, y: Floats) -> Floats:
        pairs = list(zip(self._folds(), y - _means(p).T, strict=True))
        below = [sum(fold.searchsorted(sign * error) for fold, error in pairs) for sign in (-1, 1)]
        return np.max(below, axis=0) / (len(self.ranks.scores) + 1)

    def sets(self, p: ConformalSets, level: float) -> Array:
        k = self._rank(level, "The sets hold every label")
        if not self.classes:
            below = sum(fold.searchsorted(-p._extra[:, i]) for i, fold in enumerate(self._folds()))
            return np.less(below, k)
        ranks, cells = self.classes.pools(level)
        sizes = np.diff(ranks.starts)
        # Complex numbers are ordered by their real part first, so one search serves all cells.
        keys = np.arange(len(sizes)).repeat(sizes) + 1j * ranks.scores

        def count_below(cell: Array) -> Array:
            found = keys.searchsorted(cell - 1j * p._extra)
            return (found - ranks.starts[cell]).sum(1)

        n = sizes[cells].sum(0)
        own = np.array([rank(size, level) for size in n.tolist()])
        result = count_below(cells) < np.minimum(own, n)
        if (own > n).any():
            shared = np.arange(1, len(cells) + 1)[:, None] * (self.classes.classes + 2) - 1
            result |= (own > n) & (count_below(shared) < k)
        result[np.arange(len(p)), p._held.argmax(1)] = True
        return result


def _means(p: Any) -> Floats:
    return np.column_stack([member.mean for member in p._unconformal._components])
