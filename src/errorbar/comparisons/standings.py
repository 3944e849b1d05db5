"""From the outcomes of one data set's trials to its ranking."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Floats
from errorbar._errors import InputError, count, listing, suggest
from errorbar.comparisons.candidates import Candidate
from errorbar.comparisons.criteria import HIGHER_IS_BETTER, Criterion, within_range
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.splits import Run, is_fixed
from errorbar.comparisons.statistics import CONFIDENCE, Contrast, Design
from errorbar.comparisons.trials import COSTS
from errorbar.jobs.execute import Outcome

_MOST_NAMES = 8
_SAME_SECONDS = 0.05  # Costs that are closer count as equal: no calibrator, then the score, wins.
_RANKING_COLUMNS = ("low", "high", "difference", "difference_low", "difference_high", "p_value")


@final
@dataclass(frozen=True, eq=False)
class Standings:
    """Candidates are ranked only on the runs that all of them have finished."""

    dataset: Dataset
    criterion: Criterion
    outcomes: Sequence[Outcome]

    @cached_property
    def candidates(self) -> dict[str, Candidate]:
        return {one.job.candidate.label: one.job.candidate for one in self.outcomes}

    @cached_property
    def _results(self) -> dict[str, dict[Run, dict[str, Any]]]:
        found: dict[str, dict[Run, dict[str, Any]]] = {label: {} for label in self.candidates}
        for job, record, _ in self.outcomes:
            if record:
                found[job.candidate.label][job.fold] = record["result"]
        return found

    @cached_property
    def _planned(self) -> list[Run]:
        return list(dict.fromkeys(one.job.fold for one in self.outcomes))

    @cached_property
    def _hopeless(self) -> set[Run]:
        """The runs in which all failed, for which the split is to blame, unless all are so."""
        failed = Counter(one.job.fold for one in self.outcomes if one.status == "failed")
        found = {run for run, n in failed.items() if n == len(self.candidates) > 1}
        return found if len(found) < len(self._planned) else set()

    @cached_property
    def _failed(self) -> dict[str, str]:
        """To rank a candidate on the runs that it survived would flatter it."""
        errors: dict[str, list[str]] = {}
        for job, _, error in self.outcomes:
            if error is not None and job.fold not in self._hopeless:
                errors.setdefault(job.candidate.label, []).append(error)
        return {k: f"It failed in {count(len(v), 'run')}: {v[0]}" for k, v in errors.items()}

    @cached_property
    def score(self) -> str:
        sound = [label for label in self.candidates if label not in self._failed]
        each = [set(r["scores"]) for label in sound for r in self._results[label].values()]
        known = set.intersection(*each) if each else set()
        return self.criterion.settle(self.dataset.kind, known, conformal=self._has_conformal)

    @cached_property
    def _has_conformal(self) -> bool:
        return any(one["guarantee"] for runs in self._results.values() for one in runs.values())

    @property
    def sign(self) -> int:
        return 1 if self.score in HIGHER_IS_BETTER else -1

    @cached_property
    def unranked(self) -> dict[str, str]:
        found = dict(self._failed)
        for label, results in self._results.items():
            values = [
                float(result["scores"].get(self.score, np.nan)) for result in results.values()
            ]
            if math.isnan(sum(values)):
                found.setdefault(label, f"Its predictions have no {self.score}.")
        # The others must have a run in common: the one that most of them have finished.
        rest = {label: runs for label, runs in self._results.items() if label not in found}
        best = max(self._planned, key=lambda run: sum(run in runs for runs in rest.values()))
        return found | {k: "It has not finished enough runs." for k in rest if best not in rest[k]}

    @cached_property
    def ranked(self) -> list[str]:
        """The labels, best first."""
        labels = [label for label in self.candidates if label not in self.unranked]
        return sorted(labels, key=lambda label: -self.sign * self.mean(label, self.score))

    @cached_property
    def runs(self) -> list[Run]:
        each = [runs for label, runs in self._results.items() if label not in self.unranked]
        return [run for run in self._planned if each and all(run in runs for runs in each)]

    @cached_property
    def design(self) -> Design:
        fixed = is_fixed(self.dataset)
        splits = [run.fold if fixed else run.training_seed for run in self.runs]
        first = next(label for label in self.candidates if label not in self.unranked)
        test, train = (self.values(first, name) for name in ("test_rows", "train_rows"))
        return Design(np.unique(splits, return_inverse=True)[1], float(np.mean(test / train)))

    def results_of(self, label: str) -> list[dict[str, Any]]:
        if label not in self.candidates:
            raise InputError(f"There is no candidate {label!r}. {suggest(label, self.candidates)}")
        if label in self.unranked:
            raise InputError(f"{label} is not ranked. {self.unranked[label]}")
        return [self._results[label][run] for run in self.runs]

    def values(self, label: str, name: str) -> Floats:
        """Return a score or a cost in each run, or NaN."""
        results = self.results_of(label)
        return np.array([float(one["scores"].get(name, one.get(name, np.nan))) for one in results])

    def mean(self, label: str, name: str) -> float:
        return self.design.mean(self.values(label, name)).value

    def contrast(self, first: str, second: str, tests: int = 1) -> Contrast:
        a, b = (self.values(label, self.score) for label in (first, second))
        return self.design.contrast(a, b, self.sign, tests)

    def curve(self, label: str) -> Floats:
        """Return what was promised and observed in all runs, and how often: `(3, point)`."""
        curves = [np.array(one["curve"], dtype=float) for one in self.results_of(label)]
        if not all(curve.size for curve in curves):
            return np.empty((3, 0))
        total = np.sum(curves, axis=0)
        size, promised, observed = total[:, total[0] > 0]
        return np.array([promised / size, observed / size, size])

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = []
        for label in self.ranked:
            score = self.design.mean(self.values(label, self.score))
            score = within_range(score, self.score, self.dataset.kind)
            # The leader is whoever was luckiest too, so allow for each of its rivals (Hsu, 1996).
            *gap, p, wins = self.contrast(label, self.ranked[0], max(len(self.ranked) - 1, 1))
            gap = [0.0] * 3 if label == self.ranked[0] else gap
            row = dict(zip((self.score, *_RANKING_COLUMNS), (*score, *gap, p), strict=True))
            others = [n for n in self.results_of(label)[0]["scores"] if n != self.score]
            rows.append(row | {"wins": wins.value, "tied": p >= 1 - CONFIDENCE})
            rows[-1] |= {name: self.mean(label, name) for name in (*others, *COSTS)}
        frame = pd.DataFrame(rows, index=pd.Index(self.ranked, name="candidate"))
        return frame[sorted(frame.columns, key=COSTS.__contains__)]

    @cached_property
    def tied(self) -> list[str]:
        return list(self.table.index[self.table["tied"]]) if self.ranked else []

    @cached_property
    def recommended(self) -> str:
        """The cheapest of the tied. A lone run tests nothing, so it can only name its best."""
        tied = self.tied if self.design.size > 1 else self.tied[:1]
        costs = self.table.loc[tied, "fit_seconds"]
        cheapest = costs.index[costs <= costs.min() + _SAME_SECONDS]
        return min(cheapest, key=lambda label: self.candidates[label].calibrator is not None)

    @property
    def other_scores(self) -> list[str]:
        """The columns of `table` that hold scores which do not rank."""
        own = (self.score, *_RANKING_COLUMNS, "wins", "tied", *COSTS)
        return [name for name in self.table.columns if name not in own]

    @property
    def heading(self) -> str:
        data, runs = self.dataset, self.runs
        folds, seeds = len({run.fold for run in runs}), len({run.seed for run in runs})
        kind = "given split" if data.given else "period" if data.units.ordered else "fold"
        grouped = ", with each group held out whole" * (data.examples.group is not None)
        return (
            f"{data.name}: {count(len(data), 'row' if data.images is None else 'image')}; "
            f"{count(folds, kind)} and {count(seeds, 'seed')}{grouped}. "
            f"Ranked by {self.score}; {'higher' if self.sign > 0 else 'lower'} is better."
        )

    @property
    def verdict(self) -> list[str]:
        """Sentences that say which to use, and how sure that is."""
        if not self.ranked:
            return ["No candidate could be ranked."]
        best, tied, chosen = self.ranked[0], self.tied, self.recommended
        if len(self.ranked) == 1:
            return [f"{best} is the only candidate that could be ranked."] * bool(self.unranked)
        if len(tied) == 1:
            return [f"Use {best}. It is clearly better than all the others."]
        if self.design.size < 2:
            return [f"{best} scored best, but one run cannot tell it apart from the others."]
        more = f" and {len(tied[_MOST_NAMES:]):,} more" * (len(tied) > _MOST_NAMES)
        return [
            f"{len(tied):,} candidates tie. Use {chosen}, the cheapest of them, which trains in "
            f"{self.mean(chosen, 'fit_seconds'):.1f} s.",
            f"These runs cannot tell {best}, which scored best, apart from "
            f"{', '.join(tied[1:_MOST_NAMES])}{more}.",
        ]

    @cached_property
    def notes(self) -> list[str]:
        found = [f"{label} is not ranked. {why}" for label, why in self.unranked.items()]
        found, planned = [*found, *self.dataset.caveats], len(self._planned)
        if hopeless := self._hopeless:
            error = next(one.error for one in self.outcomes if one.job.fold in hopeless)
            found.append(f"Every candidate failed in {count(len(hopeless), 'run')}: {error}")
        if not self.ranked:
            return found
        if len(self.runs) < planned - len(hopeless):
            found.append(f"Only {len(self.runs)} of {planned} runs were finished by all.")
        if untested := int(self.values(self.ranked[0], "untested_rows").sum()):
            found.append(
                f"{count(untested, 'test case')} over all runs went unscored, as no training row "
                "had the same class."
            )
        if self.design.size < 2:
            found.append("One run has no error bar, so nothing can be told apart. Add more.")
        elif self.design.is_one_split:
            found.append(
                "The intervals cover the randomness of training, but not that of the one split."
            )
        if self._has_conformal and self.score != "interval_score":
            found.append(f"Conformal calibration changes intervals and sets, not the {self.score}.")
        group = self.dataset.examples.group
        if self._has_conformal and group is not None and len(self.dataset.units) < len(group):
            found.append("Examples share groups, so conformal guarantees are only approximate.")
        versions = {one.record["versions"]["errorbar"] for one in self.outcomes if one.record}
        if len(versions) > 1:
            found.append(f"The results come from errorbar {listing(sorted(versions))}.")
        for label in self.ranked:
            if warned := [one["caveats"][0] for one in self.results_of(label) if one["caveats"]]:
                found.append(f"{label} warned in {count(len(warned), 'run')}: {warned[0]}")
        return found
