"""Scores from where the features lie, relative to the class means and the head's weights."""

from typing import ClassVar, Literal, final

import numpy as np
from pydantic import NonNegativeFloat

from errorbar._arrays import Floats
from errorbar._errors import listing
from errorbar.ood.detectors.base import Detector, FeatureDetector, Grid, Needs
from errorbar.ood.detectors.plans import State
from errorbar.ood.known import Known
from errorbar.ood.rows import Rows, Tap, lengths, unit
from errorbar.ood.summaries import Moments


@final
class SHE(FeatureDetector):
    """Minus the likeness to the predicted class's mean, among correct ones (Zhang et al., 2023).

    Args:
        similarity: How likeness is measured.
    """

    name = "she"
    uses: ClassVar[tuple[str, ...]] = ("features", "logits")
    grid: ClassVar[Grid] = {"similarity": ("dot", "cosine", "distance")}

    similarity: Literal["dot", "cosine", "distance"] = "dot"

    def _needs(self, tap: Tap) -> Needs:
        yield from (Moments(tap, scatter=False), Moments(tap, scatter=False, correct=True))

    def fit(self, known: Known) -> State:
        every = known._summary(Moments(known._tap, scatter=False))
        correct = known._summary(Moments(known._tap, scatter=False, correct=True))
        known._keeps_groups([*every.counts, *correct.counts])
        classes = known._origin.classes
        patterns = np.tile(every.mean, (classes, 1))
        patterns[every.classes], patterns[correct.classes] = every.means, correct.means
        if len(lacking := np.setdiff1d(np.arange(classes), correct.classes)):
            known._warn(
                f"No training example of class {listing(lacking)} is classified correctly, so she "
                "uses the mean of all its examples, or if it has none that of all classes."
            )
        return {"patterns": patterns}

    def score(self, state: State, rows: Rows) -> Floats:
        z, patterns = rows.features, state["patterns"][rows.predicted]
        if self.similarity == "distance":
            return lengths(z - patterns)
        z, patterns = (unit(z), unit(patterns)) if self.similarity == "cosine" else (z, patterns)
        return -np.einsum("ij,ij->i", z, patterns)


class _AroundMean(Detector):
    uses: ClassVar[tuple[str, ...]] = ("logits", "head")

    def _needs(self, tap: Tap) -> Needs:
        yield Moments(tap, scatter=False)

    def fit(self, known: Known) -> State:
        return {"mean": known._summary(Moments(known._tap, scatter=False)).mean}


@final
class FDBD(_AroundMean):
    """Minus the mean distance to the decision boundaries, over that to the mean feature.

    This is fDBD (Liu and Qin, 2024).
    """

    name = "fdbd"

    def score(self, state: State, rows: Rows) -> Floats:
        logits, weight = rows.logits, rows.weight
        classes, own = np.unique(rows.predicted, return_inverse=True)
        squares = lengths(weight) ** 2
        both = squares[classes, None] + squares
        apart = both - 2 * weight[classes] @ weight.T
        distinct = apart > 1e-12 * both
        inverse = distinct / np.sqrt(np.where(distinct, apart, 1))
        inverse /= np.maximum(distinct.sum(1, keepdims=True), 1)
        distance = np.einsum("ij,ij->i", logits.max(1, keepdims=True) - logits, inverse[own])
        return -distance / np.maximum(lengths(rows.features - state["mean"]), 1e-12)


@final
class NCI(_AroundMean):
    """Minus the alignment with the predicted class's weights, and `alpha` times the L1 norm.

    It is inspired by neural collapse (Liu and Qin, 2025).
    """

    name = "nci"
    grid: ClassVar[Grid] = {"alpha": (1e-4, 1e-3, 1e-2, 1e-1)}

    alpha: NonNegativeFloat = 1e-4

    def score(self, state: State, rows: Rows) -> Floats:
        z = rows.features
        alignment = np.einsum("ij,ij->i", rows.weight[rows.predicted], unit(z - state["mean"]))
        return -alignment - self.alpha * np.abs(z).sum(1)
