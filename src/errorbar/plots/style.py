"""What the figures share."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.metrics.sample import require_prediction
from errorbar.prediction import Continuous

BLUE, ORANGE, GREY, PALE, INK = "#2a6fb0", "#d9661f", "#8a8f98", "#e3e6ea", "#1d232b"
_OTHERS = (ORANGE, "#1e8f6a", "#a8479c", "#b8960c", "#7a4a2b", "#45b0d0", INK)
_LEGEND_WIDTH = 34  # In letters.


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def one_target(p: Any, kind: type = object) -> Any:
    """Check that `p` suits a figure, and drop an axis of one target."""
    require_prediction(p, "A plot")
    if not issubclass(type(p), kind):
        other = "numbers" if kind is Continuous else "labels"
        raise InputError(f"This plot needs a prediction of {other}, but got {p!r}.")
    if len(p.shape) > 2 and math.prod(p.shape[1:]) > 1:
        raise InputError(f"This plot is for rows, not shape {p.shape}. Use maps, or eb.report.")
    if math.prod(p.shape[1:]) > 1:
        raise InputError(f"A plot needs one target, not shape {p.shape}. Pick it, as in p[:, 0].")
    return p[(slice(None), *[0] * len(p.shape[1:]))]


def percent(*parts: Any) -> None:
    for axis in parts:
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6):g}%")


def diagonal(ax: Axes) -> None:
    """Finish a figure of observed against predicted shares."""
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1, zorder=0)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    percent(ax.xaxis, ax.yaxis)
    legend(ax)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def legend(owner: Any, *entries: Any, ncols: int = 2, **options: Any) -> None:
    """Give axes or a figure a legend, in as many of `ncols` columns as fit its width.

    By default it goes above the axes, where it hides nothing. Long names are wrapped, and users'
    text is never read as mathematics.
    """
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2}
    options = options if "loc" in options else above | options
    for columns in range(ncols, 0, -1):
        made = owner.legend(*entries, ncols=columns, frameon=False, **options)
        for text in made.get_texts():
            name = text.get_text()
            text.set(text=textwrap.fill(name, _letters(name, _LEGEND_WIDTH)), parse_math=False)
        if columns == 1 or made.get_window_extent().width <= owner.bbox.width:
            return
        made.remove()


def make_room_for_legends(figure: Figure) -> None:
    """Heighten a figure, so that a long legend does not squeeze its axes."""
    rows = [figure.legends, filter(None, (ax.get_legend() for ax in figure.axes))]
    height = sum(max((one.get_window_extent().height for one in row), default=0) for row in rows)
    figure.set_figheight(figure.get_figheight() + height / figure.dpi)


def colour_of(index: int) -> str:
    """Blue for the first of several sets, and for no other."""
    return _OTHERS[(index - 1) % len(_OTHERS)] if index else BLUE


def short(name: object, most: int = 100) -> str:
    """Fit a user's name for a label. SVG bars control characters, and legends hide "_name"."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    if len(text) > (most := _letters(text, most)):  # Long names often differ only at the end.
        text = text[: most - 7] + "\N{HORIZONTAL ELLIPSIS}" + text[-6:]
    return f" {text}" if text[:1] in ("", "_") else text


def _letters(text: str, width: int) -> int:
    """Return how many are as wide as so many Latin ones. Chinese ones are twice as wide."""
    wide = sum(east_asian_width(letter) in "WF" for letter in text)
    return round(width / (1 + wide / (len(text) or 1)))


def some_rows(n: int, most: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def stretched(image: Array) -> Array:
    """Scale to between 0 and 1. Anything but RGB or RGBA is shown as the mean of its bands."""
    values = image.astype(np.result_type(image, np.float32))
    if values.ndim == 3:
        values = values[..., :3] if values.shape[2] in (3, 4) else values.mean(2)
    if not len(known := values[np.isfinite(values)]):
        return np.zeros(values.shape[:2])
    low, high = np.percentile(known, [0.2, 99.8])
    if low == high:
        low, high = known.min(), known.max()
    return np.nan_to_num(np.clip((values - low) / ((high - low) or 1), 0, 1))
