"""Turn per-site terms into a score with a 95% interval.

Terms have shape `(examples, sites)`. Only examples count as independent: the targets of a row
and the pixels of an image do not.
"""

import math

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar.metrics._scores import Score

_Z = float(special.ndtri(0.975))


def mean(terms: Floats) -> Score:
    """The mean, with Student's t interval."""
    means = terms.mean(1)
    value = float(means.mean())
    if math.isinf(value):
        return Score(value, value, value)
    n = len(means)
    margin = _t(n) * float(means.std(ddof=1)) / math.sqrt(n) if n > 1 else math.inf
    return Score(value, value - margin, value + margin)


def nonnegative_mean(terms: Floats) -> Score:
    """The mean of terms that cannot be negative."""
    value, low, high = mean(terms)
    return Score(value, max(low, 0.0), high)


def root_mean(squares: Floats) -> Score:
    """The root of the mean. The t interval is taken on the log scale, since squares are skewed."""
    value, low, high = mean(squares)
    if math.isinf(high) or value == 0:
        return Score(math.sqrt(value), math.sqrt(max(low, 0)), math.sqrt(high))
    root, factor = math.sqrt(value), math.exp((high - value) / (2 * value))
    return Score(root, root / factor, root * factor)


def rate(hits: Array) -> Score:
    """A proportion, with Wilson's interval.

    With several sites per example, n is replaced by the number of independent trials that
    would give the same variance, which lies between the counts of examples and of sites.
    """
    shares = hits.mean(1)
    value, n = float(shares.mean()), float(len(shares))
    if hits.shape[1] > 1 and shares.min() < shares.max():
        trials = n * value * (1 - value) / float(shares.var(ddof=1))
        n = min(max(trials * (_Z / _t(len(shares))) ** 2, n), hits.size)
    centre, shrink = value + _Z**2 / (2 * n), 1 + _Z**2 / n
    margin = _Z * math.sqrt(value * (1 - value) / n + (_Z / (2 * n)) ** 2)
    low, high = (centre - margin) / shrink, (centre + margin) / shrink
    return Score(value, low if value > 0 else 0.0, high if value < 1 else 1.0)


def calibration_error(terms: Floats, bins: int = 15) -> Score:
    """The binned ECE, from pairs of confidence and outcome on a last axis.

    Noise in a bin adds to the ECE whatever its sign, so a calibrated model scores above 0. The
    lower end therefore also subtracts the most that noise adds on average. That makes the
    interval conservative, and lets it reach 0. Bins are closed on the left; the last holds 1.
    """
    n, sites = terms.shape[:2]
    gaps, variances, square = np.zeros(bins), np.zeros(bins), 0.0
    inner_edges, step = np.arange(1, bins) / bins, max(2**14 // sites, 1)
    for start in range(0, n, step):
        confidence, outcome = np.moveaxis(terms[start : start + step], -1, 0)
        rows = len(confidence)
        cells = np.searchsorted(inner_edges, confidence, "right") + bins * np.arange(rows)[:, None]
        each = np.bincount(cells.ravel(), (outcome - confidence).ravel(), rows * bins)
        each = each.reshape(rows, bins) / (n * sites)
        gaps += each.sum(0)
        variances += (each**2).sum(0)
        square += float((np.abs(each).sum(1) ** 2).sum())
    value = float(np.abs(gaps).sum())
    bias = math.sqrt(2 / math.pi) * float(np.sqrt(variances).sum())
    # As in Wilson's interval, the second term allows for mistakes too rare to have been seen.
    margin = _Z * math.sqrt(square + (_Z / n) ** 2)
    return Score(value, max(value - bias - margin, 0.0), min(value + margin, 1.0))


def _t(n: int) -> float:
    return float(special.stdtrit(n - 1, 0.975))
