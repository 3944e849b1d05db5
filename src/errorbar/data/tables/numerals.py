"""Numbers in any local spelling, and which decimal mark a table uses."""

import math
import re
import unicodedata
from collections import Counter
from itertools import islice

from errorbar.data.tables.table import Table
from errorbar.data.tables.text import UNIT, fold

AMBIGUOUS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")
"""A number whose one mark could start the decimals or a group of thousands."""

_SYMBOLS, _CODES = "$€£¥₹", "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
CURRENCIES = (*_SYMBOLS, *_CODES.split("|"))
OTHER_MARK = {".": ",", ",": "."}
_SEARCHED_BLOCKS = 20
_CURRENCY = re.compile(rf"^([-+(]?) ?(?:[{_SYMBOLS}] ?|(?:{_CODES}) )| ?[{_SYMBOLS}]$")
_PLAIN = re.compile(r"-?[0-9]+([.,])[0-9]+")
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


def _pattern(mark: str) -> re.Pattern[str]:
    group = f"[{OTHER_MARK[mark]} ']"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {mark: _pattern(mark) for mark in OTHER_MARK}


def parse_number(text: str, mark: str) -> float | None:
    """Read 1234.5, 1 234,5, $1,234.50, 12%, (5) or 5-, or return None."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text) if _is_width_variant(text) else text
        text = text.translate(_SIGNS)
    scale = 1
    if not _NUMBER[mark].fullmatch(text):
        if text.lstrip("+-").casefold() in ("inf", "infinity", "∞"):
            return -math.inf if text.startswith("-") else math.inf
        text = _CURRENCY.sub(r"\1", text)
        if text.endswith("%"):
            text, scale = text[:-1].rstrip(), 100
        if text.startswith("(") and text.endswith(")"):
            text = "-" + text[1:-1]
        elif text.endswith("-"):
            text = "-" + text[:-1]
        if not _NUMBER[mark].fullmatch(text):
            return None
    plain = text.replace(OTHER_MARK[mark], "").replace(" ", "").replace("'", "").replace(mark, ".")
    # Moving the point is exact, whereas 1.1 / 100 is not the float that 0.011 gives.
    return float(plain + "e-2") if scale > 1 and "e" not in plain.lower() else float(plain) / scale


def parse_either(text: str) -> float | None:
    """Read a number with a decimal point if that is possible, and else with a decimal comma."""
    value = parse_number(text, ".")
    return parse_number(text, ",") if value is None else value


def unit_of(text: str) -> str:
    """Return the "mm" of "39.1 mm" or "39.1mm", but nothing for the code "3A"."""
    match = re.fullmatch(r"\S?[\d.,\s]*\d(\s?)([^\d\s.,%$€£]\S*)", text)
    if not match:
        return ""
    if not UNIT.fullmatch(fold(match[2])):  # No list has them all, so take any word that is apart.
        return match[2] if match[1] and re.fullmatch(r"[A-Za-z/]{2,}", match[2]) else ""
    return match[2] if match[1] or not re.fullmatch("[A-Za]", match[2]) else ""


def without_unit(text: str) -> str:
    return text.removesuffix(unit_of(text)).rstrip()


def _is_width_variant(text: str) -> bool:
    """Full-width digits and no-break spaces are safe to normalise, but 10² is not 102."""
    return not any(unicodedata.category(character) == "No" for character in text)


def decimal_mark(table: Table, name: str | None = None) -> str | None:
    """Return the mark shown by this column, named by the user, or shown by most other columns."""
    settled = table.origin.settled
    if "decimal" not in settled:
        blocks = islice(next(table.source()).blocks(), _SEARCHED_BLOCKS)
        shown = next(filter(None, map(_marks_shown, blocks)), dict[str, str]())
        settled["decimal"] = shown, _majority(Counter(shown.values()))
    shown, commonest = settled["decimal"]
    return shown.get(name or "") or table.origin.decimal or commonest


def _marks_shown(block: Table) -> dict[str, str]:
    shown = {}
    for name, cells in block.cells.items():
        if cells.dtype.kind in "biufmM":
            continue
        texts = dict.fromkeys(cell.strip() for cell in cells.tolist() if isinstance(cell, str))
        telling = (t for t in texts if ("." in t or "," in t) and not AMBIGUOUS.fullmatch(t))
        if mark := _majority(Counter("".join(map(_marks_of, islice(telling, 50))))):
            shown[str(name)] = mark
    return shown


def _marks_of(text: str) -> str:
    """Return the marks with which a text that is not `AMBIGUOUS` is a number."""
    if plain := _PLAIN.fullmatch(text):
        return plain[1]
    bare = without_unit(text)
    return "".join(mark for mark in OTHER_MARK if parse_number(bare, mark) is not None)


def _majority(votes: Counter[str]) -> str | None:
    return next((mark for mark, n in votes.items() if 2 * n > votes.total()), None)
