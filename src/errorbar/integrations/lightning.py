"""Train any method under your own `lightning.Trainer`."""

from typing import Any

from errorbar._errors import InputError, import_extra
from errorbar.heads.base import Head
from errorbar.inference.method import Method
from errorbar.model.fitting.fit import fit_quietly
from errorbar.model.fitting.problem import settings
from errorbar.model.fitting.solve import announce
from errorbar.model.model import Model
from errorbar.nets.factory import Net
from errorbar.training.loop import Train
from errorbar.training.settings import Training

__all__ = ["fit"]

_BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def fit(
    trainer: Any,
    x: Any,
    y: Any = None,
    *,
    method: str | Method = "cv_ensemble",
    head: str | Head | None = None,
    net: Net | None = None,
    task: str | None = None,
    training: Training | None = None,
    columns: Any = None,
    images: Any = None,
    group: Any = None,
    time: Any = None,
    held_out: Any = None,
    weights: Any = None,
    noise: Any = None,
    censored: Any = None,
    bounds: Any = None,
    calibrate: bool = True,
    seed: int = 0,
    ckpt_path: Any = None,
) -> Model:
    """Do what `eb.fit` does, with `trainer` running each stage of training.

    It logs "train_loss" and "val_loss". Its devices, precision, loggers, callbacks, gradient
    clipping and accumulation all apply.

    Args:
        trainer: A `lightning.Trainer` that has not been used. Its `max_epochs` or `max_steps` is
            the length of one training, unless `training` gives the epochs.
        x: As for `eb.fit`, or a `LightningDataModule`. Its validation set is then the default
            `held_out`, and its batch size is that of one process.
        ckpt_path: A checkpoint of this same call, from which to go on.
    """
    import_extra("lightning", extra="lightning", purpose="Training under a Trainer")
    from lightning.pytorch import LightningDataModule, Trainer

    from errorbar.integrations.trainer import TrainerEngine

    if not isinstance(trainer, Trainer):
        raise InputError(f"trainer must be a lightning.Trainer, but got {trainer!r:.60}.")
    engine, training = TrainerEngine(trainer, ckpt_path), settings(training, Training)
    changes: dict[str, Any] = {"progress": False, "epochs": training.epochs or engine.epochs}
    if training.device == "auto":
        changes["device"] = engine.device
    if isinstance(x, LightningDataModule):
        x, validation = _loaders(x, trainer)
        held_out = validation if held_out is None else held_out
        if training.batch_size is None and x.batch_size:
            changes["batch_size"] = x.batch_size * engine.shares
    model = fit_quietly(
        x,
        y,
        method=method,
        head=head,
        net=net,
        task=task,
        training=training.model_copy(update=changes),
        columns=columns,
        images=images,
        group=group,
        time=time,
        bounds=bounds,
        calibrate=calibrate,
        seed=seed,
        held_out=held_out,
        weights=weights,
        noise=noise,
        censored=censored,
        train=Train(engine, engine.steps),
    )
    return announce(model)


def _loaders(module: Any, trainer: Any) -> tuple[Any, Any]:
    from lightning.pytorch.utilities.model_helpers import is_overridden
    from torch.utils.data import DataLoader

    for hook in _BATCH_HOOKS:
        if is_overridden(hook, module):
            raise InputError(
                f"This DataModule changes batches in {hook}, which predictions would not pass "
                "through. Move that step into its data sets, or into the network."
            )
    module.trainer = trainer
    if trainer.local_rank == 0:  # The other processes start later, when the data are ready.
        module.prepare_data()
    module.setup("fit")
    loaders = [module.train_dataloader()]
    loaders += [module.val_dataloader()] if is_overridden("val_dataloader", module) else []
    if not all(isinstance(loader, DataLoader) for loader in loaders):
        raise InputError(
            "The DataModule must give one DataLoader for training, and at most one more."
        )
    return loaders[0], loaders[1] if len(loaders) > 1 else None
