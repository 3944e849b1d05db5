"""One column's cells, read as numbers, booleans, dates or times."""

import datetime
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

from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar.data.tables import dates, zones
from errorbar.data.tables.columns import Column, Columns, Order, override
from errorbar.data.tables.delimited import TextRows
from errorbar.data.tables.numerals import (
    AMBIGUOUS,
    CURRENCIES,
    decimal_mark,
    parse_either,
    parse_number,
    without_unit,
)
from errorbar.data.tables.table import Table
from errorbar.data.tables.text import BOOLEANS, MISSING, clean, spell

Parser = Callable[[str], Any]


@final
class Cells:
    """Each distinct text is parsed once, and a column of plain numbers skips even that.

    Whatever a cell's meaning depends on is settled for the whole source, never for one chunk.
    """

    def __init__(self, table: Table, name: str, columns: Columns) -> None:
        self.table, self.name, self.columns = table, name, columns
        self.dtype = np.dtype(object) if isinstance(table.data, TextRows) else self.series.dtype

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

    def texts(self) -> NDArray[np.object_]:
        """Return each cell's text, or None if it is missing."""
        texts = [None if text.casefold() in MISSING else text for text in self.distinct]
        return np.array(texts, dtype=object)[self.codes]

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark of this column's text, or None if nothing settles it."""
        if self.dtype.kind in "biufmM":
            return "."
        shown = decimal_mark(self.table, self.name)
        if shown == ".":
            return shown
        texts = self._factors[1] if self._parsed is None else self.table.head[self.name]
        marked = any(isinstance(text, str) and ("." in text or "," in text) for text in texts)
        return shown if marked or self._has_fractions else "."

    @cached_property
    def _parsed(self) -> Floats | None:
        """What pandas makes of a column of a text file, if that is numbers."""
        if not isinstance(self.table.data, TextRows):
            return None
        mark = decimal_mark(self.table, self.name)
        values = self.table.data.numbers(mark or ".").get(self.table.places[self.name])
        if mark or self._point_by_default or values is None:
            return values
        return None if any("." in text for text in self._factors[1]) else values

    @property
    def _has_fractions(self) -> bool:
        return self._parsed is not None and bool((np.trunc(self._parsed) < self._parsed).any())

    @cached_property
    def plain(self) -> Floats | None:
        """The values, if every cell is plainly a number or missing. They may be infinite."""
        values: NDArray[Any] | None = self._parsed
        if self.dtype.kind in "iuf":
            values = self.series.to_numpy(np.float64, na_value=np.nan, copy=True)
        elif self.dtype.kind == "m":
            values = self.series.to_numpy("timedelta64[us]") / np.timedelta64(1, "s")
        if values is not None and self._missing_numbers:
            values = np.where(np.isin(values, list(self._missing_numbers)), np.nan, values)
        return values

    @cached_property
    def currency(self) -> str:
        """The commonest sign of a currency in this column, if it has one."""
        texts = () if self.plain is not None else self.tally
        signs = Counter(sign for text in texts for sign in CURRENCIES if sign in text)
        return max(signs, key=signs.__getitem__, default="")

    @property
    def has_amounts(self) -> bool:
        """Whether its first cells are mostly numbers of any spelling, which could be added up."""
        if self.dtype.kind in "iuf":
            return True
        texts = [clean(spell(cell)) for cell in self.table.head[self.name][:20]]
        read = [
            parse_either(without_unit(text)) for text in texts if text.casefold() not in MISSING
        ]
        return 2 * read.count(None) < len(read)

    def amounts(self) -> Floats:
        """Read whatever is a number, and NaN for the rest."""
        if self.plain is not None:
            return self.plain
        pairs = zip(self._factors[1], self.distinct, strict=True)
        values = [c if t and _is_typed(c) else self.number(without_unit(t)) for c, t in pairs]
        return np.array(values, dtype=np.float64)[self.codes]

    def number(self, text: str) -> float | None:
        return parse_number(text, self.mark) if self.mark else parse_either(text)

    def numbers(
        self, *, unit: str = "", words: bool = False, learning: bool = False, infinite: bool = False
    ) -> Floats:
        """Read numbers.

        Args:
            unit: What may follow each number, or the sign of their currency.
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

            values = self._read(parse, f"numbers in {unit}" if unit else "numbers", learning)
            self._require_one_unit(values, unit)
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
        """Return the hours of times of day or of durations."""
        hours = self._read(
            partial(dates.parse_time, dotted=dotted), "times such as 18:30", learning
        )
        parts = {text.count(":"): text for text in self.tally if text[-1].isdigit()}
        if {1, 2} <= parts.keys():
            readings = f"hours and minutes, or minutes and seconds beside {parts[2]!r}"
            self._ask(parts[1], readings, "Write all three parts in every row.")
        return hours

    def dates(self, learnt: Column | None = None) -> tuple[Floats, str, str | None]:
        """Return days since 1970 by the local clock, and the `spelling` and `zone` of a `Column`.

        Args:
            learnt: The column of training. Its spelling settles the order of dates spelt alike.
        """
        if pd.api.types.is_datetime64_any_dtype(self.dtype) and self.dtype.kind == "M":
            (days, offsets), spelling = zones.clock_and_offsets(self.series), ""
            if self.columns.missing:
                days[np.array([not text for text in self.distinct])[self.codes]] = np.nan
        else:
            unordered = [found for text in self.distinct if (found := dates.UNORDERED.match(text))]
            self._refuse_half_converted(unordered)
            order = self._order(unordered, learnt.spelling if learnt else "")
            spelling = dates.spelling_of(unordered, order) if unordered and order else ""
            days, offsets = self._stamps(order or "day-first", learning=not learnt)
        zone = learnt.zone if learnt else zones.zone_of(days, offsets, self.dtype)
        odd, needs = zones.misfits(days, offsets, zone)
        if odd.any():
            self._fail(
                int(odd.argmax()),
                needs,
                "Nothing says which clock the times with no zone follow. Add or remove the zone, "
                "as with pandas' tz_localize, once they are on the same clock.",
            )
        return zones.local_clock(days, offsets, zone), spelling, zone

    def _refuse_half_converted(self, unordered: list[re.Match[str]]) -> None:
        """A spreadsheet that expects the other order swaps days up to 12, and leaves the rest."""
        stored = [cell for cell in self._factors[1] if isinstance(cell, datetime.date)]
        swapped = any(d.day != d.month for d in stored) and all(d.day <= 12 for d in stored)
        if swapped and (late := [m.string for m in unordered if max(int(m[1]), int(m[3])) > 12]):
            self._fail(
                int((self.codes == self.distinct.index(late[0])).argmax()),
                "dates that are all text or all true dates",
                "Only days up to 12 are true dates, so a spreadsheet has probably swapped their "
                "day and month. Give the original file, or import it again in the right order.",
            )

    def _stamps(self, order: Order, *, learning: bool) -> tuple[Floats, Floats]:
        if (plain := dates.parse_plain(self.distinct)) is not None:
            return plain[self.codes], np.full(len(self.codes), np.nan)
        parse = partial(dates.parse_date, order=order, serial=True)
        blank = dates.Stamp(math.nan)
        days, offsets, doubtful = self._read(parse, "dates such as 2020-12-31", learning, blank).T
        if doubtful.any():
            text = self.distinct[self.codes[doubtful.argmax()]]
            self._ask(text, "in this century or the last", "Write the years with four digits.")
        return days, offsets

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

    def _read(self, parse: Parser, needs: str, learning: bool, blank: Any = math.nan) -> Floats:
        parsed = [blank if t.casefold() in MISSING else parse(t) for t in self.distinct]
        if None in parsed:
            unreadable = np.array([value is None for value in parsed])[self.codes]
            row = int(unreadable.argmax())
            text = self.distinct[self.codes[row]]
            fix = f"Correct it, or read it as missing with {override('missing', [text[:60]])}."
            if unreadable.all():
                fix += f" To leave the column out of fitting, pass {override('drop', [self.name])}."
            if learning:
                fix += f" If the values are labels, pass {override('categorical', [self.name])}."
            self._fail(row, needs, fix)
        return np.array([*parsed, blank], dtype=np.float64)[self.codes]

    def _require_mark(self, typed: dict[str, float], unit: str) -> None:
        if self.mark is not None:
            return
        # Among cells that are stored as whole numbers, text comes from another locale.
        point = self._point_by_default and not (typed and all(v % 1 == 0 for v in typed.values()))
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

    def _require_one_unit(self, values: Floats, unit: str) -> None:
        """Refuse €100 among dollars, and a bare 12 among percentages, which are fractions."""
        sign = unit if unit and unit in CURRENCIES else self.currency
        odd = np.array([any(c in t for c in CURRENCIES if c != sign) for t in self.distinct], bool)
        if odd.any():
            self._fail(int(odd[self.codes].argmax()), f"amounts in {sign}", "Convert it.")
        percent = np.array([text.endswith("%") for text in self.distinct], bool)[self.codes]
        if percent.any() and (bare := ~percent & (np.abs(values) > 1)).any():
            self._fail(int(bare.argmax()), "percentages", "Give the sign in every row, or in none.")

    def _order(self, unordered: list[re.Match[str]], learnt: str) -> Order | None:
        """Return the order of the dates, or None if it makes no difference."""
        orders = dates.possible_orders(self.table, self.name) if unordered else dates.ORDERS
        if len(orders) == 1:
            return orders[0]
        if self.columns.dates in orders:
            return self.columns.dates
        known = next((order for order in orders if order[0] == learnt[:1]), None)
        for found in unordered:
            readings = {dates.parse_date(found[0], order) for order in orders}
            if len(readings) > 1 and not (known and dates.is_spelt(found, learnt)):
                flags = " or ".join(override("dates", order) for order in orders)
                fix = f"Pass {flags}, or write the dates as 2020-12-31."
                self._ask(found.string, " or ".join(orders).replace("-", " "), fix)
        return known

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
