"""Star-convex polygons in StarDist's convention: their pixels, and non-maximum suppression."""

import numpy as np

from errorbar._arrays import Array, Floats


def rasterise(centre: Array, rays: Floats, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the flat positions of a window of pixels, and which of them each polygon holds.

    Args:
        rays: Positive lengths `(polygons, n)` from one centre. Ray k has the angle 2 pi k / n,
            which goes from the direction of higher columns towards that of higher rows.
    """
    n, reach = rays.shape[1], int(min(rays.max(), max(shape)))
    rows, columns = (
        np.arange(max(middle - reach, 0), min(middle + reach + 1, size))
        for middle, size in zip(centre, shape, strict=True)
    )
    down, right, step = rows[:, None] - centre[0], columns - centre[1], 2 * np.pi / n
    sector, angle = np.divmod(np.arctan2(down, right).ravel(), step)
    k, length = sector.astype(np.intp) % n, np.hypot(down, right).ravel() / np.sin(step)
    # A pixel is a times one ray's tip plus b times the next one's, and is inside if a + b <= 1.
    a = length * np.sin(step - angle) / rays[:, k]
    b = length * np.sin(angle) / rays[:, (k + 1) % n]
    return (rows[:, None] * shape[1] + columns).ravel(), a + b <= 1 + 1e-9


def suppress(centres: Array, rays: Floats, shape: tuple[int, int], overlap: float) -> list[int]:
    """Go through candidates, the best first, and return those that no earlier survivor suppresses.

    A survivor suppresses a candidate if it holds its centre, or if they share more than `overlap`
    of the smaller one. The first rule spares drawing a polygon for every pixel of an object.
    """
    covered = np.zeros(shape[0] * shape[1], dtype=bool)
    # Survivors may overlap, so each is drawn into the first label image that has room for it.
    layers: list[Array] = []
    kept, areas = [], np.zeros(len(centres) + 1)
    for candidate, position in enumerate((centres @ [shape[1], 1]).tolist()):
        if covered[position]:
            continue
        window, (inside,) = rasterise(centres[candidate], rays[candidate, None], shape)
        pixels = window[inside]
        beneath = np.array([layer[pixels] for layer in layers], dtype=np.intp)
        others, shared = np.unique(beneath[beneath > 0], return_counts=True)
        if (shared / np.minimum(areas[others], len(pixels)) > overlap).any():
            continue
        free = next((i for i, ids in enumerate(beneath) if not ids.any()), len(layers))
        if free == len(layers):
            layers.append(np.zeros(len(covered), dtype=np.int32))
        layers[free][pixels], areas[candidate + 1] = candidate + 1, len(pixels)
        covered[pixels] = True
        kept.append(candidate)
    return kept
