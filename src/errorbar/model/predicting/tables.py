"""Predictions beside the table that they belong to, for results that are written as tables."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.data.source import Source
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.opening import collected
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns, Table, read_table
from errorbar.model.predicting.rows import predict_rows
from errorbar.model.predicting.truth import (
    in_own_classes,
    names_columns,
    require_exact,
    target_columns,
    truth_in,
)
from errorbar.model.predictor import Predictor
from errorbar.prediction import Prediction, annotate


def predict_tables(
    predictor: Predictor, parts: Iterable[Source]
) -> Iterator[tuple[Table, Prediction]]:
    """Yield each part of a table with its prediction. Other examples get one of their names."""
    done = 0
    for part in parts:
        p = predict_rows(predictor, part)
        numbers = range(done, done := done + len(p))
        if predictor.record.tokens:
            yield _by_word(predictor, part, p, numbers)
        else:
            yield _table_of(predictor, part, numbers), p


def _by_word(
    predictor: Predictor, source: Source, p: Prediction, numbers: range
) -> tuple[Table, Prediction]:
    """Give each token or word a row, with the number of its text."""
    inputs: Any = predictor.record.inputs
    sizes = inputs.sites(inputs.read(source))
    texts, places = np.nonzero(np.arange(p.shape[1]) < sizes[:, None])
    place = "node" if predictor.record.mesh else "place"
    frame = pd.DataFrame({predictor.record.example: texts + numbers.start, place: places})
    if isinstance(source, TableSource):
        cells = source.cells(source.text_column(inputs.column))
        frame["word"] = [word for cell in cells for word in cell.split()]
    words = p._map(lambda array: array[texts, places])._with(_stated_sites=None)
    return read_table(frame, Columns()), annotate(words, flags=p.flags[texts])


def predict_labelled(
    predictor: Predictor, source: Source
) -> tuple[Table, list[str], Prediction, Array]:
    """Return that table, its columns that are no features, the prediction and the true values."""
    source, record = collected(source), predictor.record
    if record.tokens:
        raise InputError("A model of tokens or meshes is calibrated in Python, by model.calibrate.")
    y = in_own_classes(record, truth_in(record, source), source)
    require_exact(record, source, len(y))
    p = predict_rows(predictor, source)
    table, y = _table_of(predictor, source, range(len(p))), np.asarray(y).reshape(len(p), -1)
    if not isinstance(source, TableSource):
        return table, list(table.names), p, y
    return table, target_columns(record, source) if names_columns(source) else [], p, y


def _table_of(predictor: Predictor, source: Source, numbers: range) -> Table:
    if isinstance(source, TableSource):
        return source.table
    noun, files = predictor.record.example, source.paths if isinstance(source, FileSource) else ()
    names = [*map(str, files)] or [f"{noun} {number}" for number in numbers]
    return read_table(pd.DataFrame({noun: names}), Columns())
