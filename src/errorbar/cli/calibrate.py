"""`errorbar calibrate`."""

from pathlib import Path

import errorbar as eb
from errorbar._errors import InputError
from errorbar._files import refuse_overwriting
from errorbar.cli.common import (
    DETECT,
    NO_FORECAST,
    NO_MASKS,
    Device,
    Forecast,
    Json,
    Masks,
    Reading,
    Result,
    Set,
    check_model_path,
    open_source,
    read_method,
    wants_pixels,
)
from errorbar.cli.predict import write_table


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
    from errorbar.files.output_table import check_output

    check_level(level)
    if apply is None and (save is None or out is not None):
        raise InputError("Say what to do with the result: --apply NEW --out TABLE, or --save FILE.")
    for_rows = {"groups": groups, "weights": weights, "features": features}
    dense = wants_pixels(source, data, masks, **for_rows, forecast=forecast != NO_FORECAST)
    if out is not None:
        refuse_overwriting(out, source, data, apply)
        if not dense:
            check_output(out, apply, reading.columns())
    if save is not None:
        refuse_overwriting(save, source, data, apply, name="save")
        check_model_path(save, "--save", "record" if data else "calibrator")
    chosen = read_method(method, settings)
    if dense:
        from errorbar.cli.image_sources import read_pixels
        from errorbar.cli.maps import check_folder, write_maps
        from errorbar.files.calibration import Calibration
        from errorbar.model.model import calibrated

        if apply is not None:
            check_folder(out, apply, *filter(None, [data, masks.folder]))
        pixels = read_pixels(source, data or source, target, masks, reading, device)
        p, y = pixels.streams()
        model, step = calibrated(pixels.model, p, y, chosen, None, None)
        found = Calibration(model, step, step._facts.n, (), "image")
    else:
        found = eb.files.calibrate(
            **open_source(source, data, target, forecast, reading, device),
            method=chosen,
            groups=groups,
            weights=weights,
            features=features,
            level=level,
            columns=reading.columns(),
        )
    lines = [str(found)]
    summary = {"method": found.calibrator.method.spec(), "n": found.n}
    summary |= {"parameters": found.calibrator.parameters, "saved": save and str(save)}
    if save is not None:
        found.calibrated.save(save)
        lines.append(f"Saved it to {save}.")
    if apply is not None:
        if dense:
            wrote = write_maps(model, apply, out, reading.columns(), level=level, draws=False)
        else:
            wrote = write_table(found.calibrated, apply, out, level, reading, as_json=as_json)
        lines, summary = [*lines, wrote.text], summary | wrote.data
    if as_json or out or not apply:
        Result("\n".join(lines), summary).show(as_json=as_json)
