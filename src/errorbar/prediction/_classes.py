"""Predictions of labels: one class out of several, or independent yes/no outputs."""

from abc import abstractmethod
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Array, Floats, Shape, check_level, floats, read_only, refuse
from errorbar._errors import InputError, listing, warn
from errorbar.prediction._base import Prediction
from errorbar.prediction._indexing import BLOCK
from errorbar.prediction._labels import check_classes, encode, label_array

# Wide enough for half precision, and for a file that keeps two decimals of a few classes.
_SUM_TOLERANCE = 0.0101
_USE_LOGITS = "Probabilities lie between 0 and 1. If these are logits, pass logits=..."
_USE_PROBS = "logits looks like probabilities: {}. If so, pass probs=..."


class Discrete(Prediction):
    """A prediction of labels. Log probabilities are kept, so that extreme logits lose nothing."""

    _sitewise = ("_probs", "_log_probs", "_information")
    _shared = ("_classes",)

    _probs: Floats  # Shape (*shape, classes), also for Bernoulli.
    _log_probs: Floats
    _information: Floats
    _classes: Array

    @property
    def shape(self) -> Shape:
        return self._probs.shape[:-1]

    @property
    @abstractmethod
    def probs(self) -> Floats: ...

    @property
    def label(self) -> Array:
        """The likeliest label. A tie goes to the first class."""
        return read_only(self._classes[self._probs.argmax(-1)])

    @property
    def entropy(self) -> Floats:
        """The total uncertainty, in nats."""
        return read_only(_entropy(self._probs, self._log_probs))

    @property
    def mutual_information(self) -> Floats:
        """The part of `entropy` that is disagreement between members. Zero for a single model."""
        return read_only(self._information)

    def log_prob(self, y: ArrayLike) -> Floats:
        """Return the log probability of each label in `y`."""
        codes, shape = self._encode(y)
        return np.take_along_axis(self._log_probs, codes[..., None], -1).reshape(shape)

    def _encode(self, y: Any) -> tuple[Array, Shape]:
        """Return the position of each label among the classes, and the shape for results."""
        labels, shape = self._align(label_array(self._by_name(y), "y"))
        return encode(labels, self._classes), shape

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        luck = rng.random((n, *self.shape))
        codes = np.zeros(luck.shape, dtype=np.intp)
        for boundary in np.moveaxis(self._probs.cumsum(-1), -1, 0)[:-1]:
            codes += luck >= boundary
        return self._classes[codes]

    def _columns(self, level: float) -> dict[str, Array]:
        return {
            "label": self.label,
            "confidence": self._probs.max(-1),
            "entropy": self.entropy,
            "mutual_information": self.mutual_information,
        }

    def _hold(self, probs: Floats | None, log_probs: Floats | None) -> None:
        if probs is None:
            assert log_probs is not None
            probs = np.exp(log_probs)
        with np.errstate(divide="ignore"):
            self._probs, self._log_probs = probs, np.log(probs) if log_probs is None else log_probs
        self._information = np.broadcast_to(0.0, self.shape)

    def _hold_members(self, log_probs: Floats) -> None:
        """Average the members' probabilities, and keep how much they disagree."""
        average = np.empty(log_probs.shape[1:])
        member_entropy = np.empty(average.shape[:-1])
        for start in range(0, len(average), BLOCK):
            rows = slice(start, start + BLOCK)
            members = log_probs[:, rows]
            peak = np.nan_to_num(members.max(0))
            with np.errstate(divide="ignore"):
                average[rows] = peak + np.log(np.exp(members - peak).mean(0))
            member_entropy[rows] = _entropy(np.exp(members), members).mean(0)
        self._hold(None, average)
        self._information = np.maximum(self.entropy - member_entropy, 0)


@final
class Categorical(Discrete):
    """One class out of several, for each example or pixel.

    Args:
        probs: Shape `(n, ..., classes)`, summing to 1 over the last axis.
        logits: Instead of `probs`: scores that a softmax turns into them.
        classes: The label of each class, in the order of the last axis. By default 0, 1, ...
    """

    def __init__(
        self,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        _require_one(probs, logits)
        if logits is not None:
            self._hold(None, _log_softmax(logits, "(examples, ..., classes)", least_axes=2))
        else:
            probs = _probabilities(probs)
            _require_classes(probs, "probs", "(examples, ..., classes)", least_axes=2)
            total = probs.sum(-1, keepdims=True)
            refuse(
                np.abs(total - 1) > _SUM_TOLERANCE,
                "probs",
                "unnormalised row",
                "Each must sum to 1 over the last axis. For logits pass logits=..., and for "
                "independent yes/no outputs use eb.Bernoulli.",
            )
            # Dividing by 1 + 1e-16 could move a probability across the edge of a bin.
            self._hold(probs / np.where(np.abs(total - 1) > 1e-12, total, 1), None)
        self._classes = check_classes(classes, self._probs.shape[-1])

    @classmethod
    def from_members(cls, logits: ArrayLike, *, classes: ArrayLike | None = None) -> Self:
        """Average the probabilities of an ensemble, given logits `(members, n, ..., classes)`."""
        result = object.__new__(cls)
        log_probs = _log_softmax(logits, "(members, examples, ..., classes)", least_axes=3)
        result._hold_members(_require_members(log_probs))
        result._classes = check_classes(classes, log_probs.shape[-1])
        return result

    @property
    def probs(self) -> Floats:
        """The probability of each class, with shape `(*shape, classes)`."""
        return read_only(self._probs)

    @property
    def classes(self) -> Array:
        """The labels, in the order of the last axis of `probs`."""
        return read_only(self._classes)

    def sets(self, level: float = 0.9) -> Array:
        """Mark the fewest classes whose probability reaches `level`, in a mask like `probs`.

        The sets are only as good as the probabilities: they carry no coverage guarantee.
        """
        level = check_level(level)
        order = np.argsort(-self._probs, axis=-1, kind="stable")
        ranked = np.take_along_axis(self._probs, order, -1)
        # The margin lets 0.6 + 0.3 reach 0.9.
        needed = ranked.cumsum(-1) - ranked < level * (1 - 1e-12)
        result = np.empty_like(needed)
        np.put_along_axis(result, order, needed, -1)
        return result

    def _describe(self) -> list[str]:
        return [f"classes=[{listing(self._classes)}]"]

    def _columns(self, level: float) -> dict[str, Array]:
        each = {f"prob_{label}": self._probs[..., i] for i, label in enumerate(self._classes)}
        return super()._columns(level) | each


@final
class Bernoulli(Discrete):
    """Independent yes/no outputs, with labels 0 and 1: one logit each, or multilabel.

    Args:
        probs: The probability of a 1, with the targets' shape, such as `(n,)` or `(n, labels)`.
        logits: Instead of `probs`: log odds.
    """

    _classes = read_only(np.arange(2))

    def __init__(self, probs: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        _require_one(probs, logits)
        if logits is not None:
            odds = np.atleast_1d(floats(logits, "logits", infinite=True))
            # A handful of real logits can lie between 0 and 1 by chance.
            if odds.size >= 20 and 0 <= odds.min() < odds.max() <= 1:
                warn(_USE_PROBS.format("every value is between 0 and 1"))
            self._hold(None, _log_sigmoids(odds))
        else:
            yes = np.atleast_1d(_probabilities(probs))
            self._hold(np.stack([1 - yes, yes], axis=-1), None)

    @classmethod
    def from_members(cls, logits: ArrayLike) -> Self:
        """Average the probabilities of an ensemble, given logits `(members, n, ...)`."""
        result = object.__new__(cls)
        log_probs = _log_sigmoids(floats(logits, "logits", infinite=True))
        result._hold_members(_require_members(log_probs))
        return result

    @property
    def probs(self) -> Floats:
        """The probability of a 1, with the targets' shape."""
        return read_only(self._probs[..., 1])

    def _columns(self, level: float) -> dict[str, Array]:
        return super()._columns(level) | {"prob": self.probs}


def _entropy(probs: Floats, log_probs: Floats) -> Floats:
    return np.abs((probs * np.where(probs > 0, log_probs, 0)).sum(-1))


def _log_sigmoids(logits: Floats) -> Floats:
    return np.stack([special.log_expit(-logits), special.log_expit(logits)], axis=-1)


def _log_softmax(values: ArrayLike, layout: str, *, least_axes: int) -> Floats:
    logits = floats(values, "logits", infinite=True)
    _require_classes(logits, "logits", layout, least_axes=least_axes)
    peak = logits.max(-1, keepdims=True)
    refuse(np.isinf(peak), "logits", "unusable row", "Each needs a finite largest value.")
    if logits.size and logits.min() >= 0 and np.abs(logits.sum(-1) - 1).max() < 1e-3:
        warn(_USE_PROBS.format("every row is nonnegative and sums to 1"))
    shifted = logits - peak
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def _probabilities(values: ArrayLike | None) -> Floats:
    probs = floats(values, "probs")
    refuse((probs < 0) | (probs > 1 + 1e-6), "probs", "impossible value", _USE_LOGITS)
    return np.minimum(probs, 1)


def _require_one(probs: object, logits: object) -> None:
    if (probs is None) == (logits is None):
        raise InputError("Pass exactly one of probs and logits.")


def _require_classes(array: Floats, name: str, layout: str, *, least_axes: int) -> None:
    if array.ndim < least_axes or array.shape[-1] < 2:
        raise InputError(
            f"{name} needs shape {layout} with at least two classes, but has shape "
            f"{array.shape}. For a single yes/no output, use eb.Bernoulli."
        )


def _require_members(log_probs: Floats) -> Floats:
    if log_probs.ndim < 3 or not len(log_probs):
        raise InputError("logits needs shape (members, examples, ...), with at least one member.")
    return log_probs
