"""One column's cells, read as numbers, booleans, dates or times."""

import math
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property, partial
from numbers import Real
from typing import Any, NoReturn, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from errorbar._errors import InputError
from errorbar.data.tables import dates
from errorbar.data.tables.columns import Columns, override
from errorbar.data.tables.numerals import (
    AMBIGUOUS,
    decimal_mark,
    parse_either,
    parse_number,
    parse_plain,
)
from errorbar.data.tables.table import Table, Texts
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
        self._stored = table.data[name]
        self.dtype = np.dtype(object) if isinstance(self._stored, Texts) else self._stored.dtype

    @cached_property
    def series(self) -> "pd.Series[Any]":
        return self.table.series(self.name)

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
        if not self.columns.missing:
            return texts
        words = {clean(spell(mark)).casefold() for mark in self.columns.missing}
        values = (c if _is_typed(c) else self.number(t) for c, t in zip(cells, texts, strict=True))
        return [
            "" if text.casefold() in words or value in self._missing_numbers else text
            for value, text in zip(values, texts, strict=True)
        ]

    @cached_property
    def tally(self) -> Counter[str]:
        """The number of rows with each text that is not a missing mark."""
        rows = Counter[str]()
        for text, n in zip(self.distinct, np.bincount(self.codes).tolist(), strict=True):
            if text.casefold() not in MISSING:
                rows[text] += n
        return rows

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark of this column's text, or None if nothing settles it."""
        if self.dtype.kind in "biufmM":
            return "."
        texts = self._stored.blocks if isinstance(self._stored, Texts) else self._factors[1]
        if not any(isinstance(text, str) and ("." in text or "," in text) for text in texts):
            return "."
        return decimal_mark(self.table, self.name)

    @cached_property
    def plain(self) -> Floats | None:
        """The values, if every cell is plainly a number or missing. They may be infinite."""
        values: NDArray[Any] | None = None
        if isinstance(self._stored, Texts):
            if self.mark or self._point_by_default:
                values = parse_plain(self._stored, self.mark or ".")
        elif self.dtype.kind in "iuf":
            values = self.series.to_numpy(np.float64, na_value=np.nan, copy=True)
        elif self.dtype.kind == "m":
            values = self.series.to_numpy("timedelta64[us]") / np.timedelta64(1, "s")
        if values is not None and self._missing_numbers:
            values[np.isin(values, list(self._missing_numbers))] = np.nan
        return values

    def number(self, text: str) -> float | None:
        return parse_number(text, self.mark) if self.mark else parse_either(text)

    def numbers(
        self, *, unit: str = "", words: bool = False, learning: bool = False, infinite: bool = False
    ) -> Floats:
        """Read numbers.

        Args:
            unit: What may follow each number.
            words: Also read true and false, as 1 and 0.
            learning: The column's kind is still open, so errors offer the ways to change it.
        """
        values = self.plain
        if values is None:
            typed = {
                text: float(cell)
                for cell, text in zip(self._factors[1], self.distinct, strict=True)
                if _is_typed(cell)
            }
            self._require_mark(typed, unit)

            def parse(text: str) -> float | None:
                if words and text.casefold() in BOOLEANS:
                    return BOOLEANS[text.casefold()]
                if text in typed:
                    return typed[text]
                value = self.number(text.removesuffix(unit).rstrip())
                return math.nan if value in self._missing_numbers else value

            values = self._read(parse, "numbers", learning)
        if not infinite and np.isinf(values).any():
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
        if pd.api.types.is_datetime64_any_dtype(self.dtype) and not self.columns.missing:
            moments = pd.to_datetime(self.series, utc=True).dt.tz_localize(None)
            elapsed = moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")
            return elapsed / np.timedelta64(1, "D"), ""
        unordered = [date for text in self.distinct if (date := dates.YEAR_LAST.match(text))]
        day_first = self._day_first(unordered, learnt) if unordered else True
        parse = partial(dates.parse_date, day_first=bool(day_first), serial=True)
        values = self._read(parse, "dates such as 2020-12-31", learning)
        known = unordered and day_first is not None
        return values, dates.spelling_of(unordered, day_first=bool(day_first)) if known else ""

    @cached_property
    def _missing_numbers(self) -> set[float]:
        texts = [clean(spell(mark)) for mark in self.columns.missing]
        parsed = (
            self.number(t) if "," in t and self.mark == "," else parse_either(t) for t in texts
        )
        values = [value for value in parsed if value is not None]
        if getattr(self.dtype, "numpy_dtype", self.dtype) == np.dtype("float32"):
            with np.errstate(over="ignore"):
                return set(np.array(values, np.float32).tolist())
        return set(values)

    @property
    def _point_by_default(self) -> bool:
        """Where commas separate the cells, or no file does, a lone point is a decimal point."""
        dialect = self.table.origin.dialect
        return dialect is None or dialect.separator in ", "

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

    def _require_mark(self, typed: dict[str, float], unit: str) -> None:
        if self.mark is not None:
            return
        point = self._point_by_default
        for text in self.distinct:
            if AMBIGUOUS.fullmatch(text) and text not in typed and not (point and "." in text):
                bare = text.removesuffix(unit).rstrip()
                as_point, as_comma = (parse_number(bare, mark) for mark in ".,")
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


def _is_typed(cell: Any) -> bool:
    """Say whether a cell is stored as a number, so that no decimal mark applies to it."""
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)
