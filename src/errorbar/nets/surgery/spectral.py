"""Bound how far each layer can stretch its input (Gouk et al., 2021)."""

from collections.abc import Callable
from typing import final

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp
from torch.nn.functional import normalize

from errorbar.nets.network import join_names
from errorbar.nets.stack import Stack
from errorbar.nets.surgery.last_layer import last_layer
from errorbar.nets.surgery.tracing import CONVOLUTIONS, TRANSPOSED

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@final
class SpectralBound:
    """Scales down the trainable linear, convolutional and batch-norm layers that exceed a bound.

    A convolution's norm is that of the operator on inputs of the size that it sees. The norm of
    its reshaped kernel can be several times less.

    Args:
        spare_last: Leave the output layer free.

    Attributes:
        directions: For each weight, every member's guess of the input that is stretched most.
    """

    def __init__(self, stack: Stack, bound: float, *, spare_last: bool) -> None:
        network, self._bound = stack.network, bound
        last = last_layer(network.template, network.example) if spare_last else None
        self._layers: dict[str, tuple[str, nn.Module]] = {}
        self.directions: dict[str, Tensor] = {}
        generator = torch.Generator().manual_seed(0)
        for call in network.calls:
            name = network.places.get(join_names(call.name, "weight"))
            if name is None or name in network.frozen or (last and call.name == last.name):
                continue
            if isinstance(call.module, (nn.Linear, *CONVOLUTIONS, *TRANSPOSED)):
                linear = isinstance(call.module, nn.Linear)
                shape = (call.input.shape[-1], 1) if linear else (1, *call.input.shape[1:])
                start = torch.randn(len(stack.weights[name]), *shape, generator=generator)
                self.directions[name] = start.to(network.example.device)
            elif not (isinstance(call.module, _NORMS) and call.module.track_running_stats):
                continue
            self._layers[name] = call.name, call.module

    @torch.no_grad()
    def impose(self, stack: Stack, iterations: int = 1) -> None:
        """Change the weights in place. Steps of power iteration carry over between calls."""
        for name, (path, layer) in self._layers.items():
            weight = stack.weights[name]
            if isinstance(layer, _NORMS):
                variance = stack.weights[join_names(path, "running_var")]
                norm = (weight / (variance + layer.eps).sqrt()).abs().amax(1)
            elif isinstance(layer, nn.Linear):
                norm = _matrix_norm(weight, self.directions[name], iterations)
            else:
                pairs = zip(weight, self.directions[name], strict=True)
                norm = torch.stack([_norm(_operator(layer, w), v, iterations) for w, v in pairs])
            weight.div_((norm / self._bound).clamp(min=1).view(-1, *[1] * (weight.ndim - 1)))


def _matrix_norm(weight: Tensor, direction: Tensor, iterations: int) -> Tensor:
    for _ in range(iterations):
        # The trace of the old direction keeps it alive while the weight is zero.
        direction.copy_(normalize(weight.mT @ (weight @ direction) + 1e-9 * direction, dim=1))
    return (weight @ direction).norm(dim=(1, 2))


def _operator(layer: nn.Module, weight: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda x: functional_call(layer, {"weight": weight, "bias": None}, (x,))  # type: ignore[dict-item]


def _norm(operator: Callable[[Tensor], Tensor], direction: Tensor, iterations: int) -> Tensor:
    for _ in range(iterations):
        image, transposed = vjp(operator, direction)[:2]
        back = transposed(image)[0] + 1e-9 * direction
        direction.copy_(back / back.norm())
    return operator(direction).norm()
