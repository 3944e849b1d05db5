"""Find the same object in several label images."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.instances.instances import Instances, Members, require_passes, summarise
from errorbar.instances.shapes import (
    Shapes,
    areas_of,
    by_pixel,
    check_iou,
    label_image,
    objects_in,
    overlaps,
    pair_off,
    shapes_of,
)


def cluster(passes: Iterable[ArrayLike], *, iou: float = 0.5) -> Instances:
    """Group the objects of several segmentations of one image (after Siddiqui et al., 2023).

    The passes are taken in turn. An object joins the cluster with whose members it has the highest
    mean IoU, if that is at least `iou`, and otherwise starts one. A cluster takes one object from
    a pass, the best first. Its inner, median and outer shapes are the pixels in all, at least half
    and any of its members.

    Ids never matter. The order of the passes matters only where overlaps are ambiguous: where A
    reaches `iou` with B, and B with C, but A does not with C.

    Args:
        passes: Shape `(passes, height, width)`, or any iterable of label images, which is read one
            at a time. 0 is the background. Boolean masks are split into 4-connected parts.
    """
    iou = check_iou(iou)
    found: list[Shapes] = []
    owners: list[Array] = []
    for image in _label_images(passes):
        objects, shape = objects_in(image)[0], image.shape
        owners.append(_assign(objects, found, owners, iou))
        found.append(objects)
    require_passes(len(found))

    counts = np.array([len(owner) for owner in owners])
    members = Members(sparse.vstack(found, format="csr"), np.concatenate(owners), counts)
    found.clear()
    return summarise(members, _vote(members), shape, f"{len(counts)} passes at iou {iou:g}")


def _label_images(passes: Iterable[ArrayLike]) -> Iterator[Array]:
    if not isinstance(passes, Iterable) or getattr(passes, "ndim", 3) not in (1, 3):
        got = f"shape {tuple(passes.shape)}" if hasattr(passes, "shape") else repr(passes)
        raise InputError(
            f"passes needs shape (passes, height, width), or a list of label images, but got {got}."
        )
    shape = None
    for number, values in enumerate(passes, 1):
        image = label_image(values, f"Pass {number}")
        if image.shape != (shape := shape or image.shape):
            raise InputError(
                f"Pass {number} has shape {image.shape}, but pass 1 has shape {shape}. "
                "All must be segmentations of the same image."
            )
        yield image


def _assign(objects: Shapes, earlier: list[Shapes], owners: list[Array], iou: float) -> Array:
    """Return the cluster of each object. New clusters get the next numbers."""
    areas = areas_of(objects)
    if not earlier:
        return np.arange(len(areas))
    size, columns, pairs = np.bincount(np.concatenate(owners)), by_pixel(objects), []
    for shapes, owner in zip(earlier, owners, strict=True):
        member, new, overlap = overlaps(shapes, columns, areas)
        pairs.append((overlap, new, owner[member]))
    overlap, new, old = map(np.concatenate, zip(*pairs, strict=True))
    total = sparse.coo_array((overlap, (new, old)), shape=(len(areas), len(size)))
    total.sum_duplicates()
    # Rounded, so that a mean of exactly the threshold reaches it, and equal means tie.
    mean = (total.data / size[total.col]).round(12)
    order = np.lexsort((total.col, total.row, -mean))
    order = order[mean[order] >= round(iou, 12)]
    chosen = pair_off(total.row[order], total.col[order], len(areas))
    alone = np.flatnonzero(chosen < 0)
    chosen[alone] = len(size) + np.arange(len(alone))
    return chosen


def _vote(members: Members) -> dict[str, Shapes]:
    size = np.bincount(members.owner)
    belongs = shapes_of(np.argsort(members.owner), size, len(members.owner))
    votes = belongs.astype(np.min_scalar_type(len(members.counts))) @ members.shapes
    votes.sort_indices()
    row = np.repeat(np.arange(len(size)), areas_of(votes))

    def held_by(needed: Array) -> Shapes:
        kept = votes.data >= needed[row]
        areas = np.bincount(row[kept], minlength=len(size))
        return shapes_of(votes.indices[kept], areas, votes.shape[1])

    return {
        "inner": held_by(size),
        "median": held_by(size / 2),
        "outer": held_by(np.ones(len(size))),
    }
