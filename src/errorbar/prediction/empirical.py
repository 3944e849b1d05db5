"""Predictions that are given as values, not as a formula: points, quantiles and draws."""

from collections.abc import Iterator
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Array, Floats, Shape, floats, refuse, to_numpy
from errorbar._caching import cached_property
from errorbar._errors import InputError, count, warn
from errorbar.prediction.base import UnanswerableError
from errorbar.prediction.continuous import Continuous, Moments
from errorbar.prediction.parametric import normal

# Levels this close count as equal, since (1 - 0.9) / 2 is not 0.05 in floating point.
_SAME_LEVEL = 1e-12


class Empirical(Continuous):
    """Some values for each site, on a last axis. An increasing map acts on them directly."""

    _sitewise = ("_values",)
    _values: Floats

    @property
    def shape(self) -> Shape:
        return self._values.shape[:-1]

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        return self._with(_values=shift[..., None] + scale[..., None] * self._values)

    def _leaves(self) -> Iterator[tuple[Floats, Continuous]]:
        spare = np.nanmin(self._values, -1)
        for values in np.moveaxis(self._values, -1, 0):
            given = ~np.isnan(values)
            yield given / self._sizes, normal(np.where(given, values, spare), 0.0)

    @cached_property
    def _sizes(self) -> Array:
        """How many values each site has. The others are NaN."""
        return self._values.shape[-1] - np.isnan(self._values).sum(-1)

    @cached_property
    def _has_gaps(self) -> bool:
        return bool((self._sizes < self._values.shape[-1]).any())

    def _moments(self) -> Moments:
        mean, var = (np.nanmean, np.nanvar) if self._has_gaps else (np.mean, np.var)
        return Moments(mean(self._values, -1), var(self._values, -1), np.zeros(self.shape))

    def _cdf(self, y: Floats) -> Floats:
        return (self._values <= y[..., None]).sum(-1) / self._sizes

    def _pit(self, y: Floats) -> Floats:
        # The truth is one more draw, so it has one more rank than there are draws.
        below, reached = (self._values < y[:, None]).sum(-1), (self._values <= y[:, None]).sum(-1)
        return np.stack([below, reached + 1]) / (self._sizes + 1)

    def _crps(self, y: Floats, *, fair: bool = False) -> Floats:
        errors, sizes = np.sort(self._values - y[:, None]), self._sizes[:, None]
        positions = np.arange(errors.shape[-1])
        ranks = positions / (sizes - 1) if fair else (positions + 0.5) / sizes
        # Each term of this form is nonnegative, so nothing cancels.
        return 2 * np.nansum(errors * ((errors > 0) - ranks), -1) / self._sizes

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        # Whole draws, so that dependence between sites survives.
        draws = np.moveaxis(self._values, -1, 0)[rng.integers(self._values.shape[-1], size=n)]
        if self._has_gaps:
            picks = rng.integers(self._sizes, size=draws.shape)
            spare = np.take_along_axis(np.moveaxis(np.sort(self._values), -1, 0), picks, 0)
            return np.where(np.isnan(draws), spare, draws)
        return draws


@final
class Point(Empirical):
    """A single value for each target, with no uncertainty. Its CRPS is the absolute error."""

    def __init__(self, values: ArrayLike) -> None:
        self._values = np.atleast_1d(floats(values, "values"))[..., None]
        self._keep_index(values=values)

    def _obstacle(self, quantity: str) -> str | None:
        if quantity in ("mean", "crps"):
            return None
        return (
            "a Point states no uncertainty. Use mean, or add the spread of held-out errors "
            "with eb.Normal(p.mean, std)."
        )


@final
class Samples(Empirical):
    """The distribution that gives each of some draws the same weight.

    Quantiles are draws, never interpolated. An interval from few draws covers less than its
    level: the 90% interval of 20 draws holds a further draw 86% of the time.

    Args:
        draws: Shape `(draws, n, ...)`.
        skip_missing: Read NaN as a missing draw, so that some examples have fewer.
    """

    def __init__(self, draws: ArrayLike, *, skip_missing: bool = False) -> None:
        given, draws = draws, floats(draws, "draws", nan=skip_missing)
        if draws.ndim < 2 or not len(draws):
            raise InputError(
                f"draws needs shape (draws, examples, ...), with at least one draw, but has "
                f"shape {draws.shape}. For a single example, use draws[:, None]."
            )
        self._values = np.moveaxis(draws, 0, -1)
        self._keep_index_of_stack(given, "draws")
        if skip_missing:
            refuse(self._sizes == 0, "draws", "empty example", "Each needs a draw that is not NaN.")

    def _describe(self) -> list[str]:
        return [f"draws={self._values.shape[-1]}"]

    def _obstacle(self, quantity: str) -> str | None:
        if quantity == "log_prob":
            return "draws have no density. Use crps, or assume one with eb.Normal(p.mean, p.std)."
        if quantity.endswith("_std"):
            return (
                "draws do not say where their spread comes from. Use std, or give each "
                "member's distribution to eb.Mixture."
            )
        return None

    def _quantiles(self, levels: Floats) -> Floats:
        ranks = np.ceil((levels - _SAME_LEVEL) * self._sizes[:, None]).clip(1).astype(int)
        return np.take_along_axis(np.sort(self._values), ranks - 1, -1).T


@final
class Quantiles(Empirical):
    """Some quantiles of each target value, as from quantile regression.

    Between the given levels, quantiles are interpolated in a way that is exact for a normal
    distribution. Beyond them nothing is known, so there is no mean, density or CRPS.

    Args:
        levels: Shape `(levels,)`, distinct and strictly between 0 and 1.
        values: Shape `(levels, n, ...)`. Crossed quantiles are sorted, with a warning.
    """

    _shared = ("_levels",)

    def __init__(self, levels: ArrayLike, values: ArrayLike) -> None:
        given, levels = values, to_numpy(levels, "levels")
        if levels.dtype == np.float32:
            # Its 0.05 is 0.050000001, which would put the 90% interval out of reach.
            levels = levels.astype(str)
        levels, values = floats(levels, "levels"), floats(values, "values", infinite=True)
        refuse((levels <= 0) | (levels >= 1), "levels", "impossible value", "Use 0 < level < 1.")
        if levels.ndim != 1 or not 0 < len(levels) == len(np.unique(levels)):
            raise InputError(f"levels must be a list of distinct numbers, but got {levels}.")
        if values.ndim < 2 or len(values) != len(levels):
            raise InputError(
                f"values needs shape ({len(levels)}, examples, ...), with levels first, but has "
                f"shape {values.shape}. If each level is a column, pass values.T."
            )
        values = np.moveaxis(values[np.argsort(levels)], 0, -1)
        crossed = (values[..., 1:] < values[..., :-1]).any(axis=tuple(range(1, values.ndim)))
        if crossed.any():
            warn(f"The quantiles cross in {count(int(crossed.sum()), 'row')}, and were sorted.")
        self._levels, self._values = np.sort(levels), np.sort(values)
        self._keep_index_of_stack(given, "values")

    def _describe(self) -> list[str]:
        return [f"levels={np.array2string(self._levels, separator=', ', threshold=7)}"]

    def _obstacle(self, quantity: str) -> str | None:
        if quantity == "interval" and not self._levels[0] < 0.5 < self._levels[-1]:
            return "it needs quantiles on both sides of the median. Use quantile."
        if quantity in ("quantile", "interval"):
            return None
        return "quantiles say nothing about the tails beyond them. Use quantile or interval."

    def _quantiles(self, levels: Floats) -> Floats:
        return np.stack([self._interpolate(level) for level in levels])

    def _interpolate(self, level: float) -> Floats:
        known = self._levels
        nearest = np.abs(known - level).argmin()
        if abs(known[nearest] - level) <= _SAME_LEVEL:
            return self._values[:, nearest]
        if not known[0] < level < known[-1]:
            widest = 1 - 2 * max(known[0], 1 - known[-1])
            raise UnanswerableError(
                f"The {level:g} quantile is unknown: this prediction has levels from "
                f"{known[0]:g} to {known[-1]:g}."
                + (f" For an interval, use level={widest:g} or lower." if widest > 0 else "")
            )
        above = np.searchsorted(known, level)
        start, here, end = special.ndtri([known[above - 1], level, known[above]])
        share = (here - start) / (end - start)
        lower, upper = self._values[:, above - 1], self._values[:, above]
        with np.errstate(invalid="ignore"):
            value = np.clip((1 - share) * lower + share * upper, lower, upper)
        # Between two infinite ends, the safe reading is the wider interval.
        return np.where(np.isnan(value), lower if level < 0.5 else upper, value)
