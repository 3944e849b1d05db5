"""The page that shows how candidates compare, on one data set or on many."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from errorbar._files import HTML_REPORT, StrPath, require_writable
from errorbar.metrics import Score
from errorbar.plots import comparison as charts
from errorbar.plots.comparison import MOST_RANKED, numbered
from errorbar.reports.page import MOST_ROWS, Cell, Row, Table, cell_of, spell_p, write_page
from errorbar.reports.pictures import Picture, picture, render
from errorbar.reports.provenance import provenance

if TYPE_CHECKING:
    from errorbar.comparisons.ranks import Ranks
    from errorbar.comparisons.standings import Standings
    from errorbar.comparisons.variance import Variance

_MOST_DRAWN, _MOST_PAIRED, _MOST_CURVES = 40, 6, 6


def write_report(
    standings: Sequence["Standings"],
    path: StrPath,
    *,
    ranks: "Ranks | None" = None,
    variance: "Variance | None" = None,
) -> Path:
    """Write one HTML file, which needs no network.

    Args:
        standings: One for each data set.
        ranks: Those across the data sets. They come first, if there are several.
        variance: Adds the sources of one candidate's variance.
    """
    require_writable(path, HTML_REPORT)
    return write_page(
        path,
        "comparison.html",
        across=_across(ranks) if ranks and len(standings) > 1 else None,
        sets=[_data_set(one, drawn=index < _MOST_DRAWN) for index, one in enumerate(standings)],
        most_drawn=_MOST_DRAWN,
        variance=variance and _variance(variance),
        origins=list(map(provenance, standings)),
    )


def _data_set(standings: "Standings", *, drawn: bool) -> dict[str, Any]:
    notes, ranked, tied = standings.notes, standings.ranked, standings.tied
    part: dict[str, Any] = {
        "name": standings.dataset.name,
        "verdict": standings.verdict or [f"{ranked[0]} is the only candidate."],
        "notes": notes[:MOST_ROWS],
        "hidden_notes": len(notes[MOST_ROWS:]),
    }
    if not ranked:
        return part
    ranking, lead = _ranking(standings), f"{ranked[0]} {'leads' if ranked[1:] else 'stands alone'}"
    lead += f", with a mean {standings.score} of {ranking.rows[0].cells[0].text}"
    if len(tied) > 1 and standings.design.size > 1:
        lead = f"{len(tied):,} candidates tie, and {standings.recommended} is the cheapest"
    return part | {
        "lead": lead,
        "heading": standings.heading,
        "level": f"{100 * standings.criterion.level:g}%",
        "ranking": ranking,
        "wins": _wins(standings) if ranked[1:] else None,
        "pictures": [_scores(standings), *_cost(standings), *_curves(standings)] if drawn else [],
    }


def _ranking(standings: "Standings") -> Table:
    table, score = standings.table.head(MOST_ROWS), standings.score
    others = [name for name in standings.other_scores if table[name].notna().any()]
    rows: list[Row] = []
    for name, row in zip(numbered(table.index), table.to_dict("records"), strict=True):
        gap = Score(row["difference"], row["difference_low"], row["difference_high"])
        paired = [cell_of(gap), Cell(spell_p(row["p_value"]))] if rows else [Cell(), Cell()]
        cells = [cell_of(Score(row[score], row["low"], row["high"]), strong=True)]
        cells += paired * (len(table) > 1) + [cell_of(row[other]) for other in others]
        cells += [Cell(f"{row[cost]:,.3f}") for cost in ("fit_seconds", "predict_seconds")]
        rows.append(Row(name, cells, row["tied"]))
    header = ["Candidate", score, *["Difference", "p"] * (len(table) > 1), *others]
    return Table([*header, "Fit (s)", "Predict (s)"], rows, len(standings.ranked) - len(rows))


def _wins(standings: "Standings") -> Table:
    """Return the probability that each row beats each column, for the leading few."""

    def cell(first: str, second: str) -> Cell:
        value, low, high = standings.contrast(first, second).wins
        return Cell(f"{value:.0%}", f"{low:.0%} to {high:.0%}" * (standings.design.size > 1))

    names = numbered(leaders := standings.ranked[:_MOST_PAIRED])
    cells = [[Cell() if a == b else cell(a, b) for b in leaders] for a in leaders]
    return Table(["", *names], list(map(Row, names, cells)))


def _scores(standings: "Standings") -> Picture:
    size = len(standings.ranked)
    caption = "Mean scores with 95% intervals. " + (size > 1) * (
        "Go by the paired differences, from which the noise of the folds cancels: one whose "
        "interval misses zero is real. "
    )
    if standings.design.size < 2:
        caption = "The scores of one run, which have no intervals. "
    if charts.off_scale(standings)[:MOST_RANKED].any():
        caption += "An arrow is a score off the scale. "
    image = render(partial(charts.ranking, standings), _wide(size), "svg")
    return Picture("Scores and their differences", caption + _cut(MOST_RANKED, size), image)


def _cost(standings: "Standings") -> Iterator[Picture]:
    size, beyond = len(standings.ranked), charts.off_scale(standings)
    if size > 1 and not beyond.all():
        caption = "Nothing is both faster and better than a candidate on the Pareto front. "
        caption += "Hollow points are clearly worse than the best. "
        if size > charts.MOST_NAMED:
            caption += "The front and the leaders are named. "
        if standings.table["fit_seconds"].min() < charts.LEAST_SECONDS:
            caption += "Times under a millisecond are drawn as one. "
        if beyond.any():
            caption += f"Off the scale, and not drawn: {beyond.sum():,} of {size:,}. "
        caption += _cut(charts.MOST_POINTS, size - beyond.sum())
        yield picture(partial(charts.cost, standings), "Score against training time", caption)


def _curves(standings: "Standings") -> Iterator[Picture]:
    leaders = standings.ranked[:_MOST_CURVES]
    every = dict(zip(numbered(leaders), map(standings.curve, leaders), strict=True))
    if curves := {name: curve for name, curve in every.items() if curve.size}:
        title = "Reliability diagrams"
        caption = "Below the diagonal is overconfident. Larger points hold more cases. "
        if of_numbers := standings.dataset.kind.endswith("numbers"):
            title = "Calibration curves"
            caption = "Below the diagonal the intervals are too narrow, and above it too wide. "
        caption += _cut(_MOST_CURVES, len(standings.ranked))
        if lacking := [name for name in every if name not in curves]:
            caption += f"There is no curve for {', '.join(lacking)}."
        yield picture(partial(charts.calibration, every, of_numbers), title, caption)


def _across(ranks: "Ranks") -> dict[str, Any]:
    words: dict[str, Any] = {"verdict": ranks.verdict(), "notes": ranks.notes}
    if not (size := len(ranks.labels)):
        return words
    rows, best = [], ranks.values.min(1)
    for name, own in zip(numbered(ranks.labels[:MOST_ROWS]), ranks.values.T, strict=False):
        cells = [Cell(f"{r:g}", strong=r == top) for r, top in zip(own, best, strict=True)]
        rows.append(Row(name, [Cell(f"{own.mean():.2f}", strong=True), *cells]))
    caption = "A larger circle is a rank on more data sets. "
    if ranks.reach is not None:
        caption += "A mean rank in the blue band cannot be told from the best. "
    caption += _cut(MOST_RANKED, size)
    return words | {
        "table": Table(["Candidate", "Mean rank", *ranks.sets], rows, size - len(rows)),
        "picture": picture(partial(charts.mean_ranks, ranks), "Mean ranks", caption, _wide(size)),
    }


def _variance(variance: "Variance") -> dict[str, Any]:
    sources = [
        Row(str(name).capitalize(), [cell_of(Score(*numbers)), Cell(f"{share:.0%}")])
        for name, (*numbers, share) in variance.sources.iterrows()
    ]
    kinds = {
        "One run, with the interval that its test set alone gives": variance.one_run,
        "The range that holds 95% of runs": variance.across_runs,
        "The cross-validated mean, with its interval": variance.cross_validated,
    }
    ranges = [Row(kind, list(map(cell_of, scores.values()))) for kind, scores in kinds.items()]
    caption = "What each source adds to the spread of one run's score, with 95% intervals."
    draw = partial(charts.sources, variance)
    return {
        "of": variance,
        "picture": picture(draw, "Sources of variance", caption, (4.8, 2.6)),
        "sources": Table(["Source", "Standard deviation", "Share of the variance"], sources),
        "ranges": Table(["", *variance.one_run], ranges),
    }


def _wide(rows: int) -> tuple[float, float]:
    return 10, 0.8 + 0.3 * min(rows, MOST_RANKED)


def _cut(most: int, size: int) -> str:
    return f"Only the best {most} of {size:,} are drawn. " * int(size > most)
