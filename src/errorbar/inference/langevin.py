"""Markov chains that run on the gradients of batches."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from errorbar.inference.method import Fitted, Method
from errorbar.inference.weights import Layout, Prior, diagonal_fisher, require_room
from errorbar.nets.surgery.selection import Modules
from errorbar.training.loop import Train
from errorbar.training.members import Members, State
from errorbar.training.objective import Objective
from errorbar.training.optimiser import Optimiser
from errorbar.training.problem import Problem
from errorbar.training.settings import Schedule

# The noise of batches heats the chain. At the largest step, it adds this share to each variance.
_MOST_HEATING = 0.1
_MEMORY = 0.02


class Langevin(Method):
    """Samples exp(-U / temperature), where U is minus the log of likelihood times prior.

        v <- (1 - friction) v - h grad(U) / d + sqrt(2 friction temperature h / d) noise
        weights <- weights + v

    `d` estimates the diagonal of U's curvature, and `h` falls along a cosine in each cycle.

    The speed is limited to what a chain in equilibrium hardly ever reaches. Where the network
    predicts little noise, one batch can have a gradient a hundred times the usual. Momentum would
    repeat that kick for 1 / friction steps, and throw the chain out of the posterior.
    """

    family = "Sampling"
    cost = "2 trainings; a pass for each draw"
    captures = "aleatoric; epistemic as far as the chain travels"
    needs_likelihood = True
    wraps = True
    sets_noise = True

    modules: Modules = ("layers",)
    prior_std: PositiveFloat | None = None
    temperature: PositiveFloat = 1.0
    step: PositiveFloat = 1.0
    cycles: PositiveInt = 4
    explore: float = Field(default=0.2, ge=0, lt=0.9)
    chains: PositiveInt = 1
    samples: PositiveInt = 48

    @abstractmethod
    def _friction(self) -> float: ...

    def fit(self, problem: Problem, train: Train) -> Fitted:
        require_room(problem.blank, problem.blank.select(self.modules), self.samples, "samples")
        base = train.network(problem)
        start = base.freezing_all_but(base.select(self.modules))
        names, state = start.trainable(), start.state()
        layout, (x, y) = Layout.of(state, names), problem.training_data(most=2048)
        rest, x = start.after_start(x, names)
        prior = Prior.choose(base, names, self.prior_std).flat(layout)
        objective = _Chain(self, layout, *prior, diagonal_fisher(rest, layout, x, y), problem.rows)
        start = start.updated({name: torch.cat([state[name]] * self.chains) for name in names})
        splits = [problem.split] * self.chains
        # The curvature is estimated from how batches differ, so there must be at least two.
        batch = problem.schedule(rows=problem.rows, weights=sum(layout.sizes)).batch_size
        own = problem.reseeded(1).trained_with(batch_size=min(batch, problem.rows // 2))
        return Fitted(train(own, objective, start=start, splits=splits), base=base)


@final
@dataclass(frozen=True)
class _Chain(Objective):
    method: Langevin
    layout: Layout
    prior_mean: Tensor
    prior_precision: Tensor
    fisher: Tensor
    rows: int

    stops_early = decays = penalised = training_mode = False
    samples = True
    leeway = 100.0
    advice = "Give the method a smaller step."

    @property
    def _each(self) -> int:
        """The draws that one chain gives in one cycle."""
        return math.ceil(self.method.samples / (self.method.chains * self.method.cycles))

    @property
    def least_steps(self) -> int:  # type: ignore[override]
        return math.ceil(2 * self._each / (1 - self.method.explore) + 1) * self.method.cycles

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        return members.nll(members.stack(x), y).mean(1).sum()

    def optimiser(self, parameters: State, decay: float, schedule: Schedule) -> Optimiser:
        return _Dynamics(parameters, self, schedule.batch_size)

    def rate(self, schedule: Schedule, step: int) -> float:
        """Return how much of the present cycle has passed."""
        return ((step - 1) * self.method.cycles / schedule.steps) % 1

    def snapshots(self, steps: int) -> Sequence[int]:
        # The chain needs some time to warm up after exploring, and stands still at the very end.
        first = self.method.explore + 0.3 * (1 - self.method.explore)
        within = first + (1 - first) * 0.8 * np.arange(1, self._each + 1) / self._each
        times = (np.arange(self.method.cycles)[:, None] + within).ravel() / self.method.cycles
        return np.ceil(times * steps).astype(int).tolist()


@final
class _Dynamics:
    def __init__(self, parameters: State, chain: _Chain, batch: int) -> None:
        self._parameters, self._chain, self._batch = parameters, chain, batch
        like = chain.layout.flatten(parameters).detach()
        self._mean, self._precision = chain.prior_mean.to(like), chain.prior_precision.to(like)
        self._curvature = (chain.rows * chain.fisher.to(like)).expand_as(like).clone()
        self._velocity, self._gradient, self._noise = (torch.zeros_like(like) for _ in range(3))
        self._count = torch.zeros((), dtype=torch.long)
        trace = (self._curvature / (self._curvature + self._precision)).sum(1, keepdim=True)
        self._sharpness = trace.square()

    def tensors(self) -> list[Tensor]:
        estimates = [self._curvature, self._sharpness, self._gradient, self._noise, self._count]
        return [self._velocity, *estimates]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        chain, method, friction = self._chain, self._chain.method, self._chain.method._friction()
        weights = chain.layout.flatten(self._parameters)
        gradients = {
            k: torch.zeros_like(p) if p.grad is None else p.grad
            for k, p in self._parameters.items()
        }
        gradient = chain.layout.flatten(gradients)

        self._adapt(gradient)
        root = (self._curvature + self._precision).rsqrt()
        coolest = 2 * _MOST_HEATING * friction * self._batch / chain.rows
        largest = method.step * (self._sharpness + 1).rsqrt().clamp(max=coolest)
        h = largest * (0.5 * (1 + math.cos(math.pi * rate)))

        slope = chain.rows * gradient + self._precision * (weights - self._mean)
        self._velocity.mul_(1 - friction).sub_(h * root.square() * slope)
        if rate >= method.explore:
            spread = (2 * friction * method.temperature * h).sqrt() * root
            self._velocity.addcmul_(spread, torch.randn_like(weights))
        # In units of `usual` the velocity is standard normal, so its length is sqrt(weights) ± 0.7.
        usual = root * (largest * max(method.temperature, 1) / (1 - friction / 2)).sqrt()
        fastest = (1 + _MOST_HEATING) * math.sqrt(weights.shape[1]) + 3
        speed = (self._velocity / usual).norm(dim=1, keepdim=True)
        self._velocity.mul_((fastest / speed).clamp(max=1))
        for name, change in chain.layout.unflatten(self._velocity).items():
            self._parameters[name].add_(change)

    def _adapt(self, gradient: Tensor) -> None:
        """Estimate the Fisher information from how the gradients of two batches differ.

        Their difference leaves out the mean gradient. That depends on where the chain is, and a
        step that did too would keep the chain longer in some places than the posterior does.
        """
        self._count += 1
        if self._count % 2:
            self._gradient.copy_(gradient)
            return
        noise = (gradient - self._gradient).mul_(math.sqrt(self._chain.rows * self._batch / 2))
        self._curvature.lerp_(noise.square(), _MEMORY)
        # The mean square of the product of two independent noises is the sum of the squared
        # eigenvalues of their covariance. It bounds the largest, which limits a stable step.
        noise.mul_((self._curvature + self._precision).rsqrt())
        overlap = (noise * self._noise).sum(1, keepdim=True)
        self._sharpness.lerp_(overlap.square(), 2 * _MEMORY)
        self._noise.copy_(noise)
