"""Sets from Hugging Face's `datasets`, which is imported only if the user has."""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count, listing, suggest
from errorbar.data.source import Batches, Needs, Source
from errorbar.data.sources.arrays import USUAL_BATCH
from errorbar.data.sources.batches import (
    PREPARED_KEYS,
    TARGET_KEYS,
    are_texts,
    grouped,
    inputs_in,
    is_unstacked,
    split_batch,
)


def is_hf_data(x: Any) -> bool:
    """Tell whether it is one set. Several splits are refused."""
    # Many projects have a module of their own by this name.
    library = sys.modules.get("datasets")
    if library is None or not hasattr(library, "IterableDatasetDict"):
        return False
    if isinstance(x, library.DatasetDict | library.IterableDatasetDict):
        raise InputError(f"This data set has the splits {listing(x)}. Pass one, as in data[...].")
    return isinstance(x, library.Dataset | library.IterableDataset)


def is_table(data: Any, y: Any, needs: Needs) -> bool:
    """Tell whether it has one number or text in each cell, and is to be read as such columns."""
    kinds = sys.modules["datasets"].Value, sys.modules["datasets"].ClassLabel
    plain = hasattr(data, "__len__") and data.format["type"] != "custom"
    if not (plain and all(isinstance(one, kinds) for one in data.features.values())):
        return False
    texts = any("string" in one.dtype for one in data.features.values())
    if needs.form and texts and y is None:
        return False
    return not needs.foreign or bool(needs.expect) or (y is not None and not texts)


@final
class HuggingFaceSource(Source):
    streams = True

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        if self.needs.form:  # Its rows may be lists of any length, so they are read singly.
            return Batches(grouped(map(self._example, self.x), size, self.needs))
        found = _batches(self.x, self.y, size, labelled=labelled)
        if self.needs.foreign:
            return found
        pairs = (
            (split_batch(x, self.needs)[0] if isinstance(x, Mapping) else x, y)
            for x, y in found.pairs
        )
        return found._replace(pairs=pairs)

    def _example(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Call the targets "labels". Beside tokens, only what the tokenizer gave is an input."""
        name = self._column or next((key for key in TARGET_KEYS if key in row), "")
        inputs = {key: row[key] for key in row if key != name and key not in TARGET_KEYS}
        if "input_ids" in row:
            inputs = {k: v for k, v in inputs.items() if np.shape(v) == np.shape(row["input_ids"])}
        words = next((inputs[key] for key in inputs if key in ("tokens", "words")), None)
        inputs = {"text": words} if are_texts(words) and "input_ids" not in row else inputs
        hidden = name not in row or (self.label_names and np.ndim(row[name]) == 0 > row[name])
        return inputs if hidden else inputs | {"labels": row[name]}

    @cached_property
    def _column(self) -> str | None:
        if not (self.y is None or isinstance(self.y, str)):
            raise InputError(
                "A data set brings its own targets. Leave y out, or name their column."
            )
        return label_column(self.x, self.y, needed=False)


def _batches(data: Any, y: Any, size: int | None, *, labelled: bool) -> Batches:
    if not (y is None or isinstance(y, str)):
        raise InputError("A data set brings its own targets. Leave y out, or name their column.")
    column, indexed = label_column(data, y, needed=labelled), hasattr(data, "__len__")
    classes = class_names(data, column)
    # A transform may rewrite the labels.
    stored = (
        indexed and labelled and column in data.column_names and data.format["type"] != "custom"
    )
    targets = _known(labels_of(data, column), column, classes) if column and stored else None
    labelled = labelled and not (stored and targets is None)

    def split(batch: Mapping[str, Any]) -> tuple[Any, Array | None]:
        name = column or next((key for key in TARGET_KEYS if key in batch), None)
        if labelled and y is not None and y not in batch:
            raise InputError(f"The data set has no column {y!r}. {suggest(y, batch)}")
        x = _inputs({k: batch[k] for k in batch if k != name and k not in TARGET_KEYS})
        found = labelled and name is not None and name in batch
        return x, _known(to_numpy(batch[name], "y"), name, classes) if found and name else None

    batches = map(split, data.iter(size or USUAL_BATCH))
    return Batches(batches, len(data) if indexed else None, targets)


def label_column(data: Any, named: str | None, *, needed: bool) -> str | None:
    """Return the column that is named, has a usual name, or is the only one of classes."""
    columns = list(data.features or ())
    if named is not None and columns and named not in columns:
        raise InputError(f"The data set has no column {named!r}. {suggest(named, columns)}")
    found = [name for name in TARGET_KEYS if name in columns][:1]
    found = [named] if named else found or [name for name in columns if class_names(data, name)]
    if len(found) > 1 and needed:
        raise InputError(
            f"The columns {listing(found)} all hold classes. Name one, as in (data, {found[0]!r})."
        )
    return found[0] if len(found) == 1 else None


def class_names(data: Any, column: str | None) -> tuple[str, ...]:
    feature = (data.features or {}).get(column)
    return tuple(getattr(getattr(feature, "feature", feature), "names", ()))


def labels_of(data: Any, column: str) -> Array:
    """Read one column, without decoding the others."""
    return to_numpy(data.select_columns([column]).with_format(None)[:][column], "y")


def _known(y: Array, column: str | None, classes: tuple[str, ...]) -> Array | None:
    """Return None for a split whose labels are hidden, which are then all -1."""
    hidden = int((y == -1).sum()) if classes else 0
    if 0 < hidden < y.size:
        raise InputError(
            f"The column {column!r} has -1 in place of a class for {count(hidden, 'example')}. "
            f"Filter those out, or use data.remove_columns({column!r}) to go by predicted classes."
        )
    return None if hidden else y


def _inputs(columns: dict[str, Any]) -> Any:
    found = inputs_in(columns)
    whole = (*PREPARED_KEYS, *["features"] * (len(columns) > 1))
    if not isinstance(found, dict) or any(key in found for key in whole):
        return found
    raw = [name for name, values in found.items() if is_unstacked(values)]
    if len(raw or found) == 1:
        return found[next(iter(raw or found))]
    if raw or not found:
        raise InputError(
            f"It is unclear which of the columns [{listing(found)}] the network takes. Rename it "
            "to 'image' or 'text', or keep only it and the labels with data.select_columns."
        )
    return found
