"""The result of a comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, final

import numpy as np

from errorbar._arrays import Floats, read_only
from errorbar._errors import InputError, count, listing, suggest
from errorbar._files import StrPath
from errorbar._settings import changed
from errorbar.metrics.scores import aligned
from errorbar.ood import thresholds
from errorbar.ood.detectors.base import Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.names import Choice, label, resolve
from errorbar.ood.metrics import Metric, judge

if TYPE_CHECKING:
    import pandas as pd

NORMAL = "test"
_FULL_SUMMARIES, _SHORT_SUMMARY = 3, 5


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


@final
class Comparison:
    """Print it for a summary. A detector's label can be passed to `fit` as it stands."""

    def __init__(
        self,
        trials: dict[str, Trial],
        metrics: Mapping[str, Metric],
        rate: float,
        named: Iterable[Detector] = (),
    ) -> None:
        self._trials, self._metrics, self._rate = trials, metrics, rate
        self._named = set(map(label, named))

    @property
    def accuracy(self) -> dict[str, float | None]:
        """Each network's on the test set, if that has labels."""
        return {name: trial.accuracy for name, trial in self._trials.items()}

    @property
    def skipped(self) -> dict[str, dict[str, str]]:
        """For each network, the detectors that do not suit it, and why."""
        return {name: dict(trial.skipped) for name, trial in self._trials.items()}

    def scores(self, detector: Choice, net: str | None = None) -> dict[str, Floats]:
        """Return one detector's scores of "test" and of each set of outliers.

        Args:
            detector: Its label in the table.
            net: The name of the network, if there are several.
        """
        trial, name = self._trial(net), label(resolve(detector))
        if name not in trial.detectors:
            reason = trial.skipped.get(name) or suggest(name, trial.detectors)
            raise InputError(f"{name} was not compared. {reason}")
        index = list(trial.detectors).index(name)
        return {name: read_only(scores[index]) for name, scores in trial.scores.items()}

    def features(self, net: str | None = None) -> dict[str, Floats]:
        """Return a random few hundred of each set's features, for `eb.plots.feature_projection`."""
        if not (features := self._trial(net).features):
            raise InputError("There are only logits here. Give the features too.")
        return {name: read_only(sample) for name, sample in features.items()}

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each network, detector and set of outliers.

        Beside the metrics of `evaluate`, `false_alarms` and `detected` are the shares of the test
        set and of the outliers that the threshold flags; they are NaN if too few examples were held
        out to set one. `aggregation` is how several layers are joined. `default` tells whether the
        detector, and any shaping or aggregation of the stages, have their default settings.
        """
        return self._table.copy()

    def report(self, path: StrPath) -> Path:
        """Write one HTML file, which needs no network."""
        from errorbar.ood.report import write_report

        return write_report(self, path)

    def _trial(self, net: str | None) -> Trial:
        if net is None and len(self._trials) == 1:
            return next(iter(self._trials.values()))
        if net not in self._trials:
            raise InputError(f"net must be one of {listing(self._trials)}, but got {net!r}.")
        return self._trials[net]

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

        def flagged(scores: Floats) -> float:
            return (
                np.nan if threshold is None else np.count_nonzero(scores > threshold) / len(scores)
            )

        judged = judge(normal, sets.values(), self._metrics, threshold)
        for (name, scores), found in zip(sets.items(), judged, strict=True):
            shares = {"false_alarms": flagged(normal), "detected": flagged(scores)}
            yield {"group": group_of(name), "outliers": name} | found | shares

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

    def __repr__(self) -> str:
        return "\n\n".join(self._summary(net) for net in self._trials)

    def _summary(self, net: str) -> str:
        trial, shown = self._trials[net], self._headline(net)
        shown = shown if len(self._trials) <= _FULL_SUMMARIES else shown.head(_SHORT_SUMMARY)
        title = "AUROC" if len(self._trials) == 1 else f"AUROC of {net}"
        width = len(shown.columns) + (len(shown.columns) > 1)
        rows = [[title, *[*shown.columns, "mean"][:width]]]
        for name, areas in zip(shown.index, shown.to_numpy(), strict=True):
            rows.append([name, *(f"{area:.3f}" for area in [*areas, areas.mean()][:width])])
        notes = [f"One set's 95% interval is about ±{self._margin(net):.3f}."]
        if trial.accuracy is not None:
            notes[0] += f" The network's accuracy is {trial.accuracy:.3f}."
        if more := len(trial.detectors) - len(shown):
            notes.append(f"to_frame() and report(path) hold {count(more, 'further variant')}.")
        if trial.skipped:
            notes.append(f"{len(trial.skipped):,} did not suit the network: see skipped.")
        return "\n".join([aligned(rows), *notes])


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
