"""A tensor too large for memory, whose rows are made when they are asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar._threads import spread
from errorbar.data.folds import Rows

MOST_IN_MEMORY = 2**29  # Bytes.
_BYTES_AT_ONCE = 2**26


@final
@dataclass(frozen=True)
class Lazy:
    """Does the little that training needs of a tensor. Indexing gives a real one, on the CPU.

    Attributes:
        make: Returns the row with a given number.
        threads: Whether that may run in several at once, and takes long enough to gain by it.
    """

    make: Callable[[int], Array]
    rows: Rows
    threads: bool = False

    device = torch.device("cpu")

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Tensor:
        rows = self.rows[index.cpu().numpy() if isinstance(index, Tensor) else index]
        made = np.empty((rows.size, *self._first.shape), self._first.dtype)
        numbers = rows.ravel().tolist()

        def fill(position: int) -> None:
            made[position] = self.make(numbers[position])

        spread(fill, len(made), threads=self.threads)
        return torch.from_numpy(made).unflatten(0, rows.shape)

    @cached_property
    def _first(self) -> Array:
        return self.make(int(self.rows[0]))

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self), *self._first.shape])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return self.shape.numel()

    def is_floating_point(self) -> bool:
        return self._first.dtype.kind == "f"

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[first : first + size] for first in range(0, len(self), size))

    def loaded(self, device: torch.device) -> "Data":
        """Return a real tensor if it is small enough."""
        if len(self) * self._first.nbytes > MOST_IN_MEMORY:
            return self
        whole = torch.empty(self.shape, dtype=self[:1].dtype, device=device)
        size = max(_BYTES_AT_ONCE // self._first.nbytes, 1)
        for place, part in zip(whole.split(size), self.split(size), strict=True):
            place.copy_(part)
        return whole


Data = Tensor | Lazy


def subset(data: Data, rows: Rows) -> Data:
    """Return some rows, which stay unread if they are."""
    return replace(data, rows=data.rows[rows]) if isinstance(data, Lazy) else data[rows]
