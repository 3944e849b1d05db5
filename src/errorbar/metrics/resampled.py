"""The scores of `ranking` on all bootstrap resamples at once, for a breakdown into many parts.

`counts` has shape `(value, resample)`, and says how often each value was drawn. A result has one
number for each resample, which is NaN where the score is undefined.
"""

import numpy as np

from errorbar._arrays import Array, Floats, row_blocks


def r2(counts: Floats, error: Floats, y: Floats) -> Floats:
    return 1 - _means(counts, error**2)[0] / _variance(counts, y)


def variation(counts: Floats, std: Floats) -> Floats:
    n, variance = np.ones(len(std)) @ counts, np.nan_to_num(_variance(counts, std))
    return np.sqrt(variance * n / (n - 1)) / _means(counts, std)[0]


def error_correlation(counts: Floats, error: Floats, uncertainty: Floats) -> Floats:
    a, b = np.abs(error) - np.abs(error).mean(), uncertainty - uncertainty.mean()
    mean_a, mean_b, product = _means(counts, a, b, a * b)
    return (product - mean_a * mean_b) / np.sqrt(_variance(counts, a) * _variance(counts, b))


def aurc(counts: Floats, confidence: Floats, correct: Array) -> Floats:
    return _area(counts, -confidence, 1.0 - correct)


def ause(counts: Floats, error: Floats, uncertainty: Floats) -> Floats:
    error = np.abs(error)
    excess = _area(counts, uncertainty, error) - _area(counts, error, error)
    return np.maximum(excess / _means(counts, error)[0], 0)


def _means(counts: Floats, *terms: Floats) -> Floats:
    return np.array([term @ counts for term in terms]) / (np.ones(len(counts)) @ counts)


def _variance(counts: Floats, values: Floats) -> Floats:
    """NaN for a resample whose values do not vary."""
    centred = values - values.mean()
    mean, square = _means(counts, centred, centred**2)
    variance = square - mean**2
    varies = variance > np.maximum(1e-10 * square, (1e-13 * np.abs(values).max()) ** 2)
    return np.where(varies, variance, np.nan)


def _area(counts: Floats, uncertainty: Floats, loss: Floats) -> Floats:
    """The mean of `running_risk`.

    Of n values, the j-th most certain has the weight (H(n) - H(j - 1)) / n in it, where H is the
    harmonic number. The first k of those H(j - 1) add up to k H(k) - k.
    """
    order = np.argsort(uncertainty)
    ranked, drawn = uncertainty[order], counts.astype(np.int32).take(order, 0)
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    kept = drawn.cumsum(0, dtype=np.int32)
    k = np.arange(kept[-1].max() + 1)
    harmonic = np.append(0, np.cumsum(1 / k[1:]))
    summed = k * harmonic - k
    if len(ends) == len(loss):
        steps = loss[order] - np.append(loss[order[1:]], 0)
        blocks = row_blocks(*counts.shape, cells=2**14)
        lost = sum(steps[rows] @ summed.take(kept[rows]) for rows in blocks)
    else:  # Ties share their losses.
        starts = np.append(0, ends[:-1] + 1)
        sizes = np.diff(kept[ends], axis=0, prepend=0)
        shared = np.add.reduceat(drawn * loss[order, None], starts) / np.maximum(sizes, 1)
        lost = (shared * np.diff(summed.take(kept[ends]), axis=0, prepend=0)).sum(0)
    return (harmonic[kept[-1]] * (loss @ counts) - lost) / kept[-1]
