"""Find the header and the data among a file's titles, units, gaps and totals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, final

from errorbar._errors import InputError, count
from errorbar.data.tables.columns import override
from errorbar.data.tables.delimited import Record
from errorbar.data.tables.table import Origin
from errorbar.data.tables.text import MISSING, UNIT, fold, spell

_DEEPEST_HEADER = 200
_VALUE = re.compile(r"[-+(\N{MINUS SIGN}$€£]*[.,]?\d[\d\s.,:/'%$€£()+et-]*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?")


@final
@dataclass(frozen=True)
class Layout:
    """Where the table is in a file.

    Attributes:
        header: None if the file starts with data.
        start: The first line that can hold data.
        totals: The words for a total that ordinary rows use too, and which so prove nothing.
    """

    header: list[str] | None
    width: int
    start: int
    totals: frozenset[str]
    notes: list[str]


def find_layout(head: Sequence[Record], expect: Sequence[str], origin: Origin) -> Layout:
    """Lay out a file from its first records."""
    filled = [(line, [spell(c) for c in row]) for line, row in head if _extent(row)]
    if not filled:
        raise InputError(f"{origin.name} is empty. Check that it was saved in full.")
    rows = [[fold(cell) for cell in row] for _, row in filled]
    lower = rows[-max(1, len(rows) // 2) :]
    width = Counter(map(_extent, lower)).most_common(1)[0][0]
    valued = [j for j in range(width) if _holds_values(row[j] for row in lower if j < len(row))]
    top, named = _find_top(rows[:_DEEPEST_HEADER], valued, width, {fold(name) for name in expect})

    notes = [f"Skipped {count(top, 'row')} above the table."] if top else []
    first = top + named
    if not named:
        notes.append("There is no header, so the columns are 'column 1', 'column 2' and so on.")
    elif first < len(rows) - 1 and _is_units(rows[first], valued):
        notes.append(f"Skipped the units on {origin.unit} {filled[first][0]}.")
        first += 1
    line, header = filled[top]
    if origin.dialect and origin.dialect.separator == " " and header[0] == "#":
        header = header[1:]  # NumPy's savetxt writes the header as a comment.
    body = rows[first:]
    # Excel pads every row to the same length, so a column needs a name or a value to count.
    width = min(len(header), max(map(_extent, [header, *body])))
    return Layout(
        header=header[:width] if named else None,
        width=width,
        start=filled[first - 1][0] + 1 if named else line,
        totals=frozenset(label for row in body[:-2] if (label := _total_label(row))),
        notes=notes,
    )


def data_records(
    records: Iterable[Record], layout: Layout, origin: Origin, tally: dict[str, list[int]]
) -> Iterator[Record]:
    """Yield the rows of data, each with `layout.width` cells.

    Args:
        tally: Receives the first line and the number of the rows that were "empty", "comment",
            "short" or "total", and under "unfinished" the last row if it was short.
    """
    held, short = None, False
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
        if held:
            yield held
        held = line, row if len(row) == layout.width else _fitted(line, row, layout.width, origin)
    if held:
        label = _total_label([fold(spell(cell)) for cell in held[1]])
        if label and label not in layout.totals and held[0] > layout.start:
            tally["total"] = [held[0], 1]
            return
        if short:
            tally["unfinished"] = [held[0], 1]
        yield held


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

    def rank(i: int) -> tuple[int, int, bool]:
        return (
            len(expect.intersection(rows[i])),
            labels(rows[i]),
            len({*rows[i], ""}) > width / 2 + 1,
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
    return label if _TOTAL.fullmatch(label) and rest and all(map(_VALUE.fullmatch, rest)) else None
