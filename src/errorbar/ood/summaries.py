"""What is kept of the training rows as they stream by. None of it grows with their number."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np
import scipy

from errorbar._arrays import Array, Floats
from errorbar.ood.rows import FEATURES, KEYS, LABELS, LOGITS, Rows, Tap, joined, unit

SAMPLE = 10_000


@dataclass(unsafe_hash=True)
class Summary(ABC):
    """Statistics of one layer. A detector asks for them by an empty one with the same fields."""

    tap: Tap

    @abstractmethod
    def add(self, rows: Rows) -> None: ...


@final
class Reservoir:
    """Keeps the rows with the smallest keys, which are a uniform sample whatever the order."""

    def __init__(self, most: int, below: float = 1.0) -> None:
        self._most, self._below = most, below
        self._parts: list[Rows] = []

    def add(self, rows: Rows) -> list[Rows]:
        """Return the rows that it does not keep, or keeps no longer."""
        chosen = rows._columns[KEYS] < self._below
        self._parts += [rows._take(chosen)] if chosen.any() or not self._parts else []
        full = sum(map(len, self._parts)) > 1.25 * self._most
        return [rows._take(~chosen), *([self.trim()] if full else [])]

    def trim(self) -> Rows:
        """Put the rows in the random order of their keys, and return those that are too many."""
        rows, self._parts = joined(self._parts), []
        order = rows._columns[KEYS].argsort()
        if len(order) > self._most:
            self._below = rows._columns[KEYS][order[self._most]]
        self._parts = [rows._take(order[: self._most])]
        return rows._take(order[self._most :])

    @property
    def rows(self) -> Rows:
        return joined(self._parts)


@final
@dataclass(unsafe_hash=True)
class Sample(Summary):
    """At most `most` rows. `whole` ones have their logits and labels too."""

    most: int = SAMPLE
    whole: bool = False

    def __post_init__(self) -> None:
        self._kept, self.total = Reservoir(self.most), 0

    def add(self, rows: Rows) -> None:
        self.total += len(rows)
        self._kept.add(rows._only([self.tap, KEYS, *([FEATURES, LOGITS, LABELS] * self.whole)]))

    @cached_property
    def rows(self) -> Rows:
        self._kept.trim()
        return self._kept.rows._at(self.tap)


@final
@dataclass(unsafe_hash=True)
class Moments(Summary):
    """Each class's mean. Centred blocks are merged (Chan et al., 1979), as raw moments cancel.

    Attributes:
        normalise: Scale each row to length 1 first.
        scatter: Also sum the squared deviations from those means, which costs far more.
        correct: Count only the rows that the network classifies correctly.
    """

    normalise: bool = False
    scatter: bool = True
    correct: bool = False

    def __post_init__(self) -> None:
        self.classes, self.counts = np.zeros(0, dtype=np.int64), np.zeros(0)
        self.means = self.squares = np.zeros((0, 0))

    def add(self, rows: Rows) -> None:
        z, labels = rows._at(self.tap).features, rows.labels
        if self.correct:
            z, labels = (values[labels == rows.predicted] for values in (z, labels))
        z = unit(z) if self.normalise else z
        classes, own, counts = np.unique(labels, return_inverse=True, return_counts=True)
        shares = (1 / counts[own], (own, np.arange(len(z))))
        means = scipy.sparse.csr_array(shares, shape=(len(classes), len(z))) @ z
        slots = self._slots(classes, z.shape[1])
        before, step = self.counts[slots], means - self.means[slots]
        self.counts[slots] += counts
        self.means[slots] += step * (counts / (before + counts))[:, None]
        if self.scatter:
            between = step * np.sqrt(before * counts / (before + counts))[:, None]
            deviations = np.concatenate([z - means[own], between[before > 0]])
            self.squares += deviations.T @ deviations

    def _slots(self, classes: Array, width: int) -> Array:
        if not self.means.shape[1]:
            self.means = np.zeros((0, width))
            self.squares = np.zeros((width, width) if self.scatter else (0, 0))
        new = np.setdiff1d(classes, self.classes, assume_unique=True)
        if len(new):
            places = self.classes.searchsorted(new)
            self.classes = np.insert(self.classes, places, new)
            self.counts = np.insert(self.counts, places, 0)
            self.means = np.insert(self.means, places, 0, axis=0)
        return self.classes.searchsorted(classes)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def mean(self) -> Floats:
        return self.counts @ self.means / self.total

    def pooling(self, chosen: Array) -> "Moments":
        """Return the moments in which a mask of classes count as one, which comes last."""
        counts, pooled = self.counts[chosen], copy(self)
        mean = counts @ self.means[chosen] / counts.sum()
        between = (self.means[chosen] - mean) * np.sqrt(counts)[:, None]
        pooled.classes = np.append(self.classes[~chosen], self.classes[-1] + 1)
        pooled.counts = np.append(self.counts[~chosen], counts.sum())
        pooled.means = np.vstack([self.means[~chosen], mean])
        pooled.squares = self.squares + between.T @ between
        return pooled

    def within(self) -> Floats:
        """Return the covariance around the class means."""
        return self.squares / self.total

    def around(self, origin: Floats) -> Floats:
        """Return the second moment around one point."""
        offsets = (self.means - origin) * np.sqrt(self.counts / self.total)[:, None]
        return self.within() + offsets.T @ offsets


@final
@dataclass(unsafe_hash=True)
class Ranges(Summary):
    """The least and the greatest value of each feature, for each predicted class."""

    def __post_init__(self) -> None:
        self.ends: dict[int, tuple[Floats, Floats]] = {}
        self.counts = Counter[int]()

    def add(self, rows: Rows) -> None:
        values, predicted = rows._at(self.tap).features, rows.predicted
        self.counts.update(predicted.tolist())
        for label in np.unique(predicted).tolist():
            own = np.vstack([values[predicted == label], *self.ends.get(label, ())])
            self.ends[label] = own.min(0), own.max(0)


def shared(requests: Iterable[Summary]) -> dict[Summary, Summary]:
    """Return the one that serves each request. Means come from full moments, if there are any."""
    own = {one: one for one in requests}
    means = (one for one in own if isinstance(one, Moments))
    return own | {one: own.get(replace(one, scatter=True), own[one]) for one in means}
