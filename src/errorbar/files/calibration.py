"""Calibrate a model, or any model's predictions, on a file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, final

from errorbar import calibrators
from errorbar._arrays import as_list, check_level
from errorbar._container import require_savable
from errorbar._errors import InputError, argument, count, option
from errorbar._files import StrPath
from errorbar._keywords import explains_keywords
from errorbar.calibrators.calibrator import Calibrator, MethodChoice
from errorbar.calibrators.calibrator import calibrate as fit_calibrator
from errorbar.data.tables import Columns
from errorbar.files.output_table import Out, check_output, write_predictions
from errorbar.files.prediction_columns import PredictionColumns, matching
from errorbar.files.prediction_table import Names, open_model, read_labelled
from errorbar.files.saved_columns import Extras, SavedColumns
from errorbar.files.summary import Summary, path_text

if TYPE_CHECKING:
    from errorbar.model import Model


@final
@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Summary):
    """What `calibrate` learnt. Print it for a summary.

    Attributes:
        calibrated: What to save, or give to `write_predictions`: a new model if the source was a
            model, and otherwise the calibrator.
    """

    calibrated: "Model | Calibrator"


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
    save: StrPath | None = None,
    apply: Any = None,
    out: Out = None,
) -> Calibration:
    """Learn to repair the predictions of a table or a model, as `errorbar calibrate` does.

    A calibrator remembers its columns, so it can be applied to any later table that has them.

    ```python
    ensemble = eb.files.PredictionColumns(members="fc.*")
    emos = eb.files.calibrate(ensemble, "past.csv", target="y", method="emos", save="emos.errorbar")
    eb.files.write_predictions(emos.calibrated, "new.csv", "fixed.csv")
    ```

    Args:
        source, data, target, masks, ignore, columns: As for `evaluate`.
        method: A name, or settings from `eb.calibrators`.
        groups: A column whose groups are each covered, or for "crps_net" each learnt.
        weights: A column of density ratios, for a conformal method under covariate shift.
        features: Columns of numbers for "crps_net".
        level: That of an interval which is given by `lower` and `upper` alone, and of `out`.
        save: Where to save the calibrated model, or the calibrator.
        apply, out: New data, and where `write_predictions` is to write them.
    """
    level, name = (
        check_level(level),
        method if isinstance(method, str) else dict(method).get("name"),
    )
    if name == "cv_plus" or isinstance(method, calibrators.CVPlus):
        raise InputError(
            "cv_plus needs a prediction from each fold's model. Use eb.calibrate, in Python."
        )
    predictor = open_model(source, masks, ignore, groups=groups, weights=weights, features=features)
    dense, noun = (
        predictor and predictor.record.dense,
        predictor.record.example if predictor else "row",
    )
    require_savable(save, "record" if predictor else "calibrator", data, apply, name="save")
    if apply is None and out is not None:
        raise InputError(f"{argument('out')} is for new data. Give them as {argument('apply')}.")
    if apply is not None and dense:
        from errorbar.files.maps import check_folder

        check_folder(out, apply, data, masks)
    elif apply is not None and not (predictor and predictor.record.field):
        check_output(out, apply, columns or Columns(), data)

    calibrated: Model | Calibrator
    found = None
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
        from errorbar.model.predicting.rows import with_truth

        if weights or features:
            raise InputError(
                f"A model cannot keep {argument('weights')} or {argument('features')}. "
                "Calibrate its predictions."
            )
        if predictor and dense:
            stream, y = LabelledPixels(predictor, data, target, masks, columns).streams(ignore)
            calibrated, calibrator = with_step(source, stream, y, method, None, None)
        elif predictor and predictor.record.field:
            p, y, labels = with_truth(
                predictor, predictor.open(data, masks or target or None, columns), groups
            )
            calibrated, calibrator = with_step(source, p, y, method, groups, labels)
        else:
            found = read_labelled(source, data, target, level, columns)
            labels = found._filled(groups, "group")
            calibrated, calibrator = with_step(source, found.p, found.y, method, groups, labels)

    lines, n = [*found.notes] if found else [], len(found.p) if found else calibrator._facts.n
    plain = name == "conformal" and calibrator.method.name == "absolute"
    if plain and found and not found.p._obstacle("interval"):
        cqr = option("method", "cqr")
        lines.append(f"Every interval gets one width. To keep their differences, use {cqr}.")
    lines.append(f"Fitted {calibrator.method.name} on {count(n, noun)}.")
    lines += [f"  {name}  {value:.4g}" for name, value in calibrator.parameters.items()]
    facts = {"method": calibrator.method.spec(), "n": n, "parameters": calibrator.parameters}
    if save is not None:
        calibrated.save(save)
        lines.append(f"Saved it to {save}.")
    if apply is not None:
        written = write_predictions(calibrated, apply, out, level=level, columns=columns)
        lines, facts = [*lines, str(written)], facts | written.to_dict()
    return Calibration(lines, facts | {"saved": path_text(save)}, calibrated)
