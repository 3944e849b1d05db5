"""One column's cells, read as numbers, booleans, dates or times."""

import math
import re
from collections.abc import Callable
from functools import cached_property, partial
from numbers import Real
from typing import Any, NoReturn, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from errorbar._errors import InputError
from errorbar.data.tables import dates
from errorbar.data.tables.columns import Columns, override
from errorbar.data.tables.numerals import AMBIGUOUS, decimal_mark, parse_number, parse_plain
from errorbar.data.tables.table import Table
from errorbar.data.tables.text import BOOLEANS, MISSING, clean, spell

Floats = NDArray[np.float64]
Parser = Callable[[str], float | None]


@final
class Cells:
    """Each distinct text is parsed once, and a column of plain numbers skips even that.

    Whatever a cell's meaning depends on is settled for the whole source, never for one chunk.
    """

    def __init__(self, table: Table, name: str, columns: Columns) -> None:
        self.table, self.name, self.columns = table, name, columns
        self.series = table.series(name)
        marks = [clean(spell(mark)) for mark in columns.missing]
        self._extra_words = {mark.casefold() for mark in marks}
        self._extra_numbers = {_mark_value(mark) for mark in marks} - {None}

    @cached_property
    def _factors(self) -> tuple[NDArray[np.intp], list[Any]]:
        try:
            codes, uniques = pd.factorize(self.series)
        except (TypeError, NotImplementedError):  # Lists and the like have no hash.
            codes, uniques = pd.factorize(self.series.astype(object).map(spell))
        if (codes < 0).any():
            return np.where(codes < 0, len(uniques), codes), [*uniques.to_numpy(), None]
        return codes, list(uniques.to_numpy() if uniques.dtype.kind == "f" else uniques)

    @property
    def codes(self) -> NDArray[np.intp]:
        """Each row's index into `distinct`."""
        return self._factors[0]

    @cached_property
    def distinct(self) -> list[str]:
        """The text of each distinct cell, which is empty for the user's own missing marks."""
        cells = self._factors[1]
        texts = [clean(spell(cell)) for cell in cells]
        if not self._extra_words:
            return texts
        return [
            "" if text.casefold() in self._extra_words or self._is_extra(cell, text) else text
            for cell, text in zip(cells, texts, strict=True)
        ]

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark of this column's text, or None if nothing settles it."""
        if self.series.dtype.kind in "biufmM":
            return "."
        if not any(isinstance(c, str) and ("." in c or "," in c) for c in self._list):
            return "."
        return decimal_mark(self.table, self.name)

    @cached_property
    def plain(self) -> Floats | None:
        """The values, if every cell is plainly a number or missing. They may be infinite."""
        values: Floats | None
        dtype = self.series.dtype
        if dtype.kind in "iuf":
            values = self.series.to_numpy(np.float64, na_value=np.nan, copy=True)
        elif dtype.kind == "m":
            values = self.series.astype("timedelta64[us]").dt.total_seconds().to_numpy(copy=True)
        else:
            mark = self.mark if self.table.origin.dialect else None
            if mark is None or (values := parse_plain(self._list, mark)) is None:
                return None
        values[np.isin(values, list(self._extra_numbers))] = np.nan
        return values

    def number(self, text: str) -> float | None:
        return parse_number(text, self.mark or ".")

    def numbers(self, *, words: bool = False, learning: bool = False) -> Floats:
        """Read numbers.

        Args:
            words: Also read true and false, as 1 and 0.
            learning: The column's kind is still open, so errors offer the ways to change it.
        """
        values = self.plain
        if values is None:
            typed = {
                text: float(cell)
                for cell, text in zip(self._factors[1], self.distinct, strict=True)
                if isinstance(cell, Real) and not isinstance(cell, bool)
            }
            self._require_mark(typed)

            def parse(text: str) -> float | None:
                if words and text.casefold() in BOOLEANS:
                    return BOOLEANS[text.casefold()]
                return typed[text] if text in typed else self.number(text)

            values = self._read(parse, "numbers", learning)
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            self._fail(
                row,
                "finite numbers",
                "Correct it, or read it as missing with "
                f"{override('missing', [str(values[row])])}.",
            )
        return values

    def booleans(self) -> Floats:
        def parse(text: str) -> float | None:
            value = BOOLEANS.get(text.casefold(), self.number(text))
            return value if value in (0, 1) else None

        return self._read(parse, "true or false", learning=False)

    def times(self, *, dotted: bool, learning: bool = False) -> Floats:
        return self._read(partial(dates.parse_time, dotted=dotted), "times such as 18:30", learning)

    def dates(self, learnt: str = "", *, learning: bool = False) -> tuple[Floats, str]:
        """Return days since 1970, and their spelling if the year comes last.

        Args:
            learnt: The spelling in training, which settles the order of dates spelt alike.
        """
        if pd.api.types.is_datetime64_any_dtype(self.series) and not self.columns.missing:
            moments = pd.to_datetime(self.series, utc=True).dt.tz_localize(None)
            elapsed = moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")
            return elapsed / np.timedelta64(1, "D"), ""
        unordered = [date for text in self.distinct if (date := dates.YEAR_LAST.match(text))]
        day_first = self._day_first(unordered, learnt) if unordered else True
        parse = partial(dates.parse_date, day_first=bool(day_first))
        values = self._read(parse, "dates such as 2020-12-31", learning)
        known = unordered and day_first is not None
        return values, dates.spelling_of(unordered, day_first=bool(day_first)) if known else ""

    @cached_property
    def _list(self) -> list[Any]:
        return self.series.tolist()

    def _is_extra(self, cell: Any, text: str) -> bool:
        return (cell if isinstance(cell, Real) else self.number(text)) in self._extra_numbers

    def _read(self, parse: Parser, needs: str, learning: bool) -> Floats:
        parsed = [math.nan if t.casefold() in MISSING else parse(t) for t in self.distinct]
        if None in parsed:
            unreadable = np.array([value is None for value in parsed])[self.codes]
            row = int(unreadable.argmax())
            text = self.distinct[self.codes[row]]
            fix = f"Correct it, or read it as missing with {override('missing', [text[:60]])}."
            if learning:
                fix += f" If the values are labels, pass {override('categorical', [self.name])}."
            self._fail(row, needs, fix)
        return np.array(parsed, dtype=np.float64)[self.codes]

    def _require_mark(self, typed: dict[str, float]) -> None:
        if self.mark is not None:
            return
        # Where commas separate the cells, or nothing does, a lone point is a decimal point.
        dialect = self.table.origin.dialect
        point = dialect is None or dialect.separator in ", "
        for text in self.distinct:
            if AMBIGUOUS.fullmatch(text) and text not in typed and not (point and "." in text):
                as_point, as_comma = (parse_number(text, mark) for mark in ".,")
                if as_point is not None:
                    self._ask(
                        text,
                        f"{as_point:g} or {as_comma:g}",
                        f"Name the decimal mark with {override('decimal', '.')} or "
                        f"{override('decimal', ',')}.",
                    )

    def _day_first(self, unordered: list[re.Match[str]], learnt: str) -> bool | None:
        shown = dates.order_shown(self.table, self.name)
        if shown is not None:
            return shown
        if self.columns.dates:
            return self.columns.dates == "day-first"
        for date in unordered:
            two_ways = int(date[1]) != int(date[3]) or dates.may_start_with_year(date)
            if two_ways and not dates.is_spelt(date, learnt):
                self._ask(
                    date.string,
                    "day first or month first",
                    f"Pass {override('dates', 'day-first')} or "
                    f"{override('dates', 'month-first')}, or write the dates as 2020-12-31.",
                )
        return learnt.startswith("d") if learnt else None

    def _ask(self, text: str, readings: str, fix: str) -> NoReturn:
        row = int((self.codes == self.distinct.index(text)).argmax())
        raise InputError(
            f"Column {self.name!r} has {text!r} on {self.table.where(row)}, which could be "
            f"{readings}, and no other value settles it. {fix}"
        )

    def _fail(self, row: int, needs: str, fix: str) -> NoReturn:
        text = spell(self.series.iloc[row])
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise InputError(
            f"Column {self.name!r} needs {needs}, but has {shown!r} on {self.table.where(row)}. "
            + fix
        )


def _mark_value(mark: str) -> float | None:
    value = parse_number(mark, ".")
    return parse_number(mark, ",") if value is None else value
