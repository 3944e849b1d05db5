"""`errorbar fit`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from errorbar._errors import warn
from errorbar._files import refuse_overwriting
from errorbar.cli.common import (
    DETECT,
    Json,
    Reading,
    Result,
    Set,
    check_model_path,
    read_method,
)
from errorbar.cli.fit_flags import (
    NO_IMAGE_FLAGS,
    NO_TARGETS,
    USUAL_TRAINING,
    ImageFlags,
    Targets,
    TrainingFlags,
)

_TRAINING = Parameter(group="Training")


def fit(
    data: Path,
    /,
    *,
    out: Path,
    targets: Targets = NO_TARGETS,
    reading: Reading = DETECT,
    images: ImageFlags = NO_IMAGE_FLAGS,
    method: Annotated[str | None, _TRAINING] = None,
    settings: Annotated[Set, _TRAINING] = None,
    training: TrainingFlags = USUAL_TRAINING,
    seed: Annotated[int, _TRAINING] = 0,
    as_json: Json = False,
) -> None:
    """Train a model on a table or on images, and save it.

    Args:
        data: A CSV, TSV, Parquet or xlsx file. For images, a folder, an .npz file or a table of
            file names. With no --target or --masks, a folder needs a folder for each class.
        out: Where to save the model.
        method: Any that `errorbar methods` lists. By default cv_ensemble, or gp for a regression
            on fewer than 50 rows.
        settings: A setting of the method, such as members=3. Can be repeated.
        seed: The same seed gives the same model.
    """
    refuse_overwriting(out, data)
    check_model_path(out, "--out")
    targets.check(data)
    arguments = training.arguments() | targets.arguments(data, reading)

    from errorbar.inference.method import METHODS
    from errorbar.model.fitting.fit import fit_quietly
    from errorbar.model.fitting.posing import DEFAULT_METHOD
    from errorbar.model.model import predictor_of

    named = method or settings
    chosen = METHODS.resolve(read_method(method or DEFAULT_METHOD, settings)) if named else None
    model = fit_quietly(data, method=chosen, images=images.settings(), seed=seed, **arguments)
    model.save(out)
    record = predictor_of(model).record
    summary = {
        "out": str(out),
        "task": model.task,
        "targets": record.names,
        "rows": record.rows,
        "rows_without_target": record.unlabelled,
        "diagnostics": model.diagnostics,
        "columns": [
            c.model_dump(include={"name", "kind", "description"}) for c in record.table_columns
        ],
        **record.model_dump(
            include={"notes", "caveats", "method", "head", "net", "seed", "held_out"}
        ),
        "backtests": [s.model_dump(include={"columns", "note", "scores"}) for s in record.shifts],
    }
    text = f"{record.describe(caveats=False)}\n\nSaved the model to {out}."
    Result(text, summary).show(as_json=as_json)
    sys.stdout.flush()
    for caveat in record.caveats:
        warn(caveat)
