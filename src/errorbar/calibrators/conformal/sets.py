"""Split conformal sets of labels. Classes of equal probability are ranked in their own order."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from errorbar._arrays import Array, Floats, effective_size, row_hashes
from errorbar._errors import warn
from errorbar.calibrators.base import CALIBRATORS, Given, State
from errorbar.calibrators.conformal.pooling import POOLED, POOLING, ClassRanks
from errorbar.calibrators.conformal.predictions import ConformalSets
from errorbar.calibrators.conformal.ranks import Ranks, Split, guarantee, probability_margin
from errorbar.prediction import Categorical, Discrete

# Sums taken in another order differ by this much, which must not break a tie.
_SLACK = 1e-13
_FEW = "If even their pool is too small, with m examples, its coverage is at least m / (m + 1)."
_LIGHT = "A class or pool whose weight is too small beside a new example's may be covered less."


class SplitSets(Split):
    """A score for how badly each label fits.

    Args:
        by_class: Calibrate each class on its own examples, so that each is covered. Those that are
            too rare for the level are pooled. False gives all one threshold, and smaller sets.
        never_empty: Put the likeliest label in every set. By default it follows `by_class`.
    """

    kinds: ClassVar[tuple[str, ...]] = ("labels",)

    by_class: bool = True
    never_empty: bool | None = None

    @abstractmethod
    def score_of(self, p: Discrete, uniforms: Floats, y: Array) -> Floats:
        """Return the score of one label for each example."""

    @abstractmethod
    def members(self, p: Discrete, uniforms: Floats, thresholds: Floats) -> Array:
        """Mark the labels within `thresholds`, of shape `(n, 1)` or `(n, classes)`."""

    def uniforms(self, state: State, p: Discrete, given: Given) -> Floats:
        return np.broadcast_to(1.0, len(p))

    def check(self, thresholds: Floats) -> None:
        """Warn of thresholds that make the sets useless."""

    def scores(self, p: Discrete, y: Array, uniforms: Floats) -> Floats:
        parts = [self.score_of(block, uniforms[rows], y[rows]) for rows, block in p._blocks()]
        return np.concatenate(parts)

    def sets(self, p: ConformalSets, thresholds: Any, *, pooled: bool) -> Array:
        """Apply the thresholds that `thresholds(rows)` gives for each block of rows."""
        result = np.empty(p._held.shape, dtype=bool)
        for rows, block in p._blocks():
            result[rows] = found = self.members(block, block._extra, thresholds(rows))
            if pooled if self.never_empty is None else self.never_empty:
                lacking = np.arange(len(found)) if pooled else np.flatnonzero(~found.any(1))
                result[rows][lacking, block._held[lacking].argmax(1)] = True
        return result

    def fit(self, p: Discrete, y: Array, given: Given) -> State:
        classes = len(p._classes) if self.by_class else 1
        cell = given.group * classes + (y if self.by_class else 0)
        state = State(rounded=np.array([True]))
        scores = self.scores(p, y, self.uniforms(state, p, given))
        state |= Ranks.of(scores, cell, given.known_groups * classes, given.weights).save()
        return state | POOLED if self.by_class else state

    def apply(self, state: State, p: Discrete, given: Given) -> Discrete:
        ranks = ClassRanks(Ranks.load(state), len(p._classes) if self.by_class else 1)
        promise = guarantee(given, by_class=self.by_class)
        if pooled := "pooled" in state:
            promise += f" {POOLING} {_FEW if given.weights is None else _LIGHT}"
        rule = _Rule(self, ranks, pooled, given.labels, promise)
        return ConformalSets(p, rule, given, self.uniforms(state, p, given))


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    method: SplitSets
    cells: ClassRanks
    pooled: bool
    groups: tuple[object, ...]
    guarantee: str

    @property
    def examples(self) -> float:
        return effective_size(self.cells.ranks.weights)

    @property
    def class_examples(self) -> Floats | None:
        return self.cells.examples if self.method.by_class else None

    def sets(self, p: ConformalSets, level: float) -> Array:
        classes, ranks = self.cells.classes, self.cells.ranks
        own, stride, infinite, lowest = np.arange(classes), classes, [], []
        if self.pooled:  # Only the cell of all a group's examples can be short.
            ranks, own, stride = self.cells.pools(level)[0], np.array([classes + 1]), classes + 2

        def thresholds(rows: slice) -> Floats:
            cell = p._cell[rows, None] * stride + own
            if self.pooled:
                found = self.cells.threshold(level, p._cell[rows], p._weight[rows])
            else:
                found = ranks.threshold(level, cell, p._weight[rows, None])
            short = cell[found[:, : len(own)] == np.inf]
            infinite.append(short if len(own) == 1 else np.unique(short))
            least = found.min(1)
            lowest.append(least[least < np.inf].max(initial=0))
            return found

        def name(cell: int) -> str:
            group = [self.groups[cell // stride]] if self.groups else []
            return ", ".join(map(str, group + ([p.classes[cell % stride]] if len(own) > 1 else [])))

        result = self.method.sets(p, thresholds, pooled=self.pooled)
        outcome = "The sets always hold the label" if len(own) > 1 else "The sets hold every label"
        names = name if self.groups or len(own) > 1 else None
        ranks.warn_if_short(level, level, np.concatenate(infinite), names, outcome)
        self.method.check(np.array(lowest))
        return result


@CALIBRATORS.register
@final
class LAC(SplitSets):
    """Every label whose probability reaches a threshold (Sadinle et al., 2019).

    These are the smallest sets on average. It is what the name "conformal" gives for labels.
    """

    name = "lac"

    # The usual score is 1 - p. This has the same order, and keeps tiny probabilities apart.
    def score_of(self, p: Discrete, uniforms: Floats, y: Array) -> Floats:
        return -p._probs[np.arange(len(y)), y]

    def members(self, p: Discrete, uniforms: Floats, thresholds: Floats) -> Array:
        return p._probs >= -thresholds - probability_margin(-thresholds)


class _Cumulative(SplitSets):
    randomise: bool = True
    include_crossing: bool = False

    def _penalty(self, ranks: Array) -> Floats | float:
        return 0.0

    @property
    def _penalises(self) -> bool:
        return False

    def uniforms(self, state: State, p: Discrete, given: Given) -> Floats:
        if not self.randomise:
            return super().uniforms(state, p, given)
        if given.rng is not None:
            return given.rng.random(len(p))
        # A fixed seed would give the same draw to every batch of one row.
        values = p._held[:, :8] if p._held.ndim > 1 else p._held[:, None]
        if "rounded" in state:  # The last bits depend on the batch. Older files hashed them all.
            mantissa, exponent = np.frexp(values)
            values = np.ldexp(np.round(256 * mantissa), exponent)
        return (row_hashes(values) >> np.uint64(11)) / 2.0**53

    def score_of(self, p: Discrete, uniforms: Floats, y: Array) -> Floats:
        probs, rows = _unnormalised(p), np.arange(len(y))
        own = probs[rows, y]
        before, ahead = probs > own[:, None], probs >= own[:, None]
        ahead[rows, y] = False
        tied = np.flatnonzero((ahead != before).any(1))
        before[tied] |= ahead[tied] & (np.arange(probs.shape[1]) < y[tied, None])
        mass = (probs * before).sum(1, dtype=np.float64) + uniforms * own
        share = np.minimum(mass / probs.sum(1, dtype=np.float64), 1)
        return share + (self._penalty(before.sum(1) + 1) if self._penalises else 0)

    def members(self, p: Discrete, uniforms: Floats, thresholds: Floats) -> Array:
        probs, limit = _unnormalised(p), thresholds + _SLACK + probability_margin(thresholds)
        ranked, (n, classes) = np.sort(probs, axis=1)[:, ::-1], probs.shape
        # The score of each place in the ranking if its label counted whole, times the row's total.
        whole = ranked.cumsum(1, dtype=np.float64)
        total = whole[:, -1:].copy()
        if self._penalises:
            whole += total * self._penalty(np.arange(1, classes + 1))
        if limit.shape[1] > 1:
            scores = whole - (1 - uniforms[:, None]) * ranked
            if self.include_crossing:
                scores = np.column_stack([np.full(n, -np.inf), scores[:, :-1]])
            by_label = np.empty(probs.shape)
            by_label.put(_order(probs, ranked) + classes * np.arange(n)[:, None], scores)
            return by_label <= limit * total
        # The draw can decide only the first label that does not fit whole.
        outside = whole > limit * total
        last = np.arange(n), np.where(outside[:, -1], outside.argmax(1), classes - 1)
        fits = whole[last] - (1 - uniforms) * ranked[last] <= (limit * total)[:, 0]
        return _likeliest(
            probs, ranked, np.minimum(last[1] + fits + self.include_crossing, classes)
        )

    def check(self, thresholds: Floats) -> None:
        if not self._penalises and thresholds.max() >= 1 - _SLACK:
            warn(
                "The threshold has reached 1, so the sets hold every label. Too many calibration "
                "labels had a probability near 0 or 1. Use lac, or calibrate them first."
            )


def _unnormalised(p: Discrete) -> Array:
    """Use probabilities as they were given, since float32 sorts twice as fast."""
    return p._held if isinstance(p, Categorical) and not p._holds_logits else p._probs


def _order(probs: Floats, ranked: Floats) -> Array:
    """Sort from the likeliest. A stable sort is much slower, and only rows with ties need it."""
    order, tied = np.argsort(-probs, axis=1), (ranked[:, 1:] == ranked[:, :-1]).any(1)
    order[tied] = np.argsort(-probs[tied], axis=1, kind="stable")
    return order


def _likeliest(probs: Floats, ranked: Floats, sizes: Array) -> Array:
    """Mark the `sizes` likeliest labels of each row, with no need to know their order."""
    every, classes = np.arange(len(sizes)), probs.shape[1]
    cut = np.where(sizes > 0, ranked[every, sizes - 1], np.inf)[:, None]
    result = probs >= cut
    straddles = (sizes < classes) & (ranked[every, sizes % classes] == cut[:, 0])
    if len(rows := np.flatnonzero(straddles)):
        surplus = result[rows].sum(1) - sizes[rows]
        tied = probs[rows] == cut[rows]
        from_last = tied[:, ::-1].cumsum(1)[:, ::-1]
        result[rows] &= ~(tied & (from_last <= surplus[:, None]))
    return result


@CALIBRATORS.register
@final
class APS(_Cumulative):
    """The likeliest labels, up to a calibrated total probability (Romano et al., 2020).

    Args:
        randomise: Count a uniform share of the last label's probability, for exact coverage.
            With no seed, the draw is a hash of the example's probabilities.
        include_crossing: Also take the label that crosses the threshold. That raises coverage.
    """

    name = "aps"


@CALIBRATORS.register
@final
class RAPS(_Cumulative):
    """APS with a penalty on long sets (Angelopoulos et al., 2021).

    Args:
        penalty: Added to the score for each label after the first `free`. Tuning either on the
            calibration examples voids the guarantee.
        free: How many labels a set may hold with no penalty.
        randomise, include_crossing: As for `APS`.
    """

    name = "raps"

    penalty: NonNegativeFloat = 0.01
    free: NonNegativeInt = 5

    @property
    def _penalises(self) -> bool:
        return self.penalty > 0

    def _penalty(self, ranks: Array) -> Floats:
        return self.penalty * np.maximum(ranks - self.free, 0)
