"""Some classes of a torch data set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, final

from torch.utils.data import Dataset, IterableDataset, Subset

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.data.sources.contents import label_of, relabelled
from errorbar.data.sources.datasets import labels_of
from errorbar.ood.datasets.choice import Choice


def split_torch(source: Any, choice: Choice) -> tuple[Dataset[Any], Dataset[Any]]:
    if (data := source.x) is not source.loader.dataset:
        raise InputError("A loader cannot be split by class. Give loader.dataset.")
    if not source.order:
        return _Filtered(data, choice.for_stream(), True), _Filtered(data, choice, False)
    inside, outside, numbers = choice.rows(labels_of(data))
    first = _Renumbered(data, numbers) if choice.renumber else data
    return Subset(first, inside.tolist()), Subset(data, outside.tolist())


@final
@dataclass(frozen=True, eq=False)
class _Renumbered(Dataset[Any]):
    data: Any
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Any:
        return relabelled(self.data[index], int(self.numbers[index]))


@final
@dataclass(frozen=True, eq=False)
class _Filtered(IterableDataset[Any]):
    data: Any
    choice: Choice
    known: bool

    def __iter__(self) -> Iterator[Any]:
        order = self.choice.known if self.known and self.choice.renumber else None
        for item in self.data:
            if self.choice.holds(label := label_of(item), known=self.known):
                yield relabelled(item, order.index(label)) if order else item
