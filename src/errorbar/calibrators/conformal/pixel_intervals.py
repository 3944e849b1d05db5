"""Intervals for pixels that miss a bounded share of an image."""

from dataclasses import dataclass
from typing import final

import numpy as np
from pydantic import Field, NonNegativeFloat

from errorbar._arrays import Array, Floats
from errorbar.calibrators.base import CALIBRATORS, Given, State
from errorbar.calibrators.conformal.curves import RiskCurve
from errorbar.calibrators.conformal.per_image import PerImage
from errorbar.calibrators.conformal.predictions import ConformalIntervals
from errorbar.calibrators.conformal.ranks import FEW_ULPS
from errorbar.metrics.pixels.images import Image
from errorbar.prediction import Continuous, Point, UnanswerableError
from errorbar.prediction.bands import reach, stretches
from errorbar.prediction.sites import Sites

_CLAIM = (
    "The share of {one}'s {site}s that lie outside their intervals is at most 1 - level, on "
    "average over {example}s."
)
_REMEDY = (
    "too many true values lie on a side where the predicted interval has no length. Give floor=."
)


@CALIBRATORS.register
@final
class PixelIntervals(PerImage):
    """Give each pixel `[m - t * l, m + t * h]`, with one calibrated t (Angelopoulos et al., 2022).

    Here m is the median, or the mean of `Samples`, and l and h reach from it to the ends of the
    predicted interval. A `Point` gets the same width everywhere. It is what the name "conformal"
    gives for pixels of numbers.

    Args:
        start: The level of that interval. By default 0.9, or the outermost of some `Quantiles`.
            The result is valid at every level.
        floor: Added to l and h, so that neither is 0. Counts get another 0.5.
    """

    name = "pixel_intervals"
    kinds = ("pixel numbers",)

    start: float | None = Field(default=None, gt=0, lt=1)
    floor: NonNegativeFloat = 0.0

    def pixel_scores(self, image: Image) -> dict[str, Array]:
        return {"intervals": np.concatenate([self.scores(*block) for block in image.blocks()])}

    def scores(self, p: Continuous, y: Floats) -> Floats:
        """Return the least t at which each interval holds `y`."""
        return stretches(y, *self.reach(p))

    def reach(self, p: Continuous) -> tuple[Floats, Floats, Floats]:
        """Return m, l and h for a 1-D prediction."""
        centre, below, above = reach(p, self.start)
        floor = 0 if isinstance(p, Point) else self.floor
        return centre, below + floor, above + floor

    def rule(self, state: State, group: int, given: Given, sites: Sites) -> object:
        curve = self.curve(state, "intervals", group, given, f"{sites.example}s")
        return _Rule(
            self, curve, self.promise(_CLAIM.format(**sites._asdict()), given, sites.example)
        )

    def apply(self, state: State, p: Continuous, given: Given) -> Continuous:
        if len(p):  # Fail now if this kind of prediction will not do.
            self.reach(p[(0,) * len(p.shape)])
        return ConformalIntervals.of_pixels(p, self.rules(state, p, given))

    def parameters(self, state: State) -> dict[str, float]:
        return {}


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    method: PixelIntervals
    curve: RiskCurve
    guarantee: str

    @property
    def examples(self) -> float:
        return self.curve.images

    def interval(self, p: ConformalIntervals, level: float) -> Floats:
        t = self.curve.threshold(level, "The intervals are infinite", _REMEDY)
        if t == np.inf:
            return np.broadcast_to([[-t], [t]], (2, len(p)))
        centre, below, above = self.method.reach(p._unconformal)
        # m + (y - m) can fall short of y, which would shut out many tied values.
        lengths = t * np.stack([below, above])
        return centre + np.array([[-1], [1]]) * (lengths + FEW_ULPS * (np.abs(centre) + lengths))

    def level_to_hold(self, p: ConformalIntervals, y: Floats) -> Floats:
        if self.method.confidence is not None:
            raise UnanswerableError("With confidence=, intervals cover more than their level.")
        return self.curve.level_to_hold(self.method.scores(p._unconformal, y))
