"""Meshes: examples with inputs and targets at each of their nodes, whose number may vary."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from errorbar._arrays import Array, Floats, refuse, to_numpy
from errorbar._errors import InputError, count
from errorbar.data.packing import tensors_in
from errorbar.data.source import Source
from errorbar.data.sources.batches import are_texts
from errorbar.data.sources.trees import TreeSource


def are_meshes(source: Source) -> bool:
    """Whether the targets can be nothing else: fractions, one or a few for each node."""
    if not isinstance(source, TreeSource) or source.y is None or are_texts(source.x[0]):
        return False
    if hasattr(source.y, "columns") or not np.ndim(next(iter(source.y), 0)):
        return False
    rows = [
        to_numpy(np.ma.getdata(row) if np.ma.isMA(row) else row, "y")
        for row in islice(source.y, 1000)
    ]
    if rows[0].ndim > 2 or not any(row.dtype.kind == "f" and (row % 1 > 0).any() for row in rows):
        return False
    if len({*map(len, rows)}) > 1:
        return True
    with suppress(InputError):  # The inputs may be no tensors with nodes.
        real = real_nodes(source.x[0])
        return real.shape[1] == len(rows[0]) and (rows[0].ndim == 2 or not real.all())
    return False


def real_nodes(batch: Any) -> Array:
    """Return a mask `(mesh, node)` that is False on padding.

    Masks mark either the padding or the rest, and a wall's flag looks like one. So the padding is
    what a mask or the lengths set apart at the end, if the inputs hold only one number there.
    """
    tensors = tensors_in(batch)
    first = max(tensors, key=lambda one: (one.ndim == 3, one.ndim > 1, one.dtype.kind == "f"))
    if first.ndim < 2:
        raise InputError(f"A mesh needs inputs of shape (mesh, node, feature), not {first.shape}.")
    shape = first.shape[:2]
    for one in tensors:
        if one.shape == shape[:1] and one.dtype.kind in "iu":
            real = np.arange(shape[1]) < one[:, None]
        elif one.shape in (shape, (*shape, 1)) and one is not first:
            real = one.reshape(shape) == one.reshape(shape)[:, :1]
        else:
            continue
        at_the_end = real[:, 0].all() and (real[:, :-1] >= real[:, 1:]).all()
        if at_the_end and len(np.unique(first[~real])) == 1:
            return real
    return np.ones(shape, bool)


def node_values(y: Any, sizes: Sequence[int]) -> Floats:
    """Return `(mesh, node)`, and any channels, with NaN where a value is missing or padding."""
    rows = [to_numpy(np.ma.filled(row * 1.0, np.nan) if np.ma.isMA(row) else row, "y") for row in y]
    if len(rows) != len(sizes):
        raise InputError(f"x has {count(len(sizes), 'mesh')}, but y has values for {len(rows):,}.")
    values = np.full((len(rows), max(sizes), *rows[0].shape[1:]), np.nan)
    for index, (row, size) in enumerate(zip(rows, sizes, strict=True)):
        shaped = row.ndim in (1, 2) and row.shape[1:] == values.shape[2:] and len(row) >= size
        if not shaped or row.dtype.kind not in "biuf" or _are_several(row[size:]):
            raise InputError(
                f"Mesh {index} has {count(size, 'node')}, but its y has shape {row.shape} and type "
                f"{row.dtype}. Give inputs as (node, feature), and numbers as (node,) or (node, "
                "channel), with NaN for those that are missing."
            )
        values[index, :size] = row[:size]
    refuse(np.isinf(values), "y", "infinite value", "Mark missing values with NaN.")
    return values


def read_nodes(y: Any, sizes: Sequence[int]) -> tuple[Floats, Array]:
    """Return the targets of the nodes that have them all, and a mask `(mesh, node)` of those."""
    values = node_values(y, sizes)
    known: Any = ~np.isnan(values).reshape(*values.shape[:2], -1).any(-1)
    fix = "Leave those out. A node counts only if it has a value in every channel."
    refuse(~known.any(1), "y", "example without a known node", fix)
    return values[known], known


def refuse_padding(nodes: Floats, y: Floats, index: int) -> None:
    """Take the inputs and the targets of one mesh's known nodes."""
    if len(nodes) > 2 and (nodes[-1] == nodes[-2]).all() and np.all(y[-1] == y[-2]):
        raise InputError(
            f"The last nodes of mesh {index} are all alike, as padding is. Pad y with NaN, or pad "
            "x with 0 and give the network a mask of the nodes."
        )


def _are_several(values: Array) -> bool:
    return len(np.unique(values[values == values])) > 1
