"""Hamiltonian Monte Carlo."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import final

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from errorbar._progress import progress_bar
from errorbar.data.lazy import Data
from errorbar.inference.chains import effective_size, r_hat
from errorbar.inference.hamiltonian import Potential, Step, sample
from errorbar.inference.method import Fitted, Method
from errorbar.inference.weights import Layout, Prior, diagonal_fisher, require_room, size_of
from errorbar.nets.seeding import seeded
from errorbar.nets.surgery.selection import Modules
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.pixels import is_dense
from errorbar.training.problem import Problem

_MOST_PRODUCTS = 3e7  # Rows times weights, which is the work of one gradient.
_WATCHED_ROWS = 32
_MOST_R_HAT = 1.1


@final
class HMC(Method):
    """Exact posterior draws, by gradients of all rows and Metropolis's test (Neal, 1996).

    The warm-up adapts each chain's step and a diagonal mass. `Model.diagnostics` has the worst
    R-hat and effective sample size of the outputs for some rows, and the number of divergences.
    Outputs are judged, not weights, since many sets of weights give one function.

    Args:
        modules: The weights that are sampled. By default "layers", or "last" if rows times weights
            exceed 30 million.
        prior_std: By default twice each tensor's root mean square after training.
        warmup, iterations: Of each chain. All chains start near one trained network.
        leapfrog: The most gradients in an iteration. Each takes from half as many to this many.
        samples: Draws kept from all chains, evenly spaced.
        chains: How many run. R-hat compares them.
    """

    name = "hmc"
    family = "Sampling"
    cost = "thousands of passes over all rows; a pass for each draw"
    captures = "aleatoric; all epistemic, if the chains mix"
    needs_likelihood = True
    wraps = True
    sets_noise = True

    modules: Modules | None = None
    prior_std: PositiveFloat | None = None
    chains: int = Field(default=4, ge=2)
    warmup: int = Field(default=80, ge=10)
    iterations: int = Field(default=80, ge=8)
    leapfrog: PositiveInt = 32
    samples: PositiveInt = 80

    def fit(self, problem: Problem, train: Train) -> Fitted:
        blank, modules, notes = problem.blank, self.modules or ("layers",), []
        work = problem.observations * size_of(blank, blank.select(modules))
        if self.modules is None and work > _MOST_PRODUCTS:
            modules = ("last",)
            notes.append("Only the last layer was sampled, as all would take too long.")
        require_room(blank, blank.select(modules), self.samples, "samples")

        base = train.network(problem)
        names = base.freezing_all_but(base.select(modules)).trainable()
        layout, (x, y) = Layout.of(base.state(), names), problem.all_training_data()
        rest, x = base.after_start(x, names)
        mean, precision = Prior.choose(base, names, self.prior_std).flat(layout)
        mass = len(x) * diagonal_fisher(rest, layout, x, y) + precision
        potential = _potential(rest, layout, x, y, mean, precision)

        watched = x[:: max(len(x) // _WATCHED_ROWS, 1)]
        with seeded(problem.seed, problem.device):
            jitter = torch.randn_like(mass.expand(self.chains, -1)) * 0.3 * mass.rsqrt()
            start = layout.flatten(base.state()) + jitter
            points, facts = self._follow(
                sample(potential, start, mass, self.warmup, self.leapfrog),
                lambda points: rest.updated(layout.unflatten(points)).outputs(watched),
                show=problem.training.progress,
            )
        members = base.updated(layout.unflatten(points))
        return Fitted(members, facts, base=base, notes=tuple(notes), caveats=_doubts(facts))

    def _follow(
        self, steps: Iterator[Step], watch: Callable[[Tensor], Tensor], *, show: bool
    ) -> tuple[Tensor, dict[str, float]]:
        """Return the draws to keep, and diagnostics of what `watch` gives for every draw."""
        each, total = math.ceil(self.samples / self.chains), self.warmup + self.iterations
        keep = set(self.warmup + np.arange(1, each + 1) * self.iterations // each)
        kept, outputs, accepted, divergences = [], [], [], 0
        with progress_bar("Sampling", total, show=show) as report:
            for index, step in enumerate(islice(steps, total), start=1):
                report(index)
                if index > self.warmup:
                    out = watch(step.points)
                    out = out[..., :: max(out.shape[-1] // 2, 1), 0] if is_dense(out) else out
                    outputs.append(out.flatten(1))
                    accepted.append(step.acceptance.mean().item())
                    divergences += int(step.diverged.sum())
                    kept += [step.points] * (index in keep)
        traces = torch.stack(outputs).cpu().double().numpy()
        return torch.cat(kept), {
            "r_hat": float(r_hat(traces).max()),
            "effective_samples": float(effective_size(traces).min()),
            "divergences": divergences,
            "acceptance": float(np.mean(accepted)),
        }


def _potential(
    members: Members, layout: Layout, x: Data, y: Data, mean: Tensor, precision: Tensor
) -> Potential:
    def potential(points: Tensor) -> tuple[Tensor, Tensor]:
        gradient = precision * (points - mean)
        energy = 0.5 * (gradient * (points - mean)).sum(1).cpu().double()
        points, size = points.detach().requires_grad_(), 4 * members.stack.rows_at_once(len(points))
        for some_x, some_y in members.stack.batches(x, y, size=size):
            with torch.enable_grad():
                trial = members.updated(layout.unflatten(points))
                nll = trial.nll(trial.stack(some_x[None]), some_y[None])
                gradient += torch.autograd.grad(nll.sum(), points)[0]
            energy += nll.detach().cpu().double().sum(1)
        return energy, gradient

    return potential


def _doubts(facts: dict[str, float]) -> tuple[str, ...]:
    faults = []
    if facts["r_hat"] > _MOST_R_HAT:
        faults.append(
            f"HMC's chains have not mixed (R-hat {facts['r_hat']:.2f}, "
            f"{facts['effective_samples']:.0f} effective draws), so its draws are not the exact "
            "posterior. Raise warmup, iterations and leapfrog, or name fewer modules."
        )
    if facts["divergences"]:
        faults.append(
            f"{facts['divergences']} of HMC's paths diverged, so it may miss narrow parts of the "
            "posterior. Raise warmup, or lower prior_std."
        )
    return tuple(faults)
