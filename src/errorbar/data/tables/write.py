"""Write the user's table back with columns added."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
import pandas as pd

from errorbar._errors import InputError, printable
from errorbar._files import FileKind, StrPath, replacing, require_writable
from errorbar.data.tables import parquet, workbook
from errorbar.data.tables.columns import Columns
from errorbar.data.tables.delimited import Dialect
from errorbar.data.tables.numerals import decimal_mark, parse_either
from errorbar.data.tables.read import read_head, read_table
from errorbar.data.tables.table import Table
from errorbar.data.tables.text import fold, spell

Append = Callable[[Table, pd.DataFrame], None]

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
# Finds such a cell among many joined by NULs, passing over the plain negative numbers.
_SUSPECT = re.compile(rf"\0(?!-\d+[.,]?\d*(?:\0|\Z))(?:{_FORMULA.pattern})")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
_CELLS_AT_ONCE = 100_000
_NONE = FileKind("a table", lambda _: False)


def headed(noun: str, pattern: str) -> FileKind:
    """Return the kind of table whose `header_of` a regular expression matches in full."""
    return FileKind(f"a table of {noun}", lambda path: bool(re.fullmatch(pattern, header_of(path))))


def header_of(path: Path, columns: Columns | None = None) -> str:
    """Join a file's column names with commas. It has none if it cannot be read as a table."""
    with suppress(InputError):
        names = read_head(path, columns or Columns()).names
        return ",".join(re.sub(r"[,\s]", " ", name) for name in names)
    return ""


def check_table_path(path: StrPath, kind: FileKind = _NONE) -> None:
    """Fail now if `write_table` could not write `path` later."""
    require_writable(path, kind)
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        parquet.require()
    elif suffix == ".xlsx":
        workbook.require()
    elif suffix not in (".csv", ".tsv"):
        raise InputError(
            f"Cannot tell which format to write {path} in. "
            "End its name with .csv, .tsv, .parquet or .xlsx."
        )


@contextmanager
def write_table(path: StrPath | None, kind: FileKind = _NONE) -> Iterator[Append]:
    """Yield `append(table, added)`, which writes a chunk with the columns of `added` after its own.

    The file appears only once the block has succeeded. An added name that the table already has
    gets a suffix, as in "mean_2".

    Args:
        path: Its suffix chooses the format. None writes CSV to standard output.
        kind: What it may replace. By default, nothing.
    """
    if path is None:
        yield _checked(_text_appender(None, lambda _: sys.stdout))
        return
    check_table_path(path, kind)
    suffix = Path(path).suffix.lower()
    writer = {".parquet": _parquet, ".xlsx": _workbook}.get(suffix, _text)
    with replacing(path, kind) as temporary, writer(temporary, suffix) as append:
        yield _checked(append)


def write_frame(path: StrPath, frame: pd.DataFrame, kind: FileKind) -> None:
    """Write a table of our own, which has no user's file to take after."""
    with write_table(path, kind) as append:
        append(read_table(frame.iloc[:, :1], Columns()), frame.iloc[:, 1:])


def _checked(append: Append) -> Append:
    def checked(table: Table, added: pd.DataFrame) -> None:
        if len(added) != len(table):
            raise ValueError(f"Cannot add {len(added)} rows to a table of {len(table)}.")
        taken, names = {fold(name) for name in table.names}, []
        for stem in map(str, added.columns):
            name, repeat = stem, 1
            while fold(name) in taken or name in names:
                repeat += 1
                name = f"{stem}_{repeat}"
            names.append(name)
        append(table, added.set_axis(names, axis="columns").reset_index(drop=True))

    return checked


def _header(table: Table, added: pd.DataFrame) -> list[str]:
    return [*(table.names if table.header is None else table.header), *added.columns]


@contextmanager
def _parquet(path: Path, suffix: str) -> Iterator[Append]:
    with parquet.writer(path) as write:
        yield lambda table, added: write(
            pd.concat([table.cells, added], axis="columns"), table.origin.metadata
        )


@contextmanager
def _workbook(path: Path, suffix: str) -> Iterator[Append]:
    written = 0

    def append(table: Table, added: pd.DataFrame) -> None:
        nonlocal written
        header = _header(table, added)
        workbook.require_room(max(table.origin.rows, written + len(table)), len(header))
        if not written:
            write(header)
        written += len(table)
        own = [_typed(table, name) for name in table.names]
        for row in zip(*own, *(cells.tolist() for _, cells in added.items()), strict=True):
            write(row)

    with workbook.writer(path) as write:
        yield append


def _typed(table: Table, name: str) -> Iterable[Any]:
    """Make numbers of the text that a spreadsheet can show as it was written."""
    if table.origin.dialect is None:
        return table.cells[name].tolist()
    swap = str.maketrans(",.", ".," if decimal_mark(table, name) == "," else ",.")

    def typed(text: str) -> str | Decimal:
        plain = text.translate(swap)
        exact = _PLAIN_NUMBER.fullmatch(plain) and ("." in plain or len(plain) <= 15)
        return Decimal(plain) if exact else text

    return map(typed, table.cells[name])


@contextmanager
def _text(path: Path, suffix: str) -> Iterator[Append]:
    with ExitStack() as stack:
        yield _text_appender(
            suffix, lambda codec: stack.enter_context(path.open("w", encoding=codec, newline=""))
        )


def _text_appender(suffix: str | None, open_as: Callable[[str], TextIO]) -> Append:
    """The first chunk decides the dialect, so the file is opened only then."""
    file: TextIO | None = None

    def append(table: Table, added: pd.DataFrame) -> None:
        nonlocal file
        dialect = _dialect_for(table, suffix)
        mark = (table.origin.dialect and decimal_mark(table)) or "."
        if file is None:
            file = open_as(dialect.encoding)
            _write_columns(file, [[_defused(name)] for name in _header(table, added)], dialect)
        start = 0
        for block in table.blocks(max(_CELLS_AT_ONCE // (len(table.names) + added.shape[1]), 500)):
            extra = added.iloc[start : (start := start + len(block))]
            texts = [_texts(c, mark) for frame in (block.cells, extra) for _, c in frame.items()]
            _write_columns(file, texts, dialect)

    return append


def _dialect_for(table: Table, suffix: str | None) -> Dialect:
    dialect = table.origin.dialect or Dialect()
    if suffix == ".tsv":
        return replace(dialect, separator="\t")
    if dialect.separator.isspace() and Path(table.origin.name).suffix.lower() != ".csv":
        dialect = replace(dialect, separator=",")
    return dialect if suffix else replace(dialect, newline="\n")


def _write_columns(file: TextIO, columns: list[list[str]], dialect: Dialect) -> None:
    rows, cells = zip(*columns, strict=True), "".join(map("".join, columns))
    lines: list[str] = []
    if len(columns) > 1 and not any(mark in cells for mark in (dialect.separator, *'"\r\n')):
        lines += map(dialect.separator.join, rows)  # Nothing needs quotes, and this is far faster.
    else:
        # The writer quotes only the line breaks that are in its terminator, so it is given both.
        sink = SimpleNamespace(write=lambda line: lines.append(line[:-2]))
        csv.writer(sink, delimiter=dialect.separator).writerows(rows)
    try:
        text = dialect.newline.join([*lines, ""])
        file.write(printable(text) if file.isatty() else text)
    except UnicodeEncodeError as error:
        raise InputError(
            f"Cannot write {error.object[error.start : error.end]!a} as {file.encoding} text. "
            "Save the input as UTF-8, and write the result to a file."
        ) from None


def _texts(cells: "pd.Series[Any]", mark: str) -> list[str]:
    if cells.dtype.kind == "f":
        values = cells.to_numpy(getattr(cells.dtype, "numpy_dtype", None), na_value=np.nan)
        # As a Python float, a float32 would gain nine digits of noise.
        numbers = values.tolist() if values.itemsize == 8 else values
        if mark == "." and not np.isnan(values).any():
            return list(map(str, numbers))
        return [str(x).replace(".", mark) if x == x else "" for x in numbers]
    texts = [cell if type(cell) is str else spell(cell) for cell in cells.tolist()]
    return list(map(_defused, texts)) if _SUSPECT.search("\0".join(["", *texts])) else texts


def _defused(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, as spreadsheets themselves do."""
    if not text or not _FORMULA.match(text) or not text.strip("+- "):
        return text
    return "'" + text if parse_either(text.strip(" ")) is None else text
