"""A sparse variational Gaussian process on a network's features (Hensman et al., 2015)."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, final

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from errorbar.heads import Point
from errorbar.heads.base import precise
from errorbar.inference import features as linear
from errorbar.inference.features import Expansion, FeatureObjective, OnFeatures, some_features
from errorbar.inference.method import Fitted
from errorbar.inference.pixel_features import thinning, training_features
from errorbar.nets.seeding import seeded
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem

Kernel = Literal["rbf", "matern12", "matern32", "matern52", "rq"]

_JITTER = 1e-6
_LIKELIHOOD_DRAWS = 8


@cache
def unit_kernel(name: Kernel, device: torch.device) -> Any:
    """Return GPyTorch's kernel with a length scale of 1."""
    with warnings.catch_warnings(action="ignore"):  # It uses torch.jit, which is deprecated.
        from gpytorch import kernels

    with torch.inference_mode(False):
        plain = {"rbf": kernels.RBFKernel, "rq": kernels.RQKernel}
        kernel = plain[name]() if name in plain else kernels.MaternKernel(nu=int(name[-2]) / 2)
        kernel = kernel.double()
        kernel.lengthscale = 1.0
        return kernel.requires_grad_(False).to(device)


def _covariances(name: Kernel, x: Tensor, first: int) -> Tensor:
    """Return the kernel between the `first` rows of `x` and all of them."""
    if name != "rbf":
        return unit_kernel(name, x.device).forward(x[:first], x)
    # The default is written out, which makes a training step a tenth faster.
    x = x - x.detach()[:first].mean(0)
    half = -0.5 * (x * x).sum(1)
    return torch.addmm(half[:first, None] + half, x[:first], x.T).exp()


class DeepKernel(OnFeatures):
    """Each output is a Gaussian process. They share inducing points and the length scale.

    The values at the inducing points are whitened: they are L u, where L L' is their kernel matrix
    and u has a standard normal prior.
    """

    family = "Gaussian processes"
    cost = "1 training; 1 pass"

    kernel: Kernel = "rbf"
    inducing: PositiveInt = 64

    def project(self, members: Members, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return L^-1 k(inducing, features), and the share of the variance that it leaves out."""
        points, length = members.extras["points"][0], members.extras["log_length"].exp()
        # Kernel matrices are too ill-conditioned for float32.
        both = precise(torch.cat([points, features.float()])) * precise(length).reciprocal()
        matrix = _covariances(self.kernel, both, len(points))
        own, cross = matrix.split([len(points), len(features)], dim=1)
        root = torch.linalg.cholesky_ex(own + _JITTER * torch.eye(len(own), device=own.device)).L
        projected = torch.linalg.solve_triangular(root, cross, upper=False).T
        left_out = (1 - (projected * projected).sum(1)).clamp(min=0)
        return projected.float().to(points.device), left_out.float().to(points.device)

    def expand(self, members: Members, features: Tensor) -> Expansion:
        """What the inducing points leave out is one more function of the basis."""
        extras, (projected, left_out) = members.extras, self.project(members, features)
        scale, root = extras["log_scale"].exp(), linear.root_from(extras["root"][0])
        root = pad(root, (0, 1, 0, 1))
        root[:, -1, -1] = 1
        basis = torch.cat([projected, (left_out[:, None] + 1e-12).sqrt()], dim=1)
        mean = extras["offset"] + scale * (projected @ extras["mean"][0].T)
        return Expansion(mean, basis, scale[0, :, None, None] * root)

    def moments(self, members: Members, features: Tensor) -> tuple[Tensor, Tensor]:
        """Those of `expand`, without building its larger basis."""
        extras, (projected, left_out) = members.extras, self.project(members, features)
        scale, root = extras["log_scale"].exp(), linear.root_from(extras["root"][0])
        mean = torch.addcmul(extras["offset"], scale, projected @ extras["mean"][0].T)
        return mean, scale * scale * (linear.variances(projected, root) + left_out[:, None])

    def fit(self, problem: Problem, train: Train) -> Fitted:
        start = self._start(problem)
        members = train(problem, Bound(self, problem.observations), start=start)
        if isinstance(members.head, Point):
            members = self.condition(members, problem)
        extras = members.extras
        facts = {"length_scale": extras["log_length"].exp().item()}
        return Fitted(members, facts | {"output_scale": extras["log_scale"][0].exp().tolist()})

    def condition(self, members: Members, problem: Problem) -> Members:
        """Give the inducing values their best distribution for normal noise (Titsias, 2009)."""
        if problem.observations <= self.inducing:  # Then nothing is lost, and the process is exact.
            points = torch.cat([features for features, _ in training_features(members, problem)])
            members = members.with_extras(points=points[None])
        offset, scale = members.extras["offset"], members.extras["log_scale"].exp()
        gram: Any = 0
        moment: Any = 0
        for features, y in training_features(members, problem):
            projected = self.project(members, features)[0].cpu().double()
            gram += projected.T @ projected
            moment += ((y - offset) / scale).cpu().double().T @ projected
        noise = members.constants["log_noise"].exp() / scale * thinning(problem) ** -0.5
        mean, root = linear.regress(gram, moment, noise[0])
        return members.with_extras(mean=mean[None], root=linear.raw_from(root)[None])

    def _start(self, problem: Problem) -> Members:
        """Spread the inducing points over the features, and match the length scale to those."""
        members = problem.untrained()
        features = some_features(members, *problem.training_data(most=1024), 1024)[0]
        size, outputs = min(self.inducing, len(features)), problem.blueprint.factory.outputs
        with seeded(problem.seed, problem.device):
            points = _k_means(features, size)
        length = torch.tensor(linear.first_length_scale(features))
        extras = {
            "points": points,
            "log_length": length.log(),
            "log_scale": torch.zeros(outputs),
            "offset": torch.zeros(outputs),
            "mean": torch.zeros(outputs, size),
            "root": -torch.eye(size).repeat(outputs, 1, 1),
        }
        ready = {k: v.to(problem.device)[None].requires_grad_() for k, v in extras.items()}
        return members.with_extras(**ready)


def _k_means(features: Tensor, size: int) -> Tensor:
    centres = features[torch.randperm(len(features))[:size]]
    for _ in range(10):
        nearest = torch.cdist(features, centres).argmin(1)
        members = torch.eye(size, device=features.device)[nearest].T
        centres = (members @ features + 1e-3 * centres) / (members.sum(1, keepdim=True) + 1e-3)
    return centres


@final
@dataclass(frozen=True)
class Bound(FeatureObjective):
    """Minus the evidence lower bound for each row."""

    method: DeepKernel
    rows: int

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        mean, variance, y = self.moments(members, x, y)
        if isinstance(members.head, Point):
            precision = (-2 * members.constants["log_noise"]).exp()
            nll = members.nll(mean[None], y) + 0.5 * (variance * precision).sum(1)
        else:
            noise = torch.randn(_LIKELIHOOD_DRAWS, *mean.shape, device=mean.device)
            nll = members.nll(mean + (variance + 1e-12).sqrt() * noise, y)
        kl = linear.whitened_kl(members.extras["mean"], members.extras["root"])
        return nll.mean() + kl / self.rows
