"""Predictions for the rows of a table, beside its true values and its other columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, as_list, check_level
from errorbar._errors import InputError, argument, count
from errorbar._keywords import explains_keywords
from errorbar.calibrators.calibrator import Calibrator
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import (
    Columns,
    Table,
    find_column,
    infer_schema,
    require_same_unit,
    unit_in,
)
from errorbar.files.input_table import open_table
from errorbar.files.prediction_columns import PredictionColumns, matching
from errorbar.files.saved_columns import SavedColumns, filled_column, read_truth
from errorbar.prediction import Categorical, Prediction, annotate

if TYPE_CHECKING:
    from errorbar.model import Model
    from errorbar.model.predictor import Predictor

Names: TypeAlias = str | Sequence[str] | None


@final
@dataclass(frozen=True, eq=False, repr=False)
class PredictionTable:
    """What `read_predictions` found in a table.

    Attributes:
        p: The prediction for each row that was kept.
        y: The true values of those rows, or None if no target was named.
        rows: A mask of the table's rows of data, which marks those that were kept.
        notes: What was guessed from the names of the columns, and how many rows were left out.
    """

    p: Prediction
    y: Any
    rows: Array
    notes: tuple[str, ...]
    _table: Table
    _options: Columns
    _unlabelled: int
    # The columns of the truth, and then those of the prediction.
    _used: list[str]
    _settled: PredictionColumns | None

    def column(self, name: str) -> Array:
        """Return the labels in another column, for use as `groups` or `units`."""
        return self._filled(name, "requested")

    def features(self, names: Names = None) -> pd.DataFrame:
        """Return some other columns, or else all that can be read, for use as `features`."""
        table, found = self._table, {}
        named = matching(table, as_list(names), "feature", but=self._used)
        for name in named or [name for name in table.names if name not in self._used]:
            others = [other for other in table.names if other != name]
            try:
                schema, values = infer_schema(
                    table, self._options, exclude=others, keep=[name] * bool(named)
                )
            except InputError:
                if named:
                    raise
                continue
            for column in schema.used:
                dates = column.kind == "date"
                found[name] = (
                    pd.to_datetime(values[name], unit="D").dt.round("s") if dates else values[name]
                )
        frame = pd.DataFrame(found, index=pd.RangeIndex(len(table)))[self.rows]
        return frame if self.p._index is None else frame.set_axis(self.p._index)

    def _filled(self, name: str | None, role: str) -> Any:
        if name is None:
            return None
        return filled_column(self._table, name, role, self._options, self.rows)

    def _cells(self, name: str) -> Array:
        return self._table.series(find_column(self._table, name, role="name")).to_numpy()[self.rows]

    def __repr__(self) -> str:
        return f"<PredictionTable of {self._table.origin.name}: {self.p!r}>"


@explains_keywords()
def read_predictions(
    source: PredictionColumns | Calibrator,
    data: Any,
    *,
    target: str | None = None,
    level: float = 0.9,
    columns: Columns | None = None,
) -> PredictionTable:
    """Read another model's predictions from the columns of a table. It needs no torch.

    ```python
    ensemble = eb.files.PredictionColumns(members="fc.*")
    past = eb.files.read_predictions(ensemble, "past.csv", target="y")
    print(eb.evaluate(past.p, past.y, groups=past.column("site")))
    ```

    Args:
        source: The columns. Or a calibrator from `eb.files.calibrate` or `errorbar calibrate`,
            which remembers them and is applied to what they hold.
        data: A table in any form that `fit` takes. The prediction keeps its index.
        target: The column of true values. Rows that have none are left out.
        level: That of an interval which is given by `lower` and `upper` alone.
        columns: How to read the file, where it is ambiguous.
    """
    options, level = columns or Columns(), check_level(level)
    if isinstance(source, Calibrator):
        saved = SavedColumns.of(source)
        options, expected = saved.options(options), saved.forecast.names
    elif isinstance(source, PredictionColumns):
        expected = as_list(target) or [name for name in source.names if name.isidentifier()]
    else:
        raise InputError(
            f"source must be eb.files.PredictionColumns or a calibrator, but got {source!r:.60}. "
            "Open a saved calibrator with eb.Calibrator.load. A model has predict."
        )
    table = (opened := open_table(data, options, expected)).table
    if target is not None:
        opened.refuse_totals()
    targets = [find_column(table, name, role="target") for name in as_list(target)]
    if isinstance(source, Calibrator):
        settled, rows = saved.forecast, np.ones(len(table), dtype=bool)
        p = saved.calibrated(source, table, options)
    else:
        settled = source.settle(table, next(iter(targets), None), level)
        p, rows = settled.read(table, options, drop=bool(targets))
    p = annotate(p, index=None if opened.index is None else opened.index[rows])
    if not targets:
        notes = (*settled.describe(), *table.skipped)
        return PredictionTable(p, None, rows, notes, table, options, 0, settled.names, settled)
    if not isinstance(p, Categorical):
        require_same_unit(
            {repr(n): unit_in(table, n, options) for n in (settled.names[0], *targets)}
        )
    y = read_truth(table, targets[0], p, options)[:, None]
    return _labelled(annotate(p, names=targets), y, rows, table, options, targets, settled)


def read_labelled(
    source: "Model | PredictionColumns",
    data: Any,
    target: Names,
    level: float,
    columns: Columns | None,
) -> PredictionTable:
    """Read the rows that have true values, and their predictions or those of a model."""
    names = as_list(target)
    if isinstance(source, PredictionColumns):
        if len(names) != 1:
            raise InputError(f"Name the one column of true values with {argument('target')}.")
        return read_predictions(source, data, target=names[0], level=level, columns=columns)

    from errorbar.files.model_data import predictor_in
    from errorbar.model.predicting.tables import predict_labelled

    predictor = predictor_in(source)
    opened = predictor.open(data, names[0] if len(names) == 1 else names or None, columns)
    if names and not isinstance(opened, TableSource):
        raise InputError(
            f"{argument('target')} names a column, but {data} is not a table. Leave it out."
        )
    (table, targets, p, y), options = predict_labelled(predictor, opened), opened.needs.columns
    return _labelled(p, y, np.ones(len(p), dtype=bool), table, options, targets, None)


def _labelled(
    p: Prediction,
    y: Array,
    predicted: Array,
    table: Table,
    options: Columns,
    targets: list[str],
    settled: PredictionColumns | None,
) -> PredictionTable:
    """Keep the rows that have both. `y` is for every row, and `p` for those marked `predicted`."""
    labelled = np.asarray(~pd.isna(y).any(axis=1))
    if not (rows := labelled & predicted).any():
        raise InputError(f"No row of {table.origin.name} has both a target and a prediction.")
    p, unlabelled = p[labelled[predicted]], int((~labelled).sum())
    reasons = ((unlabelled, "target"), (int((labelled & ~predicted).sum()), "prediction"))
    notes = (settled.describe() if settled else []) + table.skipped
    notes += [f"Left out {count(n, 'row')} with no {what}." for n, what in reasons if n]
    y, used = y[rows].reshape(p.shape), targets + (settled.names if settled else [])
    return PredictionTable(p, y, rows, tuple(notes), table, options, unlabelled, used, settled)


def open_model(source: Any, masks: Any, ignore: Any, **for_rows: Any) -> "Predictor | None":
    """Return what a model predicts with, or None for columns. Refuse what does not suit it."""
    predictor = None
    if not isinstance(source, PredictionColumns):
        from errorbar.files.model_data import predictor_in

        predictor = predictor_in(source, " or eb.files.PredictionColumns")
    if not (predictor and predictor.record.dense):
        if (masks is not None and not (predictor and predictor.record.field)) or ignore is not None:
            raise InputError(
                f"{argument('masks')} and {argument('ignore')} need a model of pixels, and then "
                "its images."
            )
    elif given := [name for name, value in for_rows.items() if value is not None]:
        raise InputError(f"This is a model of pixels. Leave out {argument(given[0])}.")
    return predictor
