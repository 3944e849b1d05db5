"""The report's figures, as images that need no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.image import imsave

from errorbar import plots
from errorbar._arrays import Array
from errorbar._errors import ErrorbarWarning
from errorbar.metrics.pixels.pool import Pool
from errorbar.plots import pooled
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
    return _answerable((partial(function, p, y), *words) for function, *words in wanted)


def pooled_pictures(pool: Pool, level: float) -> Iterator[Picture]:
    """Yield every figure that the totals of some images can answer."""
    if pool.classes:
        caption = "A bar that misses the diagonal is further from it than chance explains."
        wanted: list[Any] = [(pooled.reliability_diagram, "Do probabilities come true?", caption)]
    else:
        caption = "Below the diagonal they are too narrow, and above it too wide."
        wanted = [(pooled.calibration_curve, "Do intervals keep their promise?", caption)]
    if not pool.classes or (pool.has("mask") and pool.sums("mask")[:, 0].any()):
        draw = partial(pooled.misses_by_image, level=level)
        caption = "The promise is an average over images. Single ones may miss more."
        wanted.append((draw, "How much does each image miss?", caption))
    caption = "Images far above the grey line went wrong without warning."
    wanted.append((pooled.errors_by_image, "Does it know which images are hard?", caption))
    return _answerable((partial(function, pool), *words) for function, *words in wanted)


def _answerable(wanted: Iterable[Any]) -> Iterator[Picture]:
    for draw, title, caption in wanted:
        with suppress(UnanswerableError):
            yield Picture(title, caption, render(partial(_on_one_axes, draw), (4.8, 3.7), "svg"))


def _on_one_axes(draw: Callable[..., object], figure: Figure) -> None:
    draw(ax=figure.subplots())


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the warnings that the scores have given already."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        warnings.simplefilter("ignore", ErrorbarWarning)
        yield


def render(
    draw: Callable[[Figure], object], size: tuple[float, float], kind: Literal["svg", "png"]
) -> str:
    with matplotlib.style.context(["default", _STYLE]), quietly():
        figure, image = Figure(figsize=size, layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(image, format=kind, metadata={"Date": None}, dpi=120)
    return _embedded(image, "svg+xml" if kind == "svg" else kind)


def thumbnail(values: Array) -> str:
    """Embed grey or RGB values between 0 and 1."""
    image = io.BytesIO()
    imsave(image, values, vmin=0, vmax=1, cmap="gray", format="png", origin="upper")
    return _embedded(image, "png")


def _embedded(image: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64," + base64.b64encode(image.getvalue()).decode()
