"""Read the true values for a model's predictions of rows or whole images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count, option
from errorbar.data.image_files import class_folders
from errorbar.data.source import Source
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import find_column, read_column, read_labels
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
        each = (read_column(table, name, options, kind="number", role="target") for name in names)
        return np.stack([values for _, values in each], axis=1)
    if source.y is not None:
        return to_numpy(source.y, "y") if isinstance(source.y, list) else source.y
    if not (isinstance(source, FileSource) and source.folder):
        raise InputError("This needs the true values: pass y.")
    return folder_labels(record, class_folders(source.folder)[1])


def folder_labels(record: Record, names: Iterable[str]) -> Array:
    """Return the classes that some names stand for. Unknown ones stay as they are."""
    known: dict[str, Any] = {str(label): label for label in record.classes}
    if {*(names := list(names))} <= {*record.label_names}:
        known = {name: number for number, name in enumerate(record.label_names)}
    return pd.Series([known.get(name, name) for name in names]).to_numpy()


def as_classes(record: Record, y: Any, names: Sequence[str]) -> Any:
    """Translate whole numbers into the model's classes, where it is plain what they stand for.

    torchvision numbers its folders in the order 0, 1, 10, 2, so a number need not be its name.

    Args:
        names: What the data call the numbers, if they do.
    """
    texts = [label for label in record.classes if isinstance(label, str)]
    if not (known := {*record.label_names, *texts}) or y is None:
        return y
    if (given := to_numpy(y, "y")).dtype.kind not in "iu":
        return y
    numbers, inverse = np.unique(given, return_inverse=True)
    if names and all(0 <= number < len(names) for number in numbers):
        called = [names[number] for number in numbers]
    else:
        called, ranks = [*map(str, numbers)], sorted(texts)
        counted = all(0 <= number < len(ranks) for number in numbers)
        if not texts or (counted and called != [ranks[number] for number in numbers]):
            return y
    return folder_labels(record, called)[inverse].reshape(given.shape) if {*called} <= known else y
