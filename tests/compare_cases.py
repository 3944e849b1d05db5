"""Cheap data and baselines whose scores are known, for comparisons and studies."""

import numpy as np

import errorbar as eb
from errorbar.comparisons.candidates import calibrator_entry, grid, method_entry, net_entry
from errorbar.comparisons.criteria import Criterion
from errorbar.comparisons.datasets import open_dataset
from errorbar.comparisons.splits import runs_of
from errorbar.comparisons.trials import trials_of
from errorbar.jobs.engines.serial import Serial
from errorbar.jobs.execute import bundled, execute, outcomes_of
from errorbar.jobs.store import Folder


def line(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, x.sum(1) + rng.normal(size=rows)


def fixed(std=1.0, shift=0.0):
    """A baseline that learns nothing. With the defaults, it is the truth of `line`."""
    return lambda x, y, seed: lambda new: eb.Normal(new.sum(1) + shift, std)


def plan(methods, calibrators=("none",), data=None, folds=2, epochs=3, net=None, head=None, **more):
    dataset = data or open_dataset(*line())
    entries = [net_entry(net)], [*map(method_entry, methods)], [*map(calibrator_entry, calibrators)]
    candidates = grid(*entries, head, eb.Training(epochs=epochs))
    runs = runs_of(dataset, folds, [0])
    return dataset, trials_of(dataset, candidates, runs, Criterion(), **more)


def scores(dataset, trials, path, engine=None, **options):
    """Do what is missing, and return each trial's scores, or its status if it has none."""
    folder = Folder(path)
    execute(bundled(trials), {dataset.name: dataset}, engine or Serial(1), folder, **options)
    found = outcomes_of(trials, folder)
    return [one.record["result"]["scores"] if one.record else one.status for one in found]
