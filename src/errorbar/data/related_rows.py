"""Find the units, such as patients or hulls, of which a table has several rows each.

A unit is a block of rows that are equal in some columns. Candidates are lone columns, and sets of
columns that agree far more often than chance. A quick regression then predicts each candidate's
blocks from the other blocks. They are units if the rows of one err alike.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import NamedTuple, Self, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats
from errorbar.data.folds import Rows

_FEWEST_ROWS, _FEWEST_BLOCKS, _FEWEST_LEVELS = 20, 5, 8
_MOST_COLUMNS, _MOST_SEEDS, _MOST_TRIED = 40, 8, 8
_SEARCHED_ROWS, _TRIED_ROWS, _FOLDS = 10_000, 2000, 5
_MOST_FEATURES, _MOST_TARGETS, _MOST_BENDS, _COSINES = 100, 8, 200, 48
_LEAST_CLUMPING = 1.2
_LEAST_LIKENESS, _LARGE_BLOCK = 0.15, 5
_MOST_TOLD_APART = 200  # By one measurement alone, a network cannot memorise more units.


@final
class Blocks(NamedTuple):
    """Units of one kind.

    Attributes:
        columns: Those that are the same for all the rows of a unit.
        ids: Those of them that only name a unit, so that a new value says nothing.
    """

    columns: tuple[str, ...]
    of_row: Rows
    ids: tuple[str, ...] = ()

    @property
    def number(self) -> int:
        return int(self.of_row.max()) + 1


def find_units(features: Mapping[str, Array], ids: Mapping[str, Array], y: Array) -> list[Blocks]:
    """Return up to two kinds of unit, the finer first.

    Args:
        features: Each column's numbers, or its categories as objects.
        ids: Columns that the model does not see, but that may name a unit.
        y: Standardised targets `(example, target)`, or class numbers `(example,)`.
    """
    if len(y) < _FEWEST_ROWS:
        return []
    columns = {k: v for k, v in {**features, **ids}.items() if _may_repeat(v)}
    codes = {k: pd.factorize(v, use_na_sentinel=False)[0] for k, v in columns.items()}
    repeating = sorted((k for k in codes if _repeats(codes[k])), key=lambda k: -codes[k].max())
    named = [name for name in repeating if name not in features or features[name].dtype == object]
    candidates = _candidates({name: codes[name] for name in repeating[:_MOST_COLUMNS]}, named)
    if not candidates:
        return []
    regression, tried = _Regression.of(features, y), []
    for blocks in candidates:
        # Large blocks that agree in several columns are seldom chance, so the backtest may decide.
        plain = len(blocks.columns) > 1 and len(y) >= _LARGE_BLOCK * blocks.number
        if (likeness := regression.likeness(blocks)) < _LEAST_LIKENESS / (5 if plain else 1):
            continue
        lone = [name for name in blocks.columns if codes[name].max() + 1 == blocks.number]
        # Neighbouring doses or speeds have like effects, so a new one is no surprise.
        rough = [k for k in lone if k in named or not regression.is_smooth(features[k], blocks)]
        names = tuple(k for k in rough if k in named or not (features[k] % 1 > 0).any())
        if len(blocks.columns) > 1 or names or (rough and blocks.number <= _MOST_TOLD_APART):
            tried.append((likeness, blocks._replace(ids=names)))
    chosen = sorted(_choose(tried), key=lambda blocks: -blocks.number)
    return [
        _by_features(blocks, {k: codes[k] for k in features if k in codes}) for blocks in chosen
    ]


def _may_repeat(values: Array) -> bool:
    """Rule out most columns of measurements by a sort, which is far quicker than numbering them."""
    return values.dtype.kind != "f" or (np.diff(np.sort(values)) > 0).sum() < 0.75 * len(values)


def _repeats(codes: Rows) -> bool:
    """Whether there are several blocks, and at least half of the rows are not alone in theirs."""
    sizes = np.bincount(codes)
    return len(sizes) > 1 and 2 * int((sizes == 1).sum()) <= len(codes)


def _joined(first: Rows, second: Rows) -> Rows:
    return pd.factorize(first * (second.max() + 1) + second)[0]


def _agreement(codes: Rows) -> float:
    """Return the chance that two rows share a block."""
    sizes = np.bincount(codes)
    return max(float(sizes @ (sizes - 1)), 1e-9) / len(codes) / (len(codes) - 1)


def _candidates(codes: dict[str, Rows], named: Sequence[str]) -> list[Blocks]:
    rows = len(next(iter(codes.values()), ()))
    some = np.random.default_rng(0).permutation(rows)[:_SEARCHED_ROWS]
    sample = {name: values[some] for name, values in codes.items()}
    found: dict[bytes, tuple[float, Blocks]] = {}
    for seed in dict.fromkeys(
        [*codes][:_MOST_SEEDS] + [k for k in named if k in codes][:_MOST_SEEDS]
    ):
        for clumping, columns in _grown(seed, sample, complete=rows <= _SEARCHED_ROWS):
            of_row = reduce(_joined, map(codes.__getitem__, columns))
            blocks, sizes = Blocks(columns, of_row), np.bincount(of_row)
            fewest = _FEWEST_LEVELS if len(columns) == 1 and seed in named else _FEWEST_BLOCKS
            if len(sizes) >= fewest and sizes.max() <= 0.4 * rows and _repeats(of_row):
                found[of_row.tobytes()] = clumping, blocks
    lone = [blocks for _, blocks in found.values() if len(blocks.columns) == 1]
    several = sorted(
        (pair for pair in found.values() if len(pair[1].columns) > 1), key=lambda pair: -pair[0]
    )
    return lone + [blocks for _, blocks in several[:_MOST_TRIED]]


def _grown(
    seed: str, codes: dict[str, Rows], *, complete: bool
) -> Iterator[tuple[float, tuple[str, ...]]]:
    """Yield the seed with the columns that it settles, and then the set that clumps most.

    Clumping is how many times likelier than by chance two rows are to agree in all the columns.
    """
    chance = {name: _agreement(values) for name, values in codes.items()}
    columns, of_row, clumping, path = [seed], codes[seed], 1.0, []
    while True:
        agreement = _agreement(of_row)
        joined = {name: _joined(of_row, codes[name]) for name in codes if name not in columns}
        for name in [name for name, finer in joined.items() if finer.max() == _top(of_row)]:
            columns, clumping = [*columns, name], clumping / chance[name]
            del joined[name]
        path.append((clumping, tuple(columns)))
        gains = {
            name: _agreement(finer) / agreement / chance[name]
            for name, finer in joined.items()
            if _repeats(finer) or not complete
        }
        if max(gains.values(), default=0) < 0.95:
            break
        best = max(gains, key=gains.__getitem__)
        columns, of_row, clumping = [*columns, best], joined[best], clumping * gains[best]
    yield path[0]
    if max(path)[0] >= _LEAST_CLUMPING * path[0][0]:
        yield max(path)


def _top(codes: Rows) -> int:
    return int(np.count_nonzero(np.bincount(codes))) - 1


def _choose(tried: list[tuple[float, Blocks]]) -> list[Blocks]:
    """Take the blocks whose rows are most alike, and then any that cut across or lie in them."""
    # One measurement of a unit is a poor name for it, as two units may share its value.
    tried = [
        (likeness, blocks)
        for likeness, blocks in tried
        if blocks.ids
        or len(blocks.columns) > 1
        or not any({*blocks.columns} < {*finer.columns} for _, finer in tried)
    ]
    if not tried:
        return []
    most, first = max(tried, key=lambda pair: pair[0])
    if not first.ids:  # A column that seldom changes within a unit may have split it.
        coarser = [b for likeness, b in tried if likeness >= 0.7 * most and _is_within(first, b)]
        first = min(coarser, key=lambda blocks: blocks.number)
    others = [
        (likeness, blocks)
        for likeness, blocks in tried
        if likeness >= 2 * _LEAST_LIKENESS
        and blocks.number >= _FEWEST_LEVELS
        and (_crosses(first, blocks) or (first.ids and blocks.number >= 3 * first.number))
    ]
    return [first, *(blocks for _, blocks in sorted(others, key=lambda pair: pair[0])[-1:])]


def _is_within(fine: Blocks, coarse: Blocks) -> bool:
    return _joined(fine.of_row, coarse.of_row).max() < fine.number


def _crosses(first: Blocks, second: Blocks) -> bool:
    cells = _joined(first.of_row, second.of_row).max() + 1
    return cells >= 2 * max(first.number, second.number)


def _by_features(blocks: Blocks, codes: Mapping[str, Rows]) -> Blocks:
    """Leave out the columns that the model does not see, unless the units need them."""
    seen = tuple(name for name in blocks.columns if name in codes)
    enough = seen and reduce(_joined, map(codes.__getitem__, seen)).max() + 1 == blocks.number
    ids = tuple(name for name in blocks.ids if name in codes)
    return blocks._replace(columns=seen if enough else blocks.columns, ids=ids)


@final
@dataclass(frozen=True)
class _Regression:
    """Ridge regression on a broken line in each column, and random cosines of them all."""

    columns: dict[str, Array]
    y: Floats

    @classmethod
    def of(cls, features: Mapping[str, Array], y: Array) -> Self:
        commonest = np.argsort(-np.bincount(y))[:_MOST_TARGETS] if y.ndim == 1 else None
        y = y[:, :_MOST_TARGETS] if commonest is None else np.equal.outer(y, commonest)
        return cls(dict(islice(features.items(), _MOST_FEATURES)), y.astype(np.float64))

    def likeness(self, blocks: Blocks) -> float:
        """Return the intraclass correlation of held-out errors, less two standard errors."""
        units, errors = self._errors(blocks, self.columns)
        errors = np.arcsinh(errors / (np.abs(errors).mean(0) + 1e-12))
        errors = (errors - errors.mean(0)) / (errors.std(0) + 1e-12)
        sizes, sums = np.bincount(units), pd.DataFrame(errors).groupby(units).sum().to_numpy()
        others = sizes[units] - 1
        products = (errors * (sums[units] - errors)).mean(1)[others > 0] / others[others > 0]
        error = math.sqrt(2 * (1 / others[others > 0]).sum()) / max(len(products), 1)
        return float(products.mean()) - 2 * error if len(products) else 0.0

    def is_smooth(self, values: Floats, blocks: Blocks) -> bool:
        """Whether the effects of blocks with neighbouring `values` are alike."""
        others = {k: v for k, v in self.columns.items() if k not in blocks.columns}
        errors = pd.DataFrame(self._errors(blocks, others)[1])
        effects = errors.groupby(values[_some_blocks(blocks.of_row)]).mean().to_numpy()
        # The von Neumann ratio, which is 2 for effects in random order.
        return bool(
            len(effects) > 1
            and (np.diff(effects, axis=0) ** 2).mean(0).sum() < 0.8 * effects.var(0).sum()
        )

    def _errors(self, blocks: Blocks, columns: Mapping[str, Array]) -> tuple[Rows, Floats]:
        rows = _some_blocks(blocks.of_row)
        x = _basis([values[rows] for values in columns.values()], len(rows))
        y, units = self.y[rows] - self.y[rows].mean(0), pd.factorize(blocks.of_row[rows])[0]
        fold = (np.random.default_rng(0).permutation(units.max() + 1) % _FOLDS)[units]
        parts = [(x[fold == k], y[fold == k]) for k in range(_FOLDS)]
        grams = np.array([inputs.T @ inputs for inputs, _ in parts])
        moments = np.array([inputs.T @ targets for inputs, targets in parts])
        weights = np.linalg.solve(
            grams.sum(0) - grams + np.eye(x.shape[1]), moments.sum(0) - moments
        )
        for k, own in enumerate(weights):
            y[fold == k] -= parts[k][0] @ own
        return units, y


def _basis(columns: list[Array], rows: int) -> Floats:
    lines, bends = [np.ones((rows, 1))], list[Floats]()
    for values in columns:
        codes = pd.factorize(values, sort=values.dtype != object)[0]
        if values.dtype == object:
            commonest = np.argsort(-np.bincount(codes + 1))[: _MOST_BENDS // len(columns)] - 1
            lines.append(np.equal.outer(codes, commonest) * 1.0)
        else:
            ranks = np.where(codes < 0, 0, 2 * codes / max(codes.max(), 1) - 1)[:, None]
            knots = np.linspace(-1, 1, min(codes.max() + 1, 6, _MOST_BENDS // len(columns)))[1:-1]
            lines, bends = [*lines, ranks], [*bends, np.abs(ranks - knots)]
    x, rng = np.hstack(lines), np.random.default_rng(0)
    angles = x @ rng.normal(0, 2 / math.sqrt(len(lines)), (x.shape[1], _COSINES))
    return np.hstack(
        [x, *bends, np.cos((angles + rng.uniform(0, 7, _COSINES)).astype(np.float32)) / 3]
    )


def _some_blocks(of_row: Rows) -> Rows:
    """Return the rows of whole blocks, thinned only where few blocks would be too many rows."""
    rng, sizes = np.random.default_rng(0), np.bincount(of_row)
    order = rng.permutation(len(sizes))
    kept = order[: max(int((sizes[order].cumsum() <= _TRIED_ROWS).sum()), 60)]
    return np.sort(rng.permutation(np.flatnonzero(np.isin(of_row, kept)))[:_TRIED_ROWS])
