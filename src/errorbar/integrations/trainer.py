"""The engine that runs stages of training under Lightning."""

import copy
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, final

import cloudpickle
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar._files import INTERNAL, replacing
from errorbar.training.members import Members
from errorbar.training.stage import Stage

# Advice that does not apply, since stages follow one another and bring their own batches.
_NOT_FOR_US = ("Checkpoint directory .* exists", ".*smaller than the logging interval")


@final
class TrainerEngine:
    """Runs each stage as one more call of `trainer.fit`, so that steps and epochs count on.

    A checkpoint holds the results of the earlier stages too, so a run resumes in any stage. With
    no checkpoint, the first stage can go on from its own `progress`.
    """

    def __init__(self, trainer: Trainer, ckpt_path: Any, progress: Any = None) -> None:
        if trainer.global_step:
            raise InputError("This Trainer has trained before. Make a new one for each model.")
        if trainer.precision not in ("32-true", "16-mixed", "bf16-mixed"):
            raise InputError(
                "Weights stay in float32, so use precision 32, '16-mixed' or 'bf16-mixed'."
            )
        if any("WeightAveraging" in type(c).__name__ for c in trainer.callbacks):  # type: ignore[attr-defined]
            raise InputError("Training averages its weights already. Remove that callback.")
        self._trainer, self._ckpt_path, self._least_epochs = trainer, ckpt_path, trainer.min_epochs
        self.epochs = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        self.steps = trainer.max_steps if trainer.max_steps > 0 else None
        self.shares = trainer.world_size * trainer.accumulate_grad_batches
        self._callbacks = [copy.deepcopy(callback.state_dict()) for callback in trainer.callbacks]  # type: ignore[attr-defined]
        # Lightning lets a trainer that spawns its processes fit only once.
        spawns = getattr(trainer.strategy, "_start_method", "popen") != "popen"
        self._unused = copy.deepcopy(trainer) if spawns else None
        self._progress = progress
        self._results: list[dict[str, Tensor]] = []
        self._saved: list[dict[str, Tensor]] = []
        if ckpt_path is not None:
            try:
                checkpoint = torch.load(ckpt_path, map_location="cpu", weights_only=True)
                self._saved = checkpoint["state_dict"]["_extra_state"]["earlier"]
            except (KeyError, OSError) as error:
                raise InputError(f"{ckpt_path} is not a checkpoint of eb.lightning.fit.") from error

    @property
    def device(self) -> str:
        """A process that starts others must not touch an accelerator."""
        return "cpu" if self._unused is not None else str(self._trainer.strategy.root_device)

    def __call__(self, stage: Stage, report: Callable[[int], None]) -> Members:
        index = len(self._results)
        result = self._saved[index] if index < len(self._saved) else self._run(stage, index)
        self._results.append(result)
        return stage.members.updated(result)

    def _run(self, stage: Stage, index: int) -> dict[str, Tensor]:
        trainer, resuming = self._trainer, self._ckpt_path if index == len(self._saved) else None
        if index and self._unused is not None:
            trainer = copy.deepcopy(self._unused)
        if stage.schedule.batch_size < self.shares:
            raise InputError(
                f"A batch of {stage.schedule.batch_size} cannot be split into {self.shares} parts, "
                "for the processes and the accumulated batches. Use a larger batch_size."
            )
        # The stage says when it is done. A best score or a wait from the last one must not count.
        epochs = math.ceil(stage.schedule.steps / stage.steps_in_epoch)
        trainer.fit_loop.max_epochs = -1 if resuming else trainer.current_epoch + epochs
        least = trainer.current_epoch + min(self._least_epochs or 0, epochs)
        trainer.fit_loop.min_epochs = sys.maxsize if stage.must_finish else least
        trainer.fit_loop.epoch_loop.max_steps, trainer.should_stop = -1, False
        for loop in (trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop):
            loop._combined_loader = None  # Or it would go on with the last stage's batches.
        for callback, state in zip(trainer.callbacks, self._callbacks, strict=False):  # type: ignore[attr-defined]
            if index and state:
                callback.load_state_dict(copy.deepcopy(state))

        module = StageModule(stage, list(self._results))
        module.set_extra_state({"progress": None if index else self._progress})
        with warnings.catch_warnings():
            for message in _NOT_FOR_US:
                warnings.filterwarnings("ignore", message)
            trainer.fit(module, ckpt_path=resuming)
        if not module.began:  # Other processes trained, and sent their state back.
            module.begin()
        module.to(stage.members.device)  # Lightning ends by moving it to the CPU.
        before, after = stage.members.state(), stage.result().state()
        changed = {k: v for k, v in after.items() if k in stage.live or not v.equal(before[k])}
        return {name: value.detach().cpu() for name, value in changed.items()}


@final
class StageModule(LightningModule):
    """Any stage of any method."""

    def __init__(self, stage: Stage, earlier: list[dict[str, Tensor]]) -> None:
        super().__init__()
        self.stage, self.began, self._earlier = stage, False, earlier
        state = stage.members.state()
        self.weights = nn.ParameterList(state[name].detach().clone() for name in stage.trainable)
        self._progress: dict[str, Any] | None = None
        self._batches: Iterator[tuple[Tensor, Tensor]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Spawned processes get it by pickle, which cannot send the functions in a stage."""
        return super().__getstate__() | {"stage": cloudpickle.dumps(self.stage)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        stage = cloudpickle.loads(state["stage"])
        super().__setstate__(state | {"stage": stage})  # type: ignore[no-untyped-call]

    def begin(self) -> None:
        self.stage.begin(dict(zip(self.stage.trainable, self.weights, strict=True)))
        self.began = True
        if self._progress is not None:
            self.stage.resume(self._progress)

    def get_extra_state(self) -> dict[str, Any]:
        progress = self.stage.progress() if self.began else self._progress
        return {"earlier": self._earlier, "progress": progress}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._progress = state["progress"]
        if self.began and self._progress is not None:
            self.stage.resume(self._progress)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.begin()
        return _Update(self)

    def train_dataloader(self) -> Any:
        return _Epochs(self)

    def val_dataloader(self) -> Any:
        return [0]  # The stage holds its own rows, and scores them in one go.

    def on_train_start(self) -> None:
        self._stop_if_done()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        return -1 if self.stage.done else None

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        x, y = batch
        loss = self.stage.loss(x, y)
        self.log("train_loss", loss / len(x), batch_size=x.shape[1], prog_bar=True)
        # Parts of a batch can differ in size. DDP also wants a gradient for every parameter.
        share = x.shape[1] * self._shares / self.stage.schedule.batch_size
        unused = (
            sum(0 * weight.flatten()[:1].sum() for weight in self.weights)
            if self.trainer.world_size > 1
            else 0
        )
        return loss * share + unused

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        with torch.inference_mode(False):
            loss = self.stage.held_out_loss().mean().to(self.device)
        self.log("val_loss", loss, batch_size=1, prog_bar=True, sync_dist=True)

    def update(self) -> None:
        stage, strategy = self.stage, self.trainer.strategy
        if self.trainer.world_size > 1:  # Each process has batch statistics of its own part.
            for tensor in stage.live.values():
                if not tensor.requires_grad and tensor.is_floating_point():
                    tensor.copy_(strategy.reduce(tensor.clone(), reduce_op="mean"))
        with torch.autocast(self.device.type, enabled=False):
            stage.update()
        if stage.is_checking:
            stage.done = strategy.reduce_boolean_decision(stage.done, all=False)
        self._stop_if_done()

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        before = self.stage.step
        super().optimizer_step(*arguments, **keywords)
        # Loss scaling skips a step whose gradients overflowed. Its batch is spent, so it counts.
        if self.stage.step == before and not self.stage.done:
            self.zero_grad()
            self.update()

    def configure_gradient_clipping(self, *arguments: Any, **keywords: Any) -> None:
        if self.stage.may_clip:
            super().configure_gradient_clipping(*arguments, **keywords)

    def _stop_if_done(self) -> None:
        if self.stage.done:
            self.trainer.should_stop, self.trainer.fit_loop.min_epochs = True, 0
            self.trainer.fit_loop.epoch_loop.min_steps = None

    def next_batches(self, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        if self._batches is None:
            rank, processes = self.trainer.global_rank, self.trainer.world_size
            self._batches = self.stage.batches(
                lambda rows: rows.tensor_split(self._shares, 1)[rank::processes]
            )
        return islice(self._batches, number)

    @property
    def _shares(self) -> int:
        return self.trainer.world_size * self.trainer.accumulate_grad_batches


@final
class SavingProgress(Callback):
    """Writes the stage's progress to a file, every so many seconds."""

    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._seconds, self._last = path, seconds, time.time()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        due = time.time() - self._last >= self._seconds
        if due and trainer.is_global_zero and not pl_module.stage.done:
            with replacing(self._path, INTERNAL) as temporary:
                torch.save(pl_module.stage.progress(), temporary)
            self._last = time.time()


@final
class _Epochs:
    """Cuts the stage's stream of batches into epochs."""

    def __init__(self, module: StageModule) -> None:
        self._module = module

    def __len__(self) -> int:
        return self._module.stage.steps_in_epoch * self._module.trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield from self._module.next_batches(len(self))


@final
class _Update(torch.optim.Optimizer):
    """Shows the stage's own update to Lightning, its precision plugins and its callbacks."""

    def __init__(self, module: StageModule) -> None:
        super().__init__(module.weights, {"lr": module.stage.schedule.peak_rate})
        self._module = module

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        if not self._module.stage.done:
            self._module.update()
        return loss
