"""Torch's data sets and loaders."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from typing import Any, final

import numpy as np
import scipy
from torch import Tensor, from_numpy
from torch.utils import data
from torch.utils.data import DataLoader, Dataset

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.source import Batches, Source
from errorbar.data.sources.batches import grouped, is_tree, split_batch, split_example, streamed
from errorbar.data.sources.contents import label_of

_ROWS_TO_COMPARE = 128


@final
class TorchSource(Source):
    """Its examples come in the data set's order, whatever a loader's own settings."""

    streams = True

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        x = self.x
        if isinstance(x, DataLoader):
            if self.needs.foreign or not (self.order and self._is_plain()):
                return Batches(streamed(self.loader, size, self.needs))
            items = map(x.dataset.__getitem__, self.order)
            return Batches(grouped(items, x.batch_size, self.needs), len(self.order))
        if isinstance(x, data.IterableDataset) or not hasattr(x, "__len__"):
            return Batches(grouped(x, size, self.needs))
        return Batches(grouped(map(x.__getitem__, range(len(x))), size, self.needs), len(x))

    @cached_property
    def loader(self) -> Any:
        return in_order(self.x)

    @cached_property
    def order(self) -> list[Any]:
        """The data set's number for each example, or nothing if they cannot be read singly."""
        dataset = self.loader.dataset
        single = not isinstance(dataset, data.IterableDataset) and hasattr(dataset, "__len__")
        return list(self.loader.sampler) if single and self.loader.batch_size else []

    def example(self, row: int) -> tuple[Any, Any]:
        """Return one input and its target, as the loader's collate function gives them."""
        item = self.loader.dataset[self.order[row]]
        if (batch := self._collated(item)) is None:
            return split_example(item, self.needs)
        x, y = split_batch(batch, self.needs)
        return x if is_tree(x) else x[0], None if y is None else y[0]

    @property
    def crs(self) -> Any:
        """That of a TorchGeo data set, whose sampler asks for rectangles and not for numbers."""
        placed = self.order and isinstance(self.order[0], Iterable)
        return getattr(self.loader.dataset, "crs", None) if placed else None

    def rectangle(self, row: int) -> tuple[float, float, float, float]:
        """Return the left, bottom, right and top of such an example. A batch rounds them."""
        if hasattr(query := self.order[row], "minx"):  # Before TorchGeo 0.8.
            return query.minx, query.miny, query.maxx, query.maxy
        x, y, *_ = query
        return x.start, y.start, x.stop, y.stop

    @property
    def overlap(self) -> float:
        """The share of such examples whose centre lies within another."""
        if self.crs is None:
            return 0.0
        low, high = np.split(np.array([*map(self.rectangle, range(len(self.order)))]), 2, axis=1)
        centres = (low + high) / np.median(high - low, 0)  # In halves of a side.
        nearest = scipy.spatial.KDTree(centres).query(centres, [2], p=np.inf)[0]
        return float(np.mean(nearest < 1 + 1e-6))

    @property
    def collates(self) -> bool:
        """Whether its loader can make a batch of any examples."""
        return isinstance(self.x, DataLoader) and bool(self.order)

    def _collated(self, item: Any) -> Any:
        """Return a batch of one item, or None if collating only lists or stacks them."""
        collate = self.loader.collate_fn
        batch = [item] if collate is data.default_collate else collate([item])
        if not (isinstance(batch, Mapping | list | tuple) or hasattr(batch, "shape")):
            raise InputError(
                f"The loader's batches are of type {type(batch).__name__}. Let its collate "
                "function give a dictionary or a tuple of tensors."
            )
        return None if isinstance(batch, list) and len(batch) == 1 and batch[0] is item else batch

    def _is_plain(self) -> bool:
        """Whether the loader adds nothing to its data set but the order."""
        if self.x.collate_fn is data.default_collate:
            return not self.x.num_workers
        return self._collated(self.x.dataset[self.order[0]]) is None

    def augments(self, x: Array) -> bool:
        """Whether a second reading gives other inputs than `x`, the first."""
        seen = 0
        for batch, _ in self.batches(_ROWS_TO_COMPARE, labelled=False).pairs if self.order else ():
            again = to_numpy(batch, "x")
            if not np.array_equal(again.ravel(), x[seen : seen + len(again)].ravel()):
                return True
            if (seen := seen + len(again)) >= _ROWS_TO_COMPARE:
                break
        return False


def labels_of(dataset: Any) -> Array:
    """Return a data set's labels, without reading its examples if it keeps them apart."""
    if type(dataset) is data.Subset:
        return labels_of(dataset.dataset)[to_numpy(dataset.indices, "indices")]
    if isinstance(dataset, data.TensorDataset) and len(dataset.tensors) > 1:
        return to_numpy(dataset.tensors[1], "y")
    stored = getattr(dataset, "targets", getattr(dataset, "labels", None))
    if stored is not None and getattr(dataset, "target_transform", None) is None:
        labels = to_numpy(stored, "y")
        # Elsewhere than in torchvision, such an attribute can mean anything.
        some = range(0, len(dataset), max(len(dataset) // 8, 1))
        if labels.shape == (len(dataset),) and all(labels[i] == label_of(dataset[i]) for i in some):
            return labels
    return np.array([label_of(dataset[index]) for index in range(len(dataset))])


def label_names_of(x: Any) -> tuple[str, ...]:
    """Return the `classes` of a torchvision data set, unless it changes its targets."""
    while isinstance(x, DataLoader | data.Subset):
        x = x.dataset
    names = getattr(x, "classes", None)
    named = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(x.classes) if named and getattr(x, "target_transform", None) is None else ()


def in_order(source: Any) -> DataLoader[Any]:
    """Return a loader of every example in the data set's order."""
    if isinstance(source, Dataset):
        if hasattr(source, "crs") and hasattr(source, "index"):
            raise InputError(
                "A TorchGeo data set has no examples until a sampler cuts them. Pass "
                "DataLoader(dataset, sampler=GridGeoSampler(...), collate_fn=stack_samples)."
            )
        return DataLoader(source, batch_size=256)
    if source.batch_size is None and source.batch_sampler and hasattr(source.dataset, "crs"):
        patches = [patch for batch in source.batch_sampler for patch in batch]
        return DataLoader(source.dataset, sampler=patches, **_workers_of(source))
    if source.batch_size is None:
        return source
    sampler: Any = source.sampler
    resamples = type(sampler) is data.RandomSampler and (
        sampler.replacement or len(sampler) != len(sampler.data_source)
    )
    if resamples or isinstance(sampler, data.WeightedRandomSampler):
        raise InputError(
            "This loader repeats some examples and skips others, which would distort probabilities "
            "and lose the order of the rows. Pass loader.dataset."
        )
    settings = {"batch_size": source.batch_size, **_workers_of(source)}
    if type(sampler) is data.SubsetRandomSampler:
        return DataLoader(source.dataset, sampler=sampler.indices, **settings)
    if type(sampler) in (data.RandomSampler, data.SequentialSampler):
        return DataLoader(source.dataset, **settings)
    if isinstance(source.dataset, data.IterableDataset):
        return source
    return DataLoader(source.dataset, sampler=list(sampler), **settings)  # It may be random.


def without_weighted_sampler(x: Any) -> tuple[Any, Array | None]:
    """Return a loader that reads its data set in order, and the weights that its sampler had."""
    if not (isinstance(x, DataLoader) and isinstance(x.sampler, data.WeightedRandomSampler)):
        return x, None
    return DataLoader(x.dataset, x.batch_size, **_workers_of(x)), x.sampler.weights.cpu().numpy()


def _workers_of(loader: DataLoader[Any]) -> dict[str, Any]:
    names = "collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context", "timeout"
    return {name: getattr(loader, name) for name in (*names, "prefetch_factor")}


@final
@dataclass(frozen=True)
class Redraw:
    """Reads chosen rows of a data set anew, so that they are augmented and collated afresh.

    Attributes:
        encode: Turns the user's inputs and targets into the network's.
    """

    source: TorchSource
    encode: Callable[[Any, Any], tuple[Array, Array]]

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield inputs and targets for each `(member, example)` tensor of row numbers."""
        source, (batches, shapes) = self.source, tee(batches)
        wanted = ([source.order[row] for row in rows.flatten().tolist()] for rows in batches)
        loader = DataLoader(
            source.loader.dataset, batch_sampler=wanted, **_workers_of(source.loader)
        )
        for batch, rows in zip(loader, shapes, strict=True):
            x, y = self.encode(*split_batch(batch, source.needs))
            yield from_numpy(x).unflatten(0, rows.shape), from_numpy(y).unflatten(0, rows.shape)
