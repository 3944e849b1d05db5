"""Decide how to read each column of a training table."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from errorbar._errors import InputError, count
from errorbar.data.tables import kinds, zones
from errorbar.data.tables.categories import find_levels, read_categories
from errorbar.data.tables.cells import Cells
from errorbar.data.tables.columns import Column, Columns, Kind
from errorbar.data.tables.schema import Schema, as_frame
from errorbar.data.tables.table import Table, find_column
from errorbar.data.tables.text import MISSING, fold

_SAME_UNIT = {"usd": "$", "eur": "€", "gbp": "£", "lbs": "lb"}

Reading = tuple[Column, NDArray[Any]]


def infer_schema(
    table: Table, columns: Columns, *, exclude: Collection[str], keep: Collection[str] = ()
) -> tuple[Schema, pd.DataFrame]:
    """Return the schema of the features, and their values as `Schema.read` gives them.

    Args:
        exclude: Columns that are not features, such as the targets. The schema omits them.
        keep: Columns to use even if they look like IDs or are constant.
    """
    excluded = _find(table, exclude, "excluded")
    dropped, kept = _find(table, columns.drop, "named"), _find(table, keep, "kept")
    forced = _forced_kinds(table, columns)
    found, values = [], {}
    for name in table.names:
        if name in excluded:
            continue
        if name in dropped:
            found.append(_left_out(name, "on request"))
            continue
        cells = Cells(table, name, columns)
        column, read = _read_feature(cells, forced.get(name), keep=name in kept)
        found.append(column.model_copy(update={"stated_unit": table.origin.units.get(name, "")}))
        if column.kind != "ignored":
            values[name] = read
    return Schema(columns=tuple(found)), as_frame(values, len(table))


def read_column(
    table: Table,
    name: str,
    columns: Columns,
    *,
    kind: Literal["number", "category"] | None = None,
    role: str = "requested",
) -> Reading:
    """Read a target, group or time column, which is never left out.

    Args:
        kind: Outranks `columns`, which outranks what the cells suggest.
    """
    cells = Cells(table, find_column(table, name, role=role), columns)
    chosen = kind or _forced_kinds(table, columns).get(cells.name)
    return _read(cells, chosen or kinds.guess_kind(cells), feature=False, guessed=not chosen)


def unit_in(table: Table, name: str, columns: Columns) -> str:
    """Return the unit that a column of numbers shows, in its cells or below its name, or ""."""
    cells = Cells(table, find_column(table, name, role="requested"), columns)
    if stated := table.origin.units.get(cells.name):
        return stated
    percent = cells.plain is None and any(text.endswith("%") for text in cells.tally)
    return "%" if percent else kinds.shared_unit(cells) or cells.currency


def require_same_unit(units: Mapping[str, str]) -> None:
    """Refuse amounts in two units, given by what has them. One with no unit suits any."""
    shown = {_SAME_UNIT.get(fold(unit), fold(unit)): what for what, unit in units.items() if unit}
    if len(shown) > 1:
        one, other, *_ = shown.values()
        raise InputError(
            f"{one} is in {units[one]}, but {other} is in {units[other]}. Convert one of them, or "
            "spell the units alike."
        )


def without_index(table: Table, names: Collection[str], columns: Columns) -> list[str]:
    """Leave out any index that pandas saved with the table."""
    return [name for name in names if not kinds.is_index(Cells(table, name, columns))]


def _find(table: Table, names: Collection[str], role: str) -> set[str]:
    return {find_column(table, name, role=role) for name in names}


def _forced_kinds(table: Table, columns: Columns) -> dict[str, Kind]:
    forced: dict[str, Kind] = dict.fromkeys(_find(table, columns.numeric, "numeric"), "number")
    for name in _find(table, columns.categorical, "categorical"):
        forced[name] = "category"
    for name in _find(table, columns.text, "text"):
        forced[name] = "text"
    return forced


def _read_feature(cells: Cells, forced: Kind | None, *, keep: bool) -> Reading:
    if not (forced or keep) and kinds.is_index(cells):
        return _left_out(cells.name, "an index"), np.empty(0)
    kind = forced or kinds.guess_kind(cells)
    if kind == "number" and not (forced or keep) and kinds.is_code(cells):
        kind = "category"
    column, values = _read(cells, kind, feature=True, guessed=not forced)
    missing = pd.isna(values)
    present = values[~missing] if missing.any() else values
    reason = None
    if not len(present):
        reason = "empty"
    elif len(present) == len(values) and (present == present[0]).all():
        reason = "constant"  # With gaps it would still say something: whether it is filled in.
    elif kind == "category" and not forced and not isinstance(cells.dtype, pd.CategoricalDtype):
        reason = kinds.why_not_category(cells, column.levels, len(present))
    if reason == "constant" and not keep:
        kind = "category" if kind == "text" else kind
        value = present[0] if kind == "category" else repr(float(present[0]))
        kept = {"levels": (value,), "spelling": kind, "unit": column.unit, "zone": column.zone}
        return _left_out(cells.name, reason).model_copy(update=kept), values
    if reason and not keep:
        return _left_out(cells.name, reason), values
    return _without_singletons(cells, column, present) if column.levels else (column, values)


def _without_singletons(cells: Cells, column: Column, present: NDArray[Any]) -> Reading:
    """Forget the levels that one row has, since such a value can identify it."""
    rows = Counter(present)
    kept = tuple(one for one in column.levels if rows[one] > 1 or one.casefold() in MISSING)
    forgotten = len(column.levels) - len(kept)
    description = column.description + f", {forgotten:,} seen once and not kept" * bool(forgotten)
    column = column.model_copy(update={"levels": kept, "description": description})
    return column, read_categories(cells, kept)


def _read(cells: Cells, kind: Kind, *, feature: bool, guessed: bool) -> Reading:
    values: NDArray[Any]
    levels: tuple[str, ...] = ()
    unit, spelling, zone, details = "", "", None, [str(kind)]
    if kind == "category":
        levels = find_levels(cells, feature=feature)
        values = read_categories(cells, levels)
        details.append(count(len(levels), "level"))
        if merged := len(cells.tally) - sum(one.casefold() not in MISSING for one in levels):
            details.append(f"{count(merged, 'other spelling')} merged")
    elif kind == "text":
        values = cells.texts()
    elif kind == "boolean":
        values = cells.booleans()
    elif kind == "date":
        values, spelling, zone = cells.dates()
        details += [f"{part} first" for part in ("day", "month", "year") if part[0] == spelling[:1]]
        details += [f"by the clock of {zone}"] * (zone not in (zones.NO_ZONE, zones.WHOLE_DAYS))
    elif kind == "time":
        spelling = "hh.mm" if kinds.is_dotted_clock(cells) else ""
        values = cells.times(dotted=bool(spelling), learning=True)
        details += ["a duration in hours"] * bool((values > 24).any())
    else:
        words = not guessed and cells.plain is None and kinds.guess_kind(cells) == "boolean"
        unit = kinds.shared_unit(cells) or cells.currency
        values = cells.numbers(unit=unit, words=words, learning=guessed)
        spelling = "0/1" if ((values == 0) | (values == 1) | np.isnan(values)).all() else ""
        details += [f"in {unit}"] * bool(unit) + ["decimal comma"] * (cells.mark == ",")
        if cells.plain is None and any(text.endswith("%") for text in cells.tally):
            details.append("percent read as a fraction")
        details += ["a duration in seconds"] * (cells.dtype.kind == "m")
        if cells.mark == "," and cells.plain is None and any("." in text for text in cells.tally):
            details.append("points between thousands")
    if missing := int(pd.isna(values).sum()):
        details.append(f"{missing:,} missing")
    column = Column(
        name=cells.name,
        kind=kind,
        levels=levels,
        unit=unit,
        description=", ".join(details),
        spelling=spelling,
        zone=zone,
        encoder=cells.columns.encoder if kind == "text" else None,
    )
    return column, values


def _left_out(name: str, reason: str) -> Column:
    return Column(name=name, kind="ignored", description=f"left out: {reason}")
