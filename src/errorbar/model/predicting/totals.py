"""Each class's area or each channel's sum in an image, with an error bar from held-out images.

The pixels of an image err together, so neither they nor the draws tell the error of a total. Here

    truth = estimate + (size ** power + floor * pixels ** power) * (bias + spread * noise)

The size of an area is the sum of p (1 - p), which grows with the objects' outlines, and that of a
sum is the sum of absolute values. The floor is for what the network misses altogether. Bias and
spread are integrated out, which gives a Student t distribution, and so is a grid of powers and
floors.
"""

from itertools import product
from typing import Any

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar.calibrators.base import State
from errorbar.data.image_files import COLOUR
from errorbar.data.images.maps import PixelTargets
from errorbar.data.targets import ClassTarget
from errorbar.prediction import Continuous, Mixture, StudentT, affine, centre_of
from errorbar.prediction.bounded import Bounded
from errorbar.prediction.indexing import flatten

_GRID = np.array(list(product((0.5, 1.0), (0.01, 0.1, 1.0, 10.0)))).T[..., None]
_UNBIASED = 0.25  # The prior that there is no bias weighs as much as so many images.
# Errors gather in a few images, which a small sample lacks. So each is half a degree of freedom.
_DF_OF_A_UNIT, _LEAST_DF = 0.5, 0.7


def total_names(targets: PixelTargets) -> list[str]:
    if isinstance(targets.rows, ClassTarget):
        labels: Any = targets.rows.classes
        names = [f"{k - COLOUR:06x}" if k >= COLOUR else k for k in labels]
        word = "area" if targets.dimensions == 2 else "volume"
        return [f"{word}_{name}" for name in names + ["foreground"] * _has_foreground(targets)]
    return [f"sum_{i}" for i in range(targets.size)] if targets.size > 1 else ["sum"]


def _has_foreground(targets: PixelTargets) -> bool:
    """An organ is often labelled in parts, whose errors cancel where they meet."""
    return targets.dimensions == 3 and targets.task == "segmentation" and targets.size > 2


def with_foreground(targets: PixelTargets, totals: Array) -> Array:
    """Add that of all classes but the first to the last axis, if it is among the `total_names`."""
    if not _has_foreground(targets):
        return totals
    return np.concatenate([totals, totals[..., 1:].sum(-1, keepdims=True)], -1)


def sums_of(targets: PixelTargets, p: Any, truth: Any = None) -> Floats:
    """Return an image's estimates, sizes, pixels and true totals, as `(4, class or channel)`.

    Args:
        truth: A masked array of the shape of `p`. Only its known pixels then count.
    """
    truth = np.ma.masked_array(np.zeros(p.shape, bool)) if truth is None else truth
    known, sums = ~np.ma.getmaskarray(truth), np.zeros((4, targets.size))
    if not isinstance(targets.rows, ClassTarget):
        centres = np.where(known, centre_of(p), 0)
        first = 1 + (targets.layout == "first")
        axes = (0, *range(first, first + targets.dimensions))
        parts = centres, np.abs(centres), known, truth.filled(0)
        return sums + np.array([np.atleast_1d(part.sum(axes, dtype=float)) for part in parts])
    for index in p._runs():
        probs = p._block(index)._probs[flatten(known, index)]
        sums[0] += np.bincount(probs.argmax(1), minlength=targets.size)
        sums[1] += np.einsum("nk,nk->k", probs, 1 - probs)
    sums[2], sums[3] = known.sum(), [((truth.data == k) & known).sum() for k in p.classes]
    sums = with_foreground(targets, sums)
    sums[1:3, targets.size :] = sums[1:3, :1]  # It errs just as the background does.
    return sums


def fit_totals(targets: PixelTargets, sums: Floats, units: Array) -> State:
    """Learn from the `sums_of` some images. Those of one unit count as one together."""
    estimate, _, pixels, truth = sums.transpose(1, 0, 2)
    areas = isinstance(targets.rows, ClassTarget)
    # A class that is rightly missing from an image says nothing of its errors in the others.
    missing = areas & ((estimate == 0) | (estimate == pixels))
    trivial = missing & (estimate == truth)
    fits = []
    for column in np.eye(sums.shape[-1], dtype=bool):
        used = ~trivial & column
        # A class that never came up errs as the others do.
        images, columns = next(m for m in (used, ~trivial, trivial) if m.any()).nonzero()
        fits.append(_fit(sums[images, :, columns].T, units[images], least=0.5 * areas))
    state = {name: np.stack([fit[name] for fit in fits], axis=-1) for name in fits[0]}
    return state | {"rightly_missing": (trivial.sum(0) + 0.5) / (missing.sum(0) + 1)}


def _fit(sums: Floats, units: Array, least: float) -> dict[str, Any]:
    """Return the posterior of each point of the grid, under a normal-inverse-gamma prior."""
    (estimate, size, pixels, truth), (power, floor) = sums, _GRID
    floor = floor * max(size.sum() / pixels.sum(), 1e-30) ** power
    scale, least = size**power + floor * pixels**power, least or 1e-7 * (size.mean() or 1)
    _, unit, counts = np.unique(units, return_inverse=True, return_counts=True)
    errors, weights, n = (truth - estimate) / scale, 1 / counts[unit], len(counts)
    bias = errors @ weights / (n + _UNBIASED)
    squares = ((errors - bias[:, None]) ** 2 + (least / scale) ** 2) @ weights + _UNBIASED * bias**2
    return {
        "weight": special.softmax(-np.log(scale) @ weights - n / 2 * np.log(squares)),
        "power": power[:, 0],
        "floor": floor[:, 0],
        "bias": bias,
        "spread": np.sqrt(squares / n * (1 + 1 / (n + _UNBIASED))),
        "df": max(_DF_OF_A_UNIT * n, _LEAST_DF),
    }


def sums_in(targets: PixelTargets, p: Any, missing: Any = None, areas: Any = None) -> Floats:
    """Return what `total_law` needs of an image or a window. Those of its windows add up.

    They are its `sums_of`, with the area of each class's likeliest pixels in place of the truth.
    """
    unknown = False if missing is None else targets.arranged(missing[None, ..., None])
    truth = np.ma.masked_array(np.zeros(p.shape, bool), np.broadcast_to(unknown, p.shape))
    sums = sums_of(targets, p, truth)
    sums[3] = sums[0]
    if areas is not None and isinstance(targets.rows, ClassTarget):
        weights = areas if missing is None else areas * ~missing
        codes = p.classes.searchsorted(p.label.ravel())
        sums[3] = with_foreground(targets, np.bincount(codes, weights.ravel(), targets.size))
    return sums


def total_law(
    state: State, targets: PixelTargets, sums: Floats, zoom: float = 1, std: Any = 0
) -> Continuous:
    """Return the distribution of one image's totals `(1, class or channel)`, from its `sums_in`.

    Args:
        zoom, std: For a resampled scan, how many of its voxels make one of the network's, and the
            error that this adds to each total.
    """
    estimate, size, pixels, area = sums[:, None]
    power, floor, bias, spread, weight = (
        state[name][:, None] for name in ("power", "floor", "bias", "spread", "weight")
    )
    scale = zoom * (size**power + floor * (pixels / zoom) ** power)
    pairs = zip(estimate + bias * scale, np.hypot(spread * scale, std), strict=True)
    laws = [StudentT(*pair, state["df"]) for pair in pairs]
    if not isinstance(targets.rows, ClassTarget):
        return Mixture(laws, weight, epistemic=False)
    exact = state["rightly_missing"] * ((estimate == 0) | (estimate == pixels))
    weight = np.concatenate([weight * (1 - exact), exact[None]])
    law = Mixture([*laws, StudentT(estimate, 1e-3, 30)], weight, epistemic=False)
    # A class errs by pixels of the size of its own, or if it has none of the image's.
    usual = np.full_like(area, area.sum() / estimate.sum() if estimate.any() else 1)
    return affine(
        Bounded(law, 0, pixels, 1), 0, np.divide(area, estimate, usual, where=estimate > 0)
    )
