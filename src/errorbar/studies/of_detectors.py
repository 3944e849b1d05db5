"""A study of detectors: every network on every data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, final

import pandas as pd

from errorbar import _limits
from errorbar._arrays import json_rows
from errorbar._errors import InputError, listing
from errorbar._files import HTML_REPORT, StrPath, replacing
from errorbar.jobs.content_hash import Hasher
from errorbar.jobs.engines.base import Engine
from errorbar.jobs.execute import Outcome
from errorbar.jobs.store import Folder
from errorbar.ood.comparing import _sets
from errorbar.ood.comparison import Comparison
from errorbar.ood.detectors.base import DETECTORS, Detector
from errorbar.ood.detectors.names import label, resolve
from errorbar.ood.fit_pass import FitPass
from errorbar.ood.reading.reader import Reader
from errorbar.ood.results import NORMAL, Trial
from errorbar.studies.axes import items_of, require_whole
from errorbar.studies.experiment import Experiment, Pairing, Workload, refuse_vast
from errorbar.studies.fill import fill
from errorbar.studies.forms import Ood
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.ood_jobs import OodInputs, OodJob
from errorbar.studies.ood_nets import Net, features_of, read_net
from errorbar.studies.ood_sets import read_sets
from errorbar.studies.sources import StudyFolder

_EMPTY = "<!doctype html>\n<title>OOD study</title>\n<p>No job has finished yet.</p>\n"


@final
class DetectorExperiment(Experiment):
    """With no network, the data are features."""

    form, example = Ood, "{train: train.npz, test: test.npz, outliers: {near: near.npz}}"

    def __init__(self, form: Ood, node: Node, home: StudyFolder, faults: Faults, runs: int):
        self._form, self._home, self._faults, self._hasher = form, home, faults, Hasher()
        refuse_vast(faults, len(node["detectors"].several()), _limits.DETECTORS)
        refuse_vast(faults, len(node["nets"].several()) * runs)
        self._detectors = _detectors(node["detectors"], faults)
        places = {("detector", label(one)): at for one, at in self._detectors.items()}
        self._of_features, self._nets = not node["nets"].value, list[Net]()
        for one in () if self._of_features else node["nets"].several():
            if net := read_net(one, home, faults, self._hasher):
                if places.setdefault(("net", net.label), one) is not one:
                    faults.add(one, f"{net.label!r} is there twice. Give each a label.")
                self._nets.append(net)
        self.places = places

    def on(self, name: str, node: Node, seeds: list[int]) -> Workload | None:
        if (sets := read_sets(node, self._home, self._faults)) is None:
            return None
        nets, form, pairings, jobs, shared_data = self._nets, self._form, [], [], {}
        with self._faults.at(node["train"]):
            nets = [features_of(sets.given["train"], self._hasher)] if self._of_features else nets
        for net in nets:
            try:
                read = sets.read_for(None if self._of_features else net.opened)
                skipped, content = self._skipped(net, read), self._hasher(read)
            except InputError as error:
                pairings.append(Pairing(net.label, [("net", net.label)], str(error)))
                continue
            pairings.append(Pairing(net.label, [("net", net.label)], None))
            for one in map(label, self._detectors):
                title = f"{one} with {net.label}"
                pairings.append(Pairing(title, [("detector", one)], skipped.get(one)))
            kept = [one.spec() for one in self._detectors if label(one) not in skipped]
            common: dict[str, Any] = {"data": content, "net": net.spec, "grid": form.grid}
            common["detectors"] = kept or ("all" if form.detectors == "all" else None)
            common["false_alarm_rate"] = form.false_alarm_rate
            jobs += [OodJob(name, net.label, common, seed) for seed in seeds]
            shared_data[listing((name, net.label))] = OodInputs(net.source, read)
        return Workload(list(dict.fromkeys(job.net for job in jobs)), pairings, jobs, shared_data)

    def _skipped(self, net: Net, read: Mapping[str, Any]) -> Mapping[str, str]:
        """Try a batch of each set, and say why each detector that does not suit it does not."""
        reader = Reader.examining(net.opened, read["train"], None)[0]
        for name, examples in _sets(read["test"], read["outliers"]).items():
            next(reader.read(reader.open(examples, labelled=name == NORMAL, filled=name), ()), None)
        wanted = [(one, False) for one in self._detectors]
        return FitPass(reader, wanted).skipped if wanted else {}

    def compare(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Any:
        """To a comparison, each seed of a network is a network of its own."""
        trials, seeded = {}, len({one.job.seed for one in outcomes}) > 1
        for job, record, _ in outcomes:
            if record and (trial := job.restored(record["result"], folder)):
                trials[job.net + f", seed {job.seed}" * seeded] = trial
        return self._compared(trials) if trials else None

    def _compared(self, trials: dict[str, Trial]) -> Comparison:
        return Comparison(trials, {}, self._form.false_alarm_rate, self._detectors)

    def summary(self, name: str, comparison: Comparison) -> tuple[str, dict[str, Any]]:
        areas = {net: each.mean(axis=1) for net, each in comparison._areas.items()}
        ranking = pd.concat(areas, names=["net"]).sort_values(ascending=False, kind="stable")
        facts = {"accuracy": comparison.accuracy, "skipped": comparison.skipped}
        rows = json_rows(ranking.rename("auroc").reset_index())
        return f"{name}:\n{comparison}", facts | {"ranking": rows}

    def report(self, comparisons: Mapping[str, Comparison], path: StrPath) -> Path:
        if not comparisons:
            with replacing(path, HTML_REPORT) as temporary:
                temporary.write_text(_EMPTY)
            return Path(path)
        first, *others = comparisons.values()
        every = {f"{k} / {n}": t for k, one in comparisons.items() for n, t in one._trials.items()}
        return (self._compared(every) if others else first).report(path)


def _detectors(node: Node, faults: Faults) -> dict[Detector, Node]:
    found: dict[Detector, Node] = {}
    for one in () if node.value in (None, "all") else items_of(node, faults):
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
