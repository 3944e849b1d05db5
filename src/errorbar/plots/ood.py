"""Figures of the scores that a detector gives normal examples and outliers."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from errorbar._arrays import Floats, floats
from errorbar._errors import InputError
from errorbar.plots.style import GREY, axes, colour_of, legend, percent, short

Outliers: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]
_FENCE, _LARGEST, _ROC_STEPS = 20, 1e300, 300


def ood_histogram(
    normal: ArrayLike,
    outliers: Outliers,
    *,
    threshold: float | None = None,
    bins: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of each set's scores in each bin. `outliers` may be several sets by name.

    Scores may span a hundred orders of magnitude, so the end bins take in those far from the
    normal ones. The axis then says so.
    """
    sets = [(name, s.clip(-_LARGEST, _LARGEST)) for name, s in _sets(normal, outliers)]
    if not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a whole number from 1 up, but got {bins!r}.")
    if threshold is not None and floats(threshold, "threshold").ndim:
        raise InputError(f"threshold must be one score, but has shape {np.shape(threshold)}.")
    every = np.concatenate([scores for _, scores in sets])
    edges, ax = np.linspace(*_span(sets[0][1], every, threshold), bins + 1), axes(ax)
    for index, (name, scores) in enumerate(sets):
        shares = np.histogram(scores.clip(edges[0], edges[-1]), edges)[0] / len(scores)
        colour = colour_of(index)
        style: Any = {"facecolor": (colour, 0.12 if index else 0.35), "edgecolor": colour}
        ax.stairs(shares, edges, fill=True, linewidth=1.2, label=short(name), **style)
    if threshold is not None:
        ax.axvline(threshold, color="#1d232b", linewidth=1, linestyle="--", label="Threshold")
    clipped = every.min() < edges[0] or every.max() > edges[-1]
    note = " (the end bins hold all beyond them)" if clipped else ""
    ax.set(xlabel=f"Score{note}", ylabel="Share of the set")
    ax.locator_params("x", nbins=6)
    percent(ax.yaxis)
    legend(ax)
    return ax


def ood_roc(normal: ArrayLike, outliers: Outliers, *, ax: Axes | None = None) -> Axes:
    """Draw the share of outliers flagged against that of normal examples, with the areas.

    `outliers` may be several sets by name. Scores must be higher for outliers.
    """
    ((_, usual), *sets), ax = _sets(normal, outliers), axes(ax)
    for index, (name, scores) in enumerate(sets, 1):
        edges = np.unique(np.concatenate([usual, scores]))[::-1]
        alarms, hits = (
            np.append(0, 1 - np.sort(part).searchsorted(edges) / len(part))
            for part in (usual, scores)
        )
        # Both ends of a long step are kept, so that ties stay straight lines.
        steps = np.flatnonzero(np.diff(np.floor(_ROC_STEPS * (alarms + hits))))
        kept = np.unique([0, *steps, *steps + 1])
        label = f"{short(name)} ({np.trapezoid(hits, alarms):.3f})"
        ax.plot(alarms[kept], hits[kept], color=colour_of(index), label=label)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1)
    ax.set(xlabel="Normal examples flagged", ylabel="Outliers flagged")
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    percent(ax.xaxis, ax.yaxis)
    legend(ax)
    return ax


def _sets(normal: ArrayLike, outliers: Outliers) -> list[tuple[str, Floats]]:
    several = isinstance(outliers, Mapping)
    given: Any = outliers if several else {"Outliers": outliers}
    if not given:
        raise InputError("outliers is empty. Give the scores of at least one set.")
    return [("Normal", _scores(normal, "normal"))] + [
        (str(name), _scores(scores, f"outliers[{name!r}]" if several else "outliers"))
        for name, scores in given.items()
    ]


def _scores(values: ArrayLike, name: str) -> Floats:
    scores = floats(values, name, infinite=True)
    if scores.ndim != 1 or not len(scores):
        raise InputError(f"{name} needs one score for each example, not shape {scores.shape}.")
    return scores


def _span(normal: Floats, every: Floats, threshold: float | None) -> tuple[float, float]:
    low, high = every.min(), every.max()
    for scores in (normal, every):  # Most normal scores may tie, as Gram's do at 0.
        first, third = np.quantile(scores, [0.25, 0.75])
        if reach := _FENCE * (third - first):
            low, high = max(low, first - reach), min(high, third + reach)
            break
    if threshold is not None:
        low, high = min(low, threshold), max(high, threshold)
    size = max(abs(low), abs(high))
    padding = 0 if high - low > 1e-12 * size else size / 20 or 0.5
    return float(low - padding), float(high + padding)
