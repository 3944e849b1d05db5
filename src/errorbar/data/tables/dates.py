"""Dates and times of day in their common spellings."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from errorbar._arrays import Floats
from errorbar.data.tables.columns import Order
from errorbar.data.tables.table import Table
from errorbar.data.tables.text import clean, spell

ORDERS: tuple[Order, ...] = get_args(Order)
UNORDERED = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)(?!\d)")
"""A date whose parts may come in more than one order."""

_MICROSECONDS_A_DAY = 86_400_000_000
_SERIAL = re.compile(r"[1-6]\d{4}([.,]\d+)?")
_PLAIN = re.compile(r"([12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?)?", re.ASCII)
_SERIAL_OF_1970 = 25_569
_COMPACT = re.compile(r"((?:18|19|20|21)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)?(\d\d)?)?(?:[.,]0+)?")
_STAMP = re.compile(
    r"(?P<day>.{6,}?)(?:(?:T|,?\s+)(?P<clock>\d\d?(?::[\d:.,]+|\.\d\d(?:\.\d\d)?)(?:\s?[ap]m)?)"
    r"\s?(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)?)?)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(\d{1,4})([:.])([0-5]\d)(?:\2([0-5]\d(?:[.,]\d+)?))?\s?([ap]m)?", re.I)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.]) ?(\d\d?)\2 ?(\d\d?)|((?:18|19|20)\d\d)[-/](\d\d)")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NAMED = re.compile(rf"(\d\d? {_MONTH}|{_MONTH}(?: \d\d?)?) \d{{4}}|\d{{4}} {_MONTH} \d\d?")
_NAMED_SHORT = re.compile(rf"(\d\d?) ({_MONTH}) (\d\d)")
# Spreadsheets, databases and C disagree on the century of these years.
_DOUBTFUL_YEARS = range(30, 69)


class Stamp(NamedTuple):
    """A date as its clock showed it.

    Attributes:
        days: Since 1970.
        offset: Minutes ahead of UTC, if it says.
        doubtful: Its year has two digits, and may be in either century.
    """

    days: float
    offset: float | None = None
    doubtful: bool = False


def parse_date(text: str, order: Order, *, serial: bool = False) -> Stamp | None:
    """Read a date, with or without a time.

    Args:
        serial: Accept the number that a spreadsheet shows for a date that has lost its format.
    """
    if serial and _SERIAL.fullmatch(text):
        return Stamp(round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400) / 86_400)
    if compact := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*compact.groups("00"))
    stamp = _STAMP.fullmatch(text) if len(text) < 50 else None
    if not stamp or (day := _day(stamp["day"], order)) is None:
        return None
    clock = _microseconds(stamp["clock"]) if stamp["clock"] else 0
    if clock is None or clock > _MICROSECONDS_A_DAY:
        return None
    offset = 60 * int(stamp["hours"] or 0) + int(stamp["minutes"] or 0)
    return Stamp(
        (day[0] * _MICROSECONDS_A_DAY + clock) / _MICROSECONDS_A_DAY,
        (-offset if stamp["sign"] == "-" else offset) if stamp["utc"] or stamp["sign"] else None,
        day[1],
    )


def parse_plain(texts: list[str]) -> Floats | None:
    """Return the days of all at once, if each is blank or spelt as 2020-12-31 or with 18:30:00."""
    with suppress(ValueError):
        if all(map(_PLAIN.fullmatch, texts)):
            since = np.array(texts, "datetime64[s]") - np.datetime64(0, "s")
            return since / np.timedelta64(1, "D")
    return None


def parse_time(text: str, *, dotted: bool = False) -> float | None:
    """Return the hours of a time of day or of a duration, or None.

    Args:
        dotted: Accept 18.30, and the 18.3 or 18,3 that it becomes when it is saved as a number.
    """
    if number := re.fullmatch(r"(\d+)(?:[.,](\d\d?))?", text):
        if not dotted:
            return None
        text = f"{number[1]}:{(number[2] or '').ljust(2, '0')}"
    clock = _microseconds(text)
    return None if clock is None else clock / 3_600_000_000


def possible_orders(table: Table, name: str) -> list[Order]:
    """Return the orders that fit a column's dates, as far down as it takes to leave one."""
    settled = table.origin.settled
    if ("orders", name) not in settled:
        cells = (cell for chunk in table.source() for cell in chunk.series(name))
        orders = list(ORDERS)
        for found in filter(None, (UNORDERED.match(clean(spell(cell))) for cell in cells)):
            orders = [order for order in orders if _day(found[0], order)] or orders
            if len(orders) == 1:
                break
        settled["orders", name] = orders
    return settled["orders", name]


def spelling_of(dates: Iterable[re.Match[str]], order: Order) -> str:
    """Describe unordered dates, as in "dd/mm/yyyy", "m/d/yy" or "yy-mm-dd"."""
    dates, letters = list(dates), {"d": "dmy", "m": "mdy", "y": "ymd"}[order[0]]
    digits = [min(len(found[part]) for found in dates) for part in (1, 3, 4)]
    return dates[0][2].join(letter * n for letter, n in zip(letters, digits, strict=True))


def is_spelt(found: re.Match[str], spelling: str) -> bool:
    parts = spelling.split(found[2])
    return len(parts) == 3 and all(
        len(digits) == len(part) if len(part) > 1 else not digits.startswith("0")
        for digits, part in zip(found.group(1, 3, 4), parts, strict=True)
    )


@lru_cache(maxsize=1 << 15)
def _day(text: str, order: Order) -> tuple[int, bool] | None:
    """Return days since 1970, and whether the century is in doubt."""
    text = re.sub(r"^(\d\d?)([A-Za-z]{3})(\d{4})$", r"\1 \2 \3", text)  # As SAS and Stata have it.
    words = re.sub(r"[-/.,\s]+", " ", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.casefold()))
    year, month, day = "", "", ""
    if found := UNORDERED.fullmatch(text):
        a, b, c = found.group(1, 3, 4)
        year, month, day = {"d": (c, b, a), "m": (c, a, b), "y": (a, b, c)}[order[0]]
    elif found := _NAMED_SHORT.fullmatch(words):
        year, month, day = found.groups() if order == "year-first" else found.groups()[::-1]
    elif _YEAR_FIRST.fullmatch(text):
        year, month, day, *_ = [*words.split(), "1"]
    elif not _NAMED.fullmatch(words):
        return None
    if len(year) == 1 or len(day) > 2:
        return None
    doubtful = len(year) == 2 and int(year) in _DOUBTFUL_YEARS
    year = ("20" if int(year) < _DOUBTFUL_YEARS.stop else "19") + year if len(year) == 2 else year
    try:
        if month.isdigit():
            moment = datetime(int(year), int(month), int(day))
        else:
            moment = pd.Timestamp(f"{day} {month} {year}" if year else words)
    except ValueError:
        return None
    return moment.toordinal() - date(1970, 1, 1).toordinal(), doubtful


@lru_cache(maxsize=1 << 12)
def _microseconds(text: str) -> int | None:
    clock = _CLOCK.fullmatch(text)
    if not clock or (clock[5] and int(clock[1]) > 12):
        return None
    hours = int(clock[1]) % 12 + 12 * (clock[5].lower() == "pm") if clock[5] else int(clock[1])
    seconds = float((clock[4] or "0").replace(",", "."))
    return (60 * hours + int(clock[3])) * 60_000_000 + round(seconds * 1e6)
