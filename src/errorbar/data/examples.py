"""Gather the user's inputs, targets, groups and times, in whatever form they came."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, final

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from errorbar._arrays import Array, refuse, require_same_order, to_numpy
from errorbar._errors import InputError, count, listing, option
from errorbar.data.batches import augmenting_loader, collect, is_batched
from errorbar.data.tables import (
    Column,
    Columns,
    Schema,
    Table,
    find_column,
    infer_schema,
    is_frame,
    read_column,
    read_table,
)

if TYPE_CHECKING:
    from errorbar.data.images.maps import MapReading
    from errorbar.data.images.survey import Survey

FEWEST_ROWS = 3
FEWEST_TO_SPLIT = 10  # For a method that holds out one part of its rows.
_UNIT_NAME = re.compile(r"(?i:(^|[^a-z])id$|subject|patient|participant|animal)|[a-z]I[Dd]$")


@final
@dataclass(frozen=True)
class Examples:
    """Checked training data, still in the user's units.

    Attributes:
        x: An array, the values of the columns that `schema` uses, or a survey of images.
        y: Shape `(example,)` or `(example, target)`. For pixels, a sample of theirs, which
            `reading` has read, and `pixel_inputs` go with.
        names: The names of the targets, if they had any.
        unlabelled: How many rows of a table were left out because they had no target.
        notes: What was detected about the file.
        held_out: How many rows at the end the user held out.
        augmenting: The loader of the other rows, if it gives different inputs each time.
        column: The column that named the image files.
        group_column: The column that gave `group`.
        ids: The columns that were left out as IDs, which may tell which rows are related.
    """

    x: "Array | pd.DataFrame | Survey"
    y: Array
    names: tuple[str, ...] | None
    group: Array | None
    time: Array | None
    schema: Schema | None = None
    unlabelled: int = 0
    notes: list[str] = field(default_factory=list)
    held_out: int = 0
    augmenting: Any = None
    column: str | None = None
    reading: "MapReading | None" = None
    pixel_inputs: Any = None
    group_column: str | None = None
    ids: dict[str, Array] = field(default_factory=dict)


def is_table(x: object) -> bool:
    return isinstance(x, str | os.PathLike) or is_frame(x)


def gather(
    x: Any, y: Any, *, columns: Columns, task: str | None, group: Any, time: Any
) -> Examples:
    """Read the arguments of `fit`."""
    source = x
    if is_batched(x):
        if y is not None:
            raise InputError("A data set or loader brings its own targets, so leave y out.")
        x, y = collect(x)
    if y is None:
        raise InputError("fit needs targets: pass y, as an array or the name of a column of x.")
    if is_table(x):
        return _from_table(x, y, columns, task, group, time)
    if columns != Columns() or any(isinstance(value, str) for value in (y, group, time)):
        raise InputError("Column names and columns= need a table, but x is an array.")
    inputs = input_array(x)
    require_rows(len(inputs))
    return Examples(
        inputs[:, None] if inputs.ndim == 1 else inputs,
        *target_array(y, len(inputs)),
        group=key_array(group, "group", len(inputs)),
        time=key_array(time, "time", len(inputs)),
        augmenting=augmenting_loader(source, inputs),
    )


def with_held_out(examples: Examples, held_out: Any) -> Examples:
    """Add examples for tuning, as `(x, y)`, a data set or a loader, to those of an array."""
    if held_out is None:
        return examples
    assert isinstance(examples.x, np.ndarray | pd.DataFrame)
    if not is_batched(held_out) and not (isinstance(held_out, tuple | list) and len(held_out) == 2):
        raise InputError(f"held_out must be (x, y), a data set or a loader, not {held_out!r:.60}.")
    x, y = collect(held_out) if is_batched(held_out) else held_out
    x = input_array(x)
    x, y = x[:, None] if x.ndim == 1 else x, target_array(y, len(x))[0]
    own = examples.x.shape[1:], examples.y.shape[1:]
    if (x.shape[1:], y.shape[1:]) != own:
        raise InputError(
            f"A held-out example has inputs of shape {x.shape[1:]} and targets of shape "
            f"{y.shape[1:]}, but the others have {own[0]} and {own[1]}. Make them alike."
        )
    x, y = np.concatenate([examples.x, x]), np.concatenate([examples.y, y])
    return replace(examples, x=x, y=y, held_out=len(x) - len(examples.x))


def input_array(x: Any) -> Array:
    """Check that `x` is an array of finite numbers."""
    array = to_numpy(x.toarray() if issparse(x) else x, "x")
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise InputError(
            "x must be an array with one example in each row, a DataFrame, a path or a torch "
            f"data set, but got {x!r:.60}."
        )
    if array.dtype == object and all(isinstance(value, Real | np.bool_) for value in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"x must hold numbers, but has type {array.dtype}. For text, categories or dates, "
            "pass a DataFrame."
        )
    if not np.isfinite(array).all():
        refuse(np.isnan(array), "x", "NaN value", "Fill them in, or fit on a DataFrame with gaps.")
        refuse(np.isinf(array), "x", "infinite value", "Only finite numbers can be used.")
    return array


def table_targets(
    source: Any, y: Any, columns: Columns, task: str | None, group: Any, time: Any
) -> tuple[Table, Array, Examples]:
    """Return a table, a mask of its rows that have targets, and those as examples with no `x`."""
    named, group, time = column_names(y, source), _as_name(group, source), _as_name(time, source)
    keys = [key for key in (group, time) if isinstance(key, str)]
    table = read_table(source, columns, expect=[*named, *keys])
    names: tuple[str, ...] | None
    if named:
        names = tuple(find_column(table, name, role="target") for name in named)
        if len(set(names)) < len(names):
            raise InputError(f"A target is named twice in {listing(names)}. Name each once.")
        targets, labelled, readings = _target_columns(table, names, columns, task, is_frame(source))
        if np.ndim(y) == 0:
            targets = targets[:, 0]
    else:
        targets, names = target_array(y, len(table))
        require_same_order(source.index if isinstance(source, pd.DataFrame) else None, y, "x")
        labelled, readings = np.ones(len(table), dtype=bool), []
    groups = _key_column(table, group, "group", columns, labelled)
    times = _key_column(table, time, "time", columns, labelled)
    left_out, notes = len(table) - len(targets), [*map(str, table.notes), *readings]
    found = Examples(np.empty(0), targets, names, groups, times, None, left_out, notes)
    return table, labelled, replace(found, group_column=group if isinstance(group, str) else None)


def _from_table(
    source: Any, y: Any, columns: Columns, task: str | None, group: Any, time: Any
) -> Examples:
    table, labelled, found = table_targets(source, y, columns, task, group, time)
    require_rows(len(found.y), unlabelled=found.unlabelled)
    named, group, time = column_names(y, source), _as_name(group, source), _as_name(time, source)
    schema, values = infer_schema(
        table,
        columns,
        exclude=[*named, *([group] if isinstance(group, str) else [])],
        keep=[time] if isinstance(time, str) else [],
    )
    if not schema.used:
        reasons = "; ".join(f"{c.name!r} was {c.description}" for c in schema.columns[:5])
        raise InputError(
            f"{table.origin.name} has no column to predict from ({reasons or 'it has no others'}). "
            f"Add one, or keep one with {option('numeric', 'NAME', within='Columns')}."
        )
    if not named:
        _require_separate(values, found.y)
    left_out = [column.name for column in schema.columns if _may_name_units(column)]
    ids = {name: read_ids(table, name, columns)[labelled] for name in left_out}
    return replace(found, x=values if labelled.all() else values[labelled], schema=schema, ids=ids)


def _may_name_units(column: Column) -> bool:
    dropped = column.description.endswith("on request") and _UNIT_NAME.search(column.name)
    return bool(column.is_guessed_useless or dropped)


def read_ids(table: Table, name: str, columns: Columns) -> Array:
    return read_column(table, name, columns, kind="category", role="group")[1]


def _as_name(key: Any, source: Any) -> Any:
    """Treat `frame.patient` as "patient"."""
    if not (isinstance(key, pd.Series) and isinstance(source, pd.DataFrame)):
        return key
    return str(key.name) if key.name in source.columns and key.equals(source[key.name]) else key


def column_names(y: Any, source: Any) -> list[str]:
    """Tell the names of target columns from a list of labels, which has one for each row."""
    if isinstance(y, str | int | np.integer):
        return [str(y)]
    if isinstance(y, pd.Index) and len(y) != len(source):
        return list(map(str, y))
    if not (isinstance(y, list | tuple) and y and all(isinstance(name, str) for name in y)):
        return []
    return [] if len(y) == getattr(source, "shape", [None])[0] else list(y)


def _target_columns(
    table: Table, names: Sequence[str], columns: Columns, task: str | None, in_memory: bool
) -> tuple[Array, Array, list[str]]:
    """Return the targets of the rows that have them all, those rows, and how each was read."""
    one_class = len(names) == 1 and task in (None, "classification")
    found, readings = [], []
    for name in names:
        column, values = read_column(
            table, name, columns, kind="number" if task == "regression" else None
        )
        if column.kind in ("date", "time") and task is None:
            raise InputError(
                f"The target {name!r} holds {column.kind}s. Convert it to a number, such as days "
                f"elapsed, or use {option('task', 'classification')}."
            )
        readings.append(f"The target {name!r} is read as: {column.description}.")
        codes = in_memory and task is not None and table.series(name).dtype.kind == "O"
        if one_class and (column.kind != "number" or codes):
            # Labels come back as the user wrote them: "yes", not 1.
            values = read_column(table, name, columns, kind="category")[1]
            if in_memory:
                values = np.where(
                    pd.isna(values), values, table.series(name).to_numpy(dtype=object)
                )
        elif one_class and (task or np.nanmax(np.abs(values), initial=0) >= 2**53):
            values = _exact_classes(values, read_column(table, name, columns, kind="category")[1])
        found.append(values)
    targets = np.stack(found, axis=1)
    labelled = np.asarray(~pd.isna(targets).any(axis=1))
    targets = targets[labelled]
    if targets.dtype.kind == "f" and not (targets % 1).any() and (np.abs(targets) < 2**53).all():
        targets = targets.astype(np.int64)  # A class is called 1, not 1.0.
    return targets, labelled, readings


def _exact_classes(numbers: Array, codes: Array) -> Array:
    """Keep apart the classes that floats would merge: 3.1 and 3.10, or very long whole numbers."""
    filled = ~np.isnan(numbers)
    distinct = {*codes[filled]}
    if len(distinct) > len(numbers) / 2:  # These are amounts.
        return numbers
    if not all(re.fullmatch(r"-?\d+", code) for code in distinct):
        return codes if len(distinct) > len(np.unique(numbers[filled])) else numbers
    if np.abs(numbers[filled]).max(initial=0) < 2**53:
        return numbers
    return np.array([code and int(code) for code in codes], dtype=object)


def target_array(y: Any, rows: int) -> tuple[Array, tuple[str, ...] | None]:
    # Categories stay objects, which marks them as classes even if they are numbers.
    categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    array = y.to_numpy(dtype=object) if categorical else to_numpy(y, "y")
    if array.ndim not in (1, 2) or len(array) != rows or not array.size:
        raise InputError(
            f"x has {count(rows, 'row')}, so y must have shape ({rows},) or ({rows}, targets), "
            f"but it has shape {array.shape}."
        )
    refuse(pd.isna(array), "y", "NaN value", "Fill them in, or leave those examples out.")
    if array.dtype == object and not categorical:
        array = pd.DataFrame(array).infer_objects().to_numpy().reshape(array.shape)
    if array.dtype.kind in "cmM":
        raise InputError(f"y must hold real numbers or labels, but has type {array.dtype}.")
    if array.dtype.kind == "f":
        refuse(np.isinf(array), "y", "infinite value", "Only finite numbers can be used.")
    labels = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    usable = all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels)
    return array, tuple(map(str, labels)) if usable else None


def _require_separate(features: pd.DataFrame, targets: Array) -> None:
    for name, values in features.items():
        if any(np.array_equal(values, target) for target in targets.reshape(len(targets), -1).T):
            raise InputError(
                f"The target is also the column {name!r} of x, so the model would only copy it. "
                "Pass its name as y, or drop it from x."
            )


def _key_column(table: Table, key: Any, role: str, columns: Columns, rows: Array) -> Array | None:
    if not isinstance(key, str):
        values = key_array(key, role, len(table))
        return None if values is None else values[rows]
    name = find_column(table, key, role=role)
    column, values = read_column(table, name, columns, kind="category" if role == "group" else None)
    if role == "time" and column.kind == "category":
        raise InputError(
            f"The time column {name!r} must hold dates or numbers, but holds "
            f"{listing(column.levels, most=3)}. Convert it, or use {option('group', name)}."
        )
    refuse(pd.isna(values[rows]), f"The {role} column {name!r}", "missing value", "Fill them in.")
    return values[rows]


def key_array(key: Any, role: str, rows: int) -> Array | None:
    if key is None:
        return None
    array = to_numpy(key, role)
    if array.shape != (rows,):
        raise InputError(
            f"{role} needs one value for each of {rows} rows, not shape {array.shape}."
        )
    refuse(pd.isna(array), role, "missing value", "Fill them in, or leave those examples out.")
    if role == "time" and isinstance(array[0], str):
        raise InputError("time must hold numbers or dates, not text. Try pandas.to_datetime.")
    return array


def require_rows(rows: int, unlabelled: int = 0, fewest: int = FEWEST_ROWS) -> None:
    if rows < fewest:
        others = f" ({unlabelled:,} more had no target)" if unlabelled else ""
        raise InputError(
            f"An error bar needs at least {fewest} rows to learn from, but got "
            f"{rows}{others}. Add more rows{', or use the default method' * (rows >= FEWEST_ROWS)}."
        )
