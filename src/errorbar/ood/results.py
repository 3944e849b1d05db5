"""The scores of a comparison, and the tables that its summary and its report are made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, final

import numpy as np

from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar._settings import changed
from errorbar.ood import thresholds
from errorbar.ood.detectors.base import Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.names import label
from errorbar.ood.metrics import Metric, judge

if TYPE_CHECKING:
    import pandas as pd

NORMAL = "test"


@final
class Trial(NamedTuple):
    """All that one network gave.

    Attributes:
        scores: For `NORMAL` and each set of outliers, of shape `(detector, example)`.
        calibration: Each detector's sorted held-out scores.
        features: A small sample of each set's.
        skipped, caveats: By the detector's label.
    """

    detectors: dict[str, Detector]
    scores: dict[str, Floats]
    calibration: list[Floats]
    accuracy: float | None
    features: dict[str, Floats]
    skipped: dict[str, str]
    caveats: dict[str, Sequence[str]]


class Results:
    def __init__(
        self,
        trials: dict[str, Trial],
        metrics: Mapping[str, Metric],
        rate: float,
        named: Iterable[Detector] = (),
    ) -> None:
        self._trials, self._metrics, self._rate = trials, metrics, rate
        self._named = set(map(label, named))

    @cached_property
    def _table(self) -> "pd.DataFrame":
        import pandas as pd

        rows = []
        for net, trial in self._trials.items():
            for index, (name, detector) in enumerate(trial.detectors.items()):
                start = {"net": net, "detector": name} | _description(detector)
                rows += [start | found for found in self._judged(trial, index)]
        return pd.DataFrame(rows)

    def _judged(self, trial: Trial, index: int) -> Iterator[dict[str, Any]]:
        sets = {name: scores[index] for name, scores in trial.scores.items()}
        normal, threshold = sets.pop(NORMAL), self._threshold(trial, index)
        for name, scores in sets.items():
            shares = [
                np.nan if threshold is None else np.mean(s > threshold) for s in (normal, scores)
            ]
            found = judge(normal, scores, self._metrics, threshold)
            found |= {"false_alarms": shares[0], "detected": shares[1]}
            yield {"group": group_of(name), "outliers": name} | found

    def _threshold(self, trial: Trial, index: int) -> float | None:
        try:
            return thresholds.threshold(trial.calibration[index], self._rate)
        except InputError:  # Too few were held out, which must not cost the other results.
            return None

    @cached_property
    def _areas(self) -> dict[str, "pd.DataFrame"]:
        """Each network's mean AUROC by detector and group, from the best mean of groups down."""
        found = {}
        for net, rows in self._table.groupby("net", sort=False):
            areas = rows.pivot_table("auroc", "detector", "group", sort=False)
            order = areas.mean(axis=1).sort_values(ascending=False, kind="stable").index
            found[str(net)] = areas.loc[order]
        return found

    def _headline(self, net: str) -> "pd.DataFrame":
        """The areas of the detectors that were named, or else of each one's defaults.

        The best of many variants has been tuned on these very outliers, so they are left out.
        """
        areas, detectors = self._areas[net], self._trials[net].detectors
        wanted = self._named or {name for name, one in detectors.items() if _is_standard(one)}
        return areas.loc[[name for name in areas.index if name in wanted] or areas.index]

    def _margin(self, net: str | None = None) -> float:
        """Half the width of a typical interval of AUROC."""
        rows = self._table if net is None else self._table[self._table["net"] == net]
        return float((rows["auroc_high"] - rows["auroc_low"]).median() / 2)

    def _caveats_of(self, detectors: Iterable[Detector]) -> list[str]:
        names = [name for name in map(label, detectors) if name != "auto"]
        each = (t.caveats.get(name, ()) for t in self._trials.values() for name in names)
        return list(dict.fromkeys(caveat for caveats in each for caveat in caveats))


def group_of(name: str) -> str:
    return name.partition("/")[0]


def _is_standard(detector: Detector) -> bool:
    """Tell whether it is a detector as published, or a shaping as published: with energy."""
    settings = changed(detector).keys()
    shaped = detector.name == "energy" and settings == {"shaping"}
    return not settings or (shaped and _description(detector)["default"])


def _description(detector: Detector) -> dict[str, Any]:
    own, shaping, aggregation = set(changed(detector)), None, None
    if isinstance(detector, LogitDetector) and detector.shaping:
        shaping = detector.shaping.name
        own -= set() if changed(detector.shaping) else {"shaping"}
    if isinstance(detector, FeatureDetector):
        staged = detector.layers == "stages"
        aggregation = detector.aggregation if staged or len(detector.layers or ()) > 1 else None
        own -= {"layers", "aggregation"} if staged else set()
    return {
        "family": detector.name,
        "shaping": shaping,
        "aggregation": aggregation,
        "default": not own,
    }
