"""Watch members on their held-out rows, and keep their best weights."""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor

from errorbar.data.folds import Rows
from errorbar.data.lazy import Data
from errorbar.training.members import Members, State, prefixed
from errorbar.training.pixels import affordable, is_dense, output_rows, target_rows

_MOST_ROWS = 4096


@final
class Validation:
    """A sample of each member's rows, padded to one length so that all are scored at once."""

    def __init__(self, x: Data, y: Data, rows: Sequence[Rows], rng: np.random.Generator) -> None:
        most = affordable(_MOST_ROWS, x, y)
        samples = [rng.choice(own, min(len(own), most), replace=False) for own in rows]
        sizes = torch.tensor([len(sample) for sample in samples])[:, None]
        longest = int(sizes.max())
        padded = np.stack([np.resize(sample, longest) for sample in samples])
        self._x = x
        self._rows = torch.from_numpy(padded).to(x.device)
        self._y = y[self._rows.to(y.device)]
        self._share = (torch.arange(longest) < sizes) / sizes

    def data(self, members: Members, most: int = _MOST_ROWS) -> tuple[Tensor, Tensor]:
        """Return the first member's inputs `(example, ...)` and targets `(1, example, ...)`."""
        most = affordable(most, self._x, self._y[0])
        x, y = self._x[self._rows[0, :most]], self._y[:1, :most]
        return x.to(members.device), y.to(members.device)

    def loss(self, members: Members, *, calibrated: bool) -> Tensor:
        """Return each member's mean loss, over rows or known pixels."""
        out, y, share = self.outputs(members)
        if calibrated:
            return members.head.calibrated_nll(out, members.constants_for(out), y, share)
        return (members.nll(out, y) * share).sum(1)

    def settle(self, members: Members) -> Members:
        """Fill in the constants that the head estimates on held-out rows."""
        return members.updated(prefixed(members.head.settle(*self.outputs(members)), "head"))

    def outputs(self, members: Members) -> tuple[Tensor, Tensor, Tensor]:
        """Return each member's outputs and targets as rows, and each row's share of its mean."""
        out = members.stack.evaluate(self._x, self._rows)
        y, share = self._y.to(out.device), self._share.to(out.device)
        if not is_dense(out):
            return out, y, share
        y, known = target_rows(y)
        share = share.repeat_interleave(out.shape[3:].numel(), dim=1) * known
        return output_rows(out), y, share / share.sum(1, keepdim=True)


@final
class Best:
    """The best weights so far of each member.

    Args:
        pooled: Judge all members by their mean loss. The choice is then less noisy, and a
            member's own held-out rows have so little say that they still show its true error.
        slack: Later weights replace earlier ones if their loss is within this of the least.
    """

    def __init__(self, state: State, members: int, *, pooled: bool, slack: float) -> None:
        self.state = {name: value.clone() for name, value in state.items()}
        self.loss = torch.full((members,), torch.inf)
        self.step = 0
        self._pooled, self._slack = pooled, slack

    def offer(self, state: State, loss: Tensor, step: int) -> None:
        better = loss < self.loss + self._slack
        if self._pooled:
            better = (loss.mean() < self.loss.mean()).expand_as(better)
        if better.any():
            self.step = step
            least = loss if self._pooled else torch.minimum(loss, self.loss)
            self.loss = torch.where(better, least, self.loss)
            which = slice(None) if better.all() else better
            for name, kept in self.state.items():
                kept[which] = state[name][which]

    def stale(self, step: int) -> bool:
        """Whether so long has passed since the last gain that another is unlikely."""
        return not self._slack and step > 300 + 2 * self.step
