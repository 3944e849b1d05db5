"""Figures that set candidates side by side."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from errorbar._arrays import Array, Floats
from errorbar.plots.style import BLUE, GREY, INK, PALE, colour_of, legend, name_rows, percent, short

if TYPE_CHECKING:
    from errorbar.comparisons.ranks import Ranks
    from errorbar.comparisons.standings import Standings
    from errorbar.comparisons.variance import Variance

MOST_RANKED, MOST_POINTS, MOST_NAMED = 25, 500, 12
LEAST_SECONDS = 1e-3
_FAR = 10
_SMALL: Any = {"fontsize": 8.5, "handlelength": 1.2, "columnspacing": 1}
_KINDS = {True: (BLUE, "Cannot be told from the best"), False: (GREY, "Clearly worse")}


def numbered(labels: Iterable[str]) -> list[str]:
    """The place tells apart labels that are the same once shortened."""
    return [f"{place}. {label}" for place, label in enumerate(labels, 1)]


def off_scale(standings: "Standings") -> Array:
    """Tell which scores are infinite, or so bad that they would squeeze the rest into one spot."""
    scores = standings.table[[standings.score, "low", "high"]].to_numpy()
    near = np.isfinite(scores[:, 0])
    if near.any():
        best, low, high = scores[near][0]
        gaps = standings.sign * (best - scores[near, 0])
        usual = np.quantile(gaps, 0.5, method="lower")
        scale = max(abs(best), usual, np.nan_to_num(high - low, posinf=0))
        near[near] = gaps <= _FAR * (scale or np.inf)
    return ~near


def ranking(standings: "Standings", figure: Figure) -> None:
    """Draw the scores, and beside them the paired differences from the best."""
    table, score = standings.table.head(MOST_RANKED), standings.score
    tied, paired = table["tied"].to_numpy(), len(table) > 1
    scores = table[[score, "low", "high"]].to_numpy()
    axes = figure.subplots(1, 1 + paired, sharey=True, squeeze=False)[0]
    beyond = off_scale(standings)[:MOST_RANKED]
    _intervals(axes[0], scores, tied, beyond, standings.sign)
    _name_rows(axes[0], table.index)
    axes[0].set_xlabel(_score_title(standings))
    if paired:
        gaps = table[["difference", "difference_low", "difference_high"]].to_numpy()
        axes[1].axvline(0, color=INK, lw=0.8)
        _intervals(axes[1], gaps, tied, beyond, standings.sign)
        axes[1].set_xlabel("Paired difference from the best")
        axes[1].tick_params(left=False)
        legend(figure, *axes[0].get_legend_handles_labels(), loc="outside upper right")


def pareto_front(costs: Floats, losses: Floats) -> Array:
    """Return, from the cheapest up, the indices of those that beat all that cost no more."""
    order = np.lexsort((losses, costs))
    so_far = np.minimum.accumulate(np.concatenate([[np.inf], losses[order]]))
    return order[losses[order] < so_far[:-1]]


def cost(standings: "Standings", *, ax: Axes) -> None:
    """Some score must be finite."""
    table, names = standings.table, numbered(standings.ranked)
    scores, tied = table[standings.score].to_numpy(), table["tied"].to_numpy()
    seconds = np.fmax(table["fit_seconds"].to_numpy(), LEAST_SECONDS)
    near = np.flatnonzero(~off_scale(standings))
    front = near[pareto_front(seconds[near], -standings.sign * scores[near])]
    # Whatever else is cut, the front stays.
    rows = np.array(list(dict.fromkeys([*front[::-1], *near]))[:MOST_POINTS])
    for index, row in enumerate(sorted(rows[:MOST_NAMED])):
        style: Any = {"color": colour_of(index), "fillstyle": "full" if tied[row] else "none"}
        ax.plot(seconds[row], scores[row], "osD^v"[index % 5], label=short(names[row]), **style)
    rest = rows[MOST_NAMED:]
    ax.scatter(seconds[rest], scores[rest], 12, np.where(tied[rest], GREY, "none"), edgecolors=GREY)
    ax.step(seconds[front], scores[front], GREY, where="post", zorder=1, label="Pareto front")
    ax.set(xscale="log", xlabel="Seconds to fit", ylabel=_score_title(standings))
    low, high = seconds[rows].min(), seconds[rows].max()
    pad = max((high / low) ** 0.15, 1.8)
    ax.set(xlim=(low / pad, high * pad), ymargin=0.1)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,)))
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:,g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    legend(ax, **_SMALL)


def calibration(curves: Mapping[str, Floats], of_numbers: bool, *, ax: Axes) -> None:
    """Each curve is what was predicted, what was observed and how often: `(3, point)`."""
    ax.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    for index, (name, (promised, observed, size)) in enumerate(curves.items()):
        if not size.size:  # It keeps its colour, which other figures share.
            continue
        style: Any = {"color": colour_of(index), "zorder": 3 - index / len(curves)}
        ax.plot(promised, observed, lw=1.2 if index else 2, label=short(name), **style)
        if not of_numbers:
            ax.scatter(promised, observed, 4 + 160 * size / size.sum(), lw=0, alpha=0.7, **style)
    titles = ("Level of the interval", "Observed coverage")
    x, y = titles if of_numbers else ("Confidence in the top label", "Share correct")
    least = 0 if of_numbers else min(curve[:2].min(initial=1) for curve in curves.values())
    limits = (np.floor(10 * min(least, 0.9)) / 10 - 0.02, 1.02)
    ax.set(xlabel=x, ylabel=y, xlim=limits, ylim=limits)
    percent(ax.xaxis, ax.yaxis)
    legend(ax, **_SMALL)


def mean_ranks(ranks: "Ranks", *, ax: Axes) -> None:
    values = ranks.values[:, :MOST_RANKED]
    means, tied = ranks.means[:MOST_RANKED], ranks.tied[:MOST_RANKED]
    for row, own in enumerate(values.T):
        places, times = np.unique(own, return_counts=True)
        area = 8 + 220 * times / len(own)
        ax.scatter(places, np.full(len(places), row), area, GREY, alpha=0.35, lw=0, zorder=2)
    ax.plot([], [], "o", color=GREY, alpha=0.35, mew=0, label="Ranks on single sets")
    ax.plot(means[tied], np.flatnonzero(tied), "D", color=BLUE, zorder=3, label="Mean rank")
    ax.plot(means[~tied], np.flatnonzero(~tied), "D", color="#59616c", zorder=3)
    if ranks.reach is not None:
        band: Any = {"color": BLUE, "alpha": 0.1, "lw": 0, "label": "Critical difference"}
        ax.axvspan(means[0], means[0] + ranks.reach, **band)
    _name_rows(ax, ranks.labels[:MOST_RANKED])
    pad = max(0.4, 0.03 * values.max())
    ax.set(xlabel="Rank (1 is best)", xlim=(1 - pad, values.max() + pad))
    ax.locator_params("x", integer=True)
    legend(ax, ncols=3)


def sources(variance: "Variance", *, ax: Axes) -> None:
    table = variance.sources
    ax.barh(range(len(table)), table["std"], 0.6, color=BLUE, alpha=0.8, zorder=2)
    ax.hlines(range(len(table)), table["low"], table["high"], INK, lw=1.2, zorder=3)
    name_rows(ax, [str(name).capitalize() for name in table.index])
    ax.set(xlabel=f"Standard deviation of one run's {variance.score}", xlim=(0, None))


def _intervals(ax: Axes, scores: Floats, tied: Array, beyond: Array, sign: int) -> None:
    """`scores` has rows of `(value, low, high)`. Those off the scale are arrows at its edge."""
    value, low, high = scores.T
    near = ~beyond & np.isfinite(value)
    for kind, (colour, label) in _KINDS.items():
        if not (own := tied == kind).any():
            continue
        bars = np.flatnonzero(own & near & np.isfinite(low) & np.isfinite(high))
        ax.hlines(bars, low[bars], high[bars], colour, lw=2, zorder=2)
        ax.plot(value[own & near], np.flatnonzero(own & near), "o", color=colour, label=label)
        for row in np.flatnonzero(own & ~near & ~np.isnan(value)):
            right = value[row] > 0 if np.isinf(value[row]) else sign < 0
            edge: Any = {"transform": ax.get_yaxis_transform(), "clip_on": False}
            ax.plot(float(right), row, ">" if right else "<", color=colour, **edge)
    ax.grid(axis="y", color=PALE, lw=0.6)
    ax.set_axisbelow(True)
    ax.locator_params("x", nbins=6)


def _name_rows(ax: Axes, labels: Iterable[str]) -> None:
    name_rows(ax, [short(name, 48) for name in numbered(labels)])


def _score_title(standings: "Standings") -> str:
    return f"{standings.score} ({'higher' if standings.sign > 0 else 'lower'} is better)"
