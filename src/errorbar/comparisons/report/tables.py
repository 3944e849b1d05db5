"""The page's tables, as text."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, final

import numpy as np

from errorbar._arrays import Floats
from errorbar.comparisons.standings import COSTS, RANKING_COLUMNS, Standings
from errorbar.comparisons.variance import Variance
from errorbar.metrics import Score
from errorbar.metrics.scores import spell

MOST_ROWS, MOST_PAIRED = 200, 6
MISSING = "\N{EN DASH}"


@final
class Cell(NamedTuple):
    """`under` is in small print."""

    text: str = ""
    under: str = ""
    strong: bool = False


@final
class Row(NamedTuple):
    name: str
    cells: list[Cell]
    marked: bool = False


@final
class Table(NamedTuple):
    """`hidden` counts the rows that were left out."""

    header: list[str]
    rows: list[Row]
    hidden: int = 0


def numbered(labels: Sequence[str]) -> list[str]:
    """The place tells apart labels that are the same once shortened."""
    return [f"{place}. {label}" for place, label in enumerate(labels, 1)]


def spell_p(p: float, equals: str = "") -> str:
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def ranking(standings: Standings) -> Table:
    table, score = standings.table.head(MOST_ROWS), standings.score
    own = (score, *RANKING_COLUMNS, "wins", "tied", *COSTS)
    others = [name for name in table.columns if name not in own and table[name].notna().any()]
    rows: list[Row] = []
    for name, row in zip(numbered(list(table.index)), table.to_dict("records"), strict=True):
        gap = Score(row["difference"], row["difference_low"], row["difference_high"])
        paired = [_interval(gap), Cell(spell_p(row["p_value"]))] if rows else [Cell(), Cell()]
        cells = [_interval(Score(row[score], row["low"], row["high"]))._replace(strong=True)]
        cells += paired * (len(table) > 1) + [_number(row[other]) for other in others]
        rows.append(Row(name, cells + [Cell(f"{row[cost]:,.3f}") for cost in COSTS], row["tied"]))
    header = ["Candidate", score, *["Difference", "p"] * (len(table) > 1), *others]
    return Table([*header, "Fit (s)", "Predict (s)"], rows, len(standings.ranked) - len(rows))


def wins(standings: Standings) -> Table:
    """Return the probability that each row beats each column, for the leading few."""
    leaders = standings.ranked[:MOST_PAIRED]

    def cell(first: str, second: str) -> Cell:
        value, low, high = standings.contrast(first, second).wins
        return Cell(f"{value:.0%}", f"{low:.0%} to {high:.0%}" * (standings.design.size > 1))

    names = numbered(leaders)
    cells = [[Cell() if a == b else cell(a, b) for b in leaders] for a in leaders]
    return Table(["", *names], list(map(Row, names, cells)))


def ranks(sets: Sequence[str], labels: Sequence[str], values: Floats) -> Table:
    """`values` has shape `(set, candidate)`."""
    best = values.min(1)
    rows = [
        Row(
            name,
            [Cell(f"{own.mean():.2f}", strong=True)]
            + [Cell(f"{r:g}", strong=r == top) for r, top in zip(own, best, strict=True)],
        )
        for name, own in zip(numbered(labels[:MOST_ROWS]), values.T, strict=False)
    ]
    return Table(["Candidate", "Mean rank", *sets], rows, len(labels) - len(rows))


def sources(variance: Variance) -> Table:
    rows = [
        Row(str(name).capitalize(), [_interval(Score(*numbers)), Cell(f"{share:.0%}")])
        for name, (*numbers, share) in variance.sources.iterrows()
    ]
    return Table(["Source", "Standard deviation", "Share of the variance"], rows)


def ranges(variance: Variance) -> Table:
    kinds: dict[str, Mapping[str, Score]] = {
        "One run, with the interval that its test set alone gives": variance.one_run,
        "The range that holds 95% of runs": variance.across_runs,
        "The cross-validated mean, with its interval": variance.cross_validated,
    }
    rows = [Row(kind, list(map(_interval, scores.values()))) for kind, scores in kinds.items()]
    return Table(["", *variance.one_run], rows)


def _interval(score: Score) -> Cell:
    if not math.isfinite(score.value):
        return _number(score.value)
    value, low, high = spell(score)
    return Cell(value, f"{low} to {high}" if np.isfinite(score).all() else "no interval")


def _number(value: float) -> Cell:
    if math.isnan(value):
        return Cell(MISSING)
    return Cell(spell(Score(value, value, value))[0].replace("inf", "∞"))
