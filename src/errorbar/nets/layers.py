"""Layers that the networks for images share."""

from collections import OrderedDict
from typing import TypeVar, final

import torch
from torch import Tensor, nn

_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)


@final
class ChannelsLast(nn.Module):
    """Changes only the layout in memory, to the one in which convolutions are fastest."""

    def forward(self, x: Tensor) -> Tensor:
        # Unlike `contiguous(memory_format=...)`, this also works on one band and under vmap.
        rows = x.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format)
        return rows.permute(0, 3, 1, 2)


def convolution(inputs: int, outputs: int, *, stride: int = 1) -> list[nn.Module]:
    """Return a convolution whose windows overlap, with batch norm and ReLU."""
    margin = max(stride - 1, 1)
    return [
        nn.Conv2d(inputs, outputs, 2 * margin + 1, stride, margin, bias=False),
        nn.BatchNorm2d(outputs),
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

    def __init__(self, features: int, bands: int, outputs: int) -> None:
        super().__init__()
        self.last = small(nn.Conv2d(features + bands, outputs, 1))

    def finish(self, features: Tensor, x: Tensor) -> Tensor:
        """Cut off the padding of the features, and apply the last layer."""
        height, width = x.shape[2:]
        parts = [part.permute(0, 2, 3, 1) for part in (features[..., :height, :width], x)]
        return self.last(torch.cat(parts, dim=3).permute(0, 3, 1, 2))


def padded(x: Tensor, multiple: int, *, least: int = 0) -> Tensor:
    """Repeat the last row and column, which leaves the pooling grid where it was."""
    below, right = (max(-side % multiple, least - side) for side in x.shape[2:])
    return nn.functional.pad(x, (0, right, 0, below), mode="replicate") if below or right else x
