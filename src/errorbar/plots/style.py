"""What the figures share."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.metrics.sample import require_prediction
from errorbar.prediction import Continuous

BLUE, ORANGE, GREY = "#2a6fb0", "#d9661f", "#8a8f98"
_OTHERS = (ORANGE, "#1e8f6a", "#a8479c", "#b8960c", "#7a4a2b", "#45b0d0", "#1d232b")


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


def legend(ax: Axes, **options: Any) -> None:
    """Put it above the axes, where it hides nothing. Users' text is never read as mathematics."""
    place: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "borderaxespad": 0.2}
    for text in ax.legend(frameon=False, **(place | options)).get_texts():
        text.set_parse_math(False)


def colour_of(index: int) -> str:
    """Blue for the first of several sets, and for no other."""
    return _OTHERS[(index - 1) % len(_OTHERS)] if index else BLUE


def short(name: object, most: int = 22) -> str:
    """Fit a user's name for a label. SVG bars control characters, and legends hide "_name"."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    if len(text) > most:  # Long names often differ only at the end.
        text = text[: most - 7] + "\N{HORIZONTAL ELLIPSIS}" + text[-6:]
    return f" {text}" if text[:1] in ("", "_") else text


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
