"""Fit a method several times over, and keep the results as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from errorbar import _limits
from errorbar.data.folds import Split
from errorbar.inference.method import Composite, Fitted, Posterior
from errorbar.inference.posterior import Joined, Networks
from errorbar.nets.seeding import substream
from errorbar.training.loop import Train
from errorbar.training.members import prefixed, section
from errorbar.training.problem import Problem


class Repeating(Composite):
    """The mixture of plain networks, or of the posteriors of a base method."""

    family = "Ensembles"
    cost = "a training and a pass for each member; small ones run as one"

    def fit_each(self, problem: Problem, train: Train, splits: Sequence[Split]) -> Fitted:
        if self.base is None:
            return Fitted(problem.trained or train(problem, splits=splits))
        factory = replace(problem.blueprint.factory, afresh=len(splits) > 1)
        problem = replace(problem, blueprint=replace(problem.blueprint, factory=factory))
        parts = []
        for index, split in enumerate(splits):
            trained = problem.trained and problem.trained[index : index + 1]
            own = replace(problem, seed=_seed(problem.seed, index), given=split, trained=trained)
            parts.append(self.base.run(own, train))

        # Tensors that equal the first member's, such as a frozen backbone, are kept once.
        first = replace(parts[0].members, extras={})
        common = first.state()
        extras: dict[str, Tensor] = {}
        for index, part in enumerate(parts):
            state = part.members.state().items()
            own_state = {k: v for k, v in state if k not in common or not v.equal(common[k])}
            extras |= prefixed(own_state, str(index))
        return Fitted(
            replace(first, extras=extras),
            {"members": [part.facts for part in parts]},
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            caveats=next((part.caveats for part in parts if part.caveats), ()),
        )

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        if self.base is None:
            return Networks(fitted.members)
        draws = _fits(fitted.facts) * self.core._draws()
        _limits.DRAWS.check(draws, "The ensemble", "Use fewer members or samples.")
        first, parts = replace(fitted.members, extras={}), []
        for index, facts in enumerate(fitted.facts["members"]):
            members = first.updated(section(fitted.members.extras, str(index)))
            parts.append(self.base.posterior(Fitted(members, facts), _seed(seed, index)))
        return Joined(parts)


def _fits(facts: Mapping[str, Any]) -> int:
    """Count the fits of the innermost method."""
    parts = facts.get("members")
    return sum(map(_fits, parts)) if isinstance(parts, list) else 1


def _seed(seed: int, index: int) -> int:
    """The first member is the base method on its own."""
    return substream(seed, -index - 1) if index else seed
