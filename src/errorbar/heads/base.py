"""What every head provides."""

from abc import abstractmethod
from functools import cache
from typing import ClassVar, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from errorbar._arrays import Floats
from errorbar._errors import InputError, count
from errorbar._settings import Named, Registry
from errorbar.prediction import Continuous, side_by_side
from errorbar.prediction.draws import DistributionDraws, Draws

HEADS: Registry["Head"] = Registry("head")
Known = Tensor | None
"""A mask `(member, example)` of the examples that have targets. None stands for all."""


class Head(Named):
    """What one network outputs, and the loss that trains it.

    In the methods below, `out` is `(member, example, output)`. `constants` is `(member, ...)`
    and holds what a member learns that does not depend on the input. `y` is `(member, example,
    target)` in standard units, or `(member, example)` class numbers.

    A head for numbers needs only a `name`, `outputs`, `nll` and `law`.

    Attributes:
        likelihood: Whether `nll` is minus the log of a distribution of the target given the
            outputs, so that Bayes' rule applies to it.
        counts: Whether the targets are counts. They are then checked, and not standardised.
        pixels: Whether it also serves for each pixel of an image.
        censors: Whether it heeds the constant "edges", `(member, 2, target)`, which targets with
            bounds have: a target at or beyond an edge stands for all values beyond it. Such
            a head also takes one inexact target as three columns of `y`: its value, the standard
            deviation of its error, and 1 or -1 if the truth is only known to be above or below.
    """

    registry = HEADS

    tasks: ClassVar[tuple[str, ...]] = ("regression",)
    likelihood: ClassVar[bool] = True
    counts: ClassVar[bool] = False
    pixels: ClassVar[bool] = True
    censors: ClassVar[bool] = False

    def for_task(self, task: str) -> Self:
        """Return the head to train and to save, once it is known which of `tasks` is meant."""
        return self

    @abstractmethod
    def outputs(self, size: int) -> int:
        """Return the outputs that a network needs for `size` targets or classes."""

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        """Return one member's starting constants. Those that require gradients are trained.

        Args:
            floor: The smallest scale that each target can support.
        """
        return {}

    def start(self, y: Tensor, unit: Tensor) -> dict[str, Tensor]:
        """Return the starting constants that depend on the targets `y`, `(example, ...)`.

        Args:
            unit: The size of one standard unit of each numeric target, in the user's units.
        """
        return {}

    @abstractmethod
    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the negative log likelihood of each example, shaped `(member, example)`."""

    def loss(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, known: Known = None
    ) -> Tensor:
        """Return the training loss: a mean over the `known` examples and a sum over members."""
        return mean_loss(self.nll(out, constants, y), known)

    def calibrated_nll(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, share: Tensor
    ) -> Tensor:
        """Return each member's mean loss, forgiving what calibration would fix.

        Args:
            share: The weight of each example, `(member, example)`; each row sums to one.
        """
        return (self.nll(out, constants, y) * share).sum(1)

    def settle(self, out: Tensor, y: Tensor, share: Tensor) -> dict[str, Tensor]:
        """Return the constants that come from held-out examples once training has ended."""
        return {}

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> Continuous:
        """Return one member's distribution for the targets in standard units, `(example, target)`.

        Here `out` and `constants` have no axis of members, and are float64 on the CPU.
        """
        raise InputError(
            f"{type(self).__name__} needs a method law(self, out, constants) that returns a "
            "prediction, such as eb.Normal(mean, std)."
        )

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> Draws:
        """Return each member's distribution for the targets."""
        if broken := int((~out.isfinite()).any(2).any(0).sum()):
            raise InputError(
                f"The network gave NaN or infinity for {count(broken, 'example')}. "
                "Check that x is in the same units as in training."
            )
        constants = {name: value.detach().cpu().double() for name, value in constants.items()}
        laws = (
            self.law(own, {name: value[member] for name, value in constants.items()})
            for member, own in enumerate(out.detach().cpu().double())
        )
        return DistributionDraws(tuple(_checked(law, self, out.shape[1]) for law in laws))

    def centres(self, out: Tensor, constants: dict[str, Tensor], size: int) -> Tensor:
        """Return the means of `size` targets, or the logits, for `to_torch`: the first outputs."""
        return out[..., :size]

    def information(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the Fisher information of the outputs, `(member, example, output, output)`.

        A head with no closed form for it has the empirical one, which is taken at `y`.
        """
        with torch.enable_grad():
            out = out.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.nll(out, constants, y).sum(), out)
        return slope[..., :, None] * slope[..., None, :]

    def marginal(self, mean: Tensor, spread: Tensor, constants: dict[str, Tensor]) -> Draws:
        """Return the distribution of the targets when one member's outputs are normal.

        Unless the head has a closed form, fixed points stand in for that normal distribution.

        Args:
            mean: Shape `(example, output)`.
            spread: Standard deviations of that shape, or `(example, output, output)` covariances.
        """
        points = normal_points(mean.shape[-1]).to(mean)
        if spread.ndim == mean.ndim:
            out = mean + spread * points[:, None]
        else:
            out = mean + torch.einsum("nij,sj->sni", _root(spread).to(mean), points)
        return self.draws(out, {k: v.expand(len(out), *v.shape[1:]) for k, v in constants.items()})


def mean_loss(losses: Tensor, known: Known, weight: Tensor | None = None) -> Tensor:
    """Average `(member, example, ...)` over the known examples, and sum over the other axes."""
    if known is not None:
        known = known.view(*known.shape, *[1] * (losses.ndim - 2))
        losses, weight = losses.where(known, 0), known if weight is None else known * weight
        return (losses * (weight / weight.sum(1, keepdim=True).clamp(min=1e-30))).sum()
    if weight is None:
        return losses.sum() / losses.shape[1]
    return (losses * (weight / weight.sum(1, keepdim=True))).sum()


def _checked(law: object, head: Head, examples: int) -> Continuous:
    """Check what a user's `law` returned, and give it an axis of targets."""
    owner = type(head).__name__
    if not isinstance(law, Continuous) or len(law) != examples or len(law.shape) > 2:
        raise InputError(
            f"{owner}.law must return a prediction of numbers with shape (examples, targets), "
            f"such as eb.Normal(mean, std), but gave {law!r:.80} for {count(examples, 'example')}."
        )
    if law._counts and not head.counts:
        raise InputError(f"{owner}.law gives counts, so set counts = True in that class.")
    return law if len(law.shape) == 2 else side_by_side([law])


@cache
def normal_points(size: int, number: int = 64) -> Tensor:
    """Return `(number, size)` points with the mean and variance of a standard normal distribution.

    They come in opposite pairs, and each coordinate takes every quantile once.
    """
    half = special.ndtri(0.5 + (np.arange(number // 2) + 0.5) / number)
    rng = np.random.RandomState(0)  # NumPy promises never to change this generator's stream.
    columns = [rng.permutation(half) * rng.choice([-1, 1], len(half)) for _ in range(size)]
    points = np.stack(columns, axis=1) / np.sqrt(np.mean(half**2))
    if 2 * size <= len(half):  # There is room to take out their chance correlations too.
        values, vectors = np.linalg.eigh(points.T @ points / len(half))
        points = points @ (vectors / np.sqrt(values)) @ vectors.T
    with torch.inference_mode(False):
        return torch.from_numpy(np.concatenate([points, -points])).float()


def _root(covariance: Tensor) -> Tensor:
    """Return a Cholesky factor, which exists for a singular matrix too after a tiny ridge."""
    covariance = covariance.cpu().double()
    ridge = 1e-6 * covariance.diagonal(dim1=-2, dim2=-1) + 1e-30
    return torch.linalg.cholesky_ex(covariance + ridge.diag_embed()).L


def standard_deviations(spread: Tensor) -> Tensor:
    """Return `(example, output)` from the `spread` that `Head.marginal` takes."""
    return spread if spread.ndim == 2 else spread.diagonal(dim1=-2, dim2=-1).clamp(min=0).sqrt()


def precise(tensor: Tensor) -> Tensor:
    """Return it in float64: on its own device, or on the CPU for Apple's GPUs, which have none."""
    return (tensor.cpu() if tensor.device.type == "mps" else tensor).double()


def log_normal_cdf(z: Tensor) -> Tensor:
    """Do what `torch.special.log_ndtr` does, which Apple's GPUs lack."""
    # The tail is exp(-z^2 / 2) / -z far out, where the CDF underflows.
    near, far = z.clamp(min=-8), z.clamp(max=-8)
    return (0.5 * (near * -(0.5**0.5)).erfc()).log() - (
        0.5 * (far.square() - 64) + (far / -8).log()
    )


def to_floats(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().to(torch.float64, memory_format=torch.contiguous_format).numpy()
