"""Where the spread of a score comes from.

In each fold, every initialisation is crossed with every order of the data. The analysis of variance
of that design parts the spread of one run's score (Bouthillier et al., 2021, name the sources).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, final

import numpy as np
import pandas as pd
from scipy import special

from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar.comparisons.criteria import within_range
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.splits import Run, runs_of, split_of
from errorbar.comparisons.statistics import CONFIDENCE, Design
from errorbar.metrics import Score
from errorbar.metrics.scores import aligned, spell
from errorbar.metrics.summaries import wilson
from errorbar.metrics.units import Sampling

SOURCES = ("test sample", "split", "initialisation", "data order", "both together")
_DRAWS = 20_000
_FEWEST_FOLDS, _USUAL_FOLDS = 3, 10


def sources_of(scores: Floats, blocks: list[Floats]) -> pd.DataFrame:
    """Return each source's standard deviation, its interval, and its share of the variance.

    The intervals are generalised ones (Weerahandi, 1993): each mean square is divided by a draw of
    its own chi-squared distribution.

    Args:
        scores: Shape `(fold, initialisation, order)`.
        blocks: For each fold, shape `(run, block)`: the scores of equal parts of its test set.
    """
    squares, freedom = np.transpose(_mean_squares(scores, blocks))
    noise = np.random.default_rng(0).chisquare(freedom, (_DRAWS, len(freedom))) / freedom
    draws = _components((squares / noise).T, *scores.shape[1:])
    low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=1).clip(0)
    variance = _components(squares, *scores.shape[1:]).clip(0)
    table = {"std": variance**0.5, "low": low**0.5, "high": high**0.5}
    return pd.DataFrame(table | {"share": variance / (variance.sum() or 1)}, index=list(SOURCES))


def _mean_squares(scores: Floats, blocks: list[Floats]) -> list[tuple[Any, int]]:
    """Return each with its degrees of freedom."""
    (folds, starts, orders), runs = scores.shape, scores[0].size
    parts = sum(one.shape[1] - 1 for one in blocks)
    found: list[tuple[Any, int]] = [
        (np.mean([one.mean(0).var(ddof=1) / one.shape[1] for one in blocks]), parts),
        (np.mean([_interaction(one) / one.size for one in blocks]), parts * (runs - 1)),
        (scores.mean((1, 2)).var(ddof=1), folds - 1),
        (scores.mean(2).var(1, ddof=1).mean(), folds * (starts - 1)),
        (scores.mean(1).var(1, ddof=1).mean(), folds * (orders - 1)),
        (np.mean(list(map(_interaction, scores))), folds * (starts - 1) * (orders - 1)),
    ]
    return found


def _interaction(table: Floats) -> float:
    rest = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    return float((rest**2).sum() / np.prod(np.subtract(table.shape, 1)))


def _components(squares: Floats, starts: int, orders: int) -> Floats:
    """Return unbiased variances, in the order of `SOURCES`. Noise can make one negative."""
    block, block_noise, fold, start, order, both = squares
    # Only what the runs have in common on a block is the test sample's.
    test = block - block_noise
    seeds = start / starts + order / orders - both / (starts * orders)
    return np.array([test, fold - seeds - test, start - both / orders, order - both / starts, both])


def spread_of(values: Floats, folds: int) -> Score:
    """Return the mean of some runs, and the range in which 95% of further ones should fall."""
    reach = special.stdtrit(folds - 1, (1 + CONFIDENCE) / 2) * math.sqrt(1 + 1 / folds)
    mean, margin = float(values.mean()), float(reach * values.std(ddof=1))
    return Score(mean, mean - margin, mean + margin)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Variance:
    """Why one candidate's score differs from run to run. Print it for a summary.

    Attributes:
        sources: For each source, the `std` that it gives one run's score, with `low` and `high`,
            and its `share` of the variance.
        one_run: The first run's score with the interval that its test set alone gives. For a
            classifier, also its accuracy, with the normal approximation.
        across_runs: The same scores' means, and the ranges that hold 95% of runs.
        cross_validated: Their means with 95% intervals.
        candidate: Its label.
        score: The name of the score.
        runs: How many times it was trained.
    """

    candidate: str
    score: str
    runs: int
    sources: pd.DataFrame
    one_run: Mapping[str, Score]
    across_runs: Mapping[str, Score]
    cross_validated: Mapping[str, Score]

    def __repr__(self) -> str:
        rows = [["source", "std", "95% interval", "share"]]
        for name, (*numbers, share) in self.sources.iterrows():
            std, low, high = spell(Score(*numbers))
            rows.append([str(name), std, f"{low} to {high}", f"{share:.0%}"])
        ranges = [["", *self.one_run]]
        for title, scores in (
            ("one run, from its test set alone", self.one_run),
            ("95% of runs", self.across_runs),
            ("cross-validated mean", self.cross_validated),
        ):
            ranges.append([title, *("{} ({} to {})".format(*spell(s)) for s in scores.values())])
        title = f"Why the {self.score} of {self.candidate} varies, over {self.runs} runs:"
        return "\n\n".join([title, aligned(rows), aligned(ranges)])


def runs_to_vary(dataset: Dataset, folds: int | None, seed: int) -> list[Run]:
    """Return enough folds to part the variance, each with two independent test examples."""
    most = min(_USUAL_FOLDS, len(dataset.units) // 2 // (1 + dataset.units.ordered))
    for number in range(most, _FEWEST_FOLDS - 1, -1) if folds is None else [folds]:
        plan = runs_of(dataset, number, [seed])
        tested = (dataset.units.of_row[split_of(dataset, run).held_out] for run in plan)
        if len(plan) >= _FEWEST_FOLDS and all(np.ptp(units) for units in tested):
            return plan
    raise InputError(
        f"Parting the variance needs at least {_FEWEST_FOLDS} folds, each with two independent "
        "rows, groups or times. Add more data" + ", or leave folds out" * (folds is not None) + "."
    )


def variance_of(
    label: str, score: str, kind: str, results: Sequence[Mapping[str, Any]], folds: int, seeds: int
) -> Variance:
    first, size = results[0], seeds**2
    names = dict.fromkeys([score, *{"accuracy"} & first["scores"].keys()])
    values = {name: np.array([float(one["scores"][name]) for one in results]) for name in names}
    blocks = [
        np.array([one["blocks"][score] for one in results[start : start + size]], dtype=float)
        for start in range(0, len(results), size)
    ]
    if not np.isfinite(values[score]).all():
        raise InputError(f"The {score} of {label} is infinite in some runs. Rank by another score.")
    if min(one.shape[1] for one in blocks) < 2:
        raise InputError(f"A fold has fewer than two test examples with a {score}. Add more data.")
    one_run = {n: Score(float(values[n][0]), *map(float, first["intervals"][n])) for n in names}
    if "accuracy" in names and kind == "labels":  # Pixels are not independent.
        sampling = Sampling(first["test_rows"], rates="normal")
        one_run["accuracy"] = wilson(one_run["accuracy"].value, len(sampling), sampling)
    overlap = float(np.mean([one["test_rows"] / one["train_rows"] for one in results]))
    design = Design(np.arange(len(results)) // size, overlap)
    across = {name: spread_of(each, folds) for name, each in values.items()}
    means = {name: design.mean(each) for name, each in values.items()}
    for ranges, name in product((across, means), names):
        ranges[name] = within_range(ranges[name], name, kind)
    return Variance(
        label,
        score,
        len(results),
        sources_of(values[score].reshape(folds, seeds, seeds), blocks),
        one_run,
        across,
        means,
    )
