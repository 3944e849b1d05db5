"""Guess what a column holds from its cells and its name."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from errorbar.data.tables.cells import Cells
from errorbar.data.tables.columns import Kind
from errorbar.data.tables.dates import parse_date, parse_time
from errorbar.data.tables.numerals import parse_number
from errorbar.data.tables.text import BOOLEAN_PAIRS, BOOLEANS, MISSING, clean, spell

_SAMPLE = 1_000
_THING = "(sample|row|record|case|serial|obs|observation|patient|subject|customer|order|item|s|sr)"
_ID_NAME = re.compile(rf"(.* )?(id|uuid|guid)|id .*|{_THING} (no|nr|num|number)")
_COUNTER_NAME = re.compile(
    rf"{_THING}|index|idx|key|no|nr|number|rownames|(unnamed|index level) \d+|"
)
_PROSE_NAME = re.compile(r"(.* )?(comment|note|remark|description)s?")
_CLOCK_NAME = re.compile(r"(.* )?(time|hour|zeit|uhrzeit|heure|hora|ora)( .*)?")


def guess_kind(cells: Cells) -> Kind:
    """Choose the kind that most cells fit. Reading it then reports the cells that do not."""
    if isinstance(cells.series.dtype, pd.CategoricalDtype):
        return "category"
    if pd.api.types.is_datetime64_any_dtype(cells.series):
        return "date"
    if cells.plain is not None:
        values = cells.plain[~np.isnan(cells.plain)]
        if len(values) and values.min() >= 1e7 and all(map(_is_date, _present(cells))):
            return "date"
        return "time" if is_dotted_clock(cells) else "number"

    texts = _present(cells)
    words = {text.casefold() for text in texts}
    spelt_out = all(word in BOOLEANS and len(word) > 1 for word in words)
    if words and (spelt_out or words in map(set, BOOLEAN_PAIRS)):
        return "boolean"
    rows = Counter[str]()
    for text, n in zip(cells.distinct, np.bincount(cells.codes).tolist(), strict=True):
        if text.casefold() not in MISSING:
            rows[text] += n
    if not rows:
        return "number"
    clock = all(parse_time(text) is not None for text in rows)
    if is_dotted_clock(cells) or (clock and _CLOCK_NAME.fullmatch(_words(cells))):
        return "time"
    if all(map(_is_date, rows)):
        return "date"
    if clock:
        return "time"
    if _mostly(rows, is_number):
        strays = not all(map(is_number, rows))
        return "category" if strays and _ID_NAME.fullmatch(_words(cells)) else "number"
    if _mostly(rows, _is_date):
        return "date"
    return "time" if _mostly(rows, lambda text: parse_time(text) is not None) else "category"


def is_number(text: str) -> bool:
    return any(parse_number(text, mark) is not None for mark in ".,")


def is_dotted_clock(cells: Cells) -> bool:
    """Say whether 18.30 is a time of day, which takes a name that says so and a date beside it."""
    if not _CLOCK_NAME.fullmatch(_words(cells)):
        return False
    texts = _present(cells)
    if not texts or not all(re.fullmatch(r"([01]?\d|2[0-3])[.,][0-5]\d", text) for text in texts):
        return False
    first_rows = (cell for column in cells.table.data.values() for cell in column[:5].tolist())
    return any(_is_date(clean(spell(cell))) for cell in first_rows)


def is_code(cells: Cells) -> bool:
    """Say whether a column of numbers only names things: its name says so, or it has 007."""
    values = cells.numbers(learning=True)
    values = values[~np.isnan(values)]
    if not len(values) or (values % 1).any():
        return False
    if _ID_NAME.fullmatch(_words(cells)):
        return True
    if len(np.unique(values)) == len(values) > 2 and values.min() >= 0:
        unnamed = cells.table.header and cells.name == "column 1"
        if unnamed or _COUNTER_NAME.fullmatch(_words(cells)) or cells.name.endswith("ID"):
            return True
        # A word that merely ends in "id" (acid, humid) must also run like a counter.
        if _words(cells).endswith("id") and np.ptp(values) < 2 * len(values):
            return True
    # Two digits are more often a padded month or hour.
    head = cells.series.iloc[:_SAMPLE].tolist()
    return any(isinstance(cell, str) and re.fullmatch(r" *0\d\d+ *", cell) for cell in head)


def why_not_category(cells: Cells, levels: tuple[str, ...], present: int) -> str | None:
    """Name what a column of labels is, if they repeat too little to learn from."""
    sample = levels[:: 1 + len(levels) // _SAMPLE]
    prose = sum(" " in level for level in sample) > len(sample) / 2
    if prose and _PROSE_NAME.fullmatch(_words(cells)) and len(levels) > 5:
        return "free text"
    if len(levels) > present * (1 / 3 if len(levels) > 20 else 0.8):
        return (
            "free text" if prose else "an ID" if len(levels) > 0.9 * present else "rarely repeats"
        )
    return None


def _words(cells: Cells) -> str:
    """Split the column's name: "PassengerId" and "passenger_id" both give "passenger id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cells.name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def _present(cells: Cells) -> list[str]:
    return [text for text in cells.distinct if text.casefold() not in MISSING]


def _is_date(text: str) -> bool:
    return any(parse_date(text, day_first=order) is not None for order in (True, False))


def _mostly(rows: Counter[str], fits: Callable[[str], bool]) -> bool:
    """Say whether the cells that do not fit are strays, and not the column's other labels."""
    sample = list(rows)[:: 1 + len(rows) // _SAMPLE]
    strays = [text for text in sample if not fits(text)]
    share = sum(rows[text] for text in strays) / sum(rows[text] for text in sample)
    if len(strays) > 5:
        return share <= 0.1 or len(strays) <= 0.1 * len(sample)
    return share <= 0.5 or len(sample) - len(strays) >= 10
