"""The worst examples of a prediction, and what went wrong in each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, final

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError, count
from errorbar.metrics.pixels.images import Image
from errorbar.metrics.pixels.totals import Totals
from errorbar.metrics.sample import Sample
from errorbar.plots.pixels import Panel, backdrop_of, draw_panels, panels, photo, size_of
from errorbar.prediction import Discrete, UnanswerableError, centre_of
from errorbar.reports.pictures import Picture, quietly, render, thumbnail

_WORST_MAPS, _WORST_ROWS, _SIDE, _SMALL_SIDE = 4, 8, 384, 192
_LONGEST_NAME = 300  # In letters.
_MOST_TOKENS = 3


@final
class _Case(NamedTuple):
    badness: tuple[float, ...]
    name: str
    caption: str
    panels: list[Panel]


@final
@dataclass
class Gallery:
    """Keeps small copies of the worst images of a stream, and of the first as an ordinary one."""

    level: float
    _first: _Case | None = None
    _worst: list[_Case] = field(default_factory=list)

    def add(self, image: Image, totals: Totals) -> None:
        name, backdrop = _title(image.labels.get("names", image.position), "Image"), None
        if "images" in image.labels:
            where = f"Entry {image.position} of images"
            backdrop = backdrop_of(image.labels["images"], image.p, where)
        if not totals.values["pixels"]:
            return
        badness, caption = _judged(totals.values)
        if len(self._worst) == _WORST_MAPS and badness <= self._worst[-1].badness:
            return
        found = panels(image.p, image.truth, image.known, backdrop, self.level, _SIDE)
        case = _Case(badness, name, caption, found)
        self._first = self._first or case
        ranked = sorted([*self._worst, case], key=lambda case: case.badness, reverse=True)
        self._worst = ranked[:_WORST_MAPS]

    def pictures(self) -> Iterator[Picture]:
        cases = list(self._worst)
        if self._first and not any(case is self._first for case in cases):
            caption = f"The first image, for comparison. {self._first.caption}"
            cases.append(self._first._replace(caption=caption))
        for case in cases:
            source = render(partial(draw_panels, case.panels), size_of(case.panels), "png")
            yield Picture(case.name, case.caption, source)


def _judged(sums: dict[str, Any]) -> tuple[tuple[float, ...], str]:
    """Rank by what the mask or the intervals miss, and then by the error."""
    if "correct" in sums:
        error = 1 - sums["correct"] / sums["pixels"]
        caption = f"{error:.1%} of its pixels get the wrong label."
        if "mask" not in sums or not sums["mask"][0]:
            return (0, error), caption
        missed = sums["mask"][1] / sums["mask"][0]
        return (missed, error), f"The mask misses {missed:.1%} of its foreground. {caption}"
    error = np.sqrt(sums["squared_error"] / sums["pixels"])
    if "covered" not in sums:
        return (0, error), f"Its RMSE is {error:.4g}."
    missed = 1 - sums["covered"] / sums["pixels"]
    caption = (
        f"{missed:.1%} of its pixels lie outside their intervals, and its RMSE is {error:.4g}."
    )
    return (missed, error), caption


@final
@dataclass
class WorstTexts:
    """Keeps the texts of a stream whose labels were the greatest surprise, with their errors."""

    _worst: list[tuple[float, Picture]] = field(default_factory=list)

    def add(self, text: Image, totals: Totals) -> None:
        if not totals.values["pixels"]:
            return
        name, places = text.labels.get("names", text.position), np.flatnonzero(text.known)
        probs, truth, words = text.p._probs[0, places], text.truth[places], None
        if np.ndim(name) == 1:
            words, name = name if len(name) > places[-1] else None, " ".join(map(str, name))
        wrong = np.flatnonzero(probs.argmax(1) != truth)
        parts = [f"Wrong labels: {len(wrong):,} of {count(len(places), 'token')}."]
        for k in sorted(wrong, key=lambda k: probs[k, truth[k]])[:_MOST_TOKENS]:
            token = f"Token {places[k]}" if words is None else f"“{words[places[k]]}”"
            parts.append(f"{token}: labelled {_labels(probs[k], truth[k], text.p._classes)}")
        self._worst.append((totals.values["nll"], Picture(_title(name, "Text"), " ".join(parts))))
        self._worst = sorted(self._worst, key=lambda one: -one[0])[:_WORST_ROWS]

    def pictures(self) -> Iterator[Picture]:
        return (picture for _, picture in self._worst)


def check_entries(rows: int, **given: Any) -> None:
    """Only those of the worst examples are looked up."""
    for name, entries in given.items():
        usable = hasattr(entries, "__len__") and not isinstance(entries, str)
        if entries is not None and not (usable and len(entries) == rows):
            found = f"has {len(entries):,}" if usable else f"is {entries!r:.60}"
            raise InputError(
                f"{name} must be an array or a list with an entry for each of "
                f"{count(rows, 'example')}, but {found}."
            )


def worst_examples(p: Any, y: Array, level: float, images: Any, names: Any) -> Iterator[Picture]:
    """Yield the examples whose one target was the greatest surprise, with any images.

    Args:
        names: The index of the rows, which may hold their files or their texts, or other names.
    """
    images, names = (getattr(entries, "iloc", entries) for entries in (images, names))
    with quietly():
        rows = np.argsort(-_surprise(p, y, level), kind="stable")[:_WORST_ROWS].tolist()
        captions = [_caption(p[row], y[row], level) for row in rows]
    for row, caption in zip(rows, captions, strict=True):
        name, source = row if names is None else names[row], ""
        if images is not None:
            backdrop = backdrop_of(images[row], None, f"Entry {row} of images")
            source = thumbnail(photo(backdrop, _SMALL_SIDE).values)
        yield Picture(_title(name, "Image" if source else "Row"), caption, source)


def _title(name: Any, noun: str) -> str:
    if isinstance(name, Integral):
        return f"{noun} {name}"
    text = " / ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return text[:_LONGEST_NAME] + "\N{HORIZONTAL ELLIPSIS}" * (len(text) > _LONGEST_NAME)


def _surprise(p: Any, y: Array, level: float) -> Array:
    if isinstance(p, Discrete):
        return Sample.of(p, y, ["nll"], level).flat("nll")[0]
    sample = Sample.of(p, y, ["absolute_error", "width", "interval_score"], level)
    # A bare interval has no centre, but its score grows with the distance from it as well.
    (error,) = sample.flat(
        "interval_score" if "absolute_error" in sample.absent else "absolute_error"
    )
    if "width" in sample.absent:
        return error
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(error / sample.flat("width")[0])


def _caption(p: Any, y: Any, level: float) -> str:
    if isinstance(p, Discrete):
        return f"Labelled {_labels(p._probs[0], p._classes.tolist().index(y), p._classes)}"
    parts = [f"True value {y:.5g}"]
    with suppress(UnanswerableError):
        parts.append(f"predicted {centre_of(p)[0]:.5g}")
    with suppress(UnanswerableError):
        lower, upper = np.ravel(p.interval(level))
        parts.append(f"{100 * level:g}% interval {lower:.5g} to {upper:.5g}")
    return "; ".join(parts) + "."


def _labels(probs: Array, true: int, classes: Array) -> str:
    """Go on from "Labelled"."""
    labelled, predicted = (f"{classes[k]} ({probs[k]:.1%})" for k in (true, probs.argmax()))
    right = true == probs.argmax()
    return f"and predicted {labelled}." if right else f"{labelled}; predicted {predicted}."
