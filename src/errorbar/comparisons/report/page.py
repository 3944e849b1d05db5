"""Assemble the page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from errorbar._errors import InputError
from errorbar._files import HTML_REPORT, StrPath, require_writable
from errorbar.comparisons import wording
from errorbar.comparisons.report import pictures, tables
from errorbar.comparisons.report.across import Ranks
from errorbar.comparisons.report.provenance import provenance
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.variance import Variance
from errorbar.reports.page import fill

_MOST_DRAWN = 40


def write_report(
    standings: Sequence[Standings], path: StrPath, *, variance: Variance | None = None
) -> Path:
    """Write one HTML file, which needs no network.

    Args:
        standings: One for each data set. With several, ranks across them come first.
        variance: Adds the sources of one candidate's variance.
    """
    if not standings or not all(one.outcomes for one in standings):
        raise InputError("A report needs at least one data set, and a job on each. Add some.")
    if not isinstance(variance, Variance | None):
        raise InputError(f"variance must be what .variance() returns, but got {variance!r:.60}.")
    require_writable(path, HTML_REPORT)
    fill(
        path,
        "comparisons/report/comparison.html",
        across=_across(Ranks.of(standings)) if len(standings) > 1 else None,
        sets=[_data_set(one, drawn=index < _MOST_DRAWN) for index, one in enumerate(standings)],
        most_drawn=_MOST_DRAWN,
        variance=variance and _variance(variance),
        origins=list(map(provenance, standings)),
    )
    return Path(path).expanduser()


def _across(ranks: Ranks) -> dict[str, Any]:
    words = {"verdict": ranks.verdict(), "notes": ranks.notes}
    if not ranks.labels:
        return words
    table = tables.ranks(ranks.sets, ranks.labels, ranks.values)
    return words | {"table": table, "picture": pictures.of_ranks(ranks)}


def _data_set(standings: Standings, *, drawn: bool) -> dict[str, Any]:
    notes, ranked = wording.notes(standings), standings.ranked
    part: dict[str, Any] = {
        "name": standings.dataset.name,
        "verdict": wording.verdict(standings) or [f"{ranked[0]} is the only candidate."],
        "notes": notes[: tables.MOST_ROWS],
        "hidden_notes": len(notes[tables.MOST_ROWS :]),
    }
    if not ranked:
        return part
    ranking, tied = tables.ranking(standings), standings.tied
    lead = f"{ranked[0]} {'leads' if len(ranked) > 1 else 'stands alone'}"
    if len(tied) > 1 and standings.design.size > 1:
        lead = f"{len(tied):,} candidates tie, and {standings.recommended} is the cheapest"
    else:
        lead += f", with a mean {standings.score} of {ranking.rows[0].cells[0].text}"
    return part | {
        "lead": lead,
        "heading": wording.heading(standings),
        "level": f"{100 * standings.criterion.level:g}%",
        "ranking": ranking,
        "wins": tables.wins(standings) if len(ranked) > 1 else None,
        "ranking_picture": pictures.of_ranking(standings) if drawn else None,
        "pictures": list(pictures.of_tradeoffs(standings)) if drawn else [],
    }


def _variance(variance: Variance) -> dict[str, Any]:
    return {
        "title": f"Why the {variance.score} of {variance.candidate} varies",
        "runs": variance.runs,
        "picture": pictures.of_variance(variance),
        "sources": tables.sources(variance),
        "ranges": tables.ranges(variance),
    }
