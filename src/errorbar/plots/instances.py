"""Figures of segmented instances."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from numpy.typing import ArrayLike

from errorbar._arrays import Floats, floats
from errorbar._errors import InputError
from errorbar.instances.calibration import Calibrator, score_of
from errorbar.instances.instances import Instances, Which
from errorbar.instances.matching import Match, gather
from errorbar.instances.scores import bin_means, pooled
from errorbar.metrics.summaries import rate
from errorbar.plots.style import BLUE, ORANGE, axes, diagonal, percent, stretched

# Bright throughout, to show on dark images, and distinct without telling red from green.
_COLOURS = LinearSegmentedColormap.from_list("certainty", ["#ff2a2a", "#ffd92f", "#1fa8ff"])


def instance_overlay(
    found: Instances,
    image: ArrayLike | None = None,
    *,
    score: str | Calibrator = "hybrid",
    ax: Axes | None = None,
) -> Axes:
    """Draw outlines on the image, coloured by certainty.

    An instance in the consensus has a bold median outline between thin inner and outer ones. Any
    other has only its median outline, dotted.

    Args:
        image: Shape `(height, width)`, or with channels last. Its contrast is stretched, and NaN
            is black.
        score: "hybrid", "spatial", "fractional" or a calibrator.
    """
    if not isinstance(found, Instances):
        raise InputError(f"The overlay needs the result of cluster, not {type(found).__name__}.")
    values = score_of(found, score)
    backdrop = np.zeros(found.shape) if image is None else _stretched(image, found.shape)
    ax, agreed, scale = axes(ax), found.in_consensus, Normalize(0, 1)
    ax.imshow(backdrop, cmap="gray", vmin=0, vmax=1)
    layers: list[tuple[ArrayLike, Which, float, str]] = [
        (~agreed, "median", 0.8, "dotted"),
        (agreed, "outer", 0.4, "solid"),
        (agreed, "inner", 0.4, "solid"),
        (agreed, "median", 1.1, "solid"),
    ]
    for chosen, which, width, style in layers:
        rows = np.flatnonzero(chosen).tolist()
        rings = [(i, ring) for i in rows for ring in found.outline(i, which)]
        lines = LineCollection([ring[:, ::-1] for _, ring in rings], cmap=_COLOURS, norm=scale)
        lines.set(array=values[[i for i, _ in rings]], linewidth=width, linestyle=style)
        ax.add_collection(lines, autolim=False)
    bar = ax.figure.colorbar(lines, cax=ax.inset_axes((1.02, 0, 0.03, 1)), label=_name(score))
    percent(bar.ax.yaxis)
    ax.set(xticks=[], yticks=[])
    return ax


def instance_reliability(
    matches: Match | Iterable[Match],
    *,
    score: str | Calibrator = "hybrid",
    bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often instances are right against their certainty, in the bins of their `mce`.

    A bar is a 95% interval with the image as the independent unit. A calibrator is drawn in blue
    and a raw score in orange, so that the two can share axes.
    """
    values, correct, sampling = pooled(gather(matches), score)
    promised, cell = np.unique(bin_means(values, bins), return_inverse=True)
    members = [cell == number for number in range(len(promised))]
    observed, low, high = np.array([rate(correct[rows], sampling.of(rows)) for rows in members]).T
    ax, colour = axes(ax), BLUE if isinstance(score, Calibrator) else ORANGE
    ax.plot(promised, observed, "o-", color=colour, ms=4, label=_name(score), clip_on=False)
    ax.vlines(promised, low, high, colour, alpha=0.25, lw=4)
    ax.set(xlabel="Certainty", ylabel="How often the instance was right")
    diagonal(ax)
    return ax


def _name(score: str | Calibrator) -> str:
    calibrated = isinstance(score, Calibrator)
    return "Calibrated probability" if calibrated else f"{str(score).capitalize()} certainty"


def _stretched(image: ArrayLike, shape: tuple[int, int]) -> Floats:
    values = floats(image, "image", nan=True, narrow=True)
    if values.shape[:2] != shape or values.ndim > 3:
        raise InputError(
            f"The image has shape {values.shape}, but the passes have shape {shape}. "
            "Give the same image, with any channels last."
        )
    return stretched(values)
