"""A normal distribution that cannot go below a bound, as for rainfall."""

import math
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Floats, Shape, floats, refuse, spread
from errorbar.prediction.continuous import Continuous, Moments
from errorbar.prediction.standard import StandardNormal


@final
class CensoredNormal(Continuous):
    """`max(bound, loc + scale * z)`. At the bound, `log_prob` is a log probability."""

    _sitewise = ("_loc", "_scale", "_bound")
    _has_atoms = True

    def __init__(self, loc: ArrayLike, scale: ArrayLike, bound: ArrayLike = 0.0) -> None:
        self._loc = np.atleast_1d(floats(loc, "loc"))
        self._scale = spread(floats(scale, "scale"), self.shape, "scale")
        self._bound = spread(floats(bound, "bound"), self.shape, "bound")
        refuse(self._scale <= 0, "scale", "zero or negative value", "It must be positive.")

    @property
    def shape(self) -> Shape:
        return self._loc.shape

    def _z(self, y: Floats) -> Floats:
        return (y - self._loc) / self._scale

    def _moments(self) -> Moments:
        edge = self._z(self._bound)
        below, above, density = special.ndtr(edge), special.ndtr(-edge), _pdf(edge)
        excess = density - edge * above
        variance = above * (1 + edge**2 * below) + edge * density * (above - below) - density**2
        mean = self._bound + self._scale * excess
        return Moments(mean, self._scale**2 * np.maximum(variance, 0), np.zeros(self.shape))

    def _quantiles(self, levels: Floats) -> Floats:
        return np.maximum(self._loc + self._scale * special.ndtri(levels[:, None]), self._bound)

    def _cdf(self, y: Floats) -> Floats:
        return np.where(y < self._bound, 0.0, special.ndtr(self._z(y)))

    def _log_prob(self, y: Floats) -> Floats:
        z = self._z(y)
        inside = StandardNormal().log_pdf(z) - np.log(self._scale)
        return np.select(
            [y > self._bound, y == self._bound], [inside, special.log_ndtr(z)], -np.inf
        )

    def _crps(self, y: Floats) -> Floats:
        return self._scale * standard_crps(self._z(y), self._z(self._bound))

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        draws = self._loc + self._scale * rng.standard_normal((n, *self.shape))
        return np.maximum(draws, self._bound)

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        moved = {name: shift + scale * getattr(self, name) for name in ("_loc", "_bound")}
        return self._with(**moved, _scale=scale * self._scale)


def standard_crps(z: Floats, edge: Floats) -> Floats:
    """The CRPS of a standard normal distribution that is censored below `edge`."""
    inside = np.maximum(z, edge)
    plain = inside * (2 * special.ndtr(inside) - 1) + 2 * _pdf(inside) - 1 / math.sqrt(math.pi)
    # The integral of the squared CDF below the edge, which censoring removes.
    mass = special.ndtr(edge)
    removed = edge * mass**2 + 2 * mass * _pdf(edge)
    removed -= special.ndtr(math.sqrt(2) * edge) / math.sqrt(math.pi)
    return np.maximum(plain - removed, 0) + (inside - z)


def _pdf(z: Floats) -> Floats:
    return np.exp(StandardNormal().log_pdf(z))
