"""What all pages share: their tables, and filling a template."""

import math
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._files import HTML_REPORT, StrPath, replacing
from errorbar._version import __version__
from errorbar.metrics.scores import Score, spell

MOST_ROWS = 200
MISSING = "\N{EN DASH}"


@final
class Cell(NamedTuple):
    """`under` is in small print. `words` are set to the left, and may wrap."""

    text: str = ""
    under: str = ""
    strong: bool = False
    words: bool = False


@final
class Row(NamedTuple):
    name: str
    cells: Sequence[Cell]
    marked: bool = False
    under: str = ""


@final
class Table(NamedTuple):
    """`hidden` counts the rows that were left out."""

    header: Sequence[str]
    rows: Sequence[Row]
    hidden: int = 0


def cell_of(score: Score | float, *, strong: bool = False) -> Cell:
    """Show a number, or a score above its interval."""
    if math.isnan(value := float(score)):
        return Cell(MISSING)
    if not isinstance(score, Score) or math.isinf(value):
        return Cell(spell(Score(value, value, value))[0].replace("inf", "∞"), "", strong)
    text, low, high = spell(score)
    bounded = math.isfinite(score.low) or math.isfinite(score.high)
    return Cell(text, f"{low} to {high}".replace("inf", "∞") if bounded else "no interval", strong)


def spell_p(p: float, equals: str = "") -> str:
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def write_page(path: StrPath, name: str, /, **values: Any) -> Path:
    """Fill a template that extends `layout.html`. Every value is escaped."""
    import jinja2

    loader = jinja2.FunctionLoader(template)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = pages.get_template(name).render(version=__version__, **values)
    with replacing(path, HTML_REPORT) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return Path(path).expanduser()
