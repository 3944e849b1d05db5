"""Read an index expression, and cut large predictions into blocks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from errorbar._arrays import Array, Shape, take, to_numpy
from errorbar._errors import InputError, suggest

# Small enough that a formula's temporaries stay in cache, large enough to hide Python's cost.
BLOCK = 8192


def axis_keys(key: Any, shape: Shape, names: Sequence[str] | None) -> list[Any]:
    """Return a slice, an integer or an integer array for each axis that `key` names.

    A mask over several axes comes back as a single tuple of coordinates.
    """
    keys = list(key) if isinstance(key, tuple) else [key]
    for position, item in enumerate(keys):
        if item is Ellipsis:
            keys[position : position + 1] = [slice(None)] * (len(shape) - len(keys) + 1)
            break
    if not 0 < len(keys) <= len(shape):
        raise IndexError(f"A prediction of shape {shape} cannot take {len(keys)} indices.")
    if len(keys) == 1 and not isinstance(keys[0], slice):
        mask = to_numpy(keys[0], "The index")
        if mask.dtype == bool and mask.ndim > 1 and mask.shape == shape[: mask.ndim]:
            return [mask.nonzero()]
    keys = [_axis_key(item, axis, shape[axis], names) for axis, item in enumerate(keys)]
    if sum(isinstance(item, np.ndarray) for item in keys) > 1:
        raise IndexError("Use an array on one axis at a time, as in p[rows][:, targets].")
    return keys


def _axis_key(key: Any, axis: int, length: int, names: Sequence[str] | None) -> Any:
    if isinstance(key, slice):
        return key
    index = to_numpy(key, "The index")
    if index.dtype.kind == "U" and axis == 1 and names:
        for name in index.ravel().tolist():
            if name not in names:
                raise InputError(f"There is no target {name!r}. {suggest(name, names)}")
        index = np.vectorize(names.index)(index)
    if index.dtype == bool and index.shape == (length,):
        return np.flatnonzero(index)
    if index.ndim > 1 or (index.size and index.dtype.kind not in "iu"):
        raise IndexError(
            f"Axis {axis} takes a slice, integers or a mask of length {length}, "
            f"but got {index.dtype} values of shape {index.shape}."
        )
    if ((index < -length) | (index >= length)).any():
        raise IndexError(f"An index is out of range for axis {axis}, whose length is {length}.")
    if index.ndim:
        return index.astype(np.intp)
    return int(index) if axis else slice(int(index), int(index) + 1 or None)


def select(array: Array, keys: Sequence[Any]) -> Array:
    """Apply what `axis_keys` gave. It starts from the back, since an integer removes its axis."""
    for axis, key in reversed(list(enumerate(keys))):
        index = (*[slice(None)] * axis, key)
        array = take(array, key, axis) if isinstance(key, np.ndarray) else array[index]
    return array


def blocks(shape: Shape) -> Iterator[tuple[Any, ...]]:
    """Yield indices that each select a view, and together cover an array of `shape`."""
    if len(shape) == 2 and shape[1] <= max(shape[0], 64):
        # Target by target, so that a parameter shared within a target is one value in a block.
        for target in range(shape[1]):
            for start in range(0, shape[0], BLOCK):
                yield slice(start, start + BLOCK), target
    else:
        yield from runs(shape, BLOCK)


def runs(shape: Shape, size: int) -> Iterator[tuple[Any, ...]]:
    """Like `blocks`, but in the order of `ravel`, with at most `size` sites in each."""
    if 0 in shape:
        return
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= size)
    step, whole = size // math.prod(shape[axis + 1 :]), [slice(None)] * (len(shape) - axis - 1)
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield *outer, slice(start, start + step), *whole


def flatten(array: Array, index: tuple[Any, ...]) -> Array:
    """Put the sites of a block on one axis. Any axes after those of `index` stay."""
    return array[index].reshape(-1, *array.shape[len(index) :])


def fill(array: Array, index: tuple[Any, ...], values: Array) -> None:
    """Undo `flatten`, into `array`."""
    array[index] = values.reshape(array[index].shape)
