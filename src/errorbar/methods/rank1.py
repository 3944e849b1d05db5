"""Rank-1 Bayesian networks."""

import math
from dataclasses import dataclass
from typing import final

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.rank_one import member_statistics, member_weights, per_member, with_factors
from errorbar.inference.variational import Drawn, choose_kl_weight, normal_kl, tempering_note
from errorbar.inference.weights import WeightDraws
from errorbar.nets.seeding import seeded
from errorbar.nets.surgery.selection import Modules
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, section
from errorbar.training.problem import Problem


@final
class Rank1(Method):
    """A `BatchEnsemble` whose factors r and s have normal distributions (Dusenberry et al., 2020).

    The posterior is a mixture with one component for each member. Shared weights are not random.

    Args:
        prior_std: That of each factor, about 1.
        kl_weight: As for `VI`.
        samples: In all. It is rounded up, so that the members have equally many.
        members, modules: As for `BatchEnsemble`.
    """

    name = "rank1"
    family = "Variational"
    cost = "1 training; a pass for each draw"
    captures = "aleatoric; some epistemic"
    needs_likelihood = True

    members: PositiveInt = 4
    modules: Modules = ("layers",)
    prior_std: PositiveFloat = 0.1
    kl_weight: PositiveFloat | None = None
    samples: PositiveInt = 40

    def fit(self, problem: Problem, train: Train) -> Fitted:
        start = problem.untrained()
        with seeded(problem.seed + 1, problem.device):
            start = with_factors(start, self.modules, self.members, spread=0.5)
        factors = {k: v for k, v in start.extras.items() if k.startswith(("rows.", "columns."))}
        first = math.log(0.3 * self.prior_std)
        log_stds = {k: torch.full_like(v, first).requires_grad_() for k, v in factors.items()}
        size = sum(value[0, 0].numel() for value in factors.values())
        weight = choose_kl_weight(self.kl_weight, rows=problem.observations, weights=size)
        bound = _Bound(self.members, self.prior_std, weight / problem.rows)
        members = train(problem, bound, start=start.with_extras(log_std=log_stds))
        return Fitted(members, {"kl_weight": weight}, notes=tempering_note(weight, self.kl_weight))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        def draw(index: int) -> State:
            component = index % self.members
            return _draw(fitted.members, slice(component, component + 1))

        number = self.members * math.ceil(self.samples / self.members)
        return WeightDraws(fitted.members, draw, number, seed)


def _draw(members: Members, components: slice) -> State:
    def value(name: str) -> Tensor:
        mean, log_std = members.extras[name][0, components], members.extras.get(f"log_std.{name}")
        if log_std is None:
            return mean
        return torch.addcmul(mean, log_std[0, components].exp(), torch.randn_like(mean))

    return {**member_weights(members, value), **member_statistics(members, components)}


@final
@dataclass(frozen=True)
class _Bound(Drawn):
    """The mean of the components' bounds, each of which sees its share of a batch."""

    number: int
    prior_std: float
    kl_scale: float

    def draw(self, members: Members, number: int) -> State:
        return _draw(members, slice(None))

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        drawn = members.updated(self.draw(members, self.number))
        nll = members.nll(
            drawn.stack(per_member(x, self.number), training=True), per_member(y, self.number)
        )
        log_stds = section(members.extras, "log_std")
        means = torch.cat([members.extras[name] for name in log_stds], dim=-1)
        kl = normal_kl(means - 1, torch.cat(list(log_stds.values()), dim=-1), self.prior_std)
        return nll.mean() + self.kl_scale * kl / self.number
