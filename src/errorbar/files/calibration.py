"""Calibrate a model, or any model's predictions, on a file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, final

from errorbar import calibrators
from errorbar._errors import InputError, argument, count, option
from errorbar._files import StrPath
from errorbar._keywords import explains_keywords
from errorbar.calibrators.calibrator import Calibrator, MethodChoice
from errorbar.calibrators.calibrator import calibrate as fit_calibrator
from errorbar.data.tables import Columns
from errorbar.files.prediction_columns import PredictionColumns, as_list, matching
from errorbar.files.prediction_table import Names, open_model, read_labelled
from errorbar.files.saved_columns import Extras, SavedColumns

if TYPE_CHECKING:
    from errorbar.model import Model


@final
@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` learnt. Print it for a summary.

    Attributes:
        calibrated: What to save, or give to `write_predictions`: a new model if the source was a
            model, and otherwise the calibrator.
        calibrator: The step that was fitted, with its `method` and `parameters`.
        n: How many examples it was fitted on.
        notes: How the data were read, and any advice.
    """

    calibrated: "Model | Calibrator"
    calibrator: Calibrator
    n: int
    notes: tuple[str, ...]
    _noun: str

    def __repr__(self) -> str:
        fitted = f"Fitted {self.calibrator.method.name} on {count(self.n, self._noun)}."
        numbers = [f"  {name}  {value:.4g}" for name, value in self.calibrator.parameters.items()]
        return "\n".join([*self.notes, fitted, *numbers])


@explains_keywords()
def calibrate(
    source: "Model | PredictionColumns",
    data: Any,
    *,
    target: Names = None,
    method: MethodChoice = "conformal",
    groups: str | None = None,
    weights: str | None = None,
    features: Names = None,
    level: float = 0.9,
    masks: StrPath | None = None,
    ignore: Any = None,
    columns: Columns | None = None,
) -> Calibration:
    """Learn to repair the predictions of a table or a model, as `errorbar calibrate` does.

    A calibrator remembers its columns, so it can be applied to any later table that has them.

    ```python
    ensemble = eb.files.PredictionColumns(members="fc.*")
    emos = eb.files.calibrate(ensemble, "past.csv", target="y", method="emos").calibrated
    emos.save("emos.errorbar")
    eb.files.write_predictions(emos, "new.csv", "fixed.csv")
    ```

    Args:
        source, data, target, masks, ignore, columns: As for `evaluate`.
        method: A name, or settings from `eb.calibrators`.
        groups: A column whose groups are each covered, or for "crps_net" each learnt.
        weights: A column of density ratios, for a conformal method under covariate shift.
        features: Columns of numbers for "crps_net".
        level: That of an interval which is given by `lower` and `upper` alone.
    """
    name = method if isinstance(method, str) else dict(method).get("name")
    if name == "cv_plus" or isinstance(method, calibrators.CVPlus):
        raise InputError(
            "cv_plus needs a prediction from each fold's model. Use eb.calibrate, in Python."
        )
    predictor = open_model(source, masks, ignore, groups=groups, weights=weights, features=features)
    calibrated: Model | Calibrator
    if isinstance(source, PredictionColumns):
        found = read_labelled(source, data, target, level, columns)
        truth = found._used[0]
        names = matching(found._table, as_list(features), "feature", but=[truth])
        extras = Extras(target=truth, groups=groups, weights=weights, features=names)
        given = extras.read(found._table, found._options, found.rows)
        saved = SavedColumns(forecast=found._settled, extras=extras, missing=found._options.missing)
        p = found.p._with(_index=None)
        calibrated = calibrator = saved.within(fit_calibrator(p, found.y, method=method, **given))
    else:
        from errorbar.files.labelled_pixels import LabelledPixels
        from errorbar.model.model import calibrated as with_step

        if weights or features:
            raise InputError(
                f"A model cannot keep {argument('weights')} or {argument('features')}. "
                "Calibrate its predictions."
            )
        if predictor and predictor.record.dense:
            pixels = LabelledPixels.open(predictor, data, as_list(target), masks, ignore, columns)
            stream, y = pixels.streams()
            calibrated, calibrator = with_step(source, stream, y, method, None, None)
            return Calibration(calibrated, calibrator, calibrator._facts.n, (), "image")
        found = read_labelled(source, data, target, level, columns)
        labels = found._filled(groups, "group")
        calibrated, calibrator = with_step(source, found.p, found.y, method, groups, labels)

    notes = found.notes
    plain = name == "conformal" and calibrator.method.name == "absolute"
    if plain and not found.p._obstacle("interval"):
        cqr = option("method", "cqr")
        notes += (f"Every interval gets one width. To keep their differences, use {cqr}.",)
    noun = predictor.record.example if predictor else "row"
    return Calibration(calibrated, calibrator, len(found.p), notes, noun)
