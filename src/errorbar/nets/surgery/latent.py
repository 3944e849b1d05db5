"""Give any network for pixels a random latent, which changes all the pixels of a tile together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, final

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, silu

from errorbar.nets.layers import ChannelsLast
from errorbar.nets.surgery.last_layer import require_last_layer, without_last_layer

WIDTH = 32
_FINEST_CELL = 4
_PIXELS_IN_CACHE = 2**12
_TARGET_GAIN = 4  # A target has few channels, and the posterior must not overlook it for the rest.

Maps = Sequence[Tensor]
"""What a `Pyramid` gives: one `(example, WIDTH, rows, columns)` for each grid, coarsest first."""


@final
class Grid(NamedTuple):
    """Square cells that cover a tile. With no `cell` size, the one cell is the whole image."""

    rows: int
    columns: int
    cell: int | None


WHOLE = Grid(1, 1, None)


@final
class Inferred(NamedTuple):
    """A latent that was chosen in sight of the target.

    Attributes:
        effect: Shape `(example, WIDTH, rows, columns)`, on the finest grid or `WHOLE`.
        kl: Each example's divergence from the prior, in nats.
        penalty: A further loss for each pixel, which is no part of the bound.
    """

    effect: Tensor
    kl: Tensor
    penalty: Tensor | float = 0.0


class Latent(nn.Module, ABC):
    """A prior given the input, a posterior given the target too, and what either's draw does.

    Attributes:
        noises: For each tensor that `draw` takes, its channels and its grid.
    """

    noises: list[tuple[int, Grid]]

    @abstractmethod
    def infer(self, context: Maps, evidence: Maps) -> Inferred: ...

    @abstractmethod
    def draw(self, context: Maps, noise: Sequence[Tensor]) -> Tensor:
        """Return the effect of the prior's draw that some standard normal numbers stand for."""


@final
class WithLatent(nn.Module):
    """A pass gives the network's last features and its input, from which `generator` goes on."""

    def __init__(
        self, net: nn.Module, x: Tensor, latent: Callable[[list[Grid]], Latent], method: str
    ) -> None:
        super().__init__()
        last = require_last_layer(net, x, method).module
        self.body, self.layout = without_last_layer(net, x, method), ChannelsLast()
        grids = grids_of(*x.shape[2:])
        self.generator = Generator(last, x.shape[1], len(grids), latent(grids))

    def forward(self, x: Tensor) -> Tensor:
        return self.layout(torch.cat([self.body(x.clone()), x], dim=1))


@final
class Generator(nn.Module):
    """Adds to the network's own outputs what three 1x1 convolutions make of features and latent.

    It has no batch statistics, so it computes the same in training and in prediction.

    Attributes:
        channels: How many it takes for a target: enough for any head's classes or numbers.
    """

    def __init__(self, last: Any, bands: int, depth: int, latent: Latent) -> None:
        super().__init__()
        weight = last.weight.flatten(1)
        outputs, features = weight.shape
        self.channels, self.latent = outputs + 2, latent
        self.guess = nn.Conv2d(features, outputs, 1, bias=last.bias is not None)
        for name, given in last.named_parameters():
            own = self.guess.get_parameter(name).requires_grad_(given.requires_grad)
            own.data.copy_(given.view_as(own))
        self.context = Pyramid(features + bands, depth)
        self.evidence = Pyramid(features + bands + self.channels, depth)
        self.first = nn.Conv2d(features + bands, WIDTH, 1)
        self.second, self.third = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, outputs)

    def forward(self, features: Tensor, target: Tensor) -> tuple[Tensor, Inferred]:
        """Return the outputs for a draw from the posterior, and that draw."""
        evidence = self.evidence(torch.cat([features, _TARGET_GAIN * target], dim=1))
        inferred = self.latent.infer(self.context(features), evidence)
        return self.decoder(features)(inferred.effect), inferred

    def decoder(self, features: Tensor) -> Callable[[Tensor], Tensor]:
        """Do once what all draws share, and return what turns a latent's effect into outputs."""
        guess, hidden = self.guess(features[:, : self.guess.in_channels]), self.first(features)
        tiles = max(_PIXELS_IN_CACHE // hidden.shape[2:].numel(), 1)

        def decode(effect: Tensor) -> Tensor:
            changes = map(self._change, hidden.split(tiles), effect.split(tiles))
            return guess + torch.cat(list(changes)).movedim(-1, 1)

        return decode

    def _change(self, hidden: Tensor, effect: Tensor) -> Tensor:
        """With channels last, a 1x1 convolution is a linear layer, and several times faster."""
        if effect.shape[2:] != (1, 1):
            effect = interpolate(effect, scale_factor=float(_FINEST_CELL), mode="bilinear")
        h = (hidden + _cropped(effect, hidden)).relu_().movedim(1, -1)
        change: Tensor = self.third(self.second(h).relu())
        return change


@final
class Pyramid(nn.Module):
    """Halves the resolution again and again."""

    def __init__(self, inputs: int, depth: int) -> None:
        super().__init__()
        self.start = _halving(inputs)
        self.steps = nn.ModuleList(_halving(WIDTH) for _ in range(depth))

    def forward(self, x: Tensor) -> Maps:
        maps = [self.start(x)]
        for step in self.steps:
            maps.append(step(maps[-1]))
        return maps[:0:-1]


@final
class Rise(nn.Module):
    """A step of a U-Net's decoder: on to the grid of `skip`, which is the same or twice as fine."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)

    def forward(self, h: Tensor, skip: Tensor) -> Tensor:
        if h.shape != skip.shape:
            h = _cropped(interpolate(h, scale_factor=2.0), skip)
        change: Tensor = self.layer(silu(h + skip))
        return h + change


def grids_of(height: int, width: int) -> list[Grid]:
    """Return the grids of a tile, from one of at most 2 by 2 cells to one of the finest cells."""
    cells = [_FINEST_CELL]
    while 2 * cells[-1] < max(height, width):
        cells.append(2 * cells[-1])
    return [Grid(-(-height // cell), -(-width // cell), cell) for cell in reversed(cells)]


def narrowed(law: Tensor) -> Tensor:
    """Let a posterior start narrow. A decoder that first gets only noise learns to ignore it."""
    mean, log_std = law.chunk(2, dim=1)
    return torch.cat([mean, log_std - 2], dim=1)


def normal_draw(law: Tensor, noise: Tensor | None = None) -> Tensor:
    """Draw from independent normals. Along axis 1 come all means, then all log deviations."""
    mean, log_std = law.chunk(2, dim=1)
    return mean + log_std.exp() * (torch.randn_like(mean) if noise is None else noise)


def normal_kl(q: Tensor, p: Tensor) -> Tensor:
    """Return each example's KL(q || p), for distributions in the form that `normal_draw` takes."""
    (q_mean, q_log), (p_mean, p_log) = q.float().chunk(2, dim=1), p.float().chunk(2, dim=1)
    gap, log_ratio = (q_mean - p_mean) / p_log.exp(), q_log - p_log
    return (0.5 * (gap.square() + (2 * log_ratio).expm1()) - log_ratio).flatten(1).sum(1)


def _halving(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, WIDTH, 3, 2, 1), nn.GroupNorm(1, WIDTH), nn.SiLU())


def _cropped(h: Tensor, like: Tensor) -> Tensor:
    return h[..., : like.shape[2], : like.shape[3]]
