"""Show an image of any number of bands to weights that were trained on colour."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import final

import torch
from torch import Tensor, nn

from errorbar.data.images.preprocessing import Preprocessing


@final
class GreyAsColour(nn.Module):
    """Turns a normalised grey image into the normalised RGB image that has the same greys.

    Summing the first layer's weights would differ, as each colour has its own mean and std.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, expected: Preprocessing | None) -> None:
        super().__init__()
        scale, shift = torch.ones(3), torch.zeros(3)
        if expected and expected.mean and expected.std:
            mean, std = torch.tensor(expected.mean), torch.tensor(expected.std)
            scale, shift = std.mean() / std, (mean.mean() - mean) / std
        self.register_buffer("scale", scale.view(3, 1, 1))
        self.register_buffer("shift", shift.view(3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


def bands_seen(bands: int, native: int) -> int:
    """Return the bands that reach a backbone made for `native` bands."""
    return 3 if (bands, native) == (1, 3) else bands


def for_bands(expected: Preprocessing, bands: int) -> Preprocessing:
    mean: Sequence[float] = expected.mean or ()
    if len(mean) == bands:
        return expected
    if bands_seen(bands, len(mean)) == len(mean) and expected.std:
        return replace(expected, mean=(fmean(mean),), std=(fmean(expected.std),))
    return replace(expected, mean=None, std=None)


def repeat_filters(weight: Tensor, bands: int) -> Tensor:
    """Give a first convolution's filters to the bands in turn, and keep its output's size."""
    native = weight.shape[1]
    return weight[:, torch.arange(bands) % native] * (native / bands)
