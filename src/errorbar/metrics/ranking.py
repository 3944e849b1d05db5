"""Scores of how well uncertainty ranks the errors, and others that are not means."""

import math
from dataclasses import replace
from functools import partial
from typing import final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, row_blocks
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import Summary, UndefinedError, rate
from errorbar.metrics.units import Sampling

_SET_STRATA = (2, 4, 11, 101)
_MOST_PLACEMENTS = 20_000


def running_risk(uncertainty: Floats, loss: Array) -> Floats:
    """Return the mean loss of the k most certain values, for k from 1. Ties share their losses."""
    order = np.argsort(uncertainty)
    ranked, totals = uncertainty[order], np.cumsum(loss[order], dtype=np.float64)
    kept, ends = np.arange(1, len(loss) + 1), np.flatnonzero(ranked[1:] != ranked[:-1])
    if len(ends) < len(loss) - 1:
        ends = np.append(ends, len(loss) - 1)
        totals = np.interp(kept, np.append(0, ends + 1), np.append(0, totals[ends]))
    return totals / kept


def aurc(confidence: Floats, correct: Array) -> float:
    return float(running_risk(-confidence, ~correct).mean())


def ause(error: Floats, uncertainty: Floats) -> float:
    error = np.abs(error)
    if not 0 < error.max() < np.inf:
        raise UndefinedError("It needs errors that are finite, and not all 0.")
    best = np.sort(error).cumsum() / np.arange(1, len(error) + 1)
    return max(float((running_risk(uncertainty, error) - best).mean() / best[-1]), 0.0)


def error_correlation(error: Floats, uncertainty: Floats) -> float:
    error = np.abs(error)
    if not _varies(uncertainty) or not _varies(error):
        raise UndefinedError("It needs errors and finite uncertainties that vary.")
    a, b = error - error.mean(), uncertainty - uncertainty.mean()
    return float(a @ b / math.sqrt((a @ a) * (b @ b)))


def r2(error: Floats, y: Floats, weight: Floats | None = None) -> float:
    if y.min() == y.max() or not np.isfinite(error).all():
        raise UndefinedError("It needs true values that vary, and finite errors.")
    mean = partial(np.average, weights=weight)
    return float(1 - mean(error**2) / mean((y - mean(y)) ** 2))


def variation(std: Floats) -> float:
    if len(std) < 2 or not 0 < std.mean() < np.inf:
        raise UndefinedError("It needs several standard deviations, positive and finite.")
    return float(std.std(ddof=1) / std.mean()) if _varies(std) else 0.0


def _varies(values: Floats) -> bool:
    return bool(np.isfinite(values).all() and np.ptp(values) > 1e-12 * np.abs(values).max())


@final
class Auroc(Summary):
    """The chance that a positive outranks a negative, with DeLong's interval on the logit scale."""

    def value(self, *terms: Array) -> float:
        return _area(*_sorted_classes(*terms))

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        ranks, positive = terms
        yes, no = _sorted_classes(ranks, positive)
        fewest = min(len(yes), len(no))
        if sampling.unit is None and sampling.weight is None:
            value, influence = _area(yes, no), None
        else:
            value, influence = _influence(ranks, positive, sampling.weights)
        if value in (0, 1) or fewest < 2:
            # There is no scatter to go by, so count each of the rarer class as one trial.
            trials = Sampling(fewest, confidence=sampling.confidence)
            _, low, high = rate(np.arange(fewest) < round(value * fewest), trials)
            return Score(value, min(low, value), max(high, value))
        if influence is None:
            variance = sum(
                _placements(own[:: 1 + len(own) // _MOST_PLACEMENTS], other).var(ddof=1) / len(own)
                for own, other in ((yes, no), (no, yes))
            )
            error = math.sqrt(variance)
        else:
            error = len(ranks) * sampling.standard_error(influence)
        margin = sampling.t * error / (value * (1 - value))
        return Score(
            value, *special.expit(special.logit(value) + np.array([-margin, margin])).tolist()
        )


def _influence(ranks: Array, positive: Array, weight: Floats) -> tuple[float, Floats]:
    """Return the AUROC, and its derivative by the weight of each value."""
    tie = np.unique(ranks, return_inverse=True)[1]
    yes, no = (np.bincount(tie, weight * side) for side in (positive, ~positive))
    wins, losses = no.cumsum() - no / 2, yes[::-1].cumsum()[::-1] - yes / 2
    pairs = yes.sum() * no.sum()
    value = float(np.clip(round(yes @ wins / pairs, 14), 0, 1))
    of_yes, of_no = wins - value * no.sum(), losses - value * yes.sum()
    return value, np.where(positive, of_yes[tie], of_no[tie]) / pairs


def _sorted_classes(ranks: Array, positive: Array) -> tuple[Array, Array]:
    yes, no = np.compress(positive, ranks), np.compress(~positive, ranks)
    if not len(yes) or not len(no):
        raise UndefinedError("It needs examples of both kinds.")
    yes.sort()
    no.sort()
    return yes, no


def _area(yes: Array, no: Array) -> float:
    few, many = (yes, no) if len(yes) < len(no) else (no, yes)
    total = 0.0
    for rows in row_blocks(len(few), cells=2**12):
        # Searching only the stretch that these can fall in keeps it in the cache.
        block = few[rows]
        start, stop = many.searchsorted(block[0]), many.searchsorted(block[-1], "right")
        total += start * len(block) + _halves_below(block, many[start:stop]).sum() / 2
    share = total / len(few) / len(many)
    return float(share if few is yes else 1 - share)


def _halves_below(values: Array, ordered: Array) -> Array:
    """Count two for each of `ordered` that is below a value, and one for each that equals it."""
    below = ordered.searchsorted(values)
    halves = 2 * below
    if len(ordered):
        tied = np.flatnonzero(ordered.take(below, mode="clip") == values)
        halves[tied] = below[tied] + ordered.searchsorted(values[tied], "right")
    return halves


def _placements(values: Array, ordered: Array) -> Floats:
    return _halves_below(values, ordered) / (2 * len(ordered))


@final
class WorstStratum(Summary):
    """The lowest coverage among sets of 0-1, 2-3, 4-10, 11-100 and more labels."""

    def value(self, *terms: Array) -> float:
        return min(float(terms[0][chosen].mean()) for chosen in _strata(terms[1]))

    def score(self, sampling: Sampling, *terms: Array) -> Score:
        strata = _strata(terms[1])
        jointly = replace(sampling, confidence=1 - (1 - sampling.confidence) / len(strata))
        rates = [rate(terms[0][chosen], jointly.of(chosen)) for chosen in strata]
        return Score(*np.min(rates, axis=0).tolist())


def _strata(sizes: Array) -> list[Array]:
    stratum = np.searchsorted(_SET_STRATA, sizes, "right")
    return [stratum == found for found in np.unique(stratum)]
