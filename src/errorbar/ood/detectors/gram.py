"""Deviations of the channels' correlations from their ranges in training."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, final

import numpy as np
from pydantic import AfterValidator, Field

from errorbar._arrays import Floats
from errorbar._errors import listing
from errorbar.ood.detectors.aggregation import Aggregation
from errorbar.ood.detectors.base import FeatureDetector, Layers, Needs
from errorbar.ood.detectors.plans import Plan, State
from errorbar.ood.detectors.softmax import softmax_of
from errorbar.ood.known import Known, UnsuitableError
from errorbar.ood.reading.anatomy import Anatomy
from errorbar.ood.rows import Rows, Tap
from errorbar.ood.summaries import Ranges, Sample

_Orders = Annotated[
    tuple[Annotated[int, Field(ge=1, le=20)], ...],
    Field(min_length=1),
    AfterValidator(lambda orders: tuple(sorted(set(orders)))),
]


@final
class Gram(FeatureDetector):
    """How far the row sums of Gram matrices leave the predicted class's ranges.

    This is the detector of Sastry and Oore (2020). It reads whole maps, not pooled ones.

    Args:
        orders: The powers to which the maps are raised. The authors use 1 to 10.
        tail: The share of training values beyond each end of a range, such as 0.01.
        by_confidence: Divide by the largest probability, as the authors' code does.
    """

    name = "gram"
    uses: ClassVar[tuple[str, ...]] = ()

    layers: Layers = "stages"
    aggregation: Aggregation = "mean"
    orders: _Orders = (1, 2, 3, 4, 5)
    tail: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    by_confidence: bool = False

    def _uses(self) -> tuple[str, ...]:
        return ("logits",) * self.by_confidence

    def _tap(self, layer: str) -> Tap:
        return Tap(layer, self.orders)

    def _bound(self, anatomy: Anatomy) -> Plan:
        if self.layers is None:
            raise UnsuitableError("needs layers. Name some, or leave the setting out")
        plan = super()._bound(anatomy)
        return _ByConfidence(plan) if self.by_confidence else plan

    def _needs(self, tap: Tap) -> Needs:
        yield Sample(tap, whole=True) if self.tail else Ranges(tap)

    def fit(self, known: Known) -> State:
        if self.tail:
            values, predicted = known.rows.features, known.rows.predicted
            parts = {label: values[predicted == label] for label in np.unique(predicted).tolist()}
            ends = {k: np.quantile(v, [self.tail, 1 - self.tail], axis=0) for k, v in parts.items()}
            known._keeps_groups(map(len, parts.values()))
        else:
            ranges = known._summary(Ranges(known._tap))
            ends = {k: np.array(v) for k, v in ranges.ends.items()}
            known._keeps_groups(ranges.counts.values())
        classes, found = sorted(ends), np.array([ends[label] for label in sorted(ends)])
        if lacking := sorted({*range(known._origin.classes)} - {*classes}):
            known._warn(
                f"No training example is predicted as class {listing(lacking)}, so for it gram "
                "uses the range of all classes."
            )
        # The last row serves the classes that have none.
        low = np.vstack([found[:, 0], found[:, 0].min(0)])
        high = np.vstack([found[:, 1], found[:, 1].max(0)])
        return {"classes": np.array(classes), "low": low, "high": high}

    def score(self, state: State, rows: Rows) -> Floats:
        predicted, classes = rows.predicted, state["classes"]
        own = np.where(np.isin(predicted, classes), classes.searchsorted(predicted), -1)
        values, low, high = rows.features, state["low"][own], state["high"][own]
        under, over = np.maximum(low - values, 0), np.maximum(values - high, 0)
        # In another batch, rounding takes an example that set a range just outside it.
        by_order = np.abs([under + over, values]).reshape(2, len(values), len(self.orders), -1)
        excess, size = by_order.max(3)
        outside = (excess > 1e-5 * size).any(1)
        return outside * (under / (np.abs(low) + 1e-6) + over / (np.abs(high) + 1e-6)).sum(1)


@final
@dataclass(frozen=True)
class _ByConfidence(Plan):
    plan: Plan

    def needs(self) -> Iterator[Hashable]:
        return self.plan.needs()

    def _fit(self, known: Known) -> State:
        return self.plan.fit(known)

    def _score(self, state: State, rows: Rows) -> Floats:
        return self.plan.score(state, rows) * (1 + np.exp(softmax_of(rows).against))
