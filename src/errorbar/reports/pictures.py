"""Figures as images that need no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.image import imsave

from errorbar._arrays import Array
from errorbar._errors import ErrorbarWarning
from errorbar.plots.style import make_room_for_legends

SIZE = (4.8, 3.4)  # In inches, without the legend.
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
    source: str = ""


def picture(
    draw: Callable[..., object], title: str, caption: str, size: tuple[float, float] = SIZE
) -> Picture:
    """`draw` takes `ax=`."""
    return Picture(title, caption, render(lambda figure: draw(ax=figure.subplots()), size, "svg"))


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
        make_room_for_legends(figure)
        figure.savefig(image, format=kind, metadata={"Date": None}, dpi=120)
    return _embedded(image, "svg+xml" if kind == "svg" else kind)


def thumbnail(values: Array) -> str:
    """Embed grey or RGB values between 0 and 1."""
    image = io.BytesIO()
    imsave(image, values, vmin=0, vmax=1, cmap="gray", format="png", origin="upper")
    return _embedded(image, "png")


def _embedded(image: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64," + base64.b64encode(image.getvalue()).decode()
