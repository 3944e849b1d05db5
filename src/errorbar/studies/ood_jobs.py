"""The job that compares detectors for one network, on one data set, under one seed."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np
import safetensors
import safetensors.numpy

from errorbar import ood
from errorbar._errors import listing, warn
from errorbar.jobs.job import REVISION, Job, JobContext, TableRow
from errorbar.jobs.shipped_files import packed, unpacked
from errorbar.jobs.store import Folder
from errorbar.ood.detectors.base import DETECTORS
from errorbar.ood.results import Trial
from errorbar.studies.ood_nets import NetworkSource

_WORDS = ("detector", "family", "shaping", "aggregation", "default", "group", "outliers")


@final
class OodInputs(NamedTuple):
    """What jobs share. `sets` has the arguments train, test, outliers and held_out of `compare`."""

    network: NetworkSource
    sets: dict[str, Any]

    def portable(self) -> "OodInputs":
        net, _, options = self.network
        sets = packed(self.sets, options.get("batch_size"))
        return OodInputs(self.network._replace(net=packed(net)), sets)


@final
@dataclass(frozen=True, eq=False)
class OodJob(Job):
    """Its scores are too many for JSON, so they go to a file beside its result.

    Attributes:
        common: All its settings but the seed.
    """

    data: str
    net: str
    common: Mapping[str, Any]
    seed: int

    @property
    def needs(self) -> str:
        return listing((self.data, self.net))

    @property
    def label(self) -> str:
        return f"{self.net} on {self.data}, seed {self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.common, "seed": self.seed, "revision": REVISION}

    @property
    def scores_name(self) -> str:
        return f"scores/{self.key}.safetensors"

    def run(self, inputs: OodInputs, context: JobContext) -> dict[str, Any]:
        asked = {name: self.common[name] for name in ("detectors", "grid", "false_alarm_rate")}
        with tempfile.TemporaryDirectory(prefix="errorbar-") as name:
            network = inputs.network._replace(net=unpacked(inputs.network.net, Path(name)))
            sets, began = unpacked(inputs.sets, Path(name)), time.perf_counter()
            found = ood.compare(network.open(), **sets, **asked, seed=self.seed, progress=False)
        trial = found._trial(None)
        parts = {"scores": trial.scores, "features": trial.features}
        arrays = {f"{part}/{k}": one for part, each in parts.items() for k, one in each.items()}
        arrays |= {f"held_out/{n}": one for n, one in enumerate(trial.calibration)}
        whole = {name: np.ascontiguousarray(one) for name, one in arrays.items()}
        context.store.write(self.scores_name, safetensors.numpy.save(whole))
        return {
            "rows": found.to_frame().drop(columns="net").to_dict("records"),
            "detectors": {label: one.spec() for label, one in trial.detectors.items()},
            "sets": list(trial.scores),
            "accuracy": trial.accuracy,
            "skipped": trial.skipped,
            "detector_caveats": {label: list(each) for label, each in trial.caveats.items()},
            "seconds": time.perf_counter() - began,
        }

    def rows(self, result: Mapping[str, Any]) -> Iterator[TableRow]:
        names = {"data": self.data, "net": self.net, "seed": self.seed}
        for row in result.get("rows", [{}]):
            scores = {name: _cell(name, value) for name, value in row.items()}
            yield names, scores, {name: result.get(name) for name in ("accuracy", "seconds")}

    def restored(self, result: Mapping[str, Any], folder: Folder) -> Trial | None:
        try:
            arrays = safetensors.numpy.load(folder.read(self.scores_name) or b"")
        except safetensors.SafetensorError:
            warn(
                f"The report lacks {self.label}, as {self.scores_name} is lost or damaged. Remove "
                f"{self.key}.json from {folder.path / 'results'}, and run the study again."
            )
            return None
        sets, detectors = result["sets"], result["detectors"]
        return Trial(
            detectors={label: DETECTORS.resolve(spec) for label, spec in detectors.items()},
            scores={name: arrays[f"scores/{name}"] for name in sets},
            calibration=[arrays[f"held_out/{n}"] for n in range(len(detectors))],
            accuracy=result["accuracy"],
            features={n: arrays[f"features/{n}"] for n in sets if f"features/{n}" in arrays},
            skipped=result["skipped"],
            caveats=result["detector_caveats"],
        )


def _cell(name: str, value: Any) -> Any:
    """A result spells NaN as text, which is also how pandas may have left an absent word."""
    if name in _WORDS:
        return None if name in ("shaping", "aggregation") and value == "nan" else value
    return float(value) if isinstance(value, str) else value
