"""Assemble the report."""

from importlib import resources
from typing import Any

from numpy.typing import ArrayLike

from errorbar._files import StrPath, replacing, require_writable
from errorbar._version import __version__
from errorbar.metrics import Scores, Verdict, evaluate, verdict
from errorbar.metrics._sample import require_prediction
from errorbar.metrics._scores import BY_GROUP, spell
from errorbar.metrics._verdict import split_targets
from errorbar.prediction import Prediction
from errorbar.reports._meanings import SECTIONS

_MOST_GROUPS = 50


def report(
    p: Prediction,
    y: ArrayLike,
    path: StrPath,
    *,
    level: float = 0.9,
    features: Any = None,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
    title: str | None = None,
) -> Verdict:
    """Write a verdict, scores and plots to one offline HTML file, and return the verdict.

    The other arguments are those of `verdict`.
    """
    import jinja2

    from errorbar.reports._figures import pictures

    require_prediction(p, "report")
    require_writable(path)
    found = verdict(p, y, level=level, features=features, groups=groups, units=units)
    targets = []
    for name, (part, truth) in split_targets(p, y).items():
        by_group = scores = evaluate(part, truth, level=level, units=units)
        if groups is not None:
            names = [score for score in BY_GROUP if score in scores]
            by_group = evaluate(part, truth, level=level, groups=groups, units=units, scores=names)
        targets.append(
            {
                "name": name,
                "sections": _sections(scores),
                "pictures": list(pictures(part, truth, level, groups, units)),
                "groups": _groups(by_group),
            }
        )
    template = resources.files("errorbar.reports").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        title=title or ", ".join(p.names or ()) or "Predictions",
        verdict=found,
        targets=targets,
        n=f"{len(p):,}",
        guarantee=p.guarantee,
        by_unit=units is not None,
        version=__version__,
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return found


def _sections(scores: Scores) -> dict[str, list[dict[str, Any]]]:
    def row(name: str, meaning: str) -> dict[str, Any]:
        reference = scores.if_calibrated.get(name)
        return {
            "name": name,
            "meaning": meaning.format(level=f"{100 * scores.level:g}%"),
            "score": spell(scores[name]),
            "reference": reference and spell(reference),
        }

    return {
        title: rows
        for title, meanings in SECTIONS.items()
        if (rows := [row(name, meaning) for name, meaning in meanings.items() if name in scores])
    }


def _groups(scores: Scores) -> dict[str, Any]:
    largest = set(sorted(scores.groups, key=lambda label: -scores.groups[label].n)[:_MOST_GROUPS])
    rows = [
        (label, f"{part.n:,}", [spell(part[name]) for name in scores])
        for label, part in scores.groups.items()
        if label in largest
    ]
    return {"names": list(scores), "rows": rows, "hidden": len(scores.groups) - len(rows)}
