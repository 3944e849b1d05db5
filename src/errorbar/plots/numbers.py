"""Figures of predicted numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_level, to_numpy
from errorbar._errors import InputError
from errorbar.metrics.calibration import equal_count_bins
from errorbar.metrics.sample import Sample, truth_of
from errorbar.plots.style import BLUE, GREY, ORANGE, axes, legend, one_target, some_rows
from errorbar.prediction import (
    Continuous,
    Mixture,
    Prediction,
    UnanswerableError,
    Warped,
    centre_of,
)


def _centre(p: Continuous) -> Any:
    try:
        return centre_of(p)
    except UnanswerableError:
        return np.full(len(p), np.nan)


def _along(x: ArrayLike, p: Prediction) -> tuple[Array, Array]:
    """Return the sorted positions, and their order."""
    values = to_numpy(x, "x")
    if values.shape not in ((len(p),), (len(p), 1)):
        raise InputError(f"x needs one value for each of {len(p)} examples, not {values.shape}.")
    order = np.argsort(values.ravel(), kind="stable")
    return values.ravel()[order], order


def bands(
    x: ArrayLike,
    p: Prediction,
    y: ArrayLike | None = None,
    *,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw the interval along one input, such as time.

    The inner band is the interval shrunk about the mean to its aleatoric share of the std, so
    the outer rim is what the model's own uncertainty adds.
    """
    one, ax = one_target(p, Continuous), axes(ax)
    x, order = _along(x, one)
    ends, centre = np.array(one.interval(level))[:, order], _centre(one)[order]
    if one._obstacle("epistemic_std") or not one.epistemic_std.any():
        ax.fill_between(x, *ends, color=BLUE, alpha=0.25, lw=0, label=f"{100 * level:g}% interval")
    else:
        with np.errstate(invalid="ignore"):
            share = np.nan_to_num(one.aleatoric_std / one.std, nan=1)[order]
        inner = centre + share * (ends - centre)
        ax.fill_between(x, *inner, color=BLUE, alpha=0.25, lw=0, label="Noise (aleatoric)")
        for side, label in enumerate(("Model uncertainty (epistemic)", None)):
            ax.fill_between(x, inner[side], ends[side], color=ORANGE, alpha=0.3, lw=0, label=label)
    ax.plot(x, centre, color=BLUE, label="Prediction")
    if y is not None:
        ax.plot(x, truth_of(one, y)[order], ".", color="#222222", markersize=3, label="True value")
    legend(ax)
    return ax


def trajectories(
    x: ArrayLike, p: Prediction, *, samples: int = 20, seed: int = 0, ax: Axes | None = None
) -> Axes:
    """Draw curves along one input: the means of an ensemble's members, or else whole draws."""
    one, ax = one_target(p, Continuous), axes(ax)
    x, order = _along(x, one)
    law = getattr(one, "_unconformal", one)
    base = law._base if isinstance(law, Warped) else law
    if isinstance(base, Mixture) and base._epistemic:
        members = base._components[:samples]
        curves = [(law._with(_base=m) if law is not base else m).mean for m in members]
    else:
        curves = list(one.sample(samples, seed=seed))
    ax.plot(x, np.transpose(curves)[order], color=BLUE, alpha=0.3, linewidth=0.9)
    ax.plot(x, _centre(one)[order], color=ORANGE, label="Mean")
    legend(ax)
    return ax


def predicted_against_true(
    p: Prediction, y: ArrayLike, *, level: float = 0.9, most: int = 300, ax: Axes | None = None
) -> Axes:
    """Draw each interval above its true value, for at most `most` examples chosen at random."""
    one, ax, rows = one_target(p, Continuous), axes(ax), some_rows(len(p), most)
    truth, one = truth_of(one, y)[rows], one[rows]
    centre, bare = _centre(one), bool(one._obstacle("interval"))
    lower, upper = (centre, centre) if bare else one.interval(check_level(level))
    inside = bare | ((lower <= truth) & (truth <= upper))
    for chosen, colour, word in ((inside, BLUE, "Holds"), (~inside, ORANGE, "Misses")):
        ax.plot(truth[chosen], centre[chosen], "o", color=colour, markersize=3)
        label = f"{word} ({chosen.sum():,})"
        chosen = chosen & (lower < upper) & np.isfinite(upper - lower)
        ax.vlines(truth[chosen], lower[chosen], upper[chosen], colour, alpha=0.4, lw=1, label=label)
    ax.axline((truth[0], truth[0]), slope=1, color=GREY, linewidth=1)
    ax.set(xlabel="True value", ylabel="Prediction" if bare else f"{100 * level:g}% interval")
    if not bare:
        legend(ax)
    return ax


def error_against_uncertainty(
    p: Prediction, y: ArrayLike, *, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw errors against the predicted std. In each bin, the RMSE should lie on the diagonal."""
    one, ax = one_target(p, Continuous), axes(ax)
    error, std = Sample.of(one, y, ["error", "std"], 0.9).flat("error", "std")
    rows, cell = some_rows(len(std), 1000), equal_count_bins(std, max(min(bins, len(std) // 10), 1))
    ax.plot(std[rows], abs(error[rows]), ".", color=GREY, alpha=0.4, markersize=3, label="Example")
    binned = (np.sqrt(np.bincount(cell, v**2) / np.bincount(cell)) for v in (std, error))
    ax.plot(*binned, "o-", color=BLUE, markersize=4, label="RMSE of a bin")
    ax.axline((std.min(), std.min()), slope=1, color=GREY, linewidth=1)
    ax.set(xlabel="Predicted standard deviation", ylabel="Size of the error", ylim=(0, None))
    legend(ax)
    return ax
