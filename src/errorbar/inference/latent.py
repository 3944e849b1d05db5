"""Train a network with a latent by its evidence lower bound, and draw whole maps from it."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import one_hot, pad

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.noise_field import noise_field
from errorbar.inference.posterior import Outputs, Streaming
from errorbar.nets.seeding import seeded, substream
from errorbar.nets.surgery.latent import Generator, Grid, Inferred, Latent, WithLatent
from errorbar.prediction.draws import Draws, join
from errorbar.training.loop import Train
from errorbar.training.members import Members, section
from errorbar.training.objective import Objective
from errorbar.training.pixels import target_rows
from errorbar.training.problem import Problem
from errorbar.training.validation import Validation

_JUDGED_TILES = 256


class LatentMethod(Method):
    """A conditional variational autoencoder of maps. A subclass says what its latent is."""

    family = "Generative"
    cost = "about 1.5 trainings; 1 pass, and a small one for each draw"
    captures = "aleatoric, coherent across pixels"
    tasks = ("segmentation", "pixel_regression")
    heads = ("normal", "student_t", "categorical", "binary")

    samples: int = Field(default=32, ge=2)
    kl_weight: PositiveFloat = 1.0

    @abstractmethod
    def latent(self, grids: list[Grid]) -> Latent: ...

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        if x.ndim > 4:
            raise InputError(f"{self.name} draws flat maps, not volumes. Use the default method.")
        return WithLatent(net, x, self.latent, self.name)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        members = train(problem, LatentBound(self.kl_weight))
        with seeded(problem.seed, problem.device):
            x, y = problem.held_out_data(_JUDGED_TILES)
            nll, kl = mean_terms(members, x, y)
        return Fitted(members, {"kl": float(kl), "elbo": -float(nll + kl)})

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        generator, weights = _generator(fitted.members)
        generator = copy.deepcopy(generator)
        generator.load_state_dict(weights, assign=True)
        return LatentDraws(fitted.members, generator.requires_grad_(False), self.samples, seed)


@final
@dataclass(frozen=True)
class LatentBound(Objective):
    """Minus the bound of a tile, over its number of pixels: a constant, which tempers nothing."""

    pace = 0.5  # At the full rate, the latent often falls out of use early on.

    kl_weight: float

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        nll, inferred = reconstruct(members, members.stack(x, training=True)[0], y[0])
        return (nll + self.kl_weight * inferred.kl).mean() / y.shape[2:4].numel() + inferred.penalty

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, _JUDGED_TILES)
        nll, kl = mean_terms(members, x, y[0])
        return (nll + self.kl_weight * kl)[None] / y.shape[2:4].numel()

    def finish(self, members: Members, validation: Validation) -> Members:
        return members


def reconstruct(members: Members, features: Tensor, y: Tensor) -> tuple[Tensor, Inferred]:
    """Draw from the posterior, and return each tile's loss, summed over its known pixels."""
    generator, weights = _generator(members)
    target = as_channels(y, generator.channels).to(features.dtype)
    out, inferred = functional_call(generator, weights, (features, target))
    return members.nll(out[None], y[None])[0], inferred


def mean_terms(members: Members, x: Tensor, y: Tensor) -> Tensor:
    """Return the two terms of minus the bound, in nats a tile."""
    terms = []
    for part, targets in members.stack.batches(x, y):
        nll, inferred = reconstruct(members, members.outputs(part)[0], targets)
        terms.append(torch.stack([nll, inferred.kl]))
    return torch.cat(terms, dim=1).mean(1)


def as_channels(y: Tensor, channels: int) -> Tensor:
    """Show maps of targets to a network. The last channel marks known pixels; others are all 0."""
    rows, known = target_rows(y[None])
    rows = one_hot(rows, channels) if rows.ndim == 2 else pad(rows, (0, channels - rows.shape[2]))
    rows[..., -1] = 1
    return (rows * known[..., None]).view(*y.shape[:3], channels).movedim(-1, 1)


def _generator(members: Members) -> tuple[Generator, dict[str, Tensor]]:
    template: Any = members.stack.network.template
    return template.generator, section(members.stack.member(0), "generator")


@final
@dataclass(frozen=True)
class LatentDraws(Streaming):
    """Draws from the prior. Their noise depends on the place in an image, and not on the image."""

    members: Members
    generator: Generator
    samples: int
    seed: int
    corners: Array | None = None

    def __call__(self, x: Tensor) -> Draws:
        return join([part.draws() for part in self.each(x)])

    def placed(self, corners: Array) -> Self:
        return replace(self, corners=corners)

    def each(self, x: Tensor) -> Iterator[Outputs]:
        latent, features = self.generator.latent, self.members.outputs(x)[0]
        context, decode = self.generator.context(features), self.generator.decoder(features)
        corners = np.zeros((len(x), 2), int) if self.corners is None else self.corners
        fields = [
            noise_field(substream(self.seed, index), self.samples, channels, grid, corners)
            for index, (channels, grid) in enumerate(latent.noises)
        ]
        for noise in zip(*fields, strict=True):
            effect = latent.draw(context, [part.to(features.device) for part in noise])
            yield Outputs(self.members, decode(effect)[None], latents=self.samples)
