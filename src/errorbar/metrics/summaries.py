"""Turn one term for each value into a score with an interval."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.metrics.scores import Score
from errorbar.metrics.units import Sampling

# Up to this many values, the counts of all the resamples take little memory.
_MOST_AT_ONCE = 4000


class UndefinedError(Exception):
    """These data give the score no value."""


class Summary(ABC):
    """`terms` are arrays with one entry for each value on their first axis."""

    @abstractmethod
    def value(self, *terms: Array) -> float: ...

    @abstractmethod
    def score(self, sampling: Sampling, *terms: Array) -> Score: ...


@final
@dataclass(frozen=True)
class Mean(Summary):
    """The mean, with Student's interval.

    Attributes:
        positive: The terms are not negative, and so likely to be skewed. The interval is then
            taken on the log scale.
        root: Report the square root.
    """

    positive: bool = True
    root: bool = False

    def value(self, *terms: Array) -> float:
        mean = float(terms[0].mean(dtype=np.float64))
        return math.sqrt(mean) if self.root else mean

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        mean = sampling.mean(terms[0])
        error = math.inf if math.isinf(mean) else sampling.standard_error(terms[0])
        return self.around(mean, sampling.t * error)

    def around(self, mean: float, margin: float) -> Score:
        if math.isinf(mean):
            return Score(mean, mean, mean)
        if not self.positive:
            return Score(mean, mean - margin, mean + margin)
        if not mean or margin > 30 * mean:
            score = Score(mean, 0.0, math.inf if margin else 0.0)
        else:
            score = Score(mean, mean * math.exp(-margin / mean), mean * math.exp(margin / mean))
        return Score(*map(math.sqrt, score)) if self.root else score


@final
class Rate(Summary):
    def value(self, *terms: Array) -> float:
        return int(np.count_nonzero(terms[0])) / len(terms[0])

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        return rate(terms[0], sampling)


def rate(hits: Array, sampling: Sampling | None = None) -> Score:
    """A proportion. Dependent trials count as the fewer independent ones that are as precise."""
    sampling = Sampling(len(hits)) if sampling is None else sampling
    return wilson(sampling.mean(hits), len(hits) / sampling.inflation(hits) ** 2, sampling)


def wilson(value: float, n: float, sampling: Sampling) -> Score:
    """The interval of a proportion of n independent trials."""
    z = sampling.z
    if sampling.rates == "normal":
        margin = z * math.sqrt(value * (1 - value) / n)
        return Score(value, max(value - margin, 0.0), min(value + margin, 1.0))
    centre, shrink = value + z**2 / (2 * n), 1 + z**2 / n
    margin = z * math.sqrt(value * (1 - value) / n + (z / (2 * n)) ** 2)
    low, high = (centre - margin) / shrink, (centre + margin) / shrink
    return Score(value, low if value > 0 else 0.0, high if value < 1 else 1.0)


@final
@dataclass(frozen=True)
class Bootstrap(Summary):
    """Any statistic, with Student's interval on its bootstrap standard error.

    Attributes:
        least: With `most`, the range of the statistic.
        at_once: The same statistic from `resampled`, which is much faster on few values.
    """

    statistic: Callable[..., float]
    least: float = 0.0
    most: float = math.inf
    at_once: Callable[..., Floats] | None = None

    def value(self, *terms: Array) -> float:
        return self.statistic(*terms)

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        terms += () if sampling.weight is None else (sampling.weights,)
        value = self.statistic(*terms)
        if self.at_once and sampling.weight is None and sampling.sites <= _MOST_AT_ONCE:
            with np.errstate(all="ignore"):
                found = self.at_once(sampling.resample_counts, *terms)
            error = _standard_error(sampling, found[~np.isnan(found)])
        else:
            error = bootstrap_error(sampling, lambda at: self.statistic(*(t[at] for t in terms)))
        margin = sampling.t * error
        return Score(value, max(value - margin, self.least), min(value + margin, self.most))


def bootstrap_error(sampling: Sampling, statistic: Callable[[Array], float]) -> float:
    """Return the standard error of a statistic of the values at some positions."""
    found = []
    for rows in sampling.resamples():
        with suppress(UndefinedError):
            found.append(statistic(rows))
    return _standard_error(sampling, np.array(found))


def _standard_error(sampling: Sampling, found: Floats) -> float:
    enough = len(found) > 20 and len(sampling) > 1 and np.isfinite(found).all()
    return sampling.resample_factor * float(np.std(found, ddof=1)) if enough else math.inf
