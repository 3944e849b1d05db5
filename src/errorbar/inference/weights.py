"""Treat part of a network's weights as a random vector."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, final

import torch
from torch import Tensor

from errorbar.data.lazy import Data
from errorbar.inference.posterior import Outputs, Streaming
from errorbar.nets.devices import require_memory
from errorbar.nets.seeding import seeded_alike, substream
from errorbar.prediction.draws import Draws
from errorbar.training.members import Members, State

_WIDER = 2.0
_WEIGHTS_AT_ONCE = 2**24
_FISHER_PASSES, _FISHER_ROWS = 32, 64


@final
@dataclass(frozen=True)
class Layout:
    """Where each named tensor lies in one vector."""

    shapes: dict[str, torch.Size]

    @classmethod
    def of(cls, state: State, names: Iterable[str]) -> Self:
        return cls({name: state[name].shape[1:] for name in sorted(names)})

    @cached_property
    def sizes(self) -> list[int]:
        return [shape.numel() for shape in self.shapes.values()]

    def flatten(self, state: State) -> Tensor:
        """Return `(member, weight)`."""
        return torch.cat([state[name].reshape(len(state[name]), -1) for name in self.shapes], dim=1)

    def unflatten(self, vectors: Tensor) -> dict[str, Tensor]:
        pairs = zip(self.shapes.items(), vectors.split(self.sizes, dim=1), strict=True)
        return {name: part.reshape(len(part), *shape) for (name, shape), part in pairs}


def size_of(members: Members, names: Iterable[str]) -> int:
    return sum(Layout.of(members.state(), names).sizes)


def require_room(members: Members, names: Iterable[str], copies: int, setting: str) -> None:
    """Refuse to keep more copies of some weights than memory holds, with room to work on them."""
    size = size_of(members, names)
    what = f"Keeping {copies} {setting} of {size:,} weights"
    instead = f"Keep fewer {setting}, or name fewer modules."
    require_memory(3 * copies * size, members.device, what, instead)


@final
@dataclass(frozen=True)
class WeightDraws(Streaming):
    """A posterior that draws some of the weights, as many sets at a time as memory allows.

    The start of the network, in which no weight is drawn, runs once for all draws.

    Attributes:
        draw: Returns the tensors of the draw with a given number, each with a first axis of 1.
            It may use torch's global generator, which is seeded for it alike on every device.
    """

    members: Members
    draw: Callable[[int], State]
    number: int
    seed: int

    def __call__(self, x: Tensor) -> Draws:
        return self.members.law(self.outputs(x))

    def outputs(self, x: Tensor) -> Tensor:
        rest, x = self.members.after_start(x, self._first)
        return torch.cat([rest.updated(group).outputs(x) for group in self._groups()])

    def each(self, x: Tensor) -> Iterator[Outputs]:
        rest, x = self.members.after_start(x, self._first)
        for index in range(self.number):
            kept = self._all if self._at_once >= self.number else {}
            draw = {name: value[index : index + 1] for name, value in kept.items()}
            yield Outputs(self.members, rest.updated(draw or self.one(index)).outputs(x))

    def one(self, index: int) -> State:
        with seeded_alike(substream(self.seed, index), self.members.device):
            return self.draw(index)

    @cached_property
    def _first(self) -> State:
        return self.one(0)

    @cached_property
    def _all(self) -> State:
        return self._group(range(self.number))

    @cached_property
    def _at_once(self) -> int:
        size = sum(value.numel() for value in self._first.values())
        return max(_WEIGHTS_AT_ONCE // size, 1)

    def _groups(self) -> Iterator[State]:
        if (step := self._at_once) >= self.number:
            yield self._all
        else:
            for first in range(0, self.number, step):
                yield self._group(range(self.number)[first : first + step])

    def _group(self, indices: range) -> State:
        draws = [self.one(index) for index in indices]
        return {name: torch.cat([draw[name] for draw in draws]) for name in draws[0]}


@final
@dataclass(frozen=True)
class Prior:
    """Independent normal distributions, one for each tensor."""

    means: State
    stds: dict[str, float]

    @classmethod
    def choose(cls, members: Members, names: Sequence[str], std: float | None) -> Self:
        """Centre weights on zero. Without a `std`, a tensor gets twice the size that it has now.

        That is at least twice the usual size at the start of training. The head's constants, such
        as the log of the noise, get a wide distribution about their present values.
        """
        state, means, stds = members.state(), {}, {}
        for name in names:
            value = state[name][:1].detach()
            if name.startswith("head."):
                means[name], stds[name] = value, 2.0
                continue
            least = value[0, 0].numel() ** -0.5 if value.ndim > 2 else 1.0
            means[name] = value.new_zeros(()).expand_as(value)
            stds[name] = std or _WIDER * max(value.square().mean().sqrt().item(), least)
        return cls(means, stds)

    def flat(self, layout: Layout) -> tuple[Tensor, Tensor]:
        """Return the means and the precisions, each `(1, weight)`."""
        precisions = {k: torch.full_like(v, self.stds[k] ** -2) for k, v in self.means.items()}
        return layout.flatten(self.means), layout.flatten(precisions)


def diagonal_fisher(members: Members, layout: Layout, x: Data, y: Data) -> Tensor:
    """Estimate the mean square of an example's gradient, `(1, weight)`, from a few passes.

    The square of a sum of gradients with random signs is, on average, the sum of their squares.
    """
    vector = layout.flatten(members.state()).detach().requires_grad_()
    total, generator = torch.zeros_like(vector), torch.Generator().manual_seed(0)
    size = min(members.stack.rows_at_once(), _FISHER_ROWS, len(x))
    for _ in range(_FISHER_PASSES):
        rows = torch.randperm(len(x), generator=generator)[:size]
        signs = torch.randint(2, (size,), generator=generator).to(vector) * 2 - 1
        with torch.enable_grad():
            trial = members.updated(layout.unflatten(vector))
            loss = trial.nll(
                trial.stack(x[rows][None].to(vector.device)), y[rows][None].to(vector.device)
            )
            total += torch.autograd.grad((loss * signs).sum(), vector)[0].square()
    return total / (_FISHER_PASSES * size)
