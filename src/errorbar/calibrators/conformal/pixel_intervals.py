"""Intervals for pixels that miss a bounded share of an image."""

from dataclasses import dataclass
from typing import final

import numpy as np
from pydantic import Field, NonNegativeFloat

from errorbar._arrays import Array, Floats, refuse
from errorbar.calibrators.base import CALIBRATORS, Given, State
from errorbar.calibrators.conformal.curves import RiskCurve
from errorbar.calibrators.conformal.per_image import PerImage
from errorbar.calibrators.conformal.predictions import ConformalIntervals
from errorbar.calibrators.conformal.ranks import FEW_ULPS
from errorbar.metrics.pixels.images import Image
from errorbar.prediction import Continuous, Point, Quantiles, Samples, UnanswerableError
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
        centre, below, above = self.reach(p)
        with np.errstate(divide="ignore", over="ignore"):
            return np.abs(y - centre) / np.where(y < centre, below, np.where(y > centre, above, 1))

    def reach(self, p: Continuous) -> tuple[Floats, Floats, Floats]:
        """Return m, l and h for a 1-D prediction."""
        if isinstance(p, Point):
            return p.mean, np.ones(p.shape), np.ones(p.shape)
        p._require("interval")
        tail = (1 - (self.start or 0.9)) / 2
        ends = p._levels if self.start is None and isinstance(p, Quantiles) else [tail, 1 - tail]
        lower, centre, upper = found = p.quantile([ends[0], 0.5, ends[-1]])
        refuse(np.isinf(found), "The prediction", "infinite quantile", "It needs finite ones.")
        # The median of a few draws is often one of the ends.
        centre = p.mean if isinstance(p, Samples) else centre
        floor = self.floor + 0.5 * p._counts
        return centre, np.abs(centre - lower) + floor, np.abs(upper - centre) + floor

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
