"""Lay out a verdict, scores and pictures as one page."""

from collections.abc import Iterable
from importlib import resources
from typing import Any

from errorbar._errors import count
from errorbar._files import HTML_REPORT, StrPath, replacing
from errorbar._version import __version__
from errorbar.metrics import Scores, Verdict
from errorbar.metrics.by_class import ClassCoverage
from errorbar.metrics.scores import BY_GROUP, spell
from errorbar.reports.meanings import SECTIONS

_MOST_GROUPS = 50


def target_part(
    name: str,
    scores: Scores,
    groups: dict[Any, Scores],
    pictures: Iterable[Any],
    cases: Iterable[Any],
    classes: Iterable[ClassCoverage],
) -> dict[str, Any]:
    """Return what the page shows of one target."""
    return {
        "name": name,
        "sections": _sections(scores),
        "pictures": list(pictures),
        "cases": list(cases),
        "classes": _classes(list(classes), scores.level),
        "groups": _groups(groups, [score for score in BY_GROUP if score in scores]),
    }


def write_page(
    path: StrPath, verdict: Verdict, scores: Scores, targets: list[dict[str, Any]], **words: Any
) -> None:
    """Write the file. `words` are its `title`, the `guarantee`, and whether it is `by_unit`."""
    size = count(scores.n, "example")
    if scores.pixels:
        size = f"{count(scores.n, 'image')} with {scores.pixels}"
    shown = {"verdict": verdict, "targets": targets, "pixels": scores.pixels is not None}
    fill(path, "reports/report.html", size=size, **shown, **words)


def source(name: str) -> str:
    """Read a file of ours, by its path within the package."""
    return resources.files("errorbar").joinpath(name).read_text("utf-8")


def fill(path: StrPath, template: str, **values: Any) -> None:
    """Write a page that extends `layout.html`. Every value is escaped."""
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.FunctionLoader(source), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = pages.get_template(template).render(version=__version__, **values)
    with replacing(path, HTML_REPORT) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _sections(scores: Scores) -> dict[str, list[dict[str, Any]]]:
    words = {
        "level": f"{100 * scores.level:g}%",
        "example": "pixel" if scores.pixels else "example",
    }

    def row(name: str, meaning: str) -> dict[str, Any]:
        reference = scores.if_calibrated.get(name)
        return {
            "name": name,
            "meaning": meaning.format(**words),
            "score": spell(scores[name]),
            "reference": reference and spell(reference),
        }

    sections = {
        title: [row(name, meaning) for name, meaning in meanings.items() if name in scores]
        for title, meanings in SECTIONS.items()
    }
    sections["How well is each class found?"] = [
        row(name, "Intersection over union") for name in scores if name.startswith("iou_")
    ]
    return {title: rows for title, rows in sections.items() if rows}


def _classes(classes: list[ClassCoverage], level: float) -> dict[str, Any]:
    """Of many classes, show those that are most surely covered least."""
    shown = classes
    if len(classes) > _MOST_GROUPS:
        shown = sorted(classes, key=lambda row: row.coverage.high)[:_MOST_GROUPS]
    rows = [
        (label, f"{n:,}", [f"{x:.1%}" for x in coverage], f"{size:.2f}", coverage.high < level)
        for label, n, coverage, size in shown
    ]
    return {"level": f"{100 * level:g}%", "rows": rows, "hidden": len(classes) - len(rows)}


def _groups(groups: dict[Any, Scores], names: list[str]) -> dict[str, Any]:
    largest = set(sorted(groups, key=lambda label: -groups[label].n)[:_MOST_GROUPS])
    rows = [
        (label, f"{part.n:,}", [name in part and spell(part[name]) for name in names])
        for label, part in groups.items()
        if label in largest
    ]
    return {"names": names, "rows": rows, "hidden": len(groups) - len(rows)}
