"""Deal normal examples into those that detectors learn from and those that are held out."""

from collections.abc import Callable, Iterator
from typing import final

import numpy as np

from errorbar._arrays import Array, Floats, row_hashes
from errorbar.ood.rows import FEATURES, KEYS, LOGITS, Rows
from errorbar.ood.summaries import Reservoir

MOST_HELD_OUT = 12_000
_MOST_HELD_OUT_BYTES = 2**29
_HASHES = 2**17
_RUN, _RUNS_AT_ONCE = 20, 500


@final
class Keys:
    """Uniform numbers, of which each run of 20 has one in every twentieth of 0..1.

    So a share is met closely though the number of rows is unknown, and batch sizes do not matter.
    """

    def __init__(self, seed: int) -> None:
        self._rng, self._left = np.random.default_rng(seed), np.zeros(0)

    def __call__(self, rows: Rows) -> Rows:
        while len(self._left) < len(rows):
            self._left = np.concatenate([self._left, self._more()])
        keys, self._left = np.split(self._left, [len(rows)])
        return Rows(rows._columns | {KEYS: keys}, rows._origin)

    def _more(self) -> Floats:
        strata = self._rng.permuted(np.tile(np.arange(_RUN), (_RUNS_AT_ONCE, 1)), axis=1)
        return (strata + self._rng.random(strata.shape)).ravel() / _RUN


def hold_out(blocks: Iterator[Rows], share: float, rest: Callable[[Rows], None]) -> Rows:
    """Return a share of the rows, up to a cap and in random order, and pass on all the others."""
    held = None
    for rows in blocks:
        stored = sum(column[:1].nbytes for column in rows._columns.values())
        held = held or Reservoir(
            min(MOST_HELD_OUT, max(_MOST_HELD_OUT_BYTES // stored, 150)), share
        )
        for others in held.add(rows):
            rest(others)
    assert held is not None
    rest(held.trim())
    return held.rows


@final
class Overlap:
    """Finds held-out rows that are training rows too. Of very many, it keeps the least hashes."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._size, self._below = 0, np.uint64(2**64 - 1)
        self._twins = 0.0

    def add(self, rows: Rows) -> None:
        self._parts.append(self._watched(rows))
        self._size += len(self._parts[-1])
        if self._size > 2 * _HASHES:
            self._below, self._twins = self._below >> np.uint64(1), self.twins
            kept = np.unique(np.concatenate(self._parts))
            self._parts = [kept[kept <= self._below]]
            self._size = len(self._parts[0])

    @property
    def twins(self) -> float:
        """The share of training rows that have a copy. New rows have one about as often."""
        counts = np.unique(np.concatenate(self._parts), return_counts=True)[1]
        return max(self._twins, counts[counts > 1].sum() / max(self._size, 1))

    def share(self, held_out: Rows) -> float:
        own = self._watched(held_out)
        return float(np.isin(own, np.concatenate(self._parts)).mean()) if len(own) else 0.0

    def _watched(self, rows: Rows) -> Array:
        hashes = _hashes(rows)
        return hashes[hashes <= self._below]


def _hashes(rows: Rows) -> Array:
    values = rows._columns[FEATURES if FEATURES in rows._columns else LOGITS]
    return row_hashes(np.column_stack([values.max(1), values.argmax(1), values.sum(1)]))
