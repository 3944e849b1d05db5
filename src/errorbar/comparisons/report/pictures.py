"""The figures that a result can answer, each with its words."""

from collections.abc import Iterator
from functools import partial

from errorbar.comparisons.report import charts
from errorbar.comparisons.report.across import Ranks
from errorbar.comparisons.report.tables import numbered
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.variance import Variance
from errorbar.reports.figures import Picture, render

_WIDE, _HALF = 10.0, (4.8, 4.0)


def of_ranking(standings: Standings) -> Picture:
    size = len(standings.ranked)
    caption = "Mean scores with 95% intervals. " + (size > 1) * (
        "Go by the paired differences, from which the noise of the folds cancels: one whose "
        "interval misses zero is real. "
    )
    if standings.design.size < 2:
        caption = "The scores of one run, which have no intervals. "
    if charts.off_scale(standings)[: charts.MOST_RANKED].any():
        caption += "An arrow is a score off the scale. "
    caption += _cut(charts.MOST_RANKED, size)
    image = render(partial(charts.ranking, standings), _fitting(size), "svg")
    return Picture("Which differences are real?", caption.strip(), image)


def of_tradeoffs(standings: Standings) -> Iterator[Picture]:
    """Yield score against cost, and calibration, as far as there is anything to draw."""
    size, beyond = len(standings.ranked), charts.off_scale(standings)
    if size > 1 and not beyond.all():
        caption = "Nothing is both faster and better than a candidate on the front. "
        caption += "Blue ones cannot be told from the best. "
        if size > charts.MOST_CURVES:
            caption += "The front and the leaders are named where there is room. "
        if standings.table["fit_seconds"].min() < charts.LEAST_SECONDS:
            caption += "Times under a millisecond are drawn as one. "
        if beyond.any():
            caption += f"Off the scale, and not drawn: {beyond.sum():,} of {size:,}. "
        if size - beyond.sum() > charts.MOST_POINTS:
            caption += f"Only {charts.MOST_POINTS} of {size:,} are drawn."
        image = render(partial(charts.cost, standings), _HALF, "svg")
        yield Picture("What does a better score cost?", caption.strip(), image)
    leaders = standings.ranked[: charts.MOST_CURVES]
    every = dict(zip(numbered(leaders), map(standings.curve, leaders), strict=True))
    if curves := {name: curve for name, curve in every.items() if curve.size}:
        if of_numbers := standings.dataset.kind.endswith("numbers"):
            title = "Do intervals keep their promise?"
            caption = "Below the diagonal they are too narrow, and above it too wide. "
        else:
            title = "Do probabilities come true?"
            caption = "Below the diagonal is overconfident. Larger points hold more cases. "
        caption += _cut(charts.MOST_CURVES, size)
        if lacking := [name for name in every if name not in curves]:
            caption += f"There is no curve for {', '.join(lacking)}."
        image = render(partial(charts.calibration, curves, of_numbers), _HALF, "svg")
        yield Picture(title, caption.strip(), image)


def of_ranks(ranks: Ranks) -> Picture:
    caption = "A larger circle is a rank on more data sets. "
    if ranks.reach is not None:
        caption += "A mean rank in the blue band cannot be told from the best. "
    caption += _cut(charts.MOST_RANKED, len(ranks.labels))
    image = render(partial(charts.mean_ranks, ranks), _fitting(len(ranks.labels)), "svg")
    return Picture("Which does well everywhere?", caption.strip(), image)


def of_variance(variance: Variance) -> Picture:
    caption = "What each source adds to the spread of one run's score, with 95% intervals."
    image = render(partial(charts.sources, variance), (4.8, 2.6), "svg")
    return Picture("Where does the spread come from?", caption, image)


def _fitting(rows: int) -> tuple[float, float]:
    return _WIDE, 1.1 + 0.3 * min(rows, charts.MOST_RANKED)


def _cut(most: int, size: int) -> str:
    return f"Only the best {most} of {size:,} are drawn. " * (size > most)
