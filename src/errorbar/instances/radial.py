"""Find the same object in several of StarDist's probability and distance maps."""

from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_share, refuse, to_numpy
from errorbar._errors import InputError, option
from errorbar.instances.instances import Instances, Members, require_passes, summarise
from errorbar.instances.polygons import rasterise, suppress
from errorbar.instances.shapes import Shapes, shapes_of

_SHORTEST_RAY = 1e-3  # As in StarDist, whose network can give negative lengths.


def cluster_radial(
    prob: ArrayLike,
    dist: ArrayLike,
    *,
    grid: int | tuple[int, int],
    shape: tuple[int, int] | None = None,
    prob_thresh: float = 0.5,
    nms_thresh: float = 0.4,
) -> Instances:
    """Group the star-convex polygons of several passes (after Siddiqui et al., 2023).

    Non-maximum suppression on the mean maps finds the centres. A pass joins a centre if its own
    probability there exceeds `prob_thresh`. The inner, median and outer shapes are the polygons of
    the members' shortest, median and longest rays. The order of the passes does not matter.

    An object whose mean probability stays below `prob_thresh` is not found, even in `counts`.

    Args:
        prob: Shape `(passes, h, w)`: the object probabilities from `StarDist2D.predict`.
        dist: Shape `(passes, h, w, rays)`: its distances, in pixels of the image.
        grid: The model's `config.grid`. Entry `(i, j)` lies at pixel `(i * grid[0], j * grid[1])`.
        shape: The image's height and width, if they are not multiples of the grid.
        nms_thresh: Two polygons are one object if they share more than this much of the smaller,
            or if the likelier holds the other's centre.
    """
    prob_thresh = check_share(prob_thresh, "prob_thresh")
    nms_thresh = check_share(nms_thresh, "nms_thresh")
    probs, dists = _maps(prob, dist)
    steps = _pair(grid, "grid")
    size = _image_shape(shape, probs.shape[1:], steps)

    rows, columns = np.nonzero(probs.max(0) > np.float64(prob_thresh))
    maps = (
        np.column_stack([rows, columns]) * steps,
        probs[:, rows, columns],
        dists[:, rows, columns],
    )
    return Candidates(*maps, size, prob_thresh, nms_thresh).cluster()


@final
class Candidates(NamedTuple):
    """The pixels of one image that some pass takes for a centre.

    Attributes:
        centres: Shape `(n, 2)`: their rows and columns.
        probs, rays: Shapes `(passes, n)` and `(passes, n, rays)`.
        missing: The pixels with no data, which belong to no object.
    """

    centres: Array
    probs: Array
    rays: Array
    shape: tuple[int, int]
    prob_thresh: float
    nms_thresh: float
    missing: Array | None = None

    def cluster(self) -> Instances:
        require_passes(passes := len(self.probs))
        kept, joins = self._survivors(slice(None)), self.probs > np.float64(self.prob_thresh)
        drawn: dict[str, list[Array]] = {"inner": [], "median": [], "outer": []}
        found, owner = list[Array](), list[int]()
        for number, i in enumerate(kept):
            rays = np.maximum(self.rays[joins[:, i], i], _SHORTEST_RAY, dtype=float)
            summaries = [rays.min(0), np.median(rays, 0), rays.max(0)]
            window, inside = self._drawn(i, np.vstack([*summaries, rays]))
            for pixels, mask in zip(drawn.values(), inside, strict=False):
                pixels.append(window[mask])
            found += [window[mask] for mask in inside[len(summaries) :]]
            owner += [number] * len(rays)

        members = Members(
            _stack(found, self.shape), np.array(owner, np.intp), joins[:, kept].sum(1)
        )
        shapes = {which: _stack(pixels, self.shape) for which, pixels in drawn.items()}
        thresholds = f"{self.prob_thresh:g} and {self.nms_thresh:g}"
        return summarise(
            members, shapes, self.shape, f"{passes} radial passes at thresholds {thresholds}"
        )

    def label_images(self) -> Array:
        """Return each pass's own objects, `(passes, height, width)`. The likelier lies on top."""
        images = np.zeros((len(self.probs), *self.shape), np.int32)
        for own, image in enumerate(images):
            for number, i in reversed([*enumerate(self._survivors(slice(own, own + 1)), 1)]):
                rays = np.maximum(self.rays[own, i, None], _SHORTEST_RAY, dtype=float)
                window, (inside,) = self._drawn(i, rays)
                image.flat[window[inside]] = number
        return images

    def _drawn(self, index: int, rays: Array) -> tuple[Array, Array]:
        window, inside = rasterise(self.centres[index], rays, self.shape)
        return window, inside if self.missing is None else inside & ~self.missing.flat[window]

    def _survivors(self, passes: slice) -> Array:
        """Return the candidates that survive suppression on the mean of some passes, best first."""
        mean = self.probs[passes].mean(0, dtype=np.float64)
        order = np.argsort(-mean, kind="stable")[: (mean > self.prob_thresh).sum()]
        each = (np.maximum(one[order], _SHORTEST_RAY, dtype=float) for one in self.rays[passes])
        rays: Any = sum(each) / len(self.rays[passes])
        return order[suppress(self.centres[order], rays, self.shape, self.nms_thresh)]


def _stack(pixels: list[Array], shape: tuple[int, int]) -> Shapes:
    flat = np.concatenate(pixels) if pixels else np.zeros(0)
    return shapes_of(flat, [len(part) for part in pixels], shape[0] * shape[1])


def _maps(prob: ArrayLike, dist: ArrayLike) -> tuple[Array, Array]:
    """Check the maps pass by pass, because the distances can take gigabytes."""
    probs, dists = to_numpy(prob, "prob"), to_numpy(dist, "dist")
    if dists.ndim != 4 or dists.shape[:3] != probs.shape or dists.shape[3] < 3 or not dists.size:
        raise InputError(
            "prob needs shape (passes, h, w), and dist (passes, h, w, rays) with at least 3 rays, "
            f"but they have shapes {probs.shape} and {dists.shape}. Stack the passes on a first "
            "axis, and put the rays last."
        )
    if probs.dtype.kind not in "biuf" or dists.dtype.kind not in "iuf":
        raise InputError(f"prob and dist must hold numbers, not {probs.dtype} and {dists.dtype}.")
    require_passes(len(probs))
    for number, (p, d) in enumerate(zip(probs, dists, strict=True), 1):
        advice = "Give probabilities from 0 to 1, not logits."
        refuse(~((p >= 0) & (p <= 1)), f"prob of pass {number}", "impossible value", advice)
        advice = "Check the model's output."
        refuse(~np.isfinite(d), f"dist of pass {number}", "NaN or infinite value", advice)
    return probs, dists


def _pair(value: Any, name: str) -> tuple[int, int]:
    array = to_numpy(value, name)
    if array.dtype.kind not in "iu" or array.shape not in ((), (2,)) or (array < 1).any():
        raise InputError(f"{name} must be one or two positive whole numbers, but got {value!r}.")
    first, second = np.broadcast_to(array, 2).tolist()
    return first, second


def _image_shape(shape: Any, maps: tuple[int, ...], grid: tuple[int, int]) -> tuple[int, int]:
    size = _pair(np.multiply(maps, grid) if shape is None else shape, "shape")
    if (needed := tuple(-(-side // step) for side, step in zip(size, grid, strict=True))) != maps:
        raise InputError(
            f"An image of shape {size} on the grid {grid} gives maps of shape {needed}, but these "
            f"have shape {maps}. Give the model's own grid, such as "
            f"{option('grid', max(round(size[0] / maps[0]), 1))}."
        )
    return size
