"""Fit and apply a calibration method to images."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from errorbar._arrays import Array, compact, is_missing
from errorbar._errors import InputError, warn
from errorbar.calibrators.base import CalibrationMethod, Given, State, warn_of_shared_units
from errorbar.calibrators.choice import kind_of
from errorbar.calibrators.conformal.bands import band_state, learns_bands
from errorbar.calibrators.conformal.per_image import PerImage
from errorbar.calibrators.facts import Facts, class_names, label_text
from errorbar.metrics.pixels.images import Image
from errorbar.metrics.sample import overlap_of
from errorbar.prediction import Discrete, Prediction, UnanswerableError, concatenate
from errorbar.prediction.bands import band_scores
from errorbar.prediction.indexing import fill

_MOST_PIXELS, _MOST_PROBABILITIES = 2**18, 2**22


def peek(images: Iterator[Image]) -> tuple[Prediction, Iterator[Image]]:
    """Return the first prediction's first pixel, and the whole stream."""
    first = next(images, None)
    if first is None:
        raise InputError("There are no images or texts to calibrate on.")
    corner = first.p[(slice(None), *[slice(1)] * (len(first.p.shape) - 1))]
    # Copied, and behind an iterator, so that nothing keeps the first image alive.
    return corner._map(np.array), chain(iter([first]), images)


def fit_images(
    method: CalibrationMethod, corner: Any, images: Iterable[Image], seed: Any
) -> tuple[Facts, State]:
    """Learn from one pass over the images, of which `corner` is a pixel."""
    groups, seen, units = dict[str, int](), list[Array | None](), list[Any]()
    (example, site, _), bands, cells = corner._sites, list[Array](), list[int]()

    def usable() -> Iterator[Image]:
        for image in images:
            if "groups" in image.labels and is_missing(image.labels["groups"]):
                raise InputError(f"groups has no label for {example} {image.position}. Fill it in.")
            if image.known.any():
                seen.append(image.p._seen)
                if learns_bands(method, image.p):
                    bands.append(
                        band_scores(image.p, np.where(image.known, image.truth, np.nan)[None])
                    )
                units.extend(() if image.p._units is None else image.p._units)
                names = {k: label_text(label) for k, label in image.labels.items()}
                numbers = {k: groups.setdefault(name, len(groups)) for k, name in names.items()}
                cells.append(numbers.get("groups", 0))
                yield replace(image, labels=numbers)
        if not seen:
            raise InputError(f"There is nothing to learn from: no {site} has a known truth.")

    nothing = Given(np.zeros(0, dtype=np.intp))
    if isinstance(method, PerImage):
        state = method.fit(usable(), np.zeros(0), nothing)
    else:
        if not isinstance(corner, Discrete) and (corner._obstacle("std") or corner._counts):
            raise UnanswerableError(
                f"{method.name} cannot stretch this {type(corner).__name__}: it needs a std, and "
                "cannot move counts. Use conformal."
            )
        p, y = _sample(usable(), np.random.default_rng(0 if seed is None else seed))
        if len(p) < method.fewest:
            raise InputError(f"{method.name} needs at least {method.fewest} known {site}s.")
        state = method.fit(p, y, nothing)
    if overlap := overlap_of(seen):
        warn(f"{overlap} Calibrate on others, or the error bars will be too small.")
    warn_of_shared_units(method, units, example)
    facts = Facts(
        method=method.spec(),
        kind=kind_of(corner),
        n=len(seen),
        sites=(),
        targets=None,
        classes=class_names(corner),
        groups=tuple(groups) or None,
        weighted=False,
        features=None,
    )
    return facts, state | (band_state(np.concatenate(bands), np.array(cells)) if bands else {})


def _sample(images: Iterable[Image], rng: np.random.Generator) -> tuple[Prediction, Array]:
    """Give every known pixel a random key, and keep those with the smallest."""
    parts, cutoff, size = list[tuple[Any, Array, Array]](), 1.0, _MOST_PIXELS
    for image in images:
        if isinstance(image.p, Discrete):
            size = min(_MOST_PIXELS, _MOST_PROBABILITIES // len(image.p._classes))
        for block, truth in image.blocks():
            keys = rng.random(len(truth))
            if len(rows := np.flatnonzero(keys < cutoff)):
                parts.append((block._take(rows)._map(_detached), truth[rows], keys[rows]))
            if len(parts) > 1000 or sum(len(part[1]) for part in parts) > 1.5 * size:
                parts = [_smallest(parts, size)]
                cutoff = parts[0][2].max() if len(parts[0][2]) == size else 1.0
    return _smallest(parts, size)[:2]


def _detached(array: Array) -> Array:
    """Even one broadcast value would keep its whole image alive."""
    return np.broadcast_to(compact(array).copy(), array.shape)


def _smallest(parts: list[tuple[Any, Array, Array]], size: int) -> tuple[Any, Array, Array]:
    blocks, truths, keys = zip(*parts, strict=True)
    rows = np.sort(np.argsort(np.concatenate(keys))[:size])
    return concatenate(blocks)._take(rows), np.concatenate(truths)[rows], np.concatenate(keys)[rows]


def apply_to_images(method: CalibrationMethod, state: State, p: Any, given: Given) -> Prediction:
    """New logits are made block by block, in the precision of the old."""
    if isinstance(method, PerImage) or not isinstance(p, Discrete):
        return method.apply(state, p, given)
    held, information = np.empty(p._held.shape, p._held.dtype), p._information
    if disagree := compact(information).any():
        information = np.empty(p.shape, information.dtype)
    for index in p._runs():
        block: Any = method.apply(state, p._block(index), given)
        fill(held, index, block._held)
        if disagree:
            fill(information, index, block._information)
    return p._with(_held=held, _holds_logits=True, _information=information, _members=())
