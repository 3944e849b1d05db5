"""Split conformal intervals."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy import special

from errorbar._arrays import Array, Floats, effective_size
from errorbar._errors import InputError
from errorbar.calibrators.base import CALIBRATORS, Given, State, spread_of
from errorbar.calibrators.conformal.predictions import ConformalIntervals
from errorbar.calibrators.conformal.ranks import FEW_ULPS, Ranks, Split, guarantee, tie_margins
from errorbar.prediction import Continuous, Quantiles, centre_of
from errorbar.prediction.bounded import Bounded


class SplitIntervals(Split):
    """A score for how far y lies below, and how far above, what was predicted.

    Args:
        two_tailed: Calibrate the two sides apart, so that each misses equally often. It needs
            twice the examples.
    """

    kinds: ClassVar[tuple[str, ...]] = ("numbers",)
    precision: ClassVar[float] = 0.0  # The relative error of `ends`, apart from rounding.

    two_tailed: bool = False

    @abstractmethod
    def scores(self, p: Continuous, y: Floats) -> Floats:
        """Return shape `(2, n)`: how badly `y` fits on the low side and on the high side."""

    @abstractmethod
    def ends(self, p: Continuous, scores: Floats) -> Floats:
        """Return the values that have these finite scores, also of shape `(2, n)`."""

    def interval(self, p: Continuous, thresholds: Floats) -> Floats:
        """Like `ends`, but a threshold of infinity takes all values, and its negative none."""
        ends = self.ends(p, np.where(np.isinf(thresholds), 0, thresholds))
        # m + (y - m) can fall short of y. With tied data that would shut out many true values, so
        # an end moves outwards unless the very next number already scores too high.
        finite, start = np.nan_to_num(
            [ends, self.ends(p, np.zeros(ends.shape))], posinf=0, neginf=0
        )
        beyond = np.nextafter(finite, _SIDES * np.inf)
        short = np.array([self.scores(p, y)[side] for side, y in enumerate(beyond)]) <= thresholds
        slack = FEW_ULPS * (np.abs(finite) + np.abs(start)) + self.precision * np.abs(
            finite - start
        )
        ends = ends + _SIDES * slack * short
        ends = np.where(thresholds == np.inf, [[-np.inf], [np.inf]], ends)
        ends[0] = np.where(thresholds[0] == -np.inf, np.nextafter(ends[1], np.inf), ends[0])
        return ends

    def fit(self, p: Continuous, y: Array, given: Given) -> State:
        scores, state = self.scores(p, y), State()
        for side, values in enumerate(scores if self.two_tailed else [scores.max(0)]):
            raised = values + tie_margins(values)
            ranks = Ranks.of(raised, given.group, given.known_groups, given.weights)
            state |= ranks.save(f"{side}.")
        return state

    def apply(self, state: State, p: Continuous, given: Given) -> Continuous:
        self.scores(p, np.zeros(len(p)))  # Fail now if this kind of prediction will not do.
        sides = [Ranks.load(state, f"{side}.") for side in range(1 + self.two_tailed)]
        return ConformalIntervals(p, _Rule(self, sides, given.labels, guarantee(given)), given)


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    method: SplitIntervals
    sides: list[Ranks]
    groups: tuple[object, ...]
    guarantee: str

    @property
    def examples(self) -> float:
        return effective_size(self.sides[0].weights)

    def interval(self, p: ConformalIntervals, level: float) -> Floats:
        each = level if len(self.sides) == 1 else (1 + level) / 2
        thresholds = np.array([side.threshold(each, p._cell, p._weight) for side in self.sides])
        names = self.groups.__getitem__ if self.groups else None
        infinite = p._cell[(thresholds == np.inf).any(0)]
        self.sides[0].warn_if_short(each, level, infinite, names, "The interval is infinite")
        return self.method.interval(p._unconformal, np.broadcast_to(thresholds, (2, len(p))))

    def level_to_hold(self, p: ConformalIntervals, y: Floats) -> Floats:
        scores = self.method.scores(p._unconformal, y)
        if len(self.sides) == 1:
            return self.sides[0].share_below(scores.max(0), p._cell, p._weight)
        pairs = zip(self.sides, scores, strict=True)
        shares = [side.share_below(values, p._cell, p._weight) for side, values in pairs]
        return np.maximum(2 * np.max(shares, axis=0) - 1, 0)


_SIDES = np.array([[-1.0], [1.0]])


@CALIBRATORS.register
@final
class Absolute(SplitIntervals):
    """The same width everywhere, from absolute errors (Papadopoulos et al., 2002).

    It is what the name "conformal" gives for numbers, and works with a bare point prediction.
    """

    name = "absolute"

    def scores(self, p: Continuous, y: Floats) -> Floats:
        return _SIDES * (y - centre_of(p))

    def ends(self, p: Continuous, scores: Floats) -> Floats:
        return centre_of(p) + _SIDES * scores


@CALIBRATORS.register
@final
class Normalised(SplitIntervals):
    """Widths in proportion to the predicted std (Papadopoulos et al., 2008).

    Args:
        floor: Added to every std, so that none is 0.
    """

    name = "normalised"

    floor: NonNegativeFloat = 0.0

    def scores(self, p: Continuous, y: Floats) -> Floats:
        return _SIDES * (y - p.mean) / (spread_of(p, self.floor) + self.floor)

    def ends(self, p: Continuous, scores: Floats) -> Floats:
        return p.mean + _SIDES * scores * (spread_of(p, self.floor) + self.floor)


@CALIBRATORS.register
@final
class CQR(SplitIntervals):
    """Move both ends of a predicted interval out, or in, by one amount (Romano et al., 2019).

    Args:
        start: The level of that interval. By default 0.9, or the outermost of some `Quantiles`.
            The result is valid at every level, and sharpest near this one.
    """

    name = "cqr"

    start: float | None = Field(default=None, gt=0, lt=1)

    def scores(self, p: Continuous, y: Floats) -> Floats:
        return _SIDES * (y - self._interval(p))

    def ends(self, p: Continuous, scores: Floats) -> Floats:
        return self._interval(p) + _SIDES * scores

    def _interval(self, p: Continuous) -> Floats:
        if self.start is None and isinstance(p, Quantiles):
            p._require("interval")
            return p._values[:, [0, -1]].T
        if isinstance(p, Bounded):  # Whole ends would give tied scores, which cover too much.
            p = p._with(_step=0 * p._step)
        return np.array(p.interval(self.start or 0.9))


@CALIBRATORS.register
@final
class DCP(SplitIntervals):
    """Intervals between two quantiles, whose levels are calibrated (Chernozhukov et al., 2021).

    Args:
        shortest_at: Centre each interval on the shortest one of this level, in place of the
            median. That suits skewed predictions. The result is valid at every level.
    """

    name = "dcp"
    precision = 1e-10

    shortest_at: float | None = Field(default=None, gt=0, lt=1)

    def scores(self, p: Continuous, y: Floats) -> Floats:
        p._require("cdf")
        if p._obstacle("log_prob"):
            raise InputError("dcp needs a prediction with a density. Use cqr or normalised.")
        # z-scores keep their order in the tails, where the CDF rounds to 1.
        measure = type(p)._cdf if self.shortest_at else type(p)._normal_score
        high = p._blockwise(measure, y)
        low = p._blockwise(measure, np.nextafter(y, -np.inf)) if p._has_atoms else high
        return _SIDES * (np.stack([high, low]) - self._centre(p))

    def ends(self, p: Continuous, scores: Floats) -> Floats:
        z = self._centre(p) + _SIDES * scores
        z = special.ndtri(z.clip(0, 1)) if self.shortest_at else z
        finite = np.where(np.isinf(z), 0, z)
        ends = np.array([p._blockwise(type(p)._at_normal_score, side) for side in finite])
        return np.where(np.isinf(z), z, ends)

    def _centre(self, p: Continuous) -> Floats | float:
        if self.shortest_at is None:
            return 0.0
        starts = (1 - self.shortest_at) * np.linspace(0.025, 0.975, 19)
        widths = p.quantile(starts + self.shortest_at) - p.quantile(starts)
        return starts[widths.argmin(0)] + self.shortest_at / 2
