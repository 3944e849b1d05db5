"""Density uncertainty layers."""

import math
from dataclasses import dataclass
from typing import Any, final

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from errorbar._errors import InputError, listing
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.variational import Drawn, normal_kl
from errorbar.inference.weights import WeightDraws
from errorbar.nets.surgery.selection import Modules, is_inside, named_modules
from errorbar.nets.surgery.tracing import CONVOLUTIONS, hooked, weighted_calls
from errorbar.training.loop import Train
from errorbar.training.members import Members, State
from errorbar.training.problem import Problem

_FIRST_STD = 1e-2
_LEAST_VARIANCE = 1e-3  # Without it, a unit that was never active would have infinite energy.


@final
class DensityLayers(Method):
    """Layers whose noise grows where their input is unlikely (Park and Blei, 2024).

    Each layer learns a normal distribution of its input, whose energy E is the squared Mahalanobis
    distance over twice the dimension. Each unit then gets the noise a sqrt(E) + b, where a and b
    have normal distributions that are trained by variational inference. A convolution judges each
    place on its own.

    Args:
        modules: The linear and convolutional layers that get noise.
        prior_std: That of a and b.
        samples: Draws in prediction.
    """

    name = "density_layers"
    family = "Others"
    cost = "about 2 trainings; a pass for each draw"
    captures = "aleatoric; epistemic by distance from the data"
    needs_likelihood = True

    modules: Modules = ("layers",)
    prior_std: PositiveFloat = 0.1
    samples: PositiveInt = 30

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        chosen, found = named_modules(net, x, self.modules), False
        for name, layer in {call.name: call.module for call in weighted_calls(net, x)}.items():
            fit = isinstance(layer, (nn.Linear, *CONVOLUTIONS)) and layer.weight.requires_grad
            if fit and is_inside(name, chosen):
                layer.add_module("density", _Noise(layer))
                layer.register_forward_hook(_add_noise)
                found = True
        if not found:
            raise InputError(
                f"{listing(self.modules)} holds no linear or convolutional layer that is trained. "
                "Name one that does."
            )
        return net

    def fit(self, problem: Problem, train: Train) -> Fitted:
        return Fitted(train(problem, _Bound(self.prior_std, problem.rows)))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        return WeightDraws(fitted.members, lambda _: _draw(fitted.members, 1), self.samples, seed)


@final
class _Energy(nn.Module):
    """A Gaussian whose precision is L' D L, with L triangular and ones on its diagonal."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(size))
        self.mixing = nn.Parameter(torch.zeros(size * size))  # Flat, so that it does not decay.
        self.log_variance = nn.Parameter(torch.zeros(size))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the energy, and minus the log density, both for each dimension."""
        size, centred = len(self.mean), x - self.mean
        # Adam moves all entries of a row at once, so their steps are scaled to its length.
        white = centred + centred @ self.mixing.view(size, size).triu(1) * size**-0.5
        variance = self.log_variance.exp() + _LEAST_VARIANCE
        energy = 0.5 * (white.square() / variance).mean(-1, keepdim=True)
        return energy, energy.mean() + 0.5 * variance.log().mean()


@final
class _Noise(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        linear = isinstance(layer, nn.Linear)
        self.energy = _Energy(layer.in_features if linear else layer.in_channels)
        self.log_std = nn.Parameter(torch.full((2 * len(layer.weight),), math.log(_FIRST_STD)))
        self.draw: Tensor
        self.register_buffer("draw", torch.zeros_like(self.log_std))

    def forward(self, x: Tensor, output: Tensor) -> Tensor:
        """Both have channels last. Only the density's own loss trains the density."""
        energy = self.energy(x.detach())[0].detach() if self.training else self.energy(x)[0]
        if energy.shape[1:-1] != output.shape[1:-1]:
            places = nn.functional.interpolate(
                energy.movedim(-1, 1), output.shape[1:-1], mode="area"
            )
            energy = places.movedim(1, -1)
        draw = self.draw
        if self.training:
            draw = torch.randn(len(output), *[1] * (output.ndim - 2), len(draw), device=x.device)
        a, b = (draw * self.log_std.exp()).chunk(2, dim=-1)
        return output + a * energy.sqrt() + b


def _add_noise(layer: Any, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
    channels = -1 if isinstance(layer, nn.Linear) else 1
    noisy = layer.density(arguments[0].movedim(channels, -1), output.movedim(channels, -1))
    return noisy.movedim(-1, channels).contiguous()


def _draw(members: Members, number: int) -> State:
    draws = {k: v for k, v in members.state().items() if k.endswith("density.draw")}
    return {k: torch.randn(number, v.shape[1], device=v.device) for k, v in sorted(draws.items())}


@final
@dataclass(frozen=True)
class _Bound(Drawn):
    prior_std: float
    rows: int

    def draw(self, members: Members, number: int) -> State:
        return _draw(members, number)

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        modules, densities = members.stack.network.template.named_modules(), []
        energies = [(name, module) for name, module in modules if isinstance(module, _Energy)]
        with hooked(energies, lambda _, __, ___, output: densities.append(output[1])):
            nll = members.nll(members.stack(x, training=True), y).mean()
        state = members.state().items()
        log_stds = torch.cat([v for k, v in state if k.endswith("density.log_std")], dim=1)
        kl = normal_kl(torch.zeros_like(log_stds), log_stds, self.prior_std)
        return nll + kl / self.rows + torch.stack(densities).sum()
