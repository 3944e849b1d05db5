"""Deal each member's rows into batches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar.data.folds import Rows, in_proportion
from errorbar.data.lazy import Data
from errorbar.training.settings import Schedule


def batch_rows(
    rows: Sequence[Rows], schedule: Schedule, rng: np.random.Generator, weights: Array | None = None
) -> Iterator[Tensor]:
    """Yield `(member, batch)` row numbers. Epochs run into each other, so no batch is short."""
    size, left = schedule.batch_size, schedule.steps
    queues = [own[:0] for own in rows]
    while left:
        steps = min(left, 128)
        for member, own in enumerate(rows):
            epochs = -((len(queues[member]) - steps * size) // len(own))
            if epochs > 0:
                fresh = np.tile(own, (epochs, 1))
                for epoch in () if weights is None else fresh:
                    epoch[:] = own[in_proportion(np.take(weights, own), rng)]  # type: ignore[arg-type]
                fresh = rng.permuted(fresh, axis=1)
                queues[member] = np.concatenate([queues[member], fresh.ravel()])
        block = np.stack([queue[: steps * size].reshape(steps, size) for queue in queues], axis=1)
        queues = [queue[steps * size :] for queue in queues]
        left -= steps
        yield from torch.from_numpy(block)


def take(x: Data, y: Data, batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return ((_at(x, rows), _at(y, rows)) for rows in batches)


def _at(data: Data, rows: Tensor) -> Tensor:
    """Return `data[rows]`, which `index_select` does several times faster."""
    if not isinstance(data, Tensor):
        return data[rows]
    return data.index_select(0, rows.flatten().to(data.device)).unflatten(0, rows.shape)
