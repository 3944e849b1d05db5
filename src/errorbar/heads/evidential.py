"""Evidential heads: one network states a prior over the parameters of the likelihood."""

import math
from typing import Literal, Self, final

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from errorbar._errors import InputError, option
from errorbar.heads.base import Head, Known, mean_loss, to_floats
from errorbar.prediction import StudentT
from errorbar.prediction.draws import ClassDraws, Draws

_LEAST_ALPHA = 1.025  # Above 1, so that the variance is finite.
_MOST_LOG_EVIDENCE = 12.0  # With more, float32's digamma would be mostly rounding error.


@final
class Evidential(Head):
    """A normal-inverse-gamma distribution for numbers, or a Dirichlet distribution for classes.

    For numbers (Amini et al., 2020), the outputs are all of gamma, then nu, alpha and beta. For
    classes (Sensoy et al., 2018), they are the log of the evidence for each.

    The epistemic part is a heuristic. One target for each input cannot tell it from noise, so
    the split comes from `penalty`, and need not shrink as data are added.

    Args:
        penalty: The weight of the term that takes evidence away from wrong answers.
        task: Filled in by `fit`.
    """

    name = "evidential"
    tasks = ("regression", "classification")
    likelihood = False

    penalty: NonNegativeFloat = 0.01
    task: Literal["regression", "classification"] | None = None

    def for_task(self, task: str) -> Self:
        if self.task not in (None, task):
            raise InputError(
                f"This evidential head is for {self.task}, but the task is {task}. "
                f"Use {option('task', self.task)}, or leave task out of the head."
            )
        return self.model_copy(update={"task": task})

    @property
    def _for_classes(self) -> bool:
        if self.task is None:
            raise InputError("The evidential head needs its task, as in task='regression'.")
        return self.task == "classification"

    def outputs(self, size: int) -> int:
        return size if self._for_classes else 4 * size

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        return {} if self._for_classes else {"floor": floor}

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return minus the log of the marginal distribution, which leaves the penalty out."""
        if self._for_classes:
            return -_log_concentration(out).log_softmax(-1).gather(-1, y[..., None])[..., 0]
        return _student_nll(y, *_normal_inverse_gamma(out, constants)).sum(-1)

    def loss(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, known: Known = None
    ) -> Tensor:
        if self._for_classes:
            alpha, true = _log_concentration(out).exp(), one_hot(y, out.shape[-1]).bool()
            fit = alpha.sum(-1).digamma() - (alpha * true).sum(-1).digamma()
            misleading = _divergence_from_uniform(alpha.masked_fill(true, 1))
        else:
            gamma, nu, alpha, beta = _normal_inverse_gamma(out, constants)
            fit = _student_nll(y, gamma, nu, alpha, beta)
            misleading = (y - gamma).abs() * (2 * nu + alpha)
        return mean_loss(fit + self.penalty * misleading, known)

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> StudentT:
        gamma, nu, alpha, beta = _normal_inverse_gamma(out, constants)
        # The variance is beta / (alpha - 1) of noise, and that over nu is epistemic.
        scale = (beta * (1 + nu) / (nu * alpha)).sqrt()
        return StudentT(gamma, scale, 2 * alpha, epistemic_share=1 / (1 + nu))

    def centres(self, out: Tensor, constants: dict[str, Tensor], size: int) -> Tensor:
        return _log_concentration(out) if self._for_classes else out[..., :size]

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> Draws:
        if not self._for_classes:
            return super().draws(out, constants)
        log_alpha = _log_concentration(out.detach().cpu().double())
        logits, strength = log_alpha.log_softmax(-1), log_alpha.exp().sum(-1)
        return ClassDraws(to_floats(logits), exclusive=True, strength=to_floats(strength))


def _normal_inverse_gamma(out: Tensor, constants: dict[str, Tensor]) -> tuple[Tensor, ...]:
    gamma, nu, alpha, beta = out.chunk(4, dim=-1)
    alpha = softplus(alpha) + _LEAST_ALPHA
    # The second term keeps the scale of the marginal distribution above the floor.
    beta = softplus(beta) + alpha * constants["floor"].unsqueeze(-2) ** 2
    return gamma, softplus(nu) + 1e-6, alpha, beta


def _student_nll(y: Tensor, gamma: Tensor, nu: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    spread = 2 * beta * (1 + nu) / nu
    constant = alpha.lgamma() - (alpha + 0.5).lgamma() + 0.5 * (math.pi * spread).log()
    return constant + (alpha + 0.5) * torch.log1p((y - gamma).square() / spread)


def _log_concentration(out: Tensor) -> Tensor:
    """Return log(1 + evidence). The limit is soft, so that no gradient dies at it."""
    return softplus(out - softplus(out - _MOST_LOG_EVIDENCE))


def _divergence_from_uniform(alpha: Tensor) -> Tensor:
    """Return KL(Dirichlet(alpha) || Dirichlet(1, ..., 1))."""
    total = alpha.sum(-1, keepdim=True)
    each = (alpha - 1) * (alpha.digamma() - total.digamma()) - alpha.lgamma()
    return total[..., 0].lgamma() - math.lgamma(alpha.shape[-1]) + each.sum(-1)
