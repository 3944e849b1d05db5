"""Bands that hold a whole curve or field, and draws whose sites err together."""

import math
from typing import Any

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, compact, refuse, row_blocks
from errorbar._errors import count, warn
from errorbar.prediction.continuous import Continuous
from errorbar.prediction.copula import FEWEST_RANKS, in_order_of
from errorbar.prediction.empirical import Point, Quantiles, Samples
from errorbar.prediction.parametric import LocationScale
from errorbar.prediction.together import SHARES, Together

_DRAWS = 1000
_LEAST_REACH = 0.25  # Of the std, so that a value that is seldom off a bound can leave it.
_SCORES = np.linspace(-8, 8, 4097)


def reach(p: Continuous, start: float | None = None) -> tuple[Floats, Floats, Floats]:
    """Return the centre, and how far the interval of level `start` reaches below and above it."""
    p = getattr(p, "_unconformal", p)
    if isinstance(p, Point):
        return p.mean, np.ones(p.shape), np.ones(p.shape)
    p._require("interval")
    tail = (1 - (start or 0.9)) / 2
    ends = p._levels if start is None and isinstance(p, Quantiles) else [tail, 1 - tail]
    lower, centre, upper = found = p.quantile([ends[0], 0.5, ends[-1]])
    refuse(np.isinf(found), "The prediction", "infinite quantile", "It needs finite ones.")
    # The median of a few draws is often one of the ends.
    centre = p.mean if isinstance(p, Samples) else centre
    floor = 0.5 * p._counts
    return centre, np.abs(centre - lower) + floor, np.abs(upper - centre) + floor


def stretches(y: Floats, centre: Floats, below: Floats, above: Floats) -> Floats:
    """Return the least multiple of its reach at which each interval holds `y`."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.abs(y - centre) / np.where(y < centre, below, np.where(y > centre, above, 1))


def standardised(p: Continuous, y: Floats) -> Floats:
    """Return the errors in units of their reach, with their signs. NaN stays."""
    centre, *sides = _band_reach(p)
    return np.sign(y - centre) * stretches(y, centre, *sides).clip(max=100)


def band_scores(p: Continuous, y: Floats) -> Floats:
    """Return `Together.scores`. NaN in `y` is unknown, and an example needs a known value."""
    scores = []
    for rows in row_blocks(len(p), math.prod(p.shape[1:]), cells=2**20):
        each = stretches(y[rows], *_band_reach(p[rows])).reshape(len(y[rows]), -1)
        ranks = _rank(SHARES, (~np.isnan(each)).sum(1, keepdims=True))
        scores.append(np.take_along_axis(np.sort(each), ranks - 1, 1))
    return np.concatenate(scores)


def band(p: Continuous, level: float, share: float) -> Floats:
    """Return shape `(2, *p.shape)`."""
    centre, below, above = _band_reach(p)
    factors = np.full(len(p), np.nan)
    for together in dict.fromkeys(() if p._together is None else compact(p._together)):
        factors[p._together == together] = _learnt_factor(together, level, share)
    for row in np.flatnonzero(np.isnan(factors)):
        factors[row] = _drawn_factor(p[row], level, share)
    factor = factors.reshape(-1, *[1] * (len(p.shape) - 1))
    # m + (y - m) can fall short of y, which would shut out a tied value.
    lengths = np.where(np.isinf(factor), factor, np.nan_to_num(factor, posinf=0) * [below, above])
    lengths += 8 * np.finfo(float).eps * (lengths + np.abs(centre)) * (lengths > 0)
    return getattr(p, "_unconformal", p)._within(
        np.stack([centre - lengths[0], centre + lengths[1]])
    )


def _band_reach(p: Any) -> tuple[Floats, Floats, Floats]:
    centre, below, above = reach(p)
    if not p._has_atoms or p._obstacle("std"):
        return centre, below, above
    least = np.nan_to_num(_LEAST_REACH * p.std, posinf=0)
    return centre, np.maximum(below, least), np.maximum(above, least)


def _rank(share: Any, size: Any) -> Any:
    """A product just above a whole number is that number: 150 * 0.82 is 123.00000000000001."""
    return np.ceil(share * size * (1 - 1e-12)).astype(int)


def _learnt_factor(together: Together, level: float, share: float) -> float:
    """Return NaN if draws are to tell it."""
    if together.scores is None:
        return np.nan
    scores = np.sort(together.scores[:, SHARES.searchsorted(share - 1e-9)])
    if (rank := _rank(level, len(scores) + 1)) <= len(scores):
        return float(scores[rank - 1])
    if together.conformal:
        warn(
            f"A band of level {level:g} needs at least {math.ceil(level / (1 - level) - 1e-9):,} "
            f"calibration examples, but had {count(len(scores), 'example')}, so it is infinite."
        )
    return np.inf if together.conformal else np.nan


def _drawn_factor(p: Continuous, level: float, share: float) -> float:
    p._require("sample")
    size, own, rng = math.prod(p.shape), _band_reach(p), np.random.default_rng(0)
    place, draws, scores = _rank(share, size) - 1, max(_DRAWS, round(20 / (1 - level))), []
    for some in row_blocks(draws, size, cells=2**22):
        each = stretches(p.sample(len(range(draws)[some]), seed=rng), *own).reshape(-1, size)
        scores.append(np.partition(each, place)[:, place])
    return float(np.quantile(np.concatenate(scores), level, method="higher"))


def coherent_sample(p: Any, n: int, rng: np.random.Generator) -> Floats:
    """Draw by the copulas of `p._together`. Each site keeps its own distribution."""
    result, base = np.empty((n, *p.shape)), getattr(p, "_unconformal", p)
    law = base._shared_law if isinstance(base, LocationScale) else None
    size = n if law else max(n, FEWEST_RANKS)
    table = None if law is None else _values_at_scores(law)
    for together in dict.fromkeys(compact(p._together)):
        every: Array = np.flatnonzero(p._together == together)
        factor = together.factor_for(p.shape[1:])
        for rows in (
            every[b] for b in row_blocks(len(every), size * result[:1, 0].size, cells=2**21)
        ):
            part = base[rows]
            if factor is None or not factor.size:
                result[:, rows] = part._sample(n, rng)
                continue
            z = np.tensordot(
                rng.standard_normal((size, len(rows), factor.shape[-1])), factor, (2, -1)
            )
            z += np.sqrt(np.maximum(1 - np.square(factor).sum(-1), 0)) * rng.standard_normal(
                z.shape
            )
            if table is None:
                result[:, rows] = in_order_of(z, part._sample(size, rng), axis=0)[:n]
            else:
                result[:, rows] = part._loc + part._scale * np.interp(z, _SCORES, table)
    return result


def _values_at_scores(law: Any) -> Floats:
    """A table of a symmetric distribution's quantiles is far faster than each one alone."""
    lower = np.ravel(law.quantile(special.ndtr(-np.abs(_SCORES))))
    return np.where(_SCORES > 0, -lower, lower)
