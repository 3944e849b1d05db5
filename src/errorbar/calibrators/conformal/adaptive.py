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
from errorbar.calibrators.conformal.predictions import ConformalIntervals, ConformalSets
from errorbar.calibrators.conformal.ranks import Ranks, rank
from errorbar.calibrators.conformal.sets import LAC, SplitSets
from errorbar.prediction import Continuous, Prediction, UnanswerableError


@CALIBRATORS.register
@final
class Adaptive(CalibrationMethod):
    """Raise the level after each miss, and lower it after each hit (Gibbs and Candes, 2021).

    Apply it to all the examples since calibration, in order, with `y=` their outcomes and NaN for
    those not yet known. Each interval depends only on the outcomes before it.

    Args:
        base: The split conformal method whose score is used.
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
        plain = not (getattr(base, "two_tailed", False) or getattr(base, "by_class", False))
        if not (isinstance(base, SplitIntervals | SplitSets) and plain):
            raise InputError(
                "base must be a split conformal method with one threshold, such as cqr."
            )
        # Its bound needs sets that can shrink to nothing when too many outcomes are covered.
        for name in ("never_empty", "include_crossing"):
            if getattr(base, name, False):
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
            rule = _Rule(base, Ranks.load(state, "0.").scores, later, self.step)
            return ConformalIntervals(p, rule, given, position)
        luck = base.luck(p, given)
        later = np.where(given.known, base.scores(p, given.y, luck), np.nan)
        rule = _Rule(base, Ranks.load(state).scores, later, self.step)
        return ConformalSets(p, rule, given, luck, position)


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    """It holds the whole sequence, so that a slice of a prediction keeps its history."""

    base: Any
    calibration: Floats
    later: Floats
    step: float
    _last: dict[float, Floats] = field(default_factory=dict)

    examples = math.inf

    @property
    def guarantee(self) -> str:
        return (
            "Over any T steps, coverage differs from the level by at most "
            f"{(1 + self.step) / self.step:g} / T. No single step has a guarantee."
        )

    def _thresholds(self, level: float) -> Floats:
        if level not in self._last:
            scores, now, found = [-math.inf, *self.calibration.tolist(), math.inf], level, []
            for score in self.later.tolist():
                # Beyond 0 and 1 the level still counts, for clipping it would void the bound.
                found.append(scores[min(max(rank(len(scores) - 2, now), 0), len(scores) - 1)])
                if not math.isnan(score):
                    now += self.step * (level - (score <= found[-1]))
            self._last.clear()
            self._last[level] = np.array(found)
        return self._last[level]

    def interval(self, p: ConformalIntervals, level: float) -> Floats:
        return self.base.interval(p._unconformal, np.tile(self._thresholds(level)[p._cell], (2, 1)))

    def level_to_hold(self, p: ConformalIntervals, y: Floats) -> Floats:
        raise UnanswerableError("Adaptive intervals of different levels are not nested.")

    def sets(self, p: ConformalSets, level: float) -> Array:
        thresholds = self._thresholds(level)[p._cell, None]
        return self.base.sets(p, thresholds.__getitem__)
