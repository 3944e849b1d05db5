"""Conformal predictive distributions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, final

import numpy as np
from pydantic import NonNegativeFloat

from errorbar._arrays import Array, Floats, Shape
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State, spread_of
from errorbar.calibrators.conformal.predictions import Guaranteed, by_rule, everywhere
from errorbar.calibrators.conformal.ranks import FEW_ULPS, Ranks, guarantee, rank, tie_margins
from errorbar.prediction import Continuous, centre_of
from errorbar.prediction.continuous import Moments


@CALIBRATORS.register
@final
class CPD(CalibrationMethod):
    """A whole distribution, with one atom for each calibration error (Vovk et al., 2019).

    Args:
        normalise: Measure errors in the predicted std, if there is one.
        floor: Added to every std, so that none is 0.
    """

    name = "cpd"
    kinds = ("numbers",)
    takes = ("groups",)
    promises = True

    normalise: bool = True
    floor: NonNegativeFloat = 0.0

    def fit(self, p: Continuous, y: Array, given: Given) -> State:
        scaled = np.array([self.normalise and not p._obstacle("std")])
        errors = (y - centre_of(p)) / self._scale(p, scaled)
        return Ranks.of(errors, given.group, given.known_groups).save() | {"scaled": scaled}

    def apply(self, state: State, p: Continuous, given: Given) -> Continuous:
        rule = _Errors(Ranks.load(state), given.labels, guarantee(given))
        return ConformalDistribution(
            centre_of(p), self._scale(p, state["scaled"]), rule, given.group
        )

    def _scale(self, p: Continuous, scaled: Array) -> Floats:
        return spread_of(p, self.floor) + self.floor if scaled[0] else np.ones(len(p))


@final
@dataclass(frozen=True, eq=False)
class _Errors:
    ranks: Ranks
    groups: tuple[object, ...]
    guarantee: str

    @property
    def examples(self) -> float:
        return len(self.ranks.scores)


@final
class ConformalDistribution(Guaranteed, Continuous):
    """The atoms `loc + scale * error`.

    Its quantiles are conformal, so they lie a little further out than those of the atoms, and
    are infinite at levels that the atoms cannot vouch for.
    """

    _sitewise = ("_loc", "_scale", "_rule", "_cell")

    def __init__(self, loc: Floats, scale: Floats, errors: _Errors, cell: Array) -> None:
        self._loc, self._scale = loc, scale
        self._rule, self._cell = everywhere(errors, len(loc)), cell

    @property
    def shape(self) -> Shape:
        return self._loc.shape

    def _obstacle(self, quantity: str) -> str | None:
        if quantity == "log_prob":
            return "atoms have no density. Use crps."
        if quantity.endswith("_std"):
            return "its spread comes from past errors, whatever caused them. Use std."
        unseen = any(p._cell.max() >= len(rule.ranks.starts) - 1 for rule, _, p in by_rule(self))
        if unseen and quantity not in ("quantile", "interval"):
            return "some examples are in groups that calibration lacked. Leave those out."
        return None

    def _cells(self) -> Iterator[tuple[Array, Floats, _Errors]]:
        """Yield the rows of a 1-D block that share their errors, and those errors in order."""
        for rule, sites, part in by_rule(self):
            for cell in np.unique(part._cell):
                start, end = rule.ranks.span(cell)
                rows = np.arange(len(self))[sites][part._cell == cell]
                yield rows, rule.ranks.scores[start:end], rule

    def _moments(self) -> Moments:
        mean, variance = np.empty((2, len(self)))
        for rows, errors, _ in self._cells():
            mean[rows], variance[rows] = errors.mean(), errors.var()
        return Moments(self._loc + self._scale * mean, self._scale**2 * variance, 0 * mean)

    def _quantiles(self, levels: Floats) -> Floats:
        result, side = np.empty((len(levels), len(self))), np.where(levels < 0.5, -1, 1)[:, None]
        for rows, errors, rule in self._cells():
            n, padded = len(errors), np.concatenate([[-np.inf], errors, [np.inf]])
            ranks = [rank(n, q) if q >= 0.5 else n + 1 - rank(n, 1 - q) for q in levels]
            result[:, rows] = padded[ranks, None] + side * tie_margins(padded)[ranks, None]
            if np.isinf(padded[ranks]).any():
                level, cell = max(levels.max(), 1 - levels.min()), self._cell[rows[:1]]
                names = rule.groups.__getitem__ if rule.groups else None
                rule.ranks.warn_if_short(level, level, cell, names, "That quantile is infinite")
        # m + (y - m) can fall short of y, so move outwards unless the next number is beyond it.
        ends = self._loc + self._scale * result
        beyond = (np.nextafter(ends, side * np.inf) - self._loc) / self._scale
        slack = FEW_ULPS * (np.abs(ends) + np.abs(self._loc))
        return ends + side * np.where(side * beyond <= side * result, slack, 0)

    def _count(self, y: Floats, side: str) -> tuple[Array, Array]:
        z, (below, n) = (y - self._loc) / self._scale, np.empty((2, *y.shape))
        for rows, errors, _ in self._cells():
            below[..., rows] = errors.searchsorted(z[..., rows], side)  # type: ignore[call-overload]
            n[..., rows] = len(errors)
        return below, n

    def _cdf(self, y: Floats) -> Floats:
        return np.divide(*self._count(y, "right"))

    def _pit(self, y: Floats) -> Floats:
        (below, n), (reached, _) = self._count(y, "left"), self._count(y, "right")
        return np.stack([below, reached + 1]) / (n + 1)

    def _crps(self, y: Floats) -> Floats:
        z, result = (y - self._loc) / self._scale, np.empty(len(self))
        for rows, errors, _ in self._cells():
            n, centred, here = len(errors), errors - errors.mean(), z[rows] - errors.mean()
            below = centred.searchsorted(here)
            distance = (here * (2 * below - n) - 2 * np.append(0, centred.cumsum())[below]) / n
            result[rows] = distance - (2 * np.arange(n) + 1 - n) @ centred / n**2
        return self._scale * np.maximum(result, 0)

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        def draw(block: Self) -> Floats:
            result = np.empty((n, len(block)))
            for rows, errors, _ in block._cells():
                result[:, rows] = rng.choice(errors, (n, len(rows)))
            return block._loc + block._scale * result

        return self._blockwise(draw, lead=(n,))

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        return self._with(_loc=shift + scale * self._loc, _scale=scale * self._scale)
