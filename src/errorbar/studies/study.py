"""What a run of a study returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, final

import pandas as pd

from errorbar._errors import count, listing
from errorbar._files import HTML_REPORT, StrPath
from errorbar.comparisons.comparison import wrapped
from errorbar.data.tables import write_frame
from errorbar.jobs.engines.base import Engine
from errorbar.jobs.execute import RESULTS, Outcome, results_table
from errorbar.jobs.store import Folder
from errorbar.studies.plan import Plan

TABLE, REPORT = "results.csv", "report.html"
SUMMARIES = {TABLE: RESULTS, REPORT: HTML_REPORT}


@final
@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """All the results that exist for a study. Get one from `run`, and print it for a summary.

    Attributes:
        folder: Where they are kept.
    """

    folder: Path
    _plan: Plan
    _engine: Engine
    _outcomes: Sequence[Outcome]
    _reused: int
    _own: frozenset[str]
    _is_dry: bool
    _notes: Sequence[str] = ()
    _subfolder: str = ""  # That of the table and the report, if they are an earlier revision's.

    @property
    def comparisons(self) -> dict[str, Any]:
        """Each data set's `Comparison`, or in an OOD study its `ood.Comparison` if it has one."""
        return dict(self._comparisons)

    @property
    def counts(self) -> dict[str, int]:
        """How many jobs are "done" by this run, "reused", "failed" and "missing"."""
        statuses = [one.status for one in self._outcomes]
        found = {"done": statuses.count("done") - self._reused, "reused": self._reused}
        return found | {status: statuses.count(status) for status in ("failed", "missing")}

    @property
    def notes(self) -> list[str]:
        """Which candidates are skipped and why, and which results were not reused."""
        return [*self._plan.notes, *self._notes]

    def to_frame(self) -> pd.DataFrame:
        """Return the table of results.csv. A job with no result has a row that says so."""
        return results_table(self._outcomes)

    def to_dict(self) -> dict[str, Any]:
        """Return what `errorbar run --json` prints: the counts, notes and each set's ranking."""
        data: dict[str, Any] = {k: {"candidates": v} for k, v in self._plan.candidates.items()}
        for name, (_, facts) in () if self._is_dry else self._summaries().items():
            data[name] |= facts
        start = {"folder": str(self.folder), "dry_run": self._is_dry}
        return start | {"jobs": self.counts, "notes": self.notes, "data": data}

    def report(self, path: StrPath) -> Path:
        """Write one HTML file, which needs no network."""
        return self._plan.experiment.report(self._comparisons, path)

    @cached_property
    def _comparisons(self) -> dict[str, Any]:
        each: dict[str, list[Outcome]] = {}
        for one in self._outcomes:
            each.setdefault(one.job.data, []).append(one)
        compare, folder = self._plan.experiment.compare, Folder(self.folder)
        found = {name: compare(own, folder, self._engine) for name, own in each.items()}
        return {name: one for name, one in found.items() if one is not None}

    def _summaries(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """Return some text for each data set, and its counterpart for scripts."""
        found, begun = {}, {one.job.data for one in self._outcomes if one.status != "missing"}
        for name in self._plan.candidates:
            text, facts = None, dict[str, Any](ranking=[])
            if name in self._comparisons:
                text, facts = self._plan.experiment.summary(name, self._comparisons[name])
            found[name] = text if text and name in begun else f"{name}: no results yet.", facts
        return found

    def _write(self) -> None:
        """Write the table and the report. Those of an earlier revision are never replaced."""
        (place := self.folder / self._subfolder).mkdir(exist_ok=True)
        if not (self._subfolder and (place / TABLE).exists()):
            write_frame(place / TABLE, self.to_frame(), RESULTS)
        if not (self._subfolder and (place / REPORT).exists()):
            self.report(place / REPORT)

    @property
    def failure(self) -> str | None:
        """Why jobs of this run failed, or None. Those of other shards do not count."""
        failed = [one for one in self._outcomes if one.error and one.job.key in self._own]
        if self._is_dry or not failed:
            return None
        return (
            f"{count(len(failed), 'job')} failed. The first was {failed[0].job.label}: "
            f"{str(failed[0].error).rstrip('.')}. "
            f"The tracebacks are in {self.folder / 'failures'}, and a rerun tries them again."
        )

    def __repr__(self) -> str:
        notes = "\n".join(wrapped(f"- {note}", "  ") for note in self.notes)
        if self._is_dry:
            start, end = [_candidates(self._plan.candidates)], self._forecast()
        else:
            start = [text for text, _ in self._summaries().values()]
            tally = ", ".join(f"{n:,} {status}" for status, n in self.counts.items())
            end = f"{count(len(self._outcomes), 'job')}: {tally}."
            if self.counts["missing"] and not self._subfolder:
                end += " A rerun does what is missing."
            place = self.folder / self._subfolder
            end += f"\nThe results are in {place / TABLE} and {place / REPORT}." * place.exists()
        return "\n\n".join(filter(None, [*start, notes, end]))

    def _forecast(self) -> str:
        total, left = len(self._outcomes), [one for one in self._outcomes if not one.record]
        own = sum(one.job.key in self._own for one in left)
        share = f", of which this shard has {own:,}" * (own < len(left))
        return (
            f"{count(total, 'job')}: {self._reused:,} done already, {len(left):,} to do{share}.\n"
            f"The results would go to {self.folder}. Nothing was written."
        )


def _candidates(each: Mapping[str, Sequence[str]]) -> str:
    return "\n".join(
        wrapped(f"{name}: {count(len(labels), 'candidate')}: {listing(labels, most=50)}", "  ")
        for name, labels in each.items()
    )
