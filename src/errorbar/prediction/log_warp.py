"""A logarithm for skewed targets that is defined on the whole line."""

import math
from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Floats
from errorbar._errors import InputError


@final
@dataclass(frozen=True)
class LogWarp:
    """The increasing map `z = +-log|y - pole|` on `[low, high]`, continued by its tangents.

    Put the pole below `low` for right skew and above `high` for left skew. The straight ends
    matter: the exponential of a Student t has no mean.
    """

    low: float
    high: float
    pole: float

    def __post_init__(self) -> None:
        finite = all(map(math.isfinite, (self.low, self.high, self.pole)))
        if not finite or self.low > self.high or self.low <= self.pole <= self.high:
            raise InputError(f"{self} needs finite low <= high, and a pole outside that range.")

    def forward(self, y: ArrayLike) -> Floats:
        """Map targets to the warped scale."""
        return Curve.of(self).forward(np.asarray(y, dtype=np.float64))

    def inverse(self, z: ArrayLike) -> Floats:
        """Map warped values back to targets."""
        return Curve.of(self).inverse(np.asarray(z, dtype=np.float64))

    def log_slope(self, y: ArrayLike) -> Floats:
        """Return the log of the derivative of `forward`."""
        return Curve.of(self).log_slope(np.asarray(y, dtype=np.float64))


class Curve(NamedTuple):
    """Warps as arrays: `y = origin + unit * bent_expm1(sign(unit) * z - offset, reach)`.

    In this form a change of units touches only `origin` and `unit`, and the identity is exact.
    """

    origin: Floats
    unit: Floats
    offset: Floats
    reach: Floats

    @classmethod
    def of(cls, warp: LogWarp | None) -> "Curve":
        if warp is None:
            return cls(*np.array([0.0, 1.0, 0.0, 0.0]))
        origin = warp.low if warp.pole < warp.low else warp.high
        unit = origin - warp.pole
        reach = math.log1p((warp.high - warp.low) / abs(unit))
        return cls(*np.array([origin, unit, math.log(abs(unit)), reach]))

    def forward(self, y: Floats) -> Floats:
        u = (y - self.origin) / self.unit
        inside = np.clip(u, 0, np.expm1(self.reach))
        return np.sign(self.unit) * (self.offset + np.log1p(inside) + (u - inside) / (1 + inside))

    def log_slope(self, y: Floats) -> Floats:
        inside = np.clip((y - self.origin) / self.unit, 0, np.expm1(self.reach))
        return -np.log(np.abs(self.unit)) - np.log1p(inside)

    def exponent(self, z: Floats) -> Floats:
        """The argument of `bent_expm1`."""
        return np.sign(self.unit) * z - self.offset

    def inverse(self, z: Floats) -> Floats:
        return self.origin + self.unit * bent_expm1(self.exponent(z), self.reach)

    def inverse_slope(self, z: Floats) -> Floats:
        return np.abs(self.unit) * np.exp(np.clip(self.exponent(z), 0, self.reach))

    def kinks(self) -> tuple[Floats, Floats]:
        """The values of z at which the tangents take over."""
        return np.sign(self.unit) * self.offset, np.sign(self.unit) * (self.offset + self.reach)


def bent_expm1(w: Floats, reach: Floats) -> Floats:
    """`exp(w) - 1` between 0 and `reach`, and its tangents outside."""
    inside = np.clip(w, 0, reach)
    return np.expm1(inside) + np.exp(inside) * (w - inside)
