"""The report's figures, as images that need no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from errorbar import plots
from errorbar._errors import ErrorbarWarning
from errorbar.prediction import Continuous, UnanswerableError

_STYLE: Any = {
    "svg.fonttype": "none",  # The browser has glyphs for every script.
    "svg.hashsalt": "errorbar",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
}


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def pictures(p: Any, y: Any, level: float, groups: Any, units: Any) -> Iterator[Picture]:
    """Yield every figure that the prediction can answer."""
    wanted: list[tuple[Callable[..., object], str, str]] = []
    if isinstance(p, Continuous):
        wanted += [
            (
                plots.calibration_curve,
                "Do intervals keep their promise?",
                "Below the grey band they are too narrow, and above it too wide.",
            ),
            (
                partial(plots.predicted_against_true, level=level),
                "Predictions beside the truth",
                "Up to 300 random examples. An interval holds if it reaches the diagonal.",
            ),
            (
                plots.pit_histogram,
                "Where do the true values fall?",
                "Flat is right. High ends mean too narrow, a hump too wide, and a slope a bias.",
            ),
            (
                plots.error_against_uncertainty,
                "Do errors grow with uncertainty?",
                "If the standard deviations are right, the blue points follow the grey line.",
            ),
        ]
    else:
        caption = "A point outside its grey bar is further from the diagonal than chance explains."
        wanted.append((plots.reliability_diagram, "Do probabilities come true?", caption))
    caption = "The more the blue line falls to the left, the more it pays to abstain."
    wanted.append((plots.risk_coverage, "Does it know when it is wrong?", caption))
    if groups is not None:
        draw = partial(plots.coverage_by_group, groups=groups, level=level, units=units)
        caption = "Each group's size is in brackets. Orange ones are clearly below the promise."
        wanted.append((draw, "Is every group covered?", caption))
    for function, title, caption in wanted:
        try:
            yield Picture(title, caption, _render(partial(function, p, y)))
        except UnanswerableError:
            continue


def _render(draw: Callable[..., object]) -> str:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        warnings.simplefilter("ignore", ErrorbarWarning)  # The scores have given them already.
        figure, image = Figure(figsize=(4.8, 3.7), layout="constrained"), io.BytesIO()
        draw(ax=figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
