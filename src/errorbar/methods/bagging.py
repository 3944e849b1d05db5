"""Ensembles on resampled data."""

from typing import final

import numpy as np
from pydantic import PositiveInt

from errorbar._errors import InputError
from errorbar.data.folds import Split, Units
from errorbar.inference.ensembles import Repeating
from errorbar.inference.method import Fitted
from errorbar.training.loop import Train
from errorbar.training.problem import Problem


@final
class Bagging(Repeating):
    """An ensemble whose members each train on a resample, drawn with replacement (Breiman, 1996).

    Groups are drawn whole. A member stops early by the rows that it did not draw.

    Args:
        base: The method that each member uses. By default a member is one plain network.
        members: How many are trained.
    """

    name = "bagging"
    captures = "aleatoric; epistemic across optima and samples"

    members: PositiveInt = 5

    def fit(self, problem: Problem, train: Train) -> Fitted:
        if self.core.name == "cv_ensemble":
            raise InputError("cv_ensemble chooses its own rows, so bagging cannot use it as base.")
        rng = np.random.default_rng(problem.seed)
        splits = [resample(problem.units, rng) for _ in range(self.members)]
        if problem.given is not None:
            splits = [split._replace(held_out=problem.given.held_out) for split in splits]
            splits = [
                s._replace(train=s.train[np.isin(s.train, problem.given.train)]) for s in splits
            ]
        return self.fit_each(problem, train, splits)


def resample(units: Units, rng: np.random.Generator) -> Split:
    while True:  # With a handful of groups, all may be drawn, and none left to hold out.
        times = rng.multinomial(len(units), np.full(len(units), 1 / len(units)))[units.of_row]
        if not times.all():
            return Split(np.repeat(np.arange(len(times)), times), np.flatnonzero(times == 0))
