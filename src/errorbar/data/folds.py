"""Hold rows out in such a way that nothing about them leaks into training."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from errorbar._errors import InputError

Rows = NDArray[np.intp]

FEWEST_UNITS = 3


class Split(NamedTuple):
    train: Rows
    held_out: Rows


@final
@dataclass(frozen=True)
class Units:
    """Sets of rows that always land in the same fold.

    Attributes:
        of_row: The number of each row's unit, counted from zero.
        strata: A class for each unit. Every fold gets its share of each class.
        ordered: The units are numbered in order of time, and a fold is an unbroken run of them.
        counted: A mask of the rows that may be held out, if not all may. The others are trained
            on, unless their unit is held out.
    """

    of_row: Rows
    strata: NDArray[Any] | None = None
    ordered: bool = False
    counted: NDArray[np.bool_] | None = None

    @classmethod
    def find(
        cls,
        x: NDArray[Any],
        y: NDArray[Any],
        *,
        group: NDArray[Any] | None = None,
        time: NDArray[Any] | None = None,
    ) -> Self:
        """Keep together the rows of a group, or else those of a time, or else repeated rows.

        Args:
            y: Class numbers `(example,)`, by which folds are balanced, or `(example, target)`.
        """
        if group is not None:
            units = _require_several(pd.factorize(group)[0], "group")
        elif time is not None:
            units = _require_several(pd.factorize(time)[0], "time")
        else:
            units = _repeated_rows(x, y)
        if time is not None:
            when = np.bincount(units, weights=pd.factorize(time, sort=True)[0]) / np.bincount(units)
            return cls(when.argsort(kind="stable").argsort()[units], ordered=True)
        return cls(units, y[np.unique(units, return_index=True)[1]] if y.ndim == 1 else None)

    def __len__(self) -> int:
        return int(self.of_row.max()) + 1

    @property
    def eligible(self) -> NDArray[np.bool_]:
        """A mask of the rows that may be held out."""
        return np.ones(len(self.of_row), bool) if self.counted is None else self.counted

    def splits(self, number: int, folds: int, rng: np.random.Generator) -> list[Split]:
        """Return `number` splits. Each run of `folds` of them holds out every row exactly once.

        `folds` is lowered to the number of units, if there are fewer.
        """
        if self.counted is not None:
            rows = np.flatnonzero(self.counted)
            parts = replace(self, counted=None).among(rows).splits(number, folds, rng)
            return [self._holding_out(rows[part.held_out]) for part in parts]
        folds, sizes, splits = min(folds, len(self)), np.bincount(self.of_row), []
        for index in range(number):
            if index % folds == 0:
                fold = (self._cut if self.ordered else self._deal)(sizes, folds, rng)[self.of_row]
            held_out = fold == index % folds
            splits.append(Split(np.flatnonzero(~held_out), np.flatnonzero(held_out)))
        return splits

    def among(self, rows: Rows) -> Self:
        """Return the units of some rows, as if there were no others."""
        kept, of_row = np.unique(self.of_row[rows], return_inverse=True)
        strata = None if self.strata is None else self.strata[kept]
        return type(self)(
            of_row, strata, self.ordered, None if self.counted is None else self.counted[rows]
        )

    def counting(self, rows: NDArray[np.bool_]) -> Self:
        """Hold out none but these rows, unless too few would be left."""
        rows = rows & self.eligible
        enough = np.count_nonzero(np.bincount(self.of_row[rows])) >= FEWEST_UNITS
        return replace(self, counted=rows) if enough and not rows.all() else self

    def periods(self, number: int) -> Self:
        """Join ordered units into at most so many periods, which are dealt like any other units."""
        of_row = self.of_row * min(number, len(self)) // len(self)
        return type(self)(of_row, counted=self.counted)

    def _holding_out(self, rows: Rows) -> Split:
        return Split(np.flatnonzero(~np.isin(self.of_row, self.of_row[rows])), rows)

    def _deal(self, sizes: Rows, folds: int, rng: np.random.Generator) -> Rows:
        """Sort by class and size, and deal each run of `folds` units out in random order."""
        strata = np.zeros(len(sizes)) if self.strata is None else self.strata
        order = rng.random(len(sizes)).argsort()
        order = order[np.lexsort((np.log2(sizes).astype(np.int8)[order], strata[order]))]
        hands = np.tile(np.arange(folds), (-(-len(sizes) // folds), 1))
        # Class by class, one order throughout keeps the rows of a rare class in different folds.
        hands = rng.permuted(hands, axis=1) if self.strata is None else rng.permutation(hands, 1)
        fold = np.empty_like(order)
        fold[order] = hands.ravel()[: len(sizes)]
        return fold

    @staticmethod
    def _cut(sizes: Rows, folds: int, rng: np.random.Generator) -> Rows:
        """Cut into runs of about equal size, latest first. The cuts move a little each time."""
        wanted = (np.arange(1, folds) + rng.uniform(-0.25, 0.25, folds - 1)) * sizes.sum() / folds
        cuts = np.searchsorted(np.cumsum(sizes) - sizes / 2, wanted)
        rank = np.arange(1, folds)
        cuts = np.maximum.accumulate(np.clip(cuts - rank, 0, len(sizes) - folds)) + rank
        return folds - 1 - np.searchsorted(cuts, np.arange(len(sizes)), side="right")


def in_proportion(weights: NDArray[Any], rng: np.random.Generator) -> Rows:
    """Return as many positions as weights, by systematic resampling: equal ones come once each."""
    ends = np.cumsum(weights if weights.any() else weights + 1)
    points = (np.arange(len(ends)) + rng.random()) * (ends[-1] / len(ends))
    return ends.searchsorted(points, "right").clip(max=len(ends) - 1)


def _require_several(units: Rows, role: str) -> Rows:
    if (distinct := units.max() + 1) < FEWEST_UNITS:
        raise InputError(
            f"The {role} has only {distinct} distinct value{'s' * int(distinct > 1)}, but holding "
            f"some out needs at least {FEWEST_UNITS}. Name a finer {role}, or none."
        )
    return units


def _repeated_rows(x: NDArray[Any], y: NDArray[Any]) -> Rows:
    """Number the distinct inputs, unless the table repeats them by design.

    A few doses with many replicates, or a handful of categories, will recur in new rows too.
    Holding all the rows of one out would measure a harder job than the user has.
    """
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    units = _number_rows(x)
    distinct = units.max() + 1
    if distinct >= len(x) / 2:
        return units
    copies = _number_rows(np.column_stack([units, y])).max() + 1 <= 1.1 * distinct
    measured = any(len(np.unique(column)) > 20 for column in x.T)
    return units if copies and measured else np.arange(len(x))


def first_copies(x: NDArray[Any] | pd.DataFrame, y: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the rows that are no copy of an earlier one.

    Rows that are equal by chance are not copies. They show in equal inputs with other targets, or
    in inputs that take few values.
    """
    table = x if isinstance(x, pd.DataFrame) else pd.DataFrame(x.reshape(len(x), -1), copy=False)
    head = table.iloc[:, :: table.shape[1] // 256 + 1]
    rows, first = _alike_rows(head.iloc[:, :: head.shape[1] // 4 + 1]), np.ones(len(y), bool)
    inputs = pd.util.hash_pandas_object(head.iloc[rows], index=False)
    again = pd.DataFrame(y.reshape(len(y), -1)[rows]).assign(inputs=inputs.to_numpy()).duplicated()
    if again.sum() >= 0.9 * inputs.duplicated().sum() > 0 and head.nunique().max() > 20:
        first[rows] = ~again.to_numpy()
    return first


def _alike_rows(some: pd.DataFrame) -> Rows:
    """Return the rows that equal another in some columns. Only they need a closer look."""
    return np.flatnonzero(pd.util.hash_pandas_object(some, index=False).duplicated(keep=False))


def _number_rows(values: NDArray[Any]) -> Rows:
    # Adding zero turns -0.0 into 0.0. Python's hash of bytes has 64 bits, so no two rows collide.
    hashes, glance = np.arange(len(values)), values[:, :: values.shape[1] // 4 + 1] + 0
    rows = _alike_rows(pd.DataFrame(glance))
    hashes[rows] = [hash((values[row] + 0).tobytes()) for row in rows.tolist()]
    return pd.factorize(hashes)[0]
