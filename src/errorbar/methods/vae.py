"""Conditional variational autoencoders, with a normal latent or with discrete codes."""

from collections.abc import Sequence
from typing import Self, final

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar.inference.latent import LatentMethod
from errorbar.nets.surgery.codes import Codes
from errorbar.nets.surgery.latent import (
    WHOLE,
    WIDTH,
    Grid,
    Inferred,
    Latent,
    Maps,
    Rise,
    narrowed,
    normal_draw,
    normal_kl,
)


@final
class VAE(LatentMethod):
    """A conditional variational autoencoder, whose draws are whole maps (Sohn et al., 2015).

    A prior network sees the image, and a recognition network the target too. A decoder unfolds
    their draw into a map, which is added to the network's own guess. The spread of the draws is
    aleatoric.

    Args:
        samples: How many maps are drawn.
        kl_weight: At 1 the loss is minus the evidence lower bound.
        latents: The size of the latent, or of each code.
        codes: If given, it is vector-quantised (van den Oord et al., 2017): each cell of the grid
            takes one of so many codes, and the prior predicts them one after another.
        grid: The most cells along a side of a tile, where the latent is read and unfolded.
    """

    name = "vae"

    latents: PositiveInt = 8
    codes: int | None = Field(default=None, ge=2)
    grid: int = Field(default=4, ge=2)

    @model_validator(mode="after")
    def _codes_have_no_weight(self) -> Self:
        if self.codes and self.kl_weight != 1:
            raise InputError(
                "kl_weight does not restrain codes. Leave it out, and use fewer codes or a "
                "smaller grid."
            )
        return self

    def latent(self, grids: list[Grid]) -> Latent:
        level = sum(max(grid.rows, grid.columns) <= self.grid for grid in grids) - 1
        if self.codes:
            return Codes(grids, level, self.codes, self.latents)
        return _Vector(grids, level, self.latents)


@final
class _Vector(Latent):
    """Dense layers join it to one of the grids, so it can say where something happens."""

    def __init__(self, grids: list[Grid], level: int, size: int) -> None:
        super().__init__()
        self.level, self.noises = level, [(size, WHOLE)]
        numbers = WIDTH * grids[level].rows * grids[level].columns
        self.prior, self.posterior = (nn.Linear(numbers, 2 * size) for _ in range(2))
        self.unfold = nn.Linear(size, numbers)
        self.rises = nn.ModuleList(Rise() for _ in grids[level:])

    def infer(self, context: Maps, evidence: Maps) -> Inferred:
        p, q = self._law(self.prior, context), narrowed(self._law(self.posterior, evidence))
        return Inferred(self._effect(normal_draw(q), context), normal_kl(q, p))

    def draw(self, context: Maps, noise: Sequence[Tensor]) -> Tensor:
        z = normal_draw(self._law(self.prior, context), noise[0].flatten(1))
        return self._effect(z, context)

    def _law(self, layer: nn.Linear, maps: Maps) -> Tensor:
        # Adam moves each of the many weights alike, which would make the distribution jump.
        law: Tensor = layer(maps[self.level].flatten(1) * (WIDTH / layer.in_features) ** 0.5)
        return law

    def _effect(self, z: Tensor, context: Maps) -> Tensor:
        h: Tensor = self.unfold(z).view(context[self.level].shape)
        for rise, skip in zip(self.rises, context[self.level :], strict=True):
            h = rise(h, skip)
        return h
