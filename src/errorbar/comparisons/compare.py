"""Compare methods on the user's data."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from errorbar._errors import ErrorbarError, InputError, option, warn
from errorbar._keywords import explains_keywords
from errorbar._settings import Named
from errorbar.calibrators.choice import resolve_method
from errorbar.comparisons.candidates import (
    Entry,
    calibrator_entry,
    grid,
    method_entry,
    net_entry,
)
from errorbar.comparisons.comparison import Comparison, try_all
from errorbar.comparisons.criteria import Criterion
from errorbar.comparisons.datasets import hints, open_dataset
from errorbar.comparisons.obstacles import obstacles, shortlist
from errorbar.comparisons.splits import runs_of, seed_list
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.trials import trials_of
from errorbar.data.images.settings import Images
from errorbar.data.tables import Columns
from errorbar.heads.base import HEADS, Head
from errorbar.jobs.engines import choose_engine
from errorbar.jobs.engines.base import Engine, Resources
from errorbar.jobs.engines.serial import Serial
from errorbar.jobs.execute import check_budget
from errorbar.model.fitting.problem import settings
from errorbar.training.settings import Training


@explains_keywords()
def compare(
    x: Any,
    y: Any = None,
    *,
    methods: Any = None,
    calibrators: Any = None,
    head: str | Head | None = None,
    net: Any = None,
    task: str | None = None,
    training: Training | None = None,
    columns: Columns | None = None,
    images: Images | None = None,
    group: Any = None,
    time: Any = None,
    bounds: Any = None,
    calibrate: bool = True,
    folds: int | None = None,
    seeds: int | Iterable[int] = 2,
    score: str | None = None,
    level: float = 0.9,
    utility: Any = None,
    actions: Any = None,
    budget: float | None = None,
    workers: int | None = 1,
    tokenizer: Any = None,
) -> Comparison:
    """Cross-validate methods on the same folds and seeds, and tell which differences are real.

    The data, `head`, `net`, `task`, `training`, `columns`, `images`, `bounds`, `calibrate` and
    `tokenizer` are as in `fit`.

    Args:
        methods: Names or settings, in a list, or a dictionary that gives them labels. By default,
            a shortlist. A function is a baseline: `function(x, y, seed)` trains, and returns a
            function from new inputs to a prediction.
        calibrators: The same for calibrators. Each is tried after each method, on a fifth of the
            training rows that the method is then denied. Add "none" to see the methods alone too.
        group: Rows of one group are always in the same fold.
        time: Each fold is a period in the later half, and is predicted from all earlier rows.
        folds: By default 5.
        seeds: How many, or which. Each deals the folds anew, and trains with other random numbers.
        score: What ranks. By default "crps" for numbers and "nll" for labels.
        level: That of the intervals and sets that are scored.
        utility, actions: As in `decide`. The mean utility of the decisions then ranks.
        budget: Stop after so many seconds, and rank on the runs that all have finished.
        workers: How many processes train. None is one for each core, or for each GPU.
    """
    check_budget(budget)
    criterion, training = (
        Criterion.checked(score, level, utility, actions),
        settings(training, Training),
    )
    network, head = net_entry(net), None if head is None else HEADS.resolve(head)
    named = None if methods is None else _entries(methods, method_entry)
    steps = _entries("none" if calibrators is None else calibrators, calibrator_entry)
    chosen, engine = seed_list(seeds), _engine(workers, training)
    dataset = open_dataset(
        x,
        y,
        name=Path(x).name if isinstance(x, str | os.PathLike) else "The data",
        **hints([network], head) | ({"task": task} if task else {}),
        columns=columns,
        images=images,
        group=group,
        time=time,
        bounds=bounds,
        calibrate=calibrate,
        tokenizer=tokenizer,
        progress=training.progress,
    )
    criterion.check(dataset)
    runs = runs_of(dataset, folds, chosen)
    candidates = grid(
        [network], shortlist(dataset) if named is None else named, steps, head, training
    )
    for step in steps:
        if step.value is not None:
            resolve_method(step.value, dataset.kind)
    faults = obstacles(dataset, candidates)
    # What the user did not name may well not suit their head.
    if faults and (named is not None or len(faults) == len(candidates)):
        raise InputError(next(iter(faults.values())))
    unsuited = {f"{one.parts['method']} was not tried. {why}": 0 for one, why in faults.items()}
    dataset = replace(dataset, caveats=(*dataset.caveats, *unsuited))
    trials = trials_of(dataset, [one for one in candidates if one not in faults], runs, criterion)
    outcomes = try_all(dataset, trials, engine, budget=budget, progress=training.progress)
    standings = Standings(dataset, criterion, outcomes)
    if not standings.ranked:
        if failed := [one for one in outcomes if one.error]:
            raise ErrorbarError(f"Every candidate failed. {failed[0].job.label}: {failed[0].error}")
        if not any(one.record for one in outcomes):
            more = option("budget", max(round(4 * (budget or 1)), 1))
            raise ErrorbarError(f"Nothing finished in time. Allow more, as in {more}.")
        raise InputError(
            f"No candidate's predictions have a {standings.score}. Name another score."
        )
    for label, reason in standings.unranked.items():
        warn(f"{label} is not ranked. {reason}")
    return Comparison(standings, engine, training.progress)


def _entries(given: Any, read: Callable[[Any], Entry]) -> list[Entry]:
    if isinstance(given, Mapping) and "name" not in given:
        return [read(one)._replace(label=str(label)) for label, one in given.items()]
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping | Named)
    return list(map(read, given if several else [given]))


def _engine(workers: int | None, training: Training) -> Engine:
    import torch

    if workers == 1:
        return Serial()
    on_gpus = torch.cuda.is_available() and training.device in ("auto", "cuda")
    gpus = min(torch.cuda.device_count() / (workers or 1), 1) if on_gpus else 0
    return choose_engine("local", workers, Resources(gpus=gpus), {})
