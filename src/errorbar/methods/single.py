"""One network."""

from typing import final

from pydantic import Field

from errorbar._errors import InputError
from errorbar.heads.base import Head
from errorbar.inference.method import Fitted, Method
from errorbar.training.loop import Train
from errorbar.training.problem import Problem


@final
class Single(Method):
    """One network, which captures the noise in the data but not its own ignorance.

    Args:
        folds: One part in this many is held out, for early stopping.
    """

    name = "single"
    family = "Ensembles"
    cost = "1 training; 1 pass"
    captures = "aleatoric only"
    wraps = streams = True
    sets_noise = True

    folds: int = Field(default=10, ge=2)

    def check(self, task: str, head: Head, *, wrapping: bool) -> None:
        if task == "instances":
            raise InputError(
                "single makes one draw, and an instance's certainty comes from comparing several. "
                "For one training, use mc_dropout."
            )
        super().check(task, head, wrapping=wrapping)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        if self.folds == Single().folds:
            return Fitted(train.network(problem))
        return Fitted(problem.trained or train(problem, splits=problem.splits(1, self.folds)))
