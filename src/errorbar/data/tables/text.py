"""The text of one cell, and the words with a fixed meaning."""

import datetime
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

# Spelt as programs write them, so that a plain look-up finds most without folding the case.
MISSING_SPELLINGS = (
    *("", "NA", "N/A", "n/a", "n.a.", "NaN", "NaT", "<NA>", "NULL", "null", "None", "\\N"),
    *("?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "missing"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
MISSING = frozenset(mark.casefold() for mark in MISSING_SPELLINGS)

BLANKS = " \t\0\x1a\xa0"

BOOLEAN_PAIRS = (
    *(("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y")),
    *(("falsch", "wahr"), ("faux", "vrai"), ("falso", "verdadero")),
)
BOOLEANS = {word: float(truth) for pair in BOOLEAN_PAIRS for truth, word in enumerate(pair)}

UNIT = re.compile(
    r"units?|°.*|deg.*|ppm|ppb|years?|months?|days?|hours?|min|sec|usd|eur|lbs?|ft|[%$€£]"
    r"|[kmcnuμh]?(m|g|s|l|pa|n|w|wh|j|v|a|k|hz|mol|bar)[23]?(/\w+)*"
)
"""Common units of measurement, as `fold` spells them."""


def spell(cell: Any) -> str:
    """Return the text of a cell of any type, which is empty if the cell is missing."""
    if isinstance(cell, str):
        return cell
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime.timedelta) and cell.days > 0:  # Not "1 day, 1:30:00".
        hours, rest = str(datetime.timedelta(0, cell.seconds, cell.microseconds)).split(":", 1)
        return f"{24 * cell.days + int(hours)}:{rest}"
    if isinstance(cell, pd.Timedelta) and cell.days == 0:
        return str(cell.to_pytimedelta())
    return str(cell)


def clean(text: str) -> str:
    """Remove the differences that nobody can see."""
    if text.isascii():
        return text.strip(" \t\r\n\0")
    return unicodedata.normalize("NFC", text).strip("\0\ufeff\u200b").strip()


def fold(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, width and spacing."""
    plain = (
        text.strip(" \t\r\n\0") if text.isascii() else unicodedata.normalize("NFKC", clean(text))
    )
    return " ".join(plain.casefold().split())
