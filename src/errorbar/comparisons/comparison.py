"""The result of comparing candidates on one data set."""

import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import json_rows
from errorbar._errors import ErrorbarError, InputError
from errorbar._files import StrPath
from errorbar.calibrators.base import warn_of_shared_units
from errorbar.comparisons import training
from errorbar.comparisons.candidates import Candidate
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.splits import calibration_split
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.statistics import Contrast
from errorbar.comparisons.trials import Trial, trials_of
from errorbar.comparisons.variance import Variance, runs_to_vary, variance_of
from errorbar.jobs.engines.base import Engine
from errorbar.jobs.execute import Outcome, bundled, execute, outcomes_of, results_table
from errorbar.jobs.store import Folder
from errorbar.jobs.user_code import Code
from errorbar.metrics import Score
from errorbar.metrics.scores import aligned, spell
from errorbar.model.fitting.solve import announce, isolated, solve
from errorbar.model.model import Model, calibrated, predictor_of
from errorbar.nets.surgery.feature_cache import recalling
from errorbar.reports.page import spell_p
from errorbar.training.loop import Train

_SHOWN = ("rmse", "accuracy", "dice", "coverage", "ece", "set_size", "risk")
_MOST_ROWS, _MOST_NOTES = 30, 12


@final
@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Candidates, ranked on the same runs. Get one from `compare`, and print it for a summary."""

    _standings: Standings
    _engine: Engine
    _progress: bool = True

    @property
    def score(self) -> str:
        """The name of the score that ranks."""
        return self._standings.score

    @property
    def recommended(self) -> str:
        """The label of the candidate that is quickest to train, among those that are `tied`."""
        if not self._standings.ranked:
            raise ErrorbarError(" ".join(["Nothing could be ranked.", *self.notes[:1]]))
        return self._standings.recommended

    @property
    def tied(self) -> list[str]:
        """The leader, and those not told apart from it. The best is very likely among them."""
        return list(self._standings.tied)

    @property
    def notes(self) -> list[str]:
        """Why some candidates are not ranked, and what else to bear in mind."""
        return list(self._standings.notes)

    @property
    def results(self) -> pd.DataFrame:
        """A row for each candidate, seed and fold."""
        return results_table(self._standings.outcomes)

    def to_frame(self) -> pd.DataFrame:
        """Return the ranking, best first, with the mean of each score and cost.

        `difference`, its interval, `p_value` and `wins` compare a candidate with the best. The
        interval and the p-value allow for the number of candidates.
        """
        return self._standings.table.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the `score`, `recommended`, `tied`, `notes` and `ranking`, for strict JSON."""
        facts = {"score": self.score, "recommended": self.recommended if self.tied else None}
        ranking = json_rows(self.to_frame().reset_index())
        return facts | {"tied": self.tied, "notes": self.notes, "ranking": ranking}

    def difference(self, first: str, second: str) -> Contrast:
        """Compare two candidates, chosen beforehand. It has the probability that the first wins."""
        return self._standings.contrast(first, second)

    def refit(self, candidate: str | None = None, *, seed: int = 0) -> Model:
        """Train a candidate, by default the recommended one, on all the data.

        One with a calibrator spares a fifth of them for that, as it did in each run.
        """
        dataset, chosen = self._standings.dataset, self._ours(candidate, "a model to save")
        rows = aside = np.arange(len(dataset))
        if chosen.calibrator is not None:
            rows, aside = calibration_split(dataset, rows, seed)
        choices = training.choices_for(dataset, chosen.recipe, seed, show=self._progress)
        with isolated(choices):
            posed = training.posed_on(dataset, rows, chosen.recipe, choices)
            model = announce(solve(posed, Train(), dataset.columns))
        if chosen.calibrator is None:
            return model
        p, y = training.held_out(model, dataset, aside)
        refitted, calibrator = calibrated(model, p, y, chosen.calibrator, None, None)
        if (group := dataset.examples.group) is not None:
            warn_of_shared_units(
                calibrator.method, group[aside], predictor_of(model).record.example
            )
        return refitted

    def variance(
        self, candidate: str | None = None, *, folds: int | None = None, seeds: int = 2
    ) -> Variance:
        """Find out why a candidate's score varies. It is trained `folds` times `seeds` squared.

        Args:
            folds: By default 10, or as many as can have two groups or times each.
            seeds: The number of initialisations in each fold, and of orders of the data.
        """
        dataset, score = self._standings.dataset, self.score
        chosen = self._ours(candidate, "an initialisation and an order to vary")
        if not (isinstance(seeds, int | np.integer) and seeds >= 2):
            raise InputError(f"seeds must be a whole number from 2 up, but got {seeds!r}.")
        plan = runs_to_vary(dataset, folds, self._standings.runs[0].seed)
        varied = product(plan, range(1, seeds + 1), range(1, seeds + 1))
        runs = [run._replace(start=start, order=order) for run, start, order in varied]
        trials = trials_of(dataset, [chosen], runs, self._standings.criterion, blocks=True)
        outcomes = try_all(dataset, trials, self._engine, progress=self._progress)
        if failed := [one for one in outcomes if not one.record]:
            raise ErrorbarError(f"{failed[0].job.label} failed. {failed[0].error}")
        results = [one.record["result"] for one in outcomes if one.record]
        return variance_of(chosen.label, score, dataset.kind, results, len(plan), seeds)

    def report(self, path: StrPath, *, variance: Variance | None = None) -> Path:
        """Write one HTML file, which needs no network."""
        from errorbar.reports.comparison import write_report

        if not isinstance(variance, Variance | None):
            raise InputError(f"variance must be what .variance() returns, not {variance!r:.60}.")
        return write_report([self._standings], path, variance=variance)

    def _ours(self, label: str | None, lacking: str) -> Candidate:
        standings = self._standings
        standings.results_of(label := label or self.recommended)
        if isinstance((chosen := standings.candidates[label]).recipe.method, Code):
            raise InputError(f"{label} is your own baseline, without {lacking}. Name another.")
        return chosen

    def __repr__(self) -> str:
        standings, notes = self._standings, self.notes
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"The report has {len(notes) - _MOST_NOTES:,} more notes."]
        start = [wrapped(standings.heading), _table(standings)] if standings.ranked else []
        ending = "\n".join(wrapped(f"- {note}", "  ") for note in notes)
        return "\n\n".join(filter(None, [*start, wrapped(" ".join(standings.verdict)), ending]))


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def _table(standings: Standings) -> str:
    table, score = standings.table, standings.score
    others = [name for name in _SHOWN if name in standings.other_scores][:3]
    rows = [["", score, "95% interval", "behind", "p", *others, "fit (s)"]]
    for index, (label, row) in enumerate(table.head(_MOST_ROWS).iterrows()):
        value, low, high = spell(Score(row[score], row["low"], row["high"]))
        gap = spell(Score(abs(row["difference"]), row["low"], row[score]))[0]
        behind = [gap, spell_p(row["p_value"]).replace(" ", "")] if index else ["", ""]
        rest = ["" if np.isnan(row[name]) else f"{row[name]:#.3g}".rstrip(".") for name in others]
        seconds = f"{row['fit_seconds']:.1f}"
        rows.append([str(label), value, f"{low} to {high}", *behind, *rest, seconds])
    return aligned(rows) + f"\nand {len(table) - _MOST_ROWS:,} more" * (len(table) > _MOST_ROWS)


def try_all(
    dataset: Dataset, trials: Sequence[Trial], engine: Engine, **options: Any
) -> list[Outcome]:
    """Run trials whose results are not to be kept."""
    with tempfile.TemporaryDirectory(prefix="errorbar-") as path, recalling():
        folder = Folder(Path(path))
        execute(bundled(trials), {dataset.name: dataset}, engine, folder, **options)
        return outcomes_of(trials, folder)
