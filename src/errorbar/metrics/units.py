"""Which values were sampled together, and how sure an interval must be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, effective_size
from errorbar._caching import cached_property

RESAMPLES = 200
# A bootstrap of more units than hold this many values runs on a subsample, and is scaled.
_MOST_RESAMPLED = 2000
_FEWEST_RESAMPLED = 200


@final
@dataclass(frozen=True)
class Sampling:
    """How the values of a test set came about.

    Attributes:
        sites: The number of values.
        unit: For each value, the number of its independent unit; None if each is its own.
        rates: The interval for a proportion.
        weight: How much each value counts, above 0; None if all count equally.
    """

    sites: int
    unit: Array | None = None
    confidence: float = 0.95
    rates: Literal["wilson", "normal"] = "wilson"
    weight: Floats | None = None

    @cached_property
    def weights(self) -> Floats:
        """With a mean of 1."""
        if self.weight is None:
            return np.broadcast_to(1.0, self.sites)
        scaled = self.weight / self.weight.max()
        return scaled / scaled.mean()

    @cached_property
    def effective_units(self) -> float:
        return len(self) if self.weight is None else effective_size(self._by_unit(self.weights))

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.unit is None else np.bincount(self.unit, values).astype(np.float64)

    def mean(self, values: Array) -> float:
        if self.weight is None:
            return float(values.mean(dtype=np.float64))
        return float(np.sum(self.weights * values) / self.weights.sum())

    @cached_property
    def sizes(self) -> Array:
        return np.broadcast_to(1, self.sites) if self.unit is None else np.bincount(self.unit)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def z(self) -> float:
        return float(special.ndtri((1 + self.confidence) / 2))

    @property
    def t(self) -> float:
        """Student's multiple of a standard error; infinite if there is only one unit."""
        freedom = max(self.effective_units - 1, 1)
        many = len(self) > 1
        return float(special.stdtrit(freedom, (1 + self.confidence) / 2)) if many else np.inf

    def of(self, chosen: Array) -> Self:
        """Keep the values that a mask chooses."""
        unit = None if self.unit is None else np.unique(self.unit[chosen], return_inverse=True)[1]
        weight = None if self.weight is None else self.weight[chosen]
        return replace(self, sites=int(chosen.sum()), unit=unit, weight=weight)

    def standard_error(self, values: Array) -> float:
        """That of the mean of `values`, from the scatter of the units' totals."""
        n, deviations = len(self), values - np.float64(self.mean(values))
        if self.weight is None:
            totals = self._by_unit(deviations)
        else:  # A heavy unit pulls the mean to itself, so each is measured from the others' mean.
            others = np.maximum(1 - self._by_unit(self.weights) / self.sites, 1e-12)
            totals = self._by_unit(self.weights * deviations) * (1 - 1 / n) / others
        return float(np.sqrt(totals @ totals * n / (n - 1)) / self.sites) if n > 1 else np.inf

    def inflation(self, values: Array) -> float:
        """How much weights, and dependence within units, widen the standard error; 1 for none."""
        if self.unit is None and self.weight is None:
            return 1.0
        variance = self.mean((values - np.float64(self.mean(values))) ** 2)
        most = np.sqrt(self.sites / self.effective_units)
        if not variance or len(self) < 2:
            return float(most)
        ratio = self.standard_error(values) * self.t / self.z / np.sqrt(variance / (self.sites - 1))
        if self.weight is None:
            return float(np.clip(ratio, 1, most))
        # Errors may gather in the heavy values, so the ratio has no upper limit.
        return float(max(ratio, np.sqrt(self.sites / effective_size(self.weight))))

    @property
    def _resampled(self) -> int:
        return min(len(self), max(_FEWEST_RESAMPLED, _MOST_RESAMPLED * len(self) // self.sites))

    @property
    def resample_factor(self) -> float:
        """What turns the spread of a statistic over the resamples into its standard error."""
        return float(np.sqrt(self._resampled / max(len(self) - 1, 1)))

    @cached_property
    def resample_counts(self) -> Floats:
        """How often each value is in each of `resamples`: shape `(value, resample)`."""
        counts = _counts(len(self), self._resampled)
        return counts if self.unit is None else counts[self.unit]

    def resamples(self) -> Iterator[Array]:
        """Yield bootstrap samples of positions."""
        rng, n, size = np.random.default_rng(0), len(self), self._resampled
        order = None if self.unit is None else np.argsort(self.unit, kind="stable")
        starts: Floats | None = None if order is None else np.cumsum(self.sizes) - self.sizes

        def draw() -> Array:
            units = rng.integers(n, size=size)
            if order is None or starts is None:
                return units
            lengths = self.sizes[units]
            shifts = np.repeat(starts[units] - (np.cumsum(lengths) - lengths), lengths)
            return order[shifts + np.arange(len(shifts))]

        return (draw() for _ in range(RESAMPLES))


@lru_cache(maxsize=1)  # For the many targets, or groups of one size, that follow each other.
def _counts(n: int, size: int) -> Floats:
    drawn = np.random.default_rng(0).integers(n, size=(RESAMPLES, size))
    cells = drawn * RESAMPLES + np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=n * RESAMPLES).reshape(n, -1).astype(np.float64)
