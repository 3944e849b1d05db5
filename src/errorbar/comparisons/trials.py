"""The job that tries one candidate in one run."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from errorbar._errors import InputError
from errorbar.calibrators.calibrator import calibrate
from errorbar.calibrators.choice import resolve_method
from errorbar.comparisons import training
from errorbar.comparisons.candidates import Candidate
from errorbar.comparisons.criteria import Criterion, measure, measure_pixels
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.splits import Run, calibration_split, learnable, split_of
from errorbar.data.folds import Split
from errorbar.jobs.job import REVISION, Job, JobContext, TableRow, key_of
from errorbar.model.model import Model, predictor_of

COSTS = ("fit_seconds", "predict_seconds")
_BLOCKS = 20


@final
@dataclass(frozen=True, eq=False)
class Trial(Job):
    """One candidate in one run.

    Attributes:
        blocks: Score parts of the test set too, to measure its sampling error.
        lightning: The arguments of a `Trainer`, if it trains under one.
    """

    data: str
    fingerprint: str
    kind: str
    candidate: Candidate
    fold: Run
    criterion: Criterion
    blocks: bool = False
    lightning: Mapping[str, Any] | None = None

    @property
    def label(self) -> str:
        seed, fold, *_ = self.fold
        return f"{self.candidate.label} on {self.data}, seed {seed}, fold {fold}"

    @property
    def _basis(self) -> dict[str, Any]:
        """What decides the rows and random numbers of training."""
        varied = {"start": self.fold.start, "order": self.fold.order, "lightning": self.lightning}
        return {
            "revision": REVISION,
            "data": self.fingerprint,
            "folds": self.fold.folds,
            "fold": self.fold.fold,
            "seed": self.fold.seed,
            "training_seed": self.fold.training_seed,
            "spares_rows": self.candidate.calibrator is not None,
        } | {name: value for name, value in varied.items() if value}

    @property
    def settings(self) -> dict[str, Any]:
        chosen = self.candidate.calibrator
        calibrator = {"calibrator": chosen and resolve_method(chosen, self.kind).spec()}
        judging = self.criterion.spec | ({"blocks": True} if self.blocks else {})
        return self._basis | self.candidate.recipe.spec | calibrator | judging

    @property
    def bundle(self) -> Hashable:
        recipe = self.candidate.recipe
        own = recipe.spec | {"method": None} if recipe.shares else recipe.spec
        return self.data, key_of(self._basis | own)

    def run(self, dataset: Dataset, context: JobContext) -> dict[str, Any]:
        recipe, chosen, seed = self.candidate.recipe, self.candidate.calibrator, self.fold.seed
        split = split_of(dataset, self.fold)
        rows, aside = split if chosen is None else calibration_split(dataset, split.train, seed)
        test = split.held_out[learnable(dataset, split)]
        if not len(test):
            raise InputError("No class of this fold's test rows is among its training rows.")
        trained = context.once(
            "fit",
            key_of(recipe.spec),
            lambda: training.train(dataset, rows, recipe, self.fold, context, self._basis),
        )
        began, calibrator, model = time.perf_counter(), None, trained.model
        if chosen is not None:
            calibrator = calibrate(*training.held_out(model, dataset, aside), method=chosen)
        seconds = trained.seconds + time.perf_counter() - began
        result = self._test(model, calibrator, dataset, Split(split.train, test))
        result |= {"fit_seconds": seconds, "untested_rows": len(split.held_out) - len(test)}
        if isinstance(model, Model):
            record = predictor_of(model).record
            net = {"net": _plain(record.net), "device": str(predictor_of(model).device)}
            result |= {"caveats": record.caveats, "resolved": {"head": record.head} | net}
        return result

    def rows(self, result: Mapping[str, Any]) -> Iterator[TableRow]:
        names = {"data": self.data, "candidate": self.candidate.label, **self.candidate.parts}
        yield (
            names | {"seed": self.fold.seed, "fold": self.fold.fold},
            {name: float(value) for name, value in result.get("scores", {}).items()},
            {name: result.get(name, np.nan) for name in (*COSTS, "train_rows", "test_rows")},
        )

    def _test(self, model: Any, calibrator: Any, dataset: Dataset, split: Split) -> dict[str, Any]:
        units, spent = dataset.units.of_row[split.held_out], [0.0]
        blocks = np.unique(units, return_inverse=True)[1] % _BLOCKS if self.blocks else None
        if self.kind.startswith("pixel"):
            pairs = training.predict_pixels(model, dataset, split.held_out, calibrator)
            result = measure_pixels(_timed(pairs, spent), self.criterion, self.kind, blocks)
        else:
            began = time.perf_counter()
            p, y = training.predict(model, dataset, split.held_out)
            p = p if calibrator is None else calibrator(p)
            spent[0] = time.perf_counter() - began
            result = measure(p, y, self.criterion, self.kind, units, blocks)
        sizes = {"train_rows": len(split.train), "test_rows": len(split.held_out)}
        return result | sizes | {"predict_seconds": spent[0]}


def trials_of(
    dataset: Dataset,
    candidates: Sequence[Candidate],
    runs: Sequence[Run],
    criterion: Criterion,
    **more: Any,
) -> list[Trial]:
    """Put runs first, so that when time is short all candidates have had about as many."""
    start = dataset.name, dataset.fingerprint, dataset.kind
    return [Trial(*start, one, run, criterion, **more) for run in runs for one in candidates]


def _timed(items: Iterator[Any], spent: list[float]) -> Iterator[Any]:
    began = time.perf_counter()
    for item in items:
        spent[0] += time.perf_counter() - began
        yield item
        began = time.perf_counter()


def _plain(net: dict[str, Any] | None) -> dict[str, Any] | None:
    """Leave out a library's whole configuration, which would dwarf the result."""
    return net and {name: value for name, value in net.items() if not isinstance(value, dict)}
