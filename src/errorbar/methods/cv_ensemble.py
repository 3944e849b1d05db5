"""The default: an ensemble that calibrates itself by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from errorbar.calibration.draws import Draws, NumberDraws
from errorbar.calibration.out_of_fold import SpreadCorrection, TemperatureCorrection
from errorbar.data.folds import Rows, Split
from errorbar.heads.base import to_floats
from errorbar.methods.base import METHODS, Fitted, Method, Posterior
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem

_MOST_CALIBRATION_ROWS = 20_000


@METHODS.register
@final
class CVEnsemble(Method):
    """One member for each fold of a repeated cross-validation, calibrated on the held-out rows.

    Every row trains most members and calibrates the rest, so none is spent on calibration.

    Args:
        repeats: How many times the rows are dealt into folds. Each row is held out by this many
            members, and it takes two to disagree.
    """

    name = "cv_ensemble"
    widens = True

    folds: int = Field(default=5, ge=2)
    repeats: int = Field(default=3, ge=2)

    def fit(self, problem: Problem, train: Train, seed: int) -> Fitted:
        rng = np.random.default_rng(seed)
        folds = min(self.folds, len(problem.units))
        splits = problem.units.splits(folds * self.repeats, folds, rng)
        members = train(problem, splits, seed, calibrated=True)

        rows = rng.permutation(len(problem.x))[:_MOST_CALIBRATION_ROWS]
        draws, y = held_out_draws(members, problem.x, splits, rows), to_floats(problem.y[rows])
        correction: Any
        if isinstance(draws, NumberDraws):
            floor = np.array(problem.blueprint.floor)
            correction = SpreadCorrection.fit(draws, y, members=len(members), floor=floor)
        else:
            correction = TemperatureCorrection.fit(draws, y)
        held_out = rows, correction(draws, members=len(members))
        return Fitted(_Calibrated(members, correction), held_out)

    def restore(self, members: Members, facts: Mapping[str, Any]) -> Posterior:
        kind = SpreadCorrection if facts["kind"] == "spread" else TemperatureCorrection
        return _Calibrated(members, kind(**facts))


@final
@dataclass(frozen=True)
class _Calibrated:
    members: Members
    correction: SpreadCorrection | TemperatureCorrection

    def draws(self, x: Tensor) -> Draws:
        return self.correction(self.members.draws(x))  # type: ignore[arg-type]

    def state(self) -> dict[str, Tensor]:
        return self.members.state()

    def facts(self) -> dict[str, Any]:
        return self.correction.model_dump(mode="json")


def held_out_draws(members: Members, x: Tensor, splits: Sequence[Split], rows: Rows) -> Draws:
    """Return, for each of `rows`, the draws of just the members that held it out."""
    holds = np.stack([np.isin(rows, split.held_out) for split in splits])
    who = np.nonzero(holds.T)[1].reshape(len(rows), -1).T
    return members.draws(x[torch.from_numpy(rows)]).of_members(who)
