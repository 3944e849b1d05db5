"""Figures for one numeric target."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import stats

from errorbar._arrays import Floats
from errorbar.prediction import Continuous

_BLUE, _ORANGE, _GREY = "#2a6fb0", "#d9661f", "#8a8f98"


def predicted_against_true(p: Continuous, y: Floats, ax: Axes, *, level: float = 0.9) -> Axes:
    """Draw each interval above its true value. Those that miss the diagonal are marked."""
    lower, upper = p.interval(level)
    inside = (lower <= y) & (y <= upper)
    for rows, colour, word in ((inside, _BLUE, "holds"), (~inside, _ORANGE, "misses")):
        label = f"{100 * level:g}% interval {word} the truth ({rows.sum():,})"
        ax.vlines(y[rows], lower[rows], upper[rows], color=colour, alpha=0.35, linewidth=1.2)
        ax.plot(y[rows], p.mean[rows], "o", color=colour, markersize=3.5, label=label)
    ax.axline((y[0], y[0]), slope=1, color=_GREY, linewidth=1)
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top + 0.15 * (top - bottom))  # Room for the legend.
    ax.set(xlabel="True value", ylabel="Predicted mean and interval")
    ax.legend(frameon=False, loc="upper left")
    return ax


def calibration_curve(p: Continuous, y: Floats, ax: Axes) -> Axes:
    """Draw the share of `y` that central intervals cover, against the share that they promise."""
    levels = np.linspace(0.01, 0.99, 99)
    covered = (np.abs(2 * p.cdf(y) - 1) <= levels[:, None]).mean(axis=1)
    low, high = np.array(stats.binom.interval(0.95, len(y), levels)) / len(y)
    ax.fill_between(levels, low, high, color=_GREY, alpha=0.25, lw=0, label="Calibrated, by chance")
    ax.plot(levels, covered, color=_BLUE, label="This model")
    ax.set(xlabel="Promised coverage", ylabel="Observed coverage", xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="upper left")
    return ax
