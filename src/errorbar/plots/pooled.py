"""The report's figures for pixels, drawn from the totals of the images."""

import numpy as np
from matplotlib.axes import Axes

from errorbar.metrics.calibration import LEVELS
from errorbar.metrics.pixels.pool import Pool
from errorbar.plots.style import BLUE, GREY, diagonal, legend, percent

_MARGIN = "95% interval"


def calibration_curve(pool: Pool, ax: Axes) -> None:
    covered = pool.sums("curve").T[:-1]
    value, low, high = np.array([pool.ratio(hits, pool.sizes) for hits in covered]).T
    ax.plot(LEVELS[:-1], value, color=BLUE, label="Observed")
    ax.fill_between(LEVELS[:-1], low, high, color=BLUE, alpha=0.2, lw=0, label=_MARGIN)
    ax.set(xlabel="Level of the interval", ylabel="Observed coverage")
    diagonal(ax)


def reliability_diagram(pool: Pool, ax: Axes) -> None:
    binary = pool.has("positive_bins")
    bins = [b for b in pool.sums("positive_bins" if binary else "top_bins").T if b[0].any()]
    promised = [sums.sum() / sizes.sum() for sizes, sums, _ in bins]
    value, low, high = np.array([pool.ratio(hits, sizes) for sizes, _, hits in bins]).T
    ax.plot(promised, value, "o-", color=BLUE, markersize=4, label="Observed", clip_on=False)
    ax.vlines(promised, low, high, BLUE, alpha=0.25, lw=4, label=_MARGIN)
    what = "the second class" if binary else "the likeliest label"
    ax.set(xlabel=f"Probability of {what}", ylabel="How often it was true")
    diagonal(ax)


def misses_by_image(pool: Pool, level: float, ax: Axes) -> None:
    """Draw the share that each image's mask, or else its intervals, miss."""
    if masks := bool(pool.classes):
        trials, missed, _ = np.transpose(pool.each("mask"))
    else:
        trials = np.array(pool.each("pixels"))
        missed = trials - pool.each("covered")
    shares = np.sort(missed[trials > 0] / trials[trials > 0])
    places, (example, _, one) = (np.arange(len(shares)) + 0.5) / len(shares), pool.sites
    ax.plot(places, shares, ".", color=BLUE, label=one.capitalize())
    ax.axhline(1 - level, color=GREY, linewidth=1, label="Allowed on average")
    what = "Foreground outside the mask" if masks else "Pixels outside their intervals"
    order = f"{example.title()}s, from best to worst"
    ax.set(xlabel=order, ylabel=what, xlim=(0, 1), ylim=(0, None))
    percent(ax.xaxis, ax.yaxis)
    legend(ax)


def errors_by_image(pool: Pool, ax: Axes) -> None:
    """Draw each image's error against the error that was predicted for it."""
    sizes = np.array(pool.each("pixels"))
    if pool.classes:
        expected = 1 - np.array(pool.each("top_bins"))[:, 1].sum(1) / sizes
        found = 1 - pool.each("correct") / sizes
        percent(ax.xaxis, ax.yaxis)
    else:
        expected, found = (np.sqrt(pool.each(k) / sizes) for k in ("variance", "squared_error"))
    ax.plot(expected, found, ".", color=BLUE, label=pool.sites.one.capitalize())
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1, label="As predicted")
    what = f"share of wrong {pool.sites.site}s" if pool.classes else "RMSE"
    ax.set(xlabel=f"Predicted {what}", ylabel=f"Observed {what}", xlim=(0, None), ylim=(0, None))
    legend(ax)
