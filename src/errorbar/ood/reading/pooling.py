"""Reduce a layer's output to one vector for each example, as soon as it exists."""

from typing import Any

import numpy as np

from errorbar._arrays import Array, Floats, row_blocks, to_numpy
from errorbar._errors import InputError
from errorbar.ood.network import Pooling


def pooled(tensor: Any, channels: str, how: Pooling, mask: Array | None) -> Array:
    """Return a new array of shape `(example, feature)`.

    Args:
        mask: Shape `(example, token)`, and zero for padding. It holds for layers of that length.
    """
    if tensor.ndim <= 2 and isinstance(how, str):
        return np.array(to_numpy(tensor, "features")).reshape(len(tensor), -1)
    maps = _by_position(tensor, channels)
    real = _real(mask, maps.shape[1])
    if how == "mean" and real is None:
        return to_numpy(maps.mean(1), "features")  # On the tensor's own device.
    maps = to_numpy(maps, "features")
    if callable(how):
        return _checked(to_numpy(how(maps.copy()), "What pool returns"), len(maps))
    if how == "flatten":
        return np.array(maps if real is None else maps * real[..., None]).reshape(len(maps), -1)
    real = np.ones(maps.shape[:2], dtype=bool) if real is None else real
    if how == "first":
        return maps[np.arange(len(maps)), real.argmax(1)]
    if how == "max":
        return np.where(real[..., None], maps, -np.inf).max(1)
    return maps.sum(1, where=real[..., None]) / real.sum(1, keepdims=True, dtype=maps.dtype)


def gram_sums(tensor: Any, channels: str, orders: tuple[int, ...], mask: Array | None) -> Floats:
    """Return the signed q-th roots of the row sums of H H', where H is the map to the power q.

    Those sums are H (H' 1), so the Gram matrix itself is never formed.
    """
    maps = to_numpy(_by_position(tensor, channels), "features").swapaxes(1, 2)
    real, sums = _real(mask, maps.shape[2]), np.empty((len(maps), len(orders), maps.shape[1]))
    ones = np.ones(maps.shape[1])
    for rows in row_blocks(len(maps), maps[0].size, cells=2**15):
        base = maps[rows].astype(np.float64, order="K")
        if real is not None:
            base *= real[rows, None]
        power, reached = base.copy(order="K"), 1
        for index, order in enumerate(orders):
            for _ in range(order - reached):
                power *= base
            reached = order
            sums[rows, index] = (power @ (ones @ power)[..., None])[..., 0]
    roots = np.sign(sums) * np.abs(sums) ** (1 / np.array(orders)[:, None])
    return roots.reshape(len(maps), -1)


def _by_position(tensor: Any, channels: str) -> Any:
    """Return `(example, position, channel)`."""
    if tensor.ndim <= 2:
        return tensor.reshape(len(tensor), 1, -1)
    if channels == "first":
        return tensor.reshape(len(tensor), tensor.shape[1], -1).swapaxes(1, 2)
    return tensor.reshape(len(tensor), -1, tensor.shape[-1])


def _real(mask: Array | None, positions: int) -> Array | None:
    return mask != 0 if mask is not None and mask.shape[1:] == (positions,) else None


def _checked(features: Array, examples: int) -> Array:
    if features.ndim != 2 or len(features) != examples:
        raise InputError(
            f"pool must return one row for each of {examples} examples, but returned shape "
            f"{features.shape}. It gets an array of shape (example, position, channel)."
        )
    return features
