"""A ranking in words."""

import textwrap

from errorbar._errors import count
from errorbar.comparisons.standings import Standings
from errorbar.metrics import Score
from errorbar.metrics.scores import aligned, spell

_SHOWN = ("rmse", "accuracy", "dice", "coverage", "ece", "set_size", "risk")
_MOST_ROWS, _MOST_NAMES, _MOST_NOTES = 30, 8, 12


def heading(standings: Standings) -> str:
    dataset, runs = standings.dataset, standings.runs
    folds, seeds = len({run.fold for run in runs}), len({run.seed for run in runs})
    kind = "given split" if dataset.given else "period" if dataset.units.ordered else "fold"
    grouped = ", with each group held out whole" * (dataset.examples.group is not None)
    return (
        f"{dataset.name}: {count(len(dataset), 'row' if dataset.images is None else 'image')}; "
        f"{count(folds, kind)} and {count(seeds, 'seed')}{grouped}. "
        f"Ranked by {standings.score}; {'higher' if standings.sign > 0 else 'lower'} is better."
    )


def verdict(standings: Standings) -> list[str]:
    """Return sentences that say which to use, and how sure that is."""
    if not standings.ranked:
        return ["No candidate could be ranked."]
    table, best = standings.table, standings.ranked[0]
    if len(table) == 1:
        return [f"{best} is the only candidate that could be ranked."] * bool(standings.unranked)
    tied, chosen = standings.tied, standings.recommended
    if len(tied) == 1:
        return [f"Use {best}. It is clearly better than all the others."]
    if standings.design.size < 2:
        return [f"{best} scored best, but one run cannot tell it apart from the others."]
    more = f" and {len(tied[_MOST_NAMES:]):,} more" * (len(tied) > _MOST_NAMES)
    return [
        f"{len(tied):,} candidates tie. Use {chosen}, the cheapest of them, which trains in "
        f"{standings.mean(chosen, 'fit_seconds'):.1f} s.",
        f"These runs cannot tell {best}, which scored best, apart from "
        f"{', '.join(tied[1:_MOST_NAMES])}{more}.",
    ]


def notes(standings: Standings) -> list[str]:
    left_out = [f"{label} is not ranked. {why}" for label, why in standings.unranked.items()]
    return [*left_out, *standings.caveats]


def summary(standings: Standings) -> str:
    remarks = notes(standings)
    if len(remarks) > _MOST_NOTES:
        remarks[_MOST_NOTES:] = [f"The report has {len(remarks) - _MOST_NOTES:,} more notes."]
    start = [_wrapped(heading(standings)), _table(standings)] if standings.ranked else []
    ending = "\n".join(_wrapped(f"- {note}", "  ") for note in remarks)
    return "\n\n".join(filter(None, [*start, _wrapped(" ".join(verdict(standings))), ending]))


def _table(standings: Standings) -> str:
    table, score = standings.table, standings.score
    others = [name for name in _SHOWN if name in table and name != score][:3]
    rows = [["", score, "95% interval", "behind", "p", *others, "fit (s)"]]
    for index, (label, row) in enumerate(table.head(_MOST_ROWS).iterrows()):
        value, low, high = spell(Score(row[score], row["low"], row["high"]))
        gap = spell(Score(abs(row["difference"]), row["low"], row[score]))[0]
        p = "<0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}"
        rest = [
            "" if row[name] != row[name] else f"{row[name]:#.3g}".rstrip(".") for name in others
        ]
        behind = [gap, p] if index else ["", ""]
        rows.append(
            [str(label), value, f"{low} to {high}", *behind, *rest, f"{row['fit_seconds']:.1f}"]
        )
    return aligned(rows) + f"\nand {len(table) - _MOST_ROWS:,} more" * (len(table) > _MOST_ROWS)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)
