"""Masksembles."""

from typing import final

import numpy as np
import torch
from pydantic import Field
from torch import nn

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.rank_one import Together, member_statistics, scaled, with_statistics
from errorbar.inference.weights import WeightDraws
from errorbar.nets.network import join_names
from errorbar.nets.surgery.selection import Modules
from errorbar.nets.surgery.tracing import CONVOLUTIONS, inner_calls, weighted_calls
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, section
from errorbar.training.problem import Problem


@final
class Masksembles(Method):
    """Dropout with a few fixed masks, each of which is a member (Durasov et al., 2021).

    Args:
        members: The number of masks.
        scale: At 1 all masks keep everything. The higher it is, the less they overlap.
        before: The linear or convolutional layers whose input channels are masked. By default,
            every linear layer but the network's first, or for pixels its deepest convolutions.
    """

    name = "masksembles"
    family = "Ensembles"
    cost = "1 training; a pass for each mask"
    captures = "aleatoric; some epistemic"

    members: int = Field(default=4, ge=2)
    scale: float = Field(default=2.0, ge=1)
    before: Modules | None = None

    def fit(self, problem: Problem, train: Train) -> Fitted:
        start, rng = problem.untrained(), np.random.default_rng(problem.seed)
        masks = {}
        for name in self._masked(start):
            made = make_masks(start.state()[name].shape[2], self.members, self.scale, rng)
            masks[name] = torch.from_numpy(made).float().to(problem.device)[None]
        start = with_statistics(start, masks, self.members).with_extras(masks=masks)
        return Fitted(train(problem, Together(self.members, _weights), start=start))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members = fitted.members
        return WeightDraws(
            members, lambda i: _weights(members, slice(i, i + 1)), self.members, seed
        )

    def _masked(self, members: Members) -> list[str]:
        network = members.stack.network
        find = inner_calls if self.before is None else weighted_calls
        calls = find(network.template, network.example)
        plain = [
            f"net.{join_names(name, 'weight')}"
            for name, layer, *_ in calls
            if isinstance(layer, nn.Linear)
            or (isinstance(layer, CONVOLUTIONS) and layer.groups == 1)
        ]
        if not (names := [n for n in members.select(self.before or ["all"]) if n in plain]):
            raise InputError(
                "masksembles found no layer to put masks before. Name a linear or convolutional "
                "one that is not frozen, as in eb.methods.Masksembles(before='fc')."
            )
        return names


def make_masks(channels: int, number: int, scale: float, rng: np.random.Generator) -> Array:
    """Return `(mask, channel)`. Each keeps equally many channels, and each channel is in some mask.

    The paper draws m ones among m * scale places, and drops the places that no mask uses. That
    leaves m * scale * (1 - (1 - 1 / scale)^number) channels on average, which here gives m.
    """
    ones = channels / (scale * (1 - (1 - 1 / scale) ** number))
    ones = min(max(round(ones), -(-channels // number)), channels)
    masks = np.zeros((number, channels), dtype=bool)
    masks[rng.permutation(channels) % number, np.arange(channels)] = True
    for mask in masks:
        mask[rng.choice(np.flatnonzero(~mask), ones - mask.sum(), replace=False)] = True
    return masks


def _weights(members: Members, which: slice) -> State:
    """Masking a layer's inputs is masking the columns of its matrix."""
    state, masks = members.state(), section(members.extras, "masks")
    weights = {name: scaled(state[name], mask[0, which, None]) for name, mask in masks.items()}
    return {**weights, **member_statistics(members, which)}
