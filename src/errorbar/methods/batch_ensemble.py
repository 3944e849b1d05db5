"""BatchEnsemble."""

from typing import final

from pydantic import Field, PositiveFloat

from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.rank_one import Together, member_statistics, member_weights, with_factors
from errorbar.inference.weights import WeightDraws
from errorbar.nets.seeding import seeded
from errorbar.nets.surgery.selection import Modules
from errorbar.training.loop import Train
from errorbar.training.members import Members, State
from errorbar.training.problem import Problem


@final
class BatchEnsemble(Method):
    """Members that share their weights but for factors of rank one (Wen et al., 2020).

    For each matrix W, a member uses W * r s' with its own r and s. It also has its own bias,
    and its own batch statistics.

    Args:
        modules: The layers in which members differ.
        spread: The standard deviation, about 1, of r and s at the start.
        members: How many share the weights.
    """

    name = "batch_ensemble"
    family = "Ensembles"
    cost = "1 training; a pass for each member"
    captures = "aleatoric; some epistemic"

    members: int = Field(default=4, ge=2)
    modules: Modules = ("layers",)
    spread: PositiveFloat = 0.5

    def fit(self, problem: Problem, train: Train) -> Fitted:
        start = problem.untrained()
        with seeded(problem.seed + 1, problem.device):
            start = with_factors(start, self.modules, self.members, self.spread)
        return Fitted(train(problem, Together(self.members, _own), start=start))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members = fitted.members
        return WeightDraws(members, lambda i: _own(members, slice(i, i + 1)), self.members, seed)


def _own(members: Members, which: slice) -> State:
    weights = member_weights(members, lambda name: members.extras[name][0, which])
    return {**weights, **member_statistics(members, which)}
