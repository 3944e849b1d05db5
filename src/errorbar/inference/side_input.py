"""Give any network some more inputs, by adding their effect to its first layer's output.

For a linear layer that is the same as joining them to its inputs. For a convolution they are
channels that have one value everywhere. They reach the layer as a buffer, so the network's
`forward` needs no change.
"""

from typing import Any

import torch
from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar.nets.network import join_names
from errorbar.nets.surgery.tracing import batch_axis, rows_of, weighted_calls
from errorbar.training.members import Members


def add_side_input(net: nn.Module, x: Tensor, size: int, method: str) -> nn.Module:
    """Give `size` more inputs, which are zero until they are set, to the first trainable layer."""
    two, three = (weighted_calls(net, rows_of(x, rows)) for rows in (2, 3))
    for call, other in zip(two, three, strict=False):
        layer: Any = call.module
        if layer.weight.requires_grad and batch_axis(call.output.shape, other.output.shape) == 0:
            width = call.output.shape[-1 if isinstance(layer, nn.Linear) else 1]
            layer.side_weight = nn.Parameter(0.1 * torch.randn(width, size))
            layer.register_buffer("side_input", torch.zeros(1, size))
            layer.register_forward_hook(_add_side)
            return net
    raise InputError(
        f"{method} adds inputs to a linear or convolutional layer, but net trains none that has "
        "examples on its first axis. Choose another method."
    )


def side_name(members: Members) -> str:
    """Return the name of the side input, a tensor shaped `(member, example or 1, size)`."""
    modules = members.stack.network.template.named_modules()
    path = next(name for name, module in modules if "side_input" in module._buffers)
    return "net." + join_names(path, "side_input")


def _add_side(layer: Any, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
    effect, places = layer.side_input @ layer.side_weight.T, [1] * (output.ndim - 2)
    if isinstance(layer, nn.Linear):
        return output + effect.view(len(effect), *places, -1)
    return output + effect.view(len(effect), -1, *places)
