"""The probabilistic U-Net, plain and hierarchical."""

from collections.abc import Sequence
from typing import final

from pydantic import PositiveInt
from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar.data.images.settings import setting
from errorbar.inference.latent import LatentMethod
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
class ProbUNet(LatentMethod):
    """A network for pixels with a normal latent, whose draws are whole maps (Kohl et al., 2018).

    A prior network sees the image, and a posterior network the target too. Their draw is the same
    at every pixel, and joins the network's last features. The spread of the draws is aleatoric.

    Args:
        samples: How many maps are drawn.
        kl_weight: The paper's beta. At 1 the loss is minus the evidence lower bound.
        latents: The size of the global latent.
        levels: Above 1 it is hierarchical (Kohl et al., 2019). Each further level is a grid of
            latents, 2 by 2 for a tile, then 4 by 4 and so on, whose distribution depends on those
            before. Use it where the parts of an image are ambiguous independently.
        local_latents: The size of the latent in each cell of those grids.
    """

    name = "prob_unet"

    latents: PositiveInt = 6
    levels: PositiveInt = 1
    local_latents: PositiveInt = 1

    def latent(self, grids: list[Grid]) -> Latent:
        if self.levels > len(grids) + 1:
            raise InputError(
                f"These tiles have room for {len(grids) + 1} levels, but got levels={self.levels}. "
                f"Use fewer, or larger tiles, as in {setting('tile', 2 ** (self.levels + 1))}."
            )
        local = [(self.local_latents, grid) for grid in grids[: self.levels - 1]]
        return _Hierarchy([(self.latents, WHOLE), *local], len(grids) if local else 0)


@final
class _Ladder(nn.Module):
    """A decoder that states the distribution of each level, and is then told that level's draw.

    Args:
        sizes: Of each level's latent.
        depth: How many grids it passes through.
        told: How many of the levels' draws it needs.
    """

    def __init__(self, sizes: list[int], depth: int, told: int) -> None:
        super().__init__()
        self.laws = nn.ModuleList(nn.Conv2d(WIDTH, 2 * size, 1) for size in sizes)
        self.embeds = nn.ModuleList(nn.Conv2d(size, WIDTH, 1) for size in sizes[:told])
        self.rises = nn.ModuleList(Rise() for _ in range(depth))

    def law(self, maps: Maps, drawn: list[Tensor], h: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distribution of the level after those `drawn`, and its state `h`."""
        if not (level := len(drawn)):
            return self.laws[0](maps[0].mean((2, 3), keepdim=True)), h
        h = self.rises[level - 1](h + self.embeds[level - 1](drawn[-1]), maps[level - 1])
        return self.laws[level](h + maps[level - 1]), h


@final
class _Hierarchy(Latent):
    """The prior's decoder also carries the draws to the pixels. The posterior has its own."""

    def __init__(self, noises: list[tuple[int, Grid]], depth: int) -> None:
        super().__init__()
        self.noises, sizes, levels = noises, [size for size, _ in noises], len(noises)
        self.prior = _Ladder(sizes, depth, told=levels)
        self.posterior = _Ladder(sizes, levels - 1, told=levels - 1)

    def infer(self, context: Maps, evidence: Maps) -> Inferred:
        h = own = kl = context[0].new_zeros(())
        drawn: list[Tensor] = []
        for _ in self.noises:
            p, h = self.prior.law(context, drawn, h)
            q, own = self.posterior.law(evidence, drawn, own)
            q = narrowed(q)
            drawn.append(normal_draw(q))
            kl = kl + normal_kl(q, p)
        return Inferred(self._effect(context, drawn, h), kl)

    def draw(self, context: Maps, noise: Sequence[Tensor]) -> Tensor:
        h = context[0].new_zeros(())
        drawn: list[Tensor] = []
        for numbers in noise:
            p, h = self.prior.law(context, drawn, h)
            drawn.append(normal_draw(p, numbers))
        return self._effect(context, drawn, h)

    def _effect(self, context: Maps, drawn: list[Tensor], h: Tensor) -> Tensor:
        h = h + self.prior.embeds[-1](drawn[-1])
        for index in range(len(drawn) - 1, len(self.prior.rises)):
            h = self.prior.rises[index](h, context[index])
        return h
