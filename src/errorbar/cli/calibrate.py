"""`errorbar calibrate`."""

from pathlib import Path
from typing import Any

from errorbar._errors import InputError, count
from errorbar.cli.common import (
    DETECT,
    NO_MASKS,
    Device,
    Json,
    Masks,
    Reading,
    Result,
    Set,
    check_model_path,
    read_method,
    refuse_overwriting,
    wants_pixels,
)
from errorbar.cli.forecasts import NO_FORECAST, Forecast, matching
from errorbar.cli.predict import predictions_for, write_predictions


def calibrate(
    source: Path,
    data: Path | None = None,
    /,
    *,
    target: list[str] | None = None,
    method: str = "conformal",
    settings: Set = None,
    groups: str | None = None,
    weights: str | None = None,
    features: list[str] | None = None,
    apply: Path | None = None,
    out: Path | None = None,
    level: float = 0.9,
    save: Path | None = None,
    masks: Masks = NO_MASKS,
    forecast: Forecast = NO_FORECAST,
    reading: Reading = DETECT,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Repair the uncertainty of a saved model, or of a table of any model's predictions.

    Args:
        source: A table with predictions and true values; or a file that `errorbar fit` wrote.
        data: After a model, a table with rows that it did not train on. For images, a folder, an
            .npz file or a table of file names.
        target: The column of true values. For a model, only if it is not named as in training.
            For a model of pixels, the column of mask files.
        method: For numbers: conformal, normalised, cqr, dcp, cpd, adaptive, std_scaling, isotonic,
            emos or crps_net. For labels: conformal, aps, raps, adaptive, temperature, vector,
            dirichlet, platt, isotonic or histogram. For pixels: conformal, std_scaling,
            temperature, vector, platt, isotonic or histogram.
        settings: A setting of the method, such as censored_at=0. Can be repeated.
        groups: A column whose groups are each covered, or for crps_net each learnt.
        weights: A column of density ratios, for a conformal method under covariate shift.
        features: Columns of numbers for crps_net.
        apply: A table of new rows to which the calibrated predictions are added, or new images.
        out: Where to write that table. Without it, the table is printed. For pixels, a folder.
        level: The level of its intervals or sets.
        save: Where to save the calibrated model, or the calibrator, for `errorbar predict`.
    """
    from errorbar._arrays import check_level
    from errorbar.data.tables import check_table_path

    check_level(level)
    if apply is None and (save is None or out is not None):
        raise InputError("Say what to do with the result: --apply NEW --out TABLE, or --save FILE.")
    for_rows = {"groups": groups, "weights": weights, "features": features}
    dense = wants_pixels(source, data, masks, **for_rows, forecast=forecast != NO_FORECAST)
    kind = predictions_for(apply or source, reading)
    if out is not None:
        refuse_overwriting(out, source, data, apply)
        if not dense:
            check_table_path(out, kind)
    if save is not None:
        refuse_overwriting(save, source, data, apply, flag="--save")
        check_model_path(save, "--save", "record" if data else "calibrator")
    chosen = read_method(method, settings)
    if chosen["name"] == "cv_plus":
        raise InputError("cv_plus needs a prediction from each fold's model. Use it from Python.")
    if dense:
        from errorbar.cli.image_sources import read_pixels
        from errorbar.cli.maps import check_folder, write_maps
        from errorbar.model.model import calibrated

        if apply is not None:
            check_folder(out, apply, *filter(None, [data, masks.folder]))
        pixels = read_pixels(source, data or source, target, masks, reading, device)
        p, y = pixels.streams()
        model, calibrator = calibrated(pixels.model, p, y, chosen, None, None)
        said = _kept(model, calibrator, "image", [], save)
        if apply is not None:
            maps = write_maps(model, apply, out, reading.columns(), level=level, draws=False)
            said = _joined(said, maps)
        return said.show(as_json=as_json)

    from errorbar.calibrators.calibrator import calibrate as fit_calibrator
    from errorbar.cli.sources import Extras, calibrate_file, read_labelled, remembering

    found = read_labelled(source, data, target, forecast, reading, level=level, device=device)
    if isinstance(found.source, Forecast):
        names = matching(found.table, features or (), "feature", but=found.used[:1])
        extras = Extras(found.used[0], groups, weights, names)
        given = extras.read(found.table, found.options, found.rows)
        calibrator = fit_calibrator(found.p, found.y, method=chosen, **given)
        result: Any = remembering(calibrator, found.source, extras, found.options)
        chunks = apply and calibrate_file(result, apply, reading.columns())
    else:
        from errorbar.model.model import calibrated
        from errorbar.model.predicting.rows import predict_file

        if weights or features:
            raise InputError(
                "A model cannot keep --weights or --features. Calibrate its predictions."
            )
        result, calibrator = calibrated(
            found.source, found.p, found.y, chosen, groups, found.column(groups, "group")
        )
        chunks = apply and predict_file(result, apply, reading.columns())

    notes = found.notes
    plain = method == "conformal" and calibrator.method.name == "absolute"
    if plain and not found.p._obstacle("interval"):
        notes.append("Every interval gets one width. To keep their differences, use --method cqr.")
    said = _kept(result, calibrator, found.noun, notes, save)
    if chunks:
        said = _joined(said, write_predictions(chunks, out, kind, level, as_json=as_json))
    return said.show(as_json=as_json) if as_json or out or not chunks else None


def _kept(result: Any, calibrator: Any, noun: str, notes: list[str], save: Path | None) -> Result:
    """Save the calibrated model or the calibrator, if asked to, and say what was learnt."""
    n, parameters = calibrator._facts.n, calibrator.parameters
    lines = [*notes, f"Fitted {calibrator.method.name} on {count(n, noun)}."]
    lines += [f"  {name}  {value:.4g}" for name, value in parameters.items()]
    if save is not None:
        result.save(save)
        lines.append(f"Saved it to {save}.")
    summary = {"method": calibrator.method.spec(), "n": n, "parameters": parameters}
    return Result("\n".join(lines), summary | {"saved": save and str(save)})


def _joined(first: Result, second: Result) -> Result:
    return Result(f"{first.text}\n{second.text}", first.data | second.data)
