"""Calibrate each class's probability alone, and then make them sum to 1 again."""

from abc import abstractmethod
from typing import Any, ClassVar, final

import numpy as np
import scipy
from pydantic import PositiveInt
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar.calibrators.base import CALIBRATORS, Given, State
from errorbar.calibrators.recalibration.logit_map import LogitMap, Logits
from errorbar.calibrators.recalibration.spread import apply_quantile_map, fit_quantile_map
from errorbar.metrics.calibration import equal_count_edges
from errorbar.prediction import Continuous, Prediction

_FEWEST_ALONE = 20


class OneClass(LogitMap):
    """A map from a class's log odds to new ones. Of two classes, only the second is mapped.

    Classes with fewer than 20 examples share a map, since one each would mostly fit noise.
    """

    kinds: ClassVar[tuple[str, ...]] = (*LogitMap.kinds, "confidence scores")
    fewest = 10

    @property
    def _fewest_open(self) -> int:
        return self.fewest

    @abstractmethod
    def _fit_map(self, odds: Floats, hits: Array) -> Floats: ...

    @abstractmethod
    def _map(self, fitted: Floats, odds: Floats) -> Floats: ...

    def _fit(self, x: Logits, y: Array) -> State:
        odds, is_open = _log_odds(x.logs), ~x.out & ((~x.out).sum(1, keepdims=True) > 1)
        sizes, state = np.bincount(y, minlength=x.logs.shape[1]), State()
        rare = [k for k in odds if sizes[k] < _FEWEST_ALONE]
        for classes in filter(None, [rare, *([k] for k in odds if sizes[k] >= _FEWEST_ALONE)]):
            values, hits = np.column_stack([odds[k] for k in classes]), y[:, None] == classes
            used = is_open[:, classes]
            used |= used.sum() < self._fewest_open
            fitted = self._fit_map(values[used], hits[used])
            state |= {f"class_{k}": fitted for k in classes}
        return state

    def _apply(self, state: State, x: Logits) -> Floats:
        new = [self._map(state[f"class_{k}"], odds) for k, odds in _log_odds(x.logs).items()]
        if len(new) == 1:
            return np.column_stack([np.zeros(len(x.logs)), *new])
        return special.log_expit(np.column_stack(new))


def _log_odds(logs: Floats) -> dict[int, Floats]:
    if logs.shape[1] == 2:
        return {1: logs[:, 1] - logs[:, 0]}
    # One minus the largest probability would round to 0, so add up the others in its place.
    top = np.arange(logs.shape[1]) == logs.argmax(1)[:, None]
    others = special.logsumexp(np.where(top, -np.inf, logs), axis=1, keepdims=True)
    rest = np.where(top, others, np.log1p(-np.exp(np.where(top, -1, logs))))
    return dict(enumerate((logs - rest).T))


def _short_of_certain(rates: Floats, hits: Array) -> Floats:
    """No number of examples proves certainty, and that of a rare outcome rests on its few."""
    yes, no = np.clip([2 * hits.sum(), 2 * (~hits).sum()], 1, len(hits))
    return np.clip(rates, 0.5 / no, 1 - 0.5 / yes)


@CALIBRATORS.register
@final
class Platt(OneClass):
    """A logistic regression on the log odds, with Platt's (1999) smoothed labels."""

    name = "platt"

    def _fit_map(self, odds: Floats, hits: Array) -> Floats:
        yes, centre, spread = hits.sum(), odds.mean(), odds.std() or 1.0
        target = np.where(hits, (yes + 1) / (yes + 2), 1 / (len(hits) - yes + 2))
        x = np.column_stack([(odds - centre) / spread, np.ones(len(odds))])

        def loss(theta: Floats) -> tuple[float, Floats]:
            z = x @ theta
            return np.mean(np.logaddexp(0, z) - target * z), (special.expit(z) - target) @ x / len(
                z
            )

        slope, bias = scipy.optimize.minimize(loss, [0, 0], jac=True, method="BFGS", tol=1e-9).x
        return np.array([slope / spread, centre, bias])

    def _map(self, fitted: Floats, odds: Floats) -> Floats:
        return fitted[0] * (odds - fitted[1]) + fitted[2]


@CALIBRATORS.register
@final
class Isotonic(OneClass):
    """The best increasing map of probabilities.

    For labels, it maps each class's probability (Zadrozny and Elkan, 2002). For numbers, it maps
    the levels of the CDF, which is quantile recalibration (Kuleshov et al., 2018).
    """

    name = "isotonic"
    kinds = ("numbers", *OneClass.kinds)
    by_rank = True

    def fit(self, p: Any, y: Array, given: Given) -> State:
        return fit_quantile_map(p, y) if isinstance(p, Continuous) else super().fit(p, y, given)

    def apply(self, state: State, p: Any, given: Given) -> Prediction:
        if isinstance(p, Continuous):
            return apply_quantile_map(state, p)
        return super().apply(state, p, given)

    def _fit_map(self, odds: Floats, hits: Array) -> Floats:
        distinct, position, count = np.unique(odds, return_inverse=True, return_counts=True)
        best = scipy.optimize.isotonic_regression(
            np.bincount(position, hits) / count, weights=count
        )
        corners = np.unique([best.blocks[:-1], best.blocks[1:] - 1])
        return np.stack([distinct[corners], _short_of_certain(best.x[corners], hits)])

    def _map(self, fitted: Floats, odds: Floats) -> Floats:
        return special.logit(np.interp(odds, *fitted))


@CALIBRATORS.register
@final
class Histogram(OneClass):
    """Replace a probability by the frequency in its bin (Zadrozny and Elkan, 2001).

    Args:
        bins: They hold equally many examples, except that equal probabilities share one.
    """

    name = "histogram"
    by_rank = True

    bins: PositiveInt = 15

    @property
    def _fewest_open(self) -> int:
        return 2 * self.bins

    def _fit_map(self, odds: Floats, hits: Array) -> Floats:
        if len(odds) < 2 * self.bins:
            raise InputError(f"{self.bins} bins need at least {2 * self.bins} examples. Use fewer.")
        edges = equal_count_edges(odds, self.bins)
        cell = np.searchsorted(edges[1:], odds, "right")
        return np.stack(
            [edges, _short_of_certain(np.bincount(cell, hits) / np.bincount(cell), hits)]
        )

    def _map(self, fitted: Floats, odds: Floats) -> Floats:
        return special.logit(fitted[1, np.searchsorted(fitted[0, 1:], odds, "right")])
