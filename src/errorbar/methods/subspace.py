"""Subspace inference."""

import math
from collections.abc import Callable
from typing import final

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from errorbar.inference.method import Fitted, Posterior
from errorbar.inference.snapshots import TrajectoryMethod, batch_statistics
from errorbar.inference.tuning import first_harmless, loss_of
from errorbar.inference.weights import Layout, WeightDraws
from errorbar.nets.seeding import seeded
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, section
from errorbar.training.problem import Problem

_TEMPERATURES = (1000.0, 100.0, 10.0, 1.0)
_MOST_ROWS = 1024
_BURN_IN, _MOST_SHRINKS = 20, 50


@final
class Subspace(TrajectoryMethod):
    """Bayesian inference in the directions in which training moves most (Izmailov et al., 2019).

    The directions are the principal components of SWAG's snapshots. Elliptical slice sampling draws
    their coefficients, given at most 1,024 rows, which stand for all.

    Args:
        modules, snapshots, learning_rate, optimiser: As for `SWAG`.
        rank: The number of directions.
        prior_std: That of the coefficients, in units of the snapshots' own spread.
        temperature: Divides the log likelihood, since so few coefficients would be pinned down too
            well. By default the highest power of ten, to 1,000, that held-out rows allow, times
            the known pixels of a tile.
        samples: Draws in prediction.
    """

    name = "subspace"
    family = "Sampling"
    cost = "about 2 trainings; a pass for each draw"
    captures = "aleatoric; epistemic in a few directions"
    needs_likelihood = True

    rank: PositiveInt = 10
    prior_std: PositiveFloat = 5.0
    temperature: PositiveFloat | None = None
    samples: PositiveInt = 40

    def fit(self, problem: Problem, train: Train) -> Fitted:
        base, mean, deviations = self.wander(problem, train)
        layout, (x, y) = Layout.of(deviations, deviations), problem.training_data(most=_MOST_ROWS)
        mean = mean.updated(batch_statistics(mean.freezing_all_but(deviations), x))
        directions = principal_directions(layout.flatten(deviations), self.rank)
        mean = mean.with_extras(directions=layout.unflatten(self.prior_std * directions))
        rest, x = mean.after_start(x, deviations)

        # One chain for each temperature, all in one computation.
        usual = [t * round(problem.observations / problem.rows) for t in _TEMPERATURES]
        temperatures = [self.temperature] if self.temperature else usual
        weights = problem.rows / len(x) / torch.tensor(temperatures, dtype=torch.float64)

        def log_likelihood(points: Tensor, chains: Tensor) -> Tensor:
            out = rest.updated(_weights(mean, points)).outputs(x)
            return -weights[chains] * mean.nll(out, y[None]).cpu().double().sum(1)

        with seeded(problem.seed, problem.device):
            start = torch.zeros(len(temperatures), len(directions))
            points = slice_sample(log_likelihood, start, _BURN_IN + self.samples)[_BURN_IN:]

        def fitted(chain: int) -> Fitted:
            facts = {"temperature": temperatures[chain]}
            return Fitted(mean.with_extras(points=points[:, chain].clone()), facts, base=base)

        new_x, new_y = problem.held_out_data(512)

        def loss(chain: int) -> float:
            return loss_of(self.posterior(fitted(chain), 0), new_x, new_y)

        return fitted(first_harmless(range(len(temperatures)), loss))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members, points = fitted.members, fitted.members.extras["points"]
        return WeightDraws(
            members, lambda i: _weights(members, points[i : i + 1]), len(points), seed
        )


def principal_directions(deviations: Tensor, rank: int) -> Tensor:
    """Return `(direction, weight)`, each as long as the snapshots' standard deviation along it."""
    vectors = torch.linalg.eigh((deviations @ deviations.T).cpu().double()).eigenvectors
    leading = vectors.flip(1)[:, : min(rank, len(deviations) - 1)].to(deviations)
    return leading.T @ deviations / math.sqrt(len(deviations) - 1)


def slice_sample(
    log_likelihood: Callable[[Tensor, Tensor], Tensor], points: Tensor, steps: int
) -> Tensor:
    """Return `(step, chain, size)` draws under a standard normal prior (Murray et al., 2010).

    Args:
        log_likelihood: Takes some points and the numbers of their chains.
    """
    every, draws, points = torch.arange(len(points)), [], points.clone()
    values = log_likelihood(points, every)
    for _ in range(steps):
        start, other = points.clone(), torch.randn_like(points)
        level = values + torch.rand(len(points)).log()
        angle = 2 * math.pi * torch.rand(len(points))
        low, high, waiting = angle - 2 * math.pi, angle, every
        for _ in range(_MOST_SHRINKS):
            trial = (start * angle.cos()[:, None] + other * angle.sin()[:, None])[waiting]
            found = log_likelihood(trial, waiting)
            good = found > level[waiting]
            points[waiting[good]], values[waiting[good]] = trial[good], found[good]
            if not len(waiting := waiting[~good]):
                break
            low, high = torch.where(angle < 0, angle, low), torch.where(angle < 0, high, angle)
            angle = low + (high - low) * torch.rand(len(points))
        draws.append(points.clone())
    return torch.stack(draws)


def _weights(members: Members, points: Tensor) -> State:
    state, directions = members.state(), section(members.extras, "directions")
    return {k: state[k] + torch.tensordot(points.to(v), v, dims=1) for k, v in directions.items()}
