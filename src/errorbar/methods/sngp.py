"""Spectral-normalised neural Gaussian processes."""

import math
from dataclasses import dataclass
from typing import Any, final

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from errorbar.heads import Point
from errorbar.inference import features as linear
from errorbar.inference.features import Expansion, FeatureObjective, OnFeatures, some_features
from errorbar.inference.method import Fitted
from errorbar.inference.pixel_features import thinning, training_features
from errorbar.inference.tuning import JUDGED_PIXELS, SHRINKING, first_harmless, mean_loss
from errorbar.nets.devices import require_memory
from errorbar.nets.seeding import seeded
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem


@final
class SNGP(OnFeatures):
    """Bayesian regression on random Fourier features of a spectrally normalised network.

    From Liu et al. (2020). The features stand for an RBF kernel. After training, one pass over the
    training rows gives the covariance: exactly for numbers, and by Laplace's method for classes.
    Like the paper's mean-field factor, a scale on the logits' spread is set on held-out rows.

    Args:
        features: The number of random features.
        length_scale: The kernel's. By default it is trained with the network.
        output_scale: The prior standard deviation of an output. By default 1 for numbers, in
            standard units, and 5 for logits.
        spectral_norm: The bound on each layer.
    """

    name = "sngp"
    family = "Gaussian processes"
    cost = "1 training and 1 pass over the data; 1 pass"
    captures = "aleatoric, constant for numbers; epistemic by distance from the data"

    features: PositiveInt = 256
    length_scale: PositiveFloat | None = None
    output_scale: PositiveFloat | None = None
    spectral_norm: PositiveFloat = 3.0

    def expand(self, members: Members, features: Tensor) -> Expansion:
        waves = random_features(members, features)
        return Expansion(waves @ members.extras["mean"][0].T, waves, members.extras.get("root"))

    def fit(self, problem: Problem, train: Train) -> Fitted:
        outputs = problem.blueprint.factory.outputs
        what = f"A covariance of {self.features:,} features for each of {outputs:,} outputs"
        require_memory(8 * outputs * self.features**2, problem.device, what, "Use fewer features.")
        problem = problem.trained_with(spectral_norm=self.spectral_norm)
        members = train(problem, _Mode(self, problem.observations), start=self._start(problem))

        gram: Any = 0
        moment: Any = 0
        for features, y in training_features(members, problem):
            waves = random_features(members, features)
            if isinstance(members.head, Point):
                waves = waves.cpu().double()
                gram, moment = gram + waves.T @ waves, moment + y.cpu().double().T @ waves
            else:
                logits = self.moments(members, features)[0][None]
                weights = members.head.information(logits, {}, y[None])[0].diagonal(dim1=1, dim2=2)
                gram += (
                    torch.stack([waves.T @ (w[:, None] * waves) for w in weights.T]).cpu().double()
                )
        gram, moment = thinning(problem) * gram, thinning(problem) * moment
        if isinstance(members.head, Point):
            mean, root = linear.regress(gram, moment, members.constants["log_noise"][0].exp())
            return Fitted(members.with_extras(mean=mean[None], root=root))
        mode = members.extras["mean"][0]
        root = linear.regress(gram, mode, mode.new_ones(outputs))[1]
        features, y = some_features(members, *problem.held_out_data(), JUDGED_PIXELS)

        def loss(scale: float) -> float:
            return mean_loss(self.predict(members.with_extras(root=scale * root), features), y)

        scale = first_harmless(SHRINKING, loss)
        return Fitted(members.with_extras(root=scale * root), {"scale": scale})

    def _start(self, problem: Problem) -> Members:
        members = problem.untrained()
        features = some_features(members, *problem.training_data(most=512), 512)[0].cpu()
        length = self.length_scale or linear.first_length_scale(features)
        scale = self.output_scale or (1.0 if problem.task == "regression" else 5.0)
        with seeded(problem.seed + 1, problem.device):
            extras = {
                "frequencies": torch.randn(1, features.shape[1], self.features),
                "phases": 2 * math.pi * torch.rand(1, self.features),
                "amplitude": torch.full((1,), scale * math.sqrt(2 / self.features)),
            }
        mean = torch.zeros(
            1, problem.blueprint.factory.outputs, self.features, device=problem.device
        )
        fixed = {name: value.to(problem.device) for name, value in extras.items()}
        log_length = mean.new_full((1,), math.log(length)).requires_grad_(self.length_scale is None)
        return members.with_extras(mean=mean.requires_grad_(), log_length=log_length, **fixed)


def random_features(members: Members, features: Tensor) -> Tensor:
    """Return features whose inner products approach the kernel (Rahimi and Recht, 2007)."""
    extras = members.extras
    scaled = features / extras["log_length"].exp()
    return extras["amplitude"] * (scaled @ extras["frequencies"][0] + extras["phases"]).cos()


@final
@dataclass(frozen=True)
class _Mode(FeatureObjective):
    """Minus the log posterior for each row, with a standard normal prior on the last weights."""

    method: SNGP
    rows: int

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        mean, _, y = self.moments(members, x, y)
        prior = 0.5 * members.extras["mean"].square().sum()
        return members.nll(mean[None], y).mean() + prior / self.rows
