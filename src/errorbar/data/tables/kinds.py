"""Guess what a column holds from its cells and its name."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice

import numpy as np
import pandas as pd

from errorbar._arrays import Floats
from errorbar._errors import option
from errorbar.data.tables.cells import Cells
from errorbar.data.tables.columns import Kind
from errorbar.data.tables.dates import ORDERS, parse_date, parse_time
from errorbar.data.tables.numerals import parse_either, unit_of
from errorbar.data.tables.text import BOOLEAN_PAIRS, BOOLEANS, UNIT, clean, fold, spell

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".npy")
_SAMPLE = 1_000
_THING = "(sample|row|record|case|serial|obs|observation|patient|subject|customer|order|item|s|sr)"
_ID_NAME = re.compile(rf"(.* )?(id|uuid|guid)|id .*|{_THING} (no|nr|num|number)")
_COUNTER_NAME = re.compile(rf"{_THING}|key|no|nr|number")
_INDEX_NAME = re.compile(r"index|idx|rownames|(unnamed|index level) \d+|")
_PROSE_NAME = re.compile(r"(.* )?(comment|note|remark|description)s?")
_DATE_NAME = re.compile(r"(.* )?(date|datum|datetime|(time)?stamp|fecha)( .*)?|day")
_BOOLEAN_SETS = [set(pair) for pair in BOOLEAN_PAIRS]
_CLOCK_NAME = re.compile(r"(.* )?(time|hour|zeit|uhrzeit|heure|hora|ora)( .*)?")


def guess_kind(cells: Cells) -> Kind:
    """Choose the kind that most cells fit. Reading it then reports the cells that do not."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "category"
    if pd.api.types.is_datetime64_any_dtype(cells.dtype):
        return "date"
    if is_dotted_clock(cells):
        return "time"
    if cells.plain is not None:
        return "date" if _are_dates(cells, cells.plain) else "number"

    rows = cells.tally
    if not rows:
        return "number"
    words = {text.casefold() for text in rows}
    if all(word in BOOLEANS and len(word) > 1 for word in words) or words in _BOOLEAN_SETS:
        return "boolean"
    sample = _thinned(rows)
    # 10.11.12 is both a date and a time, so the name breaks the tie.
    clock = all(map(_is_time, sample))
    if all(map(_is_date, sample)) and not (clock and _CLOCK_NAME.fullmatch(_words(cells))):
        return "date"
    # A few labels such as 50:50 and 60:40 are no durations.
    if clock or (len(sample) >= 10 and all(":" in t and parse_time(t) is not None for t in sample)):
        return "time"
    if _mostly(sample, _is_number):
        if all(map(_is_number, sample)):
            values = np.array([cells.number(text) for text in sample], dtype=float)
            return "date" if _are_dates(cells, values) else "number"
        return "category" if _ID_NAME.fullmatch(_words(cells)) else "number"
    if shared_unit(cells):
        return "number"
    if _mostly(sample, _is_date):
        return "date"
    return "time" if _mostly(sample, _is_time) else "category"


def shared_unit(cells: Cells) -> str:
    """Return the unit that follows most of a column's numbers, if one does."""
    sample = {} if cells.plain is not None else _thinned(cells.tally)
    units = Counter(filter(None, map(unit_of, sample)))
    unit = units.most_common(1)[0][0] if units else ""

    def fits(text: str) -> bool:
        return text.endswith(unit) and _is_number(text.removesuffix(unit).rstrip())

    if units.total() == len(sample) >= 10 and all(UNIT.fullmatch(fold(one)) for one in units):
        return unit  # Reading then refuses the 300 g among kilograms.

    # A few labels such as "5 mg", "10 mg" and "placebo" are better left as a category.
    enough = (units[unit] == len(sample) and UNIT.fullmatch(fold(unit))) or units[unit] >= 10
    return unit if unit and enough and _mostly(sample, fits) else ""


def is_dotted_clock(cells: Cells) -> bool:
    """Say whether 18.30 is a time of day, which takes a name that says so and a date beside it."""
    if not _CLOCK_NAME.fullmatch(_words(cells)):
        return False
    if cells.plain is not None and (cells.plain >= 24).any():
        return False
    texts = cells.tally
    if not texts or not all(re.fullmatch(r"([01]?\d|2[0-3])[.,][0-5]\d", text) for text in texts):
        return False
    table, settled = cells.table, cells.table.origin.settled
    if "dated" not in settled:
        first_rows = (cell for head in table.head.values() for cell in head[:5])
        settled["dated"] = any(_is_date(clean(spell(cell))) for cell in first_rows)
    return settled["dated"]


def is_index(cells: Cells) -> bool:
    """Say whether a column is the index that pandas saved, which need not be unique."""
    if cells.name in cells.table.origin.index:
        return True
    # Each round of read_csv and to_csv adds another.
    named = re.fullmatch(r"column 1|Unnamed: 0(\.\d+)?", cells.name)
    if not (named and cells.table.header and guess_kind(cells) == "number"):
        return False
    values = cells.amounts()
    return bool(((values >= 0) & (values == np.trunc(values))).all())


def is_code(cells: Cells) -> bool:
    """Say whether a column of numbers only names things: its name says so, or it has 007."""
    values = cells.numbers(unit=shared_unit(cells), learning=True)
    if (values[:100] % 1 > 0).any() or (values % 1 > 0).any() or np.isnan(values).all():
        return False
    values = values[~np.isnan(values)]
    if _ID_NAME.fullmatch(_words(cells)):
        return True
    if len(np.unique(values)) == len(values) > 2 and values.min() >= 0:
        initials = re.fullmatch(r"[A-Z]{1,2}ID|.*[^A-Z]ID", cells.name)
        if initials or _INDEX_NAME.fullmatch(_words(cells)):
            return True
        # S and NO may also be sulphur and nitric oxide, so these must run like a counter.
        dense, rising = np.ptp(values) < 2 * len(values), (np.diff(values) > 0).all()
        if _COUNTER_NAME.fullmatch(_words(cells)) and (dense or rising):
            return True
        if _words(cells).endswith("id") and dense:  # Not acid or humid.
            return True
    # Two digits are more often a padded month or hour.
    head = cells.table.head[cells.name]
    return any(isinstance(cell, str) and re.fullmatch(r" *0\d\d+ *", cell) for cell in head)


def why_not_category(cells: Cells, levels: tuple[str, ...], present: int) -> str | None:
    """Name what a column of labels is, if they repeat too little to learn from."""
    sample = levels[:: 1 + len(levels) // _SAMPLE]
    prose = sum(" " in level for level in sample) > len(sample) / 2
    if prose and _PROSE_NAME.fullmatch(_words(cells)) and len(levels) > 5:
        return "free text"
    if len(levels) > present * (1 / 3 if len(levels) > 20 else 0.8):
        if all(level.lower().endswith(IMAGE_SUFFIXES) for level in sample):
            flag = option("column", cells.name, within="Images", flag="image-column")
            return f"names of images, on which {flag} would train"
        if prose:
            return "free text"
        if len(sample) / 2 < sum(map(_is_number, sample)) < len(sample):
            return "mixes numbers and text"
        named = _ID_NAME.fullmatch(_words(cells))
        return "an ID" if named or len(levels) > 0.9 * present else "its values rarely repeat"
    return None


def _words(cells: Cells) -> str:
    """Split the column's name: "PassengerId" and "passenger_id" both give "passenger id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cells.name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def _thinned(rows: Counter[str]) -> dict[str, int]:
    return dict(islice(rows.items(), 0, None, 1 + len(rows) // _SAMPLE))


def _are_dates(cells: Cells, values: Floats) -> bool:
    """Recognise 20200304, and under a telling name the 43894 that a spreadsheet makes of it."""
    if (values < 10_000).any() or not len(values := values[~np.isnan(values)]):
        return False
    if values.max() < 70_000:
        return bool(_DATE_NAME.fullmatch(_words(cells)))
    return all(_is_date(spell(value)) for value in pd.unique(values))


def _is_number(text: str) -> bool:
    return parse_either(text) is not None


def _is_time(text: str) -> bool:
    return (hours := parse_time(text)) is not None and hours <= 24


def _is_date(text: str) -> bool:
    if re.fullmatch(r"\d+\D\d+\D\d", text):  # 10.2.1 is more often a version than year first.
        return False
    return any(parse_date(text, order) for order in ORDERS)


def _mostly(sample: dict[str, int], fits: Callable[[str], bool]) -> bool:
    """Say whether the cells that do not fit are strays, and not the column's other labels."""
    strays = [text for text in sample if not fits(text)]
    share = sum(sample[text] for text in strays) / sum(sample.values())
    if len(strays) > 5:
        return share <= 0.1 or len(strays) <= 0.1 * len(sample)
    return share <= 0.5 or len(sample) - len(strays) >= 10
