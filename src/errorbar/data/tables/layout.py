"""Find the header and the data among a file's titles, units, gaps and totals."""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, final

from errorbar import _limits
from errorbar._errors import InputError, count
from errorbar.data.tables.columns import override
from errorbar.data.tables.delimited import Record, surplus_blanks
from errorbar.data.tables.table import Origin, SkippedRows
from errorbar.data.tables.text import MISSING, UNIT, fold, spell

_DEEPEST_HEADER = 200
_VALUE = re.compile(r"[-+(\N{MINUS SIGN}$€£]*[.,]?\d[\d\s.,:/'%$€£()+et-]*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|count|n|sd|sem?|st(d|dev|d\.? dev)\.?):?")
_MOST_TOTALS = 10


@final
@dataclass(frozen=True)
class Layout:
    """Where the table is in a file.

    Attributes:
        header: None if the file starts with data.
        start: The first line that can hold data.
        ordinary: Words that ordinary rows use, and which so cannot mark a row of totals.
    """

    header: list[str] | None
    width: int
    start: int
    ordinary: frozenset[str]
    notes: list[str]


def find_layout(
    head: Sequence[Record], expect: Sequence[str], origin: Origin, levels: Collection[str] = ()
) -> Layout:
    """Lay out a file from its first records, and the known levels of its categories."""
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
    first = top + named
    if not named:
        notes.append("There is no header, so the columns are 'column 1', 'column 2' and so on.")
    elif first < len(rows) - 1 and _is_units(rows[first], valued):
        notes.append(SkippedRows(f"Skipped the units on {origin.unit} {filled[first][0]}."))
        first += 1
    line, header = filled[top]
    if origin.dialect and origin.dialect.separator == " " and header[0] == "#":
        header = header[1:]  # NumPy's savetxt writes the header as a comment.
    body = rows[first:]
    if named and _has_row_names(header, body, origin):
        header = ["", *header]
        notes.append("The header is one name short, so the first column is taken as row names.")
    before_totals = len(body)
    while before_totals > max(len(body) - _MOST_TOTALS, 1) and _total_label(
        body[before_totals - 1]
    ):
        before_totals -= 1
    # Excel pads every row to the same length, so a column needs a name or a value to count.
    width = min(len(header), max(map(_extent, [header, *body])))
    return Layout(
        header=header[:width] if named else None,
        width=width,
        start=filled[first - 1][0] + 1 if named else line,
        ordinary=frozenset(chain(map(fold, levels), *body[:before_totals])),
        notes=notes,
    )


def data_records(
    records: Iterable[Record], layout: Layout, origin: Origin, tally: dict[str, list[int]]
) -> Iterator[Record]:
    """Yield the rows of data, each with `layout.width` cells.

    Args:
        tally: Receives the first line and the number of the rows that were "empty", "comment",
            "short" or "total". Under "gap" it gets the first empty row if data follow it, and
            under "unfinished" the last row if it was short.
    """
    held, short, blanks = deque[Record](), False, 0
    for line, row in records:
        if line < layout.start:
            continue
        first = row[0] if row else None
        if len(row) != layout.width or first is None or not str(first).strip():
            if not _extent(row):
                tally.setdefault("empty", [line, 0])[1] += 1
                continue
            if len(row) == 1 and str(first).startswith(("#", "```")):
                tally.setdefault("comment", [line, 0])[1] += 1
                continue
        if short := len(row) < layout.width and origin.dialect is not None:
            tally.setdefault("short", [line, 0])[1] += 1
            blanks += surplus_blanks(layout.width, len(row))
            fix = "Its rows are far shorter than its header. Complete them, or shorten the header."
            _limits.BLANKS.check(blanks, origin.name, fix, exact=False)
        if len(held) == _MOST_TOTALS:
            yield held.popleft()
        fitted = row if len(row) == layout.width else _fitted(line, row, layout.width, origin)
        held.append((line, fitted))
    if totals := _count_totals(held, layout):
        tally["total"] = [held[-totals][0], totals]
    elif short:
        tally["unfinished"] = [held[-1][0], 1]
    kept = list(held)[: len(held) - totals]
    if kept and "empty" in tally and tally["empty"][0] < kept[-1][0]:
        tally["gap"] = [tally["empty"][0], 1]
    yield from kept


def _count_totals(last: Sequence[Record], layout: Layout) -> int:
    """Count the closing rows of statistics. One of them must be a total or a mean."""
    labels = []
    for line, row in reversed(last):
        label = _total_label([fold(spell(cell)) for cell in row])
        if not label or label in layout.ordinary or line == layout.start:
            break
        labels.append(label)
    return len(labels) if any(map(_TOTAL.fullmatch, labels)) else 0


def _has_row_names(header: list[str], body: list[list[str]], origin: Origin) -> bool:
    """Recognise R's write.table, which leaves the column of row names out of the header."""
    spaced = origin.dialect is not None and origin.dialect.separator.isspace()
    longer = len(body) > 1 and all(_extent(row) == len(header) + 1 for row in body)
    return spaced and longer and len({row[0] for row in body if "." not in row[0]}) == len(body)


def _fitted(line: int, row: list[Any], width: int, origin: Origin) -> list[Any]:
    where = f"{origin.unit.capitalize()} {line} of {origin.name}"
    if _extent(row) > width:
        hint = f", or pass {override('decimal', ',')}" if width == 1 else ""
        raise InputError(
            f"{where} has {count(_extent(row), 'cell')}, but the table has "
            f"{count(width, 'column')}. Name every column in the header, and put quotes around "
            f"any cell that holds the separator{hint}."
        )
    if len(row) == 1 and width > 2 and origin.dialect:
        raise InputError(
            f"{where} holds only {row[0]!r:.60}, but the table has {width} columns. If the file "
            "was cut short, save it again. Otherwise, complete or delete that line."
        )
    return row[:width] + ["" if origin.dialect else None] * (width - len(row))


def _find_top(
    rows: list[list[str]], valued: list[int], width: int, expect: set[str]
) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that is a header.

    A header has the expected names, or else words above the columns that hold numbers or dates.
    """

    def labels(row: list[str]) -> int:
        words = {row[j] for j in valued if j < len(row)} - MISSING
        return sum(not _VALUE.fullmatch(word) for word in words)

    def rank(i: int) -> tuple[int, int, bool, bool]:
        return (
            len(expect.intersection(rows[i])),
            labels(rows[i]),
            len({*rows[i], ""}) > width / 2 + 1,
            labels(rows[i]) > 0 and _extent(rows[i]) > 1,  # A title has one cell.
        )

    def is_data(row: list[str]) -> bool:
        values = sum(j < len(row) and bool(_VALUE.fullmatch(row[j])) for j in valued)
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
    while n and (row[n - 1] is None or not str(row[n - 1]).strip(" \t\0\x1a\xa0")):
        n -= 1
    return n


def _holds_values(cells: Iterable[str]) -> bool:
    found = [bool(_VALUE.fullmatch(cell)) for cell in cells if cell not in MISSING]
    return 2 * sum(found) >= len(found) > 0


def _is_units(row: list[str], valued: list[int]) -> bool:
    if set(row) <= {"", "-"}:  # A dash is the unit of a pure number.
        return True
    cells = [row[j] for j in valued if j < len(row) and row[j] not in MISSING]
    units = sum(bool(UNIT.fullmatch(cell) or cell[0] in "([") for cell in cells)
    return 2 * units >= len(cells) > 0 and not any(map(_VALUE.fullmatch, cells))


def _total_label(row: list[str]) -> str | None:
    """Return the word that marks a row of totals, which holds nothing else but numbers."""
    label, *rest = [cell for cell in row if cell not in MISSING] or [""]
    telling = _TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label)
    return label if telling and rest and all(map(_VALUE.fullmatch, rest)) else None
