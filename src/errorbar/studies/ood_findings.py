"""From the outcomes of OOD jobs to their table, comparisons and report."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from errorbar._errors import warn
from errorbar._files import HTML_REPORT, StrPath, replacing
from errorbar.jobs.execute import Outcome
from errorbar.jobs.store import Folder
from errorbar.ood.comparison import Comparison
from errorbar.ood.detectors.base import Detector
from errorbar.ood.results import Trial
from errorbar.studies.plans import Findings

_WORDS = ("detector", "family", "shaping", "aggregation", "default", "group", "outliers")
_EMPTY = "<!doctype html>\n<title>OOD study</title>\n<p>No job has finished yet.</p>\n"


def ood_findings(
    outcomes: Sequence[Outcome], folder: Folder, rate: float, named: Sequence[Detector]
) -> Findings:
    """To a comparison, each seed of a network is a network of its own."""
    trials: dict[str, dict[str, Trial]] = {one.job.data: {} for one in outcomes}
    seeded = len({one.job.seed for one in outcomes}) > 1
    for job, record, _ in outcomes:
        if record and (trial := job.restored(record["result"], folder)):
            trials[job.data][job.net + f", seed {job.seed}" * seeded] = trial
        elif record:
            warn(
                f"The report lacks {job.label}, as {job.scores_name} is lost or damaged. Remove "
                f"{job.key}.json from {folder.path / 'results'}, and run the study again."
            )
    compared = partial(Comparison, metrics={}, rate=rate, named=named)
    comparisons = {name: compared(each) for name, each in trials.items() if each}
    every = {
        f"{name} / " * (len(trials) > 1) + net: trial
        for name, each in trials.items()
        for net, trial in each.items()
    }
    whole = compared(every) if len(comparisons) > 1 else next(iter(comparisons.values()), None)
    summaries = {name: _summary(name, comparisons.get(name)) for name in trials}
    return Findings(_table(outcomes), comparisons, summaries, partial(_report, whole))


def _table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    heads, middles, tails = [], [], []
    for outcome in outcomes:
        job, result = outcome.job, outcome.record["result"] if outcome.record else {}
        for row in result.get("rows", [{}]):
            heads.append({"data": job.data, "net": job.net, "seed": job.seed})
            middles.append({name: _cell(name, value) for name, value in row.items()})
            tails.append(
                {name: result.get(name) for name in ("accuracy", "seconds")}
                | {"status": outcome.status, "error": outcome.error or "", "key": job.key}
            )
    return pd.concat(map(pd.DataFrame, (heads, middles, tails)), axis=1)


def _cell(name: str, value: Any) -> Any:
    """A result spells NaN as text, which is also how pandas may have left an absent word."""
    if name in _WORDS:
        return None if name in ("shaping", "aggregation") and value == "nan" else value
    return float(value) if isinstance(value, str) else value


def _summary(name: str, found: Comparison | None) -> tuple[str, dict[str, Any]]:
    if found is None:
        return f"{name}: no results yet.", {"ranking": pd.DataFrame()}
    areas: Mapping[str, Any] = {net: each.mean(axis=1) for net, each in found._areas.items()}
    ranking = pd.concat(areas, names=["net"]).sort_values(ascending=False, kind="stable")
    facts = {"accuracy": found.accuracy, "skipped": found.skipped}
    return f"{name}:\n{found}", facts | {"ranking": ranking.rename("auroc").reset_index()}


def _report(whole: Comparison | None, path: StrPath) -> Path:
    if whole is not None:
        return whole.report(path)
    with replacing(path, HTML_REPORT) as temporary:
        temporary.write_text(_EMPTY)
    return Path(path)
