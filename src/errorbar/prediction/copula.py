"""A prediction whose targets err together."""

from typing import final

import numpy as np

from errorbar._arrays import Floats, row_blocks
from errorbar.prediction.continuous import Continuous
from errorbar.prediction.mixture import Mixture

FEWEST_RANKS = 128  # Ordering m draws keeps all but about 1 / m of a correlation.


def in_order_of(z: Floats, draws: Floats, axis: int) -> Floats:
    """Put independent draws in the order of correlated normal ones (Iman and Conover, 1982)."""
    np.put_along_axis(ordered := np.empty(z.shape), z.argsort(axis), np.sort(draws, axis), axis)
    return ordered


@final
class CopulaMixture(Mixture):
    """An ensemble in whose members the targets are joined by a Gaussian copula.

    Each target's own distribution is that of the plain mixture. `covariance` takes the copula's
    correlations for those of the noise, which is exact for normal members.

    Args:
        factor: Shape `(targets, rank)`. Off its diagonal, the correlation is `factor @ factor.T`.
    """

    _sitewise = (*Mixture._sitewise, "_factor")

    def __init__(self, members: list[Continuous], factor: Floats) -> None:
        super().__init__(members)
        self._factor = np.broadcast_to(factor, (*self.shape, factor.shape[-1]))

    def _member_dependence(self, member: Continuous) -> Floats:
        variance = member._blockwise(lambda p: sum(p._moments()[1:]))
        loading = np.sqrt(variance)[..., None] * self._factor
        return loading @ loading.mT

    def _member_sample(self, member: Continuous, n: int, rng: np.random.Generator) -> Floats:
        if len(self.shape) != 2 or not n:
            return member._sample(n, rng)
        size, parts = max(n, FEWEST_RANKS), []
        for rows in row_blocks(len(self), size * self.shape[1], cells=2**20):
            factor = self._factor[rows]
            draws = np.moveaxis(member[rows]._sample(size, rng), 0, -1)
            own = np.sqrt(np.maximum(1 - np.einsum("ntr,ntr->nt", factor, factor), 0))
            z = factor @ rng.standard_normal((len(factor), factor.shape[-1], size))
            z += own[..., None] * rng.standard_normal(z.shape)
            parts.append(in_order_of(z, draws, axis=-1)[..., :n])
        return np.moveaxis(np.concatenate(parts), -1, 0)
