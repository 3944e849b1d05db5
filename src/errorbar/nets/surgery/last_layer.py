"""Take off a network's last layer, to get the features that it was linear in."""

from typing import Any, final

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from errorbar._errors import InputError
from errorbar.nets.surgery.tracing import (
    Call,
    feeding_output,
    gives_pixels,
    output_layer,
    weighted_calls,
    with_module,
)
from errorbar.nets.wiring import packing_of


def last_layer(net: nn.Module, x: Tensor) -> Call | None:
    """Return the linear layer that gives the outputs, or for pixels the last convolution."""
    if not (packed := packing_of(net)) and not gives_pixels(net, x):
        return output_layer(net, x)
    calls = weighted_calls(net, x)
    names = feeding_output(net, x, {call.name for call in calls})
    calls = [call for call in calls if call.name in names[-1:]]
    layer = calls[0].module if len(calls) == 1 else None
    plain = isinstance(layer, nn.Conv2d | nn.Conv3d) and layer.groups == 1
    return calls[0] if (isinstance(layer, nn.Linear) if packed else plain) else None


def require_last_layer(net: nn.Module, x: Tensor, method: str) -> Call:
    if (last := last_layer(net, x)) is None:
        kind = (
            f"nn.Conv{max(x.ndim - 2, 2)}d" if x.ndim > 2 and gives_pixels(net, x) else "nn.Linear"
        )
        raise InputError(
            f"{method} takes the place of the last layer, but net does not end in an {kind} "
            "of its own. Add one, or choose another method."
        )
    return last


@torch.no_grad()
def without_last_layer(net: nn.Module, x: Tensor, method: str) -> nn.Module:
    """Make the network give the features of each example or pixel.

    The last convolution may be followed by cropping or enlarging, which commute with it.
    """
    whole, last = net.eval()(x.clone()), require_last_layer(net, x, method)
    layer: Any = last.module
    net = with_module(
        net, last.name, nn.Identity() if isinstance(layer, nn.Linear) else _Patches(layer)
    )
    try:
        features = net(x.clone())
        again = features.movedim(1, -1) @ layer.weight.flatten(1).T
        again = (again if layer.bias is None else again + layer.bias).movedim(-1, 1)
        sound = len(features) == len(x) and (again - whole.view_as(again)).abs().max() <= (
            1e-2 * whole.abs().max()
        )
    except (IndexError, RuntimeError):
        sound = False
    if not sound:
        raise InputError(
            f"{method} takes the place of the last layer, but net reshapes or changes that layer's "
            "output. Return it as it is."
        )
    return net


@final
class _Patches(nn.Module):
    """What a convolution multiplies by its weights, as channels."""

    def __init__(self, layer: nn.Conv2d | nn.Conv3d) -> None:
        super().__init__()
        self._kernel, self._dilation, self._stride = layer.kernel_size, layer.dilation, layer.stride
        self._padding = layer._reversed_padding_repeated_twice
        self._mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, self._padding, self._mode) if any(self._padding) else x
        if {*self._kernel, *self._stride} == {1}:
            return x
        axes = len(self._kernel)
        steps = zip(self._kernel, self._dilation, self._stride, strict=True)
        for axis, (kernel, dilation, stride) in enumerate(steps, start=2):
            x = x.unfold(axis, dilation * (kernel - 1) + 1, stride)[..., ::dilation]
        return x.movedim([*range(-axes, 0)], [*range(2, 2 + axes)]).flatten(1, 1 + axes)
