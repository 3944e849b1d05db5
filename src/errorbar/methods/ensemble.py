"""Deep ensembles."""

from typing import final

from pydantic import Field, PositiveInt

from errorbar.inference.ensembles import Repeating
from errorbar.inference.method import Fitted
from errorbar.training.loop import Train
from errorbar.training.problem import Problem


@final
class Ensemble(Repeating):
    """The mixture of networks from different random starts (Lakshminarayanan et al., 2017).

    Each member has its own shuffling. With `calibrate=False` each has its own held-out rows too.

    Args:
        members: How many are trained. With `eb.wrap`, the networks given are the members.
        base: The method that each member uses. By default a member is one plain network.
        folds: Each member holds out one part in this many, for early stopping.
    """

    name = "ensemble"
    captures = "aleatoric; epistemic across optima"
    wraps = True

    members: PositiveInt = 5
    folds: int = Field(default=10, ge=2)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        number = self.members if problem.trained is None else len(problem.trained)
        return self.fit_each(problem, train, problem.splits(number, self.folds))
