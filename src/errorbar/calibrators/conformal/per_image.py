"""What the methods that control a risk for each image share."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic import Field

from errorbar._arrays import Array
from errorbar.calibrators.base import CalibrationMethod, Given, State
from errorbar.calibrators.conformal.curves import Misses, RiskCurve
from errorbar.metrics.pixels.images import Image
from errorbar.prediction.sites import Sites


class PerImage(CalibrationMethod):
    """A score for each pixel, and a threshold that few of an image's pixels exceed.

    Args:
        confidence: Hold the risk with this probability over calibration sets, by the
            Hoeffding-Bentkus bound (Bates et al., 2021). By default it holds on average over
            them (Angelopoulos et al., 2024).
    """

    takes = ("groups",)
    promises = True

    confidence: float | None = Field(default=None, gt=0, lt=1)

    @abstractmethod
    def pixel_scores(self, image: Image) -> dict[str, Array]:
        """Return, for each risk, the scores of the pixels that could be missed."""

    @abstractmethod
    def rule(self, state: State, group: int, given: Given, sites: Sites) -> object: ...

    def fit(self, p: Iterable[Image], y: Array, given: Given) -> State:
        """Learn from whole images, which bring their own truth and the number of their group."""
        curves = defaultdict[str, Misses](Misses)
        for image in p:
            for name, scores in self.pixel_scores(image).items():
                curves[f"{image.labels.get('groups', 0)}.{name}."].add(scores)
        return {k: v for prefix, curve in curves.items() for k, v in curve.save(prefix).items()}

    def curve(self, state: State, name: str, group: int, given: Given, noun: str) -> RiskCurve:
        where = f" in the group {given.labels[group]}" if given.labels else ""
        prefix = f"{group}.{name}."
        if prefix + "images" not in state:  # A group that calibration lacked.
            state = Misses().save(prefix)
        thresholds, losses, images = (state[prefix + x] for x in ("thresholds", "losses", "images"))
        return RiskCurve(thresholds, losses, int(images), self.confidence, noun, where)

    def rules(self, state: State, p: Any, given: Given) -> Array:
        """Return the rule of each image's group at each of its pixels, at no cost in memory."""
        groups, position = np.unique(given.group, return_inverse=True)
        rules = np.empty(len(groups), dtype=object)
        rules[:] = [self.rule(state, group, given, p._sites) for group in groups.tolist()]
        rules = rules if len(rules) == 1 else rules[position]
        return np.broadcast_to(rules.reshape(-1, *[1] * (len(p.shape) - 1)), p.shape)

    def promise(self, claim: str, given: Given, noun: str) -> str:
        over = "on average over calibration sets"
        if self.confidence is not None:
            over = f"for {100 * self.confidence:g}% of calibration sets"
        within = " within each group" * bool(given.labels)
        condition = "exchangeable with" if self.confidence is None else "drawn independently like"
        return (
            f"{claim} That holds{within} {over}, if new {noun}s are {condition} those of "
            f"calibration. A single {noun}, or a part of one, may miss more."
        )
