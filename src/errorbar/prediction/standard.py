"""The standard normal, Laplace and Student t distributions, behind one interface."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, final

import numpy as np
from scipy import special

from errorbar._arrays import Floats
from errorbar._caching import cached_property

_PIECES = 4096


class Standard(Protocol):
    """A symmetric distribution, which a location-scale prediction shifts and stretches."""

    def cdf(self, z: Floats) -> Floats: ...

    def quantile(self, levels: Floats) -> Floats: ...

    def log_pdf(self, z: Floats) -> Floats: ...

    def decay(self, z: Floats) -> Floats:
        """Minus the slope of the log density."""

    def tail_mean(self, z: Floats) -> Floats:
        """The integral of t * pdf(t) from z upwards."""

    def variance(self) -> Floats | float: ...

    def half_gap(self) -> Floats | float:
        """Half the mean distance between two independent draws."""


@final
class StandardNormal:
    def cdf(self, z: Floats) -> Floats:
        return special.ndtr(z)

    def quantile(self, levels: Floats) -> Floats:
        return special.ndtri(levels)

    def log_pdf(self, z: Floats) -> Floats:
        return -0.5 * z * z - 0.5 * math.log(2 * math.pi)

    def decay(self, z: Floats) -> Floats:
        return z

    def tail_mean(self, z: Floats) -> Floats:
        return np.exp(self.log_pdf(z))

    def variance(self) -> float:
        return 1.0

    def half_gap(self) -> float:
        return 1 / math.sqrt(math.pi)


@final
class StandardLaplace:
    def cdf(self, z: Floats) -> Floats:
        tail = 0.5 * np.exp(-np.abs(z))
        return np.where(z > 0, 1 - tail, tail)

    def quantile(self, levels: Floats) -> Floats:
        return np.copysign(np.log(2 * np.minimum(levels, 1 - levels)), levels - 0.5)

    def log_pdf(self, z: Floats) -> Floats:
        return -np.abs(z) - math.log(2)

    def decay(self, z: Floats) -> Floats:
        return np.sign(z)

    def tail_mean(self, z: Floats) -> Floats:
        distance = np.minimum(np.abs(z), 1e3)  # Infinity would give inf * 0.
        return 0.5 * (1 + distance) * np.exp(-distance)

    def variance(self) -> float:
        return 2.0

    def half_gap(self) -> float:
        return 0.75


@final
@dataclass(frozen=True)
class StandardT:
    df: Floats

    def cdf(self, z: Floats) -> Floats:
        if self.df.size == 1:
            return _tabulated_cdf(self.df.item(), z)
        return special.stdtr(self.df, z)

    def quantile(self, levels: Floats) -> Floats:
        return special.stdtrit(self.df, levels)

    def log_pdf(self, z: Floats) -> Floats:
        return np.log(self._peak) - (self.df + 1) / 2 * np.log1p(z * z / self.df)

    def decay(self, z: Floats) -> Floats:
        return (self.df + 1) * z / (self.df + z * z)

    def tail_mean(self, z: Floats) -> Floats:
        df = self.df
        return self._peak * df / (df - 1) * np.exp((1 - df) / 2 * np.log1p(z * z / df))

    def variance(self) -> Floats:
        return self.df / np.maximum(self.df - 2, 0)

    def half_gap(self) -> Floats:
        df = self.df
        return 2 * df / (df - 1) * self._peak**2 * np.sqrt(np.pi * df) / _rise(df - 0.5)

    @cached_property
    def _peak(self) -> Floats:
        return _rise(self.df / 2) / np.sqrt(np.pi * self.df)


def _rise(x: Floats) -> Floats:
    """Gamma(x + 1/2) / Gamma(x). A difference of log gammas would cancel for large x."""
    return special.poch(x, 0.5)


def _tabulated_cdf(df: float, z: Floats) -> Floats:
    """The t CDF to a relative 1e-11, also in the lower tail, at a fraction of SciPy's cost."""
    per_unit, (c0, c1, c2, c3) = _log_tail_spline(df)
    position = np.log1p(np.abs(z))
    position *= per_unit
    beyond = position >= _PIECES if position.max() >= _PIECES else None
    if beyond is not None:
        position[beyond] = 0
    piece = position.astype(np.intp)
    position -= piece
    tail = c3.take(piece)
    for coefficient in (c2, c1, c0):
        tail *= position
        tail += coefficient.take(piece)
    np.exp(tail, out=tail)
    if beyond is not None:
        tail[beyond] = special.stdtr(df, -np.abs(z[beyond]))
    # `tail` for negative z, else `1 - tail`, without the cost of a branch.
    return np.abs(np.subtract(z > 0, tail, out=tail), out=tail)


@lru_cache(maxsize=256)
def _log_tail_spline(df: float) -> tuple[float, tuple[Floats, ...]]:
    """Cubic Hermite pieces of log P(T > z), evenly spaced in log(1 + z)."""
    reach = 400 if df <= 100 else 30  # The tail must not underflow.
    step = math.log1p(reach) / _PIECES
    z = np.expm1(step * np.arange(_PIECES + 1))
    value = np.log(special.stdtr(df, -z))
    slope = -step * (1 + z) * np.exp(StandardT(np.array(df)).log_pdf(z) - value)
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    return 1 / step, (value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise)
