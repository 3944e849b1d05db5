"""`errorbar predict`."""

import math
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import errorbar as eb
from errorbar._errors import InputError, count
from errorbar._files import refuse_overwriting
from errorbar.cli.common import DETECT, Device, Json, Reading, Result


def predict(
    model: Path,
    data: Path,
    /,
    *,
    level: float = 0.9,
    out: Path | None = None,
    draws: bool = False,
    reading: Reading = DETECT,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Add predictions and their error bars to a table, or write them as maps.

    Args:
        model: A file that `errorbar fit` or `errorbar calibrate --save` wrote.
        data: A table with the columns that the model uses, in any order. For images, a folder, a
            file, an .npz file or a table of file names.
        level: The share of true values that the intervals, or sets of classes, should hold.
        out: A .csv, .tsv, .parquet or .xlsx file. Without it, the result is printed. For a model of
            pixels, a folder.
        draws: Also write each image's draws, which `errorbar instances --binary` reads.
    """
    from errorbar._arrays import check_level
    from errorbar._container import read_file

    check_level(level)
    if not check_out(out, model, data, reading) and draws:
        raise InputError(f"--draws is for a model of pixels, but {model} is not one.")
    bare = "calibrator" in read_file(model)[0]
    source = eb.Calibrator.load(model) if bare else eb.load(model, device=device)
    result = write_out(source, data, out, level, reading, draws=draws, as_json=as_json)
    if out or as_json:
        result.show(as_json=as_json)


def check_out(
    out: Path | None, model: Path | None, data: Path, reading: Reading, *others: Path | None
) -> bool:
    """Fail before the wait for torch, or for calibration. Tell whether the model is of pixels."""
    from errorbar._container import read_file
    from errorbar.files.maps import check_folder
    from errorbar.files.output_table import check_output

    if out is not None:
        refuse_overwriting(out, model, data, *others)
    dense = False
    with suppress(KeyError, TypeError):  # Loading will say what the file is.
        dense = model is not None and "layout" in read_file(model)[0]["record"]["targets"]
    if dense:
        check_folder(out, data, *others)
    else:
        check_output(out, data, reading.columns())
    return dense


def write_out(
    source: Any,
    data: Path,
    out: Any,
    level: float,
    reading: Reading,
    *,
    draws: bool = False,
    as_json: bool,
) -> Result:
    """Write maps to a folder; or a table to a file, to the terminal, or into the result."""
    given: dict[str, Any] = {"level": level, "columns": reading.columns()}
    summary: dict[str, Any] = {"out": out and str(out)}
    if getattr(source, "task", None) in ("segmentation", "pixel_regression"):
        written = eb.files.write_maps(source, data, out, draws=draws, **given)
        summary |= {"images": written.n, "guarantee": written.guarantee}
        lines = [f"Wrote the maps of {count(written.n, 'image')} to {out}.", *written.notes]
        if written.guarantee:
            lines.append(textwrap.fill(f"The level is {level:g}. {written.guarantee}", 88))
    else:

        def keep(added: Any) -> None:
            rows = added.replace([-math.inf, math.inf], None).to_dict("records")
            summary.setdefault("predictions", []).extend(rows)

        place = out or (keep if as_json else None)
        written = eb.files.write_predictions(source, data, place, **given)
        summary["rows"] = written.n
        lines = [f"Wrote {count(written.n, 'prediction')} to {out}."]
    return Result("\n".join(lines), summary | {"flagged": written.flagged, "level": level})
