"""Stochastic weight averaging, Gaussian."""

import math
from functools import partial
from typing import final

import torch
from pydantic import PositiveFloat, PositiveInt

from errorbar.inference.method import Fitted, Posterior
from errorbar.inference.snapshots import TrajectoryMethod, batch_statistics
from errorbar.inference.tuning import SCALES, first_harmless, loss_of
from errorbar.inference.weights import WeightDraws
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, section
from errorbar.training.problem import Problem


@final
class SWAG(TrajectoryMethod):
    """A normal distribution fitted to the weights that training visits (Maddox et al., 2019).

    Its covariance is the mean of the snapshots' covariance and of that matrix's diagonal. Each draw
    gets batch statistics of its own.

    Args:
        modules: The weights that go on training, for a quarter of the usual steps. By default
            "layers" and batch norm. Batch norm outside them keeps its statistics throughout.
        learning_rate: The constant rate. By default 0.3 of training's peak.
        optimiser: "sgd" is the paper's, and needs a rate that suits the loss.
        scale: A factor on the deviations. By default 1, unless held-out rows want another.
        snapshots: How many sets of weights are collected.
        samples: Draws in prediction.
    """

    name = "swag"
    family = "After training"
    cost = "1.25 trainings; a pass for each draw"
    captures = "aleatoric; epistemic around one optimum"

    samples: PositiveInt = 30
    scale: PositiveFloat | None = None

    def fit(self, problem: Problem, train: Train) -> Fitted:
        base, mean, deviations = self.wander(problem, train)
        names, seen = list(deviations), problem.training_data(most=1024)[0]
        rest, seen = mean.freezing_all_but(names).after_start(seen, names)

        def fitted(scale: float, samples: int) -> Fitted:
            members = mean.with_extras(deviations=deviations, scale=torch.tensor(scale))
            draws = WeightDraws(members, partial(draw, members), samples, problem.seed)
            each = [
                batch_statistics(rest.updated(draws.one(i)), seen)
                for i in range(samples if rest.stack.network.statistics else 1)
            ]
            statistics = {name: torch.cat([own[name] for own in each]) for name in each[0]}
            return Fitted(
                members.with_extras(draw_statistics=statistics), {"scale": scale}, base=base
            )

        x, y = problem.held_out_data(512)
        few = self.model_copy(update={"samples": min(self.samples, 10)})

        def loss(scale: float) -> float:
            return loss_of(few.posterior(fitted(scale, few.samples), problem.seed), x, y)

        return fitted(self.scale or first_harmless(SCALES, loss), self.samples)

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        return WeightDraws(fitted.members, partial(draw, fitted.members), self.samples, seed)


def draw(members: Members, index: int) -> State:
    """Return mean + scale (sqrt(diagonal) z1 + D z2 / sqrt(K - 1)) / sqrt(2), for K deviations."""
    state, deviations = members.state(), section(members.extras, "deviations")
    count = len(next(iter(deviations.values())))
    factor = members.extras["scale"].item() / math.sqrt(2)
    # On the CPU, so that the saved batch statistics fit these draws on any device.
    mixing = torch.randn(1, count).to(members.device) / math.sqrt(count - 1)
    drawn = {
        name: value[index : index + 1]
        for name, value in section(members.extras, "draw_statistics").items()
    }
    for name, deviation in deviations.items():
        own = deviation.square().mean(0).sqrt() * torch.randn(deviation.shape[1:]).to(deviation)
        drawn[name] = state[name] + factor * (own + torch.tensordot(mixing, deviation, dims=1))
    return drawn
