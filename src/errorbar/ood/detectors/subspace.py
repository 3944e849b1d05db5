"""Scores from the directions in which the training features hardly vary."""

from typing import ClassVar, final

import numpy as np
from pydantic import PositiveInt

from errorbar._arrays import Floats
from errorbar.ood.detectors.base import FeatureDetector, Grid, Needs
from errorbar.ood.detectors.plans import State
from errorbar.ood.detectors.shaping import Share
from errorbar.ood.detectors.softmax import softmax_of
from errorbar.ood.known import Known, UnsuitableError
from errorbar.ood.rows import FEATURES, Rows, Tap, lengths
from errorbar.ood.summaries import Moments, Sample


class _Subspace(FeatureDetector):
    """A score from the principal subspace.

    Args:
        dimension: That of the subspace, or the share of the variance that it holds. By default
            1000 for 2048 features or more, 512 for 768 or more, and else half of them.
    """

    grid: ClassVar[Grid] = {"dimension": (None, 256, 1000, 0.9, 0.95, 0.99)}

    dimension: PositiveInt | Share | None = None

    def _needs(self, tap: Tap) -> Needs:
        yield Moments(tap)

    def fit(self, known: Known) -> State:
        origin, values, vectors = known._cached(("spectrum", known._tap), lambda: _spectrum(known))
        # Features come in single precision, so smaller variances are rounding.
        rank, kept = int((values > 1e-12 * values[0]).sum()), self._kept(values)
        if kept >= rank > 1 and self.dimension is None:
            kept = rank // 2
            known._warn(
                f"The features span only {rank} of {len(values)} dimensions, so {self.name} takes "
                f"{kept} as the principal ones. Give more examples, or set dimension."
            )
        if not 0 < kept < rank:
            raise UnsuitableError(
                f"needs fewer principal dimensions than the {rank} that the features span, but has "
                f"{kept}. Give more examples, or a smaller dimension"
            )
        return {"origin": origin, "residual": vectors[:, kept:].copy(), "spectrum": values}

    def _kept(self, values: Floats) -> int:
        if isinstance(self.dimension, float):
            return int(values.cumsum().searchsorted(self.dimension * values.sum())) + 1
        width = len(values)
        return self.dimension or (1000 if width >= 2048 else 512 if width >= 768 else width // 2)

    def _residual(self, state: State, rows: Rows) -> Floats:
        return lengths((rows.features - state["origin"]) @ state["residual"])


@final
class Residual(_Subspace):
    """The distance from the principal subspace: the half of `ViM` that needs no logits."""

    name = "residual"

    def score(self, state: State, rows: Rows) -> Floats:
        return self._residual(state, rows)


@final
class ViM(_Subspace):
    """Energy, plus the distance from the principal subspace in logits (Wang et al., 2022)."""

    name = "vim"
    uses: ClassVar[tuple[str, ...]] = ("features", "logits", "true logits")

    def _needs(self, tap: Tap) -> Needs:
        yield from (Moments(tap), Sample(tap, whole=True))

    def fit(self, known: Known) -> State:
        state, rows = super().fit(known), known.rows
        alpha = rows.logits.max(1).mean() / self._residual(state, rows).mean()
        if alpha <= 0:
            known._warn(
                "The largest logit is negative on average, so vim counts a greater distance as "
                "more usual. Use residual or mahalanobis."
            )
        return state | {"alpha": alpha}

    def score(self, state: State, rows: Rows) -> Floats:
        return state["alpha"] * self._residual(state, rows) - softmax_of(rows).total


def _spectrum(known: Known) -> tuple[Floats, Floats, Floats]:
    """Return the origin, and the second moment's eigenvalues and vectors from the largest down."""
    moments, head = known._summary(Moments(known._tap)), known._origin.head
    # Where the head's logits are zero.
    own = known._tap == FEATURES
    origin = -np.linalg.pinv(head.weight) @ head.bias if head and own else moments.mean
    values, vectors = np.linalg.eigh(moments.around(origin))
    return origin, np.maximum(values[::-1], 0), vectors[:, ::-1]
