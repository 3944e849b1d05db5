"""Targets that are counts."""

import math
from typing import final

import torch
from torch import Tensor

from errorbar import prediction
from errorbar.heads.base import Head, precise

# Far from any data, outputs grow without limit, and their exponentials must stay finite.
_LOG_MEANS = (-35.0, 35.0)
_LOG_DISPERSIONS = (-25.0, 10.0)


@final
class NegativeBinomial(Head):
    """A mean and a dispersion for each count, whose variance is `mean + dispersion * mean**2`.

    The outputs are the logs of all means, then of all dispersions, each measured from that of the
    training targets as a whole.
    """

    name = "negative_binomial"
    counts = True

    def outputs(self, size: int) -> int:
        return 2 * size

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        return {
            "log_mean": torch.zeros_like(floor),
            "log_unit": torch.ones_like(floor),
            "log_dispersion": torch.zeros_like(floor),
        }

    def start(self, y: Tensor, unit: Tensor) -> dict[str, Tensor]:
        mean = y.mean(0).clamp(min=1 / len(y))
        # Large counts may differ by a tiny share, which outputs near 1 must still resolve.
        variation = (y / mean).std(0).clamp(min=1e-6)
        dispersion = torch.maximum(variation**2 - 1 / mean, 0.1 / mean.clamp(min=1))
        return {
            "log_mean": mean.log(),
            "log_unit": variation.clamp(max=1),
            "log_dispersion": dispersion.log(),
        }

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        # In float32, the log gammas of a count near 1e5 are each off by 0.1.
        log_mean, log_dispersion = _split(precise(out), constants)
        k, size, log_excess = precise(y), (-log_dispersion).exp(), log_mean + log_dispersion
        ways = (k + size).lgamma() - size.lgamma() - (k + 1).lgamma()
        log_p, log_q = (torch.nn.functional.logsigmoid(sign * log_excess) for sign in (-1, 1))
        return -(ways + size * log_p + k * log_q).sum(-1).to(out.dtype).to(out.device)

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> prediction.NegativeBinomial:
        log_mean, log_dispersion = _split(out, constants)
        return prediction.NegativeBinomial(log_mean.exp(), log_dispersion.exp())

    def centres(self, out: Tensor, constants: dict[str, Tensor], size: int) -> Tensor:
        return _split(out, constants)[0].exp()

    def information(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        mean, dispersion = (part.exp() for part in _split(precise(out), constants))
        of_mean = precise(constants["log_unit"])[:, None] ** 2 * mean / (1 + dispersion * mean)
        both = torch.cat([of_mean, _dispersion_information(mean, dispersion)], -1)
        return both.to(out.dtype).to(out.device).diag_embed()  # The scores are uncorrelated.


def _split(out: Tensor, constants: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    first, second = out.chunk(2, dim=-1)
    start = {name: value.to(out.device).unsqueeze(-2) for name, value in constants.items()}
    return (
        (start["log_mean"] + start["log_unit"] * first).clamp(*_LOG_MEANS),
        (start["log_dispersion"] + second).clamp(*_LOG_DISPERSIONS),
    )


def _dispersion_information(mean: Tensor, dispersion: Tensor) -> Tensor:
    """Return the Fisher information of the log dispersion.

    With r = 1 / dispersion it is r^2 (trigamma(r) - E trigamma(r + Y) - 1 / r + 1 / (r + mean)).
    As a sum over counts that has no end. But each term is a Laplace transform at r, and under the
    integral E exp(-tY) has a closed form. The trapezoid rule in log(rt) converges exponentially.
    """
    step, total = 0.4, torch.zeros_like(mean)
    for index in range(-50, 10):
        u = math.exp(step * index)
        t = u * dispersion
        fall = -torch.expm1(-t)
        spent = -torch.expm1(-torch.log1p(dispersion * mean * fall) / dispersion)
        total = total + step * u * math.exp(-u) * (t / fall * spent + torch.expm1(-mean * t))
    return (total / dispersion).clamp(min=0)
