"""Predictions of labels: one class out of several, or independent yes/no outputs."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, ClassVar, Self, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import (
    Array,
    Floats,
    Shape,
    check_level,
    floats,
    read_only,
    refuse,
    row_blocks,
)
from errorbar._caching import cached_property
from errorbar._errors import InputError, listing, warn
from errorbar.prediction.base import Prediction, UnanswerableError
from errorbar.prediction.class_arrays import (
    average_members,
    dirichlet_information,
    entropy_of,
    largest_of,
    mass_before,
    total_of,
)
from errorbar.prediction.indexing import fill, flatten, runs
from errorbar.prediction.labels import check_classes, classes_of, encode, label_array
from errorbar.prediction.sites import TOKENS

# Wide enough for half precision.
_SUM_TOLERANCE = 0.0101
# The most numbers for one example, 2 kB of them, that an ensemble keeps for recalibration.
MOST_KEPT = 512
_USE_LOGITS = "Probabilities lie between 0 and 1. If these are logits, pass logits=..."
_USE_PROBS = "logits looks like probabilities: {}. If so, pass probs=..."


class Discrete(Prediction):
    """A prediction of labels."""

    # It holds just what it was given, so that extreme logits lose nothing and a large prediction
    # can be scored one block at a time.

    _sitewise: ClassVar[tuple[str, ...]] = ("_held", "_information", "_members")
    _shared: ClassVar[tuple[str, ...]] = ("_classes", "_holds_logits")

    _held: Array
    _holds_logits: bool
    _information: Floats
    _classes: Array
    # Nothing, or one array with the members' `_held` along the axis after the sites.
    _members: tuple[Array, ...] = ()

    @property
    def shape(self) -> Shape:
        return self._information.shape

    @cached_property
    def _probs(self) -> Floats:
        """Shape `(*shape, classes)`, also for Bernoulli."""
        held = self._held.astype(np.float64, copy=False)
        return np.exp(self._log_probs) if self._holds_logits else self._complete(held)

    @cached_property
    def _log_probs(self) -> Floats:
        if self._holds_logits:
            return self._normalise(self._held.astype(np.float64, copy=False))
        with np.errstate(divide="ignore"):
            return np.log(self._probs)

    @staticmethod
    @abstractmethod
    def _complete(probs: Floats) -> Floats: ...

    @staticmethod
    @abstractmethod
    def _normalise(logits: Floats) -> Floats: ...

    @property
    @abstractmethod
    def probs(self) -> Floats:
        """The probability of each class, or of a 1 for yes-or-no outputs."""

    @property
    def label(self) -> Array:
        """The likeliest label. A tie goes to the first class."""
        codes = self._blockwise(lambda p: p._probs.argmax(-1), dtype=np.intp)
        return read_only(self._classes[codes])

    @property
    def entropy(self) -> Floats:
        """The total uncertainty, in nats."""
        return read_only(self._blockwise(lambda p: entropy_of(p._probs, p._log_probs)))

    @property
    def mutual_information(self) -> Floats:
        """The part of `entropy` that is disagreement between members. Zero for a single model."""
        return read_only(self._information)

    def log_prob(self, y: ArrayLike) -> Floats:
        """Return the log probability of each label in `y`."""
        codes, shape = self._encode(y)
        return self._blockwise(type(self)._log_prob, codes).reshape(shape)

    def mask(self, level: float = 0.9) -> Array:
        """Mark the pixels that hold the share `level` of an image's foreground, on average.

        Only a conformal prediction of pixels has a mask.
        """
        raise UnanswerableError(
            "This prediction has no mask: only a calibrated prediction of pixels does. Apply "
            "eb.calibrate(p, y, method='conformal') first, or use label."
        )

    def _keep(self, members: Floats) -> None:
        if len(self.shape) < 3 and len(members) * math.prod(members.shape[2:]) <= MOST_KEPT:
            with np.errstate(over="ignore"):
                self._members = (np.moveaxis(members, 0, len(self.shape)).astype(np.float32),)

    @classmethod
    def _joinable(cls, parts: Sequence[Self]) -> Sequence[Self]:
        """Ensembles of different sizes are joined without their members."""
        sizes = {tuple(x.shape[1:] for x in part._members) for part in parts}
        return parts if len(sizes) == 1 else [part._with(_members=()) for part in parts]

    def _log_prob(self, codes: Array) -> Floats:
        return np.take_along_axis(self._log_probs, codes[:, None], -1)[:, 0]

    def _encode(self, y: Any) -> tuple[Array, Shape]:
        """Return the position of each label among the classes, and the shape for results."""
        labels, shape = self._align(label_array(self._by_name(y), "y"))
        return encode(labels, self._classes), shape

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        uniform = rng.random((n, *self.shape))
        codes = np.zeros(uniform.shape, dtype=np.intp)
        for boundary in np.moveaxis(self._probs.cumsum(-1), -1, 0)[:-1]:
            codes += uniform >= boundary
        return self._classes[codes]

    def _columns(self, level: float) -> dict[str, Array]:
        return {
            "label": self.label,
            "confidence": largest_of(self._probs),
            "entropy": self.entropy,
            "mutual_information": self.mutual_information,
        }

    def _blocks(self) -> Iterator[tuple[slice, Self]]:
        """Yield a few rows at a time."""
        for rows in row_blocks(len(self), math.prod(self._held.shape[1:])):
            yield rows, self._map(itemgetter(rows))

    def _runs(self) -> Iterator[tuple[Any, ...]]:
        """Yield the indices of blocks whose probabilities stay in the cache."""
        return runs(self.shape, max(2**16 // len(self._classes), 1))

    def _blockwise(
        self, method: Callable[..., Array], *arrays: Array, dtype: Any = float, last: Shape = ()
    ) -> Array:
        """Work on 1-D blocks, so that no float64 copy of all the probabilities is made."""
        result = np.empty((*self.shape, *last), dtype)
        for index in self._runs():
            # A prediction that is one block already may have its probabilities cached.
            whole = len(self.shape) == 1 and index[0].stop - index[0].start >= len(self)
            block = self if whole else self._block(index)
            fill(result, index, method(block, *(flatten(array, index) for array in arrays)))
        return result


class Categorical(Discrete):
    """One class out of several, for each example, token or pixel.

    Args:
        probs: Shape `(n, ..., classes)`, summing to 1 over the last axis, but for rounding to
            two or more decimals.
        logits: Instead of `probs`: scores that a softmax turns into them.
        classes: The label of each class, in the order of the last axis. By default a
            DataFrame's columns, without a prefix such as "p_"; or else 0, 1, ...
        tokens: The shape is `(texts, tokens, classes)`, and not that of separate targets. Labels
            that hold -100, are masked or differ in length show that too.
    """

    def __init__(
        self,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        tokens: bool = False,
    ) -> None:
        _require_one(probs, logits)
        layout, self._holds_logits = "(examples, ..., classes)", logits is not None
        if logits is not None:
            self._held = _logits(logits, layout, least_axes=2)
        else:
            self._held = _probabilities(probs)
            _require_classes(self._held, "probs", layout, least_axes=2)
            self._held = _unrounded(self._held)
        self._information = np.broadcast_to(0.0, self._held.shape[:-1])
        classes = classes_of(probs if logits is None else logits, classes)
        self._classes = check_classes(classes, self._held.shape[-1])
        if tokens:
            if self._held.ndim != 3:
                raise InputError(
                    f"Tokens need shape (texts, tokens, classes), not {self._held.shape}."
                )
            self._stated_sites = TOKENS
        self._keep_index(probs=probs, logits=logits)

    @classmethod
    def from_members(
        cls,
        logits: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        strength: ArrayLike | None = None,
    ) -> Self:
        """Average the probabilities of an ensemble, given logits `(members, n, ..., classes)`.

        Args:
            strength: Shape `(members, n, ...)`. Each member is then a Dirichlet distribution with
                concentrations `strength * softmax(logits)`, which adds to `mutual_information`.
        """
        members = _logits(logits, "(members, examples, ..., classes)", least_axes=3)
        log_probs = cls._normalise(members.astype(np.float64))
        result = cls._averaged(*average_members(log_probs), classes)
        if strength is not None:
            result._information += dirichlet_information(log_probs, strength).mean(0)
        else:
            result._keep(log_probs)
        result._keep_index_of_stack(logits, "logits")
        return result

    @classmethod
    def _averaged(cls, log_probs: Array, information: Array, classes: ArrayLike | None) -> Self:
        """Take an ensemble's mean as it is, with no copy."""
        result = object.__new__(cls)
        result._held, result._holds_logits, result._information = log_probs, True, information
        result._classes = check_classes(classes, log_probs.shape[-1])
        return result

    @staticmethod
    def _complete(probs: Floats) -> Floats:
        total = total_of(probs)[..., None]
        # Dividing by 1 + 1e-16 could move a probability across the edge of a bin.
        return probs / np.where(np.abs(total - 1) > 1e-12, total, 1)

    @staticmethod
    def _normalise(logits: Floats) -> Floats:
        shifted = logits - largest_of(logits)[..., None]
        shifted -= np.log(total_of(np.exp(shifted)))[..., None]
        return shifted

    @property
    def probs(self) -> Floats:
        """The probability of each class, with shape `(*shape, classes)`."""
        return read_only(self._probs)

    @property
    def classes(self) -> Array:
        """The labels, in the order of the last axis of `probs`."""
        return read_only(self._classes)

    def sets(self, level: float = 0.9, *, by_class: bool = True) -> Array:
        """Mark the fewest classes whose probability reaches `level`, in a mask like `probs`.

        These carry no guarantee. A conformal prediction returns its calibrated sets instead.

        Args:
            by_class: If the prediction comes from `fit` or `wrap`, add the labels that it takes to
                cover each class on their held-out rows.
        """
        reach = check_level(level) * (1 - 1e-12)  # The margin lets 0.6 + 0.3 reach 0.9.
        return self._blockwise(
            lambda p: mass_before(p._probs) < reach, dtype=bool, last=self._classes.shape
        )

    def _describe(self) -> list[str]:
        return [f"classes=[{listing(self._classes)}]"]

    def _columns(self, level: float) -> dict[str, Array]:
        each = {f"prob_{label}": self._probs[..., i] for i, label in enumerate(self._classes)}
        return super()._columns(level) | each

    def _set_texts(self, level: float) -> Array | None:
        if len(self.shape) > 1:
            return None
        names = self._classes.astype(str)
        return np.array([" | ".join(names[chosen]) for chosen in self.sets(level)], dtype=object)


@final
class Bernoulli(Discrete):
    """Independent yes/no outputs, with labels 0 and 1: one logit each, or multilabel.

    Args:
        probs: The probability of a 1, with the targets' shape, such as `(n,)` or `(n, labels)`.
        logits: Instead of `probs`: log odds.
    """

    _shared = (*Discrete._shared, "_of_answers")
    _classes = read_only(np.arange(2))
    # Whether a 1 means that an answer is right, so that being sure of a 0 is no reason to keep it.
    _of_answers = False

    def __init__(self, probs: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        _require_one(probs, logits)
        self._holds_logits = logits is not None
        if logits is not None:
            self._held = odds = np.atleast_1d(floats(logits, "logits", infinite=True, narrow=True))
            # A handful of real logits can lie between 0 and 1 by chance.
            if odds.size >= 20 and 0 <= odds.min() < odds.max() <= 1:
                warn(_USE_PROBS.format("every value is between 0 and 1"))
        else:
            self._held = np.atleast_1d(_probabilities(probs))
        self._information = np.broadcast_to(0.0, self._held.shape)
        self._keep_index(probs=probs, logits=logits)

    @classmethod
    def from_members(cls, logits: ArrayLike) -> Self:
        """Average the probabilities of an ensemble, given logits `(members, n, ...)`."""
        result = object.__new__(cls)
        members = floats(logits, "logits", infinite=True)
        average, result._information = average_members(cls._normalise(members))
        result._keep(members)
        result._keep_index_of_stack(logits, "logits")
        result._held, result._holds_logits = average[..., 1] - average[..., 0], True
        return result

    @staticmethod
    def _complete(probs: Floats) -> Floats:
        return np.stack([1 - probs, probs], axis=-1)

    @staticmethod
    def _normalise(logits: Floats) -> Floats:
        return np.stack([special.log_expit(-logits), special.log_expit(logits)], axis=-1)

    @property
    def probs(self) -> Floats:
        """The probability of a 1, with the targets' shape."""
        return read_only(self._probs[..., 1])

    def _columns(self, level: float) -> dict[str, Array]:
        return super()._columns(level) | {"prob": self.probs}


def _logits(values: ArrayLike, layout: str, *, least_axes: int) -> Floats:
    logits = floats(values, "logits", infinite=True, narrow=True)
    _require_classes(logits, "logits", layout, least_axes=least_axes)
    refuse(
        np.isinf(largest_of(logits)), "logits", "unusable row", "Each needs a finite largest value."
    )
    if logits.size and logits.min() >= 0 and np.abs(total_of(logits) - 1).max() < 1e-3:
        warn(_USE_PROBS.format("every row is nonnegative and sums to 1"))
    return logits


def _probabilities(values: ArrayLike | None) -> Floats:
    probs = floats(values, "probs", narrow=True)
    if probs.min(initial=0) >= 0 and probs.max(initial=1) <= 1:
        return probs
    refuse((probs < 0) | (probs > 1 + 1e-6), "probs", "impossible value", _USE_LOGITS)
    return np.minimum(probs, 1)


def _unrounded(probs: Floats) -> Floats:
    """Refuse a sum that rounding cannot explain, and share out evenly what rounding lost."""
    off = np.abs(total_of(probs) - 1) > _SUM_TOLERANCE
    if not off.any():
        return probs
    rows = probs[off].astype(np.float64)
    lost, half = 1 - total_of(rows), np.zeros(len(rows))
    for scale in (1e4, 1e3, 1e2):
        half[(np.abs(rows * scale - np.rint(rows * scale)) <= 2e-7 * scale).all(1)] = 0.5 / scale
    refuse(
        np.abs(lost) > half * np.where(lost > 0, rows.shape[1], (rows > 0).sum(1)) + 1e-6,
        "probs",
        "unnormalised row",
        "Each must sum to 1 over the last axis. For logits pass logits=..., and for "
        "independent yes/no outputs use eb.Bernoulli.",
    )
    result = probs.copy()
    result[off] = rows + lost.clip(0)[:, None] / rows.shape[1]
    return result


def _require_one(probs: object, logits: object) -> None:
    if (probs is None) == (logits is None):
        raise InputError("Pass exactly one of probs and logits.")


def _require_classes(array: Floats, name: str, layout: str, *, least_axes: int) -> None:
    if array.ndim < least_axes or array.shape[-1] < 2:
        raise InputError(
            f"{name} needs shape {layout} with at least two classes, but has shape "
            f"{array.shape}. For a single yes/no output, use eb.Bernoulli."
        )
