"""Classification and regression diffusion."""

import math
from typing import final

import numpy as np
import scipy
import torch
from pydantic import Field, PositiveInt
from scipy import special
from torch import Tensor
from torch.nn.functional import one_hot

from errorbar._arrays import Floats
from errorbar.data.lazy import Data
from errorbar.data.tasks import ROW_TASKS
from errorbar.heads.base import normal_points, to_floats
from errorbar.inference import second_network as second
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.tuning import mean_loss
from errorbar.nets import MLP
from errorbar.nets.seeding import seeded
from errorbar.prediction.draws import ClassDraws, Draws, NumberDraws
from errorbar.training.loop import Train
from errorbar.training.members import Members, prefixed, section
from errorbar.training.objective import Objective
from errorbar.training.problem import Problem
from errorbar.training.validation import Validation

_CLOCK = torch.tensor([1.0, 2.0, 4.0, 8.0])
_NOISES = 4  # For each example of a batch. The denoiser is small, and its loss is noisy.


@final
class CARD(Method):
    """A diffusion model of the target about a trained network's guess (Han et al., 2022).

    It diffuses the residual r = y - guess, where a class is a one-hot vector: at the angle t in
    [0, pi/2] it is cos(t) r + sin(t) noise. A small network, which sees the first one's features,
    predicts its rate of change (Salimans and Ho, 2022). Draws follow that flow back from evenly
    spread noise. Held-out rows set their kernel width, for numbers, or temperature, for classes.

    Args:
        steps: Of the way back.
        hidden: The widths of the denoiser's layers.
        samples: Draws in prediction.
    """

    name = "card"
    family = "Generative"
    cost = "1 training and a small one; 1 pass, and steps x samples small ones"
    captures = "aleatoric of any shape"
    tasks = ROW_TASKS
    heads = ("normal", "student_t", "point", "categorical", "binary", "multilabel")
    wraps = True
    sets_noise = True
    takes_inexact = False

    samples: int = Field(default=64, ge=4, multiple_of=2)
    steps: PositiveInt = 16
    hidden: tuple[PositiveInt, ...] = (64, 64, 64)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        base = train.network(problem)
        context, guess = _context(base, problem.x)
        y = problem.y[:].to(guess.device)
        residual = (one_hot(y, guess.shape[1]) if y.ndim == 1 else y) - guess
        seen = torch.from_numpy(problem.split.train)
        unit = residual[seen].square().mean(0).sqrt().clamp(min=1e-6)
        unit = unit if problem.task == "regression" else torch.ones_like(unit)
        members = base.with_extras(unit=unit, **second.standardiser(context[seen]))

        own = second.second_problem(problem, _inputs(members, context, guess), residual / unit)
        with seeded(own.seed, own.device):
            denoiser = train(own, _Denoising(), start=self._denoiser(members))
        members = members.with_extras(denoiser=denoiser.stack.weights)

        x, y = problem.held_out_data(512)
        guess, draws = self._sample(members, x)

        def loss(logs: Floats) -> float:
            return mean_loss(_law(members, guess, draws, *np.exp(logs)), y) + 1e-3 * float(
                logs @ logs
            )

        bounds = [(-3, 3), (-1, 2) if problem.task == "regression" else (0, 0)]
        width, stretch = np.exp(
            scipy.optimize.minimize(loss, [-1.0, 0.0], bounds=bounds).x
        ).tolist()
        return Fitted(members, {"width": width, "stretch": stretch}, base=base)

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members, facts = fitted.members, fitted.facts
        return lambda x: _law(members, *self._sample(members, x), facts["width"], facts["stretch"])

    def _denoiser(self, members: Members) -> Members:
        size = len(members.extras["unit"])
        inputs = len(members.extras["centre"]) + 2 * size + 2 * len(_CLOCK)
        net = MLP(hidden=self.hidden, periodic=0, sparsity=0).build(inputs, size, ())
        return second.as_members(net, inputs, members)

    def _sample(self, members: Members, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the guesses, and residuals `(draw, example, target)`."""
        with seeded(0, members.device):
            denoiser = self._denoiser(members).updated(
                prefixed(section(members.extras, "denoiser"), "net")
            )
        context, guess = _context(members, x)
        noise, draws = normal_points(guess.shape[1], self.samples).to(guess), []
        for inputs in _inputs(members, context, guess).split(64):
            state = noise[:, None].expand(-1, len(inputs), -1)
            for step in range(self.steps, 0, -1):
                angle = torch.full_like(state[..., :1], math.pi / 2 * step / self.steps)
                state = state - math.pi / 2 / self.steps * _velocity(denoiser, inputs, state, angle)
            draws.append(state * members.extras["unit"])
        return guess, torch.cat(draws, dim=1)


def _context(base: Members, x: Data) -> tuple[Tensor, Tensor]:
    """Return what the denoiser sees of each example, and the network's guess of its target."""
    features, out = second.features_and_outputs(base, x)
    if (
        isinstance(x, Tensor)
        and x.ndim == 2
        and base.stack.network.packing is None
        and x.is_floating_point()
        and x.shape[1] <= features.shape[1]
    ):
        features = torch.cat([features, x.to(features)], dim=1)
    return features, second.expected_target(base, out)


def _inputs(members: Members, context: Tensor, guess: Tensor) -> Tensor:
    return torch.cat(
        [(context - members.extras["centre"]) / members.extras["spread"], guess], dim=1
    )


def _velocity(denoiser: Members, inputs: Tensor, state: Tensor, angle: Tensor) -> Tensor:
    clock = angle * _CLOCK.to(angle)
    joined = torch.cat(
        [0.3 * inputs.expand(len(state), -1, -1), 2 * state, clock.sin(), clock.cos()], -1
    )
    return denoiser.stack(joined.flatten(0, 1)[None])[0].view(state.shape)


def _law(members: Members, guess: Tensor, residuals: Tensor, width: float, stretch: float) -> Draws:
    task = members.head.tasks[0]
    if task == "regression":
        centre, spread = residuals.mean(0), residuals.std(0).clamp(min=1e-9)
        loc = to_floats((guess + centre + stretch * (residuals - centre)).movedim(0, -1))[None]
        scale = np.broadcast_to(width * to_floats(spread)[..., None], loc.shape)
        weight = np.broadcast_to(1 / len(residuals), loc.shape)
        # So few draws never reach the tails, so their kernels have heavy ones.
        return NumberDraws(loc, scale, weight, df=np.full((1, loc.shape[2]), 4.0), joint=True)
    drawn = to_floats(guess + residuals)
    if task == "classification":  # The paper's rule: the nearer to 1, the likelier the class.
        each = special.log_softmax(-((drawn - 1) ** 2) / width, axis=-1)
        return ClassDraws(special.logsumexp(each, axis=0)[None] - np.log(len(each)), exclusive=True)
    yes, no = (
        special.logsumexp(special.log_expit(s * (2 * drawn - 1) / width), 0) for s in (1, -1)
    )
    return ClassDraws((yes - no)[None], exclusive=False)


@final
class _Denoising(Objective):
    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        noise = torch.randn(_NOISES, *y.shape[1:], device=y.device)
        angle = math.pi / 2 * torch.rand(*noise.shape[:2], 1, device=y.device)
        found = _velocity(members, x[0], angle.cos() * y + angle.sin() * noise, angle)
        return (found - (angle.cos() * noise - angle.sin() * y)).square().mean()

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, 1024)
        times = -(-1024 // len(x))
        return self.loss(members, x.repeat(times, 1)[None], y.repeat(1, times, 1))[None]

    def finish(self, members: Members, validation: Validation) -> Members:
        return members
