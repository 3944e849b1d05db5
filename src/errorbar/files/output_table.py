"""The user's table, written back with predictions added."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import pandas as pd

from errorbar._arrays import check_level, row_blocks
from errorbar._errors import InputError, count, warn
from errorbar._files import FileKind, StrPath, refuse_overwriting
from errorbar._keywords import explains_keywords
from errorbar._progress import progress_bar
from errorbar.calibrators.calibrator import Calibrator
from errorbar.data.tables import (
    Columns,
    Table,
    check_table_path,
    header_of,
    stream_table,
    warn_of_skipped_rows,
    write_table,
)
from errorbar.files.input_table import open_table
from errorbar.files.saved_columns import SavedColumns
from errorbar.prediction import Categorical, Prediction, annotate

if TYPE_CHECKING:
    from errorbar.model import Model

# How the header of a table of predictions ends. A name may have a target before it, and a number
# after. Users' own tables of forecasts can have the plain endings too.
_TELLING_END = "<aleatoric_std><epistemic_std>|<entropy><mutual_information>(,[^,]*prob[^,]*)+"
_PLAIN_END = "(<mean>(<std>)?|<median>)<lower><upper>|<(mean|median)>(?=<flag>)"
_CELLS_AT_ONCE = 2**21


@final
@dataclass(frozen=True)
class Written:
    """What `write_predictions` or `write_maps` wrote.

    Attributes:
        n: How many rows or images were predicted.
        flagged: How many of them are unlike the training data.
        guarantee: What the intervals, sets or masks are proven to cover. Usually None.
        notes: What else to know when reading the result.
    """

    n: int
    flagged: int
    guarantee: str | None
    notes: tuple[str, ...] = ()


@explains_keywords()
def write_predictions(
    source: "Model | Calibrator",
    data: Any,
    out: StrPath | Callable[[pd.DataFrame], object] | None,
    *,
    level: float = 0.9,
    columns: Columns | None = None,
) -> Written:
    """Write a table's rows with their predictions added, as `errorbar predict` does.

    The new columns are those of `p.to_frame(level, sets=True)`. A table or a folder is read in
    chunks, so it may be larger than memory.

    ```python
    eb.files.write_predictions(eb.load("model.errorbar"), "new.csv", "predictions.csv")
    eb.files.write_predictions(eb.Calibrator.load("emos.errorbar"), "new.csv", "fixed.xlsx")
    ```

    Args:
        source: A model, or a calibrator from `eb.files.calibrate` or `errorbar calibrate`.
        data: Any data that a model predicts, such as a table, a folder or an .npz file.
        out: A .csv, .tsv, .parquet or .xlsx file. None prints the table as CSV. A function is
            called with the new columns of each chunk, and nothing is written.
        columns: How to read the file, where it is ambiguous.
    """
    level, options = check_level(level), columns or Columns()
    kind = check_output(None if callable(out) else out, data, options)
    if isinstance(source, Calibrator):
        return write_chunks(_calibrated(source, data, options), out, kind, level)

    from errorbar.files.model_data import predict_chunks, predictor_in

    if (predictor := predictor_in(source, " or a calibrator")).record.dense:
        raise InputError("This model predicts pixels, which fit no table. Use eb.files.write_maps.")
    chunks = predict_chunks(predictor, predictor.open(data, None, options), _CELLS_AT_ONCE)
    return write_chunks(chunks, out, kind, level)


def check_output(out: StrPath | None, data: Any, options: Columns) -> FileKind:
    """Fail now if the predictions for `data` could not be written. Return what they may replace."""
    in_file = isinstance(data, str | os.PathLike)

    def ends_with(header: str, end: str) -> bool:
        names = f"({end})(<flag>)?$".replace("<", ",([^,]*_)?").replace(">", r"(_\d+)?")
        return bool(re.search(names, header))

    def own_header() -> str:
        if in_file:
            return header_of(data, options)
        names = open_table(data, options).table.with_index().names
        return ",".join(re.sub(r"[,\s]", " ", name) for name in names)

    def recognises(path: Path) -> bool:
        header = header_of(path)
        return ends_with(header, _TELLING_END) or (
            ends_with(header, _PLAIN_END) and header.startswith(own_header())
        )

    kind = FileKind("a table of predictions", recognises)
    if out is not None:
        refuse_overwriting(out, data)
        check_table_path(out, kind)
    return kind


def _calibrated(
    calibrator: Calibrator, data: Any, options: Columns
) -> Iterator[tuple[Table, Prediction]]:
    saved = SavedColumns.of(calibrator)
    options, names = saved.options(options), saved.forecast.names
    source, rows = open_table(data, options, names), _CELLS_AT_ONCE // max(len(names), 40) + 1
    # With the truth, each row depends on all those before it.
    whole = source.in_memory or "y" in calibrator.method.needs
    tables = [source.table] if whole else stream_table(source.x, options, expect=names, rows=rows)
    for table in tables:
        yield table, annotate(saved.calibrated(calibrator, table, options), index=table.index)
    warn_of_skipped_rows(table)


def write_chunks(
    chunks: Iterable[tuple[Table, Prediction]], out: Any, kind: FileKind, level: float
) -> Written:
    flags, guarantee = Counter[str](), None

    def parts() -> Iterator[tuple[Table, pd.DataFrame]]:
        nonlocal guarantee
        for table, p in chunks:
            width = len(p.classes) if isinstance(p, Categorical) else 1
            for rows in row_blocks(len(p), width, cells=_CELLS_AT_ONCE):
                yield table.take(rows).with_index(), p[rows].to_frame(level, sets=True)
            flags.update(p.flags)
            guarantee = p.guarantee
            report(flags.total())

    with progress_bar("Predicting", None, show=out is not None) as report:
        if callable(out):
            for _, added in parts():
                out(added)
        else:
            write_table(out, parts(), kind)
    return Written(flags.total(), warn_of_flags(flags, "row", "the flag column"), guarantee)


def warn_of_flags(flags: Counter[str], noun: str, place: str) -> int:
    """Return how many examples are flagged. `flags` also counts the others, under ""."""
    reasons = Counter({reason: n for reason, n in flags.items() if reason})
    if reasons:
        warn(
            f"Marked {count(reasons.total(), noun)} of {flags.total():,} as unlike the training "
            f"data, in {place}. Most often: {reasons.most_common(1)[0][0]}."
        )
    return reasons.total()
