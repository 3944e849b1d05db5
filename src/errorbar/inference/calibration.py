"""Calibrate any method's posterior on the rows that it held out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar.calibrators.held_out.corrections import (
    Correction,
    Freedom,
    NoCorrection,
    fit_correction,
)
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.data.folds import Rows
from errorbar.heads.base import to_floats
from errorbar.inference.posterior import Outputs, Posterior, Streaming, each
from errorbar.inference.tuning import JUDGED_PIXELS, judged
from errorbar.prediction.draws import Draws
from errorbar.training.pixels import affordable, pixels_in, some_known
from errorbar.training.problem import Problem

_MOST_ROWS, _MOST_NUMBERS = 5000, 2**25


def held_out_of(
    problem: Problem, draws: Draws, y: Tensor, rows: Rows, members: int | None = None
) -> HeldOut:
    """Gather what a correction learns from. `rows` has the row, or the tile, of each target."""
    known = problem.units.of_row
    units = np.append(known, len(known) + np.arange(len(problem.x) - len(known)))[rows]
    shared = None if len(np.unique(units)) == len(units) else units
    floor, weights = np.array(problem.blueprint.floor), problem.weights
    held = HeldOut(draws, to_floats(y), shared, members, floor)
    held = held if weights is None else replace(held, weights=weights[rows] + 1e-12)
    return replace(held, floor=np.maximum(floor, _least_seen(held))) if problem.noisy else held


def _least_seen(held: HeldOut) -> float:
    """Return the spread that the targets' errors could hide: one standard error of its square."""
    variances = held.y[:, 1] ** 2 + np.median(held.draws.widths, axis=0)[:, 0] ** 2
    return float((2 / (held.efficiency * np.sum(variances**-2))) ** 0.25)


def held_out_by(posterior: Posterior, problem: Problem) -> tuple[Rows, HeldOut]:
    """Run a posterior on a sample of the held-out rows of the problem's one split."""
    rows = np.random.default_rng(problem.seed).permutation(problem.split.held_out)
    most = affordable(2048 if problem.x.ndim > 2 else _MOST_ROWS, problem.x, problem.y)
    if not problem.dense:
        most = min(most, _MOST_NUMBERS // posterior(problem.blueprint.example[:1]).centres.size)
    rows = rows[: max(most, 8)]
    x, y = (data[torch.from_numpy(rows)].to(problem.device) for data in (problem.x, problem.y))
    owners = rows
    if problem.dense:
        owners = rows[some_known(y, JUDGED_PIXELS)[0].cpu().numpy() // pixels_in(y)]
    return rows, replace(held_out_of(problem, *judged(posterior, x, y), owners), reused=True)


def correction_for(problem: Problem, held: HeldOut) -> Correction:
    # A model of instances calibrates their certainty, and not its maps.
    if not problem.calibrate or "instances" in problem.head.tasks:
        return NoCorrection()
    freedom = Freedom(
        noise=getattr(problem.head, "noise", None) is None,
        disagreement=not problem.dense or held.members is not None,
        tails=not (problem.dense or problem.noisy),
        edges=None if problem.head.censors else problem.blueprint.edges,
    )
    return fit_correction(held, freedom)


@final
@dataclass(frozen=True)
class Corrected(Streaming):
    """A posterior whose draws are corrected: for rows all at once, and for pixels one by one."""

    posterior: Posterior
    correction: Correction
    corners: Array | None = None

    def placed(self, corners: Array) -> Self:
        return replace(self, corners=corners)

    def __call__(self, x: Tensor) -> Draws:
        return self.correction(self.posterior(x))

    def each(self, x: Tensor) -> Iterator[Outputs]:
        return (part.corrected(self.correction) for part in each(self.posterior, x, self.corners))
