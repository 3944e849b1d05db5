"""From a label image to what a network of star-convex polygons learns (Schmidt et al., 2018)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from errorbar._arrays import Array


def star_maps(labels: Array, rays: int) -> Array:
    """Return `(height, width, 1 + rays)`, which is 0 in the background.

    First comes a pixel's distance from the outside of its object, as a share of the largest in that
    object. Then come its distances from the outside along each ray, which are in the order that
    `rasterise` takes. All beyond the image is outside.
    """
    maps = np.zeros((*labels.shape, 1 + rays), np.float32)
    codes, angles = _numbered(labels), np.arange(rays) * 2 * np.pi / rays
    # Rounded, so that mirrored rays step through mirrored pixels.
    directions = np.stack([np.sin(angles), np.cos(angles)]).round(12)
    for code, box in enumerate(ndimage.find_objects(codes), 1):
        inside = codes[box] == code
        depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1][inside]
        reach = int(np.hypot(*inside.shape)) + 2
        moved = sliding_window_view(np.pad(inside, reach), inside.shape)
        going = np.repeat(inside[None], rays, axis=0)
        steps = np.zeros(going.shape, np.uint16)
        for step in range(1, reach):
            going &= moved[tuple(reach + np.rint(step * directions).astype(int))]
            if not going.any():
                break
            steps += going
        # The edge lies between the last step inside and the first outside.
        maps[box][inside] = np.column_stack([depth / depth.max(), steps[:, inside].T + 0.5])
    return maps


def widths_of(labels: Array) -> list[int]:
    """Return the longer side of each object's bounding box."""
    boxes = ndimage.find_objects(_numbered(labels))
    return [max(side.stop - side.start for side in box) for box in boxes]


def _numbered(labels: Array) -> Array:
    ids = np.unique(labels[labels > 0])
    return np.where(labels > 0, ids.searchsorted(labels) + 1, 0)
