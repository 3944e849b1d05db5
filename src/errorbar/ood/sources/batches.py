"""Cut examples into batches, and tell a batch's inputs from its targets."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Real
from typing import Any, NamedTuple, final

import numpy as np
from PIL.Image import Image

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, listing

TARGET_KEYS = ("y", "target", "targets", "label", "labels")
PREPARED_KEYS = ("input_ids", "pixel_values")
_INPUT_KEYS = ("x", "input", "inputs", "image", "img", "text", "sentence")
_TEXT_PAIRS = (
    *(("text", "text_pair"), ("sentence1", "sentence2"), ("premise", "hypothesis")),
    *(("question1", "question2"), ("question", "sentence")),
)
_UNSTACKED = (str, os.PathLike, Image)
USUAL_BATCH = 32


@final
class Source(NamedTuple):
    """Batches of inputs as the user gave them, each with its targets or None.

    Attributes:
        size: The number of examples, if it is known.
        targets: Those of all the examples, if they are known before the first batch.
        names: Those of the examples' files.
        classes: What the targets 0, 1 and so on are called, if the data say.
        folders: The targets are only the names of folders, which need not be the network's classes.
    """

    batches: Iterator[tuple[Any, Array | None]]
    size: int | None = None
    targets: Array | None = None
    names: Sequence[str] | None = None
    classes: Sequence[str] = ()
    folders: bool = False


def split_batch(batch: Any, keywords: Collection[str] = ()) -> tuple[Any, Array | None]:
    """Return the inputs of a batch, and its targets or None. The network takes the `keywords`."""
    if isinstance(batch, Mapping):
        y = next((batch[key] for key in TARGET_KEYS if key in batch), None)
        columns = {key: value for key, value in batch.items() if key not in TARGET_KEYS}
        taken = {key: value for key, value in columns.items() if key in keywords}
        x = (
            taken
            if len(taken) > 1 and columns.keys().isdisjoint(PREPARED_KEYS)
            else inputs_in(columns)
        )
    elif isinstance(batch, tuple | list) and batch and is_whole(batch[0]):
        if len(batch) > 2:
            raise InputError(f"A batch has {len(batch)} parts. It must be (inputs, targets).")
        x, y = (*batch, None)[:2]
    else:
        x, y = batch, None
    return x, None if y is None else to_numpy(y, "y")


def inputs_in(columns: Mapping[str, Any]) -> Any:
    """Return the column or the two texts with a usual name, or else all of them."""
    if any(key in columns for key in PREPARED_KEYS):
        return {key: part for key, part in columns.items() if not is_unstacked(part)}
    for first, second in _TEXT_PAIRS:
        if first in columns and second in columns:
            return columns[first], columns[second]
    return next((columns[key] for key in _INPUT_KEYS if key in columns), columns)


def batch_size_for(x: Any) -> int:
    """Return as many examples as are quick at once, and leave room for a network's activations."""
    shape = getattr(x, "shape", ())
    if len(shape) < 2:
        return USUAL_BATCH
    return min(max(2**21 // max(math.prod(shape[1:]), 1), 16), 256 if len(shape) > 2 else 1024)


def is_whole(x: Any) -> bool:
    """Tell all the inputs from a list of batches or examples, each of which brings its targets."""
    if isinstance(x, list) and x and isinstance(x[0], Mapping):
        return False
    if isinstance(x, list) and x and isinstance(x[0], list | tuple) and 0 < len(x[0]) <= 2:
        first, last = x[0][0], x[0][-1]
        batch = getattr(first, "ndim", 0) > 1 or isinstance(first, Mapping) or is_unstacked(first)
        inputs = isinstance(first, _UNSTACKED) or getattr(first, "ndim", 0) == 1
        # Two strings are a pair of texts.
        labelled = _is_label(last) and not (isinstance(first, str) and isinstance(last, str))
        return not (batch or (inputs and labelled))
    return hasattr(x, "shape") or (isinstance(x, Mapping | Sequence) and not isinstance(x, str))


def is_unstacked(x: Any) -> bool:
    """Tell whether it is a sequence of texts, paths or Pillow images."""
    listed = isinstance(x, Sequence) and not isinstance(x, str)
    listed = listed or (getattr(x, "ndim", 0) == 1 and getattr(x.dtype, "kind", "") in ("O", "U"))
    return listed and isinstance(next(iter(x), None), _UNSTACKED)


def sliced(x: Any, y: Any, size: int | None) -> Source:
    """Cut an array or a list, or a tuple or dictionary of them."""
    parts: list[Any] = (
        list(x.values()) if isinstance(x, Mapping) else list(x) if type(x) is tuple else [x]
    )
    y = None if y is None else to_numpy(y[:] if isinstance(y, Sequence) else y, "y")
    sizes = [_length(part) for part in parts + [y] * (y is not None)]
    if len(set(sizes)) != 1 or sizes[0] < 0:
        raise InputError(f"x and y need one row for each example, but have {sizes} rows.")
    step = size or batch_size_for(parts[0])

    def batch(rows: slice) -> tuple[Any, Array | None]:
        cut = [getattr(part, "iloc", part)[rows] for part in parts]
        inputs = dict(zip(x, cut, strict=True)) if isinstance(x, Mapping) else tuple(cut)
        return inputs if isinstance(x, Mapping | tuple) else cut[0], None if y is None else y[rows]

    return Source((batch(slice(at, at + step)) for at in range(0, sizes[0], step)), sizes[0], y)


def streamed(
    items: Iterable[Any], size: int | None, keywords: Collection[str] = ()
) -> Iterator[tuple[Any, Array | None]]:
    """Read batches; or single examples, if the first is plainly one."""
    rest = iter(items)
    for first in rest:
        every = chain([first], rest)
        if _is_example(first):
            yield from grouped(every, size, keywords)
        else:
            yield from (split_batch(batch, keywords) for batch in every)


def grouped(
    examples: Iterable[Any], size: int | None, keywords: Collection[str] = ()
) -> Iterator[tuple[Any, Array | None]]:
    """Join single examples into batches."""
    rest = iter(examples)
    while some := list(islice(rest, size or 2 * USUAL_BATCH)):
        batch = _joined(some)
        yield split_batch(batch, keywords) if isinstance(batch, Mapping | tuple) else (batch, None)


def _length(part: Any) -> int:
    """Return the number of rows, or -1. A TensorFlow variable has a shape, but no `len`."""
    if hasattr(part, "shape"):
        return next(iter(part.shape), -1)
    return len(part) if is_whole(part) else -1


def _is_label(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "shape", None) == ()


def _is_example(item: Any) -> bool:
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], _UNSTACKED):
        return isinstance(item, tuple) or type(item[0]) is not type(item[1])
    if isinstance(item, tuple | list):
        return len(item) == 2 and is_whole(item[0]) and _is_label(item[1])
    parts = item.values() if isinstance(item, Mapping) else [item]
    return any(isinstance(part, _UNSTACKED) or _is_label(part) for part in parts)


def _joined(items: Sequence[Any]) -> Any:
    """Stack what has one shape. The rest stays in lists, to be resized or padded."""
    first = items[0]
    if isinstance(first, Mapping):
        if odd := next((item for item in items if item.keys() != first.keys()), None):
            raise InputError(
                f"One example has the keys {listing(first)}, and another {listing(odd)}. "
                "Give all the same keys."
            )
        return {key: _joined([item[key] for item in items]) for key in first}
    numbers = isinstance(first, list) and all(isinstance(value, Real) for value in first)
    if isinstance(first, tuple | list) and not numbers:
        return tuple(_joined(parts) for parts in zip(*items, strict=True))
    if isinstance(first, _UNSTACKED):
        return list(items)
    arrays = [to_numpy(item, "x") for item in items]
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays
