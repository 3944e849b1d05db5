"""Train one job on several devices, under Lightning."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Literal, final

from pydantic import PositiveFloat, PositiveInt

from errorbar._errors import import_extra
from errorbar._settings import Settings

if TYPE_CHECKING:
    from errorbar.training.members import Members
    from errorbar.training.stage import Stage

Progress = dict[str, Any]


@final
class LightningOptions(Settings):
    """Arguments of the `Trainer` under which each job trains. Several devices use DDP."""

    devices: PositiveInt = 1
    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    precision: Literal["32-true", "16-mixed", "bf16-mixed"] = "32-true"
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: PositiveFloat | None = None

    def run(
        self,
        stage: "Stage",
        progress: Progress | None,
        save: Callable[[Progress], None],
        seconds: float,
    ) -> "Members":
        """Train a stage from its `progress`, and pass that to `save` every so many `seconds`."""
        import_extra("lightning", extra="lightning", purpose="Training under Lightning")
        from lightning.pytorch import Trainer
        from lightning.pytorch.plugins.environments import (  # type: ignore[attr-defined]
            LightningEnvironment,
        )

        from errorbar.integrations.trainer import SavingProgress, TrainerEngine

        with _forwarding(save, seconds) as path, _quiet():
            trainer = Trainer(
                **self.model_dump(),
                # "ddp" would start this whole command again in each process.
                strategy="ddp_spawn" if self.devices > 1 else "auto",
                # Inside a Slurm job, Lightning would expect Slurm to have started the processes.
                plugins=[LightningEnvironment()],
                callbacks=[SavingProgress(path, seconds)],
                max_epochs=-1,
                limit_val_batches=0,
                logger=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                default_root_dir=path.parent,
            )
            return TrainerEngine(trainer, None, progress)(stage, lambda _: None)


@contextmanager
def _forwarding(save: Callable[[Progress], None], seconds: float) -> Iterator[Path]:
    """Watch a file, as the processes that train cannot reach a store on another machine."""
    import torch

    def watch() -> None:
        while not over.wait(min(seconds, 1.0)):
            if path.exists():
                save(torch.load(path.replace(path.with_suffix(".taken")), weights_only=True))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        path, over = Path(folder) / "progress", Event()
        watching = pool.submit(watch)
        try:
            yield path
        finally:
            over.set()
            wait([watching])
        watching.result()


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide advice on a `Trainer` that the user did not make."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logger.setLevel(level)
