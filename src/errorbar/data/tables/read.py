"""Turn a file or a DataFrame into a `Table`, whole or in chunks."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from errorbar._errors import InputError, count, warn
from errorbar._files import StrPath
from errorbar.data.tables import delimited, parquet, workbook
from errorbar.data.tables.columns import Columns
from errorbar.data.tables.layout import Layout, data_records, find_layout
from errorbar.data.tables.table import BLOCK, Origin, SkippedRows, Table, Texts, unique_names
from errorbar.data.tables.text import clean

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "is an old or protected Excel workbook. Save it as plain xlsx or CSV",
    b"\x1f\x8b": "is compressed. Unpack it first",
    b"\xfd7zXZ": "is compressed. Unpack it first",
    b"%PDF": "is not a table. Give a CSV, TSV, Parquet or xlsx file",
}


def read_table(
    source: StrPath | pd.DataFrame,
    columns: Columns,
    *,
    expect: Sequence[str] = (),
    levels: Collection[str] = (),
) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file, or take a DataFrame as it is.

    Args:
        expect: Names that the header is known to hold, which helps to find it.
    """
    if isinstance(source, pd.DataFrame):
        delimited.require_narrow(source.shape[1], "The DataFrame")
        origin = Origin("the DataFrame", "the row with index", decimal=columns.decimal)
        return _from_frame(source, source.index, origin)
    table = _concatenate(list(stream_table(source, columns, expect=expect, levels=levels)))
    return replace(table, origin=replace(table.origin, reopen=None))


def stream_table(
    path: StrPath,
    columns: Columns,
    *,
    expect: Sequence[str] = (),
    levels: Collection[str] = (),
    rows: int = 50_000,
) -> Iterator[Table]:
    """Yield a file in chunks of `rows` rows, which read to the same values as the whole.

    Args:
        levels: Known categories. A last row with one of them, such as "Average", is no total.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A table must be a path or a DataFrame, but got {type(path).__name__}.")
    file = Path(path).expanduser()
    with _explaining(file):
        chunks = _open(file, columns, expect, levels)
        origin, empty = None, True
        for chunk in chunks(rows, True):
            origin = origin or replace(chunk.origin, reopen=partial(chunks, BLOCK, False))
            empty = False
            yield replace(chunk, origin=origin)
    if empty:
        raise InputError(f"{file} has a header but no rows. Check that it was saved in full.")


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
    try:
        if file.is_dir():
            raise InputError(f"Cannot read {file}: it is a folder. Give the name of a file.")
        if file.exists() and not file.is_file():
            raise InputError(f"Cannot read {file}: it is not an ordinary file. Save it to one.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error


def _open(
    file: Path, columns: Columns, expect: Sequence[str], levels: Collection[str]
) -> Callable[[int, bool], Iterator[Table]]:
    """Make the decisions about a file once. Its first bytes tell the format; names can lie."""
    with file.open("rb") as handle:
        start = handle.read(8)
    for magic, problem in _UNREADABLE.items():
        if start.startswith(magic):
            raise InputError(f"{file} {problem}.")
    origin = Origin(str(file), "row", decimal=columns.decimal)
    if start.startswith(b"PAR1\x15") or (start and file.suffix.lower() == ".parquet"):
        return lambda rows, _: _parquet_chunks(file, origin, rows)
    if start.startswith(b"PK\x03\x04"):
        sheet, notes = workbook.choose_sheet(file, columns.sheet, expect)
        records = partial(workbook.records, file, sheet)
    else:
        dialect = delimited.detect_dialect(file, columns)
        origin, notes = replace(origin, unit="line", dialect=dialect), list(dialect.notes())
        records = partial(delimited.records, file, dialect)
    head = delimited.opening(records(), BLOCK, lambda record: len(record[1]), delimited.HEAD_CELLS)
    layout = find_layout(head, expect, origin, levels)
    layout = replace(layout, notes=notes + layout.notes)
    return lambda rows, report: _chunks(records(), layout, origin, rows, report=report)


def _chunks(
    records: Iterator[delimited.Record], layout: Layout, origin: Origin, rows: int, *, report: bool
) -> Iterator[Table]:
    notes, tally = list(layout.notes), dict[str, list[int]]()
    names = unique_names([clean(name) for name in layout.header or [""] * layout.width], notes)
    body = data_records(records, layout, origin, tally)

    def pack(wanted: int) -> Iterator[Table]:
        while wanted:
            # One flat list frees each row's own at once, which spares the garbage collector.
            lines, cells = list[int](), list[Any]()
            for line, row in islice(body, min(wanted, BLOCK)):
                lines.append(line)
                cells += row
            if not lines:
                return
            wanted -= len(lines)
            data = {name: store(cells[j :: len(names)]) for j, name in enumerate(names)}
            yield Table(data, layout.header, pd.Index(np.array(lines)), origin, notes)

    def store(cells: list[Any]) -> "Texts | pd.Series[Any]":
        return Texts(["\0".join(cells)]) if origin.dialect else pd.Series(cells, dtype=object)

    while parts := list(pack(rows)):
        if "unfinished" in tally and not delimited.ends_with_newline(Path(origin.name)):
            raise InputError(
                f"{origin.name} stops in the middle of line {tally['unfinished'][0]}, so it was "
                "probably cut short. Save it again, or complete or delete that line."
            )
        yield _concatenate(parts)
    if report:
        notes.extend(_report(tally, origin))


def _report(tally: dict[str, list[int]], origin: Origin) -> Iterator[str]:
    if "gap" in tally:
        line, n = tally.pop("empty")
        yield SkippedRows(f"Skipped {count(n, 'empty row')}, first on {origin.unit} {line}.")
    for kind in ("empty", "comment"):
        if kind in tally:
            yield f"Skipped {count(tally[kind][1], f'{kind} row')}."
    if "total" in tally:
        line, n = tally["total"]
        where = f"{origin.unit} {line}" + f" and the next {n - 1}" * (n > 1)
        yield SkippedRows(f"Skipped the totals on {where}.")
    if "short" in tally:
        line, n = tally["short"]
        warn(
            f"{origin.name} has {count(n, 'row')} with too few cells, first on line {line}. The "
            "last columns are read as missing there, so check that no other cell was left out."
        )


def _parquet_chunks(file: Path, origin: Origin, rows: int) -> Iterator[Table]:
    start = 1
    for frame in parquet.frames(file, rows):
        yield _from_frame(frame, pd.RangeIndex(start, start + len(frame)), origin)
        start += len(frame)


def _from_frame(frame: pd.DataFrame, positions: pd.Index, origin: Origin) -> Table:
    header, notes = [str(name) for name in frame.columns], list[str]()
    names = unique_names(header, notes)
    renamed = frame.reset_index(drop=True).set_axis(pd.Index(names, dtype=object), axis="columns")
    data = {str(name): cells for name, cells in renamed.items()}
    return Table(data, header, positions, origin, notes)


def _concatenate(parts: list[Table]) -> Table:
    def join(name: str) -> "Texts | pd.Series[Any]":
        pieces = [part.data[name] for part in parts]
        if texts := [piece.blocks for piece in pieces if isinstance(piece, Texts)]:
            return Texts(list(chain(*texts)))
        return pd.concat([part.series(name) for part in parts], ignore_index=True).rename(name)

    positions = pd.Index(np.concatenate([part.positions for part in parts]))
    return replace(parts[0], data={n: join(n) for n in parts[0].names}, positions=positions)
