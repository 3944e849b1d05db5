"""Radial Bayesian networks."""

from typing import final

import torch
from pydantic import PositiveInt
from torch import Tensor

from errorbar.inference.variational import Elbo, MeanField


@final
class _RadialElbo(Elbo):
    @staticmethod
    def noise(shape: torch.Size, device: torch.device) -> Tensor:
        directions = torch.randn(shape, device=device).flatten(1)
        radii = torch.randn(len(directions), 1, device=device)
        return (directions / directions.norm(dim=1, keepdim=True) * radii).view(shape)

    @staticmethod
    def noise_variance(size: int) -> float:
        return 1 / size


@final
class Radial(MeanField):
    """Variational inference whose noise has a normal length (Farquhar et al., 2020).

    In many dimensions, normal draws all lie on a thin shell far from their mean. These do not.
    Each tensor has its own direction and length.

    Args:
        modules, prior_std, kl_weight, particles, samples: As for `VI`.
    """

    name = "radial"
    cost = "2 trainings; a pass for each draw"
    objective = _RadialElbo

    particles: PositiveInt = 1
