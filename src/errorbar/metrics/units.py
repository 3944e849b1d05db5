"""Which values were sampled together, and how sure an interval must be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats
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
    """

    sites: int
    unit: Array | None = None
    confidence: float = 0.95
    rates: Literal["wilson", "normal"] = "wilson"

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
        many = len(self) > 1
        return float(special.stdtrit(len(self) - 1, (1 + self.confidence) / 2)) if many else np.inf

    def of(self, chosen: Array) -> Self:
        """Keep the values that a mask chooses."""
        unit = None if self.unit is None else np.unique(self.unit[chosen], return_inverse=True)[1]
        return replace(self, sites=int(chosen.sum()), unit=unit)

    def standard_error(self, values: Array) -> float:
        """That of the mean of `values`, from the scatter of the units' totals."""
        n, deviations = len(self), values - values.mean(dtype=np.float64)
        totals = deviations if self.unit is None else np.bincount(self.unit, deviations)
        return float(np.sqrt(totals @ totals * n / (n - 1)) / self.sites) if n > 1 else np.inf

    def inflation(self, values: Array) -> float:
        """How much dependence within units widens the standard error; 1 for none."""
        if self.unit is None:
            return 1.0
        alone = Sampling(self.sites).standard_error(values)
        most = np.sqrt(self.sites / len(self))
        together = self.standard_error(values) * self.t / self.z
        return float(np.clip(together / alone, 1, most) if 0 < alone < np.inf else most)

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
