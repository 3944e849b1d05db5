"""Quantiles of a mixture, by solving cdf(x) = level."""

from collections.abc import Sequence
from typing import NamedTuple, Self, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, compact, take
from errorbar.prediction.bisection import bisect
from errorbar.prediction.continuous import Continuous
from errorbar.prediction.parametric import LocationScale, StudentT, smooth_leaves
from errorbar.prediction.standard import Standard, StandardT

_HALLEY_STEPS = 16
# Halley's method triples the correct digits, so after a step of this many of the narrowest
# component's scales, the error is near 1e-13 of them.
_LAST_STEP = 5e-5
# For so few rows, calling NumPy for each component costs more than the arithmetic.
FEW_ROWS = 32


@final
class _Leaves(NamedTuple):
    """Components with a density and of one family. Arrays are `(component, row)`."""

    weight: Floats
    loc: Floats
    scale: Floats
    law: Standard

    def at(self, rows: Array) -> Self:
        law = self.law
        if isinstance(law, StandardT) and law.df.shape[-1] > 1:
            law = StandardT(law.df[..., rows])
        weight, loc, scale = (take(array, rows, axis=1) for array in self[:3])
        return type(self)(weight, loc, scale, law)


def mixture_quantiles(mixture: Continuous, levels: Floats, stack: StudentT | None = None) -> Floats:
    """Return shape `(levels, n)` for a 1-D mixture, which may be of the rows of a `stack`."""
    n = len(mixture)
    if stack is None or not stack._scale.all():
        groups = _grouped(smooth_leaves(mixture))
        each = [_roots(mixture, groups, level, np.arange(n)) for level in levels[:, None]]
        return np.reshape(each, (len(levels), n))
    rows = np.arange(len(levels) * n) % n  # All the levels at once.
    df = stack._df[: len(compact(stack._df))]  # Members often share one, and its quantiles.
    loc, scale, df = (part.take(rows, 1) for part in (stack._loc, stack._scale, df))
    group = _Leaves(np.full(loc.shape, 1 / len(loc)), loc, scale, StandardT(df))
    return _roots(mixture, [group], levels.repeat(n), rows).reshape(len(levels), n)


def _roots(mixture: Continuous, groups: Sequence[_Leaves], level: Floats, owners: Array) -> Floats:
    """Solve for one level, or one for each of the groups' rows, which are `owners` in `mixture`."""
    # A mixture's quantile lies between those of its components.
    each = np.concatenate(
        [group.loc + group.scale * group.law.quantile(level) for group in groups]
        or [leaf._quantiles(level) for _, leaf in mixture._leaves()]
    )
    low, high, levels = each.min(0), each.max(0), np.full(len(owners), level)
    roots, (rows,) = high.copy(), (low < high).nonzero()
    if groups:
        roots = _first_guess(groups, each, level).clip(low, high)
        rows = _halley(groups, levels, roots, low, high, rows)
    if len(rows):
        roots[rows] = bisect(mixture._take(owners[rows])._cdf, levels[rows], low[rows], high[rows])
    return roots


def _grouped(leaves: Sequence[tuple[Floats, LocationScale]]) -> list[_Leaves]:
    if len({type(leaf) for _, leaf in leaves}) != 1 or len(leaves[0][1]) > FEW_ROWS:
        return [_Leaves(w[None], p._loc[None], p._scale[None], p._law) for w, p in leaves]
    weight, loc, scale = np.array([(w, p._loc, p._scale) for w, p in leaves]).swapaxes(0, 1)
    dfs = [leaf._df for _, leaf in leaves if isinstance(leaf, StudentT)]
    return [_Leaves(weight, loc, scale, StandardT(np.array(dfs)) if dfs else leaves[0][1]._law)]


def _first_guess(groups: Sequence[_Leaves], quantiles: Floats, level: Floats) -> Floats:
    """Average the components' quantiles, then widen for the scatter of their centres."""
    weights = np.concatenate([group.weight for group in groups])
    locs = np.concatenate([group.loc for group in groups])
    centre = (weights * locs).sum(0)
    within = (weights * (quantiles - locs)).sum(0)
    between = special.ndtri(level) * np.sqrt((weights * (locs - centre) ** 2).sum(0))
    return centre + np.sign(level - 0.5) * np.hypot(within, between)


def _halley(
    groups: Sequence[_Leaves], levels: Floats, roots: Floats, low: Floats, high: Floats, rows: Array
) -> Array:
    """Refine `roots` and their brackets in place, and return the rows that have not settled."""
    tolerance = _LAST_STEP * np.concatenate([group.scale for group in groups]).min(0)
    for _ in range(_HALLEY_STEPS):
        if not len(rows):
            break
        x, level = roots[rows], levels[rows]
        with np.errstate(invalid="ignore"):  # The density can be 0 between distant modes.
            if 2 * len(rows) > len(roots):  # Picking out most of the rows costs more than it saves.
                cdf, pdf, bend = _derivatives(groups, roots)[:, rows]
            else:
                cdf, pdf, bend = _derivatives([group.at(rows) for group in groups], x)
            newton = (level - cdf) / pdf
            step = newton / (1 + newton * bend / (2 * pdf)).clip(0.5, 2)
        low[rows] = below = np.where(cdf < level, x, low[rows])
        high[rows] = above = np.where(cdf < level, high[rows], x)
        settled = np.abs(step) <= np.maximum(tolerance[rows], np.spacing(np.abs(x)))
        trusted = settled | ((below < x + step) & (x + step < above))
        roots[rows] = np.where(trusted, x + step, (below + above) / 2)
        rows = rows[~settled]
    return rows


def _derivatives(groups: Sequence[_Leaves], x: Floats) -> Floats:
    """The mixture's CDF and its first two derivatives."""
    cdf, pdf, bend = result = np.zeros((3, *groups[0].loc.shape))
    for weight, loc, scale, law in groups:
        inverse_scale = 1 / scale
        z = (x - loc) * inverse_scale
        density = weight * inverse_scale * np.exp(law.log_pdf(z))
        cdf += weight * law.cdf(z)
        pdf += density
        bend -= density * inverse_scale * law.decay(z)
    return result.sum(1)
