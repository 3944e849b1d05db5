"""Read arrays out of torch data sets and loaders."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils import data
from torch.utils.data import DataLoader, Dataset

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, listing

_INPUT_KEYS = ("x", "input", "inputs", "image", "features")
_TARGET_KEYS = ("y", "target", "targets", "label", "labels")


def is_batched(source: object) -> bool:
    return isinstance(source, Dataset | DataLoader | Iterator)


def batches_of(source: Any) -> Iterable[Any]:
    return DataLoader(source, batch_size=256) if isinstance(source, Dataset) else source


def in_order(source: Any) -> Iterable[Any]:
    """Return batches of every example in the data set's order, whatever a loader's own settings."""
    if not isinstance(source, DataLoader) or source.batch_size is None:
        return batches_of(source)
    sampler: Any = source.sampler
    resamples = type(sampler) is data.RandomSampler and (
        sampler.replacement or len(sampler) != len(sampler.data_source)
    )
    if resamples or isinstance(sampler, data.WeightedRandomSampler):
        raise InputError(
            "This loader repeats some examples and skips others, which would distort probabilities "
            "and lose the order of the rows. Pass loader.dataset."
        )
    settings = {name: getattr(source, name) for name in ("batch_size", "collate_fn", "num_workers")}
    if type(sampler) is data.SubsetRandomSampler:
        return DataLoader(source.dataset, sampler=sampler.indices, **settings)
    if type(sampler) in (data.RandomSampler, data.SequentialSampler):
        return DataLoader(source.dataset, **settings)
    return source


def split_batch(batch: Any) -> tuple[Any, Any]:
    """Return the inputs of a batch, and its targets or None."""
    if isinstance(batch, Mapping):
        x, y = ([batch[k] for k in keys if k in batch] for keys in (_INPUT_KEYS, _TARGET_KEYS))
        if len(x) != 1 or len(y) > 1:
            raise InputError(
                f"A batch has the keys {listing(batch)}. It needs one of {listing(_INPUT_KEYS)} "
                f"for the inputs, and one of {listing(_TARGET_KEYS)} for the targets."
            )
        return x[0], y[0] if y else None
    if isinstance(batch, tuple | list) and len(batch) > 0 and hasattr(batch[0], "shape"):
        if len(batch) > 2:
            raise InputError(f"A batch has {len(batch)} parts. It must be (inputs, targets).")
        return batch[0], batch[1] if len(batch) == 2 else None
    return batch, None


def collect(source: Any) -> tuple[Array, Array]:
    """Read all the inputs and targets into memory."""
    pairs = [split_batch(batch) for batch in in_order(source)]
    if not pairs or any(y is None for _, y in pairs):
        raise InputError("x must give batches of (inputs, targets), but it gave no targets.")
    try:
        x, y = (
            np.concatenate([to_numpy(p, "x") for p in part]) for part in zip(*pairs, strict=True)
        )
    except ValueError as error:
        raise InputError(f"The batches of x must agree in shape, but {error}.") from error
    return x, y
