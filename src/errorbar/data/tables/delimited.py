"""The dialect of a text file, and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TextIO, TypeVar, final

import numpy as np
import pandas as pd

from errorbar import _limits
from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar.data.tables.columns import Columns, override
from errorbar.data.tables.encoding import detect_encoding
from errorbar.data.tables.text import BLANKS, MISSING_SPELLINGS

Record = tuple[int, list[Any]]
"""A row's line number and its cells."""

# Ties go to the earlier one, because commas also occur inside numbers and text.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 2_000_000
_FEWEST_SAMPLED = 30
_CELLS_AT_ONCE = 100_000  # So few that the allocator reuses the buffers.
# Older releases of pandas may be a digit off unless they are told otherwise.
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}

T = TypeVar("T")


@final
@dataclass(frozen=True)
class Dialect:
    """How a text file is written.

    Attributes:
        padded: Spaces follow the separators and are not part of the cells.
        declared: The first line names the separator, as in Excel's "sep=;".
    """

    separator: str = ","
    encoding: str = "utf-8"
    newline: str = "\n"
    padded: bool = False
    declared: bool = False

    def notes(self) -> Iterator[str]:
        if self.separator != ",":
            yield f"Cells are separated by {_SEPARATORS.get(self.separator, self.separator)}."
        if not self.encoding.startswith("utf-8"):
            other = override("encoding", "cp1250")
            yield f"The text is read as {self.encoding}. If that is wrong, name it, as in {other}."


@final
@dataclass(frozen=True, eq=False, repr=False)
class TextRows:
    """The rows of a text file, which pandas splits into cells only as they are wanted.

    A column of plain numbers takes a fifth of the time and memory if its cells never become text.

    Attributes:
        rows: The text of each row, with its line end.
    """

    rows: Array
    width: int
    dialect: Dialect
    _numbers: dict[str, dict[int, Floats]] = field(default_factory=dict, init=False)
    _texts: "dict[int, pd.Series[Any]]" = field(default_factory=dict, init=False)

    def cells(self, places: Iterable[int]) -> pd.DataFrame:
        return self._parse(self.rows, places, dtype=object, na_filter=False)

    def column(self, place: int) -> "pd.Series[Any]":
        """Return one column as text. Each pass brings others too, which are likely to be wanted."""
        if place not in self._texts:
            numeric = {j for found in self._numbers.values() for j in found}
            part = 20 * np.arange(self.width) // self.width
            near = {*np.flatnonzero(part == part[place]).tolist()}
            places = near if place in numeric else {*range(self.width)} - numeric
            self._texts.update(zip(sorted(places), _columns(self.cells(places)), strict=True))
        return self._texts[place]

    def numbers(self, mark: str) -> dict[int, Floats]:
        """Return the columns that hold only plain numbers and common marks of a missing value."""
        if mark not in self._numbers:
            found = {j: np.empty(len(self.rows)) for j in range(self.width)}
            step = max(_CELLS_AT_ONCE // self.width, 1_000)
            for start in range(0, len(self.rows), step):
                rows, places = slice(start, start + step), list(found)
                options = {"decimal": mark, "na_values": MISSING_SPELLINGS, **_EXACT}
                frame = self._parse(self.rows[rows], places, keep_default_na=False, **options)
                for place, values in zip(places, _columns(frame), strict=True):
                    if values.dtype.kind in "iuf":
                        found[place][rows] = values.to_numpy()
                    else:
                        del found[place]
            self._numbers[mark] = found
        return self._numbers[mark]

    def _parse(self, rows: Array, places: Iterable[int], **options: Any) -> pd.DataFrame:
        header = self.dialect.separator.join(map(str, range(self.width))) + "\n"
        return pd.read_csv(
            io.BytesIO("".join([header, *rows.tolist()]).encode()),
            sep=self.dialect.separator,
            skipinitialspace=self.dialect.padded,
            usecols=list(places),
            index_col=False,
            skip_blank_lines=False,
            low_memory=False,
            **options,
        )


def _columns(frame: pd.DataFrame) -> "Iterator[pd.Series[Any]]":
    return (cells for _, cells in frame.items())


def opening(rows: Iterable[T], most: int, size: Callable[[T], int], budget: int) -> list[T]:
    """Return the first `most` rows, or fewer if they are so wide that their sizes pass `budget`."""
    taken = []
    for row in islice(rows, most):
        taken.append(row)
        if (budget := budget - size(row)) < 0 and len(taken) >= _FEWEST_SAMPLED:
            break
    return taken


def require_narrow(width: int, subject: str) -> None:
    fix = "Keep only the columns that you need. If each column is an example, transpose the table."
    _limits.COLUMNS.check(width, subject, fix)


def detect_dialect(path: Path, columns: Columns) -> Dialect:
    encoding = detect_encoding(path, columns.encoding)
    with _opened(path, encoding) as file:
        lines = opening(_lines(file, 1, path), _SAMPLE_LINES, len, _SAMPLE_CHARACTERS)
    first = lines[0] if lines else ""
    dialect = Dialect(encoding=encoding, newline="\r\n" if first.endswith("\r\n") else "\n")
    if declared := re.fullmatch(r'"?sep=([\t -!#-/:-@^_|~])"?\1*\s*', first, re.IGNORECASE):
        dialect = replace(dialect, separator=declared[1], declared=True)
    else:
        dialect = replace(dialect, separator=_separator(lines, columns))
    padded = dialect.separator == " " or any(f'{dialect.separator} "' in line for line in lines)
    return replace(dialect, padded=padded)


def records(path: Path, dialect: Dialect) -> Iterator[Record]:
    with _opened(path, dialect.encoding) as file:
        lines = islice(file, int(dialect.declared), None)
        yield from (record for record, _ in _split(lines, 1 + dialect.declared, path, dialect))


def chunks(
    path: Path, dialect: Dialect, start: int, width: int, is_data: Callable[..., bool], size: int
) -> Iterator[tuple[Sequence[int], list[str]]]:
    """Yield the line numbers and the text of the rows from line `start` on, `size` at a time.

    Args:
        is_data: Judges a `Record` that may be blank, a comment or of another width.
    """
    with _opened(path, dialect.encoding) as file:
        lines = islice(file, start - 1, None)
        while block := list(islice(lines, size)):
            if _is_regular(block, width, dialect):
                yield range(start, start := start + len(block)), block
                continue
            end, kept = start + len(block), {}
            for (line, row), text in _split(chain(block, lines), start, path, dialect):
                if is_data(line, row):
                    kept[line] = "".join(text).rstrip("\r\n") + "\n"
                if (start := line + len(text)) >= end:
                    break
            yield list(kept), list(kept.values())


def ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _is_regular(lines: list[str], width: int, dialect: Dialect) -> bool:
    """Say whether each line is plainly one whole row of data."""
    text, separator = "".join(lines), dialect.separator
    if dialect.padded or "\0" in text or any(line[-1] == "\r" for line in lines):
        return False
    if max(map(len, lines)) > _limits.CELL.most:
        return False
    if '"' not in text:
        filled = {line[0] for line in lines}.isdisjoint(f"{BLANKS}{separator}\r\n#`")
        return filled and {*map(str.count, lines, repeat(separator))} == {width - 1}
    with suppress(csv.Error):
        rows = csv.reader(lines, strict=True, delimiter=separator)
        return sum(len(row) == width and bool(row[0].strip(BLANKS)) for row in rows) == len(lines)
    return False


def _split(
    lines: Iterable[str], line: int, path: Path, dialect: Dialect
) -> Iterator[tuple[Record, list[str]]]:
    """Yield each row with the lines that it takes.

    Unlike pandas, this parser is strict, or one stray quote would swallow the rows after it.
    """
    text: list[str] = []
    noted = (text.append(one) or one for one in _lines(lines, line, path))  # type: ignore[func-returns-value]
    options: Any = {"delimiter": dialect.separator, "skipinitialspace": dialect.padded}
    try:
        for row in csv.reader(noted, strict=True, **options):
            if len(row) > _limits.COLUMNS.most:
                require_narrow(len(row), f"Line {line} of {path}")
            yield (line, row), text
            line, text = line + len(text), []
    except csv.Error as error:
        if "field limit" in str(error):
            subject, limit = f"A cell on line {line} of {path}", _limits.CELL
            fix = "If its quote never closes, close it. Otherwise shorten it, or use Parquet."
            raise InputError(limit.refusal(limit.most + 1, subject, fix, exact=False)) from None
        raise InputError(
            f"A quoted cell on line {line} of {path} does not end properly ({error}). If the file "
            "was cut short, save it again. Otherwise, close the quote and double any inside it."
        ) from None


def _lines(lines: Iterable[str], first: int, path: Path) -> Iterator[str]:
    for number, line in enumerate(lines, start=first):
        if len(line) > _limits.LINE.most:
            fix = "Check that the file is a table, with one row on each line."
            _limits.LINE.check(len(line), f"Line {number} of {path}", fix)
        yield line.replace("\0", "")  # Fixed-width exports pad their cells with NULs.


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not valid {encoding} text, or was cut short. Save it again as UTF-8, or "
            f"name its encoding, as in {override('encoding', 'cp1252')}."
        ) from None


def _separator(lines: list[str], columns: Columns) -> str:
    """Choose the separator that splits the most lines into the same number of cells."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    if columns.decimal == "," and all(re.fullmatch(r"[^,;|\t]*|-?\d+,\d+\s*", x) for x in lines):
        return ";"  # A single column, whose commas do not separate anything.
    agreeing = {separator: _agreeing(lines, separator) for separator in "\t;|,"}
    best = max(agreeing, key=agreeing.__getitem__)
    if agreeing[best] or not lines:
        return best if lines else ","
    # Spaces also separate words, so they need every line to agree and some numbers.
    # R's quoted header is one name short.
    body = lines[1:] if len(lines) > 2 and lines[0].startswith('"') else lines
    spaced = _agreeing([line.strip() for line in body], " ") == len(body)
    return " " if spaced and re.search(r"(^| )-?[\d.]+\s*$", lines[-1]) else ","


def _agreeing(lines: list[str], separator: str) -> int:
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return 0
    split = [n for width, n in widths.items() if width > 1]
    return max(split) if sum(split) >= widths[1] / 2 and split else 0
