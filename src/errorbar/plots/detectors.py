"""Figures that set detectors side by side."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from errorbar._arrays import Floats
from errorbar.plots.features import feature_projection
from errorbar.plots.style import BLUE, GREY, INK, PALE, colour_of, legend, name_rows, short

MOST_RANKED = 40
_MARKED, _MOST_VALUES, _MOST_NAMES, _MOST_COLOURS, _MOST_POINTS = 4, 8, 20, 6, 300


def projection(normal: Floats, sets: Mapping[str, Floats], *, ax: Axes) -> None:
    # The space keeps it apart from a set of that name.
    feature_projection({"Normal ": normal, **sets}, most=_MOST_POINTS, ax=ax)
    for points in ax.collections:  # As shapes, they would be most of the file.
        points.set_rasterized(True)


def rank_boxes(ranks: pd.DataFrame, *, ax: Axes) -> None:
    """`ranks` has a row for each detector."""
    ranks = ranks.loc[ranks.mean(axis=1).sort_values(kind="stable").index[:MOST_RANKED]]
    _boxes(ax, ranks.index, ranks.to_numpy())
    rows = np.repeat(np.arange(len(ranks)), len(ranks.columns))
    ax.scatter(ranks.to_numpy().ravel(), rows, s=10, color=BLUE, alpha=0.6, lw=0, zorder=3)
    ax.set(xlabel="Rank by AUROC (1 is best)", xlim=(0.3, ranks.to_numpy().max() + 0.7))
    ax.locator_params("x", integer=True)


def rank_correlations(ranks: pd.DataFrame, *, ax: Axes) -> None:
    values, size = ranks.corr().to_numpy(), len(ranks.columns)
    image = ax.imshow(values, cmap="RdBu", vmin=-1, vmax=1, interpolation="none")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.05, 1)), ticks=[-1, 0, 1])
    ticks = range(0, size, math.ceil(size / _MOST_NAMES))
    names = [short(ranks.columns[tick], 16) for tick in ticks]
    text: Any = {"parse_math": False, "fontsize": 10 if size <= _MOST_VALUES else 7}
    ax.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", **text)
    ax.set_yticks(ticks, names, **text)
    ax.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(values) if size <= _MOST_VALUES else ():
        colour = "white" if abs(value) > 0.6 else "black"
        shown = "tied" if np.isnan(value) else f"{value:.2f}"
        ax.text(column, row, shown, ha="center", va="center", color=colour, fontsize=8)


def gains(changes: Mapping[str, pd.DataFrame], *, ax: Axes) -> None:
    """Each table has a column for each group, with NaN where a network did not meet it."""
    _boxes(ax, changes, [100 * part.to_numpy().ravel() for part in changes.values()])
    every = 100 * pd.concat(changes.values())
    groups = every.columns
    rows = np.repeat(np.arange(len(changes)), [len(part) for part in changes.values()])
    apart = len(groups) <= _MOST_COLOURS
    for index, group in enumerate(groups):
        offset = 0.4 * ((index + 0.5) / len(groups) - 0.5)
        style: Any = {"color": colour_of(index + 1) if apart else BLUE, "alpha": 0.7, "lw": 0}
        ax.scatter(every[group], rows + offset, s=14, zorder=3, label=short(group), **style)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set(xlabel="Change in AUROC, in points")
    if apart:
        legend(ax)


def against_accuracy(areas: pd.DataFrame, accuracy: Mapping[str, float], *, ax: Axes) -> None:
    """`areas` has a row for each detector, from the best down, and a column for each network."""
    models = sorted(accuracy, key=accuracy.__getitem__)
    x = [accuracy[model] for model in models]
    _leaders_marked(ax, {name: (x, row[models]) for name, row in areas.iterrows()})
    ax.set(xlabel="Accuracy of the network", ylabel="AUROC")


def group_against_group(areas: pd.DataFrame, first: str, second: str, *, ax: Axes) -> None:
    """`areas` has a row for each detector, from the best down, and a column for each group."""
    _leaders_marked(ax, {name: (row[first], row[second]) for name, row in areas.iterrows()})
    ends = (*ax.get_xlim(), *ax.get_ylim())
    ax.axline((0.5, 0.5), slope=1, color=GREY, linewidth=1)
    ax.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
    ax.set_xlabel(f"AUROC on {short(first, 22)}", parse_math=False)
    ax.set_ylabel(f"AUROC on {short(second, 22)}", parse_math=False)


def _leaders_marked(ax: Axes, points: Mapping[Any, tuple[Any, Any]]) -> None:
    for index, (name, (x, y)) in enumerate(points.items()):
        if index < _MARKED:
            ax.plot(x, y, "o-", color=colour_of(index), lw=1, ms=5, zorder=3, label=short(name))
        else:
            ax.plot(x, y, "o", color=GREY, alpha=0.5, ms=4, markeredgewidth=0)
    legend(ax)


def _boxes(ax: Axes, names: Iterable[str], rows: Iterable[Any]) -> None:
    for index, values in enumerate(rows):
        least, low, middle, high, most = np.nanpercentile(values, [0, 25, 50, 75, 100])
        ax.hlines(index, least, most, GREY, linewidth=1)
        ax.barh(index, high - low, 0.6, low, color=PALE, zorder=2)
        ax.vlines(middle, index - 0.3, index + 0.3, INK, linewidth=1.5, zorder=4)
    name_rows(ax, [short(name, 26) for name in names])
    ax.use_sticky_edges = False
