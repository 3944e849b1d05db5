"""Read `tf.data` sets."""

from collections.abc import Iterator
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.source import Batches, Needs, Source
from errorbar.data.sources.arrays import batch_size_for
from errorbar.data.sources.keras import split_element, warn_of_order

_INFINITE, _UNKNOWN = -1, -2


@final
class TensorFlowSource(Source):
    """A set of examples or of batches, which is iterated once."""

    streams = True

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        return _batches(self.x, self.needs, size, labelled=labelled)


def _batches(x: Any, needs: Needs, together: int | None, *, labelled: bool) -> Batches:
    import tensorflow as tf

    if _is_endless(x):
        raise InputError("This data set never ends. Leave out repeat(), or end it with take(n).")
    inputs = tf.nest.flatten(split_element(x.element_spec, needs)[0])
    if not inputs or not all(isinstance(spec, tf.TensorSpec) for spec in inputs):
        raise InputError(
            f"The inputs must be dense tensors, but this data set holds {x.element_spec!r:.200}. "
            "Pad ragged ones with to_tensor(), and fill sparse ones with tf.sparse.to_dense."
        )
    if needs.ordered and _is_shuffled(x):
        warn_of_order()
    every = [spec for spec in tf.nest.flatten(x.element_spec) if isinstance(spec, tf.TensorSpec)]
    shapes, size = [spec.shape for spec in every], None
    declared = [tensor.shape for tensor in needs.inputs.values()]
    if not _is_batched(x, shapes, [spec.shape for spec in inputs], declared):
        size = None if x.cardinality() < 0 else int(x.cardinality())
        # Examples of mixed sizes go singly, since padding would change their scores.
        alike = all(shape.is_fully_defined() for shape in shapes)
        like = np.empty((0, *inputs[0].shape)) if alike else None
        x = x.batch(together or batch_size_for(like) if alike else 1)

    def batches() -> Iterator[tuple[Any, Array | None]]:
        for element in x:
            found, y = split_element(element, needs)
            found = tf.nest.map_structure(np.array, found)
            yield found, to_numpy(y, "y") if labelled and y is not None else None

    return Batches(batches(), size)


def _is_batched(data: Any, every: list[Any], inputs: list[Any], declared: list[Any]) -> bool:
    """Go by any scalar, then by the model's input shapes, then by how the set was made."""
    if any(shape.rank == 0 for shape in every):
        return False
    if len(inputs) == len(declared):
        pairs = list(zip(inputs, declared, strict=True))
        as_batch = all(own.is_compatible_with([None, *shape[1:]]) for own, shape in pairs)
        if as_batch != all(own.is_compatible_with(shape[1:]) for own, shape in pairs):
            return as_batch
    for step in _steps(data):
        if "batch" in (kind := _kind(step)):
            return "unbatch" not in kind
    return all(shape.rank is not None and shape[0] is None for shape in every)


def _is_endless(data: Any) -> bool:
    """Look behind steps such as `filter`, after which TensorFlow no longer knows the length."""
    for step in _steps(data):
        if (length := int(step.cardinality())) != _UNKNOWN or "take" in _kind(step):
            return length == _INFINITE
    return False


def _is_shuffled(data: Any) -> bool:
    if "cache" in _kind(data):
        return False
    reshuffles = (
        "shuffle" in _kind(data) and vars(data).get("_reshuffle_each_iteration") is not False
    )
    races = vars(data).get("_deterministic") == "false" or data.options().deterministic is False
    return reshuffles or races or "random" in _kind(data) or any(map(_is_shuffled, data._inputs()))


def _steps(data: Any) -> Iterator[Any]:
    """Yield the steps of a pipeline from the last one back, as far as it has no branches."""
    yield data
    # TensorFlow has no public way to see how a set was made.
    if len(earlier := data._inputs()) == 1:
        yield from _steps(earlier[0])


def _kind(data: Any) -> str:
    return type(data).__name__.lower()
