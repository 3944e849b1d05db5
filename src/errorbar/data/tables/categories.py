"""Choose a category's levels, and recognise them in other spellings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from errorbar.data.tables.cells import Cells
from errorbar.data.tables.numerals import parse_number
from errorbar.data.tables.text import BOOLEANS, MISSING, clean, fold, spell

_WORDS = ("none", "missing")


def find_levels(cells: Cells, *, feature: bool) -> tuple[str, ...]:
    """Return the levels in an order that does not depend on the order of the rows.

    "None" and "missing" are levels, as in None, Mild, Severe. "NA" is missing unless it stands
    among codes like itself (Namibia, sodium), or a feature tells it apart from an empty cell.
    """
    levels = set(cells.tally)
    if levels and all(cells.number(text) is not None for text in levels):
        levels = {_canonical(text, cells.number(text)) for text in levels}
    elif levels:
        marks = set(cells.distinct) - levels
        levels = _commonest_spellings(cells.tally)
        levels |= {text for text in marks if text.casefold() in _WORDS or text == "Na"}
        if "+" in levels:
            levels |= marks & {"-", "--"}
        coded = all(re.fullmatch("[A-Z]{2,4}", text) for text in levels)
        if (coded and sum(len(text) == 2 for text in levels) > 1) or (feature and "" in marks):
            levels |= marks & {"NA"}

    def position(level: str) -> tuple[bool, float, str]:
        value = parse_number(level, ".")
        return value is None, value or 0.0, level

    return tuple(sorted(levels, key=position))


def read_categories(cells: Cells, levels: Sequence[str]) -> NDArray[np.object_]:
    """Return each cell's level, or None if it is missing, or its own text if it is new."""
    exact = set(levels)
    near: dict[object, str] = {}
    if not exact.issuperset(filter(None, cells.distinct)):
        keys = [_key(level, parse_number(level, ".")) for level in levels]
        uses = Counter(keys)
        near = {key: level for key, level in zip(keys, levels, strict=True) if uses[key] == 1}
    present = set(cells.distinct)

    def level_of(text: str) -> str | None:
        if text in exact:
            return text
        if text.casefold() in MISSING:
            return near.get(text.casefold()) if text.casefold() in _WORDS else None
        value = cells.number(text)
        own = _canonical(text, value)
        level = own if own in exact else near.get(_key(text, value), own)
        # 3.10 may be 3.1 saved with two places, but not in a column that has both.
        return own if value and value % 1 and level in present else level

    return np.array([level_of(text) for text in cells.distinct], dtype=object)[cells.codes]


def in_one_spelling(labels: NDArray[Any]) -> NDArray[Any]:
    """Give the texts that a table would read as one level their commonest spelling."""
    if labels.dtype.kind not in "OU":
        return labels
    rows = Counter(label for label in labels.ravel().tolist() if isinstance(label, str))
    cleaned, own = Counter[str](), dict[str, str]()
    for text, n in rows.most_common():
        cleaned[clean(text)] += n
        own.setdefault(clean(text), text)
    kept = _commonest_spellings(cleaned)
    near = {_key(level, None): level for level in kept}
    usual = {t: own[clean(t) if clean(t) in kept else near[_key(t, None)]] for t in rows}
    if len({*usual.values()}) == len(usual):
        return labels
    merged = [usual.get(label, label) for label in labels.ravel().tolist()]
    return np.array(merged, dtype=labels.dtype).reshape(labels.shape)


def by_spelling(labels: Iterable[Any], classes: Iterable[Any]) -> dict[Any, Any]:
    """Match texts with the classes that they spell in another case, or with other spaces."""
    keys = {label: _key(label, None) for label in classes if isinstance(label, str)}
    uses = Counter(keys.values())
    near = {key: label for label, key in keys.items() if uses[key] == 1}
    texts = (label for label in labels if isinstance(label, str))
    return {text: near[key] for text in texts if (key := _key(text, None)) in near}


def _commonest_spellings(rows: Counter[str]) -> set[str]:
    """Keep one of Male, MALE and "male.", but both of CO and Co, or of AABB and aabb."""

    def is_word(text: str) -> bool:
        plainly_cased = text.isupper() or text.istitle() or text[1:].islower()
        letters = set(filter(str.isalpha, text.casefold()))
        return plainly_cased and (len(letters) > 2 or text.casefold() == "no")

    alike = defaultdict[object, list[str]](list)
    for text in sorted(rows, key=lambda text: (-rows[text], text)):
        alike[_key(text, None)].append(text)
    merged = (g[:1] if len(g) > 1 and all(map(is_word, g)) else g for g in alike.values())
    return {text for group in merged for text in group}


def _canonical(text: str, value: float | None) -> str:
    """Keep digits as written: 007 and 3.10 are codes, and a float cannot hold a long one."""
    if value is None or re.fullmatch(r"-?\d+", text):
        return text
    if value % 1 and re.fullmatch(r"-?\d+[.,]\d+", text):
        return text.replace(",", ".")
    return spell(value)


def _key(text: str, value: float | None) -> object:
    """Return what stays the same when a spreadsheet saves a level again."""
    if value is not None:
        return value if abs(value) < 2**53 else text.lstrip("0")
    folded = fold(text).removeprefix("'").removesuffix(".")
    # Single letters are more often something else: F for female, N for north.
    return BOOLEANS.get(folded, folded) if len(folded) > 1 else folded
