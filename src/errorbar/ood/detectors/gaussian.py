"""Distances from a Gaussian for each class, all with one covariance."""

from typing import ClassVar, Literal, final

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from errorbar._arrays import Array, Floats, read_only, row_hashes
from errorbar._errors import count
from errorbar.ood.detectors.base import FeatureDetector, Needs
from errorbar.ood.detectors.plans import Plan, State
from errorbar.ood.known import FEWEST, Known, UnsuitableError
from errorbar.ood.reading.anatomy import Anatomy
from errorbar.ood.rows import INPUTS, Rows, Tap, lengths, unit
from errorbar.ood.summaries import Moments, Sample


class _Gaussian(FeatureDetector):
    """What the four have in common.

    Args:
        ridge: Added to the covariance's diagonal, in units of its mean. "ledoit_wolf" estimates
            it, which helps when there are few examples for each feature.
        epsilon: A step of the input towards a lower score, as in `ODIN`.
        pool_small: Count the classes with under 10 distinct examples as one, so that no mean
            gives an example away.
    """

    _normalise: ClassVar[bool] = False
    _relative: ClassVar[bool] = False

    ridge: PositiveFloat | Literal["ledoit_wolf"] = 1e-6
    epsilon: NonNegativeFloat = 0.0
    pool_small: bool = False

    def _uses(self) -> tuple[str, ...]:
        return self.uses + ("gradient",) * (self.epsilon > 0)

    def _bound(self, anatomy: Anatomy) -> Plan:
        if self.epsilon and self.layers:
            raise UnsuitableError("moves the input only for the last features. Leave layers out")
        return super()._bound(anatomy)

    def _needs(self, tap: Tap) -> Needs:
        yield Moments(tap, self._normalise)
        yield from [Sample(tap, whole=True)] * (self.ridge == "ledoit_wolf" or self.pool_small)
        yield from [INPUTS] * (self.epsilon > 0)

    def fit(self, known: Known) -> State:
        moments = known._summary(Moments(known._tap, self._normalise))
        if self.pool_small:
            moments = _without_small_classes(moments, known.rows)
        known._keeps_groups(moments.counts)
        if self._relative and len(moments.classes) < 2:
            raise UnsuitableError("needs examples of at least two classes. Use mahalanobis")
        key = ("gaussian", known._tap, self._normalise, self.ridge, self.pool_small)
        state, ridge = known._cached(key, lambda: self._classes(known, moments))
        if not self._relative:
            return state
        return state | {"background": _whitener(moments.around(moments.mean), ridge)}

    def _classes(self, known: Known, moments: Moments) -> tuple[State, float]:
        within, mean = moments.within(), moments.mean
        variance = np.trace(within) / len(within)
        if variance <= 1e-24 * np.mean(moments.means**2):
            raise UnsuitableError("needs features that vary within a class. Give more examples")
        if isinstance(self.ridge, str):
            rows = known.rows
            pooled = ~np.isin(rows.labels, moments.classes)
            own = np.where(pooled, -1, moments.classes.searchsorted(rows.labels))
            centred = self._features(rows) - moments.means[own]
            ridge = variance * _ledoit_wolf(within, centred, moments.total)
        else:
            ridge = variance * self.ridge
            if moments.total - len(moments.classes) < 2 * len(within) and self.ridge < 1e-2:
                known._warn(
                    f"A covariance of {count(len(within), 'feature')} from "
                    f"{count(moments.total, 'example')} is noisy, so fewer outliers are found. "
                    "Give more examples, or set ridge='ledoit_wolf'."
                )
        whitener = _whitener(within, ridge)
        centres = (moments.means - mean) @ whitener
        return {"mean": mean, "whitener": whitener, "centres": read_only(centres)}, ridge

    def _features(self, rows: Rows) -> Floats:
        return (
            rows._cached("unit", lambda: unit(rows.features)) if self._normalise else rows.features
        )

    def score(self, state: State, rows: Rows) -> Floats:
        if self.epsilon:
            signs = rows._cached(repr(self), lambda: self._uphill(state, rows))
            rows = rows._moved(-self.epsilon * signs, in_pixels=True)
        distance = self._nearest(state, rows)[1]
        if not self._relative:
            return distance
        return distance - lengths((self._features(rows) - state["mean"]) @ state["background"]) ** 2

    def _nearest(self, state: State, rows: Rows) -> tuple[Array, Floats]:
        """Return the nearest class, and the squared distance from it."""

        def search() -> tuple[Array, Floats]:
            white = (self._features(rows) - state["mean"]) @ state["whitener"]
            closeness = white @ state["centres"].T
            closeness -= lengths(state["centres"]) ** 2 / 2
            nearest = closeness.argmax(1)
            return nearest, lengths(white - state["centres"][nearest]) ** 2

        return rows._cached(("nearest", self._normalise, self.ridge, self.pool_small), search)

    def _uphill(self, state: State, rows: Rows) -> Array:
        z, whitener = self._features(rows), state["whitener"]
        centred, centres = z - state["mean"], state["centres"][self._nearest(state, rows)[0]]
        direction = (centred @ whitener - centres) @ whitener.T
        if self._relative:
            direction -= centred @ state["background"] @ state["background"].T
        if self._normalise:
            direction -= z * (z * direction).sum(1, keepdims=True)
        return np.sign(rows._gradient(direction))


@final
class Mahalanobis(_Gaussian):
    """The squared Mahalanobis distance from the nearest class mean (Lee et al., 2018)."""

    name = "mahalanobis"


@final
class RMDS(_Gaussian):
    """`Mahalanobis`, less the distance from one Gaussian of all classes (Ren et al., 2021)."""

    name = "rmds"
    _relative: ClassVar[bool] = True


@final
class MahalanobisPlus(_Gaussian):
    """`Mahalanobis` on features of length 1 (Müller and Hein, 2025)."""

    name = "mahalanobis++"
    _normalise: ClassVar[bool] = True


@final
class RMDSPlus(_Gaussian):
    """`RMDS` on features of length 1 (Müller and Hein, 2025)."""

    name = "rmds++"
    _normalise: ClassVar[bool] = True
    _relative: ClassVar[bool] = True


def _without_small_classes(moments: Moments, sample: Rows) -> Moments:
    """Pool the smallest classes, until they and each of the others have enough examples."""
    own, classes = moments.classes.searchsorted(sample.labels), len(moments.classes)
    distinct = np.unique(row_hashes(sample.features), return_index=True)[1]
    # A class that repeats its examples has as many as the sample shows.
    shown, drawn = (np.bincount(labels, minlength=classes) for labels in (own[distinct], own))
    sizes = np.where(2 * shown < drawn, shown, moments.counts - (drawn - shown))
    small = sizes < FEWEST
    if small.any() and sizes[small].sum() < FEWEST:
        small[np.where(small, np.inf, sizes).argmin()] = True
    return moments.pooling(small) if small.any() else moments


def _whitener(covariance: Floats, ridge: float) -> Floats:
    """Return A, such that A A' inverts the covariance plus the ridge."""
    values, vectors = np.linalg.eigh(covariance)
    return read_only(vectors / np.sqrt(np.maximum(values, 0) + ridge))


def _ledoit_wolf(covariance: Floats, centred: Floats, total: int) -> float:
    """Return the ridge that equals Ledoit and Wolf's (2004) shrinkage, up to a common factor."""
    squares = np.sum(covariance**2)
    signal = squares - np.trace(covariance) ** 2 / len(covariance)
    noise = (np.mean(lengths(centred) ** 4) - squares) / total
    shrinkage = np.clip(noise / signal, 1e-6, 1 - 1e-6) if signal > 0 else 1e-6
    return float(shrinkage / (1 - shrinkage))
