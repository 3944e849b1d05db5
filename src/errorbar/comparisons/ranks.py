"""Candidates' ranks across data sets, and whether they differ (Demšar, 2006)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np
from scipy import stats

from errorbar._arrays import Array, Floats
from errorbar._errors import count, listing
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.statistics import CONFIDENCE
from errorbar.reports.page import spell_p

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


@final
@dataclass(frozen=True, eq=False)
class Ranks:
    """Scores in different units cannot be averaged, but ranks can.

    Attributes:
        labels: The candidates that all `sets` have ranked, by mean rank.
        values: Shape `(set, candidate)`.
        notes: What was left out.
    """

    sets: list[str]
    labels: list[str]
    values: Floats
    notes: list[str]

    @classmethod
    def of(cls, standings: Sequence[Standings]) -> Self:
        # One set on which everything failed must not cost the others their ranks.
        used = [one for one in standings if one.ranked]
        every = dict.fromkeys(label for one in used for label in one.candidates)
        shared = set(every).intersection(*(one.ranked for one in used))
        labels, notes = [label for label in every if label in shared], []
        if empty := [one.dataset.name for one in standings if not one.ranked]:
            notes.append(f"Left out, as nothing was ranked there: {listing(empty)}.")
        if missing := [label for label in every if label not in shared]:
            notes.append(f"Left out, as not ranked on every data set: {listing(missing)}.")
        names = [one.dataset.name for one in used]
        if len(used) < 2 or len(labels) < 2:
            return cls(names, [], np.empty((len(used), 0)), notes)
        losses = [-one.sign * one.table[one.score].loc[labels].to_numpy() for one in used]
        values = ranks_of(np.array(losses))
        order = np.argsort(values.mean(0), kind="stable")
        return cls(names, [labels[i] for i in order], values[:, order], notes)

    @cached_property
    def means(self) -> Floats:
        return self.values.mean(0)

    @cached_property
    def test(self) -> Friedman | None:
        return friedman(self.values)

    @property
    def reach(self) -> float | None:
        """The critical difference, which counts only once Friedman's test has rejected."""
        return self.test.critical_difference if self.test and self.test.rejects else None

    @property
    def tied(self) -> Array:
        """Which are not shown to differ from the first."""
        return self.means - self.means[0] < (self.reach or np.inf)

    def verdict(self) -> list[str]:
        """Return a headline, and sentences that say how sure it is."""
        if not self.labels:
            need = "That needs two candidates that are both ranked on two or more data sets."
            return ["There are no ranks across data sets", need]
        best, test = self.labels[0], self.test
        lead = "shares" if self.means[0] == self.means[1] else "has"
        headline = (
            f"{best} {lead} the best mean rank over {count(len(self.sets), 'data set')}, "
            f"{self.means[0]:.2f} of {len(self.labels):,}"
        )
        if test is None:
            return [
                headline,
                f"That may be chance. A test of ranks needs at least {FEWEST_SETS} data "
                f"sets and {FEWEST_CANDIDATES} candidates.",
            ]
        result = f"χ² = {test.statistic:.2f}, p {spell_p(test.p_value, '= ')}"
        if not test.rejects:
            return [
                headline,
                f"That may be chance. Friedman's test finds no difference ({result}).",
            ]
        tied = self.labels[1 : self.tied.sum()]
        return [
            headline,
            f"Friedman's test finds that the candidates differ ({result}). Two do if their mean "
            f"ranks are {test.critical_difference:.2f} apart, Nemenyi's critical difference.",
            f"These data sets cannot tell the leader apart from {listing(tied, most=8)}."
            if tied
            else f"{best} is clearly better than all the others.",
        ]
