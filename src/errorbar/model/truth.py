"""Read the true values for a model's predictions from a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, option
from errorbar._files import StrPath
from errorbar.data.tables import Column, Columns, Table, find_column, read_column, reread_column
from errorbar.data.targets import ClassTarget, Targets
from errorbar.model.model import Model, predict_file, reading_options, record_of
from errorbar.prediction import Prediction, concatenate


def predict_labelled(
    model: Model, path: StrPath, names: Sequence[str] | None, columns: Columns
) -> tuple[Prediction, Array, int]:
    """Return predictions and targets for the rows that have targets, and how many did not."""
    record, options = record_of(model), reading_options(model, columns)
    targets, names = record.targets, names or record.names or ()
    if record.names and set(names) == set(record.names):
        names = record.names
    wanted = 1 if isinstance(targets, ClassTarget) else targets.size
    if len(names) != wanted:
        raise InputError(
            f"This model has {count(wanted, 'target')}. "
            f"Name the column of each, in order, with {option('target', 'NAME')}."
        )
    predictions, values = [], []
    for table, prediction in predict_file(model, path, columns):
        predictions.append(prediction)
        values.append(np.stack([_read(table, name, targets, options) for name in names], axis=1))
    y = np.concatenate(values)
    labelled = ~pd.isna(y).any(axis=1)
    if not labelled.any():
        raise InputError(f"No row of {path} has a target, so there is nothing to score.")
    p = concatenate(predictions)[labelled]
    return p, y[labelled].reshape(p.shape), int((~labelled).sum())


def _read(table: Table, name: str, targets: Targets, options: Columns) -> Array:
    name = find_column(table, name, role="target")
    if not isinstance(targets, ClassTarget):
        return read_column(table, name, options, kind="number")[1]
    classes = {str(label): label for label in targets.classes}
    levels = reread_column(
        table, Column(name=name, kind="category", levels=tuple(classes)), options
    )
    return np.array([classes.get(level, level) for level in levels], dtype=object)
