"""CV+, which spends no examples on calibration."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, Floats, row_blocks
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State
from errorbar.calibrators.conformal.predictions import ConformalIntervals, ConformalSets
from errorbar.calibrators.conformal.ranks import FEW_ULPS, Ranks, rank
from errorbar.prediction import Categorical, Continuous, Mixture, Prediction


@CALIBRATORS.register
@final
class CVPlus(CalibrationMethod):
    """Intervals (Barber et al., 2021) or sets from the models of a cross-validation.

    Calibrate on the out-of-fold predictions, with `folds=` naming each example's fold. Apply it to
    a list with each fold's model's prediction, in the sorted order of the folds. The scores are
    those of "absolute" and "lac".
    """

    name = "cv_plus"
    kinds = ("numbers", "labels")
    needs = ("folds",)
    promises = True

    def fit(self, p: Any, y: Array, given: Given) -> State:
        numbers = isinstance(p, Continuous)
        scores = np.abs(y - p.mean) if numbers else -p._probs[np.arange(len(y)), y]
        return Ranks.of(scores, given.group, given.known_groups).save()

    def apply(self, state: State, p: Any, given: Given) -> Prediction:
        rule, members = _Rule(Ranks.load(state)), list[Any](given.members)
        if isinstance(p, Continuous):
            return ConformalIntervals(Mixture(members), rule, given)
        logits = np.stack([member._log_probs for member in members])
        average = Categorical.from_members(logits, classes=p._classes)
        return ConformalSets(average, rule, given, np.stack([m._probs for m in members], axis=1))


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    """Its cells are the folds."""

    ranks: Ranks
    guarantee = (
        "For exchangeable examples, coverage is on average at least 2 * level - 1, less a term "
        "below sqrt(2 / n). In practice it is near the level."
    )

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
        below = sum(fold.searchsorted(-p._extra[:, i]) for i, fold in enumerate(self._folds()))
        return np.less(below, self._rank(level, "The sets hold every label"))


def _means(p: Any) -> Floats:
    return np.column_stack([member.mean for member in p._unconformal._components])
