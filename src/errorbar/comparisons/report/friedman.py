"""Whether ranks on several data sets differ by more than chance (Demšar, 2006)."""

import math
from typing import NamedTuple, final

import numpy as np
from scipy import stats

from errorbar._arrays import Floats
from errorbar.comparisons.statistics import CONFIDENCE

# Both tests take mean ranks to be normal. From these sizes up, that calls equal candidates
# different in at most about 5% of studies.
FEWEST_SETS, FEWEST_CANDIDATES = 5, 3


@final
class Friedman(NamedTuple):
    """A test of all candidates being alike.

    Attributes:
        critical_difference: Nemenyi's. If the test rejects, mean ranks this far apart differ.
    """

    statistic: float
    p_value: float
    critical_difference: float

    @property
    def rejects(self) -> bool:
        return self.p_value < 1 - CONFIDENCE


def ranks_of(losses: Floats) -> Floats:
    """Rank each row of `(set, candidate)` from 1, lowest first. Ties share their mean rank."""
    mantissa, exponent = np.frexp(np.where(np.isnan(losses), np.inf, losses))
    # Rounding in the means must not break a tie, whatever the units.
    return stats.rankdata(np.ldexp(mantissa.round(12), exponent), axis=1)


def friedman(ranks: Floats) -> Friedman | None:
    """Test ranks of shape `(set, candidate)`, or return None if they are too few."""
    sets, candidates = ranks.shape
    if sets < FEWEST_SETS or candidates < FEWEST_CANDIDATES:
        return None
    centred = ranks - (candidates + 1) / 2
    # To divide by the spread that the ranks do have is the usual correction for ties.
    spread = float(np.sum(centred**2)) / (candidates - 1)
    statistic = float(np.sum(centred.sum(0) ** 2)) / spread if spread else 0.0
    p_value = float(stats.chi2.sf(statistic, candidates - 1))
    return Friedman(statistic, p_value, critical_difference(sets, candidates))


def critical_difference(sets: int, candidates: int) -> float:
    """Return the gap in mean rank that no pair of equal candidates reaches in 95% of studies."""
    q = float(stats.studentized_range.ppf(CONFIDENCE, candidates, math.inf)) / math.sqrt(2)
    return q * math.sqrt(candidates * (candidates + 1) / (6 * sets))
