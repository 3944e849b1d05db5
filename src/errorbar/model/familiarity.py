"""Recognise training rows without keeping them, so that nobody calibrates on them unawares."""

from typing import NamedTuple, Self

import numpy as np

from errorbar._arrays import Array, Floats, row_hashes

_MOST_HASHES = 16_384
_MOST_COLUMNS = 256


class Fingerprints(NamedTuple):
    """The smallest hashes of the training inputs, in order.

    Attributes:
        twins: The share of training rows with an equal one. New rows match that often by chance.
    """

    hashes: Array
    twins: float

    @classmethod
    def of(cls, x: Array) -> Self:
        hashes, counts = np.unique(_hashes(x), return_counts=True)
        return cls(hashes[:_MOST_HASHES], float(counts[counts > 1].sum() / len(x)))

    def seen(self, x: Array) -> Floats:
        """Return `(example, 2)`: 1 if trained on, 0 if not, NaN if unknown; and `twins`."""
        hashes = _hashes(x)
        found = self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes
        unknown = (hashes > self.hashes[-1]) & (len(self.hashes) == _MOST_HASHES)
        return np.column_stack([np.where(unknown, np.nan, found), np.full(len(x), self.twins)])


def _hashes(x: Array) -> Array:
    columns = x.reshape(len(x), int(np.prod(x.shape[1:])))
    return row_hashes(columns[:, :: -(-columns.shape[1] // _MOST_COLUMNS)]).view(np.int64)
