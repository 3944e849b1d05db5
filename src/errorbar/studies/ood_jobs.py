"""The job that compares detectors for one network, on one data set, under one seed."""

import tempfile
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, final

import numpy as np
import safetensors
import safetensors.numpy

from errorbar import ood
from errorbar.files.monitor_inputs import open_net
from errorbar.jobs.job import JobContext
from errorbar.jobs.records import REVISION, key_of
from errorbar.jobs.store import Store
from errorbar.ood.detectors.base import DETECTORS
from errorbar.ood.results import Trial
from errorbar.studies.shipped_files import packed, unpacked


@final
@dataclass(frozen=True, eq=False)
class NetworkSource:
    """A network, which is opened only where it runs.

    Attributes:
        source: A path or a name, after any `library` such as "timm:", or else the network itself.
        options: Settings of `ood.Network`.
    """

    source: Any
    library: str
    options: Mapping[str, Any]

    def open(self) -> ood.Network:
        net = self.source
        if isinstance(net, str | Path):
            net = open_net(f"{self.library}{net}", "auto")
        own = dict(net) if isinstance(net, ood.Network) else {"net": net}
        return ood.Network(**own | dict(self.options))


@final
@dataclass(frozen=True, eq=False)
class OodInputs:
    """What jobs share. `sets` has the arguments train, test, outliers and held_out of `compare`."""

    network: NetworkSource
    sets: dict[str, Any]

    def portable(self) -> Self:
        network = replace(self.network, source=packed(self.network.source))
        return replace(self, network=network, sets=packed(self.sets))


@final
@dataclass(frozen=True, eq=False)
class OodJob:
    """Its scores are too many for JSON, so they go to a file beside its result.

    Attributes:
        common: All its settings but the seed.
    """

    data: str
    net: str
    needs: str
    common: Mapping[str, Any]
    seed: int

    @property
    def label(self) -> str:
        return f"{self.net} on {self.data}, seed {self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.common, "seed": self.seed, "revision": REVISION}

    @cached_property
    def key(self) -> str:
        return key_of(self.settings)

    @property
    def bundle(self) -> Hashable:
        return self.key

    @property
    def scores_name(self) -> str:
        return f"scores/{self.key}.safetensors"

    def run(self, inputs: OodInputs, context: JobContext) -> dict[str, Any]:
        asked = {name: self.common[name] for name in ("detectors", "grid", "false_alarm_rate")}
        with tempfile.TemporaryDirectory(prefix="errorbar-") as name:
            network = replace(inputs.network, source=unpacked(inputs.network.source, Path(name)))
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

    def restored(self, result: Mapping[str, Any], store: Store) -> Trial | None:
        """Return None if the file of scores is gone or damaged."""
        try:
            arrays = safetensors.numpy.load(store.read(self.scores_name) or b"")
        except safetensors.SafetensorError:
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
