"""Rows of totals and subtotals, which are told by their sums or by their labels."""

import re
from collections.abc import Collection
from itertools import chain
from typing import final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar._errors import count
from errorbar.data.tables.cells import Cells
from errorbar.data.tables.columns import Columns, override
from errorbar.data.tables.layout import VALUE
from errorbar.data.tables.table import SkippedRows, Table
from errorbar.data.tables.text import MISSING, fold, spell

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|count|n|sd|sem?|st(d|dev|d\.? dev)\.?):?")
_CLOSING_ROWS = 10
_MOST_NUMBERS = 2_000_000  # A larger table is judged by its last columns of numbers.
_LARGEST_GROUP, _MOST_SIBLINGS = 20_000, 1_000
# In powers of ten: how unlikely a coincidence must be, for a total and for each of many subtotals.
_SURE, _LIKELY = 3.5, 2.0


@final
class Totals:
    """Takes a file chunk by chunk, and then finds its rows of totals.

    Args:
        levels: Known categories, which cannot be the label of a total.
    """

    def __init__(self, columns: Columns, levels: Collection[str]) -> None:
        self._columns, self._levels = columns, levels
        self._lines: list[Array] = []
        self._amounts: dict[str, list[Floats]] = {}
        self._head: dict[str, Array] = {}
        self._tail: list[list[str]] = []
        self._unit = ""

    def add(self, table: Table) -> None:
        if self._columns.keep_totals:
            return
        if not self._lines:
            self._head, self._unit = table.head, table.origin.unit
            self._amounts = {n: [] for n in table.names if Cells(table, n, Columns()).has_amounts}
        self._lines.append(table.positions.to_numpy())
        most = max(_MOST_NUMBERS // sum(map(len, self._lines)), 2)
        self._amounts = dict(list(self._amounts.items())[-most:])
        for name, parts in self._amounts.items():
            parts.append(Cells(table, name, self._columns).amounts())
        last = table.take(slice(-_CLOSING_ROWS, None)).cells.to_numpy(object)
        self._tail = [*self._tail, *([fold(spell(c)) for c in r] for r in last)][-_CLOSING_ROWS:]

    def find(self) -> tuple[list[int], list[str]]:
        """Return the lines of the totals, and a note on them."""
        if not self._lines:
            return [], []
        lines = np.concatenate(self._lines)
        found = set(range(len(lines) - self._labelled(len(lines)), len(lines)))
        if self._amounts:
            values = np.stack([np.concatenate(parts) for parts in self._amounts.values()])
            with np.errstate(all="ignore"):
                found |= _by_sums(np.nan_to_num(values, copy=False, posinf=0, neginf=0), found)
        if not (totals := lines[sorted(found)].tolist()):
            return [], []
        where = f"{self._unit}{'s' * (len(totals) > 1)} {', '.join(map(str, totals[:5]))}"
        rest = f" and {count(len(totals) - 5, 'other')}" * (len(totals) > 5)
        keep = override("keep_totals", True)
        return totals, [
            SkippedRows(f"Skipped the totals on {where}{rest}. To keep them, pass {keep}.")
        ]

    def _labelled(self, size: int) -> int:
        """Count the closing rows of statistics. One of them must be a total or a mean."""
        labels: list[str] = []
        for row in self._tail[::-1][: size - 1]:
            label, *rest = [cell for cell in row if cell not in MISSING] or [""]
            rest = [cell for cell in rest if cell != label]  # It may span merged cells.
            telling = _TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label)
            if not (telling and rest and all(map(VALUE.fullmatch, rest))):
                break
            labels.append(label)
        above = (cells[: size - len(labels)] for cells in self._head.values() if labels)
        ordinary = {fold(spell(cell)) for cell in chain(self._levels, *above)}
        labels = labels[: next((i for i, one in enumerate(labels) if one in ordinary), len(labels))]
        return len(labels) if any(map(_TOTAL.fullmatch, labels)) else 0


def _by_sums(values: Floats, labelled: set[int]) -> set[int]:
    """Return the rows that add up others. `values` has shape `(column, row)`, and 0 for blanks."""
    size, steps = values.shape[1], _steps(values)
    # A pivot table puts each subtotal above its group, and the grand total at the end.
    found = _subtotals(values, steps)
    found = found or {size - 1 - row for row in _subtotals(values[:, ::-1], steps)}
    found = found or {size - 2 - row for row in _subtotals(values[:, -2::-1], steps)}
    data = values.copy() if found or labelled else values
    data[:, list(found | labelled)] = 0
    filled = data != 0
    whole, terms = data.sum(1, keepdims=True), filled.sum(1, keepdims=True)
    for row in [*range(size)[-_CLOSING_ROWS:][::-1], 0]:
        own, others = (np.s_[:, row:], np.s_[:, :row]) if row else (np.s_[:, :1], np.s_[:, 1:])
        sums = whole - data[own].sum(1, keepdims=True)
        counts = terms - filled[own].sum(1, keepdims=True)
        if counts.max() > 2 and _evidence(values[:, [row]], sums, counts, steps)[0] >= _SURE:
            # One vast value, such as a mark for no data, is its own sum.
            counts *= ~np.isclose(data[others], sums, 1e-4, 0).any(1, keepdims=True)
            if _evidence(values[:, [row]], sums, counts, steps)[0] >= _SURE:
                found.add(row)
    return found


def _subtotals(values: Floats, steps: Floats) -> set[int]:
    """Follow the groups that end with their sums, if these take up the whole table."""
    size, start, span, found, weights = values.shape[1], 0, 32, set[int](), list[float]()
    # At the end of each group: the sum of all the data so far, and how many terms it has.
    ends = [np.zeros((2, len(values)))]
    while start < size and len(ends) < 20 * (len(weights) + 1):  # Or else rows are just repeated.
        rows = values[:, start : start + span]
        sums, counts = (np.cumsum(part, axis=1) - part for part in (rows, rows != 0))
        evidence = _evidence(rows, sums, counts, steps)
        # A group of one row is repeated as its subtotal.
        second = rows[:, 1:2]
        evidence[1:2] = second.any() and ((second == rows[:, :1]) | (second == 0)).all()
        if not (evidence >= 1).any():
            if span > min(size - start, _LARGEST_GROUP):
                break
            span *= 4
            continue
        end = int((evidence >= 1).argmax())
        weights += [evidence[end]] * (end > 1)
        ends.append(ends[-1] + [sums[:, end], counts[:, end]])
        found.add(start + end)
        start, span = start + end + 1, 32
        while start < size:  # The totals of several groups may follow.
            sums, counts = (ends[-1] - ends[-_MOST_SIBLINGS:-1]).transpose(1, 2, 0)
            if _evidence(values[:, [start]], sums, counts, steps).max() < _LIKELY:
                break
            found.add(start)
            start += 1
    sure = len(weights) > 1 and np.mean(weights) >= _LIKELY
    return found if sure and size - start <= min(_CLOSING_ROWS, size / 3) else set()


def _evidence(rows: Floats, sums: Floats, counts: Array, steps: Floats) -> Floats:
    """Say in powers of ten how unlikely each row is to equal its sums by chance.

    It is 0 unless half of the row's numbers are sums or means. The arguments are shaped like
    `(column, row)`, and `counts` are of the terms that are not zero.
    """
    size = np.abs(sums)
    # The terms may have been rounded after they were added up, but whole numbers seldom are.
    rounding = steps * np.sqrt(counts)
    slack = np.where(steps < 1, rounding, np.minimum(rounding, 1e-3 * size)) + 1e-7 * size
    adds_up = (np.abs(rows - sums) <= slack) & (rows != 0)
    averages = (np.abs(rows - sums / counts) <= steps) & (rows != 0)
    # A sum is the more telling for its digits, and for the terms that it outgrows.
    chance = np.maximum(2 * slack, steps) / size
    each = np.log10(np.minimum(counts, 1 / chance) / chance / 2).clip(0)
    most = 2 * (adds_up | averages).sum(0) >= (rows != 0).sum(0)
    return np.where(adds_up & (counts > 1), each, 0).sum(0) * most


def _steps(values: Floats) -> Floats:
    """Return, as shape `(column, 1)`, the power of ten to which each column seems rounded."""
    steps = np.full((len(values), 1), 1e-12)
    for step in 10.0 ** np.arange(-8, 7):
        scaled = values[:, :200] / step
        whole = np.isclose(scaled, scaled.round(), rtol=1e-12, atol=0).all(1)
        steps[whole & scaled.any(1)] = step
    return steps
