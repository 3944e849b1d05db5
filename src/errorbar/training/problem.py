"""Everything that a method needs to know, with nothing left of the user's formats."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from errorbar._errors import InputError, count
from errorbar.data.folds import Units
from errorbar.heads.base import HEADS, Head
from errorbar.nets.factory import Factory
from errorbar.nets.stack import Stack, choose_engine
from errorbar.nets.trial import trial_output
from errorbar.training.members import Members
from errorbar.training.settings import Training


@final
@dataclass(frozen=True)
class Blueprint:
    """How to make untrained members.

    Attributes:
        size: The number of targets or classes.
        floor: The smallest scale of each numeric target, in standard units.
    """

    factory: Factory
    head: Head
    size: int
    floor: tuple[float, ...]
    device: torch.device

    def members(self, number: int, x: Tensor) -> Members:
        """Draw new members from torch's global generator, and check them on a few inputs `x`."""
        x = x.to(self.device)
        nets = [net.to(self.device) for net in self.factory.make(number)]
        for net in nets:  # The first pass also gives lazy layers their weights.
            self._check(net, x)
        stack = Stack.of(nets, choose_engine(nets[0], x))
        start = self.head.constants(torch.tensor(self.floor, device=self.device))
        constants = {k: v.detach().expand(number, *v.shape).clone() for k, v in start.items()}
        return Members(stack, self.head, constants)

    def trainable(self, members: Members) -> list[str]:
        """Return the names in `members.state()` that training changes by gradient."""
        parameters = members.stack.template.named_parameters()
        constants = self.head.constants(torch.tensor(self.floor)).items()
        return [f"net.{name}" for name, value in parameters if value.requires_grad] + [
            f"head.{name}" for name, value in constants if value.requires_grad
        ]

    def _check(self, net: torch.nn.Module, x: Tensor) -> None:
        shape, needed = tuple(trial_output(net, x).shape), self.factory.outputs
        if shape != (len(x), needed):
            raise InputError(
                f"The {self.head.name} head needs {count(needed, 'output')} for each example, but "
                f"net gave shape {shape} for {count(len(x), 'example')}. "
                f"Give it {count(needed, 'output')}{self._other_heads(shape[-1])}."
            )

    def _other_heads(self, outputs: int) -> str:
        for name, cls in HEADS.classes.items():
            try:
                if cls.tasks == self.head.tasks and cls().outputs(self.size) == outputs:
                    return "" if name == self.head.name else f", or use head={name!r}"
            except InputError:
                continue
        return ""


@final
@dataclass(frozen=True)
class Problem:
    """Encoded examples, the members to fit to them, and how.

    Attributes:
        x: Inputs, ready for the network.
        y: Targets in standard units `(example, target)`, or class numbers `(example,)`.
        units: Which rows must stay together when some are held out.
    """

    x: Tensor
    y: Tensor
    units: Units
    blueprint: Blueprint
    training: Training
