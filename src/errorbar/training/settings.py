"""How long and how fast to train."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, final

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    WithJsonSchema,
    field_validator,
)

from errorbar._errors import InputError
from errorbar._settings import Settings
from errorbar.nets.surgery.selection import Modules
from errorbar.training.optimiser import read_optimiser


@final
class Training(Settings):
    """Settings of the training loop. Those left at None are chosen from the data and network.

    Args:
        epochs: The most passes that a member makes over its rows.
        learning_rate: The peak of AdamW's rate, which warms up and then falls along a cosine.
        weight_decay: AdamW's decay, applied to weight matrices only.
        early_stopping: Keep the weights that did best on held-out rows, and stop once they no
            longer improve. If False, train for every epoch and keep the last weights.
        freeze: Names of modules that keep their weights, "backbone" or "decoder" of a network
            from `eb.nets`, or True for all but the last layer. Their output is computed once,
            unless the inputs are augmented.
        spectral_norm: Keep the spectral norm of each linear, convolutional and batch-norm layer
            but the last at or below this.
        device: "auto", or a torch device such as "cpu", "cuda:1" or "mps".
        progress: Show a progress bar when standard error is a terminal.
        batch_size: The examples in each step.
        class_weights: "balanced", or a weight for each of some labels, where the others have 1.
            Training sees a class that much more often, but probabilities stay those of the data.
        optimiser: In place of AdamW and its `weight_decay`: a class such as `torch.optim.SGD`, a
            function from one network's parameters to an optimiser, or a text such as
            "SGD(lr=0.1, momentum=0.9)". Its own rate is the peak, unless `learning_rate` is given.
    """

    epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.02
    early_stopping: bool = True
    freeze: StrictBool | Modules = False
    spectral_norm: PositiveFloat | None = None
    # The keys of a study's saved jobs hold a dump, which a setting that is unused must not change.
    class_weights: Literal["balanced"] | dict[Any, PositiveFloat] | None = Field(
        default=None, exclude_if=lambda weights: weights is None
    )
    optimiser: Annotated[str | Callable[..., Any], WithJsonSchema({"type": "string"})] | None = (
        Field(default=None, exclude_if=lambda optimiser: optimiser is None)
    )
    device: str = "auto"
    progress: bool = True

    @field_validator("optimiser")
    @classmethod
    def _known_optimiser(cls, value: Any) -> Any:
        if isinstance(value, str):
            read_optimiser(value)
        return value

    def _spec(self) -> dict[str, Any]:
        """Return the JSON form of all that bears on the result."""
        name = (
            getattr(self.optimiser, "__name__", "") if callable(self.optimiser) else self.optimiser
        )
        if callable(self.optimiser) and getattr(torch.optim, str(name), None) is not self.optimiser:
            raise InputError(
                "A comparison knows its runs by their settings, so it cannot take an optimiser as "
                "code. Name one of torch's, as in optimiser='SGD(lr=0.1, momentum=0.9)'."
            )
        named = self.model_copy(update={"optimiser": name})
        return named.model_dump(mode="json", exclude={"device", "progress"})

    @field_validator("device", mode="before")
    @classmethod
    def _device_name(cls, value: object) -> object:
        return str(value) if isinstance(value, torch.device) else value


@final
@dataclass(frozen=True)
class Schedule:
    """`Training` with every choice made."""

    steps: int
    batch_size: int
    peak_rate: float
    checks: int = 60

    @classmethod
    def choose(cls, training: Training, *, rows: int, weights: int) -> "Schedule":
        """Plan for members that each have `rows` rows to train on and `weights` weights."""
        batch = training.batch_size or min(max(2 ** round(math.log2(1.5 * rows**0.5)), 64), 512)
        batch = min(batch, rows)
        per_epoch = math.ceil(rows / batch)
        if training.epochs:
            steps = training.epochs * per_epoch
        else:
            steps = max(min(max(round(50 * rows**0.5), 2000), 4000), 4 * per_epoch)
        # Adam moves every weight by about its rate, so a larger network needs a smaller one.
        rate = min(max(0.01 * (50_000 / max(weights, 1)) ** 0.5, 0.001), 0.01)
        return cls(steps, batch, training.learning_rate or rate)

    @classmethod
    def for_images(
        cls,
        training: Training,
        *,
        rows: int,
        weights: int,
        pixels: int,
        dense: bool,
        fewest: int = 4,
    ) -> "Schedule":
        """Plan fewer and smaller batches: an image has many `pixels`, and may teach by each."""
        plan = cls.choose(training, rows=rows, weights=weights)
        batch = min(max(2**16 // pixels, fewest), 32) if dense else 32 if pixels > 2**12 else None
        batch = min(training.batch_size or batch or plan.batch_size, rows)
        per_epoch = math.ceil(rows / batch)
        usual = min(max(30 * per_epoch, 400), max(1200 if dense else 3000, 4 * per_epoch))
        steps = training.epochs * per_epoch if training.epochs else usual
        # So large a network is usually pretrained, and a higher rate would undo that.
        rate = 3e-4 if weights > 5e6 else plan.peak_rate
        return cls(steps, batch, training.learning_rate or rate, checks=20)

    @classmethod
    def for_tuning(cls, training: Training, *, rows: int, weights: int, whole: bool) -> "Schedule":
        """Plan a few gentle epochs for a language model: the `whole` of it, or new parts only."""
        batch = min(training.batch_size or (16 if rows < 4000 else 32), rows)
        per_epoch = math.ceil(rows / batch)
        usual = max(3 * per_epoch, min(10 * per_epoch, 200))
        steps = training.epochs * per_epoch if training.epochs else usual
        rate = min(1e-4 * (2e7 / weights) ** 0.5, 1e-4) * (1 if whole else 10)
        return cls(steps, batch, training.learning_rate or rate, checks=6)

    def rate(self, step: int) -> float:
        """Return the learning rate of a step, counted from 1."""
        warm_up = math.ceil(0.05 * self.steps)
        if step <= warm_up:
            return self.peak_rate * step / warm_up
        done = (step - warm_up) / (self.steps - warm_up + 1)
        return self.peak_rate * 0.5 * (1 + math.cos(math.pi * done))
