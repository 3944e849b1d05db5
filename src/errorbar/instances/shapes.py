"""Sets of pixels, as the rows of a sparse matrix with a column for each pixel.

Such rows may overlap, unlike the objects of a label image. The product of two such matrices holds
only the pairs that share a pixel, so no step ever visits all pairs of objects.
"""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from scipy import ndimage, sparse

from errorbar._arrays import Array, Floats, refuse, to_numpy
from errorbar._errors import InputError, option, warn

Shapes: TypeAlias = sparse.csr_array


def shapes_of(pixels: Array, areas: Any, size: int) -> Shapes:
    """Cut a list of flat pixel positions into consecutive shapes with these areas."""
    index = np.int32 if max(size, len(pixels)) < 2**31 else np.int64
    starts = np.append(0, np.cumsum(areas)).astype(index)
    parts = np.ones(len(pixels), dtype=bool), pixels.astype(index), starts
    return sparse.csr_array(parts, shape=(len(starts) - 1, size))


def areas_of(shapes: Shapes) -> Array:
    return np.diff(shapes.indptr).astype(np.int64)


def label_image(values: Any, name: str) -> Array:
    """Check a label image, and give each 4-connected part of a boolean mask an id."""
    image = to_numpy(values, name)
    if image.ndim != 2 or not image.size:
        raise InputError(
            f"{name} must be a label image of shape (height, width), but has shape {image.shape}."
        )
    if image.dtype == bool:
        return ndimage.label(image)[0]
    if image.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold whole numbers or booleans, but has type {image.dtype}.")
    if image.dtype.kind == "f":
        advice = "Give ids, or threshold a probability map, as in probs > 0.5."
        refuse(
            ~np.isfinite(image) | (image != np.round(image)), name, "fractional or NaN id", advice
        )
    refuse(image < 0, name, "negative id", "Use 0 for the background and positive ids for objects.")
    return image


def objects_in(image: Array) -> tuple[Shapes, Array]:
    """Return the objects and their ids, ordered by first pixel so that no id can break a tie."""
    pixels = np.flatnonzero(image)
    ids = image.ravel()[pixels]
    by_id = np.argsort(ids, kind="stable")
    ids, areas = np.unique(ids, return_counts=True)
    if len(ids) == 1 and ndimage.label(image != 0)[1] > 1:
        warn(
            "A mask has several separate parts but only one id, so they count as one object. If "
            "it only marks the foreground, pass it as booleans, or use --binary in the command."
        )
    shapes = shapes_of(pixels[by_id], areas, image.size)
    order = np.argsort(shapes.indices[shapes.indptr[:-1]])
    return shapes[order], ids[order]


def by_pixel(shapes: Shapes) -> Shapes:
    """Transpose shapes, ready to be the second argument of `overlaps`."""
    return shapes.T.tocsr().astype(np.int32)


def overlaps(first: Shapes, second: Shapes, second_areas: Array) -> tuple[Array, Array, Floats]:
    """Return the two row numbers and the IoU of each pair that shares a pixel."""
    shared = (first @ second).tocoo()
    union = areas_of(first)[shared.row] + second_areas[shared.col] - shared.data
    return shared.row, shared.col, shared.data / union


def pair_off(left: Array, right: Array, size: int) -> Array:
    """Accept pairs in turn if both sides are free. Return each of `size` lefts' partner, or -1."""
    partner, taken = [-1] * size, set[int]()
    for a, b in zip(left.tolist(), right.tolist(), strict=True):
        if partner[a] < 0 and b not in taken:
            partner[a] = b
            taken.add(b)
    return np.array(partner, dtype=np.intp)


def check_iou(iou: object, name: str = "iou") -> float:
    if not isinstance(iou, Real) or not 0 < float(iou) <= 1:
        raise InputError(
            f"{name} must be above 0 and at most 1, but got {iou!r}. Try {option(name, 0.5)}."
        )
    return float(iou)
