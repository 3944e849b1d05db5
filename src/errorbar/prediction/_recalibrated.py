"""A prediction whose quantile levels have been relabelled."""

import math
from itertools import pairwise
from typing import Self, final

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from errorbar._arrays import Floats, Shape, row_blocks
from errorbar.prediction._continuous import Continuous, Moments
from errorbar.prediction._crps import crps_by_quadrature

_NODES, _WEIGHTS = legendre.leggauss(4)
_TAIL_EDGES = np.array([-6.0, -4.5, -3.3, 3.3, 4.5, 6.0])


@final
class Recalibrated(Continuous):
    """The law with CDF `G(F(y))`, where F is the CDF of `base`.

    On the scale of z-scores, G is a broken line that continues straight beyond its knots. So it
    mends a wrong mean or spread of a normal law exactly, and every value keeps a density.

    Args:
        old: Shape `(*base.shape, knots)`: increasing z-scores of `base`.
        new: Shape `(knots,)`: the increasing z-scores that they become.
    """

    _sitewise = ("_base", "_old")
    _shared = ("_new",)

    def __init__(self, base: Continuous, old: Floats, new: Floats) -> None:
        self._base, self._old, self._new = base, old, new

    @property
    def shape(self) -> Shape:
        return self._base.shape

    def _describe(self) -> list[str]:
        return [f"base={type(self._base).__name__}"]

    def _obstacle(self, quantity: str) -> str | None:
        return self._base._obstacle(quantity)

    def _forward(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the new z-scores, and the slope of the line there."""
        piece = sum((z > knot for knot in self._old.T[1:-1]), np.zeros(z.shape, dtype=np.intp))
        rows = np.arange(len(self))
        left = self._old[rows, piece]
        slope = np.diff(self._new)[piece] / (self._old[rows, piece + 1] - left)
        return self._new[piece] + slope * (z - left), slope

    def _normal_score(self, y: Floats) -> Floats:
        return self._forward(self._base._normal_score(y))[0]

    def _at_normal_score(self, z: Floats) -> Floats:
        piece, rows = np.searchsorted(self._new[1:-1], z), np.arange(len(self))
        left, right = self._old[rows, piece], self._old[rows, piece + 1]
        share = (z - self._new[piece]) / np.diff(self._new)[piece]
        return self._base._at_normal_score(left + share * (right - left))

    def _at_scores(self, scores: Floats) -> Floats:
        return np.stack([self._at_normal_score(np.full(len(self), z)) for z in scores])

    def _quantiles(self, levels: Floats) -> Floats:
        return self._at_scores(special.ndtri(levels))

    def _cdf(self, y: Floats) -> Floats:
        return special.ndtr(self._normal_score(y))

    def _log_prob(self, y: Floats) -> Floats:
        old = self._base._normal_score(y)
        new, slope = self._forward(old)
        return self._base._log_prob(y) + np.log(slope) + 0.5 * (old - new) * (old + new)

    def _crps(self, y: Floats) -> Floats:
        return crps_by_quadrature(self, y)

    def _moments(self) -> Moments:
        edges = np.unique([*self._new, *_TAIL_EDGES, -2.0, 0.0, 2.0])
        panels = [(a + (b - a) * (1 + _NODES) / 2, (b - a) * _WEIGHTS) for a, b in pairwise(edges)]
        scores, weights = np.concatenate(panels, axis=1)
        weights = weights * np.exp(-0.5 * scores**2)
        median, values = self._at_scores(np.zeros(1))[0], self._at_scores(scores)
        shift = np.average(values - median, axis=0, weights=weights)
        variance = np.average((values - median - shift) ** 2, axis=0, weights=weights)
        _, noise, doubt = self._base._moments()
        share = doubt / np.where(doubt > 0, noise + doubt, 1)
        return Moments(median + shift, (1 - share) * variance, share * variance)

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        # Moving the base's draws, in place of drawing afresh, keeps their dependence.
        draws, axes = self._base._sample(n, rng).ravel(), len(self.shape)
        sites = math.prod(self.shape)
        flat = self._map(lambda array: array.reshape(sites, *array.shape[axes:]))
        for part in row_blocks(len(draws)):
            repeated = flat._take(np.arange(*part.indices(len(draws))) % max(sites, 1))
            draws[part] = repeated._blockwise(
                lambda p, y: p._at_normal_score(p._base._normal_score(y)), draws[part]
            )
        return draws.reshape(n, *self.shape)

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        return self._with(_base=self._base._affine(shift, scale))
