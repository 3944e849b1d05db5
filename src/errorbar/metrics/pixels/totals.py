"""Reduce an image to a few kilobytes, from which its part in every score follows."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.metrics.calibration import bin_probabilities, central_coverage, share_below
from errorbar.metrics.pixels.images import Image
from errorbar.metrics.pixels.sketches import Products, Sketch
from errorbar.metrics.terms import LabelTerms, NumberTerms, least_coverage
from errorbar.prediction import Continuous, UnanswerableError

PATCH = 4


@final
@dataclass(frozen=True)
class Totals:
    """What is kept of one image.

    Attributes:
        values: Sums over its known pixels, and sketches. "pixels" counts those pixels.
        absent: Why the prediction has no other values.
        labels: Its group and unit, if given.
        seen: Whether its model trained on it, as in `Prediction._seen`.
    """

    values: dict[str, Any]
    absent: dict[str, str]
    left_out: int
    labels: dict[str, Any]
    seen: Array | None


def totals_of(image: Image, names: Iterable[str], level: float, bins: int) -> Totals:
    """Work block by block. A name without a recipe here is the sum of the term of that name."""
    wanted, parts, absent = dict.fromkeys(names), defaultdict[str, list[Any]](list), {}
    whole = _of_band(image, level) if wanted.pop("whole", 0) is None else {}
    for block, truth in image.blocks():
        terms = (NumberTerms if isinstance(block, Continuous) else LabelTerms)(block, truth, level)
        for name in [name for name in wanted if name not in absent]:
            try:
                if name in _OF_BLOCK:
                    parts[name].append(_OF_BLOCK[name](terms, bins))
                else:
                    parts[name].append(getattr(terms, name).sum(dtype=np.float64))
            except UnanswerableError as error:
                absent[name] = str(error)
    values: dict[str, Any] = {"pixels": int(image.known.sum()), **whole}
    for name, found in parts.items():
        try:
            if name not in absent:
                values[name] = _OF_IMAGE[name](found, image) if name in _OF_IMAGE else sum(found)
        except UnanswerableError as error:
            absent[name] = str(error)
    labels = {name: x for name, x in image.labels.items() if name in ("groups", "units")}
    return Totals(values, absent, image.known.size - values["pixels"], labels, image.p._seen)


def _of_band(image: Image, level: float) -> dict[str, float]:
    lower, upper = (end[0] for end in image.p.band(level))
    held = bool(((lower <= image.truth) & (image.truth <= upper))[image.known].all())
    scores = None if image.p._together is None else image.p._together[0].scores
    return {"whole": held, "band_inflation": 0 if scores is None else 1 / max(len(scores), 1)}


def _products(*variables: Floats) -> Products:
    if not all(np.isfinite(values).all() for values in variables):
        raise UnanswerableError("It needs errors and uncertainties that are finite.")
    return Products.of(*variables)


def _binned(probs: Array, hits: Array, bins: int) -> Floats:
    return np.array(bin_probabilities(probs, hits, bins, keep_empty=True))


def _classes(terms: LabelTerms, bins: int) -> Array:
    """Count each class where it is true, where it is predicted, and where it is both."""
    chosen = terms.codes, terms.label, terms.codes[terms.correct]
    return np.array([np.bincount(codes, minlength=len(terms.p._classes)) for codes in chosen])


def _sureness(terms: LabelTerms, bins: int) -> tuple[Array, Array]:
    """Rank by the log odds of the likeliest label, since its probability rounds to 1."""
    others = terms.probs.copy()
    others[np.arange(len(others)), terms.label] = 0
    with np.errstate(divide="ignore"):
        odds = np.log(terms.confidence) - np.log(np.einsum("nc->n", others))
    return odds.astype(np.float32), terms.correct


def _positive_ranks(terms: LabelTerms, bins: int) -> tuple[Array, Array]:
    positive = terms.positive  # First, since it refuses more than two classes.
    return terms.positive_rank.astype(np.float32), positive


def _missed(terms: Any, bins: int) -> int:
    if terms.p.guarantee is None:
        raise UnanswerableError("Only a conformal prediction controls a risk. See coverage.")
    return int((~terms.covered).sum())


def _class_sets(terms: LabelTerms, bins: int) -> Floats:
    """For each true class, count its pixels, the missed ones, and the labels in their sets."""
    counted = None, ~terms.covered, terms.set_size
    return np.array([np.bincount(terms.codes, x, len(terms.p._classes)) for x in counted])


def _class_inflation(terms: Any, bins: int) -> Floats:
    """Sum, over the pixels, one over the number of images that set each class's threshold."""
    rule = terms.p._rule.flat[0]
    images = rule.class_examples or dict.fromkeys(range(len(terms.p._classes)), rule.sets.images)
    return len(terms.p) / np.array([images.get(k) or 1 for k in range(len(terms.p._classes))])


def _mask(terms: Any, bins: int) -> Array:
    """Count the foreground, the part of it that the mask misses, and the mask."""
    mask = terms.p.mask(terms.level)
    foreground = terms.p._foreground[terms.codes]
    return np.array([foreground.sum(), (foreground & ~mask).sum(), mask.sum()])


def _split(parts: list[tuple[Array, Array]], image: Image) -> tuple[Sketch, Sketch]:
    """Sketch the values where a condition holds, and those where it does not."""
    values, holds = map(np.concatenate, zip(*parts, strict=True))
    return Sketch.of(values[holds]), Sketch.of(values[~holds])


def _class_ranks(terms: LabelTerms, bins: int) -> tuple[Array, Array]:
    """Log probabilities keep their order in float32, where probabilities round to 1."""
    if len(terms.p._classes) > 2:
        return terms.p._log_probs.astype(np.float32), terms.codes
    return np.outer(terms.positive_rank, [-1, 1]).astype(np.float32), terms.codes


def _split_by_class(parts: list[tuple[Array, Array]], image: Image) -> list[tuple[Sketch, Sketch]]:
    ranks, codes = map(np.concatenate, zip(*parts, strict=True))
    return [(Sketch.of(x[codes == k]), Sketch.of_top(x[codes != k])) for k, x in enumerate(ranks.T)]


def _patches(parts: list[tuple[Array, Array]], image: Image) -> tuple[Sketch, Sketch]:
    """Sketch the mean entropy of the accurate patches, and that of the others."""
    if image.known.ndim != 2:
        raise UnanswerableError("It needs one label for each pixel of a flat image.")

    def by_patch(values: Array | float) -> Floats:
        sums = np.zeros(image.known.shape)
        sums[image.known] = values
        for axis in (0, 1):
            sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], PATCH), axis)
        return sums.ravel()

    entropy, correct = (by_patch(np.concatenate(each)) for each in zip(*parts, strict=True))
    sizes = by_patch(1.0)
    used = sizes > 0
    return _split([(entropy[used] / sizes[used], (2 * correct > sizes)[used])], image)


def _pooled(parts: list[Products], image: Image) -> Products:
    return Products(parts[0].origin, Products.aligned(parts).sum(0))


_OF_BLOCK: dict[str, Callable[[Any, int], Any]] = {
    "y_products": lambda t, bins: _products(t.y),
    "error_products": lambda t, bins: _products(t.absolute_error, t.uncertainty),
    "curve": lambda t, bins: len(t.y) * central_coverage(t.level_to_hold),
    "below_median": lambda t, bins: len(t.y) * share_below(t.level_to_hold, np.array([0.5]))[0],
    "promised": lambda t, bins: len(t.y) * least_coverage(t.p, t.level),
    "top_bins": lambda t, bins: _binned(t.confidence, t.correct, bins),
    "positive_bins": lambda t, bins: _binned(t.positive_prob, t.positive, bins),
    "classes": _classes,
    "class_probs": lambda t, bins: np.einsum("nc->c", t.probs),
    "sureness": _sureness,
    "positive_ranks": _positive_ranks,
    "class_ranks": _class_ranks,
    "patches": lambda t, bins: (t.entropy, t.correct),
    "missed": _missed,
    "class_sets": _class_sets,
    "class_inflation": _class_inflation,
    "calibration_inflation": lambda t, bins: len(t.p) / max(t.p._rule.flat[0].examples, 1),
    "mask": _mask,
}
_OF_IMAGE: dict[str, Callable[[list[Any], Image], Any]] = {
    "y_products": _pooled,
    "error_products": _pooled,
    "sureness": _split,
    "positive_ranks": _split,
    "class_ranks": _split_by_class,
    "patches": _patches,
}
