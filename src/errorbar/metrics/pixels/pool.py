"""The totals of many images, and error bars from leaving out each in turn (the jackknife)."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, final

import numpy as np

from errorbar._arrays import Array, Floats, factorise
from errorbar._caching import cached_property
from errorbar.metrics.pixels.sketches import Products, Ranked
from errorbar.metrics.pixels.totals import Totals
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import UndefinedError, wilson
from errorbar.metrics.units import Sampling
from errorbar.prediction import UnanswerableError
from errorbar.prediction.sites import Sites


@final
@dataclass(frozen=True)
class Pool:
    """Images that have known pixels. Each is an independent unit, unless it names one.

    Attributes:
        classes: The position and label of each class that can be true.
    """

    images: Sequence[Totals]
    classes: dict[int, Any]
    sites: Sites
    confidence: float = 0.95
    rates: Literal["wilson", "normal"] = "wilson"

    @cached_property
    def unit(self) -> Array:
        named = "units" in self.images[0].labels
        return self._codes("units")[0] if named else np.arange(len(self.images))

    @cached_property
    def sizes(self) -> Floats:
        return self.sums("pixels")

    def __len__(self) -> int:
        return len(self.sizes)

    def groups(self) -> Iterator[tuple[Any, Self]]:
        if "groups" in self.images[0].labels:
            codes, found = self._codes("groups")
            for code, label in enumerate(found):
                chosen = np.flatnonzero(codes == code).tolist()
                yield label, replace(self, images=[self.images[i] for i in chosen])

    def _codes(self, name: str) -> tuple[Array, list[Any]]:
        return factorise([image.labels[name] for image in self.images], name, len(self.images))

    def each(self, name: str) -> list[Any]:
        """Return each image's value, or raise if a prediction lacked it."""
        for image in self.images:
            if name in image.absent:
                raise UnanswerableError(image.absent[name])
        return [image.values[name] for image in self.images]

    def has(self, name: str) -> bool:
        return all(name in image.values for image in self.images)

    def by_unit(self, values: Any) -> Floats:
        """Add up the images' values within each unit."""
        values = np.asarray(values, dtype=np.float64)
        result = np.zeros((self.unit.max() + 1, *values.shape[1:]))
        np.add.at(result, self.unit, values)
        return result

    def sums(self, name: str) -> Floats:
        """Return shape `(units, ...)`."""
        each = self.each(name)
        return self.by_unit(Products.aligned(each) if isinstance(each[0], Products) else each)

    def ranked(self, name: str) -> tuple[Ranked, Ranked]:
        first, second = zip(*self.each(name), strict=True)
        return Ranked(first, self.unit), Ranked(second, self.unit)

    def sampling(self, units: int | None = None) -> Sampling:
        return Sampling(units or len(self), confidence=self.confidence, rates=self.rates)

    def margins(self, without: Floats, units: int | None = None) -> tuple[float, float]:
        """Return how far an interval reaches down and up, given the score without each unit.

        A few bad images make most scores skewed, and Student's interval then falls short on
        their side. There Hall's (1992) transformation widens it, to at most twice its reach.
        """
        n, t = len(without), self.sampling(units).t
        if n < 2 or math.isinf(t) or not np.isfinite(without).all():
            return math.inf, math.inf
        pulls, spread = without.mean() - without, without.std()
        if spread <= 1e-14 * np.abs(without).max():
            return 0.0, 0.0
        a, ends = np.mean((pulls / spread) ** 3) / (3 * math.sqrt(n)), np.array([t, -t])
        if abs(a) > 1e-6:
            ends = (np.cbrt(1 + 3 * a * (ends - a / 2)) - 1) / a
        below, above = math.sqrt(n - 1) * spread * np.clip(ends * [1, -1], t, 2 * t)
        return float(below), float(above)

    def share(self, value: float, without: Floats, units: int, most: float) -> Score:
        """Wilson's interval, for as many independent trials as would be this precise.

        Args:
            most: The number of trials if all were independent.
        """
        sampling, variance = self.sampling(units), value * (1 - value)
        if variance <= 0:  # With no scatter to go by, each unit counts as one trial.
            return wilson(value, units, sampling)
        margins = self.margins(without, units)
        if math.isinf(margins[0]):
            return Score(value, 0.0, 1.0)
        below, above = (max((m / sampling.z) ** 2 / variance, 1 / most) for m in margins)
        return Score(
            value, wilson(value, 1 / below, sampling).low, wilson(value, 1 / above, sampling).high
        )

    def ratio(self, hits: Floats, trials: Floats, most: float | None = None) -> Score:
        """A proportion, from each unit's counts. A unit with no trials says nothing about it."""
        hits, trials = hits[trials > 0], trials[trials > 0]
        if not len(trials):
            raise UndefinedError(f"No {self.sites.example} has any foreground.")
        return self.share(*jackknife(np.divide, hits, trials), len(trials), most or trials.sum())


def jackknife(statistic: Callable[..., Any], *sums: Floats) -> tuple[float, Floats]:
    """Return a statistic of the units' grand totals, and its value without each unit.

    Args:
        statistic: It must also work along a first axis, and may give NaN where it has no value.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*(each.sum(0) for each in sums))
        return float(value), statistic(*(each.sum(0) - each for each in sums))
