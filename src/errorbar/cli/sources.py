"""Where a command's predictions come from: a saved model, or the columns of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing
from errorbar.calibrators.calibrator import Calibrator
from errorbar.cli.common import Reading, split_names
from errorbar.cli.forecasts import NO_FORECAST, Forecast, matching
from errorbar.data.tables import (
    Columns,
    Table,
    find_column,
    infer_schema,
    read_column,
    read_labels,
    read_table,
    stream_table,
    warn_of_skipped_rows,
)
from errorbar.prediction import Categorical, Prediction, annotate

if TYPE_CHECKING:
    from errorbar.model import Model


@final
@dataclass(frozen=True)
class Labelled:
    """Predictions for the rows of a table that have true values.

    Attributes:
        rows: A mask of those rows.
        used: The columns that hold the truth or the prediction.
        source: The model, or the flags that read the prediction.
    """

    table: Table
    options: Columns
    rows: Array
    p: Prediction
    y: Array
    unlabelled: int
    used: list[str]
    source: "Model | Forecast"

    @property
    def noun(self) -> str:
        """What one example is called."""
        return "row" if isinstance(self.source, Forecast) else self.source._record.example

    @property
    def notes(self) -> list[str]:
        notes = self.source.describe() if isinstance(self.source, Forecast) else []
        skipped = int((~self.rows).sum()) - self.unlabelled
        reasons = ((self.unlabelled, "target"), (skipped, "prediction"))
        return notes + [f"Left out {count(n, 'row')} with no {what}." for n, what in reasons if n]

    def column(self, name: str | None, role: str) -> Array | None:
        return (
            None if name is None else filled_column(self.table, name, role, self.options, self.rows)
        )

    def features(self, patterns: Sequence[str] | None) -> pd.DataFrame:
        """Read the named columns, or else all the others that can be read, for a search."""
        names = matching(self.table, patterns or (), "feature", but=self.used)
        found = {}
        for name in names or [name for name in self.table.names if name not in self.used]:
            others = [other for other in self.table.names if other != name]
            try:
                schema, values = infer_schema(
                    self.table, self.options, exclude=others, keep=[name] * bool(names)
                )
            except InputError:
                if names:
                    raise
                continue
            for column in schema.used:
                dates = column.kind == "date"
                found[name] = (
                    pd.to_datetime(values[name], unit="D").dt.round("s") if dates else values[name]
                )
        return pd.DataFrame(found, index=pd.RangeIndex(len(self.table)))[self.rows]


def read_labelled(
    first: Path,
    second: Path | None,
    target: list[str] | None,
    forecast: Forecast,
    reading: Reading,
    *,
    level: float,
    device: str,
) -> Labelled:
    """Read a table of predictions, or a model and a table."""
    source: Model | Forecast
    if second is None:
        forecast.check()
        if len(target or ()) != 1:
            raise InputError("Name the one column of true values with --target.")
        options, wanted = reading.columns(), (target or [])[0]
        table = read_table(first, options, expect=[wanted])
        names = [find_column(table, wanted, role="target")]
        source = forecast.settle(table, names[0], level)
        p, rows = source.read(table, options, drop=True)
        p, y = annotate(p, names=names), _truth(table, names[0], p, options)[:, None]
        used = [*names, *source.names]
    else:
        if forecast != NO_FORECAST:
            raise InputError("A model makes its own predictions. Leave out the model or the flags.")
        from errorbar.model import load
        from errorbar.model.predicting.imaging import names_images
        from errorbar.model.predicting.rows import predict_labelled

        if target and names_images(second):
            raise InputError(f"--target names a column, but {second} is not a table. Leave it out.")
        source, given = load(first, device=device), split_names(target or [], second, reading)
        table, options, used, p, y = predict_labelled(source, second, given, reading.columns())
        rows = np.ones(len(p), dtype=bool)
    labelled = np.asarray(~pd.isna(y).any(axis=1))
    if not (labelled & rows).any():
        raise InputError(f"No row of {table.origin.name} has both a target and a prediction.")
    p, rows = p[labelled[rows]], labelled & rows
    return Labelled(
        table, options, rows, p, y[rows].reshape(p.shape), int((~labelled).sum()), used, source
    )


def _truth(table: Table, name: str, p: Prediction, options: Columns) -> Array:
    if not isinstance(p, Categorical):
        return read_column(table, name, options, kind="number", role="target")[1]
    classes = p.classes.tolist()
    if classes == [0, 1] and read_column(table, name, options, role="target")[0].kind == "boolean":
        return read_column(table, name, options, kind="number")[1]
    labels = read_labels(table, name, classes, options)
    if unknown := [
        label for label in pd.unique(labels) if label is not None and label not in classes
    ]:
        raise InputError(
            f"The target has the labels {listing(unknown)}, but the predictions are for "
            f"{listing(classes)}. Name the classes, in order, with --classes."
        )
    return labels


def filled_column(table: Table, name: str, role: str, options: Columns, rows: Array) -> Array:
    kind: Any = "number" if role in ("weight", "feature") else "category"
    values = read_column(table, name, options, kind=kind, role=role)[1]
    if (gaps := pd.isna(values) & rows).any():
        raise InputError(
            f"The {role} {name!r} is missing on {table.where(int(gaps.argmax()))}. Fill it in."
        )
    return values[rows]


@final
@dataclass(frozen=True)
class Extras:
    """The columns that a calibrator needs besides the prediction."""

    target: str
    groups: str | None
    weights: str | None
    features: list[str]

    def read(self, table: Table, options: Columns, rows: Array) -> dict[str, Any]:
        found: dict[str, Any] = {
            f"{role}s": filled_column(table, name, role, options, rows)
            for role, name in (("group", self.groups), ("weight", self.weights))
            if name is not None
        }
        if self.features:
            values = {
                name: filled_column(table, name, "feature", options, rows) for name in self.features
            }
            found["features"] = pd.DataFrame(values)
        return found


def remembering(
    calibrator: Calibrator, forecast: Forecast, extras: Extras, options: Columns
) -> Calibrator:
    """Store in the calibrator how to read later tables."""
    source = {
        "forecast": asdict(forecast),
        "extras": asdict(extras),
        "missing": list(options.missing),
    }
    return replace(calibrator, _facts=calibrator._facts.model_copy(update={"source": source}))


def calibrate_file(
    calibrator: Calibrator, path: Path, options: Columns
) -> Iterator[tuple[Table, Prediction]]:
    """Yield each chunk of a table of predictions, with its calibrated prediction."""
    source = calibrator._facts.source
    if source is None:
        raise InputError("This calibrator was made in Python and knows no columns. Apply it there.")
    forecast, extras = Forecast(**source["forecast"]), Extras(**source["extras"])
    options = options.model_copy(update={"missing": (*options.missing, *source["missing"])})
    adapts = "y" in calibrator.method.needs
    tables = (
        [read_table(path, options, expect=forecast.names)]
        if adapts
        else stream_table(path, options, expect=forecast.names)
    )
    for table in tables:
        p, rows = forecast.read(table, options, drop=False)
        outcomes: Any = {"y": _truth(table, extras.target, p, options)} if adapts else {}
        yield table, calibrator(p, **extras.read(table, options, rows), **outcomes)
    warn_of_skipped_rows(table)
