"""Heads for numeric targets. With several targets, all locations come before all scales."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Literal, final

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import softplus

from errorbar import prediction
from errorbar._arrays import Floats
from errorbar.heads.base import (
    Head,
    Known,
    log_normal_cdf,
    mean_loss,
    standard_deviations,
    to_floats,
)
from errorbar.prediction.draws import NumberDraws

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_LARGEST_LOG_SCALE = 40.0  # The variance must fit in float32.


@final
class Point(Head):
    """One output a target, trained by squared error, with the same normal noise everywhere.

    Args:
        noise: The standard deviation of the noise in the target's units, if it is known.
            By default it is estimated, on held-out rows where the method has them.
    """

    name = "point"
    tasks = ("regression",)

    noise: PositiveFloat | None = None

    def outputs(self, size: int) -> int:
        return size

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        return {"log_noise": torch.zeros_like(floor, requires_grad=self.noise is None)}

    def start(self, y: Tensor, unit: Tensor) -> dict[str, Tensor]:
        return {"log_noise": (y.std(0) if self.noise is None else self.noise / unit).log()}

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        log_noise = constants["log_noise"][:, None]
        return (0.5 * ((y - out) / log_noise.exp()).square() + (log_noise + _LOG_ROOT_2PI)).sum(-1)

    def loss(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, known: Known = None
    ) -> Tensor:
        return super().loss(out, {"log_noise": constants["log_noise"].detach()}, y, known)

    def settle(self, out: Tensor, y: Tensor, share: Tensor) -> dict[str, Tensor]:
        if self.noise is not None:
            return {}
        noise = ((y - out).square() * share[..., None]).sum(1).sqrt()
        return {"log_noise": noise.clamp(min=torch.finfo(noise.dtype).eps).log()}

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> NumberDraws:
        return _single_component(out, constants["log_noise"].exp()[:, None].expand_as(out), {})

    def information(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        return (-2 * constants["log_noise"]).exp()[:, None].expand_as(out).diag_embed()

    def marginal(self, mean: Tensor, spread: Tensor, constants: dict[str, Tensor]) -> NumberDraws:
        epistemic = to_floats(standard_deviations(spread))[None, ..., None]
        return replace(self.draws(mean[None], constants), epistemic=epistemic)


class _LocationScale(Head):
    """A location and a scale for each target, trained by beta-NLL (Seitzer et al., 2022)."""

    tasks = ("regression",)

    beta: float = Field(default=0.5, ge=0, le=1)

    @abstractmethod
    def _standard_nll(self, z: Tensor, constants: dict[str, Tensor]) -> Tensor: ...

    @abstractmethod
    def _standard_information(self, constants: dict[str, Tensor]) -> tuple[Tensor | float, ...]:
        """Return the Fisher information of the location, and of the scale, at a scale of 1."""

    def _normal_score(self, z: Tensor, constants: dict[str, Tensor]) -> Tensor:
        """Return the normal z-score that has the same CDF."""
        return z

    def _scale(self, raw: Tensor) -> Tensor:
        return softplus(raw)

    def _slope(self, raw: Tensor) -> Tensor:
        """Return the derivative of `_scale`."""
        return raw.sigmoid()

    def _split(self, out: Tensor, constants: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        loc, raw = out.chunk(2, dim=-1)
        return loc, self._scale(raw) + constants["floor"].unsqueeze(-2)

    def outputs(self, size: int) -> int:
        return 2 * size

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        return {"floor": floor}

    def _each_nll(
        self, loc: Tensor, scale: Tensor, constants: dict[str, Tensor], y: Tensor
    ) -> Tensor:
        y, noise, sides = _observed(y, constants)
        scale = scale if noise is None else scale.hypot(noise)
        z = (y - loc) / scale
        nll = self._standard_nll(z, constants) + scale.log()
        return nll if sides is None else _censored(nll, self._normal_score(z, constants), sides)

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        return self._each_nll(*self._split(out, constants), constants, y).sum(-1)

    def loss(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, known: Known = None
    ) -> Tensor:
        loc, scale = self._split(out, constants)
        nll = self._each_nll(loc, scale, constants, y)
        return mean_loss(nll, known, scale.detach() ** (2 * self.beta))

    def calibrated_nll(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, share: Tensor
    ) -> Tensor:
        loc, scale = self._split(out, constants)
        if "edges" in constants or y.shape[-1] > loc.shape[-1]:  # The best factor has no formula.
            each = [self._each_nll(loc, 1.3**k * scale, constants, y) for k in range(6)]
            return (torch.stack(each) * share[..., None]).sum(2).amin(0).sum(1)
        # The loss of a t distribution with 4 degrees of freedom, at the best common factor on the
        # scales.
        squares, share = ((y - loc) / scale).square(), share[..., None]
        factor = (squares**0.25 * share).sum(1, keepdim=True) ** 4 + 1e-6
        for _ in range(4):  # Expectation-maximisation for the squared factor.
            factor = (5 * squares / (4 + squares / factor) * share).sum(1, keepdim=True) + 1e-6
        nll = 2.5 * torch.log1p(squares / (4 * factor)) + 0.5 * factor.log() + scale.log()
        return (nll * share).sum((1, 2))

    def information(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        # In a symmetric distribution, the scores of the location and of the scale are uncorrelated.
        of_loc, of_scale = self._standard_information(constants)
        scale, slope = self._split(out, constants)[1], self._slope(out.chunk(2, dim=-1)[1])
        if (noise := _observed(y, constants)[1]) is not None:
            slope, scale = slope * scale / scale.hypot(noise), scale.hypot(noise)
        return torch.cat([of_loc / scale**2, of_scale * (slope / scale) ** 2], -1).diag_embed()


@final
class Normal(_LocationScale):
    """A mean and a standard deviation for each target.

    Args:
        beta: Each example's loss is weighted by its variance to this power, so that hard
            examples are not given up as noise. Zero gives the plain likelihood.
        scale: How the second half of the outputs is read: as what a softplus turns into the
            standard deviation, as its log, or as the log of the variance; or, if the network makes
            them positive itself, as the standard deviation or the variance.
    """

    name = "normal"
    censors = True

    scale: Literal["softplus", "log_std", "log_variance", "std", "variance"] = "softplus"

    def _scale(self, raw: Tensor) -> Tensor:
        if self.scale == "softplus":
            return super()._scale(raw)
        if self.scale in ("std", "variance"):
            return raw.clamp(min=1e-30) ** (1 if self.scale == "std" else 0.5)
        return (raw if self.scale == "log_std" else raw / 2).clamp(max=_LARGEST_LOG_SCALE).exp()

    def _slope(self, raw: Tensor) -> Tensor:
        if self.scale == "softplus":
            return super()._slope(raw)
        if self.scale in ("std", "variance"):
            return torch.ones_like(raw) if self.scale == "std" else 0.5 / self._scale(raw)
        return self._scale(raw) / (1 if self.scale == "log_std" else 2)

    def _standard_information(self, constants: dict[str, Tensor]) -> tuple[float, float]:
        return 1.0, 2.0

    def _standard_nll(self, z: Tensor, constants: dict[str, Tensor]) -> Tensor:
        return 0.5 * z.square() + _LOG_ROOT_2PI

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> NumberDraws:
        return _single_component(*self._split(out, constants), constants)

    def marginal(self, mean: Tensor, spread: Tensor, constants: dict[str, Tensor]) -> NumberDraws:
        """The uncertainty of each mean is exact. The outputs for the scales stay at their mean."""
        epistemic = to_floats(standard_deviations(spread).chunk(2, dim=-1)[0])[None, ..., None]
        return replace(self.draws(mean[None], constants), epistemic=epistemic)


@final
class Laplace(_LocationScale):
    """A median and a mean absolute error for each target. Outliers pull less than on `Normal`.

    Args:
        beta: As for `Normal`.
    """

    name = "laplace"

    def _standard_nll(self, z: Tensor, constants: dict[str, Tensor]) -> Tensor:
        return z.abs() + math.log(2)

    def _standard_information(self, constants: dict[str, Tensor]) -> tuple[float, float]:
        return 1.0, 1.0

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> prediction.Laplace:
        return prediction.Laplace(*self._split(out, constants))


@final
class StudentT(_LocationScale):
    """A location and a scale for each target, with tails as heavy as the errors need.

    Args:
        beta: As for `Normal`.
        warp: Model a strongly skewed target on a shifted log scale. Predictions are still in
            the target's own units.
    """

    name = "student_t"
    censors = True

    warp: bool = True

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        return {"floor": floor, "tails": torch.full_like(floor, 1.5, requires_grad=True)}

    def _standard_nll(self, z: Tensor, constants: dict[str, Tensor]) -> Tensor:
        df = _df(constants)[:, None]
        half = 0.5 * df
        power = half + 0.5
        constant = half.lgamma() - power.lgamma() + 0.5 * (math.pi * df).log()
        return torch.addcmul(constant, power, torch.log1p(z.square() / df))

    def _normal_score(self, z: Tensor, constants: dict[str, Tensor]) -> Tensor:
        """Torch has no CDF of t, so this is Wallace's (1959) approximation."""
        df = _df(constants)[:, None]
        ratio = z.square() / df + 1e-6
        return z * (8 * df + 1) / (8 * df + 3) * (ratio.log1p() / ratio).sqrt()

    def _standard_information(self, constants: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        df = _df(constants)[:, None]
        return (df + 1) / (df + 3), 2 * df / (df + 3)

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> NumberDraws:
        return _single_component(*self._split(out, constants), constants, df=_df(constants))


@final
class Mixture(Head):
    """A Gaussian mixture for each target (Bishop, 1994), for targets with several modes.

    The outputs are all locations, then all scales, then all weights.

    Args:
        components: The number of normal distributions.
    """

    name = "mixture"
    censors = True
    tasks = ("regression",)

    components: int = Field(default=3, ge=2)

    def outputs(self, size: int) -> int:
        return 3 * size * self.components

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        return {"floor": floor}

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        loc, scale, log_weight = self._components(out, constants)
        y, noise, sides = _observed(y, constants)
        scale = scale if noise is None else scale.hypot(noise[..., None])
        z = (y[..., None] - loc) / scale
        each = 0.5 * z.square() + scale.log() + _LOG_ROOT_2PI
        if sides is not None:
            each = _censored(each, z, sides[..., None])
        return -(log_weight - each).logsumexp(-1).sum(-1)

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> NumberDraws:
        loc, scale, log_weight = map(to_floats, self._components(out, constants))
        weight = np.exp(log_weight)
        return NumberDraws(
            loc, scale, weight / weight.sum(-1, keepdims=True), edges=_edges(constants)
        )

    def centres(self, out: Tensor, constants: dict[str, Tensor], size: int) -> Tensor:
        loc, _, log_weight = self._components(out, constants)
        if "edges" in constants:
            loc = loc.clamp(*constants["edges"][:, None, ..., None].unbind(2))
        return (loc * log_weight.exp()).sum(-1)

    def _components(self, out: Tensor, constants: dict[str, Tensor]) -> tuple[Tensor, ...]:
        loc, scale, weight = out.unflatten(-1, (3, -1, self.components)).unbind(-3)
        # Components that start in one place are slow to part.
        loc = loc + torch.linspace(-1, 1, self.components, device=out.device)
        return loc, softplus(scale) + constants["floor"][:, None, :, None], weight.log_softmax(-1)


def _df(constants: dict[str, Tensor]) -> Tensor:
    """Above 2, so that the variance is finite, and small enough for float32's lgamma."""
    return 2.05 + constants["tails"].clamp(max=5).exp()


def _observed(
    y: Tensor, constants: dict[str, Tensor]
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Return the targets, their errors, and 1 or -1 for those that stand for all above or below.

    A target on a bound moves to its edge, since a count of 0 stands for all below 0.5.
    """
    noise = sides = None
    if y.shape[-1] > constants["floor"].shape[-1]:
        y, noise, sides = y.split(1, dim=-1)
    if "edges" not in constants:
        return y, noise, sides
    low, high = constants["edges"][:, None].unbind(2)
    beyond = (y >= high).to(y.dtype) - (y <= low).to(y.dtype)
    return y.clamp(low, high), noise, beyond if sides is None else sides.where(sides != 0, beyond)


def _censored(nll: Tensor, z: Tensor, sides: Tensor) -> Tensor:
    """Give a target on a bound the probability of all beyond it (Tobin, 1958)."""
    return torch.where(sides == 0, nll, -log_normal_cdf(-sides * z))


def _edges(constants: dict[str, Tensor]) -> Floats | None:
    return to_floats(constants["edges"][0]) if "edges" in constants else None


def _single_component(
    loc: Tensor, scale: Tensor, constants: dict[str, Tensor], df: Tensor | None = None
) -> NumberDraws:
    weight = np.broadcast_to(1.0, (*loc.shape, 1))
    tails = None if df is None else to_floats(df)
    centre, spread = to_floats(loc)[..., None], to_floats(scale)[..., None]
    return NumberDraws(centre, spread, weight, tails, edges=_edges(constants))
