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
from errorbar.prediction.sites import PIXELS
from errorbar.reports.pictures import Picture, quietly, render, thumbnail

_WORST_MAPS, _WORST_ROWS, _SIDE, _SMALL_SIDE = 4, 8, 384, 192
_LONGEST_NAME = 300  # In letters.


@final
class _Case(NamedTuple):
    badness: tuple[float, ...]
    name: str
    caption: str
    panels: list[Panel]


@final
@dataclass
class Gallery:
    """Keeps small copies of the worst images of a stream, and of the first as an ordinary one.

    Of texts it keeps only the names and captions.
    """

    level: float
    _first: _Case | None = None
    _worst: list[_Case] = field(default_factory=list)

    def add(self, image: Image, totals: Totals) -> None:
        sites, backdrop = image.p._sites, None
        name = str(image.labels.get("names", f"{sites.example.title()} {image.position}"))
        if "images" in image.labels:
            where = f"Entry {image.position} of images"
            backdrop = backdrop_of(image.labels["images"], image.p.shape[1:], where)
        if not totals.values["pixels"]:
            return
        badness, caption = _judged(totals.values, sites.site)
        if len(self._worst) == _WORST_MAPS and badness <= self._worst[-1].badness:
            return
        case = _Case(badness, name[:_LONGEST_NAME], caption, [])
        if sites == PIXELS:
            case.panels.extend(
                panels(image.p, image.truth, image.known, backdrop, self.level, _SIDE)
            )
            self._first = self._first or case
        ranked = sorted([*self._worst, case], key=lambda case: case.badness, reverse=True)
        self._worst = ranked[:_WORST_MAPS]

    def pictures(self) -> Iterator[Picture]:
        cases = list(self._worst)
        if self._first and not any(case is self._first for case in cases):
            caption = f"The first image, for comparison. {self._first.caption}"
            cases.append(self._first._replace(caption=caption))
        for case in cases:
            draw = partial(draw_panels, case.panels)
            source = render(draw, size_of(case.panels), "png") if case.panels else ""
            yield Picture(case.name, case.caption, source)


def _judged(sums: dict[str, Any], site: str) -> tuple[tuple[float, ...], str]:
    """Rank by what the mask or the intervals miss, and then by the error."""
    if "correct" in sums:
        error = 1 - sums["correct"] / sums["pixels"]
        caption = f"{error:.1%} of its {site}s get the wrong label."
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
        if isinstance(name, Integral):
            name = f"{'Image' if source else 'Row'} {name}"
        text = " / ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        ellipsis = "\N{HORIZONTAL ELLIPSIS}" * (len(text) > _LONGEST_NAME)
        yield Picture(text[:_LONGEST_NAME] + ellipsis, caption, source)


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
        probs = p._probs[0]
        true, best = p._classes.tolist().index(y), int(probs.argmax())
        if best == true:
            return f"Labelled and predicted {y} ({probs[true]:.1%})."
        return (
            f"Labelled {y} ({probs[true]:.1%}); predicted {p._classes[best]} ({probs[best]:.1%})."
        )
    parts = [f"True value {y:.5g}"]
    with suppress(UnanswerableError):
        parts.append(f"predicted {centre_of(p)[0]:.5g}")
    with suppress(UnanswerableError):
        lower, upper = np.ravel(p.interval(level))
        parts.append(f"{100 * level:g}% interval {lower:.5g} to {upper:.5g}")
    return "; ".join(parts) + "."
