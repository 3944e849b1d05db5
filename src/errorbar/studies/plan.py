"""From a study of either kind to its jobs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, final

from errorbar._errors import listing
from errorbar.comparisons.splits import seed_list
from errorbar.jobs.engines.base import SharedData
from errorbar.jobs.job import Job
from errorbar.studies.experiment import Experiment, Pairing, refuse_vast
from errorbar.studies.fill import fill, no_key
from errorbar.studies.forms import Grid, Ood, RunSettings
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.of_detectors import DetectorExperiment
from errorbar.studies.of_methods import MethodExperiment
from errorbar.studies.sources import StudyFolder

_SHARED = ("ood", *RunSettings.model_fields)
_SET = ("--set", "set")
_Pairings = Mapping[str, Sequence[Pairing]]


@final
class Plan(NamedTuple):
    """Jobs and their data.

    Attributes:
        candidates: For each data set, the labels of what is tried on it.
        notes: What is skipped, and why.
    """

    experiment: Experiment
    jobs: Sequence[Job]
    shared_data: Mapping[str, SharedData]
    candidates: Mapping[str, Sequence[str]]
    notes: Sequence[str]


def plan_of(root: Node, home: StudyFolder, faults: Faults) -> Plan:
    """Note every fault that shows without running a job. The plan is whole only if none does."""
    kind: Any = MethodExperiment
    node = root.without(*_SHARED)
    if root["ood"].value is not None:
        _refuse_strays(node, faults)
        kind, node = DetectorExperiment, root["ood"]
    form = fill(kind.form, node, faults, also=_SHARED * (kind is MethodExperiment))
    sources, seeds = _named_sources(node["data"], faults, kind.example), [0]
    refuse_vast(faults, form.seeds if isinstance(form.seeds, int) else 0)
    with faults.at(node["seeds"]):
        seeds = seed_list(form.seeds)
    experiment: Experiment = kind(form, node, home, faults, len(sources) * len(seeds))

    jobs, shared_data, candidates, pairings = list[Job](), dict[str, SharedData](), {}, {}
    for name, source in sources:
        if work := experiment.on(name, source, seeds):
            jobs += work.jobs
            shared_data |= work.shared_data
            candidates[name], pairings[name] = work.candidates, work.pairings
            refuse_vast(faults, len(jobs))
    if len(pairings) == len(sources):
        _require_use(pairings, experiment.places, node["data"], faults)
    return Plan(experiment, jobs, shared_data, candidates, _notes(pairings))


def _refuse_strays(beside_ood: Node, faults: Faults) -> None:
    for key, node in beside_ood.items():
        if key in Ood.model_fields:
            faults.add(node, "In an OOD study this goes under ood. Move it there.")
        elif key in Grid.model_fields:
            faults.add(node, "An OOD study trains nothing. Move this to a study of its own.")
        else:
            faults.add(node, no_key(key, _SHARED))


def _named_sources(node: Node, faults: Faults, example: str) -> list[tuple[str, Node]]:
    flat = isinstance(node["path"].value or node["train"].value or node["factory"].value, str)
    if flat or not node.items():
        faults.add(node, f"Give each data set under a name, as in data: {{mine: {example}}}.")
        return []
    # "--set data.name=" leaves one out.
    kept = [(k, v) for k, v in node.items() if v.value is not None or v.origin not in _SET]
    return kept or node.items()


def _require_use(
    pairings: _Pairings, places: Mapping[tuple[str, str], Node], data: Node, faults: Faults
) -> None:
    """Refuse what was named but suits no data set, and a data set that nothing suits."""
    before, every = len(faults), [one for own in pairings.values() for one in own]
    settled: set[object] = {x for one in every if not one.obstacle for x in (one.label, *one.parts)}
    for label, parts, reason in every:
        idle = [part for part in parts if part in places and part not in settled]
        # Of the shortlist, which the user did not name, some may well not suit.
        method = [part for part in parts if part in places and part[0] == "method"]
        if label in settled or not (reason and idle + method):
            continue
        mentioned = [part for part in idle if part[1].partition("(")[0] in reason]
        blamed = [*mentioned, *(x for x in idle if x[0] != "calibrator"), *idle, *method][0]
        if (blamed, reason) not in settled:
            faults.add(places[blamed], f"{label} suits no data set. {reason}")
        settled |= {label, (blamed, reason)}
    for name, own in pairings.items():
        if own and all(one.obstacle for one in own) and len(faults) == before:
            faults.add(data[name], f"No candidate suits it. {own[0].obstacle}")


def _notes(pairings: _Pairings) -> list[str]:
    labels: dict[tuple[str, str], list[str]] = {}
    for name, own in pairings.items():
        for one in own:
            if one.obstacle:
                labels.setdefault((name, one.obstacle), []).append(one.label)
    return [f"Skipped {listing(some)} on {name}. {why}" for (name, why), some in labels.items()]
