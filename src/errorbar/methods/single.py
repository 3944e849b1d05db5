"""One network."""

from typing import final

import numpy as np
from pydantic import Field

from errorbar.methods.base import METHODS, Fitted, Method
from errorbar.training.loop import Train
from errorbar.training.problem import Problem


@METHODS.register
@final
class Single(Method):
    """One network, which captures the noise in the data but not its own ignorance.

    Args:
        folds: One part in this many is held out, for early stopping.
    """

    name = "single"

    folds: int = Field(default=10, ge=2)

    def fit(self, problem: Problem, train: Train, seed: int) -> Fitted:
        splits = problem.units.splits(1, self.folds, np.random.default_rng(seed))
        return Fitted(train(problem, splits, seed))
