"""Layers that map the means and variances of their inputs to those of their outputs."""

import math
from collections.abc import Sequence
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from errorbar._errors import InputError
from errorbar.nets.network import join_names
from errorbar.nets.stack import ELEMENTWISE
from errorbar.nets.surgery.last_layer import require_last_layer
from errorbar.nets.surgery.tracing import with_module

_NODES, _WEIGHTS = (torch.tensor(part).float() for part in np.polynomial.hermite_e.hermegauss(5))
_FIRST_STD = 0.03  # As a share of the usual size of a weight.


@final
class NormalLinear(nn.Module):
    """A linear layer with independent normal weights. Any bias is the last column."""

    def __init__(self, layer: nn.Linear, origin: str) -> None:
        super().__init__()
        self.origin, self._biased = origin, layer.bias is not None
        parts = [layer.weight, layer.bias[:, None]] if self._biased else [layer.weight]
        self.mean = nn.Parameter(torch.cat(parts, dim=1).detach())
        first = math.log(_FIRST_STD * layer.in_features**-0.5)
        self.log_std = nn.Parameter(torch.full_like(self.mean, first))

    def forward(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        if self._biased:
            mean, variance = pad(mean, (0, 1), value=1.0), pad(variance, (0, 1))
        own = linear(mean.square() + variance, (2 * self.log_std).exp())
        return linear(mean, self.mean), own + linear(variance, self.mean.square())


def activate(layer: nn.Module, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the moments of `layer` of a normal: exactly for ReLU, and by quadrature otherwise."""
    std = (variance + 1e-12).sqrt()
    if type(layer) is nn.ReLU:
        z = mean / std
        below, height = torch.special.ndtr(z), (-0.5 * z.square()).exp() / math.sqrt(2 * math.pi)
        # In this form nothing large cancels when z is.
        above = torch.special.ndtr(-z)
        share = below + z.square() * below * above + z * height * (above - below) - height.square()
        return mean * below + std * height, variance * share.clamp(min=0)
    values = layer.forward(mean + std * _NODES.to(mean)[:, None, None])
    weights = (_WEIGHTS / _WEIGHTS.sum()).to(mean)[:, None, None]
    centre = (weights * values).sum(0)
    return centre, (weights * (values - centre).square()).sum(0)


@final
class Moments(nn.Module):
    """A chain of layers that takes plain inputs, and gives all means and then all variances."""

    def __init__(self, layers: Sequence[tuple[str, Any]]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            NormalLinear(layer, name) if isinstance(layer, nn.Linear) else layer
            for name, layer in layers
            if not isinstance(layer, nn.Dropout | nn.Identity)
        )

    def forward(self, x: Tensor) -> Tensor:
        moments = x, torch.zeros_like(x)
        for layer in self.layers:
            moments = (
                layer(*moments) if isinstance(layer, NormalLinear) else activate(layer, *moments)
            )
        return torch.cat(moments, dim=-1)


def with_moments(net: nn.Module, x: Tensor, method: str) -> nn.Module:
    """Put `Moments` in the place of the longest chain of plain layers that ends the network."""
    last = require_last_layer(net, x, method)
    if not _is_free(last.module):
        raise InputError(f"{method} needs a last layer that is a plain nn.Linear and not frozen.")
    path, _, own = last.name.rpartition(".")
    parent, chain = net.get_submodule(path), [(last.name, last.module)]
    if type(parent) is nn.Sequential:
        for name in reversed(list(parent._modules)[: list(parent._modules).index(own)]):
            layer = parent.get_submodule(name)
            if not (_is_free(layer) or type(layer) in ELEMENTWISE):
                break
            chain.insert(0, (join_names(path, name), layer))
    while not _is_free(chain[0][1]):
        del chain[0]
    for name, _ in chain[:-1]:
        with_module(net, name, nn.Identity())
    return with_module(net, last.name, Moments(chain))


def _is_free(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and layer.weight.requires_grad
