"""`errorbar fit`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import errorbar as eb
from errorbar._container import require_savable
from errorbar._errors import Described, warn
from errorbar._files import refuse_overwriting
from errorbar.cli import fit_flags
from errorbar.cli.common import DETECT, Json, Reading, Result, Set, read_method

_TRAINING = Parameter(group="Training")


def fit(
    data: Path,
    /,
    *,
    out: Path,
    targets: fit_flags.Targets = fit_flags.NO_TARGETS,
    held_out: Path | None = None,
    weights: fit_flags.Name = None,
    noise: fit_flags.Name = None,
    censored: fit_flags.Name = None,
    reading: Reading = DETECT,
    images: fit_flags.ImageFlags = fit_flags.NO_IMAGE_FLAGS,
    method: Annotated[str | None, _TRAINING] = None,
    settings: Annotated[Set, _TRAINING] = None,
    training: fit_flags.TrainingFlags = fit_flags.USUAL_TRAINING,
    seed: Annotated[int, _TRAINING] = 0,
    as_json: Json = False,
) -> None:
    """Train a model on a table or on images, and save it.

    Args:
        data: A CSV, TSV, Parquet or xlsx file. For images, a folder, an .npz file or a table of
            file names. With no --target or --masks, a folder needs a folder for each class.
        out: Where to save the model.
        held_out: Data like the first, which are never trained on. They calibrate and score.
        weights: A column that says how much each row counts.
        noise: A column with the standard deviation of each target's measurement error.
        censored: A column with 1 or true where the true target is at least the one given, -1
            where it is at most that, and else 0 or false.
        method: Any that `errorbar methods` lists. By default cv_ensemble, or gp for a regression
            on fewer than 50 rows.
        settings: A setting of the method, such as members=3. Can be repeated.
        seed: The same seed gives the same model.
    """
    require_savable(out, "record", data)
    refuse_overwriting(out, held_out, name="out")
    arguments = training.arguments() | targets.arguments(data, reading)
    arguments |= {"held_out": held_out, "weights": weights, "noise": noise, "censored": censored}

    chosen: Any = read_method(method or "cv_ensemble", settings) if method or settings else None
    show = warnings.showwarning

    def unless_described(message: Any, *rest: Any) -> None:
        if not any(isinstance(text, Described) for text in message.args):
            show(message, *rest)

    with warnings.catch_warnings():
        warnings.showwarning = unless_described  # type: ignore[assignment]
        model = eb.fit(data, method=chosen, images=images.settings(), seed=seed, **arguments)
    model.save(out)
    text = f"{model.describe(caveats=False)}\n\nSaved the model to {out}."
    Result(text, {"out": str(out)} | model.to_dict()).show(as_json=as_json)
    sys.stdout.flush()
    for caveat in model.caveats:
        warn(caveat)
