"""`errorbar predict`."""

import math
from pathlib import Path
from typing import Any

import errorbar as eb
from errorbar._errors import InputError, count
from errorbar._files import refuse_overwriting
from errorbar.cli.common import DETECT, Device, Json, Reading, Result, is_for_pixels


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
    from errorbar.files.output_table import check_output

    check_level(level)
    if out is not None:
        refuse_overwriting(out, model, data)
    if is_for_pixels(model):
        from errorbar.cli.maps import write_maps

        loaded = eb.load(model, device=device)
        result = write_maps(loaded, data, out, reading.columns(), level=level, draws=draws)
        return result.show(as_json=as_json)
    if draws:
        raise InputError(f"--draws is for a model of pixels, but {model} is not one.")
    check_output(out, data, reading.columns())
    bare = "calibrator" in read_file(model)[0]
    source = eb.Calibrator.load(model) if bare else eb.load(model, device=device)
    result = write_table(source, data, out, level, reading, as_json=as_json)
    return result.show(as_json=as_json) if out or as_json else None


def write_table(
    source: Any, data: Path, out: Path | None, level: float, reading: Reading, *, as_json: bool
) -> Result:
    """Write the predictions to a file, to the terminal, or into the result."""
    rows: list[dict[str, Any]] = []

    def keep(added: Any) -> None:
        rows.extend(added.replace([-math.inf, math.inf], None).to_dict("records"))

    inline = as_json and out is None
    written = eb.files.write_predictions(
        source, data, keep if inline else out, level=level, columns=reading.columns()
    )
    summary: dict[str, Any] = {"out": out and str(out), "rows": written.n}
    summary |= {"flagged": written.flagged, "level": level}
    if inline:
        summary["predictions"] = rows
    return Result(f"Wrote {count(written.n, 'prediction')} to {out}.", summary)
