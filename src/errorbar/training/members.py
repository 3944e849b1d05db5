"""Networks together with their head."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar, final

import torch
from torch import Tensor

from errorbar._errors import InputError, listing
from errorbar.data.lazy import Data
from errorbar.heads.base import Head
from errorbar.nets.stack import Stack
from errorbar.nets.surgery.selection import named_parameters
from errorbar.prediction.draws import Draws
from errorbar.training.pixels import is_dense, output_rows, target_rows

State = Mapping[str, Tensor]
D = TypeVar("D", bound=Data)


@final
@dataclass(frozen=True)
class Members:
    """Everything that a model learns. Each tensor has a name, and is saved under it.

    Attributes:
        stack: The networks. Their tensors are called "net.NAME".
        constants: What each member's head learns, called "head.NAME".
        extras: What the method learns, called "method.NAME". In training, those that require
            gradients are trained, and need a first axis of members like all the others.
    """

    stack: Stack
    head: Head
    constants: State
    extras: State = field(default_factory=dict)

    def __len__(self) -> int:
        return max([len(self.stack), *map(len, self.constants.values())])

    def __getitem__(self, members: slice) -> Self:
        constants = {k: v[members] if len(v) > 1 else v for k, v in self.constants.items()}
        return replace(self, stack=self.stack[members], constants=constants)

    @property
    def device(self) -> torch.device:
        return self.stack.network.example.device

    def state(self) -> dict[str, Tensor]:
        """Return every tensor by name. Its first axis counts members, or is 1 if they share it."""
        parts = {"net": self.stack.weights, "head": self.constants, "method": self.extras}
        return {f"{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}

    def updated(self, state: State) -> Self:
        """Replace some tensors, or add extras."""
        return type(self)(
            self.stack.updated(section(state, "net")),
            self.head,
            {**self.constants, **section(state, "head")},
            {**self.extras, **section(state, "method")},
        )

    def with_extras(self, **extras: Tensor | State) -> Self:
        """Return members with more extras. A dictionary adds its tensors as "NAME.KEY"."""
        flat = dict(self.extras)
        for name, value in extras.items():
            flat |= {name: value} if isinstance(value, Tensor) else prefixed(value, name)
        return replace(self, extras=flat)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.updated({name: change(value) for name, value in self.state().items()})

    def select(self, modules: Sequence[str]) -> list[str]:
        """Name the parameters in some modules. "all" and "layers" leave out frozen ones."""
        network = self.stack.network
        names = named_parameters(network.template, network.example, modules)
        if not (free := [f"net.{name}" for name in names if name not in network.frozen]):
            raise InputError(f"The modules {listing(modules)} are frozen. Name some that are not.")
        return free

    def freezing_all_but(self, names: Collection[str]) -> Self:
        network = self.stack.network
        frozen = frozenset(name for name in network.parameters if f"net.{name}" not in names)
        return replace(self, stack=replace(self.stack, network=replace(network, frozen=frozen)))

    def trainable(self) -> list[str]:
        """Name the tensors that training changes by gradient."""
        network = self.stack.network
        constants = self.head.constants(torch.ones(1)).items() if self.constants else ()
        return [
            *(f"net.{name}" for name in network.parameters if name not in network.frozen),
            *(f"head.{name}" for name, value in constants if value.requires_grad),
            *(f"method.{name}" for name, value in self.extras.items() if value.requires_grad),
        ]

    def statistics(self) -> list[str]:
        """Name the tensors that a pass in training mode changes, and a method's copies of them."""
        own = [f"net.{name}" for name in sorted(self.stack.network.statistics)]
        return own + [f"method.statistics.{name}" for name in section(self.extras, "statistics")]

    def after_start(self, x: D, varying: Collection[str]) -> tuple[Self, D | Tensor]:
        """Return the part from the first `varying` weight on, and its input. See `Stack`."""
        names = [name.removeprefix("net.") for name in varying if name.startswith("net.")]
        stack, features = self.stack.after_start(x, names)
        return replace(self, stack=stack), features

    def outputs(self, x: Data) -> Tensor:
        """Return `(member, example, output, ...)` in evaluation mode."""
        out = self.stack.evaluate(x)
        return out.expand(len(self), *out.shape[1:])

    def constants_for(self, out: Tensor) -> dict[str, Tensor]:
        return {k: v.expand(len(out), *v.shape[1:]) for k, v in self.constants.items()}

    def nll(self, out: Tensor, y: Tensor) -> Tensor:
        """Return `(member, example)`, given outputs and targets that all members may share.

        An image's is the sum over its known pixels, as a mean would temper a posterior.
        """
        if not is_dense(out):
            return self.head.nll(out, self.constants_for(out), y.expand(len(out), *y.shape[1:]))
        y, known = target_rows(y)
        each = torch.where(known, self.nll(output_rows(out), y), 0)
        return each.unflatten(1, (out.shape[1], -1)).sum(2)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """Return the head's own loss: a mean over rows or known pixels, and a sum over members."""
        constants = self.constants_for(out)
        if not is_dense(out):
            return self.head.loss(out, constants, y)
        y, known = target_rows(y.expand(len(out), *y.shape[1:]))
        return self.head.loss(output_rows(out), constants, y, known)

    def law(self, out: Tensor) -> Draws:
        """Return what outputs, one set for each draw, say of the targets. Pixels become rows."""
        return self.head.draws(output_rows(out), self.constants_for(out))

    def marginal(self, mean: Tensor, spread: Tensor) -> Draws:
        """Return what a normal distribution over the outputs says of the targets.

        Args:
            mean: Shape `(example, output)`.
            spread: Standard deviations of that shape, or `(example, output, output)` covariances.
        """
        return self.head.marginal(mean, spread, dict(self.constants))

    def draws(self, x: Data) -> Draws:
        """Return what each member predicts for the inputs `x`."""
        return self.law(self.outputs(x))


def section(state: State, prefix: str) -> dict[str, Tensor]:
    """Return the tensors called "prefix.NAME", by NAME and in its order, as a file has them."""
    start = f"{prefix}."
    return {k.removeprefix(start): state[k] for k in sorted(state) if k.startswith(start)}


def prefixed(state: State, prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": value for name, value in state.items()}


def join(parts: Sequence[Members]) -> Members:
    """Put members of one network together. What training never changed stays shared."""
    states, first = [part.state() for part in parts], parts[0]
    joined = {}
    for name, value in states[0].items():
        fixed = name.startswith("net.") and name[4:] not in first.stack.network.changing
        if not (fixed and len(value) == 1 and all(value.equal(s[name]) for s in states[1:])):
            pairs = zip(parts, states, strict=True)
            joined[name] = torch.cat([s[name].expand(len(p), *value.shape[1:]) for p, s in pairs])
    return first.updated(joined)
