"""Objectives whose networks are drawn from what is trained, and the mean-field family."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.weights import Layout, Prior, WeightDraws, diagonal_fisher
from errorbar.nets.surgery.selection import Modules
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, section
from errorbar.training.objective import Objective
from errorbar.training.pixels import known_rows
from errorbar.training.problem import Problem
from errorbar.training.validation import Validation

# Held-out rows like a network best before it has learnt its uncertainty, so they only get a veto.
SLACK = 0.05
_SCORED_DRAWS, _SCORED_ROWS = 8, 512


def normal_kl(mean: Tensor, log_std: Tensor, prior_std: float | Tensor) -> Tensor:
    """Return KL(N(mean, std^2) || N(0, prior_std^2)), summed over all entries."""
    log_ratio = log_std - torch.as_tensor(prior_std).log()
    return (0.5 * ((mean / prior_std).square() + (2 * log_ratio).exp() - 1) - log_ratio).sum()


def choose_kl_weight(given: float | None, *, rows: int, weights: int) -> float:
    """Return 1, which gives the ELBO, if there is a row for each weight, and less if not.

    Independent weights cost half a nat each, so the ELBO of a network with more weights than rows
    is highest when it switches most of them off, and underfits (Trippe and Turner, 2018).
    """
    return given or min(1.0, rows / weights)


def tempering_note(kl_weight: float, given: float | None) -> tuple[str, ...]:
    note = f"The KL term has weight {kl_weight:.2g}, as there are few rows for so many weights."
    return (note,) if given is None and kl_weight < 1 else ()


def mixture_nll(nll: Tensor, alpha: float = 1.0) -> Tensor:
    """Return -log(mean(likelihood^alpha)) / alpha over the first axis; at zero, the mean."""
    if not alpha:
        return nll.mean(0)
    return (math.log(len(nll)) - (-alpha * nll).logsumexp(0)) / alpha


class Drawn(Objective):
    """Trains one member, from which the networks that predict are made."""

    @abstractmethod
    def draw(self, members: Members, number: int) -> State:
        """Return weights for about `number` networks. Noise comes from the global generator."""

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, _SCORED_ROWS)
        out = members.updated(self.draw(members, _SCORED_DRAWS)).outputs(x)
        nll = members.nll(*known_rows(out, y))
        return mixture_nll(nll, float(members.head.likelihood)).mean()[None]

    def finish(self, members: Members, validation: Validation) -> Members:
        return members


@dataclass(frozen=True, kw_only=True)
class Elbo(Drawn):
    """Minus the evidence lower bound for each row, for independent normal weights.

    The network's own weights are the means, and the extras "log_std.NAME" go with them.

    Attributes:
        kl_scale: The weight of the KL term, over the rows of the whole data set.
        alpha: Above zero, the bound becomes the energy of that alpha divergence.
    """

    prior: Prior
    kl_scale: float
    particles: int
    alpha: float = 0.0
    stops_early: bool = False

    pace = 0.3  # The means start at an optimum.
    slack = SLACK
    decays = False
    penalised = False

    @staticmethod
    def noise(shape: torch.Size, device: torch.device) -> Tensor:
        return torch.randn(shape, device=device)

    @staticmethod
    def noise_variance(size: int) -> float:
        """Return the variance of one entry of `noise` for a tensor of this size."""
        return 1.0

    @classmethod
    def draw(cls, members: Members, number: int) -> State:
        state, drawn = members.state(), {}
        for name, log_std in section(members.extras, "log_std").items():
            noise = cls.noise(torch.Size([number, *log_std.shape[1:]]), log_std.device)
            drawn[name] = torch.addcmul(state[name], log_std.exp(), noise)
        return drawn

    def kl(self, members: Members) -> Tensor:
        """Return the KL term. If the noise is not normal, this is off by a constant."""
        state, total = members.state(), []
        for name, log_std in section(members.extras, "log_std").items():
            log_std = log_std + 0.5 * math.log(self.noise_variance(log_std.numel()))
            total.append(normal_kl(state[name], log_std, self.prior.stds[name]))
        return torch.stack(total).sum()

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        drawn = members.updated(self.draw(members, self.particles))
        nll = members.nll(drawn.stack(x, training=True), y)
        return mixture_nll(nll, self.alpha).mean() + self.kl_scale * self.kl(members)


class MeanField(Method):
    """Variational inference with independent weights, which starts from a trained network.

    Weights are drawn and put into the network as it is, so every kind of layer keeps every one of
    its options.
    """

    family = "Variational"
    captures = "aleatoric; epistemic around one optimum"
    needs_likelihood = True
    wraps = True
    sets_noise = True
    objective: ClassVar[type[Elbo]] = Elbo

    modules: Modules = ("layers",)
    prior_std: PositiveFloat | None = None
    kl_weight: PositiveFloat | None = None
    samples: PositiveInt = 50

    def fit(self, problem: Problem, train: Train) -> Fitted:
        base = train.network(problem)
        return replace(self.infer(base, problem, train), base=base)

    def infer(self, base: Members, problem: Problem, train: Train, alpha: float = 0.0) -> Fitted:
        names = base.select(self.modules)
        layout, prior = Layout.of(base.state(), names), Prior.choose(base, names, self.prior_std)
        size = sum(layout.sizes)
        weight = choose_kl_weight(self.kl_weight, rows=problem.observations, weights=size)

        # If the loss were quadratic, these would be the best variances.
        x, y = problem.training_data(most=2048)
        rest, x = base.after_start(x, names)
        fisher = diagonal_fisher(rest, layout, x, y) * problem.rows / weight
        precision = fisher + prior.flat(layout)[1]
        # With so many weights it is far from that, so start lower, most of all in the idle ones.
        if many := weight < 1 or (problem.dense and size > problem.rows):
            precision = 10 * fisher + 400 * prior.flat(layout)[1]
        log_stds = {
            name: -0.5 * (value * self.objective.noise_variance(value.numel())).log()
            for name, value in layout.unflatten(precision).items()
        }
        start = base.freezing_all_but(names).with_extras(
            log_std={name: value.requires_grad_() for name, value in log_stds.items()}
        )
        elbo = self.objective(
            prior=prior,
            kl_scale=weight / problem.rows,
            particles=dict(self).get("particles", 1),
            alpha=alpha,
            stops_early=many and problem.holds_out,
        )
        members = train(problem, elbo, start=start)
        return Fitted(members, {"kl_weight": weight}, notes=tempering_note(weight, self.kl_weight))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members = fitted.members
        return WeightDraws(members, lambda _: self.objective.draw(members, 1), self.samples, seed)
