"""The first layer of the built-in network for tables."""

import math
from collections.abc import Mapping, Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from errorbar._arrays import Floats
from errorbar.nets.network import tensors_of

# Adam moves each weight by about its rate, which is too slow for a step's place and sharpness.
_PACE = 3.0
_EVEN = 0.2  # The share of the steps that is spread over a column's range, and not its rows.
_NARROWEST = 0.01


@final
class NumericalEmbedding(nn.Module):
    """Scale each input by a learned gate, and add learned cosines and steps of the continuous ones.

    Both let a small network follow sharp changes in one feature (Gorishniy et al., 2022). A step
    is a tanh that starts at a quantile, as the splits of a tree do. An L1 penalty on gates,
    amplitudes and heights switches off what does not help.

    Args:
        continuous: The positions of the inputs that get cosines and steps.
        cosines, steps: How many each of those gets.
        sparsity: The weight of the L1 penalty.
        jitter: The standard deviation of what training adds to each cosine and step.
    """

    def __init__(
        self,
        inputs: int,
        continuous: Sequence[int],
        *,
        cosines: int,
        steps: int,
        sparsity: float,
        jitter: float,
    ) -> None:
        super().__init__()
        self.sparsity, self.jitter, self.columns = sparsity, jitter, len(continuous)
        self.register_buffer("sources", torch.tensor([*continuous] * cosines, dtype=torch.long))
        cosines, steps = cosines * self.columns, steps * self.columns
        self.outputs = inputs + cosines + steps
        self.gate = nn.Parameter(torch.ones(inputs))
        self.frequency = nn.Parameter(0.3 * torch.randn(cosines))
        self.phase = nn.Parameter(2 * math.pi * torch.rand(cosines))
        self.amplitude = nn.Parameter(torch.full((cosines,), 0.5))
        if steps:
            self.register_buffer("centre", torch.randn(steps))
            self.register_buffer("slope", torch.ones(steps))
            self.shift = nn.Parameter(torch.zeros(steps))
            self.sharpness = nn.Parameter(torch.zeros(steps))
            self.height = nn.Parameter(torch.full((steps,), 0.15 + jitter))

    def place_steps(self, ranks: Sequence[tuple[Floats, Floats]]) -> None:
        """Spread them over each column's `ranks_of`, from a random start so that members differ."""
        if "centre" not in self._buffers:
            return
        centres, slopes = (self.get_buffer(k).view(-1, self.columns).T for k in ("centre", "slope"))
        for (levels, values), centre, slope in zip(ranks, centres, slopes, strict=True):
            own = (np.arange(len(centre)) + torch.rand(()).item()) / len(centre)
            reach = 0.5 / min(len(centre), max(len(values) - 1, 1))
            below, at, above = (np.interp(own + k * reach, levels, values) for k in (-1, 0, 1))
            centre[:] = torch.from_numpy(at)
            slope[:] = torch.from_numpy(4 / np.maximum(above - below, _NARROWEST))

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(x.mT, tensors_of(self), self.training).mT

    def expand(self, x: Tensor, own: Mapping[str, Tensor], training: bool) -> Tensor:
        """Map `(..., inputs, examples)` to `(..., outputs, examples)` with the `own` tensors."""
        gated, sources = x * own["gate"][..., None], own["sources"]
        if not sources.shape[-1]:
            return gated
        sources = sources[0] if sources.ndim > 1 else sources
        numbers = x.index_select(-2, sources[: self.columns]).unsqueeze(-3)

        def by_column(weight: Tensor) -> Tensor:
            return weight.view(*weight.shape[:-1], -1, self.columns, 1)

        # The gate goes into the frequency, so that no gradient flows through the copies of x.
        speed = 2 * math.pi * own["frequency"] * own["gate"].index_select(-1, sources)
        waves = (by_column(speed) * numbers).add_(by_column(own["phase"])).cos()
        parts = [by_column(own["amplitude"]) * waves]
        if "height" in own:
            slope = 2 * own["slope"] * (_PACE * own["sharpness"]).exp()
            offset = 2 * _PACE * own["shift"] - slope * own["centre"]
            twice = (by_column(slope) * numbers).add_(by_column(offset))
            # A sigmoid is far faster than a tanh, as long as its tail makes no denormal numbers.
            with torch.no_grad():
                twice.clamp_min_(-30)
            parts.append(by_column(2 * own["height"]) * (twice.sigmoid_() - 0.5))
        if training and self.jitter:
            width = 12**0.5 * self.jitter
            parts = [part.add_(torch.rand_like(part).sub_(0.5), alpha=width) for part in parts]
        gated = gated.expand(*waves.shape[:-3], -1, -1)
        return torch.cat([gated, *(part.flatten(-3, -2) for part in parts)], dim=-2)


def ranks_of(column: Floats) -> tuple[Floats, Floats]:
    """Return a level from 0 to 1 for each distinct value, and those values."""
    values, counts = np.unique(column, return_counts=True)
    ranks, places = (
        (part - part[0]) / (np.ptp(part) or 1) for part in (counts.cumsum() - counts / 2, values)
    )
    return (1 - _EVEN) * ranks + _EVEN * places, values
