"""Rows of totals and subtotals, which are told by their sums or by their labels."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats, to_numpy
from errorbar._errors import InputError, count, listing
from errorbar.data.tables.cells import Cells
from errorbar.data.tables.columns import Columns, override
from errorbar.data.tables.layout import VALUE
from errorbar.data.tables.table import Table
from errorbar.data.tables.text import MISSING, fold, spell

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|count|n|sd|sem?|st(d|dev|d\.? dev)\.?):?")
_CLOSING_ROWS = 10
_MOST_NUMBERS = 2_000_000  # A larger table is judged by its last columns of numbers.
_LARGEST_GROUP, _MOST_SIBLINGS = 20_000, 1_000
# In powers of ten: how unlikely a coincidence must be, for a total and for each of many subtotals.
_SURE, _LIKELY = 3.5, 2.0


def find_totals(chunks: Iterable[Table], columns: Columns, levels: Collection[str]) -> Array:
    """Mark the rows of totals in a table that comes in one chunk or more.

    Args:
        levels: Known categories, which cannot be the label of a total.
    """
    if columns.keep_totals:
        return np.zeros(sum(map(len, chunks)), dtype=bool)
    size, tail = 0, list[list[str]]()
    for table in chunks:
        if not size:
            head = table.head
            amounts = {n: list[Floats]() for n in head if Cells(table, n, Columns()).has_amounts}
        size += len(table)
        amounts = dict(list(amounts.items())[-max(_MOST_NUMBERS // size, 2) :])
        for name, parts in amounts.items():
            parts.append(Cells(table, name, columns).amounts())
        last = table.take(slice(-_CLOSING_ROWS, None)).cells.to_numpy(object)
        tail = [*tail, *([fold(spell(cell)) for cell in row] for row in last)][-_CLOSING_ROWS:]
    found = set(range(size - _labelled(head, tail, size, levels), size))
    if amounts:
        values = np.stack([np.concatenate(parts) for parts in amounts.values()])
        values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        with np.errstate(all="ignore"):
            summed = _by_sums(values, found)
            if found and not _bear_out(values, found, summed):
                found, summed = set(), _by_sums(values, set())
        found |= summed
    return np.isin(np.arange(size), list(found))


def refuse_totals(table: Table, y: Any, columns: Columns, levels: Collection[str]) -> None:
    """Refuse totals in a DataFrame, whose rows must stay in step with the caller's other arrays.

    Args:
        y: Any true values that were given beside it, which may be all that was added up.
    """
    if not len(table):
        return
    if table.positions.dtype.kind == "O":  # The word "Total" may be in the index.
        table = table.with_index()
    if y is not None and (own := to_numpy(y, "y")).ndim < 3 and own.shape[:1] == (len(table),):
        both = pd.concat([table.cells, pd.DataFrame(own)], axis="columns")
        table = replace(table, data=both, places={str(j): j for j in range(both.shape[1])})
    alone = replace(table, origin=replace(table.origin, settled={}))
    if (totals := find_totals([alone], columns, levels)).any():
        raise InputError(
            f"The DataFrame has {count(int(totals.sum()), 'row')} of totals, which would count as "
            f"data. Drop the index {listing(table.positions[totals])}. If that is data, pass "
            f"{override('keep_totals', True)}."
        )


def _labelled(
    head: dict[str, Array], tail: list[list[str]], size: int, levels: Collection[str]
) -> int:
    """Count the closing rows of statistics. One of them must be a total or a mean."""
    labels: list[str] = []
    for row in tail[::-1][: size - 1]:
        label, *rest = [cell for cell in row if cell not in MISSING] or [""]
        rest = [cell for cell in rest if cell != label]  # It may span merged cells.
        telling = _TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label)
        if not (telling and rest and all(map(VALUE.fullmatch, rest))):
            break
        labels.append(label)
    if not labels:
        return 0
    above = (cells[: size - len(labels)] for cells in head.values())
    ordinary = {fold(spell(cell)) for cell in chain(levels, *above)}
    labels = list(takewhile(lambda label: label not in ordinary, labels))
    return len(labels) if any(map(_TOTAL.fullmatch, labels)) else 0


def _bear_out(values: Floats, labelled: set[int], summed: set[int]) -> bool:
    """Say whether rows that are labelled as totals look like it, as a firm called Total does not.

    One number must be a sum, perhaps of more rows than are shown, or half of a row must be means.
    """
    rows, data = values[:, list(labelled)], np.delete(values, list(labelled | summed), axis=1)
    if labelled & summed or not (rows.any() and data.size):
        return True
    steps, sums = _scales(values)[0], data.sum(1, keepdims=True)
    terms = (data != 0).sum(1, keepdims=True)
    adds_up = np.abs(rows - sums) <= steps * np.sqrt(terms) * (steps < 1) + 1e-3 * np.abs(sums)
    adds_up |= (rows > sums) & (terms > 2) & (data >= 0).all(1, keepdims=True)
    slack = steps / 2 + 0.05 * data.std(1, keepdims=True)  # A mean may be shown with fewer digits.
    means = np.fmin(*(np.abs(rows - sums / n) for n in (terms, data.shape[1]))) <= slack
    filled = rows != 0
    return bool((adds_up & filled).any() or (2 * (means & filled).sum(0) >= filled.sum(0)).any())


def _by_sums(values: Floats, labelled: set[int]) -> set[int]:
    """Return the rows that add up others. `values` has shape `(column, row)`, and 0 for blanks."""
    size, scales = values.shape[1], _scales(values)
    # A pivot table puts each subtotal above its group, and the grand total at the end.
    found = _subtotals(values, scales)
    found = found or {size - 1 - row for row in _subtotals(values[:, ::-1], scales)}
    found = found or {size - 2 - row for row in _subtotals(values[:, -2::-1], scales)}
    data = values.copy() if found or labelled else values
    data[:, list(found | labelled)] = 0
    filled = data != 0
    whole, terms = data.sum(1, keepdims=True), filled.sum(1, keepdims=True)
    for row in [*range(size)[-_CLOSING_ROWS:][::-1], 0]:
        own, others = (np.s_[:, row:], np.s_[:, :row]) if row else (np.s_[:, :1], np.s_[:, 1:])
        sums = whole - data[own].sum(1, keepdims=True)
        counts = terms - filled[own].sum(1, keepdims=True)
        if counts.max() > 2 and _evidence(values[:, [row]], sums, counts, scales)[0] >= _SURE:
            # One vast value, such as a mark for no data, is its own sum.
            counts *= ~np.isclose(data[others], sums, 1e-4, 0).any(1, keepdims=True)
            if _evidence(values[:, [row]], sums, counts, scales)[0] >= _SURE:
                found.add(row)
    return found


def _subtotals(values: Floats, scales: Floats) -> set[int]:
    """Follow the groups that end with their sums, if these take up the whole table."""
    size, start, span, found, weights = values.shape[1], 0, 32, set[int](), list[float]()
    # At the end of each group: the sum of all the data so far, and how many terms it has.
    ends = [np.zeros((2, len(values)))]
    while start < size and len(ends) < 20 * (len(weights) + 1):  # Or else rows are just repeated.
        rows = values[:, start : start + span]
        sums, counts = (np.cumsum(part, axis=1) - part for part in (rows, rows != 0))
        evidence = _evidence(rows, sums, counts, scales)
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
            if _evidence(values[:, [start]], sums, counts, scales).max() < _LIKELY:
                break
            found.add(start)
            start += 1
    sure = len(weights) > 1 and np.mean(weights) >= _LIKELY
    return found if sure and size - start <= min(_CLOSING_ROWS, size / 3) else set()


def _evidence(rows: Floats, sums: Floats, counts: Array, scales: Floats) -> Floats:
    """Say in powers of ten how unlikely each row is to equal its sums by chance.

    It is 0 unless half of the row's numbers are sums or means. The arguments are shaped like
    `(column, row)`, and `counts` are of the terms that are not zero.
    """
    size, (steps, usual) = np.abs(sums), scales
    # The terms may have been rounded after they were added up, but whole numbers seldom are.
    rounding = steps * np.sqrt(counts)
    slack = np.where(steps < 1, rounding, np.minimum(rounding, 1e-3 * size)) + 1e-7 * size
    adds_up = (np.abs(rows - sums) <= slack) & (rows != 0)
    averages = (np.abs(rows - sums / counts) <= steps) & (rows != 0)
    # A sum is the more telling for its digits, and for the terms that it outgrows. Terms of
    # both signs cancel, and leave a sum that any ordinary row may equal.
    chance, outgrown = np.maximum(2 * slack, steps) / size, np.fmin(counts, size / usual)
    each = np.log10(np.minimum(outgrown.clip(1), 1 / chance) / chance / 2).clip(0)
    most = 2 * (adds_up | averages).sum(0) >= (rows != 0).sum(0)
    return np.where(adds_up & (counts > 1), each, 0).sum(0) * most


def _scales(values: Floats) -> Floats:
    """Return, as shape `(2, column, 1)`, each column's step of rounding and its median size."""
    steps, first = np.full((len(values), 1), 1e-12), values[:, :200]
    for step in 10.0 ** np.arange(-8, 7):
        scaled = first / step
        whole = np.isclose(scaled, scaled.round(), rtol=1e-12, atol=0).all(1)
        steps[whole & scaled.any(1)] = step
    return np.stack([steps, np.median(np.abs(first), axis=1, keepdims=True)])
