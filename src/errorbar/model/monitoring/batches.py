"""Read data for a monitor just as its model does, so that the network gets the same numbers."""

from itertools import chain
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats, refuse, row_blocks, to_numpy
from errorbar._errors import InputError, count, listing
from errorbar.data.encoder import Encoder
from errorbar.data.images.opening import paths_of
from errorbar.data.source import Batches, Pairs, Source
from errorbar.data.sources.arrays import batch_size_for
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.opening import parts_of
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Table, find_column, read_labels, warn_of_skipped_rows
from errorbar.data.tables.table import match_column
from errorbar.model.monitoring.monitor import Ready
from errorbar.model.predicting.truth import as_classes, folder_labels
from errorbar.model.predictor import Predictor
from errorbar.model.record import Record


@final
class Batch(dict[str, Array]):
    """The network's only argument, and which of its examples the model was trained on."""

    def __init__(self, x: Array, seen: Floats | None = None) -> None:
        super().__init__({"0": x})
        self.seen = seen


def feed(predictor: Predictor, x: Any, y: Any, *, labelled: bool, size: int | None) -> Batches:
    """Open `x`, or `(x, y)`. Only a classifier's targets are passed on."""
    size = size or batch_size_for(np.empty((0, *predictor.record.inputs.shape)))
    if isinstance(x, Ready):
        return Batches((Batch(x.x[rows]), None) for rows in row_blocks(len(x.x), cells=size))
    source, labelled = predictor.open(x, y), labelled and bool(predictor.record.classes)
    if not source.streams:
        return _at_hand(predictor, source, size, labelled=labelled)
    parts = parts_of(source, size, labelled=labelled)
    each = (_at_hand(predictor, part, size, labelled=labelled).pairs for part in parts)
    return Batches(chain.from_iterable(each))


def _at_hand(predictor: Predictor, source: Source, size: int, *, labelled: bool) -> Batches:
    record, fingerprints, names = predictor.record, predictor.fingerprints, None
    if isinstance(source, TableSource) and not isinstance(source.x, Table):
        warn_of_skipped_rows(source.table)
    encoder: Encoder = record.inputs
    labels, values = labels_in(record, source, labelled=labelled), encoder.read(source)
    labels = _checked(record, labels, len(values), labelled=labelled)
    if isinstance(source, FileSource):
        names = source.names
    elif record.example == "image":
        names = [*map(str, paths_of(source, getattr(record.inputs, "column", None)))] or None

    def pairs() -> Pairs:
        done = 0
        for block in encoder.split(values, size):
            x, _, _, keys = encoder.encode(block, {})
            sure = (fingerprints.seen(keys)[:, 0] == 1) | record.knows_its_rows
            rows = slice(done, done := done + len(x))
            seen = np.column_stack([fingerprints.learnt(keys), sure])  # As `Extractor.seen`.
            yield Batch(x, seen), None if labels is None else labels[rows]

    return Batches(pairs(), len(values), labels, names, index=source.index)


def labels_in(record: Record, source: Source, *, labelled: bool) -> Any:
    """Labels that a table or a folder brings along are used if all are the model's classes."""
    own: Any = None
    if isinstance(source, TableSource) and (source.y is None or source.target_names):
        table, options = source.table, source.needs.columns
        found = [find_column(table, name, role="target") for name in source.target_names]
        if len(found) > 1 and labelled:
            raise InputError(f"This model has one target, but got {listing(found)}. Name one.")
        name = found[0] if found else record.names and match_column(table, record.names[0])
        own = read_labels(table, name, record.classes, options) if name and labelled else None
        if found:
            return own
    elif isinstance(source.y, str):
        raise InputError(
            f"The target {source.y!r} names a column, but x is not a table. Leave it out."
        )
    elif source.y is not None:
        return as_classes(record, source.y, source.label_names) if source.label_names else source.y
    elif isinstance(source, FileSource) and source.folder and labelled:
        own = folder_labels(record, (name.partition("/")[0] for name in source.names))
    return None if own is None or _as_classes(record, own)[1].any() else own


def _as_classes(record: Record, y: Array) -> tuple[Array, Array]:
    """Return the labels as the model spells them, and a mask of those that it does not know."""
    classes = record.classes
    known = {str(label): label for label in classes} | {label: label for label in classes}
    labels = y.ravel().tolist()
    unknown = np.array([label not in known for label in labels], dtype=bool)
    return np.array([known.get(label, label) for label in labels], dtype=object), unknown


def _checked(record: Record, y: Any, size: int, *, labelled: bool) -> Array | None:
    if y is None:
        return None
    y = to_numpy(y, "y")
    if y.shape[:1] != (size,) or (labelled and y.size != size):
        raise InputError(
            f"x has {count(size, record.example)}, but y has shape {y.shape}. "
            "Give one target for each, or leave y out."
        )
    if not labelled:
        return None
    refuse(pd.isna(y), "The target", "missing label", "Fill them in, or leave the target out.")
    labels, unknown = _as_classes(record, y)
    if unknown.any():
        raise InputError(
            f"The target has the labels {listing(pd.unique(labels[unknown]))}, but the model's "
            f"classes are {listing(record.classes)}. Correct them, or leave the target out."
        )
    return labels
