"""A fitted model."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

import pandas as pd
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader

from errorbar._arrays import Array, Floats, floats
from errorbar._errors import InputError, warn
from errorbar._files import StrPath
from errorbar._keywords import explains_keywords
from errorbar.calibrators.calibrator import Calibrator, MethodChoice, calibrate, resolve_method
from errorbar.calibrators.held_out.corrections import read_correction
from errorbar.data.batches import in_order
from errorbar.data.images.opening import is_indexable
from errorbar.data.tables import Columns
from errorbar.inference.calibration import Corrected
from errorbar.inference.method import METHODS, Fitted, Posterior
from errorbar.metrics import Scores, evaluate
from errorbar.model.familiarity import Fingerprints
from errorbar.model.monitoring.watching import Watch
from errorbar.model.predicting import imaging, rows
from errorbar.model.predicting.tiling import Result, Wanted
from errorbar.model.predicting.totals import total_names
from errorbar.model.record import Record
from errorbar.model.saving import save_model
from errorbar.prediction import Continuous, Prediction, Samples, annotate, concatenate
from errorbar.training.members import Members

if TYPE_CHECKING:
    from errorbar.ood import Monitor, Network
    from errorbar.ood.extractors.base import Extractor

_BY_HAND = (
    "Use eb.evaluate(model.predict(x), y), with units= for rows that are not independent, or "
    "groups= to score each group apart. The group column of fitting gives the units unasked."
)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Preprocessing, networks and calibration together. Get one from `fit`, `wrap` or `load`.

    Print it to see how the data were read, and its scores on held-out rows.
    """

    _record: Record
    _members: Members
    _importance: Floats | None
    _fingerprints: Fingerprints
    # What held-out rows taught, besides the record's numbers: a copula, class sets, known units.
    _learnt: Mapping[str, Array] = field(default_factory=dict)
    # In the order of use, each with the name of the column that holds its groups.
    _calibrators: tuple[tuple[Calibrator, str | None], ...] = ()
    _watch: Watch | None = None

    @property
    def task(self) -> str:
        """Such as "regression" or "segmentation"."""
        return self._record.targets.task

    @property
    def held_out(self) -> Scores | None:
        """Scores on the rows that calibrated it, from members that did not train on them.

        None if it was not calibrated on such rows. `calibrate` leaves them alone.
        """
        return self._record.held_out_scores

    @property
    def diagnostics(self) -> dict[str, Any]:
        """What the method found or chose, such as Laplace's evidence or HMC's R-hat."""
        return copy.deepcopy(self._record.facts)

    @property
    def monitor(self) -> "Monitor | None":
        """The one that `with_monitor` gave it, if any."""
        return self._watch and self._watch.monitor

    @cached_property
    def _posterior(self) -> Posterior:
        fitted = Fitted(self._members, self._record.facts)
        raw = METHODS.resolve(self._record.method).posterior(fitted, self._record.seed)
        correction = self._record.correction
        return raw if correction is None else Corrected(raw, read_correction(correction))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_posterior"}

    @explains_keywords()
    def predict(self, x: Any, *, columns: Columns | None = None) -> Prediction:
        """Return the predictive distribution of each example, in the order given.

        Args:
            x: In the form used for training: an array or tensor, a DataFrame or the path of a
                table, or a torch data set or loader. Columns of a table are matched by name.
                Images may be a folder, files or a table of their names, however they came before.
            columns: How to read this file, where it leaves doubt.
        """
        if self._record.dense:
            return imaging.one_prediction(self, list(self.predict_batches(x, columns=columns)))
        if self._record.example == "image" and (isinstance(x, pd.Series) or is_indexable(x)):
            return rows.predict_rows(self, x, columns)  # It keeps an index, and stacks no batches.
        ordered = in_order(x) if isinstance(x, DataLoader) or self._record.example == "row" else x
        return concatenate(self.predict_batches(ordered, columns=columns))

    def predict_batches(self, x: Any, *, columns: Columns | None = None) -> Iterator[Prediction]:
        """Yield a prediction for each batch of a loader or iterator, or each chunk of a file.

        Only one batch is in memory at a time. A model of pixels yields one for each image.
        """
        if self._record.dense:
            return (result.p for result in self._pixels(x, columns, ["prediction"]))
        return rows.row_batches(self, x, columns)

    @explains_keywords()
    def calibrate(
        self,
        x: Any,
        y: Any = None,
        *,
        method: MethodChoice = "conformal",
        groups: str | None = None,
        ignore: Any = None,
        columns: Columns | None = None,
    ) -> "Model":
        """Return a new model whose predictions are calibrated on examples unused in training.

        Args:
            x: As for `predict`.
            y: The true values. A table that holds them needs their column names, or nothing if
                those are as in training. A data set or loader brings its own. For pixels, masks
                or maps in any form that `fit` takes; one image is in memory at a time.
            method: A name, or settings from `eb.calibrators`. Steps add up; a conformal one must
                be the last.
            groups: The name of a column, which later tables must have too.
            ignore: Values that mark a pixel's target as unknown, besides those in training.
        """
        if not self._is_dense(ignore):
            p, y, labels = rows.with_truth(self, x, y, columns, groups)
            return calibrated(self, p, y, method, groups, labels)[0]
        if groups is not None:
            raise InputError("A model of pixels cannot keep groups. Calibrate one for each.")
        units = rows.units_in(self, x, columns)
        p, y = imaging.labelled_pixels(self, x, y, columns, ignore, units)
        return calibrated(self, p, y, method, None, None)[0]

    def with_monitor(self, monitor: "Monitor | None", false_alarm_rate: float = 0.05) -> "Model":
        """Return a new model whose predictions also flag what the monitor finds unusual.

        Args:
            monitor: From `eb.ood.fit` on this model, before or after `calibrate`. It is saved in
                the model's file. None takes the present one away.
            false_alarm_rate: The most that it flags normal examples, on average. The model's own
                flags come on top.
        """
        watch = None if monitor is None else Watch.of(self, monitor, false_alarm_rate)
        return replace(self, _watch=watch)

    @explains_keywords(group=_BY_HAND, groups=_BY_HAND, units=_BY_HAND)
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        level: float = 0.9,
        ignore: Any = None,
        columns: Columns | None = None,
    ) -> Scores:
        """Predict, and score as `eb.evaluate` does. The other arguments are as for `calibrate`.

        Masks are read as they were in training, and one image is in memory at a time. If a table
        has the `group` column of fitting, that gives the `units`.
        """
        if self._is_dense(ignore):
            units = rows.units_in(self, x, columns)
            p, y = imaging.labelled_pixels(self, x, y, columns, ignore, units)
        else:
            p, y, _ = rows.with_truth(self, x, y, columns, None)
            units = p._units
        scores = evaluate(p, y, level=level)
        if self._record.grouped and units is None:
            warn(
                f"The model was fitted with groups, but those of these {self._record.example}s are "
                "unknown, so the scores' intervals take them as independent. If they are not, use "
                "eb.evaluate(model.predict(x), y, units=...)."
            )
        return scores

    def draws(self, x: Any) -> Iterator[Array]:
        """For a model of pixels, yield each image's draws: `(draw, height, width)`, and channels.

        A draw is the likeliest labels, or the means, that one network gives the whole image. It has
        none of the noise of single pixels, and `calibrate` does not change it.
        """
        return (result.draws for result in self._pixels(x, None, ["draws"]))

    def measure(self, x: Any, function: Callable[[Array], ArrayLike] | None = None) -> Continuous:
        """Put an error bar on an area, a count or any other measure of each image.

        Args:
            function: By default each class's area or each channel's sum, as calibrated on the
                held-out images. Your own takes one of an image's `draws`, and returns a number or
                several. That gives `Samples`, which differ too little until `eb.calibrate` has
                compared them with true values.
        """
        parts = []
        for result in self._pixels(x, None, ["draws" if function else "totals"]):
            values = [*map(function, result.draws)] if function else result.totals
            if not isinstance(values, Continuous):
                if len(values) < 2:
                    name = self._record.method["name"]
                    raise InputError(
                        f"{name} makes a single draw. Fit with a method that makes more."
                    )
                values = Samples(floats(values, "What function returns")[:, None])
            parts.append(values)
        if not parts:
            raise InputError("x holds no images.")
        targets: Any = self._record.targets
        return annotate(concatenate(parts), names=None if function else total_names(targets))

    def save(self, path: StrPath) -> None:
        """Write one file. If writing is interrupted, an older file at `path` stays whole."""
        save_model(self, path)

    def _ood_extractor(self, network: "Network") -> "Extractor":
        from errorbar.model.monitoring.extracting import ModelExtractor

        return ModelExtractor(self, network)

    def _is_dense(self, ignore: Any) -> bool:
        if ignore is not None and not self._record.dense:
            raise InputError(
                f"ignore is for pixels, but this model does {self.task}. Leave it out."
            )
        return self._record.dense

    def _pixels(self, x: Any, columns: Columns | None, wanted: Wanted) -> Iterator[Result]:
        if not self._record.dense:
            raise InputError(f"Only a model of pixels draws images, but this one does {self.task}.")
        options = rows.reading_options(self, columns)
        pictures = imaging.pictures_of(self, x, None, options, labelled=False)
        return imaging.pixels(self, pictures, wanted, units=rows.units_in(self, x, columns))

    def __repr__(self) -> str:
        return f"<Model. {self._record.headline()}>"

    def __str__(self) -> str:
        steps = [f"\n\nThen calibrated by {c.method.name}." for c, _ in self._calibrators]
        steps += [f"\n\n{self._watch}"] if self._watch else []
        return self._record.describe() + "".join(steps)


def record_of(model: Model) -> Record:
    """Give the layers above access to what is not public."""
    return model._record


def calibrated(
    model: Model, p: Any, y: Any, method: MethodChoice, column: str | None, groups: Any
) -> tuple[Model, Calibrator]:
    """Add a calibrator that learns from the model's own prediction `p`, or a stream of them."""
    kind = "labels" if model._record.targets.floor == () else "numbers"
    chosen = resolve_method(method, "pixel " * model._record.dense + kind)
    if chosen.needs:
        raise InputError(f"A model cannot keep {chosen.name}. Use eb.calibrate on its predictions.")
    calibrator = calibrate(p, y, method=chosen, groups=groups)
    return replace(model, _calibrators=(*model._calibrators, (calibrator, column))), calibrator
