"""Several numeric targets that err together."""

import math
from typing import final

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import softplus

from errorbar import prediction
from errorbar.heads.base import Head, Known, mean_loss, precise


@final
class MultivariateNormal(Head):
    """A joint normal distribution whose covariance is a matrix of low rank plus a diagonal one.

    The outputs are all means, then all scales, then the loadings on each shared cause. Loadings
    set only the correlations: a target's scale is its whole standard deviation.

    Args:
        rank: How many causes of error the targets share, up to the number of targets. The cost
            grows in proportion to the targets, and with the square of this.
        beta: As for `Normal`.
    """

    name = "multivariate_normal"
    pixels = False  # Its distribution ties together all the values of an example.

    rank: PositiveInt = 4
    beta: float = Field(default=0.5, ge=0, le=1)

    def outputs(self, size: int) -> int:
        return (2 + min(self.rank, size)) * size

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        # The sign of a loading is free. From a start at zero, parts of the input space would
        # settle on opposite signs, with a seam of no correlation between them.
        start = np.random.RandomState(0).normal(0, 0.3, (len(floor), min(self.rank, len(floor))))
        return {"floor": floor, "loadings": floor.new_tensor(start)}

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        mean, scale, loadings, floor = _split(out, constants)
        return _joint_nll(y - mean, *_covariance(scale, loadings, floor))

    def loss(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, known: Known = None
    ) -> Tensor:
        # Under the joint likelihood, errors of the means pass for shared noise, so the means
        # hardly learn. Each target's own distribution therefore trains alone, and only the loadings
        # jointly. The true distribution still minimises both parts.
        mean, scale, loadings, floor = _split(out, constants)
        errors, std = y - mean, torch.hypot(scale, floor)
        alone = 0.5 * (errors / std).square() + std.log()
        together = _joint_nll(errors.detach(), *_covariance(scale.detach(), loadings, floor))
        return mean_loss(alone, known, std.detach() ** (2 * self.beta)) + mean_loss(together, known)

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> prediction.MultivariateNormal:
        mean, *spread = _split(out, constants)
        return prediction.MultivariateNormal(mean, *_covariance(*spread))


def _split(out: Tensor, constants: dict[str, Tensor]) -> tuple[Tensor, ...]:
    floor = constants["floor"].unsqueeze(-2)
    raw = out.unflatten(-1, (-1, floor.shape[-1]))
    loadings = raw[..., 2:, :].mT + constants["loadings"].unsqueeze(-3)
    return raw[..., 0, :], softplus(raw[..., 1, :]), loadings, floor


def _covariance(scale: Tensor, loadings: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """Share `scale` out between the factor and each target's own noise, and return those two."""
    unit = scale * (1 + loadings.square().sum(-1)).rsqrt()
    return unit[..., None] * loadings, torch.hypot(unit, floor)


def _joint_nll(errors: Tensor, factor: Tensor, own: Tensor) -> Tensor:
    # Where the shared noise dwarfs a target's own, float32 would lose the identity below.
    z, loading = precise(errors / own)[..., None], precise(factor / own[..., None])
    inner = loading.mT @ loading + torch.eye(loading.shape[-1], device=z.device)
    root = torch.linalg.cholesky_ex(inner).L
    # Woodbury's identity, as a sum of squares, in which nothing cancels.
    cause = torch.cholesky_solve(loading.mT @ z, root)
    squares = (z - loading @ cause).square().sum((-2, -1)) + cause.square().sum((-2, -1))
    shared = 0.5 * squares + root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    shared = shared.to(own.dtype).to(own.device)
    return shared + (own.log() + 0.5 * math.log(2 * math.pi)).sum(-1)
