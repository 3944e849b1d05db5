"""The default: an ensemble that calibrates itself by cross-validation."""

from collections.abc import Sequence
from functools import partial
from typing import final

import numpy as np
import torch
from pydantic import Field

from errorbar.calibrators.held_out.corrections import read_correction
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.data.folds import Rows, Split
from errorbar.data.lazy import subset
from errorbar.inference.calibration import correction_for, held_out_of
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.posterior import Networks
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.objective import BeforeCalibration
from errorbar.training.pixels import at_rows, pixels_in, some_known
from errorbar.training.problem import Problem

_MOST_CALIBRATION_ROWS = 20_000
_MOST_TILES = 1024
_PAIR = 2  # Members for each backtest. It takes two to disagree.


@final
class CVEnsemble(Method):
    """One member for each fold of a repeated cross-validation, calibrated on the held-out rows.

    Every row trains most members and calibrates the rest, so none is spent on calibration.

    Args:
        repeats: How many times the rows are split into folds. Each row is held out by this many
            members, and it takes two to disagree.
        rotate: If False, there are only `repeats` members, and all hold out the same fold, which
            calibrates them. That is the default for what is slow to learn: images, tokens, and
            language models that are tuned.
        folds: The parts into which the rows are split.
    """

    name = "cv_ensemble"
    family = "Ensembles"
    cost = "15 members; small ones run as one"
    captures = "aleatoric and epistemic, calibrated"
    sets_noise = True
    widens = True
    cross_validates = True

    folds: int = Field(default=5, ge=2)
    repeats: int = Field(default=3, ge=2)
    rotate: bool | None = None

    def fit(self, problem: Problem, train: Train) -> Fitted:
        rng = np.random.default_rng(problem.seed)
        folds = min(self.folds, len(problem.units))
        if rotate := not learns_slowly(problem) if self.rotate is None else self.rotate:
            splits = problem.units.splits(folds * self.repeats, folds, rng)
            rows = rng.permutation(np.concatenate([split.held_out for split in splits[:folds]]))
        else:
            splits = problem.splits(1, folds) * self.repeats
            rows = rng.permutation(splits[0].held_out)
        # Small networks train faster together, and all then stop at the same step.
        more = [split for split in problem.backtests for _ in range(_PAIR)]
        every = train(problem, BeforeCalibration(), splits=[*splits, *more])
        members, others = every[: len(splits)].map(torch.clone), every[len(splits) :]

        if len(aside := problem.set_aside):  # All the members held these out.
            rows, splits = rng.permutation(aside), [s._replace(held_out=aside) for s in splits]
        rows = rows[: _MOST_TILES if problem.dense else _MOST_CALIBRATION_ROWS]
        held = held_out_draws(members, problem, splits, rows)
        correction = correction_for(problem, held)
        correct = partial(correction, members=len(members))
        return Fitted(
            members,
            correction.model_dump(mode="json"),
            held_out=None if problem.dense else (rows, correct(held.draws)),
            unseen=None if rotate else splits[0].held_out,
            backtest=lambda index: Networks(others[_PAIR * index : _PAIR * (index + 1)], correct),
        )

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        return Networks(fitted.members, read_correction(fitted.facts))


def learns_slowly(problem: Problem) -> bool:
    """Whether a member for each fold of every repeat would take too long."""
    return bool(problem.x.ndim > 3 or problem.dense or problem.blueprint.tuning)


def held_out_draws(
    members: Members, problem: Problem, splits: Sequence[Split], rows: Rows
) -> HeldOut:
    """Return the targets of `rows`, or of some pixels, and the draws that held them out."""
    holds = np.stack([np.isin(rows, split.held_out) for split in splits])
    who = np.nonzero(holds.T)[1].reshape(len(rows), -1).T
    x, y = subset(problem.x, rows), subset(problem.y, rows)
    if not problem.dense:
        return held_out_of(problem, members.draws(x).of_members(who), y[:], rows, len(members))
    outs, targets, owners, done = [], [], [], 0
    for tiles, maps in members.stack.batches(x, y):
        pixels, known = some_known(maps, -(-_MOST_CALIBRATION_ROWS * len(tiles) // len(x)))
        outs.append(at_rows(members.outputs(tiles), pixels))
        targets.append(known)
        owners.append(done + pixels.cpu().numpy() // pixels_in(maps))
        done += len(tiles)
    tile = np.concatenate(owners)
    draws = members.law(torch.cat(outs, dim=1)).of_members(who[:, tile])
    return held_out_of(problem, draws, torch.cat(targets), rows[tile], len(members))
