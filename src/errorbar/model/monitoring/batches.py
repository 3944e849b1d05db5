"""Read data for a monitor just as its model does, so that the network gets the same numbers."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats, refuse, to_numpy
from errorbar._errors import InputError, count, listing
from errorbar.data.encoder import Encoder
from errorbar.data.source import Batches, Pairs, Source
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.opening import parts_of
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import warn_of_skipped_rows
from errorbar.model.monitoring.tiles import tile_batches
from errorbar.model.predicting.truth import in_own_classes, truth_in
from errorbar.model.predictor import Predictor
from errorbar.model.record import Record


@final
class Batch(dict[str, Array]):
    """The network's only argument, and which of its examples the model was trained on."""

    def __init__(self, x: Array, seen: Floats | None = None) -> None:
        super().__init__({"0": x})
        self.seen = seen


def feed(predictor: Predictor, x: Any, y: Any, size: int, *, labelled: bool) -> Batches:
    """Open `x`, or `(x, y)`. Only a classifier's targets are passed on."""
    source, labelled = (
        predictor.open(x, y),
        labelled and predictor.record.targets.task == "classification",
    )
    if not source.streams:
        return _at_hand(predictor, source, size, labelled=labelled)
    parts = parts_of(source, size, labelled=labelled)
    each = (_at_hand(predictor, part, size, labelled=labelled).pairs for part in parts)
    return Batches(chain.from_iterable(each))


def _at_hand(predictor: Predictor, source: Source, size: int, *, labelled: bool) -> Batches:
    record, fingerprints = predictor.record, predictor.fingerprints
    if isinstance(source, TableSource) and source.table is not source.x:
        warn_of_skipped_rows(source.table)
    encoder: Encoder = record.inputs
    values = encoder.read(source)
    labels = labels_in(record, source, len(values), labelled=labelled)

    def pairs() -> Pairs:
        done = 0
        for x, keys in _encoded(record, values, size):
            sure = (fingerprints.seen(keys)[:, 0] == 1) | record.knows_its_rows
            rows = slice(done, done := done + len(x))
            seen = np.column_stack([fingerprints.learnt(keys), sure])  # As `Extractor.seen`.
            yield Batch(x, seen), None if labels is None else labels[rows]

    paths = [*map(str, getattr(values, "paths", ()))] or None
    names = source.names if isinstance(source, FileSource) else paths
    return Batches(pairs(), len(values), labels, names, index=source.index)


def _encoded(record: Record, values: Any, size: int) -> Iterator[tuple[Array, Array]]:
    """Yield the network's inputs, and the keys by which the model knows its examples."""
    encoder: Any = record.inputs
    if record.dense:
        yield from tile_batches(encoder, encoder.pictures(values))
        return
    for block in encoder.split(values, size):
        x, _, _, keys = encoder.encode(block, {})
        yield x, keys


def labels_in(record: Record, source: Source, size: int, *, labelled: bool) -> Array | None:
    """Labels that a table or a folder brings along are used if all are the model's classes."""
    if record.tokens or record.dense:
        return None
    if source.y is not None:
        return _labels(record, source, size, labelled=labelled)
    with suppress(InputError):
        return _labels(record, source, size, labelled=True) if labelled else None
    return None


def _labels(record: Record, source: Source, size: int, *, labelled: bool) -> Array | None:
    if not (y := to_numpy(truth_in(record, source), "y")).ndim:
        raise InputError(f"The target {y.item()!r} is no column of a table. Leave it out.")
    if len(y) != size or (labelled and y.size != size):
        raise InputError(
            f"x has {count(size, record.example)}, but y has shape {y.shape}. "
            "Give one target for each, or leave y out."
        )
    if not labelled:
        return None
    refuse(pd.isna(y), "The target", "missing label", "Fill them in, or leave the target out.")
    labels = in_own_classes(record, y, source).ravel()
    if unknown := [label for label in pd.unique(labels) if label not in record.classes]:
        raise InputError(
            f"The target has the labels {listing(unknown)}, but the model's classes are "
            f"{listing(record.classes)}. Correct them, or leave the target out."
        )
    return labels
