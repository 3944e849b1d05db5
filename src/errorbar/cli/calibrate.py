"""`errorbar calibrate`."""

from pathlib import Path
from typing import Any

import errorbar as eb
from errorbar._errors import InputError
from errorbar._files import refuse_overwriting
from errorbar.cli.common import OWN_TRUTH, Json, Set, Truth, read_method, show, show_table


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
    if apply is None and (save is None or out is not None):
        raise InputError("Say what to do with the result: --apply NEW --out TABLE, or --save FILE.")
    refuse_overwriting(out, source)
    refuse_overwriting(save, source, name="save")
    given: Any = {
        "method": read_method(method, settings),
        "level": level,
        "save": save,
        "apply": apply,
    }
    given |= {"groups": groups, "weights": weights, "features": features}
    given |= truth.arguments(source, data)
    if apply is None:
        show(eb.files.calibrate(**given), as_json=as_json)
    else:
        show_table(
            lambda to: eb.files.calibrate(**given, out=to), out, "predictions", as_json=as_json
        )
