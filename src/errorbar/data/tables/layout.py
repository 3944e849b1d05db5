"""Where the header and the data lie among a file's titles, units and gaps."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, final

from errorbar import _limits
from errorbar._errors import InputError, count
from errorbar.data.tables.columns import override
from errorbar.data.tables.delimited import Record
from errorbar.data.tables.table import Origin, SkippedRows
from errorbar.data.tables.text import BLANKS, MISSING, UNIT, fold, spell

VALUE = re.compile(r"[-+(\N{MINUS SIGN}$€£]*[.,]?\d[\d\s.,:/'%$€£()+et-]*")
"""Roughly a number, a date or a time, as `fold` spells it."""

_DEEPEST_HEADER = 200


@final
@dataclass(frozen=True)
class Layout:
    """Where the table is in a file.

    Attributes:
        header: None if the file starts with data.
        start: The first line that can hold data.
        units: The cells of a row of units under the header, if there is one.
    """

    header: list[str] | None
    width: int
    start: int
    notes: list[str]
    units: Sequence[str] = ()


@final
@dataclass
class RowCheck:
    """Judges the rows below the header, and keeps the lines of those that were odd."""

    width: int
    origin: Origin
    empty: list[int] = field(default_factory=list)
    comments: list[int] = field(default_factory=list)
    short: list[int] = field(default_factory=list)
    blanks: int = 0

    def is_data(self, line: int, row: Sequence[Any]) -> bool:
        extent, width = _extent(row), self.width
        if not extent or (len(row) == 1 < width and str(row[0]).startswith(("#", "```"))):
            (self.comments if extent else self.empty).append(line)
            return False
        if extent > width:
            hint = f", or pass {override('decimal', ',')}" if width == 1 else ""
            raise InputError(
                f"{self.origin.unit.capitalize()} {line} of {self.origin.name} has "
                f"{count(extent, 'cell')}, but the table has {count(width, 'column')}. Name every "
                f"column in the header, and put quotes around any cell that holds the separator"
                f"{hint}."
            )
        if len(row) == 1 and width > 2:
            raise InputError(
                f"Line {line} of {self.origin.name} holds only {row[0]!r:.60}, but the table has "
                f"{width} columns. If the file was cut short, save it again. Otherwise, complete "
                "or delete that line."
            )
        if len(row) < width:
            self.short.append(line)
            self.blanks += max(width - (1 + _limits.BLANKS_PER_CELL) * len(row), 0)
            fix = "Its rows are far shorter than its header. Complete them, or shorten the header."
            _limits.BLANKS.check(self.blanks, self.origin.name, fix, exact=False)
        return True

    def notes(self, last: int) -> Iterator[str]:
        """Say what was skipped, given the line of the last row of data."""
        if self.empty:
            skipped, first = f"Skipped {count(len(self.empty), 'empty row')}", self.empty[0]
            among = SkippedRows(f"{skipped}, first on {self.origin.unit} {first}.")
            yield among if first < last else f"{skipped}."
        if self.comments:
            yield f"Skipped {count(len(self.comments), 'comment row')}."


def find_layout(head: Sequence[Record], expect: Sequence[str], origin: Origin) -> Layout:
    """Lay out a file from its first records, and the names that its header is known to hold."""
    filled = [(line, [spell(c) for c in row]) for line, row in head if _extent(row)]
    if not filled:
        raise InputError(f"{origin.name} is empty. Check that it was saved in full.")
    rows = [[fold(cell) for cell in row] for _, row in filled]
    lower = rows[-max(1, len(rows) // 2) :]
    width = Counter(map(_extent, lower)).most_common(1)[0][0]
    widest = max(map(_extent, lower))  # The last columns may be empty in most rows.
    valued = [j for j in range(widest) if _holds_values(row[j] for row in lower if j < len(row))]
    top, named = _find_top(rows[:_DEEPEST_HEADER], valued, width, {fold(name) for name in expect})

    notes = [f"Skipped {count(top, 'row')} above the table."] if top else []
    first, units = top + named, list[str]()
    if not named:
        notes.append("There is no header, so the columns are 'column 1', 'column 2' and so on.")
    elif first < len(rows) - 1 and _is_units(rows[first], valued):
        notes.append(SkippedRows(f"Skipped the units on {origin.unit} {filled[first][0]}."))
        first, units = first + 1, [cell.strip("()[] -") for cell in rows[first]]
    line, header = filled[top]
    if origin.dialect and origin.dialect.separator == " " and header[0] == "#":
        header = header[1:]  # NumPy's savetxt writes the header as a comment.
    body = rows[first:]
    if named and _has_row_names(header, body, origin):
        header = ["", *header]
        notes.append("The header is one name short, so the first column is taken as row names.")
    # Excel pads every row to the same length, so a column needs a name or a value to count.
    width = min(len(header), max(map(_extent, [header, *body])))
    above = filled[first - 1][0] if named else line - 1
    start = next((line for line, _ in head if line > above), sys.maxsize)
    return Layout(header[:width] if named else None, width, start, notes, units)


def _has_row_names(header: list[str], body: list[list[str]], origin: Origin) -> bool:
    """Recognise R's write.table, which leaves the column of row names out of the header."""
    spaced = origin.dialect is not None and origin.dialect.separator.isspace()
    longer = len(body) > 1 and all(_extent(row) == len(header) + 1 for row in body)
    return spaced and longer and len({row[0] for row in body if "." not in row[0]}) == len(body)


def _find_top(
    rows: list[list[str]], valued: list[int], width: int, expect: set[str]
) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that is a header.

    A header has the expected names, or else words above the columns that hold numbers or dates.
    """

    def labels(row: list[str]) -> int:
        words = {row[j] for j in valued if j < len(row)} - MISSING
        return sum(not VALUE.fullmatch(word) for word in words)

    def rank(i: int) -> tuple[int, int, bool, bool]:
        return (
            len(expect.intersection(rows[i])),
            labels(rows[i]),
            len({*rows[i], ""}) > width / 2 + 1,
            labels(rows[i]) > 0 and _extent(rows[i]) > 1,  # A title has one cell.
        )

    def is_data(row: list[str]) -> bool:
        values = sum(j < len(row) and bool(VALUE.fullmatch(row[j])) for j in valued)
        return len(row) >= width and values > 0 and not labels(row)

    best = max(range(len(rows)), key=rank)
    if rank(best)[0]:
        return best, True
    data = next((i for i, row in enumerate(rows) if is_data(row)), len(rows))
    best = max(range(data), key=rank, default=0)
    if data and any(rank(best)):
        return best, True
    return (data, False) if data < len(rows) else (0, True)


def _extent(row: Sequence[Any]) -> int:
    """Count the cells up to the last one that is not blank."""
    n = len(row)
    while n and (row[n - 1] is None or not str(row[n - 1]).strip(BLANKS)):
        n -= 1
    return n


def _holds_values(cells: Iterable[str]) -> bool:
    found = [bool(VALUE.fullmatch(cell)) for cell in cells if cell not in MISSING]
    return 2 * sum(found) >= len(found) > 0


def _is_units(row: list[str], valued: list[int]) -> bool:
    if set(row) <= {"", "-"}:  # A dash is the unit of a pure number.
        return True
    cells = [row[j] for j in valued if j < len(row) and row[j] not in MISSING]
    units = sum(bool(UNIT.fullmatch(cell) or cell[0] in "([") for cell in cells)
    return 2 * units >= len(cells) > 0 and not any(map(VALUE.fullmatch, cells))
