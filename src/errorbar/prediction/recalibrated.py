"""A prediction whose quantile levels have been relabelled."""

import math
from itertools import pairwise
from typing import Self, final

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from errorbar._arrays import Floats, row_blocks
from errorbar.prediction.continuous import Continuous, Moments, Transformed
from errorbar.prediction.crps import crps_by_quadrature

_NODES, _WEIGHTS = legendre.leggauss(10)
_EDGES = np.arange(-8, 9) * 0.75


@final
class Recalibrated(Transformed):
    """The distribution with CDF `G(F(y))`, where F is the CDF of `base`.

    On the scale of z-scores, G is a broken line that continues straight beyond its knots. So it
    fixes a wrong mean or spread of a normal distribution exactly, and every value keeps a density.

    Args:
        old: Shape `(*base.shape, knots)`: increasing z-scores of `base`.
        new: Shape `(knots,)`: the increasing z-scores that they become.
    """

    _sitewise = ("_base", "_old")
    _shared = ("_new",)

    def __init__(self, base: Continuous, old: Floats, new: Floats) -> None:
        self._base, self._old, self._new = base, old, new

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
        # The tail probability is integrated over y, where even a gap between modes is smooth.
        scores = np.unique([*self._new, *_EDGES])
        edges, (shift, square) = self._at_scores(scores), np.zeros((2, len(self)))
        median = edges[np.searchsorted(scores, 0)]
        for start, end in pairwise(edges):
            y = start + (end - start) * (1 + _NODES[:, None]) / 2
            z = self._normal_score(y)
            mass = np.sign(z) * special.ndtr(-np.abs(z)) * (end - start) / 2
            shift += _WEIGHTS @ mass
            square += _WEIGHTS @ (2 * (y - median) * mass)
        variance = np.maximum(square - shift**2, 0)
        _, noise, epistemic = self._base._moments()
        share = epistemic / np.where(epistemic > 0, noise + epistemic, 1)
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
