"""What every head provides."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from errorbar._arrays import Floats
from errorbar._settings import Named, Registry
from errorbar.calibration.draws import Draws


class Head(Named):
    """What one network outputs, and the loss that trains it.

    In the methods below, `out` is `(member, example, output)`. `constants` is `(member, ...)`
    and holds what a member learns that does not depend on the input. `y` is `(member, example,
    target)` in standard units, or `(member, example)` class numbers.
    """

    tasks: ClassVar[tuple[str, ...]]

    @abstractmethod
    def outputs(self, size: int) -> int:
        """Return the outputs that a network needs for `size` targets or classes."""

    def constants(self, floor: Tensor) -> dict[str, Tensor]:
        """Return one member's starting constants. Those that require gradients are trained.

        Args:
            floor: The smallest scale that each target can support.
        """
        return {}

    @abstractmethod
    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the negative log likelihood of each example, shaped `(member, example)`."""

    def loss(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the training loss: a mean over examples and a sum over members."""
        return self.nll(out, constants, y).sum() / y.shape[1]

    def calibrated_nll(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, share: Tensor
    ) -> Tensor:
        """Return each member's mean loss, forgiving what calibration would mend.

        Args:
            share: The weight of each example, `(member, example)`; each row sums to one.
        """
        return (self.nll(out, constants, y) * share).sum(1)

    def settle(self, out: Tensor, y: Tensor, share: Tensor) -> dict[str, Tensor]:
        """Return the constants that come from held-out examples once training has ended."""
        return {}

    @abstractmethod
    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> Draws:
        """Return each member's law for the targets."""


HEADS: Registry[Head] = Registry("head")


def to_floats(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().to(torch.float64, memory_format=torch.contiguous_format).numpy()
