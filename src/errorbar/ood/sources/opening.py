"""Tell what kind of data set something is, and open it."""

import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from PIL.Image import Image

from errorbar._arrays import require_same_order
from errorbar._errors import InputError
from errorbar.ood.network import Network
from errorbar.ood.sources.batches import (
    Source,
    batch_size_for,
    grouped,
    is_unstacked,
    is_whole,
    sliced,
    split_batch,
    streamed,
)
from errorbar.ood.sources.files import file_names, holds_text, is_table_file, read_stored
from errorbar.ood.sources.huggingface import is_hf_data, open_hf_data

__all__ = ["Source", "batch_size_for", "open_source", "split_batch"]


def open_source(x: Any, y: Any, network: Network, *, labelled: bool, ordered: bool) -> Source:
    """Open any data.

    Args:
        labelled: Whether the targets are wanted. If not, they may be left unread.
        ordered: Whether the order of the examples matters.
    """
    if hasattr(sys.modules.get("keras"), "Function"):  # Keras 2 has none.
        from errorbar.ood.sources.keras import in_plain_form

        x, y = in_plain_form(x, y, network, ordered=ordered)
    x, y = unpaired(x) if y is None else (x, y)
    size, keywords = network.batch_size, _keywords(network)
    if is_hf_data(x):
        return open_hf_data(x, y, size, labelled=labelled)
    if isinstance(x, str | os.PathLike) or holds_text(x):
        computed = network.net is None or type(network.net) in (tuple, list)
        column = network.images and network.images.column
        found = read_stored(x, y, column, labelled=labelled, features=computed)
        return sliced(found.x, found.y, size)._replace(names=found.names, folders=found.folders)
    if isinstance(x, Image):
        x = [x]
    if is_whole(x):
        require_same_order(x.index if hasattr(x, "iloc") else None, y, "x")
        x, own = split_batch(x, keywords) if isinstance(x, Mapping) else (x, None)
        x = list(x) if type(x) is tuple and is_unstacked(x) else x
        return sliced(x, own if y is None else y, size)._replace(names=file_names(x))
    if y is not None:
        raise InputError("A data set, loader or iterator brings its own targets, so leave y out.")
    if (tf := sys.modules.get("tensorflow")) and isinstance(x, tf.data.Dataset):
        from errorbar.ood.sources.tensorflow import open_tf_data

        return open_tf_data(x, network, labelled=labelled, ordered=ordered)
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(x, data.Dataset):
        if isinstance(x, data.IterableDataset) or not hasattr(x, "__len__"):
            return Source(grouped(x, size, keywords))
        return Source(grouped(map(x.__getitem__, range(len(x))), size, keywords), len(x))
    if data and isinstance(x, data.DataLoader):
        from errorbar.data.batches import in_order

        x = in_order(x)
    if not isinstance(x, Iterable):
        raise InputError(f"x must be an array, a data set or batches, but got {x!r:.60}.")
    return Source(streamed(x, size, keywords))


def _keywords(network: Network) -> tuple[str, ...]:
    """Return the names of a PyTorch module's arguments, if batches go straight to it."""
    forward = getattr(type(network.net), "forward", None)
    direct = inspect.isfunction(forward) and network.preprocess is None
    return tuple(inspect.signature(forward).parameters) if direct else ()  # type: ignore[arg-type]


def unpaired(data: Any) -> tuple[Any, Any]:
    """Take `(x, y)` apart, where y may name a column. Anything else is x alone."""
    if type(data) is not tuple or len(data) != 2:
        return data, None
    x, y = data
    stored = isinstance(x, str | os.PathLike) and (is_whole(y) or is_table_file(x))
    return data if is_whole(x) or is_hf_data(x) or stored else (data, None)
