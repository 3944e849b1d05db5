"""Quantile regression."""

from typing import final

import torch
from pydantic import field_validator
from torch import Tensor
from torch.nn.functional import pad, softplus

from errorbar._errors import InputError
from errorbar.heads.base import Head
from errorbar.prediction import Quantiles

_SOFTPLUS_OF_ONE = 0.5413  # The softplus of this is 1.


@final
class Quantile(Head):
    """Some quantiles of each target, trained by the pinball loss, with no assumed shape.

    The outputs go level by level. That of the level nearest 0.5 is its quantile, and each other
    sets a positive step outwards, so quantiles cannot cross.

    Args:
        levels: At least one on each side of 0.5. Nothing is known beyond the outermost.
    """

    name = "quantile"
    likelihood = False

    levels: tuple[float, ...] = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975)

    @field_validator("levels")
    @classmethod
    def _in_order(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        if not 0 < min(levels, default=0) < 0.5 < max(levels) < 1 or len(set(levels)) < len(levels):
            raise InputError(
                "levels must be distinct, strictly between 0 and 1, and on both sides of 0.5, but "
                f"got {levels}. For a 90% interval and the median, use (0.05, 0.5, 0.95)."
            )
        return tuple(sorted(levels))

    def outputs(self, size: int) -> int:
        return len(self.levels) * size

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the pinball loss: a mean over levels and a sum over targets."""
        levels = out.new_tensor(self.levels)[:, None]
        errors = y.unsqueeze(-2) - self._quantiles(out)
        return torch.maximum(levels * errors, (levels - 1) * errors).mean(-2).sum(-1)

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> Quantiles:
        return Quantiles(self.levels, self._quantiles(out).movedim(-2, 0))

    def centres(self, out: Tensor, constants: dict[str, Tensor], size: int) -> Tensor:
        above = sum(level <= 0.5 for level in self.levels)
        (low, high), values = self.levels[above - 1 : above + 1], self._quantiles(out)
        return values[..., above - 1, :].lerp(values[..., above, :], (0.5 - low) / (high - low))

    def _quantiles(self, out: Tensor) -> Tensor:
        """Return `(..., level, target)`. Outputs of zero give those of a standard normal."""
        raw = out.unflatten(-1, (len(self.levels), -1))
        middle = min(range(len(self.levels)), key=lambda i: abs(self.levels[i] - 0.5))
        normal = torch.special.ndtri(torch.tensor(self.levels, dtype=torch.float64))[:, None]
        others = torch.cat([raw[..., :middle, :], raw[..., middle + 1 :, :]], -2)
        steps = softplus(others + _SOFTPLUS_OF_ONE) * normal.diff(dim=0).to(out)
        below, above = steps[..., :middle, :].flip(-2), steps[..., middle:, :]
        offsets = torch.cat([-below.cumsum(-2).flip(-2), pad(above.cumsum(-2), (0, 0, 1, 0))], -2)
        return raw[..., middle : middle + 1, :] + normal[middle].item() + offsets
