"""Compare instances with the true objects."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, Floats, read_only
from errorbar._errors import InputError, listing
from errorbar.instances import shapes
from errorbar.instances.instances import SCORES, Instances


@final
@dataclass(frozen=True, eq=False, repr=False)
class Match:
    """Which instances of one image are right. It keeps no pixels, so many fit in memory.

    Attributes:
        true_id: For each instance, the id of its true object, or 0 if it has none.
        iou: Its highest IoU with any true object, even one that another instance took.
        missed: The ids of the true objects that no instance matches.
        spatial, fractional, hybrid, in_consensus: As in `Instances`.
    """

    true_id: Array
    iou: Floats
    missed: Array
    spatial: Floats
    fractional: Floats
    hybrid: Floats
    in_consensus: Array
    _origin: str
    _threshold: float

    @property
    def correct(self) -> Array:
        """Whether each instance has a true object."""
        return read_only(self.true_id > 0)

    def __len__(self) -> int:
        """Return the number of instances."""
        return len(self.true_id)

    def __repr__(self) -> str:
        return (
            f"<Match: {self.correct.sum():,} of {len(self):,} right; {len(self.missed):,} missed>"
        )


def match(found: Instances, truth: ArrayLike, *, iou: float = 0.5) -> Match:
    """Pair instances with true objects, one to one, where their IoU is at least `iou`.

    In their order, instances take the free object that overlaps their median shape best. So of two
    instances on one object, the one that fewer passes found is wrong.

    Args:
        truth: The true label image. A boolean mask is split into 4-connected parts.
    """
    if not isinstance(found, Instances):
        raise InputError(f"match needs the result of cluster, but got {type(found).__name__}.")
    iou, image = shapes.check_iou(iou), shapes.label_image(truth, "The true mask")
    if image.shape != found.shape:
        raise InputError(
            f"The true mask has shape {image.shape}, but the passes have shape {found.shape}. "
            "Give the mask of the same image."
        )
    objects, ids = shapes.objects_in(image)
    owners, areas = shapes.by_pixel(objects), shapes.areas_of(objects)
    own, true, overlap = shapes.overlaps(found._shapes["median"], owners, areas)
    order = np.lexsort((true, -overlap, own))
    order = order[overlap[order] >= iou]
    partner, best = shapes.pair_off(own[order], true[order], len(found)), np.zeros(len(found))
    np.maximum.at(best, own, overlap)
    ids = ids.astype(np.int64) if ids.dtype.kind == "f" else ids
    return Match(
        true_id=read_only(np.insert(ids, 0, 0)[partner + 1]),
        iou=read_only(best),
        missed=read_only(np.sort(np.delete(ids, partner[partner >= 0]))),
        **{name: getattr(found, name) for name in (*SCORES, "in_consensus")},
        _origin=found._origin,
        _threshold=iou,
    )


def match_known(found: Instances, truth: Array) -> Match:
    """Leave out unmatched instances that lie mostly where `truth` is masked: they may be right."""
    whole, unknown = match(found, np.ma.filled(truth, 0)), np.ma.getmaskarray(truth).ravel()
    keep = whole.correct | (found._shapes["median"] @ unknown.astype(np.int32) <= found.area / 2)
    names = ("true_id", "iou", "in_consensus", *SCORES)
    return replace(whole, **{name: getattr(whole, name)[keep] for name in names})


def gather(matches: Match | Iterable[Match]) -> list[Match]:
    """Check the matches of several images, of which some must hold instances."""
    found = list(matches) if isinstance(matches, Iterable) else [matches]
    if wrong := {type(one).__name__ for one in found if not isinstance(one, Match)}:
        raise InputError(
            f"Give eb.instances.match(found, truth) for each image, not {listing(sorted(wrong))}."
        )
    if len(thresholds := {one._threshold for one in found}) > 1:
        raise InputError(f"The matches differ in iou: {listing(sorted(thresholds))}. Choose one.")
    if not any(map(len, found)):
        raise InputError("No pass found an object in any image. Give images that hold some.")
    return found
