"""The result of a comparison."""

from pathlib import Path
from typing import TYPE_CHECKING, final

from errorbar._arrays import Floats, read_only
from errorbar._errors import InputError, count, listing, suggest
from errorbar._files import StrPath
from errorbar.metrics.scores import aligned
from errorbar.ood.detectors.names import Choice, label, resolve
from errorbar.ood.results import Results, Trial

if TYPE_CHECKING:
    import pandas as pd

_FULL_SUMMARIES, _SHORT_SUMMARY = 3, 5


@final
class Comparison(Results):
    """Print it for a summary. A detector's label can be passed to `fit` as it stands."""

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
        from errorbar.ood.findings import Findings
        from errorbar.reports.detectors import write_report

        return write_report(Findings(self), path)

    def _trial(self, net: str | None) -> Trial:
        if net is None and len(self._trials) == 1:
            return next(iter(self._trials.values()))
        if net not in self._trials:
            raise InputError(f"net must be one of {listing(self._trials)}, but got {net!r}.")
        return self._trials[net]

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
