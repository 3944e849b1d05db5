"""Modules that hand out what other modules gave earlier, from one matrix of features."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from errorbar.nets.surgery.tracing import batch_axis, tensors_in

Outputs = list[tuple[str, Any]]


@final
class Slot(NamedTuple):
    """A tensor that the start gives: its shape for one example, and whether the rest reads it."""

    shape: torch.Size
    axis: int
    dtype: torch.dtype
    live: bool = True


def slots_of(of_two: Any, of_three: Any) -> list[Slot] | None:
    """Describe an output, given it for two and three examples, if all of it is by example."""
    slots = []
    for a, b in zip(tensors_in(of_two), tensors_in(of_three), strict=True):
        if (axis := batch_axis(a.shape, b.shape)) is None:
            return None
        slots.append(Slot(a.movedim(axis, 0).shape[1:], axis, a.dtype))
    return slots or None


@final
class StandIn(nn.Module):
    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self.waiting: list[Any] = []
        vars(self)["original"] = original  # Not as a child, so that its weights are not ours.

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.waiting.pop(0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "original" not in vars(self):
            raise AttributeError(name)
        return getattr(vars(self)["original"], name)


@final
class Feed:
    """Packs what the rest reads into one matrix, and deals it out again before `forward`."""

    def __init__(self, stand_ins: dict[str, StandIn], outputs: Outputs, slots: list[Slot]) -> None:
        self.stand_ins, self.slots, self._outputs = stand_ins, slots, outputs
        self._filler, self._single = 0.0, False

    def prune(self, holds: Callable[[], bool]) -> None:
        """Drop each tensor that can be NaN with no effect. Nothing reads it but the stand-ins."""
        self._filler = torch.nan
        for index, slot in enumerate(self.slots):
            self.slots[index] = slot._replace(live=False)
            if not (any(slot.live for slot in self.slots) and holds()):
                self.slots[index] = slot
        # Steps between the stand-ins still run, so give them one example if that will do.
        self._filler, self._single = 0.0, True
        self._single = holds()

    def pack(self, x: Tensor, outputs: Outputs) -> Tensor:
        if [name for name, _ in outputs] != [name for name, _ in self._outputs]:
            raise ValueError("The network took another path.")
        pairs = zip(self.slots, tensors_in([x, outputs]), strict=True)
        live = [t.movedim(slot.axis, 0).reshape(len(x), -1) for slot, t in pairs if slot.live]
        return torch.cat([tensor.float() for tensor in live], dim=1)

    def __call__(self, net: nn.Module, arguments: tuple[Tensor]) -> tuple[Tensor]:
        (features,) = arguments
        parts = iter(features.split([s.shape.numel() for s in self.slots if s.live], dim=1))
        rows = 1 if self._single else len(features)

        def deal(slot: Slot) -> Tensor:
            if slot.live:
                tensor = next(parts).reshape(len(features), *slot.shape).to(slot.dtype, copy=True)
            else:
                filler = self._filler if slot.dtype.is_floating_point else 0
                tensor = torch.full(
                    (rows, *slot.shape), filler, dtype=slot.dtype, device=features.device
                )
            return tensor.movedim(0, slot.axis).contiguous()

        dealt = map(deal, self.slots)
        x = next(dealt)
        for stand_in in self.stand_ins.values():
            stand_in.waiting.clear()
        for name, output in self._outputs:
            self.stand_ins[name].waiting.append(
                tree_map_only(Tensor, lambda _: next(dealt), output)
            )
        return (x,)
