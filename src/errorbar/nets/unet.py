"""The built-in network that has outputs for every pixel."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal, final

from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from errorbar.nets.base import Architecture
from errorbar.nets.layers import ChannelsLast, PixelNet, convolution, layers_for, padded

_WIDTHS_FOR_VOLUMES = (8, 16, 32, 64)
# An organ is a small part of a scan, so its logits must be large. From so few normalised channels,
# the last layer would spend all its steps on growing.
_GAIN_FOR_VOLUMES = 5


@final
class UNet(Architecture):
    """A small U-Net (Ronneberger et al., 2015) for images or volumes of any size and any bands.

    Args:
        widths: The channels at each level. Each level has half the resolution of the one before.
            For volumes the default is half as wide.
        dropout: The share of channels that is dropped after each block of the two deepest levels.
        dimensions: 3 for volumes, which `fit` sees to.
    """

    name = "unet"
    takes_images = True
    dense = True

    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 64, 128), min_length=2, max_length=8)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    dimensions: Literal[2, 3] = Field(default=2, exclude_if=lambda dimensions: dimensions == 2)

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> PixelNet:
        return _Net(self, inputs, outputs)

    def for_volumes(self) -> "UNet":
        widths = self.widths if "widths" in self.model_fields_set else _WIDTHS_FOR_VOLUMES
        return UNet(widths=widths, dropout=self.dropout, dimensions=3)


@final
class _Net(PixelNet):
    def __init__(self, settings: UNet, bands: int, outputs: int) -> None:
        widths, dimensions = settings.widths, settings.dimensions
        super().__init__(widths[0], bands, outputs, dimensions)
        self.pool, block = layers_for(dimensions).pool, partial(_block, dimensions=dimensions)
        self.period, self.layout = 2 ** (len(widths) - 1), ChannelsLast()
        rates = [0.0] * (len(widths) - 2) + [settings.dropout] * 2
        self.backbone = nn.ModuleList(map(block, (bands, *widths), widths, rates))
        levels = zip(pairwise(widths), rates, strict=False)
        steps = [_Up(b, a, rate, dimensions) for (a, b), rate in levels]
        self.decoder = nn.ModuleList(reversed(steps))

    def forward(self, x: Tensor) -> Tensor:
        # Batch norm needs more than one pixel at the deepest level, if a batch has one image.
        h = self.layout(padded(x, self.period, least=2 * self.period))
        skips: list[Tensor] = []
        for block in self.backbone:
            h = block(self.pool(h, 2) if skips else h)
            skips.append(h)
        skips.pop()
        for step in self.decoder:
            h = step(h, skips.pop())
        return self.finish(h if h.ndim == 4 else _GAIN_FOR_VOLUMES * h, x)


@final
class _Up(nn.Module):
    """Narrows before it enlarges, and adds the skip, which costs half of what joining it does."""

    def __init__(self, inputs: int, outputs: int, dropout: float, dimensions: int) -> None:
        super().__init__()
        self.narrow = layers_for(dimensions).convolution(inputs, outputs, 1)
        self.block = _block(outputs, outputs, dropout, dimensions)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(skip + interpolate(self.narrow(x), scale_factor=2.0))


def _block(inputs: int, outputs: int, dropout: float, dimensions: int) -> nn.Sequential:
    step = partial(convolution, outputs=outputs, dimensions=dimensions)
    last = [layers_for(dimensions).dropout(dropout)] if dropout else []
    return nn.Sequential(*step(inputs), *step(outputs), *last)
