"""Adaptive Gauss-Legendre quadrature of many integrals at once."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from errorbar._arrays import Array, Floats
from errorbar.prediction.indexing import BLOCK

_ORDER = 12
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# The integral, then the last two coefficients of the Legendre series through the nodes.
_RULES = np.vstack([_WEIGHTS, np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1))[-2:]])
# The rule is exact to twice the degree of those coefficients, so its error is far below them.
_TOLERANCE = 1e-5
_HALVINGS = 30
_PANELS_AT_ONCE = 1024


def integrate(integrand: Callable[[Array, Floats], Floats], edges: Floats) -> Floats:
    """Integrate n nonnegative functions, halving each panel until it is resolved.

    Args:
        integrand: Maps the function's number for each panel, shape `(panels,)`, and points of
            shape `(nodes, panels)` to values at those points.
        edges: Shape `(edges, n)`, sorted along the first axis, with one at each jump or kink.
    """
    n = edges.shape[1]
    panel, rows = np.nonzero(edges[1:] > edges[:-1])
    half = (edges[panel + 1, rows] - edges[panel, rows]) / 2
    middle = edges[panel, rows] + half
    total = np.zeros(n)
    for remaining in reversed(range(_HALVINGS)):
        sums = np.empty((len(_RULES), len(rows)))
        for start in range(0, len(rows), _PANELS_AT_ONCE):
            part = slice(start, start + _PANELS_AT_ONCE)
            points = middle[part] + half[part] * _NODES[:, None]
            sums[:, part] = _RULES @ integrand(rows[part], points) * half[part]
        estimate = total + np.bincount(rows, sums[0], n)
        rough = np.abs(sums[1:]).sum(0) > _TOLERANCE * estimate[rows]
        if not remaining or not rough.any():
            break
        total += np.bincount(rows[~rough], sums[0, ~rough], n)
        rows, middle, half = rows[rough], middle[rough], half[rough] / 2
        middle = np.concatenate([middle - half, middle + half])
        rows, half = np.tile(rows, 2), np.tile(half, 2)
    return estimate


def node_groups(nodes: int, rows: int) -> list[slice]:
    """Take nodes one at a time for a full block of rows, and together for a few rows."""
    size = max(BLOCK // rows, 1)
    return [slice(start, start + size) for start in range(0, nodes, size)]
