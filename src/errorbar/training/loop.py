"""The training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, final

import numpy as np
import torch
from torch import Tensor

from errorbar._errors import DivergenceError, option
from errorbar._progress import progress_bar
from errorbar.data.folds import Rows, Split
from errorbar.training.devices import seeded
from errorbar.training.members import Members
from errorbar.training.optimiser import AdamW
from errorbar.training.problem import Problem
from errorbar.training.settings import Schedule
from errorbar.training.validation import Best, Validation

_CHECKS = 60
_AVERAGE_EVERY = 5


class Train(Protocol):
    """Runs one stage of training. A method is given this, so that another engine can stand in."""

    def __call__(
        self, problem: Problem, splits: Sequence[Split], seed: int, *, calibrated: bool = False
    ) -> Members: ...


def train(
    problem: Problem, splits: Sequence[Split], seed: int, *, calibrated: bool = False
) -> Members:
    """Train one new member for each split.

    Args:
        calibrated: The members will be calibrated on their held-out rows, so judge them together,
            and by the loss that will remain after that.
    """
    rng = np.random.default_rng(seed)
    with seeded(seed, problem.blueprint.device), torch.inference_mode(False), torch.enable_grad():
        members = problem.blueprint.members(len(splits), problem.x[:2])
        schedule = Schedule.choose(
            problem.training,
            rows=max(len(split.train) for split in splits),
            weights=sum(weight.numel() for weight in members.stack.template.parameters()),
        )
        size = 1 if members.stack.engine == "loop" else len(splits)
        groups = [slice(first, first + size) for first in range(0, len(splits), size)]
        total, results = schedule.steps * len(groups), []
        with progress_bar("Training", total, show=problem.training.progress) as report:
            for index, group in enumerate(groups):
                part = members.with_state({k: v[group].clone() for k, v in members.state().items()})
                stage = _Stage(problem, part, splits[group], schedule, rng, calibrated)
                results.append(stage.run(report, done=index * schedule.steps))
    return Members.join(results)


@final
@dataclass(frozen=True)
class _Stage:
    """Members that train in one computation."""

    problem: Problem
    members: Members
    splits: Sequence[Split]
    schedule: Schedule
    rng: np.random.Generator
    calibrated: bool

    def run(self, report: Callable[[int], None], *, done: int) -> Members:
        x, y, steps = self.problem.x, self.problem.y, self.schedule.steps
        stop_early = self.problem.training.early_stopping
        validation = Validation(x, y, [split.held_out for split in self.splits], self.rng)
        # Without early stopping, a high held-out loss is overfitting that was asked for.
        own_rows = [split.train for split in self.splits]
        watched = validation if stop_early else Validation(x, y, own_rows, self.rng)
        at_start = watched.loss(self.members, calibrated=self.calibrated)
        best = Best(self.members, pooled=self.calibrated)
        # A running mean of the weights is free of the noise that a high learning rate adds, so
        # a checkpoint from early on is as finished as one from the end.
        average = self.members.map(torch.clone)
        optimisers = self._optimisers()
        batches = _batches(own_rows, self.schedule, self.rng)
        checks = _check_steps(steps)

        for step, rows in enumerate(batches, start=1):
            loss = self._loss(rows.to(x.device))
            loss.backward()
            for optimiser in optimisers:
                optimiser.step(self.schedule.rate(step))
            if step % _AVERAGE_EVERY == 0 or step == steps:
                _blend(average, self.members, max(0.1, min(1.0, 20 / step)))
            if step in checks:
                report(done + step)
                self._require(loss.isfinite(), f"its loss was {loss.item()} at step {step}")
                if stop_early:
                    best.offer(average, validation.loss(average, calibrated=self.calibrated), step)
                    if best.stale(step):
                        break

        if not stop_early:
            last = self.members.map(torch.Tensor.detach)
            best.offer(last, watched.loss(last, calibrated=self.calibrated), steps)
        # No network that has learnt anything is this much worse than a random one.
        sound = best.loss < at_start + 2 * at_start.abs().clamp(min=1)
        self._require(sound, "its loss ended far above that of an untrained network")
        return validation.settle(best.members)

    def _loss(self, rows: Tensor) -> Tensor:
        x, y = (_take(data, rows) for data in (self.problem.x, self.problem.y))
        stack, head = self.members.stack, self.members.head
        loss = head.loss(stack(x, training=True), self.members.constants, y)
        return loss + stack.penalty() * len(self.problem.x) ** -0.5

    def _optimisers(self) -> list[AdamW]:
        state = self.members.state()
        names = self.problem.blueprint.trainable(self.members)
        trainable = [state[name].requires_grad_() for name in names]
        matrices = [weight for weight in trainable if weight.ndim > 2]
        others = [weight for weight in trainable if weight.ndim <= 2]
        return [AdamW(matrices, self.problem.training.weight_decay), AdamW(others, 0.0)]

    def _require(self, sound: Tensor, symptom: str) -> None:
        if not sound.all():
            lower = option(
                "learning_rate", float(f"{self.schedule.peak_rate / 10:.1g}"), within="Training"
            )
            raise DivergenceError(
                f"Training diverged: {symptom}. Lower the learning rate, as in {lower}. If the "
                "network is your own, check that it gives finite outputs and that its inputs "
                "are scaled."
            )


def _batches(
    rows: Sequence[Rows], schedule: Schedule, rng: np.random.Generator
) -> Iterator[Tensor]:
    """Yield `(member, batch)` row numbers. Epochs run into each other, so no batch is short."""
    size, left = schedule.batch_size, schedule.steps
    queues = [own[:0] for own in rows]
    while left:
        steps = min(left, 128)
        for member, own in enumerate(rows):
            epochs = -((len(queues[member]) - steps * size) // len(own))
            if epochs > 0:
                fresh = rng.permuted(np.tile(own, (epochs, 1)), axis=1)
                queues[member] = np.concatenate([queues[member], fresh.ravel()])
        block = np.stack([queue[: steps * size].reshape(steps, size) for queue in queues], axis=1)
        queues = [queue[steps * size :] for queue in queues]
        left -= steps
        yield from torch.from_numpy(block)


def _take(data: Tensor, rows: Tensor) -> Tensor:
    """Return `data[rows]`, which `index_select` does several times faster."""
    return data.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _check_steps(steps: int) -> set[int]:
    """Check most often early on, where noisy data have their best weights."""
    spaced = steps * np.linspace(0, 1, _CHECKS + 1)[1:] ** 1.5
    return {min(int(step), steps) for step in np.ceil(spaced / _AVERAGE_EVERY) * _AVERAGE_EVERY}


@torch.no_grad()
def _blend(average: Members, members: Members, share: float) -> None:
    for mean, new in zip(average.state().values(), members.state().values(), strict=True):
        if new.requires_grad:
            mean.lerp_(new, share)
        else:
            mean.copy_(new)
