"""`errorbar calibrate`."""

from pathlib import Path

import errorbar as eb
from errorbar._errors import InputError
from errorbar._files import refuse_overwriting
from errorbar.cli.common import OWN_TRUTH, Json, Result, Set, Truth, check_model_path, read_method
from errorbar.cli.predict import check_out, write_out


def calibrate(
    source: Path,
    data: Path | None = None,
    /,
    *,
    truth: Truth = OWN_TRUTH,
    method: str = "conformal",
    settings: Set = None,
    groups: str | None = None,
    weights: str | None = None,
    features: list[str] | None = None,
    apply: Path | None = None,
    out: Path | None = None,
    level: float = 0.9,
    save: Path | None = None,
    as_json: Json = False,
) -> None:
    """Repair the uncertainty of a saved model, or of a table of any model's predictions.

    Args:
        source: A table with predictions and true values; or a file that `errorbar fit` wrote.
        data: After a model, a table with rows that it did not train on. For images, a folder, an
            .npz file or a table of file names.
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

    check_level(level)
    if apply is None and (save is None or out is not None):
        raise InputError("Say what to do with the result: --apply NEW --out TABLE, or --save FILE.")
    if apply is not None:
        model = data and source
        check_out(out, model, apply, truth.reading, data or source, truth.masks.folder)
    if save is not None:
        refuse_overwriting(save, source, data, apply, name="save")
        check_model_path(save, "--save", "record" if data else "calibrator")
    found = eb.files.calibrate(
        method=read_method(method, settings),
        **truth.arguments(source, data),
        groups=groups,
        weights=weights,
        features=features,
        level=level,
    )
    lines = [str(found)]
    summary = {"method": found.calibrator.method.spec(), "n": found.n}
    summary |= {"parameters": found.calibrator.parameters, "saved": save and str(save)}
    if save is not None:
        found.calibrated.save(save)
        lines.append(f"Saved it to {save}.")
    if apply is not None:
        wrote = write_out(found.calibrated, apply, out, level, truth.reading, as_json=as_json)
        lines, summary = [*lines, wrote.text], summary | wrote.data
    if as_json or out or not apply:
        Result("\n".join(lines), summary).show(as_json=as_json)
