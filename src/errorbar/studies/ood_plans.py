"""Plan a study of detectors: every network on every data set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from errorbar import _limits
from errorbar._errors import InputError, listing
from errorbar.files.monitor_inputs import read_head
from errorbar.jobs.engines.base import Engine
from errorbar.jobs.execute import Outcome
from errorbar.jobs.store import Folder
from errorbar.ood.comparing import _sets
from errorbar.ood.detectors.base import DETECTORS, Detector
from errorbar.ood.detectors.names import label, resolve
from errorbar.ood.fit_pass import FitPass
from errorbar.ood.reading.reader import Reader
from errorbar.ood.results import NORMAL
from errorbar.studies.axes import require_whole
from errorbar.studies.content_hash import Hasher
from errorbar.studies.fill import fill, no_key
from errorbar.studies.forms import Grid, Ood, RunSettings
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.ood_findings import ood_findings
from errorbar.studies.ood_jobs import NetworkSource, OodInputs, OodJob
from errorbar.studies.ood_sources import Net, Sets, read_net, read_sets
from errorbar.studies.plans import Findings, read_seeds, refuse_vast
from errorbar.studies.sources import StudyFolder, named_sources

_EXAMPLE = "{train: train.npz, test: test.npz, outliers: {near: near.npz}}"


@final
@dataclass(frozen=True, eq=False)
class OodPlan:
    jobs: Sequence[OodJob]
    shared_data: Mapping[str, OodInputs]
    candidates: Mapping[str, Sequence[str]]
    notes: Sequence[str]
    rate: float
    named: Sequence[Detector]

    def findings(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Findings:
        return ood_findings(outcomes, folder, self.rate, self.named)


def plan_ood(root: Node, home: StudyFolder, faults: Faults) -> Callable[[], OodPlan]:
    """Note every fault that shows from one batch. If none does, the result makes the plan."""
    _refuse_strays(root, faults)
    node, hasher, seeds = root["ood"], Hasher(), [0]
    form = fill(Ood, node, faults)
    with faults.at(node["seeds"]):
        seeds = read_seeds(form.seeds)
    sources = named_sources(node["data"], faults, _EXAMPLE)
    jobs = len(sources) * len(node["nets"].several()) * len(seeds)
    refuse_vast(faults, (len(node["detectors"].several()), _limits.DETECTORS), (jobs, _limits.JOBS))
    detectors, nets = _detectors(node["detectors"], faults), _nets(node, home, faults, hasher)
    data = {name: sets for name, one in sources if (sets := read_sets(one, home, faults))}

    asked = {"grid": form.grid, "false_alarm_rate": form.false_alarm_rate}
    unnamed = "all" if form.detectors == "all" else None
    pairs, unsuited, skipped = {}, {}, {}
    for name, sets in data.items():
        for title, (net, _) in nets.items():
            try:
                pair, spec, skips = _paired(net, sets, list(detectors), hasher)
            except InputError as error:
                unsuited[name, title] = str(error)
                continue
            skipped[name, title] = skips
            kept = [one.spec() for one in detectors if label(one) not in skips]
            pairs[name, title] = pair, spec | asked | {"detectors": kept or unnamed}

    if len(data) == len(sources):
        blamed = [(node["data"][k], 0, k, "No net suits it") for k in data if nets]
        blamed += [(at, 1, k, "It suits no data set") for k, (_, at) in nets.items() if pairs]
        for place, side, key, problem in blamed:
            if not any(both[side] == key for both in pairs):
                reason = next(why for both, why in unsuited.items() if both[side] == key)
                faults.add(place, f"{problem}. {reason}")
        for detector, place in detectors.items():
            reasons = [each.get(label(detector)) for each in skipped.values()]
            if reasons and all(reasons):
                faults.add(place, f"It suits no net. {reasons[0]}")

    def plan() -> OodPlan:
        notes = [f"Skipped {net} on {name}. {why}" for (name, net), why in unsuited.items()]
        for (name, net), skips in skipped.items():
            notes += [f"Skipped {one} with {net} on {name}. {why}" for one, why in skips.items()]
        jobs = [OodJob(*k, listing(k), spec, s) for s in seeds for k, (_, spec) in pairs.items()]
        shared_data = {listing(both): pair for both, (pair, _) in pairs.items()}
        tried = {name: [net for net in nets if (name, net) in pairs] for name in data}
        return OodPlan(jobs, shared_data, tried, notes, form.false_alarm_rate, list(detectors))

    return plan


def _refuse_strays(root: Node, faults: Faults) -> None:
    known = ["ood", *RunSettings.model_fields]
    for key, node in root.items():
        if key in Ood.model_fields:
            faults.add(node, "In an OOD study this goes under ood. Move it there.")
        elif key in Grid.model_fields:
            faults.add(node, "An OOD study trains nothing. Move this to a study of its own.")
        elif key not in known:
            faults.add(node, no_key(key, known))


def _detectors(node: Node, faults: Faults) -> dict[Detector, Node]:
    found: dict[Detector, Node] = {}
    if node.value == []:
        faults.add(node, "The list is empty. Name at least one, or leave it out.")
    for one in () if node.value in (None, "all") else node.several():
        before = len(faults)
        with faults.at(one):
            if cls := DETECTORS.classes.get(str(one["name"].value)):
                detector = fill(cls, one, faults, also=["name"])
            else:
                require_whole(one.value)
                detector = resolve(one.plain(as_text=not one.is_mapping))
            if len(faults) == before:
                found[detector] = one
    return found


def _nets(
    node: Node, home: StudyFolder, faults: Faults, hasher: Hasher
) -> dict[str, tuple[Net | None, Node]]:
    """With no network, the data are features."""
    if (given := node["nets"]).value in (None, []):
        return {"features": (None, given)}
    found: dict[str, tuple[Net | None, Node]] = {}
    for one in given.several():
        if net := read_net(one, home, faults, hasher):
            if net.label in found:
                faults.add(one, f"{net.label!r} is there twice. Give each a label.")
            found[net.label] = net, one
    return found


def _paired(
    net: Net | None, sets: Sets, detectors: Sequence[Detector], hasher: Hasher
) -> tuple[OodInputs, dict[str, Any], dict[str, str]]:
    """Return the inputs, their settings, and why each detector that does not suit it does not."""
    read = sets.read_for(net and net.opened.net)
    if net is None:
        head = None if sets.form.factory else read_head(sets.given["train"])
        network = NetworkSource(head, "", {})
        net = Net("", network, network.open(), {"content": hasher(head)})
    reader = Reader.examining(net.opened, read["train"], None)[0]
    for name, examples in _sets(read["test"], read["outliers"]).items():
        opened = reader.open(examples, labelled=name == NORMAL, filled=name)
        next(reader.read(opened, ()), None)
    skips = FitPass(reader, [(one, False) for one in detectors]).skipped if detectors else {}
    return OodInputs(net.network, read), {"data": hasher(read), "net": net.spec}, dict(skips)
