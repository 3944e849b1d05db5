"""A fitted model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from errorbar._arrays import Array, Floats
from errorbar._container import write_file
from errorbar._errors import InputError, count, warn
from errorbar._files import StrPath
from errorbar.data.batches import batches_of, in_order, is_batched, split_batch
from errorbar.data.examples import input_array, is_table
from errorbar.data.inputs import RawInputs
from errorbar.data.tables import Columns, SkippedRows, Table, read_table, stream_table
from errorbar.methods.base import Posterior
from errorbar.metrics import Scores
from errorbar.model.extrapolation import widen
from errorbar.model.record import Record
from errorbar.prediction import Prediction, annotate, concatenate
from errorbar.training.devices import seeded

_NUMBERS_AT_ONCE = 2**20


@final
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Preprocessing, networks and calibration together. Get one from `fit` or `load`.

    Print it to see how the data were read, and its scores on held-out rows.
    """

    _record: Record
    _posterior: Posterior
    _importance: Floats | None

    @property
    def task(self) -> str:
        """One of "regression", "classification" and "multilabel"."""
        return self._record.targets.task

    @property
    def held_out(self) -> Scores | None:
        """Scores on the training rows, each predicted by members that did not train on it.

        None unless the method cross-validates, as the default does.
        """
        return self._record.held_out_scores

    def predict(self, x: Any, *, columns: Columns | None = None) -> Prediction:
        """Return the predictive distribution of each example, in the order given.

        Args:
            x: In the form used for training: an array or tensor, a DataFrame or the path of a
                table, or a torch data set or loader. Columns of a table are matched by name.
            columns: How to read this file, where it leaves doubt.
        """
        return concatenate(self.predict_batches(in_order(x), columns=columns))

    def predict_batches(self, x: Any, *, columns: Columns | None = None) -> Iterator[Prediction]:
        """Yield a prediction for each batch of a loader or iterator, or each chunk of a file.

        Only one batch is in memory at a time.
        """
        if is_table(x) and not isinstance(x, pd.DataFrame):
            for _, prediction in predict_file(self, x, columns):
                yield prediction
        elif is_batched(x):
            for batch in batches_of(x):
                yield _predict(self, split_batch(batch)[0], columns)
        else:
            yield _predict(self, x, columns)

    def save(self, path: StrPath) -> None:
        """Write one file. If writing is interrupted, an older file at `path` stays whole."""
        tensors = {f"posterior.{k}": v for k, v in self._posterior.state().items()}
        tensors["probe.x"] = x = _probe_input(self._record)
        tensors["probe.output"] = probe_output(self._posterior, x)
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
        if self._importance is not None:
            arrays["importance"] = self._importance
        record = self._record.model_dump(mode="json")
        write_file(path, {"record": record, "posterior": self._posterior.facts()}, arrays)

    def __repr__(self) -> str:
        return f"<Model. {self._record.headline()}>"

    def __str__(self) -> str:
        return self._record.describe()


def record_of(model: Model) -> Record:
    """Give the layers above access to what is not public."""
    return model._record


def reading_options(model: Model, columns: Columns | None) -> Columns:
    """Add the options for a new table to those that the model remembers."""
    kept = model._record.columns
    if columns is None:
        return kept
    if columns.drop or columns.categorical or columns.numeric:
        raise InputError("drop, categorical and numeric are fixed by fit. Leave them out here.")
    changes = columns.model_dump(exclude_defaults=True)
    return kept.model_copy(update=changes | {"missing": kept.missing + columns.missing})


def predict_file(
    model: Model, path: StrPath, columns: Columns | None
) -> Iterator[tuple[Table, Prediction]]:
    """Yield each chunk of a file with its prediction."""
    used = [column for column in model._record.table_columns if column.kind != "ignored"]
    levels = [level for column in used for level in column.levels]
    levels += map(str, getattr(model._record.targets, "classes", ()))
    options = reading_options(model, columns)
    for table in stream_table(path, options, expect=[c.name for c in used], levels=levels):
        yield table, _predict(model, table, columns)
    if skipped := [note for note in table.notes if isinstance(note, SkippedRows)]:
        warn(f"Not every row of {path} has a prediction. {' '.join(skipped)}")


def _predict(model: Model, x: Any, columns: Columns | None) -> Prediction:
    options, inputs = reading_options(model, columns), model._record.inputs
    index = x.index if isinstance(x, pd.DataFrame | pd.Series) else None
    if not isinstance(x, Table):
        x = read_table(x, options) if is_table(x) else input_array(x)
    values = inputs.read(x, options)
    size = max(_NUMBERS_AT_ONCE // max(math.prod(inputs.shape), 32), 1)
    starts = range(0, max(len(values), 1), size)
    parts = (_predict_values(model, values[start : start + size]) for start in starts)
    return annotate(concatenate(parts), index=index)


def _predict_values(model: Model, values: pd.DataFrame | Array) -> Prediction:
    record = model._record
    x, distance, flags = record.inputs.encode(values)
    draws = model._posterior.draws(torch.from_numpy(x))
    if broken := int((~np.isfinite(draws.centres).all(axis=(0, 2))).sum()):
        raise InputError(
            f"The network gave NaN or infinity for {count(broken, 'example')}. "
            "Check that x is in the same units as in training."
        )
    if model._importance is not None:
        draws = widen(draws, distance, model._importance)
    return annotate(record.targets.decode(draws), names=record.names, flags=flags)


def _probe_input(record: Record) -> Tensor:
    """Make up a few inputs, so that no row of the user's ends up in the file."""
    rng, shape = np.random.default_rng(0), (4, *record.inputs.shape)
    if isinstance(record.inputs, RawInputs) and record.inputs.tokens:
        return torch.from_numpy(rng.integers(2, size=shape))
    return torch.from_numpy(rng.normal(size=shape).astype(np.float32))


def probe_output(posterior: Posterior, x: Tensor) -> Tensor:
    """Return a fingerprint of what the networks compute."""
    with seeded(0, torch.device("cpu")):
        return torch.tensor(posterior.draws(x).centres)
