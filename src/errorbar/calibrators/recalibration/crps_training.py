"""Train the CRPS network."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array, Floats
from errorbar.calibrators.base import State

_MOST_CHECKS = 200
_PATIENCE = 15
_BATCH = 256


def train(
    forward: Any, start: State, x: Floats, group: Array, y: Floats, rng: np.random.Generator
) -> State:
    """Return the weights that did best on a fifth of the examples."""
    with torch.inference_mode(False), torch.enable_grad():
        weights = {name: torch.tensor(value, requires_grad=True) for name, value in start.items()}
        inputs, places, targets = map(torch.tensor, (x, group, y))
        order = rng.permutation(len(y))
        held_out, rows = order[: len(y) // 5], order[len(y) // 5 :]

        def loss(chosen: Array) -> Tensor:
            batch = torch.cat([inputs[chosen], weights["places"][places[chosen]]], dim=1)
            mean, std = forward(weights, batch, torch.nn.functional.softplus)
            return _crps(mean, std, targets[chosen])

        optimiser = torch.optim.Adam(weights.values(), lr=0.005)
        best, least, waited = start, loss(held_out).item(), 0
        for _ in range(_MOST_CHECKS):
            for _ in range(min(max(len(rows) // _BATCH, 5), 200)):
                optimiser.zero_grad()
                loss(rng.choice(rows, _BATCH)).backward()
                optimiser.step()
            waited += 1
            if (now := loss(held_out).item()) < least:
                best = {name: value.detach().numpy().copy() for name, value in weights.items()}
                least, waited = now, 0
            if waited == _PATIENCE:
                break
    return best


def _crps(mean: Tensor, std: Tensor, y: Tensor) -> Tensor:
    z = (y - mean) / std
    twice_pdf = torch.exp(-0.5 * z**2) * math.sqrt(2 / math.pi)
    return (std * (z * torch.erf(z / math.sqrt(2)) + twice_pdf - 1 / math.sqrt(math.pi))).mean()
