"""Change the head's input before a logit score reads it."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self, final

import numpy as np
from pydantic import Field, model_validator

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar._settings import Named, Registry
from errorbar.ood.detectors.plans import HELD_OUT, State
from errorbar.ood.known import Known, UnsuitableError
from errorbar.ood.rows import FEATURES, INPUTS, LABELS, Rows
from errorbar.ood.summaries import Sample

SHAPINGS: Registry["Shaping"] = Registry("shaping")
Share = Annotated[float, Field(gt=0, lt=1)]
_PRUNED = {"quantile": (0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)}
# Logits scaled by more than e to this power could not be squared.
_GREATEST_EXPONENT = 300


class Shaping(Named):
    registry: ClassVar[Registry[Any]] = SHAPINGS
    grid: ClassVar[Mapping[str, Sequence[Any]]] = _PRUNED
    _uses: ClassVar[tuple[str, ...]] = ("logits", "head")

    def _needs(self) -> Iterator[Hashable]:
        yield Sample(FEATURES, whole=True)

    def _fit(self, known: Known) -> State:
        if known.rows.features.min() < 0:
            known._warn(
                f"{self.name} assumes features that are never negative, but some are. "
                "On such networks, transformers among them, it is often no better than chance."
            )
        return {}

    @abstractmethod
    def _apply(self, state: State, rows: Rows) -> Floats: ...

    @abstractmethod
    def _pull_back(self, state: State, rows: Rows, direction: Floats) -> Floats:
        """Turn a gradient by the shaped features into one by the features."""

    def _shaped(self, state: State, rows: Rows) -> Rows:
        def make() -> Rows:
            columns = rows._columns | {FEATURES: self._apply(state, rows), LABELS: rows.labels}
            return Rows(columns, _Through(self, state, rows))

        return rows._cached(self, make)


@final
class _Through:
    """The network behind some rows, with a shaping before its head."""

    def __init__(self, shaping: Shaping, state: State, rows: Rows) -> None:
        # A copy, or the rows and their cache would keep each other alive.
        self._shaping, self._state, self._rows = shaping, state, rows._take(slice(None))
        origin = rows._origin
        self.head, self.classes, self.input_std = origin.head, origin.classes, origin.input_std

    def gradient(self, x: Array, direction: Floats) -> Array:
        return self._rows._gradient(self._shaping._pull_back(self._state, self._rows, direction))

    def rerun(self, x: Array) -> Rows:
        return self._shaping._shaped(self._state, self._rows._origin.rerun(x))


@final
class ReAct(Shaping):
    """Cap every activation at a quantile of all the training ones (Sun, Guo and Li, 2021).

    Args:
        quantile: That of the cap.
    """

    name = "react"
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {"quantile": (0.85, 0.9, 0.95, 0.99)}

    quantile: Share = 0.9

    def _fit(self, known: Known) -> State:
        return {"cap": np.asarray(np.quantile(known.rows.features, self.quantile))}

    def _apply(self, state: State, rows: Rows) -> Floats:
        return np.minimum(rows.features, state["cap"])

    def _pull_back(self, state: State, rows: Rows, direction: Floats) -> Floats:
        return direction * (rows.features < state["cap"])


class _Largest(Shaping):
    """Treats an example's largest activations otherwise than the rest.

    Args:
        quantile: The share of them that are not among the largest.
    """

    _prunes: ClassVar[bool] = True
    _scales: ClassVar[bool] = True

    def _kept(self, state: State, rows: Rows) -> Array:
        return _largest(rows, dict(self)["quantile"])

    def _summed(self, rows: Rows) -> Floats:
        return rows.features

    def _apply(self, state: State, rows: Rows) -> Floats:
        kept = self._kept(state, rows)
        z = rows.features * kept if self._prunes else rows.features
        return z * _factor(self._summed(rows), kept) if self._scales else z

    def _pull_back(self, state: State, rows: Rows, direction: Floats) -> Floats:
        z, summed, kept = rows.features, self._summed(rows), self._kept(state, rows)
        direction = direction * kept if self._prunes else direction
        if not self._scales:
            return direction
        total, inverse = _sums(summed, kept)
        slope = inverse * (1 - total * inverse * kept) * (summed == z)
        return _factor(summed, kept) * (direction + (direction * z).sum(1, keepdims=True) * slope)


@final
class AshP(_Largest):
    """Zero an example's activations below their `quantile` (Djurisic et al., 2023)."""

    name = "ash_p"
    _scales: ClassVar[bool] = False

    quantile: Share = 0.6


@final
class AshB(_Largest):
    """As `AshP`, and give the survivors equal parts of the sum of all."""

    name = "ash_b"

    quantile: Share = 0.65

    def _apply(self, state: State, rows: Rows) -> Floats:
        kept = self._kept(state, rows)
        return kept * (rows.features.sum(1) / kept.sum(1))[:, None]

    def _pull_back(self, state: State, rows: Rows, direction: Floats) -> Floats:
        mean = direction.mean(1, where=self._kept(state, rows), keepdims=True)
        return np.broadcast_to(mean, direction.shape)


@final
class AshS(_Largest):
    """As `AshP`, and multiply the survivors by exp(sum of all / their own sum)."""

    name = "ash_s"

    quantile: Share = 0.9


@final
class Scale(_Largest):
    """Multiply all activations by the factor of `AshS`, and zero none (Xu et al., 2024)."""

    name = "scale"
    _prunes: ClassVar[bool] = False

    quantile: Share = 0.85


_ENDS = (0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99)


@final
class AdaScale(_Largest):
    """`Scale`, with a lower quantile the more a nudge to the input moves the top activations.

    This is AdaSCALE-A (Regmi, 2025). It costs a backward and two further forward passes.

    Args:
        quantiles: The quantile for the largest move, and that for the smallest.
    """

    name = "adascale"
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        "quantiles": [(low, high) for low in _ENDS for high in _ENDS if low < high]
    }
    _uses: ClassVar[tuple[str, ...]] = ("logits", "head", "gradient")
    _prunes: ClassVar[bool] = False

    quantiles: tuple[Share, Share] = (0.75, 0.85)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.quantiles[0] > self.quantiles[1]:
            raise InputError(f"quantiles must be (low, high), but got {self.quantiles}.")
        return self

    def _needs(self) -> Iterator[Hashable]:
        yield from (INPUTS, HELD_OUT)

    def _fit(self, known: Known) -> State:
        return {"shifts": np.sort(_shift(known.held_out))}

    def _summed(self, rows: Rows) -> Floats:
        return np.maximum(rows.features, 0)

    def _kept(self, state: State, rows: Rows) -> Array:
        below = state["shifts"].searchsorted(_shift(rows), "right") / len(state["shifts"])
        low, high = self.quantiles
        return _largest(rows, low + (1 - below) * (high - low))


def _shift(rows: Rows) -> Floats:
    """Move the 5% of inputs that matter least to the top logit, and see what that does."""

    def measure() -> Floats:
        gradient = rows._gradient(rows.weight[rows.predicted])
        flat = -np.abs(gradient).reshape(len(rows), -1)
        chosen = _top(flat, np.sort(flat), max(int(0.05 * flat.shape[1]), 1))
        step = 0.5 * np.sign(gradient) * chosen.reshape(gradient.shape)
        z, moved = rows.features, rows._moved(step, in_pixels=False).features
        few, more = (_top(z, _ordered(rows), max(int(s * z.shape[1]), 1)) for s in (0.01, 0.05))
        return np.maximum(moved, 0).sum(1, where=more) + 10 * np.abs(moved - z).sum(1, where=few)

    if INPUTS not in rows._columns:
        raise UnsuitableError("needs the training inputs for adascale, and they are not kept")
    # It is dear, so it goes where nothing is forgotten.
    if "shift" not in rows._scores:
        rows._scores["shift"] = measure()
    return rows._scores["shift"]


def _ordered(rows: Rows) -> Floats:
    return rows._cached("ordered", lambda: np.sort(rows.features))


def _largest(rows: Rows, quantile: float | Floats) -> Array:
    width = rows.features.shape[1]
    many = np.maximum(width - np.round(np.multiply(quantile, width)).astype(int), 1)
    return _top(rows.features, _ordered(rows), many)


def _top(values: Array, ordered: Array, many: int | Array) -> Array:
    """Mark the `many` largest of each row. Of equal values, the first ones win."""
    last = ordered[np.arange(len(values)), -np.asarray(many)][:, None]
    chosen, many = values >= last, np.broadcast_to(many, len(values))
    tied = np.flatnonzero(chosen.sum(1) > many)
    above, equal = values[tied] > last[tied], values[tied] == last[tied]
    chosen[tied] = above | (equal & (equal.cumsum(1) <= (many[tied] - above.sum(1))[:, None]))
    return chosen


def _sums(z: Floats, kept: Array) -> tuple[Floats, Floats]:
    """Return the sum of all, and 1 over that of the kept; or 0 if that is not positive."""
    top = np.einsum("ij,ij->i", z, kept)[:, None]
    return z.sum(1, keepdims=True), np.divide(1, top, out=np.zeros_like(top), where=top > 1e-300)


def _factor(z: Floats, kept: Array) -> Floats:
    total, inverse = _sums(z, kept)
    return np.exp(np.minimum(total * inverse, _GREATEST_EXPONENT))
