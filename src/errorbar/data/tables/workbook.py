"""Read xlsx workbooks with calamine, and write them with openpyxl."""

import datetime
import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from itertools import islice
from pathlib import Path
from posixpath import join
from types import ModuleType
from typing import Any
from xml.etree.ElementTree import ParseError, fromstring

import pandas as pd

from errorbar import _limits
from errorbar._errors import InputError, import_extra, listing, suggest, warn
from errorbar.data.tables.columns import override
from errorbar.data.tables.delimited import Record, require_narrow
from errorbar.data.tables.text import fold, spell

_MOST_COLUMNS, _MOST_CHARACTERS = 16_384, 32_767
_DAMAGE = (zipfile.BadZipFile, NotImplementedError, OverflowError, UnicodeError, ParseError)
_TRIM = "Delete the stray cells beside and below the table, or save it as CSV."
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,12})"[^>/]*>')
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_ADDITION = re.compile(r"xl/(worksheets|chartsheets|drawings)/[^/]+")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def require() -> ModuleType:
    return import_extra("openpyxl", extra="tables", purpose="An xlsx file")


def has_additions(path: Path) -> bool:
    """Say whether a file is a workbook with a second sheet, a chart, a picture or a comment."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return sum(bool(_ADDITION.fullmatch(name)) for name in archive.namelist()) > 1


def read_sheet(
    path: Path, given: str | int | None, expect: Sequence[str]
) -> tuple[list[Record], list[str]]:
    """Return the rows of the sheet given, or else of the one with the most expected names.

    A formula gives the value that was last calculated for it. A note tells of any other sheets.
    """
    calamine = import_extra("python_calamine", extra="tables", purpose="An xlsx file")
    wanted, notes = {fold(name) for name in expect}, []
    uncalculated = dict[str, list[str]]()

    def load(name: str) -> Any:
        uncalculated[name] = _survey(path, name)
        return book.get_sheet_by_name(name, load_merged_cells=True)

    def rank(name: str) -> tuple[int, bool, bool]:
        cells = {fold(spell(cell)) for row in load(name).to_python(nrows=50) for cell in row} - {""}
        return len(wanted & cells), bool(cells), sheets[name] == calamine.SheetVisibleEnum.Visible

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        limit = _limits.WORKBOOK_BYTES.plus(_limits.WORKBOOK_RATIO * path.stat().st_size)
        limit.check(size, str(path), "Save the table as CSV.")
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            grid = calamine.SheetTypeEnum.WorkSheet
            sheets = {one.name: one.visible for one in book.sheets_metadata if one.typ == grid}
            known = {str(i): n for i, n in enumerate(sheets, 1)} | {fold(n): n for n in sheets}
            name = known.get(fold(str(1 if given is None else given)))
            if name is None:
                raise InputError(f"{path} has no sheet {given!r}. {suggest(given, sheets)}")
            if given is None and len(sheets) > 1:
                name = _best({one: rank(one) for one in sheets}, path)
                others = [other for other in sheets if other != name]
                choose = override("sheet", others[0])
                notes = [f"Read the sheet {name!r}, not {listing(others)}; see {choose}."]
            records = _records(load(name), path)
    except (calamine.CalamineError, *_DAMAGE) as error:
        raise InputError(
            f"{path} is not an xlsx workbook, or was cut short or damaged. Save it again as "
            "xlsx or CSV; if it is a zip archive, unpack it first."
        ) from error
    if cells := uncalculated[name]:
        warn(
            f"{path} has formulas that were never calculated, in {listing(cells, most=3)}, so they "
            "are read as empty. Open it in a spreadsheet program, and save it again."
        )
    return records, notes


def _best(ranks: dict[str, tuple[int, bool, bool]], path: Path) -> str:
    """Choose a sheet by the names that it has. Never do so silently between equals."""
    first, *rivals = (name for name, rank in ranks.items() if rank == max(ranks.values()))
    if rivals and ranks[first][1]:
        fix = f"Choose one, as in '{path}:{rivals[0]}'."
        if ranks[first][0]:
            raise InputError(
                f"The sheets {listing([first, *rivals])} of {path} suit equally well. {fix}"
            )
        warn(f"Read the sheet {first!r} of {path}, not {listing(rivals)}. {fix}")
    return first


def _survey(path: Path, name: str) -> list[str]:
    """Measure a sheet by its cells' addresses, since calamine builds the whole grid between them.

    The size that a sheet declares is no guide, as it counts cells that only have a style.
    Return the addresses of the formulas that have no value.
    """
    filled, rows, columns, uncalculated = 0, list[int](), set[int](), list[str]()
    with zipfile.ZipFile(path) as archive:
        for part in _parts_of(archive, name):
            with archive.open(part) as file:
                while piece := file.read(1 << 22):
                    if b"</f>" in piece:
                        uncalculated += map(bytes.decode, _UNCALCULATED.findall(piece))
                    if found := _FILLED.findall(piece):
                        letters, digits = zip(*found, strict=True)
                        numbers, filled = [*map(int, {*digits})], filled + len(found)
                        rows += [min(numbers), max(numbers)]
                        columns |= {reduce(lambda n, c: 26 * n + c - 64, x, 0) for x in {*letters}}
    if filled:
        subject = f"The sheet {name!r} of {path}"
        _limits.SHEET_ROWS.check(max(rows), subject, "Save it as CSV or Parquet.")
        grid = (max(rows) - min(rows) + 1) * (max(columns) - min(columns) + 1)
        blanks = grid - (1 + _limits.BLANKS_PER_CELL) * filled
        _limits.BLANKS.check(blanks, subject, _TRIM, exact=False)
    return uncalculated


def _parts_of(archive: zipfile.ZipFile, sheet: str) -> Iterator[str]:
    """Yield the name under which the archive holds a sheet."""
    with suppress(KeyError):  # Then calamine's own, higher limit is the only one.
        book, links = map(archive.read, ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
        own = [one for one in fromstring(book).iterfind(".//{*}sheet") if one.get("name") == sheet]
        keys = {value for one in own for key, value in one.items() if key.endswith("}id")}
        targets = [link.attrib["Target"] for link in fromstring(links) if link.get("Id") in keys]
        yield from (archive.getinfo(join("/xl", target)[1:]).filename for target in targets)


def _records(sheet: Any, path: Path) -> list[Record]:
    """Return the rows from the first cell to the last, with merged cells filled in."""
    (top, left), subject = sheet.start or (0, 0), f"The sheet {sheet.name!r} of {path}"
    require_narrow(sheet.width, subject)
    rows, blanks = [], 0
    for row in islice(sheet.iter_rows(empty_as_none=True), top, None):
        blanks += max(len(row) - (1 + _limits.BLANKS_PER_CELL) * (len(row) - row.count(None)), 0)
        _limits.BLANKS.check(blanks, subject, _TRIM, exact=False)
        rows.append(
            [int(c) if type(c) is float and c % 1 == 0 and abs(c) < 1e15 else c for c in row]
        )
    for (first, start), (last, end) in sheet.merged_cell_ranges:
        if top <= first < top + len(rows) and left <= start < left + sheet.width:
            value, start, end = rows[first - top][start - left], start - left, end - left + 1
            for row in rows[first - top : last - top + 1]:
                # A title or a footnote is alone in its row, and spans columns only for its looks.
                alone = all(cell is None for cell in row[:start] + row[end:])
                span = 1 if alone else len(row[start:end])
                row[start : start + span] = [value] * span
    return list(enumerate(rows, start=top + 1))


def require_room(rows: int, columns: int) -> None:
    """Refuse a table that a sheet cannot hold below its header."""
    if rows >= _limits.SHEET_ROWS.most or columns > _MOST_COLUMNS:
        raise InputError(
            f"A sheet holds {_limits.SHEET_ROWS.most:,} rows and {_MOST_COLUMNS:,} columns, but "
            f"the table has {rows + 1:,} and {columns:,}. Write a .csv or .parquet file."
        )


def write(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Write one sheet. A `Decimal` is shown with all its places."""
    openpyxl = require()
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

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
        if len(text := spell(value)) > _MOST_CHARACTERS:
            raise InputError(
                f"A cell of a sheet holds {_MOST_CHARACTERS:,} characters, but {text[:30]!r}... "
                f"has {len(text):,}. Write a .csv or .parquet file."
            )
        cell = openpyxl.cell.WriteOnlyCell(sheet, _CONTROL.sub("\ufffd", text))
        cell.data_type = "s"  # Or else text that starts with = becomes a formula.
        return cell

    try:
        for row in rows:
            sheet.append([convert(value) for value in row])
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
