"""Name the points of a figure so that no name hides another, or a point."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from errorbar._arrays import Floats
from errorbar.plots.style import GREY, short

_GAPS, _RADIUS, _MARGIN = (6.5, 16, 28, 42), 4.5, 1.0  # In points.
_SIDES = ((1, 0), (-1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (0, 1), (0, -1))


def fitted(name: str, most: int) -> str:
    """Shorten a name to the width of so many Latin letters. Chinese ones are twice as wide."""
    wide = sum(east_asian_width(letter) in "WF" for letter in name)
    return short(name, round(most / (1 + wide / len(name))))


def name_points(ax: Axes, points: Floats, names: Mapping[int, str], steps: Floats) -> None:
    """Call it last, as it fixes the layout.

    A name for which there is no room is left out.

    Args:
        points: Shape `(point, 2)`.
        names: By row of `points`.
        steps: The points of a staircase, which names keep off too.
    """
    figure: Any = ax.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    scale = 72 / figure.dpi
    spots, frame = ax.transData.transform(points) * scale, Bbox(ax.bbox.get_points() * scale)
    taken = [Bbox([spot, spot]).padded(_RADIUS) for spot in spots]
    for (left, before), (right, after) in pairwise(ax.transData.transform(steps) * scale):
        taken.append(Bbox([[left, before], [right, before]]))
        taken.append(Bbox([[right, before], [right, after]]))
    written: list[Bbox] = []
    style: Any = {"fontsize": 8.5, "parse_math": False, "textcoords": "offset points"}
    line = {"arrowstyle": "-", "color": GREY, "lw": 0.6, "shrinkB": _RADIUS}
    # Points in a crowd have the fewest places, so they choose first.
    for index in sorted(names, key=lambda one: len(_crowd(spots[one], spots)) == 1):
        spot, text = spots[index], ax.annotate(names[index], points[index], (0, 0), **style)
        text.set_verticalalignment("bottom")
        free = [
            (gap, box, spot.clip(box.min, box.max))
            for gap, box in _places(spot, spots, text.get_window_extent().size * scale)
            if frame.contains(*box.min) and frame.contains(*box.max)
        ]
        free = [one for one in free if not one[1].padded(_MARGIN).count_overlaps(taken + written)]
        if not free:
            text.remove()
            continue
        crossings = [sum(map(Path([spot, end]).intersects_bbox, written)) for *_, end in free]
        gap, box, end = free[np.argmin(crossings)]
        text.set_position(box.min - spot)
        written.append(box)
        if gap > _GAPS[0]:
            ax.annotate("", points[index], end - spot, arrowprops=line, zorder=1, **style)


def _crowd(spot: Floats, spots: Floats) -> Floats:
    return spots[np.hypot(*(spots - spot).T) < 3 * _RADIUS]


def _places(spot: Floats, spots: Floats, size: Floats) -> Iterator[tuple[float, Bbox]]:
    """Yield boxes of this size around a spot, the best first."""
    crowd, places = _crowd(spot, spots), list(product(_GAPS, _SIDES))
    if len(crowd) > 1:  # Then only a line that leads away from the others shows whose name it is.
        inwards = crowd.mean(0) - spot
        places = sorted(places[len(_SIDES) :], key=lambda one: inwards @ one[1] / np.hypot(*one[1]))
    for gap, side in places:
        centre = spot + side * (gap + size / 2)
        yield gap, Bbox([centre - size / 2, centre + size / 2])
