"""Predict one value or a few for each example: a row of a table or an array, or a whole image."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader

from errorbar._arrays import Array, row_blocks
from errorbar._errors import InputError, count, warn
from errorbar._files import StrPath
from errorbar.data.batches import batches_of, collect, is_batched, split_batch
from errorbar.data.examples import column_names, input_array, is_table, read_ids
from errorbar.data.images.inputs import ImageInputs
from errorbar.data.tables import (
    Columns,
    Table,
    find_column,
    frame_of_rows,
    read_table,
    stream_table,
    warn_of_skipped_rows,
)
from errorbar.data.tables.table import match_column
from errorbar.model.predicting import imaging
from errorbar.model.predicting.encoded import examples_at_once, predict_block
from errorbar.model.predicting.shifts import nested_units, unit_hashes
from errorbar.model.predicting.truth import read_truth, target_names
from errorbar.prediction import Prediction, annotate, concatenate
from errorbar.prediction.random_effects import random_effects

if TYPE_CHECKING:
    from errorbar.model.model import Model

_NUMBERS_AT_ONCE = 2**20
_STREAMS = (DataLoader, Iterator)


def reading_options(model: "Model", columns: Columns | None) -> Columns:
    """Add the options for a new table to those that the model remembers."""
    kept = model._record.columns
    if columns is None:
        return kept
    if columns.drop or columns.categorical or columns.numeric:
        raise InputError("drop, categorical and numeric are fixed by fit. Leave them out here.")
    changes = columns.model_dump(exclude_defaults=True)
    return kept.model_copy(update=changes | {"missing": kept.missing + columns.missing})


def hints(model: "Model") -> dict[str, Any]:
    """Return what helps to find the header and the totals in a file."""
    used = [column for column in model._record.table_columns if column.kind != "ignored"]
    levels = [level for column in used for level in column.levels]
    levels += map(str, getattr(model._record.targets, "classes", ()))
    return {"expect": [column.name for column in used], "levels": levels}


def predict_file(
    model: "Model", path: StrPath, columns: Columns | None
) -> Iterator[tuple[Table, Prediction]]:
    """Yield each chunk of a file with its prediction."""
    if model._record.example == "image" and imaging.names_images(path):
        yield predict_images(model, path, labelled=False)[:2]
        return
    for table in stream_table(path, reading_options(model, columns), **hints(model)):
        yield table, predict_rows(model, table, columns)
    warn_of_skipped_rows(table)


def predict_labelled(
    model: "Model", source: Any, names: Sequence[str] | None, columns: Columns | None
) -> tuple[Table, Columns, list[str], Prediction, Array]:
    """Return a table, how to read it, its target columns, and its predictions and truth."""
    if model._record.example == "image" and imaging.names_images(source):
        table, p, truth = predict_images(model, source, labelled=True)
        return table, Columns(), ["image"], p, truth.reshape(len(p), -1)
    options, names = reading_options(model, columns), target_names(model._record, names)
    table = read_table(source, options, **hints(model))
    found = [find_column(table, name, role="target") for name in names]
    truth = read_truth(model._record, table, found, options)
    return table, options, found, predict_rows(model, table, columns), truth


def groups_of(table: Any, column: str | None, options: Columns) -> Array | None:
    if column is None:
        return None
    if not isinstance(column, str) or not isinstance(table, Table):
        raise InputError(
            "A model finds its groups in a table, by the name of their column. For arrays, use "
            "eb.calibrate on its predictions."
        )
    return read_ids(table, column, options)


def units_in(model: "Model", x: Any, columns: Columns | None) -> Array | None:
    """Read the group column of fitting, if `x` has it. Rows that lack a value form one unit."""
    name, options = model._record.group, reading_options(model, columns)
    if name is None:
        return None
    if is_table(x) and not imaging.names_images(x):
        x = read_table(x, options)
    if not isinstance(x, Table) or match_column(x, name) is None:
        return None
    units = read_ids(x, name, options)
    return np.where(pd.isna(units), "", units)


def predict_rows(model: "Model", x: Any, columns: Columns | None) -> Prediction:
    options, inputs = reading_options(model, columns), model._record.inputs
    index = x.index if isinstance(x, pd.DataFrame | pd.Series) else None
    images = isinstance(inputs, ImageInputs)
    if is_table(x) and not (images and imaging.names_images(x)):
        x = read_table(x, options)
    if isinstance(inputs, ImageInputs):
        pictures = imaging.pictures_of(model, x, None, options, labelled=False)
        p = concatenate(p for _, p in imaging.whole_images(model, pictures))
    else:
        values = inputs.read(x if isinstance(x, Table) else input_array(x), options)
        p = predict_values(model, values, _ids_in(model, x, options))
    p = annotate(_calibrated(model, p, x, options), index=index)
    return p if model._record.group is None else _of_groups(model, p, units_in(model, x, columns))


def _of_groups(model: "Model", p: Prediction, units: Array | None) -> Prediction:
    if correlations := model._record.group_correlations:
        blocks = np.full(len(p), np.nan) if units is None else unit_hashes([units])
        own = random_effects(nested_units(blocks), correlations)
        p = p._with(_effects=own if p._effects is None else np.hstack([own, p._effects]))
    return p._with(_units=units)


def _ids_in(model: "Model", x: Any, options: Columns) -> dict[str, Array]:
    """Read the columns that tell units apart, but that the network does not see."""
    unseen = {column.name for column in model._record.table_columns if column.kind == "ignored"}
    wanted = {name for shift in model._record.shifts for name in shift.columns} & unseen
    return {name: read_ids(x, name, options) for name in wanted if match_column(x, name)}


def predict_values(
    model: "Model", values: pd.DataFrame | Array, ids: Mapping[str, Array] | None = None
) -> Prediction:
    """Predict rows that have been read already, before any calibration."""

    def predict(rows: slice) -> Prediction:
        return predict_block(model, values[rows], {k: v[rows] for k, v in (ids or {}).items()})

    blocks = row_blocks(len(values), cells=examples_at_once(model, _NUMBERS_AT_ONCE))
    return concatenate(map(predict, blocks))


def _calibrated(
    model: "Model", p: Prediction, x: Any, options: Columns | None = None
) -> Prediction:
    for calibrator, column in model._calibrators:
        p = calibrator(p, groups=groups_of(x, column, options or Columns()))
    return p


def row_batches(model: "Model", x: Any, columns: Columns | None) -> Iterator[Prediction]:
    """Yield a prediction for each batch of a loader, each chunk of a file, or some images."""
    images = isinstance(model._record.inputs, ImageInputs)
    x = frame_of_rows(x) if model._record.table_columns else x
    if images and (imaging.names_images(x) or not (is_table(x) or isinstance(x, _STREAMS))):
        pictures = imaging.pictures_of(model, x, None, Columns(), labelled=False)
        yield from (_calibrated(model, p, x) for _, p in imaging.whole_images(model, pictures))
    elif is_table(x) and not isinstance(x, pd.DataFrame):
        yield from (p for _, p in predict_file(model, x, columns))
    elif is_batched(x):
        yield from (predict_rows(model, split_batch(b)[0], columns) for b in batches_of(x))
    else:
        yield predict_rows(model, x, columns)


def predict_images(model: "Model", x: Any, *, labelled: bool) -> tuple[Table, Prediction, Any]:
    """Return a table of the images' names, their prediction, and the targets that they bring."""
    pictures = imaging.pictures_of(model, x, None, Columns(), labelled=labelled)
    chunks, parts = zip(*imaging.whole_images(model, pictures), strict=True)
    found = [picture for chunk in chunks for picture in chunk]
    table = read_table(pd.DataFrame({"image": [picture.name for picture in found]}), Columns())
    truth = imaging.labels_of(model, [picture.label for picture in found]) if labelled else None
    return table, _calibrated(model, concatenate(parts), x), truth


def with_truth(
    model: "Model", x: Any, y: Any, columns: Columns | None, groups: str | None
) -> tuple[Prediction, Any, Array | None]:
    """Return the predictions, true values and groups of the examples that have true values."""
    options, images = reading_options(model, columns), isinstance(model._record.inputs, ImageInputs)
    if images and y is None and (imaging.names_images(x) or not is_table(x)):
        _, p, truth = predict_images(model, x, labelled=True)
        return p, truth, groups_of(x, groups, options)
    if is_batched(x) and y is None:
        x, y = collect(x)
    tabular = is_table(x) and not (images and imaging.names_images(x))
    names = column_names(y, x) if tabular else []
    if tabular and (names or y is None):
        x, _, _, p, y = predict_labelled(model, x, names, columns)
        rows = ~pd.isna(y).any(axis=1)
        if not rows.all():
            warn(f"Left out {count(int((~rows).sum()), 'row')} with no target.")
        found = groups_of(x, groups, options)
        return p[rows], y[rows].reshape(-1, *p.shape[1:]), None if found is None else found[rows]
    if y is None:
        raise InputError("This needs the true values: pass y.")
    p = model.predict(x, columns=columns)
    x = read_table(x, options) if groups is not None and tabular else x
    return p, y, groups_of(x, groups, options)
