"""Plan the folds that hold out whole units, and those that look forward in time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats
from errorbar._errors import count, listing
from errorbar.data.examples import Examples
from errorbar.data.folds import FEWEST_UNITS, Rows, Split, Units
from errorbar.data.inputs import ColumnInputs
from errorbar.data.related_rows import Blocks, find_units
from errorbar.model.predicting.shifts import StandIns, unit_hashes

_FOLDS, _STAND_INS = 4, 12
_ORIGINS = (0.55, 0.68, 0.78, 0.87, 0.94)  # Shares of the rows.
_WINDOWS = (0.1, 0.03, 0.3, 0.6, 0.0)  # Shares of the training period, the likeliest to suit first.
_MOST_TESTED = 1000  # Rows in each fold.
_FEWEST_TIMES, _FEWEST_ROWS = 5, 12


@final
class Fold(NamedTuple):
    """Rows to train on, and rows to test that differ from them as new rows may.

    Attributes:
        split: Its held-out rows are usual ones, so that training stops where the model's does.
        options: The stand-ins that might suit, in the order of the plan's.
    """

    split: Split
    tested: Rows
    reach: Floats
    options: list[StandIns | None]


@final
@dataclass(frozen=True)
class Plan:
    """What becomes a `Shift` once its folds have been trained.

    Attributes:
        blocks: For each row, a number that those share whose errors are alike: its unit or period.
        options: The stand-ins that might suit, the safest first.
        known: For units, their sorted hashes.
        unit: For time, the word for one step of it.
    """

    folds: list[Fold]
    blocks: Rows
    options: list[StandIns | None]
    fields: dict[str, Any] = field(default_factory=dict)
    known: Array | None = None
    unit: str = ""


@final
@dataclass(frozen=True)
class _Table:
    inputs: ColumnInputs
    columns: Mapping[str, Array]
    x: Array
    y: Array
    units: Units
    rng: np.random.Generator

    def positions(self, names: Any, *, whole: bool) -> list[int]:
        """Return where some columns lie among the encoded inputs, or just their plain values."""
        pairs = zip(self.inputs.features, self.inputs.blocks, strict=True)
        blocks = [
            range(b.start, b.stop if whole else b.start + 1) for f, b in pairs if f.name in names
        ]
        return [position for block in blocks for position in block]

    def stand_ins(self, inputs: list[int], rows: Rows, reaches: Any = None) -> StandIns:
        return StandIns(inputs=inputs, values=self.x[rows][:, inputs].tolist(), reaches=reaches)

    def split(self, rows: Rows) -> Split | None:
        units = self.units.among(rows)
        if len(np.unique(units.of_row[units.eligible])) < FEWEST_UNITS:
            return None
        return Split(*(rows[part] for part in units.splits(1, 10, self.rng)[0]))

    def some(self, rows: Rows, weights: Any = 1.0) -> Rows:
        eligible = self.units.eligible[rows]
        keys = (self.rng.exponential(size=len(rows)) / weights)[eligible]
        return np.sort(rows[eligible][np.argsort(keys)[:_MOST_TESTED]])


def plan_backtests(
    examples: Examples, inputs: ColumnInputs, x: Array, y: Array, units: Units, seed: int
) -> list[Plan]:
    """Return a plan for each kind of unit, and then one for time, given encoded `x` and `y`."""
    columns = inputs.named(examples.x)
    table = _Table(inputs, columns, x, y, units, np.random.default_rng([seed, 3]))
    name, time = _find_time(examples, table)
    plans, rows = [], units.eligible
    if examples.group is None:
        features = {key: values[rows] for key, values in columns.items() if key != name}
        found = find_units(features, {k: v[rows] for k, v in examples.ids.items()}, y[rows])
        plans = [_for_units(blocks, table, {**columns, **examples.ids}) for blocks in found]
    if time is not None:
        plans.append(_for_time(name, time, table, examples.group))
    return [plan for plan in plans if plan is not None]


def _for_units(blocks: Blocks, table: _Table, columns: Mapping[str, Array]) -> Plan | None:
    known, of_row = np.unique(
        unit_hashes([columns[k] for k in blocks.columns]), return_inverse=True
    )
    # A new text says much, so no known one stands in for it.
    ids = {*blocks.ids} - {text.name for text in table.inputs.texts}
    inputs = table.positions(ids, whole=True)
    numbered = all(columns[name].dtype != object for name in ids)
    level = table.y.reshape(len(of_row), -1)[:, 0]

    def options(rows: Rows) -> list[StandIns | None]:
        """The stand-ins run from the units with the lowest targets to those with the highest."""
        units = pd.DataFrame({"row": rows, "level": level[rows]}).groupby(of_row[rows])
        first = units["row"].first().to_numpy()[units["level"].mean().argsort(kind="stable")]
        places = np.unique(((np.arange(_STAND_INS) + 0.5) * len(first) / _STAND_INS).astype(int))
        # A number may be a measurement after all, but a new category has no meaning.
        return [table.stand_ins(inputs, first[places])] * bool(inputs) + [None] * numbered

    folds = []
    for others, held in Units(of_row).splits(_FOLDS, _FOLDS, table.rng):
        if (split := table.split(others)) is None:
            return None
        tested = table.some(held)
        folds.append(Fold(split, tested, np.zeros(len(tested)), options(split.train)))
    names = listing(blocks.ids or blocks.columns, most=8)
    note = f"The rows fall into {count(len(known), 'unit')}, by {names}.\nRows of new units"
    fields = {"columns": blocks.columns, "spared": blocks.ids, "note": note}
    return Plan(folds, of_row, options(np.arange(len(of_row))), fields, known)


def _find_time(examples: Examples, table: _Table) -> tuple[str | None, Floats | None]:
    """Return the name of the column that tells the time, if one does, and each row's time."""
    numbers = {name: values for name, values in table.columns.items() if values.dtype != object}
    dates = [c.name for c in examples.schema.used if c.kind == "date"] if examples.schema else []
    if examples.time is not None:
        ranks = pd.factorize(examples.time, sort=True)[0]
        first = np.argsort(ranks, kind="stable")[[0, -1]]
        rising = (k for k in [*dates, *numbers] if np.diff(numbers[k][first])[0] > 0)
        same = (k for k in rising if np.array_equal(pd.factorize(numbers[k], sort=True)[0], ranks))
        return (name := next(same, None)), ranks.astype(float) if name is None else numbers[name]
    dates = dates or [k for k in numbers if k.casefold() == "year"]
    filled = [name for name in dates if np.isnan(numbers[name]).mean() < 0.2]
    # A visit comes after a birth.
    name = max(filled, key=lambda name: np.nanmedian(numbers[name]), default=None)
    return name, None if name is None else numbers[name]


def _for_time(name: str | None, time: Floats, table: _Table, group: Array | None) -> Plan | None:
    times = np.unique(time[~np.isnan(time)])
    origins = np.unique(np.nanquantile(time, _ORIGINS, method="lower").clip(max=times[-2:][0]))
    if len(times) < _FEWEST_TIMES or len(time) < _FEWEST_ROWS:
        return None
    period, horizon = times[-1] - times[0], times[-1] - origins[0]
    clocks = _clocks(table, time) if name is not None else []
    inputs = table.positions(clocks, whole=False)

    def options(rows: Rows, origin: float) -> list[StandIns | None]:
        dated = rows[~np.isnan(time[rows])]
        seen, first = np.unique(time[dated], return_index=True)
        found: list[StandIns | None] = []
        for trend, window in ((t, w) for t in (False, True) for w in _WINDOWS if w or not t):
            wanted = np.linspace(max(origin - window * period, seen[0]), origin, _STAND_INS)
            places = np.unique(seen.searchsorted(wanted).clip(max=len(seen) - 1))
            reaches = ((seen[places] - origin) / horizon).tolist() if trend else None
            found.append(table.stand_ins(inputs, dated[first[places]], reaches))
        return [*found, None] if inputs else [None]

    folds, groups = [], None if group is None else pd.factorize(group)[0]
    for index, origin in enumerate(origins):
        later, past = time > origin, ~(time > origin)
        if groups is not None:  # The error bars are for new groups, so some stay out of the past.
            past &= groups % min(len(origins) + 2, groups.max() + 1) != index % (groups.max() + 1)
            later &= ~np.isin(groups, groups[past])
        rows = np.flatnonzero(later)
        # Near horizons would otherwise have few of the rows.
        tested = table.some(rows, 1 / (time[rows] - origin + 0.05 * horizon))
        if len(tested) and (split := table.split(np.flatnonzero(past))):
            reach = (time[tested] - origin) / horizon * (name is not None)
            folds.append(Fold(split, tested, reach, options(split.train, origin)))
    if not folds:
        return None
    blocks = np.nan_to_num(np.ceil(20 * (time - origins[0]) / horizon)).astype(np.intp)
    note = f"Rows after the last {'time' if name is None else repr(name)} of training"
    fields = {"columns": [name] * (name is not None), "end": times[-1], "horizon": horizon}
    fields |= {"spared": clocks, "note": note}
    dated = any(
        c.name == name and c.kind == "date" for c in getattr(table.inputs.layout, "used", ())
    )
    final = options(np.arange(len(time)), times[-1])
    return Plan(folds, blocks, final, fields, unit=" days" * dated)


def _clocks(table: _Table, time: Floats) -> list[str]:
    """Name the columns that only ever move one way with time, as a year or a counter does."""
    dated, clocks = np.flatnonzero(~np.isnan(time)), []
    order = dated[np.argsort(time[dated], kind="stable")]
    starts = np.unique(time[order], return_index=True)[1]
    for name, values in table.columns.items():
        for rising in () if values.dtype == object else (values[order], -values[order]):
            least, most = (ends.reduceat(rising, starts) for ends in (np.minimum, np.maximum))
            if (most[:-1] <= least[1:]).all() and len(np.unique(least)) > 2:
                clocks.append(name)
    return clocks
