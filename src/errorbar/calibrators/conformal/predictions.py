"""Predictions whose intervals or sets come from a conformal rule. All else is the base's."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol, Self, final

import numpy as np

from errorbar._arrays import Array, Floats, Shape, check_level, compact
from errorbar._errors import InputError
from errorbar.calibrators.base import Given
from errorbar.prediction import Categorical, Continuous, Discrete, Prediction
from errorbar.prediction.continuous import Moments


class Rule(Protocol):
    @property
    def guarantee(self) -> str: ...

    @property
    def examples(self) -> float:
        """How many calibration examples set the sampling error of its coverage."""


class IntervalRule(Rule, Protocol):
    """Each method takes a 1-D prediction."""

    def interval(self, p: "ConformalIntervals", level: float) -> Floats:
        """Return shape `(2, n)`."""

    def level_to_hold(self, p: "ConformalIntervals", y: Floats) -> Floats:
        """Return the level above which the interval holds `y`."""


class SetRule(Rule, Protocol):
    @property
    def class_examples(self) -> Floats | None:
        """The `examples` of each class. None if the classes share a threshold."""

    def sets(self, p: "ConformalSets", level: float) -> Array:
        """Return shape `(n, classes)` for a 1-D prediction."""


def everywhere(rule: object, n: int) -> Array:
    """Each target has its own rule, so rules are indexed and joined along with the sites."""
    holder = np.empty(1, dtype=object)
    holder[0] = rule
    return np.broadcast_to(holder, n)


def by_rule(p: Any, *, whole: bool = False) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each rule, the index of its sites, and the 1-D prediction for them.

    Args:
        whole: If there is one rule, `p` may keep its shape, which saves a copy.
    """
    rules = dict.fromkeys(compact(p._rule).flat)
    for rule in rules:
        if len(rules) == 1 and (whole or len(p.shape) == 1):
            yield rule, slice(None), p
        else:
            sites = np.equal(p._rule, everywhere(rule, 1))
            yield rule, sites, p._map(lambda array, sites=sites: array[sites])


def _context(p: Prediction, rule: object, given: Given, cell: Array | None) -> dict[str, Array]:
    weight = np.broadcast_to(1.0, len(p)) if given.weights is None else given.weights
    cell = given.group if cell is None else cell
    return {"_rule": everywhere(rule, len(p)), "_cell": cell, "_weight": weight}


class Guaranteed(Prediction):
    """A prediction with a `Rule` at each site."""

    _rule: Array

    @property
    def guarantee(self) -> str:
        own = next((rule.guarantee for rule in compact(self._rule).flat), "There are no examples.")
        bands = self._together is not None and any(one.conformal for one in self._together[:1])
        return own + " A band holds a whole example with at least its level." * bands


def check_by_class(p: Any, by_class: bool, method: str) -> None:
    if not by_class and any(rule.class_examples is not None for rule in compact(p._rule).flat):
        raise InputError(
            "These sets were calibrated by class, and their guarantee is for that. Calibrate with "
            f"by_class=False instead, as in method=eb.calibrators.{method}(by_class=False)."
        )


def hold_as_classes(p: Categorical, base: Discrete) -> None:
    """Give `p` the probabilities of `base`. Yes-or-no outputs become the classes 0 and 1."""
    same = isinstance(base, Categorical)
    p._held = base._held if same else base._log_probs if base._holds_logits else base._probs
    p._holds_logits, p._information = base._holds_logits, base._information
    p._classes, p._stated_sites = base._classes, base._stated_sites


@final
class ConformalIntervals(Guaranteed, Continuous):
    """An interval with `lower > upper` is empty."""

    _sitewise = ("_unconformal", "_rule", "_cell", "_weight")
    _cell: Array
    _weight: Floats

    def __init__(
        self, base: Continuous, rule: IntervalRule, given: Given, cell: Array | None = None
    ) -> None:
        self._unconformal = base
        vars(self).update(_context(base, rule, given, cell))

    @classmethod
    def of_pixels(cls, base: Continuous, rules: Array) -> Self:
        """Take a rule for each site, which needs to know nothing else about it."""
        result = object.__new__(cls)
        result._unconformal, result._rule = base, rules
        result._cell, result._weight = (np.broadcast_to(x, base.shape) for x in (0, 1.0))
        return result

    @property
    def shape(self) -> Shape:
        return self._unconformal.shape

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return the conformal interval, which may be infinite or empty."""
        whole = partial(ConformalIntervals._interval, level=check_level(level))
        ends = self._blockwise(whole, lead=(2,)) if self._sites else whole(self)
        return ends[0], ends[1]

    def _interval(self, level: float) -> Floats:
        ends = np.empty((2, *self.shape))
        for rule, sites, part in by_rule(self):
            ends[:, sites] = rule.interval(part, level)
        return self._unconformal._within(ends)

    def _level_to_hold(self, y: Floats) -> Floats:
        levels = np.empty(len(y))
        for rule, sites, part in by_rule(self):
            levels[sites] = rule.level_to_hold(part, y[sites])
        return np.tile(np.minimum((1 + levels) / 2 + 1e-12, 1), (2, 1))

    def _describe(self) -> list[str]:
        return [f"base={type(self._unconformal).__name__}"]

    def _obstacle(self, quantity: str) -> str | None:
        return None if quantity == "interval" else self._unconformal._obstacle(quantity)

    @property
    def _has_atoms(self) -> bool:
        return self._unconformal._has_atoms

    @property
    def _counts(self) -> bool:
        return self._unconformal._counts

    def _dependence(self) -> Floats:
        return self._unconformal._dependence()

    def _leaves(self) -> Iterator[tuple[Floats, Continuous]]:
        return self._unconformal._leaves()

    def _moments(self) -> Moments:
        return self._unconformal._moments()

    def _quantiles(self, levels: Floats) -> Floats:
        return self._unconformal._quantiles(levels)

    def _cdf(self, y: Floats) -> Floats:
        return self._unconformal._cdf(y)

    def _pit(self, y: Floats) -> Floats:
        return self._unconformal._pit(y)

    def _log_prob(self, y: Floats) -> Floats:
        return self._unconformal._log_prob(y)

    def _crps(self, y: Floats) -> Floats:
        return self._unconformal._crps(y)

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self._unconformal._sample(n, rng)

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        """The scores are in the old units, so the result is no longer conformal."""
        return self._unconformal._affine(shift, scale)  # type: ignore[return-value]


@final
class ConformalSets(Guaranteed, Categorical):
    """Classes with conformal sets.

    Attributes:
        _extra: What the rule needs for each example, such as its uniform draw.
    """

    _sitewise = (*Categorical._sitewise, "_rule", "_cell", "_weight", "_extra")
    _cell: Array
    _weight: Floats

    def __init__(
        self, base: Discrete, rule: SetRule, given: Given, extra: Array, cell: Array | None = None
    ) -> None:
        hold_as_classes(self, base)
        self._extra = extra
        vars(self).update(_context(base, rule, given, cell))

    def sets(self, level: float = 0.9, *, by_class: bool = True) -> Array:
        """Mark the classes of each conformal set, in a mask like `probs`."""
        level = check_level(level)
        check_by_class(self, by_class, "LAC")
        parts = [(sites, rule.sets(part, level)) for rule, sites, part in by_rule(self)]
        if len(parts) == len(self.shape) == 1:
            return parts[0][1]
        result = np.empty(self._held.shape, dtype=bool)
        for sites, found in parts:
            result[sites] = found
        return result
