"""Dates and times of day in their common spellings."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

from errorbar.data.tables.table import Table
from errorbar.data.tables.text import clean, spell

MICROSECONDS_A_DAY = 86_400_000_000
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
"""A date whose day and month may come in either order."""

_EPOCH = datetime(1970, 1, 1)
_SERIAL = re.compile(r"[1-6]\d{4}([.,]\d+)?")
_SERIAL_OF_1970 = 25_569
_COMPACT = re.compile(r"((?:18|19|20|21)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)?(\d\d)?)?(?:[.,]0+)?")
_STAMP = re.compile(
    r"(?P<day>.{6,}?)(?:(?:T|,? +)(?P<clock>\d\d?(?::[\d:.,]+|\.\d\d(?:\.\d\d)?)(?: ?[ap]m)?)"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(\d\d?)([:.])([0-5]\d)(?:\2([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?", re.IGNORECASE)
_NAMED_MONTHS = [
    layout.replace("%b", month)
    for layout in ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y")
    for month in ("%b", "%B")
]


def parse_date(text: str, *, day_first: bool, serial: bool = False) -> float | None:
    """Return days since 1970, in UTC if the text has an offset, or else None.

    Args:
        serial: Accept the number that a spreadsheet shows for a date that has lost its format.
    """
    if serial and _SERIAL.fullmatch(text):
        return round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400) / 86_400
    if compact := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*compact.groups("00"))
    stamp = _STAMP.fullmatch(text) if len(text) < 50 else None
    if not stamp or (day := _day(stamp["day"], day_first)) is None:
        return None
    clock = _microseconds(stamp["clock"]) if stamp["clock"] else 0
    if clock is None:
        return None
    if stamp["sign"]:
        offset = (60 * int(stamp["hours"]) + int(stamp["minutes"] or 0)) * 60_000_000
        clock -= offset if stamp["sign"] == "+" else -offset
    return (day * MICROSECONDS_A_DAY + clock) / MICROSECONDS_A_DAY


def parse_time(text: str, *, dotted: bool = False) -> float | None:
    """Return hours since midnight, or None.

    Args:
        dotted: Accept 18.30, and the 18.3 or 18,3 that it becomes when it is saved as a number.
    """
    if number := re.fullmatch(r"(\d\d?)(?:[.,](\d\d?))?", text):
        if not dotted:
            return None
        text = f"{number[1]}:{(number[2] or '').ljust(2, '0')}"
    clock = _microseconds(text)
    return None if clock is None else clock / 3_600_000_000


def order_shown(table: Table, name: str) -> bool | None:
    """Return whether the day comes first, going by the column's first date with a day after 12."""
    settled = table.origin.settled
    if ("order", name) not in settled:
        cells = (cell for block in table.source_blocks() for cell in block.data[name].tolist())
        dates = filter(None, (YEAR_LAST.match(clean(spell(cell))) for cell in cells))
        # 20-03-15 could start with its year, so it shows nothing.
        late = ((int(d[1]) > 12, int(d[3]) > 12) for d in dates if not may_start_with_year(d))
        settled["order", name] = next((first for first, second in late if first != second), None)
    return settled["order", name]


def may_start_with_year(date: re.Match[str]) -> bool:
    return date[2] == "-" and len(date[4]) == 2


def spelling_of(dates: Iterable[re.Match[str]], *, day_first: bool) -> str:
    """Describe dates that end with the year, as in "dd/mm/yyyy" or "m/d/yy"."""
    dates = list(dates)
    digits = [min(len(date[part]) for date in dates) for part in (1, 3)]
    parts = [letter * n for letter, n in zip("dm" if day_first else "md", digits, strict=True)]
    return dates[0][2].join([*parts, "y" * len(dates[0][4])])


def is_spelt(date: re.Match[str], spelling: str) -> bool:
    parts = spelling.split(date[2])
    return len(parts) == 3 and all(
        len(digits) == len(part) if len(part) > 1 else not digits.startswith("0")
        for digits, part in zip(date.group(1, 3, 4), parts, strict=True)
    )


@lru_cache(maxsize=1 << 15)
def _day(text: str, day_first: bool) -> int | None:
    if date := YEAR_LAST.fullmatch(text):
        layouts = [("%d %m " if day_first else "%m %d ") + ("%Y" if len(date[4]) == 4 else "%y")]
    elif re.fullmatch(r"\d{4}([-/.])\d\d?\1\d\d?", text):
        layouts = ["%Y %m %d"]
    elif re.fullmatch(r"(18|19|20)\d\d[-/]\d\d", text):
        layouts = ["%Y %m"]
    elif re.search(r"\d.*[A-Za-z]{3}.*\d\d|^[A-Za-z]{3}.*\d{4}", text):
        layouts = _NAMED_MONTHS
    else:
        return None
    words = re.sub(r"[-/., ]+", " ", text)
    for layout in layouts:
        try:
            return (datetime.strptime(words, layout) - _EPOCH).days
        except ValueError:
            continue
    return None


@lru_cache(maxsize=1 << 12)
def _microseconds(text: str) -> int | None:
    clock = _CLOCK.fullmatch(text)
    if not clock or int(clock[1]) > (12 if clock[5] else 24):
        return None
    hours = int(clock[1]) % 12 + 12 * (clock[5].lower() == "pm") if clock[5] else int(clock[1])
    seconds = float((clock[4] or "0").replace(",", "."))
    total = (60 * hours + int(clock[3])) * 60_000_000 + round(seconds * 1e6)
    return total if total <= MICROSECONDS_A_DAY else None
