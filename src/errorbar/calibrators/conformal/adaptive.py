"""Adaptive conformal inference, for examples that arrive in order and may drift."""

import math
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np
from pydantic import Field, field_validator

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State
from errorbar.calibrators.conformal.intervals import Absolute, SplitIntervals
from errorbar.calibrators.conformal.pooling import POOLING, ClassRanks
from errorbar.calibrators.conformal.predictions import ConformalIntervals, ConformalSets
from errorbar.calibrators.conformal.ranks import Ranks, rank
from errorbar.calibrators.conformal.sets import LAC, SplitSets
from errorbar.prediction import Continuous, Prediction, UnanswerableError


@CALIBRATORS.register
@final
class Adaptive(CalibrationMethod):
    """Raise the level after each miss, and lower it after each hit (Gibbs and Candes, 2021).

    Apply it to all the examples since calibration, in order, with `y=` their outcomes and NaN for
    those not yet known. Each interval depends only on the outcomes before it. It suits a
    study of the past. For a model in use, or for finite intervals, see `Tracker`.

    Args:
        base: The split conformal method whose score is used. If it is by class, as it is for labels
            by default, each class has a level of its own.
        step: How fast it adapts.
    """

    name = "adaptive"
    kinds = ("numbers", "labels")
    needs = ("y",)

    base: Any = None
    step: float = Field(default=0.005, gt=0, le=1)

    @field_validator("base", mode="before")
    @classmethod
    def _as_spec(cls, value: Any) -> dict[str, Any] | None:
        if value is None or value == "conformal":
            return None
        base = CALIBRATORS.resolve(value)
        if not isinstance(base, SplitIntervals | SplitSets) or getattr(base, "two_tailed", False):
            raise InputError("base must be a split conformal method with one tail, such as cqr.")
        # A bound from above needs sets that can shrink to nothing when too many are covered.
        for name in ("never_empty", "include_crossing"):
            if getattr(base, name, False) and not getattr(base, "by_class", False):
                raise InputError(f"adaptive cannot keep its bound with {name}. Leave that out.")
        return base.spec()

    def _base_for(self, p: Prediction) -> Any:
        default = Absolute() if isinstance(p, Continuous) else LAC()
        base = default if self.base is None else CALIBRATORS.resolve(self.base)
        if base.kinds != default.kinds:
            raise InputError(f"The base {base.name} is for {base.kinds[0]}. Choose another.")
        return base

    def fit(self, p: Any, y: Array, given: Given) -> State:
        return self._base_for(p).fit(p, y, given)

    def apply(self, state: State, p: Any, given: Given) -> Prediction:
        assert given.y is not None
        assert given.known is not None
        base, position = self._base_for(p), np.arange(len(p))
        if isinstance(p, Continuous):
            later = np.where(given.known, base.scores(p, given.y).max(0), np.nan)
            rule = _Rule(base, Ranks.load(state, "0."), None, later, 0 * position, self.step)
            return ConformalIntervals(p, rule, given, position)
        uniforms = base.uniforms(state, p, given)
        later = np.where(given.known, base.scores(p, given.y, uniforms), np.nan)
        ranks = Ranks.load(state)
        classes = ClassRanks(ranks, len(p._classes)) if "pooled" in state else None
        rule = _Rule(base, ranks, classes, later, given.y if classes else 0 * position, self.step)
        return ConformalSets(p, rule, given, uniforms, position)


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    """It holds the whole sequence, so that a slice of a prediction keeps its history.

    Attributes:
        later: The score of each outcome, and `labels` its class, or 0 if there are no `classes`.
    """

    base: Any
    ranks: Ranks
    classes: ClassRanks | None
    later: Floats
    labels: Array
    step: float
    _last: dict[float, tuple[Floats, Array]] = field(default_factory=dict)

    examples = math.inf

    @property
    def class_examples(self) -> Floats | None:
        return self.classes.examples if self.classes else None

    @property
    def guarantee(self) -> str:
        claim = "Over any T steps, coverage differs from"
        if self.classes:
            claim = "Over any T examples in a row of one class, its coverage falls short of"
        return (
            f"{claim} the level by at most {(1 + self.step) / self.step:g} / T. "
            "No single step has a guarantee." + f" {POOLING}" * bool(self.classes)
        )

    def _thresholds(self, level: float, steps: Array) -> Floats:
        """Return shape `(len(steps), classes)`, or one column if there are no classes."""
        if level not in self._last:
            self._last.clear()
            self._last[level] = self._track(level)
        found, column = self._last[level]
        return found[steps][:, column]

    def _track(self, level: float) -> tuple[Floats, Array]:
        """Return the threshold of each cell at each step, and the cell of each class."""
        ranks, cells = self.classes.pools(level) if self.classes else (self.ranks, np.zeros(1, int))
        used, column = np.unique(cells.ravel(), return_inverse=True)
        each = [
            [-math.inf, *x.tolist(), math.inf] for x in np.split(ranks.scores, ranks.starts[1:-1])
        ]

        def pick(scores: list[float], now: float) -> float:
            # Beyond 0 and 1 the level still counts, for clipping it would void the bound.
            return scores[min(max(rank(len(scores) - 2, now), 0), len(scores) - 1)]

        def threshold(scores: list[float], now: float) -> float:
            own = pick(scores, now)
            return own if own < math.inf else max(scores[-2], pick(each[-1], now))

        levels, found = [level] * len(used), np.empty((len(self.later), len(used)))
        current = np.array([threshold(each[cell], level) for cell in used])
        outcomes = zip(self.later.tolist(), column[self.labels].tolist(), strict=True)
        for position, (score, k) in enumerate(outcomes):
            found[position] = current
            if not math.isnan(score):
                levels[k] += self.step * (level - (score <= current.item(k)))
                current[k] = threshold(each[used[k]], levels[k])
        return found, column

    def interval(self, p: ConformalIntervals, level: float) -> Floats:
        thresholds = np.tile(self._thresholds(level, p._cell).T, (2, 1))
        return self.base.interval(p._unconformal, thresholds)

    def level_to_hold(self, p: ConformalIntervals, y: Floats) -> Floats:
        raise UnanswerableError("Adaptive intervals of different levels are not nested.")

    def sets(self, p: ConformalSets, level: float) -> Array:
        pooled = self.classes is not None
        return self.base.sets(p, lambda rows: self._thresholds(level, p._cell[rows]), pooled=pooled)
