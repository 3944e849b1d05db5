"""Variational Bayesian last layers."""

from dataclasses import dataclass
from typing import Any, final

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import pad, softplus

from errorbar.heads import Categorical, Point
from errorbar.inference import features as linear
from errorbar.inference.features import Expansion, FeatureObjective, OnFeatures
from errorbar.inference.method import Fitted
from errorbar.inference.pixel_features import thinning, training_features
from errorbar.nets.devices import require_memory
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem


@final
class VBLL(OnFeatures):
    """A Gaussian last layer, trained with the features by a bound that needs no draws.

    From Harrison et al. (2024). Each output has a full covariance. For numbers, training ends by
    giving the layer the bound's optimum, which is the exact posterior given the features.

    Args:
        prior_std: That of the last layer's weights and bias. By default 1 for classes, and for
            numbers one over the root of the number of features.
    """

    name = "vbll"
    family = "Variational"
    cost = "1 training; 1 pass"
    captures = "aleatoric, constant for numbers; epistemic in the last layer"

    prior_std: PositiveFloat | None = None

    def expand(self, members: Members, features: Tensor) -> Expansion:
        basis, extras = _scaled(members, features), members.extras
        return Expansion(basis @ extras["mean"][0].T, basis, linear.root_from(extras["root"][0]))

    def fit(self, problem: Problem, train: Train) -> Fitted:
        start, outputs = problem.untrained(), problem.blueprint.factory.outputs
        size = start.outputs(problem.x[:1]).shape[2] + 1
        what = f"A covariance of {size:,} features for each of {outputs:,} outputs"
        require_memory(
            8 * outputs * size**2, problem.device, what, "Use laplace, or fewer features."
        )
        prior = self.prior_std or (size**-0.5 if problem.task == "regression" else 1.0)
        # The extras are in units of the prior.
        mean = torch.zeros(1, outputs, size, device=problem.device)
        root = torch.full_like(mean, -3.0).diag_embed()
        start = start.with_extras(
            mean=mean.requires_grad_(), root=root.requires_grad_(), prior=mean.new_full((1,), prior)
        )
        members = train(problem, Bound(self, problem.observations), start=start)
        return Fitted(
            self._condition(members, problem) if problem.task == "regression" else members
        )

    def _condition(self, members: Members, problem: Problem) -> Members:
        gram: Any = 0
        moment: Any = 0
        for features, y in training_features(members, problem):
            scaled = _scaled(members, features).cpu().double()
            gram, moment = gram + scaled.T @ scaled, moment + y.cpu().double().T @ scaled
        noise = members.constants["log_noise"][0].exp() * thinning(problem) ** -0.5
        mean, root = linear.regress(gram, moment, noise)
        return members.with_extras(mean=mean[None], root=linear.raw_from(root)[None])


def _scaled(members: Members, features: Tensor) -> Tensor:
    return pad(features, (0, 1), value=1.0) * members.extras["prior"]


@final
@dataclass(frozen=True)
class Bound(FeatureObjective):
    """Minus the lower bound for each row. For classes it comes from Jensen's inequality."""

    method: VBLL
    rows: int

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        mean, variance, y = self.moments(members, x, y)
        if isinstance(members.head, Point):
            precision = (-2 * members.constants["log_noise"]).exp()
            nll = members.nll(mean[None], y)[0] + 0.5 * (variance * precision).sum(1)
        elif isinstance(members.head, Categorical):
            nll = (mean + 0.5 * variance).logsumexp(1) - mean.gather(1, y[0, :, None])[:, 0]
        else:
            nll = (softplus(mean + 0.5 * variance) - y[0].view(mean.shape) * mean).sum(1)
        kl = linear.whitened_kl(members.extras["mean"], members.extras["root"])
        return nll.mean() + kl / self.rows
