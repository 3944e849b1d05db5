"""Read the true values for a model's predictions from a table."""

from collections.abc import Sequence

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError, count, option
from errorbar.data.tables import Columns, Table, read_column, read_labels
from errorbar.data.targets import ClassTarget
from errorbar.model.record import Record


def target_names(record: Record, names: Sequence[str] | None) -> Sequence[str]:
    """Return the columns that hold the truth, in the model's order. By default, as in training."""
    if not names or set(names) == set(record.names or ()):
        names = record.names or ()
    wanted = 1 if isinstance(record.targets, ClassTarget) else record.targets.size
    if len(names) != wanted:
        raise InputError(
            f"This model has {count(wanted, 'target')}. "
            f"Name the column of each, in order, with {option('target', 'NAME')}."
        )
    return names


def read_truth(record: Record, table: Table, names: Sequence[str], options: Columns) -> Array:
    """Return shape `(example, target)`, with NaN or None where a value is missing."""
    if isinstance(record.targets, ClassTarget):
        return read_labels(table, names[0], record.targets.classes, options)[:, None]
    return np.stack(
        [read_column(table, n, options, kind="number", role="target")[1] for n in names], axis=1
    )
