"""Read the true values for a model's predictions of rows or whole images."""

from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import to_numpy
from errorbar._errors import InputError, argument, count, option, warn
from errorbar.data.image_files import class_folders
from errorbar.data.labels import as_classes
from errorbar.data.per_row import read_per_row
from errorbar.data.source import Source
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import find_column, read_column, read_labels, require_same_unit, unit_in
from errorbar.data.tables.table import match_column
from errorbar.data.targets import ClassTarget
from errorbar.model.record import Record


def names_columns(source: Source) -> bool:
    """Whether the true values are to be found among a table's own columns."""
    return isinstance(source, TableSource) and (source.y is None or bool(source.target_names))


def target_columns(record: Record, source: TableSource) -> list[str]:
    """Return the columns that hold the truth, in the model's order. By default, as in training."""
    names: Any = source.target_names
    if not names or set(names) == set(record.names or ()):
        names = record.names or ()
    wanted = 1 if isinstance(record.targets, ClassTarget) else record.targets.size
    if len(names) != wanted:
        raise InputError(
            f"This model has {count(wanted, 'target')}. "
            f"Name the column of each, in order, with {option('y', 'NAME', flag='target')}."
        )
    return [find_column(source.table, name, role="target") for name in names]


def truth_in(record: Record, source: Source) -> Any:
    """Those from columns have shape `(example, target)`, and NaN or None where one is missing."""
    if isinstance(source, TableSource):
        source.refuse_totals()
    if isinstance(source, TableSource) and names_columns(source):
        table, names, options = source.table, target_columns(record, source), source.needs.columns
        if record.classes:
            return read_labels(table, names[0], record.classes, options)[:, None]
        for name, unit in zip(names, record.target_units, strict=False):
            shown = unit_in(table, name, options)
            require_same_unit({"The target of training": unit, repr(name): shown})
        each = (read_column(table, name, options, kind="number", role="target") for name in names)
        return np.stack([values for _, values in each], axis=1)
    if source.y is not None:
        return to_numpy(source.y, "y") if isinstance(source.y, list) else source.y
    if not (isinstance(source, FileSource) and source.folder):
        raise InputError("This needs the true values: pass y.")
    return np.array(class_folders(source.folder)[1], dtype=object)


def per_row_in(record: Record, source: Source, rows: int, **given: Any) -> dict[str, Any]:
    """Read weights, errors and censoring for the `rows` that have true values.

    The last two are looked for in the columns that gave them in training.
    """
    table = source.table if isinstance(source, TableSource) else None
    for role, column in record.inexact.items():
        if given.get(role) is None and column and table and match_column(table, column):
            given[role] = column
        elif given.get(role) is None:
            warn(
                f"The model was fitted with {argument(role)}, but these targets count as exact. "
                f"If they are not, use model.evaluate(x, y, {role}=...)."
            )
    given = {role: values for role, values in given.items() if values is not None}
    labelled = np.ones(rows, bool)
    if given and names_columns(source):
        labelled = ~pd.isna(truth_in(record, source)).any(axis=1)
    return {role: read_per_row(source, role, values, labelled) for role, values in given.items()}


def require_exact(record: Record, source: Source, rows: int) -> None:
    for role, values in per_row_in(record, source, rows).items():
        if values.any():
            raise InputError(
                f"This needs exact targets, but the column of {argument(role)} says that "
                f"{np.count_nonzero(values):,} are not. To calibrate on them, fit with "
                f"{argument('held_out')}. That scores them too, as does model.evaluate."
            )


def in_own_classes(record: Record, y: Any, source: Source) -> Any:
    """Spell labels as the model does. Other true values stay as they are."""
    if not record.classes or (given := to_numpy(y, "y")).shape[1:] not in ((), (1,)):
        return y
    labels = as_classes(given, record.classes, record.label_names, source.label_names)
    return pd.Series(labels.ravel(), dtype=object).infer_objects().to_numpy().reshape(given.shape)
