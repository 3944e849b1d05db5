"""Watch members on their held-out rows, and keep their best weights."""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor

from errorbar.data.folds import Rows
from errorbar.training.members import Members

_MOST_ROWS = 4096


@final
class Validation:
    """A sample of each member's rows, padded to one length so that all are scored at once."""

    def __init__(
        self, x: Tensor, y: Tensor, rows: Sequence[Rows], rng: np.random.Generator
    ) -> None:
        samples = [rng.choice(own, min(len(own), _MOST_ROWS), replace=False) for own in rows]
        sizes = torch.tensor([len(sample) for sample in samples])[:, None]
        longest = int(sizes.max())
        padded = np.stack([np.resize(sample, longest) for sample in samples])
        self._x = x
        self._rows = torch.from_numpy(padded).to(x.device)
        self._y = y[self._rows]
        self._share = ((torch.arange(longest) < sizes) / sizes).to(x.device)

    def loss(self, members: Members, *, calibrated: bool) -> Tensor:
        """Return each member's mean loss."""
        out, head = members.outputs(self._x, self._rows), members.head
        if calibrated:
            return head.calibrated_nll(out, members.constants, self._y, self._share)
        return (head.nll(out, members.constants, self._y) * self._share).sum(1)

    def settle(self, members: Members) -> Members:
        """Fill in the constants that the head estimates on held-out rows."""
        out = members.outputs(self._x, self._rows)
        found = members.head.settle(out, self._y, self._share)
        return members.with_state(members.state() | {f"head.{k}": v for k, v in found.items()})


@final
class Best:
    """The best weights so far of each member.

    Args:
        pooled: Judge all members by their mean loss. The choice is then less noisy, and a
            member's own held-out rows have so little say that they still show its true error.
    """

    def __init__(self, members: Members, *, pooled: bool) -> None:
        self.members = members.map(torch.clone)
        self.loss = torch.full((len(members),), torch.inf, device=members.device)
        self.step = 0
        self._pooled = pooled

    def offer(self, members: Members, loss: Tensor, step: int) -> None:
        better = loss < self.loss
        if self._pooled:
            better = (loss.mean() < self.loss.mean()).expand_as(better)
        if better.any():
            self.step = step
            self.loss = torch.where(better, loss, self.loss)
            for kept, new in zip(
                self.members.state().values(), members.state().values(), strict=True
            ):
                kept[better] = new[better]

    def stale(self, step: int) -> bool:
        """Whether so long has passed since the last gain that another is unlikely."""
        return step > 300 + 2 * self.step
