"""Deep ensembles."""

from typing import final

import numpy as np
from pydantic import Field, PositiveInt

from errorbar.methods.base import METHODS, Fitted, Method
from errorbar.training.loop import Train
from errorbar.training.problem import Problem


@METHODS.register
@final
class Ensemble(Method):
    """The mixture of networks from different random starts (Lakshminarayanan et al., 2017).

    Each member has its own shuffling and its own held-out rows. Nothing is calibrated.

    Args:
        folds: Each member holds out one part in this many, for early stopping.
        bootstrap: Each member trains on a resample of its rows, drawn with replacement.
    """

    name = "ensemble"

    members: PositiveInt = 5
    folds: int = Field(default=10, ge=2)
    bootstrap: bool = False

    def fit(self, problem: Problem, train: Train, seed: int) -> Fitted:
        rng = np.random.default_rng(seed)
        splits = problem.units.splits(self.members, self.folds, rng)
        if self.bootstrap:
            splits = [s._replace(train=rng.choice(s.train, len(s.train))) for s in splits]
        return Fitted(train(problem, splits, seed))
