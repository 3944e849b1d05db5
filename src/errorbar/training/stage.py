"""One stage of training, written once for every engine."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from errorbar._errors import DivergenceError, ErrorbarError, option
from errorbar.data.folds import Split
from errorbar.nets.network import copy_of
from errorbar.nets.seeding import reseed, substream
from errorbar.nets.stack import Stack
from errorbar.nets.surgery.spectral import SpectralBound
from errorbar.nets.torch_state import give_way
from errorbar.training.batches import batch_rows, take
from errorbar.training.members import Members, State
from errorbar.training.objective import Objective
from errorbar.training.optimiser import AdamW, TorchOptimisers
from errorbar.training.problem import Problem
from errorbar.training.settings import Schedule
from errorbar.training.validation import Best, Validation

_AVERAGE_EVERY = 5


@final
class Stage:
    """Members that train in one computation.

    An engine calls `begin`. Then, until `done`, it differentiates the `loss` of each of the
    `batches` and calls `update`. It ends with `result`.

    Attributes:
        trainable: The names of the tensors that need gradients.
        live: Those, and the batch statistics: all that a step changes.
        step: How many updates were made.
    """

    def __init__(
        self,
        problem: Problem,
        members: Members,
        splits: Sequence[Split],
        objective: Objective,
        schedule: Schedule,
    ) -> None:
        self.members, self.schedule, self.trainable = members, schedule, members.trainable()
        self.step, self.done = 0, False
        self.live: dict[str, Tensor] = {}
        self._objective, self._training = objective, problem.training
        self._seed = problem.order_seed
        self._x, self._y, self._redraw = problem.x, problem.y, problem.redraw
        self._has_last_layer = problem.blueprint.checks_width
        self._rows = [split.train for split in splits]
        self._rng = np.random.default_rng(self._seed)
        self._stops_early = self._training.early_stopping and objective.stops_early
        self._weights, self._class_weights = problem.weights, None
        if problem.class_weights is not None and type(objective).loss is Objective.loss:
            own = problem.class_weights[self._y[:].cpu().numpy()]
            self._weights = own if problem.weights is None else own * problem.weights
            self._class_weights = torch.from_numpy(problem.class_weights).float()
        held_out = [split.held_out[problem.drawn(split.held_out)] for split in splits]
        self._validation = Validation(self._x, self._y, held_out, self._rng)
        self._checks = _check_steps(schedule.steps, schedule.checks)
        self._snapshots = {step: i for i, step in enumerate(objective.snapshots(schedule.steps))}

    @property
    def must_finish(self) -> bool:
        """Whether the result needs every step, so that an engine may not stop it."""
        return bool(self._snapshots)

    @property
    def may_clip(self) -> bool:
        return not self._objective.samples

    @property
    def steps_in_epoch(self) -> int:
        return -(-max(map(len, self._rows)) // self.schedule.batch_size)

    def begin(self, parameters: State) -> None:
        """Take the engine's own copies of the `trainable` tensors, on the device that it uses."""
        device = next(iter(parameters.values())).device
        self._start = _moved(self.members, device)
        members = self.members = _moved(self._start, device).updated(parameters)
        decay = self._training.weight_decay if self._objective.decays else 0.0
        self._optimiser = self._objective.optimiser(parameters, decay, self.schedule)
        if (make := self._training.optimiser) and isinstance(self._optimiser, AdamW):
            pace = None if self._training.learning_rate else self._objective.pace
            self._optimiser = TorchOptimisers(make, parameters, self.schedule.peak_rate, pace)
        self._bound = None
        if (bound := self._training.spectral_norm) is not None:
            self._bound = SpectralBound(members.stack, bound, spare_last=self._has_last_layer)
        state = members.state()
        self.live = {name: state[name] for name in [*self.trainable, *members.statistics()]}
        # A running mean of the weights is free of the noise that a high learning rate adds, so
        # a checkpoint from early on is as finished as one from the end.
        self._average = {k: v.detach().clone() for k, v in self.live.items() if self._stops_early}
        self._best = Best(
            self._average,
            len(self._rows),
            pooled=self._objective.pooled,
            slack=self._objective.slack,
        )
        self._kept = {
            name: value.new_zeros(len(self._snapshots), *value.shape)
            for name, value in self.live.items()
        }

    def batches(
        self, share: Callable[[Tensor], Sequence[Tensor]] = lambda rows: [rows]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and targets of the remaining steps.

        Args:
            share: Picks the parts of a step's `(member, batch)` rows that this process takes.
        """
        every = batch_rows(self._rows, self.schedule, copy.deepcopy(self._rng), self._weights)
        parts = (part for rows in islice(every, self.step, None) for part in share(rows))
        return take(self._x, self._y, parts) if self._redraw is None else self._redraw(parts)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        device = self.members.device
        # A step's random numbers depend on nothing else, so a resumed run is an unbroken one.
        reseed(substream(self._seed, self.step), device)
        if self._class_weights is None:
            loss = self._objective.loss(self.members, x.to(device), y.to(device))
        else:
            # Drawing a class more often adds the log of its weight to its true logit. Adding that
            # here leaves the network to learn the data's own probabilities (Menon et al., 2021).
            out = self.members.stack(x.to(device), training=self._objective.training_mode)
            shift = self._class_weights.to(device).log()
            shift = shift.diff() if out.shape[-1] == 1 else shift - shift.mean()
            loss = self.members.loss(out + shift, y.to(device))
        if self._objective.penalised:
            loss = loss + self.members.stack.penalty() * len(self._x) ** -0.5
        self._last_loss = loss.detach()
        return loss

    @torch.no_grad()
    def update(self) -> None:
        """Apply the gradients. The engine clears them."""
        self.step = step = self.step + 1
        self._optimiser.step(self._objective.rate(self.schedule, step))
        self.done = step == self.schedule.steps
        if self._bound is not None:
            self._bound.impose(self.members.stack)
        if step in self._snapshots:
            for name, value in self.live.items():
                self._kept[name][self._snapshots[step]] = value
        if step % _AVERAGE_EVERY == 0 or self.done:
            for name, mean in self._average.items():
                new = self.live[name]
                if new.requires_grad:
                    mean.lerp_(new, max(0.1, min(1.0, 20 / step)))
                else:
                    mean.copy_(new)
        if self.is_checking:
            loss = self._last_loss
            self._require(bool(loss.isfinite()), f"its loss was {loss.item()} at step {step}")
            if self._stops_early:
                self._best.offer(self._average, self.held_out_loss(), step)
                self.done = self.done or self._best.stale(step)
        give_way()

    @property
    def is_checking(self) -> bool:
        return self.step in self._checks

    def held_out_loss(self) -> Tensor:
        return self._score(self.members.updated(self._average), self._validation)

    @torch.no_grad()
    def result(self) -> Members:
        if self.must_finish and not self.done:
            raise ErrorbarError(
                f"Training was stopped after {self.step} of {self.schedule.steps} steps, before "
                "this method had all its draws. Let it run to the end, or ask for fewer epochs."
            )
        members = self.members.map(torch.Tensor.detach)
        if self._stops_early:
            if not self.is_checking:  # The engine stopped it.
                self._best.offer(self._average, self.held_out_loss(), self.step)
            members = members.updated(self._best.state)
        # A high loss on held-out rows alone is overfitting, not divergence.
        sound = self._is_sound(members, self._validation) or self._is_sound(
            members, Validation(self._x, self._y, self._rows, np.random.default_rng(0))
        )
        self._require(sound, "its loss ended far above where it began")
        if self._snapshots:
            return members.updated({k: v.flatten(0, 1) for k, v in self._kept.items()})
        if self._bound is not None:
            self._bound.impose(members.stack, iterations=100)
        return self._objective.finish(members, self._validation)

    def progress(self) -> dict[str, Any]:
        """Return what `resume` needs, as tensors and numbers."""
        tensors = [tensor.detach().cpu().clone() for tensor in self._tensors()]
        return {"step": self.step, "done": self.done, "best": self._best.step, "tensors": tensors}

    @torch.no_grad()
    def resume(self, progress: dict[str, Any]) -> None:
        self.step, self.done, self._best.step = progress["step"], progress["done"], progress["best"]
        for tensor, saved in zip(self._tensors(), progress["tensors"], strict=True):
            tensor.copy_(saved)

    def _tensors(self) -> list[Tensor]:
        states = [self.live, self._average, self._best.state, self._kept]
        states.append(self._bound.directions if self._bound else {})
        values = [tensor for state in states for tensor in state.values()]
        return [*values, self._best.loss, *self._optimiser.tensors()]

    @torch.no_grad()
    def _score(self, members: Members, validation: Validation) -> Tensor:
        reseed(self._seed, members.device)  # Random losses are compared on the same draws.
        with torch.autocast(members.device.type, enabled=False):
            return self._objective.held_out_loss(members, validation).cpu()

    def _is_sound(self, members: Members, validation: Validation) -> bool:
        before, after = (self._score(one, validation) for one in (self._start, members))
        return bool((after < before + self._objective.leeway * before.abs().clamp(min=1)).all())

    def _require(self, sound: bool, symptom: str) -> None:
        if not sound:
            lower = option(
                "learning_rate", float(f"{self.schedule.peak_rate / 10:.1g}"), within="Training"
            )
            advice = self._objective.advice or f"Lower the learning rate, as in {lower}."
            raise DivergenceError(
                f"Training diverged: {symptom}. {advice} If the network is your own, check that "
                "it gives finite outputs and that its inputs are scaled."
            )


def _moved(members: Members, device: torch.device) -> Members:
    """Return a copy whose statistics are its own, on `device`."""
    network = members.stack.network
    if device != members.device:
        template = copy_of(network.template).to(device)
        network = replace(network, template=template, example=network.example.to(device))
    members = replace(members, stack=Stack(network, members.stack.weights))
    state = members.state()
    own = {name: state[name].clone() for name in members.statistics()}
    return members.updated(own).map(lambda tensor: tensor.detach().to(device))


def _check_steps(steps: int, number: int) -> set[int]:
    """Check most often early on, where noisy data have their best weights."""
    spaced = steps * np.linspace(0, 1, number + 1)[1:] ** 1.5
    return {min(int(step), steps) for step in np.ceil(spaced / _AVERAGE_EVERY) * _AVERAGE_EVERY}
