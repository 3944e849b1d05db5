"""Networks together with their head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, final

import torch
from torch import Tensor

from errorbar.calibration.draws import Draws
from errorbar.heads.base import Head
from errorbar.nets.stack import Stack

# Input numbers in one forward pass, summed over members. Small passes stay in the cache.
_NUMBERS_AT_ONCE = 2**20
_ROWS_AT_ONCE = 1024


@final
@dataclass(frozen=True)
class Members:
    """A stack of networks, their head, and each member's constants for that head."""

    stack: Stack
    head: Head
    constants: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.stack)

    @property
    def device(self) -> torch.device:
        return next(iter(self.stack.weights.values())).device

    def state(self) -> dict[str, Tensor]:
        """Return every tensor by name. Each has members on its first axis."""
        weights = {f"net.{name}": value for name, value in self.stack.weights.items()}
        return weights | {f"head.{name}": value for name, value in self.constants.items()}

    def facts(self) -> dict[str, Any]:
        return {}

    def with_state(self, state: Mapping[str, Tensor]) -> Self:
        weights = {name: state[f"net.{name}"] for name in self.stack.weights}
        constants = {name: state[f"head.{name}"] for name in self.constants}
        return replace(self, stack=replace(self.stack, weights=weights), constants=constants)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.with_state({name: change(value) for name, value in self.state().items()})

    @staticmethod
    def join(parts: Sequence["Members"]) -> "Members":
        states = [part.state() for part in parts]
        return parts[0].with_state({k: torch.cat([s[k] for s in states]) for k in states[0]})

    @torch.no_grad()
    def outputs(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return `(member, example, output)` in evaluation mode, with bounded working memory.

        Args:
            rows: Shape `(member, example)`: the rows of `x` that each member sees. By default
                all see all.
        """
        together = 1 if self.stack.engine == "loop" else len(self)
        size = min(max(_NUMBERS_AT_ONCE // (together * x.shape[1:].numel()), 8), _ROWS_AT_ONCE)
        if rows is None:
            parts = (part.to(self.device).expand(len(self), *part.shape) for part in x.split(size))
        else:
            parts = (x[part].to(self.device) for part in rows.split(size, dim=1))
        return torch.cat([self.stack(part) for part in parts], dim=1)

    def draws(self, x: Tensor) -> Draws:
        return self.head.draws(self.outputs(x), self.constants)
