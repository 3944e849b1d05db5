"""Split a text file into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, final

from errorbar import _limits
from errorbar._errors import InputError
from errorbar.data.tables.columns import Columns, override
from errorbar.data.tables.encoding import detect_encoding

Record = tuple[int, list[Any]]
"""A row's line number and its cells."""

# Ties go to the earlier one, because commas also occur inside numbers and text.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 2_000_000
_FEWEST_SAMPLED = 30
HEAD_CELLS = 1_000_000
"""About the most cells from which the layout of a file is found."""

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
            yield f"The text is read as {self.encoding}."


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


def surplus_blanks(width: int, filled: int) -> int:
    """Count the blank cells of a row that take memory out of all proportion to the file."""
    return max(width - filled - _limits.BLANKS_PER_CELL * filled, 0)


def detect_dialect(path: Path, columns: Columns) -> Dialect:
    encoding = detect_encoding(path, columns.encoding)
    lines = opening(_lines(path, encoding), _SAMPLE_LINES, len, _SAMPLE_CHARACTERS)
    first = lines[0] if lines else ""
    dialect = Dialect(encoding=encoding, newline="\r\n" if first.endswith("\r\n") else "\n")
    if declared := re.fullmatch(r'"?sep=([^"\r\n])"?\1*\s*', first, re.IGNORECASE):
        dialect = replace(dialect, separator=declared[1], declared=True)
    else:
        dialect = replace(dialect, separator=_separator(lines, columns))
    padded = dialect.separator == " " or any(f'{dialect.separator} "' in line for line in lines)
    return replace(dialect, padded=padded)


def records(path: Path, dialect: Dialect) -> Iterator[Record]:
    """Yield every row. The parser is strict, or one stray quote would swallow the rows after it."""
    reader = csv.reader(
        islice(_lines(path, dialect.encoding), int(dialect.declared), None),
        delimiter=dialect.separator,
        skipinitialspace=dialect.padded,
        strict=True,
    )
    line = first = 1 + dialect.declared
    try:
        for row in reader:
            if len(row) > _limits.COLUMNS.most:
                require_narrow(len(row), f"Line {line} of {path}")
            yield line, row
            line = reader.line_num + first
    except csv.Error as error:
        if "field limit" in str(error):
            subject, limit = f"A cell on line {line} of {path}", _limits.CELL
            fix = "If its quote never closes, close it. Otherwise shorten it, or use Parquet."
            raise InputError(limit.refusal(limit.most + 1, subject, fix, exact=False)) from None
        raise InputError(
            f"A quoted cell on line {line} of {path} does not end properly ({error}). If the file "
            "was cut short, save it again. Otherwise, close the quote and double any inside it."
        ) from None


def ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            most = _limits.LINE.most
            for number, line in enumerate(iter(partial(file.readline, most + 1), ""), start=1):
                if len(line) > most:
                    fix = "Check that the file is a table, with one row on each line."
                    _limits.LINE.check(len(line), f"Line {number} of {path}", fix, exact=False)
                yield line.replace("\0", "")  # Fixed-width exports pad their cells with NULs.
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
