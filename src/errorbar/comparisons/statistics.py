"""The statistics of scores from splits that share rows.

Two folds have most of their training rows in common, so the usual standard error of their mean is
too small. Nadeau and Bengio (2003) replace the variance s²/J of J splits by (1/J + test/train) s².
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar.metrics import Score
from errorbar.metrics.summaries import wilson
from errorbar.metrics.units import Sampling

CONFIDENCE = 0.95


@final
class Contrast(NamedTuple):
    """The first candidate's score less the second's.

    Attributes:
        low, high: Its 95% interval.
        p_value: Of there being no difference.
        wins: The probability that the first does better in one more run, and its 95% interval.
        value: The mean over the runs.
    """

    value: float
    low: float
    high: float
    p_value: float
    wins: Score


@final
@dataclass(frozen=True)
class Design:
    """Which runs there were.

    Attributes:
        split: For each run, the number of its split. Seeds that share one are averaged first.
        overlap: Test rows over training rows.
    """

    split: Array
    overlap: float

    @cached_property
    def is_one_split(self) -> bool:
        """Then seeds are all that varies, and they are independent."""
        return not self.split.any()

    @cached_property
    def size(self) -> int:
        return len(self.split) if self.is_one_split else int(self.split.max()) + 1

    @property
    def share(self) -> float:
        """The variance of the mean, as a share of that of one replicate."""
        return 1 / self.size + self.overlap * (not self.is_one_split)

    def mean(self, values: Floats, tests: int = 1) -> Score:
        """Return the mean with an interval that holds for all of so many `tests` at once."""
        mean, error = self._moments(values)
        if self.size < 2 or not math.isfinite(mean):
            return Score(mean, -math.inf, math.inf) if self.size < 2 else Score(mean, mean, mean)
        margin = error * float(special.stdtrit(self.size - 1, 1 - (1 - CONFIDENCE) / 2 / tests))
        return Score(mean, mean - margin, mean + margin)

    def contrast(self, first: Floats, second: Floats, sign: int, tests: int = 1) -> Contrast:
        """Compare two candidates' runs. `sign` is 1 if higher is better, and else -1."""
        with np.errstate(invalid="ignore"):
            differences = np.where(first == second, 0, first - second)
        mean, error = self._moments(differences)
        t = abs(mean) / error if error > 0 else math.inf if mean else 0.0
        p = 2 * float(special.stdtr(self.size - 1, -t)) if self.size > 1 else 1.0
        # One infinite score shows that a candidate's mean is infinite, but two cannot be ordered.
        if not (math.isfinite(mean) or np.isfinite(first).all() or np.isfinite(second).all()):
            return Contrast(math.nan, -math.inf, math.inf, 1.0, self._wins(sign * differences))
        wins = self._wins(sign * differences)
        return Contrast(*self.mean(differences, tests), min(p * tests, 1.0), wins)

    def _wins(self, gains: Floats) -> Score:
        return wilson(float(np.mean((1 + np.sign(gains)) / 2)), 1 / self.share, Sampling(self.size))

    def _moments(self, values: Floats) -> tuple[float, float]:
        if not self.is_one_split:
            values = np.bincount(self.split, values) / np.bincount(self.split)
        with np.errstate(invalid="ignore"):
            spread = float(values.std(ddof=1)) if self.size > 1 else math.nan
            return float(values.mean()), spread * math.sqrt(self.share)
