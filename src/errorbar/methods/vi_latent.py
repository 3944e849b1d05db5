"""Bayesian networks with a latent input."""

from dataclasses import replace
from typing import final

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from errorbar.heads.base import normal_points
from errorbar.inference.method import Fitted, Posterior
from errorbar.inference.side_input import add_side_input, side_name
from errorbar.inference.variational import Elbo, MeanField, mixture_nll
from errorbar.inference.weights import WeightDraws
from errorbar.prediction.draws import Draws, NumberDraws
from errorbar.training.loop import Train
from errorbar.training.members import Members, State
from errorbar.training.problem import Problem
from errorbar.training.validation import Validation

_POINTS = 16


def _at_points(members: Members) -> State:
    return {side_name(members): normal_points(1, _POINTS).to(members.device)[:, None]}


def _one_scale(out: Tensor, targets: int) -> Tensor:
    """Give all latent values their mean scale, so that none can hide behind a wide one."""
    scales = out[..., targets:].mean(-3, keepdim=True)
    return torch.cat([out[..., :targets], scales.expand_as(out[..., targets:])], dim=-1)


@final
class _LatentElbo(Elbo):
    pace = 1.0

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        # One value from each of equally likely strata estimates the likelihood with no bias.
        levels = (torch.arange(_POINTS)[:, None, None] + torch.rand(x.shape[1], 1)) / _POINTS
        latents = torch.special.ndtri(levels.clamp(1e-4, 1 - 1e-4)).to(members.device)
        drawn = members.updated({**self.draw(members, 1), side_name(members): latents})
        nll = members.nll(_one_scale(drawn.stack(x, training=True), y.shape[-1]), y)
        return mixture_nll(nll).mean() + self.kl_scale * self.kl(members)

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, 256)
        drawn = (
            members.updated({**self.draw(members, 1), **_at_points(members)}) for _ in range(2)
        )
        out = torch.cat([_one_scale(one.outputs(x), y.shape[-1]) for one in drawn])
        return mixture_nll(members.nll(out, y)).mean()[None]


@final
class VILatent(MeanField):
    """Variational inference for a network with an extra, random input (Depeweg et al., 2018).

    The input is standard normal and new for each example, so the noise can have any shape, such as
    two branches. It is integrated out at 16 points, so training needs no parameters for each row.
    Spread from the latent is aleatoric, and spread from the weights epistemic. `modules` should
    include the first layer, which takes the latent.

    Args:
        modules, prior_std, kl_weight, samples: As for `VI`.
    """

    name = "vi_latent"
    cost = "up to 17 trainings; 16 passes for each draw"
    captures = "aleatoric of any shape; epistemic around one optimum"
    tasks = ("regression",)
    heads = ("student_t", "normal", "point")
    wraps = takes_inexact = False
    objective = _LatentElbo

    samples: PositiveInt = 10

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        return add_side_input(net, x, 1, self.name)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        base = train(problem)
        # A latent with no effect is a saddle point, so let it start with nearly that of the noise.
        draws = base.updated(_at_points(base)).draws(problem.training_data(most=256)[0])
        assert isinstance(draws, NumberDraws)
        effect = np.quantile((draws.loc.std(0) / draws.scale.mean(0)).max(1), 0.9)
        name = side_name(base).removesuffix("input") + "weight"
        start = base.updated({name: base.state()[name] / max(effect, 0.1)})
        return replace(self.infer(start, problem, train), base=base)

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members, targets = fitted.members, len(next(iter(fitted.members.constants.values()))[0])
        ((name, latents),) = _at_points(members).items()
        weights = WeightDraws(members, lambda _: _LatentElbo.draw(members, 1), self.samples, seed)

        def draw(index: int) -> State:
            which, point = divmod(index, _POINTS)
            return {**weights.one(which), name: latents[point : point + 1]}

        each = WeightDraws(members, draw, self.samples * _POINTS, seed)

        def draws(x: Tensor) -> Draws:
            out = _one_scale(each.outputs(x).unflatten(0, (self.samples, _POINTS)), targets)
            flat = members.law(out.flatten(0, 1))
            assert isinstance(flat, NumberDraws)
            loc, scale = (
                np.moveaxis(part.reshape(self.samples, _POINTS, len(x), targets), 1, -1)
                for part in (flat.loc, flat.scale)
            )
            df = None if flat.df is None else flat.df[::_POINTS]
            return NumberDraws(loc, scale, np.broadcast_to(1 / _POINTS, loc.shape), df, joint=True)

        return draws
