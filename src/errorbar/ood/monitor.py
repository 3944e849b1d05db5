"""A fitted detector with its threshold, and what it makes of new examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, final

import numpy as np

from errorbar._arrays import Array, Floats, read_only
from errorbar._errors import InputError, count, option, silenced, warn
from errorbar._files import StrPath
from errorbar._settings import Settings
from errorbar.data.source import Batches
from errorbar.ood import thresholds
from errorbar.ood.detectors.base import Detector
from errorbar.ood.detectors.combined import Combined
from errorbar.ood.fit_pass import Fitted, columns_for
from errorbar.ood.reading.reader import Reader
from errorbar.ood.rows import LABELS
from errorbar.ood.saving import save
from errorbar.ood.thresholds import ShiftTest
from errorbar.ood.wording import named

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_RATE = 0.05


@final
class History(Settings):
    """How a monitor came about.

    Attributes:
        size: The examples that it was fitted on.
        doubtful: Whether the network may have trained on the held-out ones.
        trained: The share of those that it is known to have trained on, if that affects the scores.
    """

    label: str
    size: int
    doubtful: bool = False
    trained: float = 0.0

    @property
    def caveat(self) -> str:
        """Why no rate is promised, or "". Only a monitor of format 1 has a threshold even so."""
        why = "Such examples look more usual than new ones, so no false-alarm rate is promised."
        if self.trained:
            return (
                f"The model was trained on about {self.trained:.0%} of the held-out examples. "
                f"{why} Fit the monitor with others, as in {option('held_out', 'PATH')}."
            )
        return self.doubtful * (
            f"The network may have been trained on the held-out examples. {why} Fit the monitor "
            f"with others as {named('held_out')}, or with {option('held_out', 0.2)} if "
            f"{named('net')} has never seen {named('x')}."
        )


@final
@dataclass(frozen=True, eq=False)
class Reading:
    """What a monitor made of some examples, in one pass.

    Attributes:
        scores: Higher is more unusual.
        logits: The network's own, with no shaping; None unless it is a classifier.
        labels: The numbers of the classes that the data brought, if any.
        names: Those of the files, if any.
    """

    scores: Floats
    logits: Floats | None
    labels: Array | None
    names: Sequence[str] | None
    _calibration: Floats = field(repr=False)
    _caveat: str = field(repr=False)
    _index: Any = field(default=None, repr=False)

    @property
    def predicted(self) -> Array | None:
        """The index of each example's largest logit."""
        return None if self.logits is None else self.logits.argmax(1)

    @property
    def p_values(self) -> Floats:
        """As `Monitor.p_value`."""
        return thresholds.p_values(self._threshold_scores(), self.scores)

    def flag(
        self,
        false_alarm_rate: float | None = None,
        *,
        false_discovery_rate: float | None = None,
        confidence: float | None = None,
    ) -> Array:
        """As `Monitor.flag`."""
        size = len(self._calibration)
        if false_discovery_rate is None:
            rate = DEFAULT_RATE if false_alarm_rate is None else false_alarm_rate
            return self.p_values <= thresholds.cutoff(size, rate, confidence)
        if (false_alarm_rate, confidence) != (None, None):
            raise InputError(
                f"Give {named('false_discovery_rate')} alone, or else {named('false_alarm_rate')}."
            )
        return thresholds.discoveries(self.p_values, false_discovery_rate, size)

    def shift_test(self) -> ShiftTest:
        """As `Monitor.shift_test`."""
        return thresholds.shift_test(self._threshold_scores(), self.scores)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each example, under the index of a DataFrame that was read."""
        import pandas as pd

        p = self.p_values if len(self._calibration) else None
        columns = {"name": self.names, "score": self.scores, "p_value": p}
        columns |= {"predicted": self.predicted, "label": self.labels}
        present = {name: part for name, part in columns.items() if part is not None}
        return pd.DataFrame(present, index=self._index)

    def _threshold_scores(self) -> Floats:
        if self._caveat and not len(self._calibration):
            raise InputError(self._caveat)
        if self._caveat:
            warn(self._caveat)
        return self._calibration


@final
@dataclass(frozen=True, eq=False, repr=False)
class Monitor:
    """Tells how unusual inputs are. Get one from `eb.ood.fit` or `eb.ood.load`.

    Each method takes any data that `fit` does, and runs the network over them once.
    """

    _reader: Reader
    _fitted: Fitted
    _calibration: Floats
    _history: History
    _probe: Array | None

    @property
    def detector(self) -> Detector:
        """The settings in use: for "auto", what it stands for here, or what it chose."""
        detector = self._fitted.detector._settled(self._reader.anatomy)
        if not isinstance(detector, Combined):
            return detector
        return detector._with(detectors=[detector.detectors[i] for i in self._fitted.state["kept"]])

    @property
    def held_out_scores(self) -> Floats:
        """The sorted scores of the normal examples that set the threshold."""
        return read_only(self._calibration)

    def score(self, x: Any) -> Floats:
        """Return a number for each example, which is higher for more unusual ones."""
        return self._read(self._reader.open(x)).scores

    def p_value(self, x: Any) -> Floats:
        """Return the share of normal examples that score at least as high, counting this one.

        For a new normal example, the chance of a p-value of at most a is at most a.
        """
        self._require_threshold()
        return self._read(self._reader.open(x)).p_values

    def flag(
        self,
        x: Any,
        false_alarm_rate: float | None = None,
        *,
        false_discovery_rate: float | None = None,
        confidence: float | None = None,
    ) -> Array:
        """Return True for the unusual examples.

        The rates hold if new normal examples are exchangeable with the held-out ones, so the
        network must not have trained on those. They say nothing of how many outliers are found.

        Args:
            false_alarm_rate: The most that normal examples are flagged, on average over held-out
                sets; 0.05 by default.
            false_discovery_rate: In its place, the most that this batch's flags are false, on
                average. A flag then depends on the rest of the batch.
            confidence: Keep `false_alarm_rate` for this share of held-out sets.
        """
        rates = {"false_discovery_rate": false_discovery_rate, "confidence": confidence}
        self._require_threshold(false_alarm_rate=false_alarm_rate, **rates)
        return self._read(self._reader.open(x)).flag(false_alarm_rate, **rates)

    def shift_test(self, x: Any) -> ShiftTest:
        """Test whether a whole batch is unlike the normal examples, even if no single one is."""
        self._require_threshold()
        return self._read(self._reader.open(x)).shift_test()

    def read(self, x: Any) -> Reading:
        """Return all of the above, and the logits and labels, from one pass."""
        return self._read(self._reader.open(x, labelled=True), logits=True)

    def save(self, path: StrPath) -> None:
        """Write one file, which holds no code and not the network."""
        save(self, path)

    def _spectrum(self) -> tuple[Floats, int] | None:
        """For `eb.plots.spectrum`: the variances, and how many of them are the principal ones."""
        own = self._fitted.state.get("own", {})
        if not {"spectrum", "residual"} <= own.keys():
            return None
        return own["spectrum"], len(own["spectrum"]) - own["residual"].shape[1]

    @property
    def _blank(self) -> Reading:
        return Reading(np.zeros(0), None, None, None, self._calibration, self._history.caveat)

    def _require_threshold(self, **rates: float | None) -> None:
        """Fail before the pass."""
        with silenced():
            _ = self._blank.flag(**rates) if rates else self._blank.p_values

    def _read(self, data: Batches, *, logits: bool = False) -> Reading:
        title, classes = "Scoring" * ((data.size or 0) > 1000), self._reader.classes * logits
        scores, outputs, labels = [np.zeros(0)], [np.zeros((0, classes))], []
        for rows in self._reader.read(data, columns_for([self._fitted.plan]), title):
            scores.append(self._fitted.score(rows))
            outputs += [rows.logits] if classes else []
            labels += [rows.labels] if LABELS in rows._columns else []
        return replace(
            self._blank,
            scores=np.concatenate(scores),
            logits=np.concatenate(outputs) if classes else None,
            labels=np.concatenate(labels) if labels else None,
            names=data.names,
            _index=None if data.names else data.index,
        )

    @property
    def _sizes(self) -> str:
        held = len(self._calibration)
        threshold = f"a threshold from {held:,} others" if held else "no threshold"
        return f"{count(self._history.size, 'example')}, with {threshold}"

    def __repr__(self) -> str:
        return f"<Monitor: {self._history.label}, fitted on {self._sizes}>"
