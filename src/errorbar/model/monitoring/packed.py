"""Show a monitor a network of packed rows as two layers: its features, and its last layer.

The shapes of its inner layers vary with each example's size and padding.
"""

from collections import OrderedDict
from contextlib import suppress
from typing import final

import torch
from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar.data.tree_inputs import TreeInputs
from errorbar.nets.network import with_same_weights
from errorbar.nets.surgery.last_layer import require_last_layer, without_last_layer

FEATURES = "features"


def in_two_layers(net: nn.Module, example: Tensor, inputs: TreeInputs, *, cut: bool) -> nn.Module:
    """The features are the outputs, unless it is to be `cut` and ends in a linear layer."""
    layers: dict[str, nn.Module] = {FEATURES: _Features(net, inputs)}
    with suppress(InputError):
        if cut:
            head = require_last_layer(net, example, "A monitor").module
            body = without_last_layer(with_same_weights(net), example, "A monitor")
            layers = {FEATURES: _Features(body, inputs), "head": head}
    return nn.Sequential(OrderedDict(layers))


@final
class _Features(nn.Module):
    """Those of a text with token labels are the mean of its tokens'."""

    def __init__(self, body: nn.Module, inputs: TreeInputs) -> None:
        super().__init__()
        self._run, self._inputs = body.eval().__call__, inputs  # Its layers are not ours.
        self.register_buffer("place", next(body.parameters(), torch.zeros(1)).new_zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        if (out := self._run(x)).ndim == 2:
            return out
        sites = torch.from_numpy(self._inputs.sites(x.cpu().numpy())).to(x.device).clamp(min=1)
        real = torch.arange(out.shape[3], device=x.device) < sites[:, None]
        return (out[:, :, 0] * real[:, None]).sum(2) / sites[:, None]
