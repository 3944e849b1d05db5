"""Gather examples whose inputs are several tensors, tensors of varying size, or texts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.examples import (
    Examples,
    key_arrays,
    require_rows,
    require_targets,
    table_targets,
    target_array,
)
from errorbar.data.meshes import refuse_padding
from errorbar.data.source import Source
from errorbar.data.sources.batches import are_texts
from errorbar.data.sources.datasets import TorchSource
from errorbar.data.sources.opening import collected
from errorbar.data.sources.tables import TableSource
from errorbar.data.sources.trees import TreeSource
from errorbar.data.tokenizer import Tokenizer
from errorbar.data.tree_inputs import TreeInputs, batches_of, texts_in, with_sites


def gather_trees(
    source: Source,
    whole: Source,
    held_out: Source | None,
    tokenizer: Tokenizer | None,
    *,
    task: str | None,
    group: Any = None,
    time: Any = None,
) -> Examples:
    """Return examples whose `x` has packed rows, with any held-out ones last.

    Args:
        whole: The `source`, collected.
    """
    whole = require_targets(whole)
    sizes = whole.sizes if isinstance(whole, TreeSource) else ()
    sizes = sizes or (len(whole.table if isinstance(whole, TableSource) else whole.y),)
    inputs, x = TreeInputs.fit(whole, sizes, tokenizer, task)
    found = _labelled(whole, inputs, x, task, group, time)
    require_rows(len(found.x), found.unlabelled)
    if isinstance(source, TorchSource) and _is_to_collate(source, inputs, x):
        found = replace(found, augmenting=source)
    if held_out is None:
        return found

    other = collected(held_out)
    if other.y is None and isinstance(other, TableSource) and found.names:
        other = replace(other, y=found.names[0] if len(found.names) == 1 else found.names)
    if other.y is None:
        raise InputError("The held-out set needs its targets. Give it as a pair, (x, y).")
    more = _labelled(other, inputs, inputs.read(other), task, None, None)
    if more.y.shape[1:] != found.y.shape[1:]:
        raise InputError("Both sets of examples must have their targets in the same form.")
    x, y = (np.concatenate([getattr(one, name) for one in (found, more)]) for name in "xy")
    texts = None if found.texts is None or more.texts is None else np.r_[found.texts, more.texts]
    found = replace(found, x=x, y=y, texts=texts, held_out=len(more.x))
    if found.known is None or more.known is None:
        return found
    sites = max(found.known.shape[1], more.known.shape[1])
    known = [np.pad(k, [(0, 0), (0, sites - k.shape[1])]) for k in (found.known, more.known)]
    return replace(found, x=with_sites(x, sites), known=np.vstack(known))


def _labelled(
    source: Source, inputs: TreeInputs, x: Array, task: str | None, group: Any, time: Any
) -> Examples:
    if isinstance(source, TableSource) and not inputs.tagging:
        labelled, found = table_targets(source, task, group, time)
        return replace(found, x=x[labelled], encoder=inputs, texts=_texts(source, inputs)[labelled])
    keys = key_arrays(source, group, time, len(x))
    if not inputs.tagging:
        if np.ndim(next(iter(source.y), 0)) > 1:
            raise InputError(
                "A target for each pixel needs one tensor of images. Stack the inputs as its bands."
            )
        texts = _texts(source, inputs)
        return Examples(x, *target_array(source.y, len(x)), *keys, encoder=inputs, texts=texts)
    y, known = inputs.labels(tags_in(source), x)
    for index, end in enumerate(known.sum(1).cumsum() if inputs.mesh else ()):
        nodes = inputs.nodes(x[index])
        refuse_padding(nodes[known[index, : len(nodes)]], y[:end], index)
    names = tuple(source.target_names) if isinstance(source, TableSource) else ()
    return Examples(x, y, names or None, *keys, encoder=inputs, known=known)


def _texts(source: Source, inputs: TreeInputs) -> Any:
    if not are_texts(batches := batches_of(source, inputs.column)):
        return None
    return np.fromiter((text for batch in batches for text in texts_in(batch)), object)


def tags_in(source: Source, usual: Sequence[str] | None = None) -> Any:
    """A table has each text's labels in one cell, with spaces between them."""
    if not isinstance(source, TableSource):
        return source.y
    names = usual if source.y is None else source.target_names
    return source.cells(names[0]) if names else source.y


def _is_to_collate(source: TorchSource, inputs: TreeInputs, x: Array) -> bool:
    """Whether training is to collate its own batches: to pad them alike, or to augment them.

    It cannot if the collate function sorts the examples, since a row is then not its own.
    """
    batch, y = next(source.batches(None, labelled=True).pairs)
    again = inputs.rows([batch])
    same = np.array_equal(inputs.keys(again), inputs.keys(x[: len(again)]))
    if (inputs.packing.fixed and same) or not source.collates:
        return False
    alone = (to_numpy(source.example(row)[1], "y").ravel() for row in range(len(again)))
    return all(
        np.array_equal(one, to_numpy(y[row], "y").ravel()[: len(one)], one.dtype.kind == "f")
        for row, one in enumerate(alone)
    )
