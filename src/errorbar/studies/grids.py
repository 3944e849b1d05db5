"""Plan a study of every net, method and calibrator on every data set."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, final

from errorbar import _limits
from errorbar._errors import InputError, import_extra, listing
from errorbar.comparisons.candidates import (
    Candidate,
    Entry,
    calibrator_entry,
    grid,
    net_entry,
)
from errorbar.comparisons.comparison import Comparison
from errorbar.comparisons.criteria import Criterion
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.obstacles import obstacles, shortlist
from errorbar.comparisons.splits import runs_of
from errorbar.comparisons.standings import Standings, results_table
from errorbar.comparisons.trials import Trial, trials_of
from errorbar.jobs.engines.base import Engine
from errorbar.jobs.execute import Outcome
from errorbar.jobs.store import Folder
from errorbar.jobs.user_code import Code
from errorbar.studies.axes import REGISTRIES, Axis, read_head, size_of
from errorbar.studies.factories import code_of
from errorbar.studies.fill import fill
from errorbar.studies.forms import Grid, RunSettings
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.plans import Findings, read_seeds, refuse_vast, require_few
from errorbar.studies.sources import StudyFolder, named_sources, open_source
from errorbar.training.settings import Training

_Axes = Mapping[str, Mapping[str, tuple[Entry, Node]]]


@final
@dataclass(frozen=True, eq=False)
class GridPlan:
    jobs: Sequence[Trial]
    shared_data: Mapping[str, Dataset]
    candidates: Mapping[str, Sequence[str]]
    notes: Sequence[str]
    criterion: Criterion

    def findings(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Findings:
        each: dict[str, list[Outcome]] = {name: [] for name in self.shared_data}
        for one in outcomes:
            each[one.job.needs].append(one)
        standings = [Standings(self.shared_data[name], self.criterion, each[name]) for name in each]
        comparisons = {one.dataset.name: Comparison(one, engine) for one in standings}
        summaries = {name: _summary(name, one, each[name]) for name, one in comparisons.items()}
        return Findings(
            results_table(outcomes), comparisons, summaries, partial(_report, standings)
        )


def plan_grid(root: Node, home: StudyFolder, faults: Faults) -> Callable[[], GridPlan]:
    """Note every fault that shows without training. If none does, the result makes the plan."""
    form = fill(Grid, root, faults, also=[*RunSettings.model_fields, "ood"])
    training, head = form.training or Training(), read_head(root["head"], faults)
    criterion, seeds = _criterion(form, root, home, faults), [0]
    with faults.at(root["seeds"]):
        seeds = read_seeds(form.seeds)
    if form.lightning is not None:
        with faults.at(root["lightning"]):
            import_extra("lightning", extra="lightning", purpose="Training under Lightning")
    sources = named_sources(root["data"], faults, "{path: mine.csv, target: strength}")
    size = math.prod(size_of(root[name]) or 1 for name in REGISTRIES)
    runs = len(sources) * len(seeds)
    refuse_vast(faults, (size, _limits.CANDIDATES), (size * runs, _limits.JOBS))
    axes = {
        name: Axis(name, home, faults, training).read(root[name])
        for name in REGISTRIES
        if root[name].value is not None
    }
    entries = {name: [entry for entry, _ in axis.values()] for name, axis in axes.items()}
    nets = entries.get("nets") or [net_entry(None)]
    steps = entries.get("calibrators") or [calibrator_entry(None)]
    # A network that is only standing in for a faulty one must not be blamed.
    complete = all(entries.values()) and (head is not None or root["head"].value is None)

    task = head.tasks[0] if head and len(head.tasks) == 1 else None
    shared = {"net": _hint(nets), "task": task, "calibrate": form.calibrate}
    shared_data, folds, suited, unsuited = {}, {}, {}, {}
    for name, node in sources:
        if (dataset := open_source(name, node, home, faults, **shared)) is None:
            continue
        shared_data[name] = dataset
        with faults.at(root["score" if form.score else "utility"]):
            _for(name, criterion.check, dataset.kind)
            _for(name, criterion.check_matrix, dataset.examples.y, dataset.task)
        with faults.at(root["folds"] if form.folds else node):
            folds[name] = len(runs_of(dataset, form.folds, seeds[:1]))
        if complete:
            wanted = grid(nets, entries.get("methods") or shortlist(dataset), steps, head, training)
            with faults.at(Node(None)):
                require_few(len(wanted) * folds.get(name, 1) * len(seeds))
                unsuited[name] = obstacles(dataset, wanted)
                suited[name] = [one for one in wanted if one not in unsuited[name]]
    if len(suited) == len(sources):
        _require_use(root, axes, suited, unsuited, faults)
    with faults.at(Node(None)):
        require_few(sum(len(suited[name]) * folds.get(name, 1) for name in suited) * len(seeds))

    def plan() -> GridPlan:
        lightning, jobs = form.lightning and form.lightning.model_dump(), []
        for name, data in shared_data.items():
            runs = runs_of(data, form.folds, seeds)
            jobs += trials_of(data, suited[name], runs, criterion, lightning=lightning)
        labels = {name: [one.label for one in own] for name, own in suited.items()}
        return GridPlan(jobs, shared_data, labels, _notes(unsuited), criterion)

    return plan


def _criterion(form: Grid, root: Node, home: StudyFolder, faults: Faults) -> Criterion:
    with faults.at(root["utility" if form.utility is not None else "actions"]):
        utility = form.utility
        utility = code_of(utility, None, home.folder) if isinstance(utility, str) else utility
        if any(isinstance(one, dict) for one in form.actions or ()):
            raise InputError("actions must be a list of numbers or names.")
        try:
            return Criterion.checked(form.score, form.level, utility, form.actions)
        except ValueError as error:
            raise InputError(str(error)) from error
    return Criterion()


def _hint(nets: Sequence[Entry]) -> Any:
    """Return a network that tells images from other arrays, unless the networks disagree."""
    values = [one.value.value if isinstance(one.value, Code) else one.value for one in nets]
    kinds = {getattr(one, "takes_images", one and "own") for one in values}
    return values[0] if len(kinds) == 1 else None


def _for(name: str, check: Any, *arguments: Any) -> None:
    try:
        check(*arguments)
    except InputError as error:
        raise InputError(f"For {name}: {error}") from None


def _require_use(
    root: Node,
    axes: _Axes,
    suited: Mapping[str, Sequence[Candidate]],
    unsuited: Mapping[str, Mapping[Candidate, str]],
    faults: Faults,
) -> None:
    """Refuse a candidate that suits no data set, and a data set that no candidate suits."""
    before, used = len(faults), [one for own in suited.values() for one in own]
    labels, parts = {one.label for one in used}, {part for c in used for part in c.parts.items()}
    said = set[object]()
    for one, reason in (pair for own in unsuited.values() for pair in own.items()):
        places = {
            kind: axes[f"{kind}s"][one.parts[kind]][1]
            for kind in ("calibrator", "method", "net")
            if one.parts[kind] in axes.get(f"{kind}s", {})
        }
        idle = [kind for kind in places if (kind, one.parts[kind]) not in parts]
        # Of the shortlist, which the user did not name, some may well not suit.
        if one.label in labels or not (idle or "method" in places):
            continue
        named = [kind for kind in idle if one.parts[kind].partition("(")[0] in reason]
        blamed = [*named, *(kind for kind in idle if kind != "calibrator"), *idle, "method"][0]
        if not {one.label, (blamed, reason)} & said:
            faults.add(places[blamed], f"{one.label} suits no data set. {reason}")
        said |= {one.label, (blamed, reason)}
    for name, own in suited.items():
        if not own and len(faults) == before:
            reason = next(iter(unsuited[name].values()))
            faults.add(root["data"][name], f"No candidate suits it. {reason}")


def _notes(unsuited: Mapping[str, Mapping[Candidate, str]]) -> list[str]:
    labels: dict[tuple[str, str], list[str]] = {}
    for name, own in unsuited.items():
        for one, reason in own.items():
            labels.setdefault((name, reason), []).append(one.label)
    return [f"Skipped {listing(some)} on {name}. {why}" for (name, why), some in labels.items()]


def _summary(
    name: str, found: Comparison, outcomes: Sequence[Outcome]
) -> tuple[str, dict[str, Any]]:
    tied, ranking = found.tied, found.to_frame().reset_index()
    facts: dict[str, Any] = {
        "score": found.score,
        "recommended": found.recommended if tied else None,
    }
    facts |= {"tied": tied, "notes": found.notes, "ranking": ranking}
    if all(one.status == "missing" for one in outcomes):
        return f"{name}: no results yet.", facts
    return f"{name}: " * (not tied) + str(found), facts


def _report(standings: Sequence[Standings], path: Any) -> Any:
    from errorbar.comparisons.ranks import Ranks
    from errorbar.reports.comparison import write_report

    return write_report(standings, path, ranks=Ranks.of(standings))
