"""Training that can be stopped, and goes on from where it was."""

import time
from collections.abc import Callable
from typing import Any, final

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from errorbar.jobs.job import JobContext, OutOfTimeError
from errorbar.jobs.lightning import LightningOptions, Progress
from errorbar.training import loop
from errorbar.training.members import Members, prefixed, section
from errorbar.training.stage import Stage

_COUNTERS = ("step", "done", "best")


@final
class Resumable:
    """An engine that saves its finished stages and its progress now and then.

    A fit is the same each time, so its stages are known by their order.

    Attributes:
        earlier: The seconds that earlier attempts spent on what was saved.
    """

    def __init__(
        self, context: JobContext, key: str, lightning: LightningOptions | None = None
    ) -> None:
        self._context, self._lightning = context, lightning
        self.name = f"checkpoints/{key}.safetensors"
        self._saved = _read(context.store.read(self.name))
        self._finished: dict[str, Tensor] = {}
        self._stages, self._began = 0, time.monotonic()
        self._last = self._began
        self.earlier = float(self._saved.get("seconds", 0))

    def __call__(self, stage: Stage, report: Callable[[int], None]) -> Members:
        prefix, self._stages = f"stage {self._stages}", self._stages + 1
        result = section(self._saved, f"{prefix}.result")
        if is_new := not result:
            if self._context.is_late and self._finished and not section(self._saved, prefix):
                self._save({})
            self._context.require_time()
            before, after = stage.members.state(), self._run(stage, report, prefix).state()
            # What training left alone, such as a frozen backbone, need not be saved.
            result = {k: v for k, v in after.items() if k in stage.live or not _same(v, before, k)}
        self._finished |= prefixed(result, f"{prefix}.result")
        if is_new and self._is_due:
            self._save({})
        device = stage.members.device
        return stage.members.updated({name: value.to(device) for name, value in result.items()})

    def save_if_long(self) -> None:
        """Keep a finished training whose loss would hurt."""
        if time.monotonic() - self._began >= self._context.options.checkpoint_seconds:
            self._save({})

    def _run(self, stage: Stage, report: Callable[[int], None], prefix: str) -> Members:
        progress: Any = None
        if saved := section(self._saved, f"{prefix}.progress"):
            progress = {name: saved.pop(name).item() for name in _COUNTERS}
            progress["tensors"] = [saved[str(index)] for index in range(len(saved))]

        def flattened(state: Progress) -> dict[str, Tensor]:
            flat = {name: torch.tensor(state[name]) for name in _COUNTERS}
            flat |= {str(index): tensor for index, tensor in enumerate(state["tensors"])}
            return prefixed(flat, f"{prefix}.progress")

        def between() -> None:
            if (late := self._context.is_late) or self._is_due:
                self._save(flattened(stage.progress()))
            if late:
                raise OutOfTimeError

        if self._lightning is not None:
            seconds = self._context.options.checkpoint_seconds
            return self._lightning.run(stage, progress, lambda p: self._save(flattened(p)), seconds)
        return loop.run(stage, report, progress=progress, between=between)

    @property
    def _is_due(self) -> bool:
        return time.monotonic() - self._last >= self._context.options.checkpoint_seconds

    def _save(self, more: dict[str, Tensor]) -> None:
        seconds = torch.tensor(self.earlier + time.monotonic() - self._began)
        tensors = self._finished | more | {"seconds": seconds}
        # Copies, since the format refuses tensors that share their memory.
        own = {k: v.detach().cpu().clone().contiguous() for k, v in tensors.items()}
        self._context.store.write(self.name, safetensors.torch.save(own))
        self._last = time.monotonic()


def _read(data: bytes | None) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(data) if data else {}
    except safetensors.SafetensorError:  # A damaged one costs time, and nothing else.
        return {}


def _same(value: Tensor, others: dict[str, Tensor], name: str) -> bool:
    return name in others and value.cpu().equal(others[name].cpu())
