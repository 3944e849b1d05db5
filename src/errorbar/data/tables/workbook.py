"""Read and write xlsx workbooks, a row at a time."""

import datetime
import math
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from itertools import chain, compress, count, islice, repeat
from operator import is_not
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from errorbar import _limits
from errorbar._errors import ErrorbarError, InputError, import_extra, listing, suggest
from errorbar.data.tables.columns import override
from errorbar.data.tables.delimited import (
    HEAD_CELLS,
    Record,
    opening,
    require_narrow,
    surplus_blanks,
)
from errorbar.data.tables.table import BLOCK
from errorbar.data.tables.text import fold, spell

_MOST_ROWS = _limits.SHEET_ROWS.most
_TRIM = "Delete the empty columns and stray cells beside the table, or save it as CSV."
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def require() -> ModuleType:
    return import_extra("openpyxl", extra="tables", purpose="An xlsx file")


def choose_sheet(
    path: Path, given: str | int | None, expect: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the sheet given, or else the first with the most expected names, and a note."""
    wanted = {fold(name) for name in expect}

    def rank(name: str) -> tuple[int, bool, bool]:
        rows = islice(_rows(book[name], path), 50)
        cells = {fold(spell(cell)) for row in rows for cell in row} - {""}
        return len(wanted & cells), bool(cells), book[name].sheet_state == "visible"

    with _opened(path) as book:
        names = [sheet.title for sheet in book.worksheets]
        if given is None:
            best = max(names, key=rank)
            others = [name for name in names if name != best]
            if not others:
                return best, []
            choose = override("sheet", others[0])
            return best, [f"Read the sheet {best!r}, not {listing(others)}; see {choose}."]
    known = {str(i): name for i, name in enumerate(names, 1)} | {fold(n): n for n in names}
    if fold(str(given)) not in known:
        raise InputError(f"{path} has no sheet {given!r}. {suggest(given, names)}")
    return known[fold(str(given))], []


def records(path: Path, sheet: str) -> Iterator[Record]:
    """Yield every row. A formula gives the value that was last calculated for it."""
    with _opened(path) as book:
        rows = _rows(book[sheet], path)
        head = opening(rows, BLOCK, len, HEAD_CELLS)
        width, blanks = max(map(len, head), default=0), 0
        for line, row in enumerate(chain(head, rows), start=1):
            if row and len(row) < width:
                blanks += surplus_blanks(width, len(row))
                _limits.BLANKS.check(blanks, str(path), _TRIM, exact=False)
                row += [None] * (width - len(row))
            yield line, row


def _rows(sheet: Any, path: Path) -> Iterator[list[Any]]:
    """Yield each row up to its last value."""
    sheet.reset_dimensions()  # The stated size may leave rows out, or be the whole grid.
    subject, blanks = f"The sheet {sheet.title!r} of {path}", 0
    given = 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        if line > _MOST_ROWS:
            _limits.SHEET_ROWS.check(line, subject, "Save it as CSV or Parquet.", exact=False)
        if not row:  # These wait for the next row, which may be far beyond the limit.
            continue
        require_narrow(len(row), subject)
        filled = len(row) - row.count(None)
        blanks += surplus_blanks(len(row), filled)
        _limits.BLANKS.check(blanks, subject, _TRIM, exact=False)
        yield from ([] for _ in range(line - given - 1))
        given, end = line, len(row)
        if row[-1] is None:
            end = max(compress(count(1), map(is_not, row, repeat(None))), default=0)
        yield list(row[:end])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    openpyxl = require()
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # It never yields more than an entry declares.
                size = sum(entry.file_size for entry in archive.infolist())
            limit = _limits.WORKBOOK_BYTES.plus(_limits.WORKBOOK_RATIO * path.stat().st_size)
            limit.check(size, str(path), "Save the table as CSV.")
            with warnings.catch_warnings(action="ignore"):  # About styles, which we do not read.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield book
        except ErrorbarError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
            raise InputError(
                f"{path} is not an xlsx workbook, or was cut short or damaged. Save it again as "
                "xlsx or CSV; if it is a zip archive, unpack it first."
            ) from error


@contextmanager
def writer(path: Path) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yield a function that appends a row. A `Decimal` is shown with all its places."""
    openpyxl = require()
    book = openpyxl.Workbook(write_only=True)
    sheet, written = book.create_sheet("Sheet1"), 0

    def convert(value: Any) -> Any:
        if pd.isna(value) is True or (isinstance(value, str) and not value):
            return None
        if isinstance(value, Decimal):
            cell = openpyxl.cell.WriteOnlyCell(sheet, value)
            if places := str(value).partition(".")[2]:
                cell.number_format = "0." + "0" * len(places)
            return cell
        if _is_native(value):
            return value
        cell = openpyxl.cell.WriteOnlyCell(sheet, _CONTROL.sub("\ufffd", spell(value)))
        cell.data_type = "s"  # Or else text that starts with = becomes a formula.
        return cell

    def append(row: Iterable[Any]) -> None:
        nonlocal written
        if (written := written + 1) > _MOST_ROWS:
            raise InputError(f"A sheet holds {_MOST_ROWS:,} rows. Write a .csv or .parquet file.")
        sheet.append([convert(value) for value in row])

    try:
        yield append
    finally:
        sheet.close()
    _save_undated(openpyxl, book, path)


def _is_native(value: Any) -> bool:
    """Say whether a spreadsheet has a type that holds this value without loss."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 10**15
    timelike = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return timelike and getattr(value, "tzinfo", None) is None


def _save_undated(openpyxl: ModuleType, book: Any, path: Path) -> None:
    """Leave out the time of writing, so that the same rows give the same bytes."""
    book.properties.created = book.properties.modified = datetime.datetime(1980, 1, 1)
    with tempfile.TemporaryFile() as dated:
        openpyxl.writer.excel.ExcelWriter(book, zipfile.ZipFile(dated, "w")).save()
        with zipfile.ZipFile(dated) as source, zipfile.ZipFile(path, "w") as target:
            for entry in source.infolist():
                undated = zipfile.ZipInfo(entry.filename)
                undated.compress_type, undated.file_size = zipfile.ZIP_DEFLATED, entry.file_size
                with source.open(entry) as old, target.open(undated, "w") as new:
                    shutil.copyfileobj(old, new)
