"""Turn whatever `predict` takes into encoded batches for a monitor."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats, refuse, require_same_order, to_numpy
from errorbar._errors import InputError, count, listing
from errorbar.data.batches import in_order, is_batched, split_batch
from errorbar.data.examples import column_names, input_array, is_table
from errorbar.data.images import opening
from errorbar.data.images.sets import Picture
from errorbar.data.images.survey import fingerprint
from errorbar.data.tables import Columns, Table, find_column, read_labels, read_table
from errorbar.data.tables.table import match_column, warn_of_skipped_rows
from errorbar.model.predicting import imaging
from errorbar.model.predicting.rows import hints, reading_options
from errorbar.ood.sources import Source, batch_size_for

if TYPE_CHECKING:
    from errorbar.model.model import Model

Batches = Iterator[tuple["Batch", Array | None]]


@final
class Batch(dict[str, Array]):
    """The network's only argument, and which of its examples the model was trained on."""

    def __init__(self, x: Array, seen: Floats | None = None) -> None:
        super().__init__({"0": x})
        self.seen = seen


@final
class Ready(NamedTuple):
    """Inputs that are encoded already."""

    x: Array


@final
class Sheet(NamedTuple):
    """A table, or where to find one, and how to read it."""

    table: Any
    options: Columns


def open_sheet(model: "Model", sheet: Sheet) -> Sheet:
    """Read the table, and add the options that the model remembers."""
    table, options = sheet.table, reading_options(model, sheet.options)
    if not isinstance(table, Table):
        table = read_table(table, options, **hints(model))
        warn_of_skipped_rows(table)
    return Sheet(table, options)


def feed(model: "Model", x: Any, y: Any, *, labelled: bool, size: int | None) -> Source:
    """Open `x`, or `(x, y)`. Only a classifier's targets are passed on.

    Labels that a table or a folder brings unasked are used if they are all the model's classes.
    """
    size = size or batch_size_for(np.empty((0, *model._record.inputs.shape)))
    if isinstance(x, Ready):
        return Source((Batch(x.x[rows]), None) for rows in _cuts(len(x.x), size))
    if y is None and type(x) is tuple and len(x) == 2 and _is_data_set(model, x[0]):
        x, y = x
    if is_batched(x) and y is not None:
        raise InputError("A data set or loader brings its own targets, so leave y out.")
    labelled, images = labelled and model.task == "classification", model._record.example == "image"
    require_same_order(x.index if isinstance(x, pd.DataFrame | pd.Series) else None, y, "x")
    source = x
    if is_table(x) and not (images and imaging.names_images(x)):
        x = Sheet(x, Columns())
    x = open_sheet(model, x) if isinstance(x, Sheet) else x
    if isinstance(x, Sheet) and (y is None or column_names(y, source)):
        y = _column(model, x, column_names(y, source), labelled=labelled)
    elif isinstance(y, str):
        raise InputError(f"The target {y!r} names a column, but x is not a table. Leave it out.")
    if images:
        return _of_images(model, x, y, size, labelled=labelled)
    if is_batched(x):
        pairs = map(split_batch, in_order(x))
        parts = (feed(model, *pair, labelled=labelled, size=size).batches for pair in pairs)
        return Source(batch for part in parts for batch in part)
    return _of_rows(model, x, y, size, labelled=labelled)


def _is_data_set(model: "Model", first: Any) -> bool:
    """Tell `(x, y)` from a tuple of two examples."""
    if isinstance(first, Sheet) or is_table(first):
        return not opening.is_image_file(first)
    if model._record.example == "image":
        return isinstance(first, list | pd.Series) or np.ndim(first) > 2
    return np.ndim(first) > 0


def _of_rows(model: "Model", x: Any, y: Any, size: int, *, labelled: bool) -> Source:
    inputs: Any = model._record.inputs
    values = inputs.read(*(x if isinstance(x, Sheet) else (input_array(x), Columns())))
    labels = _checked(model, y, len(values), labelled=labelled)

    def batches() -> Batches:
        for rows in _cuts(len(values), size):
            part = inputs.transform(getattr(values, "iloc", values)[rows])
            seen = _seen(model, part)
            yield Batch(part, seen), None if labels is None else labels[rows]

    return Source(batches(), len(values), labels)


def _of_images(model: "Model", x: Any, y: Any, size: int, *, labelled: bool) -> Source:
    x, options = x if isinstance(x, Sheet) else (x, Columns())
    paths, names, own = None, None, None
    if opening.is_archive(x):
        x, own = opening.read_archive(x)
    elif not is_batched(x):
        paths = imaging.paths_of(model, x, options) or None
        names = list(map(str, paths)) if paths else None
        if paths and opening.is_folder(x):
            names = [path.relative_to(Path(x).expanduser()).as_posix() for path in paths]
            own = np.array([name.partition("/")[0] for name in names], dtype=object)
    if y is None and own is not None and labelled:
        y = _if_classes(model, own)
    pictures = imaging.pictures_of(model, paths or x, None, options, labelled=False)
    total = None if is_batched(x) or not hasattr(paths or x, "__len__") else len(paths or x)
    labels = _checked(model, y, total or 1, labelled=labelled)

    def batches() -> Batches:
        chunks = iter(lambda: [_prepared(model, one) for one in islice(pictures, size)], [])
        for index, chunk in enumerate(chunks):
            pixels, hashes, brought = zip(*chunk, strict=True)
            seen = _seen(model, np.array(hashes, dtype=np.int64)[:, None])
            if labels is None and labelled and brought[0] is not None:
                found = _checked(model, np.stack(brought), len(chunk), labelled=True)
            else:
                found = None if labels is None else labels[index * size :][: len(chunk)]
            yield Batch(np.array(pixels, np.float32), seen), found

    return Source(batches(), total, labels, names)


def _seen(model: "Model", x: Array) -> Floats:
    """As `Extractor.seen` gives it."""
    sure = (model._fingerprints.seen(x)[:, 0] == 1) | model._record.knows_its_rows
    return np.column_stack([model._fingerprints.learnt(x), sure])


def _prepared(model: "Model", picture: Picture) -> tuple[Array, int, Any]:
    inputs: Any = model._record.inputs
    inputs.check(picture)
    return inputs.whole(picture.pixels), fingerprint(picture.pixels), picture.label


def _column(model: "Model", sheet: Sheet, names: list[str], *, labelled: bool) -> Array | None:
    """Read the labels in the named column, or else in that of training if the table has it."""
    (table, options), record = sheet, model._record
    found = [find_column(table, name, role="target") for name in names]
    if not labelled:
        return None
    if len(found) > 1:
        raise InputError(f"This model has one target, but got {listing(found)}. Name one.")
    if found:
        return read_labels(table, found[0], record.classes, options)
    own = record.names and match_column(table, record.names[0])
    return _if_classes(model, read_labels(table, own, record.classes, options)) if own else None


def _as_classes(model: "Model", y: Array) -> tuple[Array, Array]:
    """Return the labels as the model spells them, and a mask of those that it does not know."""
    classes = model._record.classes
    known = {str(label): label for label in classes} | {label: label for label in classes}
    labels = y.ravel().tolist()
    unknown = np.array([label not in known for label in labels], dtype=bool)
    return np.array([known.get(label, label) for label in labels], dtype=object), unknown


def _if_classes(model: "Model", y: Array) -> Array | None:
    labels, unknown = _as_classes(model, y)
    return None if unknown.any() or y.size != len(y) else labels


def _checked(model: "Model", y: Any, size: int, *, labelled: bool) -> Array | None:
    if y is None:
        return None
    y = to_numpy(y, "y")
    if y.shape[:1] != (size,) or (labelled and y.size != size):
        raise InputError(
            f"x has {count(size, model._record.example)}, but y has shape {y.shape}. "
            "Give one target for each, or leave y out."
        )
    if not labelled:
        return None
    refuse(pd.isna(y), "The target", "missing label", "Fill them in, or leave the target out.")
    labels, unknown = _as_classes(model, y)
    if unknown.any():
        raise InputError(
            f"The target has the labels {listing(pd.unique(labels[unknown]))}, but the model's "
            f"classes are {listing(model._record.classes)}. Correct them, or leave the target out."
        )
    return labels


def _cuts(total: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, total, size))
