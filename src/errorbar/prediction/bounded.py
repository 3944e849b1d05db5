"""A prediction that keeps to its target's range."""

from collections.abc import Callable
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Array, Floats, compact, spread
from errorbar.prediction.continuous import Continuous, Moments, Transformed
from errorbar.prediction.crps import integrate_cdf, tail_moments
from errorbar.prediction.empirical import Empirical, Quantiles
from errorbar.prediction.mixture import Mixture
from errorbar.prediction.warped import Warped

WINDOW = 48  # Whole numbers around the median that are summed singly. The rest is integrated.
SMALL_TAIL, LOST_TAIL = 0.01, 1e-14
_FURTHEST_SCORE = 37.0  # Beyond it, a normal tail underflows.
AT_AN_END = 1e-4  # A whole number that is this near an end may have been the end in calibration.


@final
class Bounded(Transformed):
    """The distribution of `clip(z, low, high)`, where z follows `base`, and may be rounded first.

    What `base` puts beyond a bound lies on it. There, and at whole numbers, `log_prob` is a log
    probability. Within each member of an ensemble, the variance is split as that of `base` is.

    Args:
        low, high: One for each target, or one for all. They may be infinite.
        step: If not 0, z is rounded to `low` plus a multiple of this.
    """

    _sitewise = ("_base", "_low", "_high", "_step")
    _has_atoms = True

    def __init__(self, base: Continuous, low: ArrayLike, high: ArrayLike, step: ArrayLike) -> None:
        self._base, self._names = base, base._names
        self._low, self._high, self._step = (
            spread(np.asarray(limit, np.float64), base.shape, "A bound")
            for limit in (low, high, step)
        )

    @property
    def guarantee(self) -> str | None:
        return self._base.guarantee

    @property
    def _rule(self) -> Any:
        return self._base._rule  # type: ignore[attr-defined]

    def _on_grid(self, y: Floats, rounding: Callable[[Floats], Floats] = np.round) -> Floats:
        low, step = compact(self._low), compact(self._step)
        if not step.any():
            return y
        origin, unit = np.where(step > 0, low, 0), np.where(step > 0, step, 1)
        return np.where(step > 0, origin + unit * rounding((y - origin) / unit), y)

    def _clip(self, z: Floats) -> Floats:
        return np.clip(self._on_grid(z), self._low, self._high)

    def _within(self, ends: Floats) -> Floats:
        near = AT_AN_END * self._step
        lower, upper = (
            self._on_grid(ends[0] - near, np.ceil),
            self._on_grid(ends[1] + near, np.floor),
        )
        return np.stack([np.maximum(lower, self._low), np.minimum(upper, self._high)])

    def _edge(self, y: Floats) -> Floats:
        """Return the largest z that becomes at most `y`, for a `y` within the range."""
        return self._on_grid(y, np.floor) + self._step / 2

    def _cdf(self, y: Floats) -> Floats:
        inside = self._base._cdf(self._edge(np.clip(y, self._low, self._high)))
        return np.where(y < self._low, 0, np.where(y < self._high, inside, 1))

    def _normal_score(self, y: Floats) -> Floats:
        return self._scores_around(y)[1].clip(-_FURTHEST_SCORE, _FURTHEST_SCORE)

    def _scores_around(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the CDF just below `y`, and at it, as z-scores."""
        inside = np.clip(y, self._low, self._high)
        at = self._base._normal_score(self._edge(inside))
        below = at
        if self._step.any():
            below = self._base._normal_score(self._on_grid(inside, np.ceil) - self._step / 2)
        below = np.where(y <= self._low, -np.inf, np.where(y > self._high, np.inf, below))
        return below, np.where(y < self._low, -np.inf, np.where(y >= self._high, np.inf, at))

    def _at_normal_score(self, z: Floats) -> Floats:
        return self._clip(self._base._at_normal_score(z))

    def _quantiles(self, levels: Floats) -> Floats:
        return self._clip(self._base._quantiles(levels))

    def _pit(self, y: Floats) -> Floats:
        return np.stack([self._cdf(np.nextafter(y, -np.inf)), self._cdf(y)])

    def _log_prob(self, y: Floats) -> Floats:
        result = self._base._log_prob(y)
        rows = np.flatnonzero((self._step > 0) | (y <= self._low) | (y >= self._high))
        if len(rows):
            below, at = self._take(rows)._scores_around(y[rows])
            # The lower tail is the one that floating point resolves.
            less, more = special.log_ndtr(np.where(below > 0, [-at, -below], [below, at]))
            with np.errstate(invalid="ignore"):
                result[rows] = np.where(less < more, more + np.log(-np.expm1(less - more)), -np.inf)
        return result

    def _crps(self, y: Floats) -> Floats:
        # Between two whole numbers the CDF is flat, so the score is linear in y.
        inside = np.clip(y, self._low, self._high)
        below = self._on_grid(inside, np.floor)
        rest = (inside - below) * (2 * self._cdf(below) - 1) + np.abs(y - inside)
        return rest + self._integral(lambda gap, cdf: (cdf - (gap > 0)) ** 2, below)

    def _integral(self, exact: Callable[[Floats, Floats], Floats], at: Floats) -> Floats:
        """Integrate `exact(x - at, cdf(x))` over the range."""

        def term(gap: Floats, cdf: Floats) -> Floats:
            # A mixture's CDF may stop a rounding error short of 1, which would add up without end.
            return exact(gap, np.where(cdf > 1 - LOST_TAIL, 1, cdf))

        if not self._step.any():
            return integrate_cdf(self._base, term, at, self._low, self._high)
        start = np.maximum(
            self._quantiles(np.array([0.5]))[0] - WINDOW // 2 * self._step, self._low
        )
        end = np.minimum(start + WINDOW * self._step, self._high)
        x = start + self._step * (np.arange(WINDOW) + 0.5)[:, None]
        total = self._step * (term(x - at, self._base._cdf(x)) * (x < end)).sum(0)
        for limits in ((self._low, start), (end, self._high)):
            total += integrate_cdf(self._base, term, at, *limits)
        return total

    def _moments(self) -> Moments:
        base = self._base
        inner = base._base if isinstance(base, Warped) else base
        if isinstance(inner, Mixture) and inner._epistemic:
            parts = (p if inner is base else base._with(_base=p) for p in inner._components)
            return inner._pool([self._with(_base=part)._moments() for part in parts])
        mean, aleatoric, epistemic = base._moments()
        whole, shift, square = aleatoric + epistemic, np.zeros(len(self)), np.zeros(len(self))
        if self._obstacle("cdf"):
            return Moments(self._clip(mean), aleatoric, epistemic)
        with np.errstate(invalid="ignore"):
            share = np.nan_to_num(epistemic / whole)

        # A thin tail is quickly taken off the moments of the base. All else needs an integral.
        thin = (self._step == 0) & (whole > 0) & (whole < np.inf)
        for side, bound in ((-1, self._low), (1, self._high)):
            if len(rows := np.flatnonzero(thin & np.isfinite(bound))):
                gap = side * (bound - mean)[rows]
                mass, first, second = tail_moments(
                    self._base._take(rows), bound[rows], side * np.sqrt(whole[rows])
                )
                shift[rows] -= side * first
                square[rows] -= second + 2 * gap * first
                thin[rows] = mass < SMALL_TAIL
        mean, square = np.array(mean), square + whole
        if len(rows := np.flatnonzero(~thin)):
            part = self._take(rows)
            mean[rows] = median = part._quantiles(np.array([0.5]))[0]
            above = part._integral(lambda gap, cdf: (gap > 0) * (1 - cdf), median)
            shift[rows] = above - part._integral(lambda gap, cdf: (gap < 0) * cdf, median)
            square[rows] = part._integral(lambda gap, cdf: 2 * gap * ((gap > 0) - cdf), median)
        variance = np.maximum(square - shift**2, 0)
        return Moments(mean + shift, (1 - share) * variance, share * variance)

    def _dependence(self) -> Floats:
        """Keep the correlations of the base."""
        ratio = self.std / np.where(self._base.std > 0, self._base.std, 1)
        return self._base._dependence() * ratio[:, :, None] * ratio[:, None, :]

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self._clip(self._base._sample(n, rng))

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        moved = {name: shift + scale * getattr(self, name) for name in ("_low", "_high")}
        return self._with(**moved, _step=scale * self._step, _base=self._base._affine(shift, scale))


def bounded(p: Continuous, low: ArrayLike, high: ArrayLike, step: ArrayLike) -> Continuous:
    """Return a `Bounded`, or for quantiles and draws a prediction of the same kind.

    Quantiles were fitted to the whole numbers themselves, so rounding them would change coverage.
    """
    result = Bounded(p, low, high, 0 if isinstance(p, Quantiles) else step)
    if not isinstance(p, Empirical):
        return result
    return p._with(_values=np.moveaxis(result._clip(np.moveaxis(p._values, -1, 0)), 0, -1))


def unbounded(p: Continuous) -> Continuous:
    return p._base if isinstance(p, Bounded) else p


def latent_values(p: Continuous, y: Array) -> Floats:
    """Return values for `unbounded(p)` that would have become `y`, drawn where several would."""
    if not isinstance(p, Bounded):
        return y

    def draw(part: Bounded, y: Floats, uniform: Floats) -> Floats:
        below, at = special.ndtr(part._scores_around(y))
        level = np.clip(below + uniform * (at - below), 1e-9, 1 - 1e-9)
        return np.where(below < at, part._base._at_normal_score(special.ndtri(level)), y)

    return p._blockwise(draw, y, np.random.default_rng(0).random(p.shape))
