"""Calibration errors. Each is the size of some gaps between what was promised and observed.

Noise adds to that size whatever its sign, so an ordinary interval would miss a true value of 0.
By the triangle inequality, though, the estimate is off by at most the size of the noise. That
gives an interval which is safe, if somewhat wide.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal, NamedTuple, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, row_blocks
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import Summary, UndefinedError
from errorbar.metrics.units import Sampling

LEVELS = np.linspace(0, 1, 100)
_SIMULATIONS = 1000
_MOST_BINS = 200


class Gaps(NamedTuple):
    """Observed gaps, and ways to simulate them.

    Attributes:
        noise: Gives simulated sizes of the sampling error, as the observed outcomes imply it.
        null: The same, if the model were calibrated.
        dependence: Gives a term for each value, whose dependence within units stands for theirs.
    """

    observed: Floats
    noise: Callable[[], Floats]
    null: Callable[[], Floats]
    dependence: Callable[[], Array]


class CalibrationError(Summary):
    @abstractmethod
    def gaps(self, *terms: Array) -> Gaps: ...

    def weighted_gaps(self, weights: Floats, *terms: Array) -> Floats:
        raise UndefinedError("It has no weighted form.")

    @abstractmethod
    def size(self, gaps: Floats) -> Floats:
        """Reduce the last axis."""

    def value(self, *terms: Array) -> float:
        return float(self.size(self.gaps(*terms).observed))

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        return self.both(sampling, *terms)[0]

    def both(self, sampling: Sampling, *terms: Array) -> tuple[Score, Score]:
        """Return the score, and the mean and range of that of a perfectly calibrated model."""
        gaps = self.gaps(*terms)
        if sampling.weight is not None:
            gaps = gaps._replace(observed=self.weighted_gaps(sampling.weights, *terms))
        plain = sampling.unit is None and sampling.weight is None
        inflation = 1.0 if plain else sampling.inflation(gaps.dependence())
        noise, null = (inflation * draw() for draw in (gaps.noise, gaps.null))
        tail = (1 - sampling.confidence) / 2
        levels = [tail, 1 - tail, sampling.confidence]
        low, high, margins = np.quantile([null, noise], levels, axis=1).tolist()
        # A few outcomes that all agree show no noise, so that of the null counts too.
        # As in Wilson's interval, allow for mistakes too rare to have been seen.
        margin = max(*margins, sampling.z**2 / (sampling.effective_units + sampling.z**2))
        value = float(self.size(gaps.observed))
        score = Score(value, max(value - margin, 0.0), value + margin)
        return score, Score(float(null.mean()), low[0], high[0])

    def p_value(self, sampling: Sampling, *terms: Array) -> float:
        """Return how often a calibrated model would score as badly."""
        gaps = self.gaps(*terms)
        null = sampling.inflation(gaps.dependence()) * gaps.null()
        return (1 + np.sum(null >= self.size(gaps.observed))) / (1 + len(null))


class Bins(NamedTuple):
    """For each bin: how many probabilities fell in it, their sum, and how many came true."""

    size: Array
    promised: Array
    observed: Array


def bin_probabilities(
    probs: Array, hits: Array, bins: int, *, equal_mass: bool = False, keep_empty: bool = False
) -> Bins:
    """Bins are closed on the left, and the last holds 1. Equal values share a bin.

    Args:
        probs: Shape `(n,)`, or `(n, classes)` with class numbers as `hits`, binned class by class.
    """
    edges = np.arange(bins + 1) / bins
    if equal_mass:
        edges = equal_count_edges(probs, bins)
    classes = probs.shape[1] if probs.ndim > 1 else 1
    counts, sums = np.zeros(2 * bins * classes, dtype=np.int64), np.zeros(2 * bins * classes)
    for rows in row_blocks(len(probs), classes, cells=2**15 * min(classes, 8)):
        block, hit = probs[rows].astype(np.float64, copy=False), hits[rows]
        cell = (
            _find(edges, block)
            if equal_mass
            else _find_even(edges, block, probs.dtype == np.float32)
        )
        if probs.ndim > 1:
            cell = cell + bins * np.arange(classes)
            hit = hit[:, None] == np.arange(classes)
        cell += cell
        cell += hit
        flat = cell.astype(np.intp, copy=False).ravel()
        counts += np.bincount(flat, minlength=len(counts))
        np.add.at(sums, flat, block.ravel())
    count = counts[::2] + counts[1::2]
    used = (count > 0) | keep_empty
    return Bins(count[used], (sums[::2] + sums[1::2])[used], counts[1::2][used])


def _find(edges: Floats, values: Floats) -> Array:
    return np.searchsorted(edges, values, "right") - 1


def _find_even(edges: Floats, values: Floats, narrow: bool) -> Array:
    """Multiply in place of searching, which only values a rounding error from an edge need."""
    bins = len(edges) - 1
    if narrow:  # A float32 has so few digits that the product is exact.
        cell = (values * bins).astype(np.int16)
        cell -= cell == bins
        return cell
    cell = (values * (bins * (1 - 1e-15))).astype(np.intp)
    cell += values >= np.append(edges[1:-1], np.inf).take(cell)
    return cell


@final
@dataclass(frozen=True)
class Binned(CalibrationError):
    """The gap between probability and frequency, by bin: its weighted mean, or its maximum."""

    bins: int
    equal_mass: bool = False
    largest: bool = False

    def gaps(self, *terms: Array) -> Gaps:
        probs, hits = terms
        count, promised, observed = bin_probabilities(
            probs, hits, self.bins, equal_mass=self.equal_mass
        )
        weight = 1 / (count if self.largest else count.sum())

        def simulate(expected: Floats) -> Callable[[], Floats]:
            size = _SIMULATIONS if len(count) < 1000 else _SIMULATIONS // 5
            chance = np.clip(expected / count, 0, 1)
            return lambda: self.size((binomial_draws(count, chance, size) - expected) * weight)

        def dependence() -> Array:
            return hits - probs if probs.ndim == 1 else (hits == probs.argmax(1)) - probs.max(1)

        gaps = (observed - promised) * weight
        return Gaps(gaps, simulate(observed), simulate(promised), dependence)

    def weighted_gaps(self, weights: Floats, *terms: Array) -> Floats:
        (probs, hits), edges = terms, np.arange(self.bins) / self.bins
        pairs = (
            [(probs, hits)] if probs.ndim == 1 else [(x, hits == k) for k, x in enumerate(probs.T)]
        )
        gaps = [np.bincount(_find(edges, x), weights * (hit - x)) for x, hit in pairs]
        return np.concatenate(gaps) / probs.size

    def size(self, gaps: Floats) -> Floats:
        return np.abs(gaps).max(-1) if self.largest else np.abs(gaps).sum(-1)


def binomial_draws(count: Array, chance: Floats, size: int) -> Array:
    """Return seeded draws `(size, bin)`: a systematic sample of each distribution, shuffled.

    That is as unbiased as `Generator.binomial`, and several times faster for small bins.
    """
    n, p = count[:, None], chance[:, None]
    if len(count) > _MOST_BINS or count.max() > 10_000:
        return np.random.default_rng(0).binomial(n, p, (len(count), size)).T
    reach = int(6 * np.sqrt(n * p * (1 - p)).max()) + 6
    k = np.maximum(np.rint(n * p) - reach, 0) + np.arange(min(2 * reach, count.max()) + 1)
    rest = np.maximum(n - k, 0)
    log_mass = special.xlogy(k, p) + special.xlog1py(rest, -p)
    log_mass += special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(rest + 1)
    below = np.where(k > n, 0, np.exp(np.minimum(log_mass, 0))).cumsum(1)
    offsets, order = _shuffles(size)
    taken = (size * (below / below[:, -1:]) + offsets[: len(count)]).astype(np.intp)
    ordered = np.repeat(k.ravel(), np.diff(taken, prepend=0).ravel())
    return ordered.take(order[: len(count)]).T


@lru_cache(maxsize=1)
def _shuffles(size: int) -> tuple[Floats, Array]:
    rng = np.random.default_rng(0)
    places = np.arange(_MOST_BINS * size).reshape(_MOST_BINS, size)
    return rng.random((_MOST_BINS, 1)), rng.permuted(places, axis=1)


def share_below(bounds: Floats, levels: Floats, weight: Floats | float = 1.0) -> Floats:
    """Return the share of PIT values up to each level. Each is spread evenly over its bounds.

    Args:
        weight: That of each value, with a mean of 1.
    """
    (low, high), weight = bounds.T, np.broadcast_to(weight, len(bounds))
    wide = high - low > 1e-9
    share = np.bincount(np.searchsorted(levels, high[~wide]), weight[~wide], len(levels) + 1)
    total, slope = share.cumsum(dtype=float)[:-1], weight[wide] / (high - low)[wide]
    for sign, corner in ((1, low[wide]), (-1, high[wide])):
        first = np.searchsorted(levels, corner)
        slopes, offsets = (
            np.bincount(first, weights, len(levels) + 1).cumsum()[:-1]
            for weights in (slope, slope * corner)
        )
        total += sign * (slopes * levels - offsets)
    return np.clip(total / len(bounds), 0, 1)


def central_coverage(
    bounds: Floats, levels: Floats = LEVELS, weight: Floats | float = 1.0
) -> Floats:
    """Return the share of values that the central interval of each level holds."""
    upper = share_below(bounds, (1 + levels) / 2, weight)
    return np.clip(upper + share_below(1 - bounds[:, ::-1], (1 + levels) / 2, weight) - 1, 0, 1)


@final
@dataclass(frozen=True)
class Curve(CalibrationError):
    """The gap between the promised and observed coverage of central intervals, over all levels."""

    norm: Literal["mean", "rms", "area"]

    def gaps(self, *terms: Array) -> Gaps:
        (bounds,), n = terms, len(terms[0])
        covered = _curve(bounds)

        def noise() -> Floats:
            """At each level, it is that of a calibrated model at the level which was observed."""
            nearest = np.rint(covered * (len(LEVELS) - 1)).astype(np.intp)
            weights = np.bincount(nearest, minlength=len(LEVELS)) / len(LEVELS)
            power = 2 if self.norm == "rms" else 1  # The mean gap also serves for the area.
            return (np.abs(_null_gaps(n)) ** power @ weights) ** (1 / power)

        return Gaps(
            covered - LEVELS, noise, lambda: _null_sizes(self, n), lambda: abs(bounds.sum(1) - 1)
        )

    def weighted_gaps(self, weights: Floats, *terms: Array) -> Floats:
        return _curve(terms[0], weights) - LEVELS

    def size(self, gaps: Floats) -> Floats:
        if self.norm != "area":
            return np.sqrt((gaps**2).mean(-1)) if self.norm == "rms" else np.abs(gaps).mean(-1)
        left, right = gaps[..., :-1], gaps[..., 1:]
        height = np.abs(left) + np.abs(right)
        # Where the curve crosses the diagonal, two triangles take the place of a trapezium.
        crossing = 2 * np.maximum(-left * right, 0) / np.maximum(height, 1e-300)
        return (height - crossing).mean(-1) / 2


def _curve(bounds: Floats, weight: Floats | float = 1.0) -> Floats:
    return np.maximum.accumulate(central_coverage(bounds, LEVELS, weight))


# These serve the many targets, or groups of one size, that follow each other.
@lru_cache(maxsize=1)
def _null_gaps(n: int) -> Floats:
    """Simulate the gaps `(simulation, level)` of a calibrated model on n values."""
    shares = np.diff(LEVELS, prepend=0)
    return np.random.default_rng(0).multinomial(n, shares, _SIMULATIONS).cumsum(1) / n - LEVELS


@lru_cache(maxsize=3)
def _null_sizes(curve: Curve, n: int) -> Floats:
    return curve.size(_null_gaps(n))


def equal_count_edges(values: Floats, bins: int) -> Floats:
    """Return the distinct left edges of bins that hold about equally many values."""
    return np.unique(np.sort(values)[np.arange(bins) * len(values) // bins])


def equal_count_bins(values: Floats, bins: int) -> Array:
    """Number the bins from 0 without gaps. Equal values share a bin, so order cannot matter."""
    return _find(equal_count_edges(values, bins), values)


@final
@dataclass(frozen=True)
class Ence(CalibrationError):
    """The relative gap between predicted and observed RMSE, in bins of the predicted one."""

    bins: int

    def gaps(self, *terms: Array) -> Gaps:
        error, std = terms
        if not 0 < std.min() <= std.max() < np.inf:
            raise UndefinedError("It needs standard deviations that are positive and finite.")
        cell = equal_count_bins(std, self.bins)
        count, variance = np.bincount(cell), np.bincount(cell, std**2)
        ratio = np.sqrt(np.bincount(cell, error**2) / variance)
        # The variance of a squared z-score, pooled over bins, sets the noise of each.
        squares = (error / (std * np.maximum(ratio, 1e-150)[cell])) ** 2
        effective = variance**2 / np.bincount(cell, std**4)
        df = 2 * effective / max(squares.var() * len(cell) / max(len(cell) - len(count), 1), 2.0)

        @cache
        def null() -> Floats:
            draws = np.random.default_rng(0).chisquare(df, (_SIMULATIONS, len(df)))
            return np.abs(np.sqrt(draws / df) - 1) / len(df)

        return Gaps(ratio - 1, lambda: null() @ ratio, lambda: null().sum(1), lambda: squares)

    def size(self, gaps: Floats) -> Floats:
        return np.abs(gaps).mean(-1)
