"""Quantiles of a mixture, by solving cdf(x) = level."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, take
from errorbar.prediction.bisection import bisect
from errorbar.prediction.continuous import Continuous
from errorbar.prediction.parametric import LocationScale, smooth_leaves

_HALLEY_STEPS = 16
# Halley's method triples the correct digits, so after a step of this many of the narrowest
# component's scales, the error is near 1e-13 of them.
_LAST_STEP = 5e-5


def mixture_quantiles(mixture: Continuous, levels: Floats) -> Floats:
    """Return shape `(levels, n)` for a 1-D mixture."""
    leaves, smooth = list(mixture._leaves()), smooth_leaves(mixture)
    result = np.empty((len(levels), len(mixture)))
    for level, roots in zip(levels, result, strict=True):
        # A mixture's quantile lies between those of its components.
        each = np.concatenate([leaf._quantiles(np.array([level])) for _, leaf in leaves])
        low, high = each.min(0), each.max(0)
        roots[:] = high
        rows = np.flatnonzero(low < high)
        if smooth:
            roots[:] = np.clip(_first_guess(smooth, each, level), low, high)
            rows = _halley(smooth, level, roots, low, high, rows)
        if len(rows):
            roots[rows] = bisect(mixture._take(rows)._cdf, level, low[rows], high[rows])
    return result


def _first_guess(
    leaves: Sequence[tuple[Floats, LocationScale]], quantiles: Floats, level: float
) -> Floats:
    """Average the components' quantiles, then widen for the scatter of their centres."""
    weights, locs = np.array([w for w, _ in leaves]), np.array([p._loc for _, p in leaves])
    centre = (weights * locs).sum(0)
    within = (weights * (quantiles - locs)).sum(0)
    between = special.ndtri(level) * np.sqrt((weights * (locs - centre) ** 2).sum(0))
    return centre + np.sign(level - 0.5) * np.hypot(within, between)


def _halley(
    leaves: Sequence[tuple[Floats, LocationScale]],
    level: float,
    roots: Floats,
    low: Floats,
    high: Floats,
    rows: Array,
) -> Array:
    """Refine `roots` and their brackets in place, and return the rows that have not settled."""
    tolerance = _LAST_STEP * np.min([leaf._scale for _, leaf in leaves], axis=0)
    for _ in range(_HALLEY_STEPS):
        if not len(rows):
            break
        x = roots[rows]
        whole = len(rows) == len(roots)
        active = leaves if whole else [(take(w, rows), leaf._take(rows)) for w, leaf in leaves]
        with np.errstate(invalid="ignore"):  # The density can be 0 between distant modes.
            cdf, pdf, bend = _derivatives(active, x)
            newton = (level - cdf) / pdf
            step = newton / np.clip(1 + newton * bend / (2 * pdf), 0.5, 2)
        low[rows] = below = np.where(cdf < level, x, low[rows])
        high[rows] = above = np.where(cdf < level, high[rows], x)
        settled = np.abs(step) <= np.maximum(tolerance[rows], np.spacing(np.abs(x)))
        trusted = settled | ((below < x + step) & (x + step < above))
        roots[rows] = np.where(trusted, x + step, (below + above) / 2)
        rows = rows[~settled]
    return rows


def _derivatives(leaves: Sequence[tuple[Floats, LocationScale]], x: Floats) -> Floats:
    """The mixture's CDF and its first two derivatives."""
    cdf, pdf, bend = result = np.zeros((3, len(x)))
    for weight, leaf in leaves:
        law, inverse_scale = leaf._law, 1 / leaf._scale
        z = (x - leaf._loc) * inverse_scale
        density = weight * inverse_scale * np.exp(law.log_pdf(z))
        cdf += weight * law.cdf(z)
        pdf += density
        bend -= density * inverse_scale * law.decay(z)
    return result
