"""Show where in a curve or field the intervals hold."""

from typing import Any, final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm

from errorbar._arrays import check_level
from errorbar._errors import InputError
from errorbar.metrics.pixels.images import Image, read_images
from errorbar.plots.style import BLUE, GREY, axes, legend, percent
from errorbar.prediction import Continuous, annotate
from errorbar.prediction.sites import FIELDS

_MOST_CURVES = 8


def coverage_map(p: Continuous, y: Any, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Draw how often each site's interval holds its true value, for curves or fields of one shape.

    Red sites are covered too seldom. Axes beyond the two longest are averaged over.
    """
    if not isinstance(p, Continuous) or len(p.shape) < 2:
        raise InputError(f"coverage_map needs numbers of shape (n, *sites), but got {p!r:.60}.")
    coverage = SiteCoverage(check_level(level))
    for image in read_images(annotate(p, sites=p._sites or FIELDS), y):
        coverage.add(image)
    coverage.draw(ax := axes(ax))
    return ax


@final
class SiteCoverage:
    def __init__(self, level: float) -> None:
        self._level, self._counts = level, np.zeros(())

    def add(self, image: Image) -> None:
        lower, upper = (end[0] for end in image.p.interval(self._level))
        inside = (lower <= image.truth) & (image.truth <= upper) & image.known
        if self._counts.shape[1:] in ((), inside.shape):  # The map is of the first one's shape.
            self._counts = self._counts + np.stack([inside, image.known])

    def draw(self, ax: Axes) -> None:
        shortest = np.argsort(self._counts.shape[1:], kind="stable")[:-2]
        held, tried = self._counts.sum(tuple(1 + shortest))
        share = np.divide(held, tried, np.full(held.shape, np.nan), where=tried > 0)
        if share.ndim == 2 and min(share.shape) > _MOST_CURVES:
            scale = TwoSlopeNorm(self._level, max(1 - 3 * (1 - self._level), 0), 1)
            shown = ax.imshow(share, cmap="RdBu", norm=scale, aspect="auto")
            percent(ax.figure.colorbar(shown, ax=ax, label="Coverage", extend="min").ax.yaxis)
            ax.grid(False)
            return
        ax.plot(share.T if len(share) < share.shape[-1] else share, color=BLUE, linewidth=1)
        ax.axhline(self._level, color=GREY, linewidth=1, label="Wanted")
        ax.set(xlabel="Site", ylabel="Coverage")
        percent(ax.yaxis)
        legend(ax)
