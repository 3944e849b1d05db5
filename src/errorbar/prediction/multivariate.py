"""A normal distribution for several targets that err together."""

import math
from collections.abc import Iterator
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Floats, floats, refuse, spread
from errorbar._errors import InputError
from errorbar.prediction.continuous import Continuous
from errorbar.prediction.parametric import Gaussian, normal


@final
class MultivariateNormal(Gaussian):
    """For each example, a Gaussian with covariance `factor @ factor.T + diag(own_std**2)`.

    `sample` and `covariance` show the dependence. All else, `log_prob` included, describes one
    target at a time. All the spread counts as aleatoric.

    Args:
        mean: Shape `(n, targets)`.
        factor: Shape `(n, targets, rank)`, or `(targets, rank)` for all examples: how far each
            target moves with each of some standard normal causes that the targets share.
        own_std: The noise that each target has alone: the shape of `mean`, one value per target,
            or one value.
    """

    _sitewise = ("_loc", "_scale", "_own", "_factor")

    def __init__(self, mean: ArrayLike, factor: ArrayLike, own_std: ArrayLike) -> None:
        self._loc, factor = floats(mean, "mean"), floats(factor, "factor")
        if len(self.shape) != 2 or factor.shape[:-1] not in (self.shape, self.shape[1:]):
            raise InputError(
                "mean needs shape (examples, targets) and factor (examples, targets, rank), but "
                f"they have shapes {self.shape} and {factor.shape}."
            )
        own = floats(own_std, "own_std")
        refuse(own <= 0, "own_std", "zero or negative value", "It must be positive.")
        self._own = spread(own, self.shape, "own_std")
        self._keep_index(mean=mean, own_std=own_std)
        self._factor = np.broadcast_to(factor, (*self.shape, factor.shape[-1]))
        self._scale = np.hypot(self._own, np.linalg.norm(factor, axis=-1))

    def _describe(self) -> list[str]:
        return [f"rank={self._factor.shape[-1]}"]

    def _leaves(self) -> Iterator[tuple[Floats, Continuous]]:
        return normal(self._loc, self._scale)._leaves()

    def _dependence(self) -> Floats:
        return self._factor @ self._factor.mT

    def _joint_log_prob(self, y: Floats) -> Floats:
        if len(self.shape) == 1:
            return super()._joint_log_prob(y)
        # Woodbury's identity, as a sum of squares, in which nothing cancels.
        z, loading = ((y - self._loc) / self._own)[..., None], self._factor / self._own[..., None]
        inner = np.eye(loading.shape[-1]) + loading.mT @ loading
        cause = np.linalg.solve(inner, loading.mT @ z)
        squares = np.square(z - loading @ cause).sum((1, 2)) + np.square(cause).sum((1, 2))
        volume = np.linalg.slogdet(inner)[1] + 2 * np.log(self._own).sum(1)
        return -0.5 * (squares + volume + self.shape[1] * math.log(2 * math.pi))

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        causes = rng.standard_normal((n, len(self), self._factor.shape[-1]))
        shared = np.einsum("dnr,n...r->dn...", causes, self._factor)
        return self._loc + shared + self._own * rng.standard_normal((n, *self.shape))

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        moved = super()._affine(shift, scale)
        return moved._with(_own=scale * self._own, _factor=scale[..., None] * self._factor)
