"""Deterministic variational inference."""

import math
from dataclasses import dataclass
from typing import final

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from errorbar._errors import listing
from errorbar.data.tasks import ROW_TASKS
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.moments import NormalLinear, with_moments
from errorbar.inference.variational import SLACK, choose_kl_weight, normal_kl, tempering_note
from errorbar.prediction.draws import Draws
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.objective import Objective
from errorbar.training.problem import Problem
from errorbar.training.validation import Validation


@final
class DVI(Method):
    """Variational inference that passes moments through the layers, not draws (Wu et al., 2019).

    This is the paper's diagonal form, which takes a layer's units to be independent. It covers the
    linear layers and activations that end an `nn.Sequential`, or else the last layer alone. Layers
    before those are trained as usual. The model's description names the layers covered.

    Args:
        prior_std: By default each layer's is fitted as it trains, by empirical Bayes.
        kl_weight: As for `VI`.
    """

    name = "dvi"
    family = "Others"
    cost = "about 3 trainings; 2 passes"
    captures = "aleatoric; epistemic around one optimum"
    tasks = ROW_TASKS
    needs_likelihood = True
    sets_noise = True

    prior_std: PositiveFloat | None = None
    kl_weight: PositiveFloat | None = None

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        return with_moments(net, x, self.name)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        start = problem.untrained()
        modules = start.stack.network.template.named_modules()
        layers = {
            f"net.{name}": layer for name, layer in modules if isinstance(layer, NormalLinear)
        }
        size = sum(layer.mean.numel() for layer in layers.values())
        weight = choose_kl_weight(self.kl_weight, rows=problem.rows, weights=size)
        bound = _Bound(tuple(layers), self.prior_std, weight / problem.rows, stops_early=weight < 1)
        covered = f"The layers {listing(layer.origin for layer in layers.values())} are random."
        notes = covered, *tempering_note(weight, self.kl_weight)
        return Fitted(train(problem, bound, start=start), {"kl_weight": weight}, notes=notes)

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        def draws(x: Tensor) -> Draws:
            mean, variance = fitted.members.outputs(x)[0].chunk(2, dim=1)
            return fitted.members.marginal(mean, variance.sqrt())

        return draws


def expected_nll(members: Members, moments: Tensor, y: Tensor) -> Tensor:
    """Return each example's mean loss at two points on each output's axis.

    That is exact for a loss that is cubic in the outputs.
    """
    mean, variance = moments.chunk(2, dim=1)
    axes = math.sqrt(mean.shape[1]) * torch.eye(mean.shape[1], device=mean.device)
    return members.nll(
        mean + torch.cat([axes, -axes])[:, None] * (variance + 1e-12).sqrt(), y
    ).mean(0)


@final
@dataclass(frozen=True)
class _Bound(Objective):
    layers: tuple[str, ...]
    prior_std: float | None
    kl_scale: float
    stops_early: bool = False

    slack = SLACK
    decays = False

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        loss = expected_nll(members, members.stack(x, training=True)[0], y).mean()
        state = members.state()
        for layer in self.layers:
            mean, log_std = state[f"{layer}.mean"], state[f"{layer}.log_std"]
            # The best prior variance under the paper's inverse-gamma(1, 10) hyperprior.
            squares = (mean.square() + (2 * log_std).exp()).sum().detach()
            prior = self.prior_std or ((squares + 20) / (mean.numel() + 4)).sqrt()
            loss = loss + self.kl_scale * normal_kl(mean, log_std, prior)
        return loss

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, 1024)
        return expected_nll(members, members.outputs(x)[0], y).mean()[None]

    def finish(self, members: Members, validation: Validation) -> Members:
        return members
