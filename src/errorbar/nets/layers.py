"""Layers that the networks for images share."""

from collections import OrderedDict
from typing import Any, NamedTuple, TypeVar, final

import torch
from torch import Tensor, nn

_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)


@final
class Layers(NamedTuple):
    convolution: Any
    norm: Any
    dropout: Any
    pool: Any


def layers_for(dimensions: int) -> Layers:
    """Return those for volumes, or else those for images."""
    if dimensions == 3:
        return Layers(nn.Conv3d, nn.BatchNorm3d, nn.Dropout3d, nn.functional.max_pool3d)
    return Layers(nn.Conv2d, nn.BatchNorm2d, nn.Dropout2d, nn.functional.max_pool2d)


@final
class ChannelsLast(nn.Module):
    """Changes only the layout in memory, to the one in which convolutions are fastest."""

    def forward(self, x: Tensor) -> Tensor:
        # Unlike `contiguous(memory_format=...)`, this also works on one band and under vmap.
        return x.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def convolution(
    inputs: int, outputs: int, *, stride: int = 1, dimensions: int = 2
) -> list[nn.Module]:
    """Return a convolution whose windows overlap, with batch norm and ReLU."""
    margin, layers = max(stride - 1, 1), layers_for(dimensions)
    return [
        layers.convolution(inputs, outputs, 2 * margin + 1, stride, margin, bias=False),
        layers.norm(outputs),
        nn.ReLU(inplace=True),
    ]


def small(layer: _Layer) -> _Layer:
    """Shrink a last layer, so that every member starts near the marginal of the target."""
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=0.1 * layer.weight[0].numel() ** -0.5)
    nn.init.zeros_(layer.bias)
    return layer


def with_last_layer(
    colour: nn.Module | None, backbone: nn.Module, features: int, outputs: int, dropout: float
) -> nn.Sequential:
    """Return a chain of layers, from which a frozen backbone is easily cut off."""
    parts = {
        "colour": colour,
        "backbone": backbone,
        "dropout": nn.Dropout(dropout) if dropout else None,
        "last": small(nn.Linear(features, outputs)),
    }
    return nn.Sequential(OrderedDict((k, part) for k, part in parts.items() if part is not None))


class PixelNet(nn.Module):
    """A network whose last layer, a 1x1 convolution, sees the input's bands beside its features.

    Where the target nearly equals the input, the features then need to hold only the difference.
    """

    def __init__(self, features: int, bands: int, outputs: int, dimensions: int = 2) -> None:
        super().__init__()
        self.last = small(layers_for(dimensions).convolution(features + bands, outputs, 1))

    def finish(self, features: Tensor, x: Tensor) -> Tensor:
        """Cut off the padding of the features, and apply the last layer."""
        own = features[:, :, *(slice(side) for side in x.shape[2:])]
        parts = [part.movedim(1, -1) for part in (own, x)]
        return self.last(torch.cat(parts, dim=-1).movedim(-1, 1))


def padded(x: Tensor, multiple: int, *, least: int = 0) -> Tensor:
    """Repeat the last row and column, which leaves the pooling grid where it was."""
    ends = [end for side in x.shape[:1:-1] for end in (0, max(-side % multiple, least - side))]
    return nn.functional.pad(x, ends, mode="replicate") if any(ends) else x
