"""A grid of discrete codes as a latent (van den Oord et al., 2017)."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, pad

from errorbar.nets.surgery.latent import WIDTH, Grid, Inferred, Latent, Maps, Rise

_COMMITMENT = 0.25
_MEMORY = 64


def quantise(vectors: Tensor, book: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Replace each of the vectors, `(..., size)`, by the nearest row of the book.

    Returns:
        Those rows, whose gradient goes straight through to the vectors; their numbers; and the
        loss that draws the rows to the vectors, and a quarter as hard the vectors to the rows.
    """
    codes = (book.square().sum(1) - 2 * vectors @ book.T).argmin(-1)
    rows = nn.functional.embedding(codes, book)
    pull, commitment = (
        (a - b.detach()).square().mean() for a, b in [(rows, vectors), (vectors, rows)]
    )
    return vectors + (rows - vectors).detach(), codes, pull + _COMMITMENT * commitment


@final
class Codes(Latent):
    """The posterior is certain of its codes, so its KL is minus their log prior.

    Args:
        level: Which of the `grids` has the codes.
    """

    def __init__(self, grids: list[Grid], level: int, codes: int, size: int) -> None:
        super().__init__()
        self.level, self.noises = level, [(1, grids[level])]
        self.encode, self.embed = nn.Conv2d(WIDTH, size, 1), nn.Conv2d(size, WIDTH, 1)
        self.book = nn.Parameter(normalize(torch.randn(codes, size)))
        self.rises = nn.ModuleList(Rise() for _ in grids[level:])
        self.prior = CodePrior(codes, level)

    def infer(self, context: Maps, evidence: Maps) -> Inferred:
        # On a sphere no code can be left far behind by the encoder, and fall out of use.
        vectors = normalize(self.encode(evidence[self.level])).movedim(1, -1)
        rows, codes, penalty = quantise(vectors, normalize(self.book))
        return Inferred(self._effect(rows, context), self.prior(context, codes), penalty)

    def draw(self, context: Maps, noise: Sequence[Tensor]) -> Tensor:
        codes = self.prior.draw(context, torch.special.ndtr(noise[0][:, 0]))
        return self._effect(normalize(self.book)[codes], context)

    def _effect(self, rows: Tensor, context: Maps) -> Tensor:
        h: Tensor = self.embed(rows.movedim(-1, 1))
        for rise, skip in zip(self.rises, context[self.level :], strict=True):
            h = rise(h, skip)
        return h


@final
class CodePrior(nn.Module):
    """The distribution of each code, given the input and the codes that come before it, row by row.

    It is recurrent, so that a draw costs one small step for each cell.
    """

    def __init__(self, codes: int, level: int) -> None:
        super().__init__()
        self.rises = nn.ModuleList(Rise() for _ in range(level))
        self.before, self.above = nn.Embedding(codes + 1, WIDTH), nn.Embedding(codes + 1, WIDTH)
        self.cell, self.last = nn.GRUCell(3 * WIDTH, _MEMORY), nn.Linear(_MEMORY, codes)

    def forward(self, context: Maps, codes: Tensor) -> Tensor:
        """Return minus the log probability of each example's `(rows, columns)` codes."""
        flat = codes.flatten(1)
        before, above = (pad(flat + 1, (back, 0))[:, :-back] for back in (1, codes.shape[2]))
        states: list[Tensor] = []
        for inputs in self._inputs(self._seen(context), before, above).unbind(1):
            states.append(self.cell(inputs, states[-1] if states else None))
        return cross_entropy(self.last(torch.stack(states, 1)).mT, flat, reduction="none").sum(1)

    def draw(self, context: Maps, levels: Tensor) -> Tensor:
        """Return the codes at these `(example, rows, columns)` quantiles of their distributions."""
        columns, state = levels.shape[2], None
        drawn = [levels.new_zeros(len(levels), dtype=torch.long)] * columns  # Codes plus one.
        for seen, level in zip(self._seen(context).unbind(1), levels.flatten(1).T, strict=True):
            state = self.cell(self._inputs(seen, drawn[-1], drawn[-columns]), state)
            below = self.last(state).softmax(1).cumsum(1)[:, :-1]
            drawn.append((below < level[:, None]).sum(1) + 1)
        return torch.stack(drawn[columns:], 1).view(levels.shape) - 1

    def _seen(self, context: Maps) -> Tensor:
        h = context[0]
        for rise, skip in zip(self.rises, context[1:], strict=False):
            h = rise(h, skip)
        return h.flatten(2).mT

    def _inputs(self, seen: Tensor, before: Tensor, above: Tensor) -> Tensor:
        return torch.cat([seen, self.before(before), self.above(above)], dim=-1)
