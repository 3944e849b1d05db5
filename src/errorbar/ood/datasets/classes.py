"""Split a labelled set into known classes and unknown ones, which serve as near outliers."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from errorbar._arrays import to_numpy
from errorbar._errors import InputError
from errorbar.data.source import Needs
from errorbar.data.sources.arrays import rows_of, sliced
from errorbar.data.sources.batches import IterableSource
from errorbar.data.sources.contents import label_key, relabelled
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.huggingface import (
    HuggingFaceSource,
    label_column,
    labels_of,
)
from errorbar.data.sources.keras import KerasSource
from errorbar.data.sources.opening import open_source
from errorbar.data.sources.tables import TableSource
from errorbar.data.sources.tensorflow import TensorFlowSource
from errorbar.ood.datasets.choice import Choice


def split_classes(
    data: Any,
    known: Iterable[Any] | None = None,
    unknown: Iterable[Any] | None = None,
    *,
    renumber: bool = False,
) -> tuple[Any, Any]:
    """Return the examples of the known classes, and those of the unknown ones, in their order.

    Data sets give data sets of their own library, and files give `(files, labels)`. No image is
    decoded, unless a torch set has no `targets`. Arrays are copied.

    Args:
        data: `(x, y)`, a torch, Hugging Face or tf.data set, a folder of classes or a file.
        known, unknown: Labels, or a data set's names for them. One that is left out is the rest.
        renumber: Label the known classes 0, 1 and so on, in the order of `known` or else sorted.
    """
    if known is None and unknown is None:
        raise InputError("Say which classes are known, or which are unknown, as in known=[0, 1].")
    choice = Choice(_listed(known, "known"), _listed(unknown, "unknown"), renumber)
    source = open_source(data, None, Needs(foreign=True, features=True))
    x, y, choice = source.x, source.y, choice.numbered(source.label_names)
    if isinstance(source, HuggingFaceSource):
        return _hugging_face(source, choice)
    if isinstance(source, TensorFlowSource):
        return _tf_data(x, choice)
    if source.streams and not isinstance(source, IterableSource | KerasSource):
        from errorbar.ood.datasets.subsets import split_torch

        return split_torch(source, choice)
    if isinstance(source, TableSource):
        x, y, _ = source.inputs(labelled=True)
    elif isinstance(source, FileSource) and source.folder:
        x, y = source.paths, source.classes() if y is None else y
    if y is None:
        raise InputError("data must bring labels: give (x, y), a data set or a folder of classes.")
    y = to_numpy(sliced(x, y, None).targets, "y")  # `sliced` checks the lengths.
    inside, outside, numbers = choice.rows(y)
    first = rows_of(x, inside), numbers[inside] if renumber else y[inside]
    return first, (rows_of(x, outside), y[outside])


def _listed(labels: Any, name: str) -> list[Any] | None:
    if labels is None:
        return None
    several = isinstance(labels, Iterable) and not isinstance(labels, str)
    if not (found := [np.asarray(label).item() for label in (labels if several else [labels])]):
        raise InputError(f"{name} is empty. Name at least one class, or leave it out.")
    return sorted(found) if isinstance(labels, set | frozenset) else found


def _hugging_face(source: HuggingFaceSource, choice: Choice) -> tuple[Any, Any]:
    data, names, library = source.x, source.label_names, sys.modules["datasets"]
    column = label_column(data, source.y, needed=True)
    if column is None:
        raise InputError("Name the data set's column of labels, as in (data, 'label').")

    def feature(known: list[Any]) -> Any:
        return library.ClassLabel(names=[names[one] if names else str(one) for one in known])

    if hasattr(data, "__len__"):
        y = labels_of(data, column)
        if names and (y == -1).any():
            raise InputError(f"The column {column!r} has -1 for some classes. Filter those out.")
        inside, outside, numbers = choice.rows(y)
        first = data
        if choice.renumber:
            # Before choosing rows, since a column that is added afterwards copies all the others.
            known = y[inside][np.unique(numbers[inside], return_index=True)[1]].tolist()
            first = data.remove_columns(column).add_column(column, numbers, feature=feature(known))
        return first.select(inside), data.select(outside)
    known = choice.for_stream().known or []
    first, second = (
        data.filter(lambda label, k=side: choice.holds(label, known=k), input_columns=column)
        for side in (True, False)
    )
    if choice.renumber:
        features = data.features and library.Features({**data.features, column: feature(known)})
        first = first.map(lambda row: {column: known.index(row[column])}, features=features)
    return first, second


def _tf_data(data: Any, choice: Choice) -> tuple[Any, Any]:
    tf, key = sys.modules["tensorflow"], label_key(data.element_spec)
    if len(shape := data.element_spec[key].shape):
        raise InputError(
            f"Each element must be one example with one label, but labels have shape {shape}. "
            "Split the set before batching it, and before one-hot coding."
        )

    def whole(parts: tuple[Any, ...]) -> Any:
        return parts if key == 1 else parts[0]  # tf.data spreads a tuple over the arguments.

    def matches(labels: Any, parts: tuple[Any, ...]) -> Any:
        return tf.equal(tf.constant(labels, whole(parts)[key].dtype), whole(parts)[key])

    def side(own: Any, other: Any) -> Any:
        return data.filter(
            lambda *parts: tf.equal(tf.reduce_any(matches(own or other, parts)), bool(own))
        )

    def renumbered(*parts: Any) -> Any:
        return relabelled(whole(parts), tf.argmax(tf.cast(matches(choice.known, parts), "int32")))

    first = side(choice.for_stream().known, choice.unknown)
    return first.map(renumbered) if choice.renumber else first, side(choice.unknown, choice.known)
