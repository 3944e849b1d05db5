"""Variational inference with an alpha divergence."""

from dataclasses import replace
from typing import final

from pydantic import Field

from errorbar.inference.method import Fitted
from errorbar.inference.variational import MeanField
from errorbar.training.loop import Train
from errorbar.training.problem import Problem


@final
class VIAlpha(MeanField):
    """Independent normal weights fitted by an alpha divergence (Hernández-Lobato et al., 2016).

    In the form of Li and Gal (2017), the energy is KL - sum(log mean(likelihood^alpha)) / alpha.

    Args:
        alpha: Near 0 this is `VI`. At 1 it fits the predictive mixture, and spreads out most.
        modules, prior_std, kl_weight, particles, samples: As for `VI`.
    """

    name = "vi_alpha"
    cost = "1 training, and 1 for each particle; a pass for each draw"

    alpha: float = Field(default=0.5, gt=0, le=1)
    particles: int = Field(default=4, ge=2)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        base = train.network(problem)
        return replace(self.infer(base, problem, train, self.alpha), base=base)
