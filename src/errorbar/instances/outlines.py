"""From a set of pixels to the closed lines around it."""

import numpy as np
from scipy import ndimage

from errorbar._arrays import Array, Floats

# Clockwise on the screen from the top side: the corner of a pixel where a side starts, and its way.
_CORNERS = ((0, 0), (0, 1), (1, 1), (1, 0))
_STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))


def trace(rows: Array, columns: Array) -> list[Floats]:
    """Return each 4-connected part's clockwise border, followed by those of its holes."""
    if not len(rows):
        return []
    top, left = rows.min() - 1, columns.min() - 1
    mask = np.zeros((rows.max() - top + 2, columns.max() - left + 2), dtype=bool)
    mask[rows - top, columns - left] = True
    parts, n = ndimage.label(mask)
    rings = (ring for part in range(1, n + 1) for ring in _rings(parts == part))
    return [ring + np.array([top, left]) - 0.5 for ring in rings]


def is_hole(ring: Floats) -> bool:
    row, column = ring.T
    return bool(column[:-1] @ row[1:] < column[1:] @ row[:-1])


def _rings(part: Array) -> list[Array]:
    inside = part[1:-1, 1:-1]
    beyond = part[:-2, 1:-1], part[1:-1, 2:], part[2:, 1:-1], part[1:-1, :-2]
    sides = [
        (row + 1 + _CORNERS[way][0], column + 1 + _CORNERS[way][1], way)
        for way in range(4)
        for row, column in np.argwhere(inside & ~beyond[way]).tolist()
    ]
    border, seen, rings = set(sides), set[tuple[int, int, int]](), []
    for side in sides:
        corners = []
        while side not in seen:
            seen.add(side)
            row, column, way = side
            row, column = row + _STEPS[way][0], column + _STEPS[way][1]
            # Turning left where pixels meet at a corner keeps a ring from touching itself.
            for turn in (3, 0, 1):
                if (side := (row, column, (way + turn) % 4)) in border:
                    break
            if turn:
                corners.append((row, column))
        if corners:
            rings.append(np.array([*corners, corners[0]]))
    return rings
