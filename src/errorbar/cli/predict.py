"""`errorbar predict`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from errorbar._errors import InputError, count, warn
from errorbar._files import FileKind
from errorbar._progress import progress_bar
from errorbar.cli.common import (
    DETECT,
    Device,
    Json,
    Reading,
    Result,
    is_for_pixels,
    refuse_overwriting,
)

if TYPE_CHECKING:
    import pandas as pd

    from errorbar.data.tables import Table
    from errorbar.prediction import Prediction

# How the header of a table of predictions ends. A name may have a target before it, and a number
# after. Users' own tables of forecasts can have the plain endings too.
_TELLING_END = "<aleatoric_std><epistemic_std>|<entropy><mutual_information>(,[^,]*prob[^,]*)+"
_PLAIN_END = "(<mean>(<std>)?|<median>)<lower><upper>|<(mean|median)>(?=<flag>)"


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
    from errorbar.data.tables import check_table_path

    check_level(level)
    if out is not None:
        refuse_overwriting(out, model, data)
    if is_for_pixels(model):
        from errorbar.cli.maps import write_maps
        from errorbar.model import load

        loaded = load(model, device=device)
        result = write_maps(loaded, data, out, reading.columns(), level=level, draws=draws)
        return result.show(as_json=as_json)
    if draws:
        raise InputError(f"--draws is for a model of pixels, but {model} is not one.")
    kind = predictions_for(data, reading)
    if out is not None:
        check_table_path(out, kind)

    from errorbar._container import read_file

    if "calibrator" in read_file(model)[0]:
        from errorbar.calibrators.calibrator import Calibrator
        from errorbar.cli.sources import calibrate_file

        chunks = calibrate_file(Calibrator.load(model), data, reading.columns())
    else:
        from errorbar.model import load
        from errorbar.model.predicting.rows import predict_file

        chunks = predict_file(load(model, device=device), data, reading.columns())
    result = write_predictions(chunks, out, kind, level, as_json=as_json)
    if out is not None or as_json:
        result.show(as_json=as_json)
    return None


def predictions_for(data: Path, reading: Reading) -> FileKind:
    """Return the kind of table that the predictions for `data` may replace."""
    from errorbar.data.tables import header_of

    def ends_with(header: str, end: str) -> bool:
        names = f"({end})(<flag>)?$".replace("<", ",([^,]*_)?").replace(">", r"(_\d+)?")
        return bool(re.search(names, header))

    def recognises(path: Path) -> bool:
        header = header_of(path)
        return ends_with(header, _TELLING_END) or (
            ends_with(header, _PLAIN_END) and header.startswith(header_of(data, reading.columns()))
        )

    return FileKind("a table of predictions", recognises)


def write_predictions(
    predictions: "Iterable[tuple[Table, Prediction]]",
    out: Path | None,
    kind: FileKind,
    level: float,
    *,
    as_json: bool,
) -> Result:
    """Write each chunk with its predictions: to a file, to the terminal, or into the result."""
    from errorbar.data.tables import write_table

    flags = Counter[str]()

    def chunks() -> "Iterator[tuple[Table, pd.DataFrame]]":
        with progress_bar("Predicting", None, show=out is not None) as report:
            for table, prediction in predictions:
                flags.update(prediction.flags)
                yield table, _columns_to_add(prediction, level)
                report(flags.total())

    summary: dict[str, object] = {"level": level}
    if as_json and out is None:
        strict = (added.replace([-math.inf, math.inf], None) for _, added in chunks())
        summary["predictions"] = [row for added in strict for row in added.to_dict("records")]
    else:
        with write_table(out, kind) as append:
            for table, added in chunks():
                append(table, added)

    rows, flagged = flags.total(), flags.total() - flags.pop("", 0)
    if flagged:
        warn(
            f"Marked {count(flagged, 'row')} of {rows:,} as unlike the training data, in the flag "
            f"column. Most often: {flags.most_common(1)[0][0]}."
        )
    summary = {"out": out and str(out), "rows": rows, "flagged": flagged} | summary
    return Result(f"Wrote {count(rows, 'prediction')} to {out}.", summary)


def _columns_to_add(p: "Prediction", level: float) -> "pd.DataFrame":
    from errorbar.prediction import Categorical

    frame = p.to_frame(level)
    if isinstance(p, Categorical) and len(p.shape) == 1:
        names = p.classes.astype(str)
        frame.insert(2, "set", [" | ".join(names[chosen]) for chosen in p.sets(level)])
    return frame
