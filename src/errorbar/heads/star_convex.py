"""The head for objects that may touch."""

from typing import final

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from errorbar.heads.base import Head, to_floats
from errorbar.prediction import Normal

_UNIT = 8.0  # Pixels. Rays start at this length, and an output of 1 adds as much.
_RAY_WEIGHT = 0.2  # As in StarDist.


@final
class StarConvex(Head):
    """An object probability and a polygon for each pixel, as in StarDist (Schmidt et al., 2018).

    The probability's target is the pixel's distance from its object's edge, as a share of the
    largest there. The loss is its cross-entropy, and the rays' absolute error weighted by it.
    Bayesian methods take that loss for a likelihood.

    Args:
        rays: The corners of a polygon, a multiple of 4. A network has one more output than this.
        prob_thresh, nms_thresh: As for `eb.instances.cluster_radial`.
    """

    name = "star_convex"
    tasks = ("instances",)

    rays: int = Field(default=32, ge=4, le=256, multiple_of=4)
    prob_thresh: float = Field(default=0.4, gt=0, lt=1)
    nms_thresh: float = Field(default=0.2, gt=0, lt=1)

    def outputs(self, size: int) -> int:
        return 1 + self.rays

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        (logit, rays), (prob, true) = (part.split([1, self.rays], -1) for part in (out, y))
        error = _UNIT * (rays - (true / _UNIT - 1)).abs().mean(-1, keepdim=True)
        entropy = binary_cross_entropy_with_logits(logit, prob, reduction="none")
        return (entropy + _RAY_WEIGHT * prob * error)[..., 0]

    def law(self, out: Tensor, constants: dict[str, Tensor]) -> Normal:
        """Return a rough distribution of the maps, by which methods compare their own settings."""
        prob, rays = polygon_maps(out)
        # Nothing trains the rays of the background.
        mean = torch.cat([prob[:, None], rays * (10 * prob[:, None]).clamp(max=1)], 1)
        return Normal(to_floats(mean), [[0.1, *[_UNIT] * self.rays]])


def polygon_maps(out: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities, and the rays in pixels, of outputs on the last axis."""
    return out[..., 0].sigmoid(), _UNIT * (1 + out[..., 1:])
