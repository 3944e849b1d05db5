"""Precision, recall and average precision: of one class, and their mean over classes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np

from errorbar._arrays import Array, Floats, effective_size
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import Summary, UndefinedError, wilson
from errorbar.metrics.units import Sampling


@final
class OfClass(NamedTuple):
    """One class's score.

    Attributes:
        trials: The effective number of the examples that it is a mean over.
        influence: Its derivative by the weight of each of `rows`. The others have none.
    """

    value: float
    trials: float
    rows: Array
    influence: Floats


def precision(k: int, weight: Floats, codes: Array, label: Array) -> OfClass | None:
    return _share(label == k, codes == k, weight)


def recall(k: int, weight: Floats, codes: Array, label: Array) -> OfClass | None:
    return _share(codes == k, label == k, weight)


def _share(trials: Array, hits: Array, weight: Floats) -> OfClass | None:
    """As in scikit-learn, a class that occurs on one side only scores 0."""
    rows = np.flatnonzero(trials)
    if not len(rows):
        return OfClass(0.0, 0.0, rows, np.zeros(0)) if hits.any() else None
    weight, hits = weight[rows], hits[rows]
    value = min(float(weight[hits].sum() / weight.sum()), 1.0)
    return OfClass(value, effective_size(weight), rows, (hits - value) / weight.sum())


def average_precision(
    k: int, weight: Floats, codes: Array, probs: Floats, odds: Array
) -> OfClass | None:
    ranks = probs[:, k] if probs.shape[1] > 2 else odds if k else -odds
    return ranked_precision(ranks, codes == k, weight)


def ranked_precision(ranks: Array, positive: Array, weight: Floats) -> OfClass | None:
    """The mean, over the positives, of the precision among all that rank at least as high."""
    if not positive.any():
        return None
    rows = np.flatnonzero(ranks >= ranks[positive].min())
    rows = rows[np.argsort(ranks[rows])[::-1]]
    ranks, positive, weight = ranks[rows], positive[rows], weight[rows]
    tie = np.append(0, np.cumsum(ranks[1:] != ranks[:-1]))
    true, kept = np.bincount(tie, weight * positive), np.bincount(tie, weight).cumsum()
    precisions, total = true.cumsum() / kept, true.sum()
    value = min(float(true @ precisions / total), 1.0)
    # A value also moves the precision at every threshold that it reaches.
    gain, loss = ((x / kept)[::-1].cumsum()[::-1] for x in (true, true * precisions))
    influence = positive * (precisions - value + gain)[tie] - loss[tie]
    return OfClass(value, effective_size(weight[positive]), rows, influence / total)


def scored(classes: Sequence[int]) -> Sequence[int]:
    """Of two classes, only the second is scored."""
    return classes[1:] if len(classes) == 2 else classes


@final
@dataclass(frozen=True)
class MacroAverage(Summary):
    """The mean over those of `classes` that have the score, in each of some interleaved targets.

    Its interval is Wilson's, for as many trials as would be this precise. A class that is always
    right shows no scatter, so they are never more than the classes' sizes allow.
    """

    measure: Callable[..., OfClass | None]
    classes: Sequence[int]
    targets: int = 1

    def _each(self, weight: Floats, *terms: Array) -> Iterator[tuple[int, OfClass]]:
        for target in range(self.targets):
            own = [term[target :: self.targets] for term in (weight, *terms)]
            found = (self.measure(k, *own) for k in self.classes)
            yield from ((target, part) for part in found if part)

    def value(self, *terms: Array) -> float:
        return self.score(Sampling(len(terms[0])), *terms).value

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        influence, values, trials = np.zeros(sampling.sites), [], []
        for target, part in self._each(sampling.weights, *terms):
            influence[target :: self.targets][part.rows] += part.influence
            values.append(part.value)
            trials.append(part.trials)
        if not values:
            raise UndefinedError("It needs examples of the class.")
        value = float(np.mean(values))
        if len(sampling) < 2 or not any(trials):
            return Score(value, 0.0, 1.0)
        n = len(values) ** 2 / np.sum(1 / np.maximum(trials, 1))
        error = sampling.standard_error(influence) * sampling.sites / len(values)
        if 0 < value < 1 and error > 0:
            n = min(n, value * (1 - value) / (error * sampling.t / sampling.z) ** 2)
        elif sampling.unit is not None:  # With no scatter to go by, a unit counts as one trial.
            n = min(n, max(n * len(sampling) / sampling.sites, 1))
        return wilson(value, float(n), sampling)
