"""Which rows each run trains on, calibrates on and is tested on."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple, final

import numpy as np

from errorbar import _limits
from errorbar._errors import InputError, count, option
from errorbar.comparisons.datasets import Dataset
from errorbar.data.examples import FEWEST_TO_SPLIT
from errorbar.data.folds import FEWEST_UNITS, Rows, Split, Units

MOST_FOLDS = _limits.FOLDS.most
_USUAL_FOLDS = 5
_CALIBRATION_FOLDS = 5


@final
class Run(NamedTuple):
    """One fold under one seed. Every candidate gets the same.

    Attributes:
        folds: The number of folds, or 0 if the user gave the splits.
        start, order: As in `Problem`.
    """

    seed: int
    fold: int
    folds: int
    start: int = 0
    order: int = 0

    @property
    def training_seed(self) -> int:
        """Folds must not share one, or its noise would count as a difference that they all show."""
        return self.seed * MOST_FOLDS + self.fold


def seed_list(seeds: Any) -> list[int]:
    """Read a number of seeds, or a list of them."""
    found = range(int(seeds)) if isinstance(seeds, Integral) else seeds
    listed = list(found) if isinstance(found, Iterable) else []
    sound = all(isinstance(seed, Integral) and 0 <= int(seed) < 2**40 for seed in listed)
    if not (listed and sound and len({*listed}) == len(listed)):
        raise InputError(
            "seeds must be a number from 1 up, or a list of different whole numbers from 0 to "
            f"2**40 - 1, not {seeds!r:.60}."
        )
    return list(map(int, listed))


def runs_of(dataset: Dataset, folds: int | None, seeds: list[int]) -> list[Run]:
    """Plan the runs. Of the user's own splits, `folds` takes the first so many."""
    fewest = 1 if dataset.given else 2
    if folds is not None and not (isinstance(folds, Integral) and fewest <= folds <= MOST_FOLDS):
        raise InputError(f"folds must be from {fewest} to {MOST_FOLDS:,}, but got {folds}.")
    if dataset.given:
        number = len(dataset.given[: folds or MOST_FOLDS])
        return [Run(seed, fold, 0) for seed in seeds for fold in range(number)]
    most = len(dataset.units) // (1 + dataset.units.ordered)
    if (folds := int(folds or 0) or max(min(_USUAL_FOLDS, most), 2)) > most:
        fewer = f", or use {option('folds', most)}" * (most > 1)
        raise InputError(
            f"{dataset.name} has {count(len(dataset.units), 'independent row')}, groups or times, "
            f"too few for {folds} folds. Add more{fewer}."
        )
    runs = [Run(seed, fold, folds) for seed in seeds for fold in range(folds)]
    train = split_of(dataset, runs[0]).train
    rows, kept = len(train), len(np.unique(dataset.units.of_row[train]))
    if kept < FEWEST_UNITS and (dataset.examples.group is not None or dataset.units.ordered):
        raise InputError(
            f"A fold of {dataset.name} would train on {kept} groups or times, but a fit needs "
            f"{FEWEST_UNITS} to hold some out. Name finer ones, or add more."
        )
    if rows < FEWEST_TO_SPLIT and (dataset.fields or not dataset.kind.startswith("pixel")):
        raise InputError(
            f"A fold of {dataset.name} would train on {count(rows, 'row')}, but an error bar needs "
            f"at least {FEWEST_TO_SPLIT}. Add more rows."
        )
    return runs


def is_fixed(dataset: Dataset) -> bool:
    """Whether all seeds have the same splits."""
    return bool(dataset.given) or dataset.units.ordered


def split_of(dataset: Dataset, run: Run) -> Split:
    units = dataset.units
    if dataset.given:
        return dataset.given[run.fold]
    if units.ordered:
        return _forward(units, run.fold, run.folds)
    # Not the stream of the training seed, which deals the folds inside a fit.
    return units.splits(run.fold + 1, run.folds, np.random.default_rng([run.seed, 1]))[-1]


def _forward(units: Units, fold: int, folds: int) -> Split:
    """Cut the later half into periods, and train on all that came before each."""
    sizes, rank = np.bincount(units.of_row), np.arange(1, folds + 1)
    wanted = sizes.sum() * (1 + (rank - 1) / folds) / 2
    starts = np.searchsorted(np.cumsum(sizes) - sizes / 2, wanted)
    starts = np.maximum.accumulate(np.clip(starts - rank, 0, len(sizes) - folds - 1)) + rank
    period = np.searchsorted(starts, units.of_row, side="right") - 1
    return Split(np.flatnonzero(period < fold), np.flatnonzero(period == fold))


def calibration_split(dataset: Dataset, rows: Rows, seed: int) -> Split:
    """Set a fifth of `rows` aside, or the latest fifth. Every class stays among the rest."""
    units = dataset.units.among(rows)
    if len(units) < 2:
        raise InputError("A calibrator needs rows of its own, but there is only one group or time.")
    of_row = units.of_row
    train, aside = units.splits(1, _CALIBRATION_FOLDS, np.random.default_rng([seed, 2]))[0]
    needed = of_row[aside[~learnable(dataset, Split(rows[train], rows[aside]))]]
    held = np.isin(of_row, np.setdiff1d(of_row[aside], needed))
    return Split(rows[~held], rows[held])


def learnable(dataset: Dataset, split: Split) -> np.ndarray:
    """Tell which held-out rows can be scored. No model can predict a class that it never saw."""
    if dataset.task != "classification":
        return np.ones(len(split.held_out), dtype=bool)
    y = dataset.examples.y.ravel()
    known = set(y[split.train].tolist())
    return np.array([label in known for label in y[split.held_out].tolist()], dtype=bool)
