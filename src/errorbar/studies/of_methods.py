"""A study of every net, method and calibrator on every data set."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, final

from errorbar import _limits
from errorbar._errors import InputError, import_extra
from errorbar._files import StrPath
from errorbar.comparisons.candidates import calibrator_entry, grid, net_entry
from errorbar.comparisons.comparison import Comparison
from errorbar.comparisons.criteria import Criterion
from errorbar.comparisons.datasets import Dataset, hints
from errorbar.comparisons.obstacles import obstacles, shortlist
from errorbar.comparisons.ranks import Ranks
from errorbar.comparisons.splits import Run, runs_of
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.trials import trials_of
from errorbar.jobs.engines.base import Engine
from errorbar.jobs.execute import Outcome
from errorbar.jobs.store import Folder
from errorbar.studies.axes import REGISTRIES, Axis, read_head, size_of
from errorbar.studies.experiment import Experiment, Pairing, Workload, refuse_vast
from errorbar.studies.factories import code_of
from errorbar.studies.forms import Grid
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.sources import StudyFolder, read_dataset
from errorbar.training.settings import Training


@final
class MethodExperiment(Experiment):
    form, example = Grid, "{path: mine.csv, target: strength}"

    def __init__(self, form: Grid, node: Node, home: StudyFolder, faults: Faults, runs: int):
        self._form, self._root, self._home, self._faults = form, node, home, faults
        self._training, self._head = form.training or Training(), read_head(node["head"], faults)
        self._criterion, self._datasets = _criterion(form, node, home, faults), dict[str, Dataset]()
        if form.lightning is not None:
            with faults.at(node["lightning"]):
                import_extra("lightning", extra="lightning", purpose="Training under Lightning")
        size = math.prod(size_of(node[name]) or 1 for name in REGISTRIES)
        refuse_vast(faults, size, _limits.CANDIDATES)
        refuse_vast(faults, size * runs)
        axes = {
            name.removesuffix("s"): Axis(name, home, faults, self._training).read(node[name])
            for name in REGISTRIES
            if node[name].value is not None
        }
        self.places = {(kind, k): at for kind, axis in axes.items() for k, (_, at) in axis.items()}
        self._entries = {kind: [entry for entry, _ in axis.values()] for kind, axis in axes.items()}

    def on(self, name: str, node: Node, seeds: list[int]) -> Workload | None:
        form, root, faults, entries = self._form, self._root, self._faults, self._entries
        nets, runs = entries.get("net") or [net_entry(None)], list[Run]()
        shared = hints(nets, self._head) | {"calibrate": form.calibrate}
        if (dataset := read_dataset(name, node, self._home, faults, **shared)) is None:
            return None
        self._datasets[name] = dataset
        with faults.at(root["score" if form.score else "utility"], f"For {name}: "):
            self._criterion.check(dataset)
        with faults.at(root["folds"] if form.folds else node):
            runs = runs_of(dataset, form.folds, seeds[:1])
        # A network that is only standing in for a faulty one must not be blamed.
        if not all(entries.values()) or (self._head is None and root["head"].value is not None):
            return None
        methods = entries.get("method") or shortlist(dataset)
        steps = entries.get("calibrator") or [calibrator_entry(None)]
        wanted = grid(nets, methods, steps, self._head, self._training)
        refuse_vast(faults, len(wanted) * len(runs) * len(seeds))
        runs = [run._replace(seed=seed) for seed in seeds for run in runs]
        unsuited, lightning = obstacles(dataset, wanted), form.lightning and dict(form.lightning)
        suited = [one for one in wanted if one not in unsuited]
        return Workload(
            [one.label for one in suited],
            [Pairing(one.label, [*one.parts.items()][::-1], unsuited.get(one)) for one in wanted],
            trials_of(dataset, suited, runs, self._criterion, lightning=lightning),
            {name: dataset},
        )

    def compare(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Comparison:
        dataset = self._datasets[outcomes[0].job.data]
        return Comparison(Standings(dataset, self._criterion, outcomes), engine)

    def summary(self, name: str, comparison: Comparison) -> tuple[str, dict[str, Any]]:
        return f"{name}: " * (not comparison.tied) + str(comparison), comparison.to_dict()

    def report(self, comparisons: Mapping[str, Comparison], path: StrPath) -> Path:
        from errorbar.reports.comparison import write_report

        standings = [one._standings for one in comparisons.values()]
        return write_report(standings, path, ranks=Ranks.of(standings))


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
