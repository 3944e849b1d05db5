"""Some classes of a torch data set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.sources.batches import TARGET_KEYS
from errorbar.ood.datasets.choice import Choice


def split_torch(source: Any, choice: Choice) -> tuple[Dataset[Any], Dataset[Any]]:
    if (data := source.x) is not source.loader.dataset:
        raise InputError("A loader cannot be split by class. Give loader.dataset.")
    if not source.order:
        return _Filtered(data, choice.for_stream(), True), _Filtered(data, choice, False)
    inside, outside, numbers = choice.rows(_labels(data))
    first = _Renumbered(data, numbers) if choice.renumber else data
    return Subset(first, inside.tolist()), Subset(data, outside.tolist())


def _labels(data: Any) -> Array:
    if type(data) is Subset:
        return _labels(data.dataset)[to_numpy(data.indices, "indices")]
    if isinstance(data, TensorDataset) and len(data.tensors) > 1:
        return to_numpy(data.tensors[1], "y")
    stored = getattr(data, "targets", getattr(data, "labels", None))
    if stored is not None and getattr(data, "target_transform", None) is None:
        labels = to_numpy(stored, "y")
        # Elsewhere than in torchvision, such an attribute can mean anything.
        some = range(0, len(data), max(len(data) // 8, 1))
        if labels.shape == (len(data),) and all(labels[i] == _label(data[i]) for i in some):
            return labels
    return np.array([_label(data[index]) for index in range(len(data))])


def _key(item: Any) -> Any:
    if isinstance(item, tuple | list) and len(item) > 1:
        return 1
    if isinstance(item, Mapping) and (keys := [key for key in TARGET_KEYS if key in item]):
        return keys[0]
    raise InputError("The data set must give (x, y), or dictionaries with a 'label'.")


def _label(item: Any) -> Any:
    label = to_numpy(item[_key(item)], "y")
    return (label if label.size == 1 else label.argmax()).item()


def _relabelled(item: Any, label: int) -> Any:
    return {**item, _key(item): label} if isinstance(item, Mapping) else (item[0], label, *item[2:])


@final
@dataclass(frozen=True, eq=False)
class _Renumbered(Dataset[Any]):
    data: Any
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Any:
        return _relabelled(self.data[index], int(self.numbers[index]))


@final
@dataclass(frozen=True, eq=False)
class _Filtered(IterableDataset[Any]):
    data: Any
    choice: Choice
    known: bool

    def __iter__(self) -> Iterator[Any]:
        order = self.choice.known if self.known and self.choice.renumber else None
        for item in self.data:
            if self.choice.holds(label := _label(item), known=self.known):
                yield _relabelled(item, order.index(label)) if order else item
