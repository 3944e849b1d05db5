"""Choose a setting, such as a threshold, that keeps a loss low on new examples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Floats, check_share, floats, refuse
from errorbar._errors import InputError, count, warn
from errorbar.calibrators.conformal.ranks import ROUNDING, rows_needed


def control_risk(
    loss: Callable[[Any], ArrayLike],
    settings: ArrayLike,
    *,
    risk: float = 0.1,
    bound: float = 1.0,
    confidence: float | None = None,
) -> float:
    """Return the first of `settings` at which the loss on a new example is at most `risk`.

    By default that holds on average over calibration sets (Angelopoulos et al., 2024). If no
    setting qualifies, the last is returned with a warning.

    Args:
        loss: Given a setting, the loss of each calibration example, from 0 to `bound`. An example
            is an independent unit: an image, not a pixel.
        settings: From the boldest to the most cautious, so that no example's loss ever rises.
        confidence: Hold the risk with this probability over calibration sets, by the
            Hoeffding-Bentkus bound (Bates et al., 2021).
        risk: The most that the expected loss may be. The last setting must be safe: its loss must
            never exceed this.
        bound: The greatest possible loss.
    """
    grid = floats(settings, "settings", infinite=True)
    if grid.ndim != 1 or not len(grid):
        raise InputError(f"settings must be a list of numbers, but has shape {grid.shape}.")
    if not 0 < risk < bound < np.inf:
        raise InputError(f"risk must be above 0 and below bound={bound!r}, but got {risk!r}.")
    confidence = None if confidence is None else check_share(confidence, "confidence")
    share, chosen, previous = risk / bound, None, None
    for setting in grid[::-1].tolist():
        losses = _losses(loss, setting, bound, previous) / bound
        n, previous = len(losses), losses * bound
        if not is_safe(losses.sum(), n, share, confidence):
            break
        chosen = setting
    if chosen is None:
        needed = examples_needed(share, confidence)
        advice = (
            f"It takes at least {count(needed, 'example')}."
            if n < needed
            else "Add more cautious ones."
        )
        warn(
            f"No setting keeps the risk within {risk:g} on {count(n, 'example')}, so the last is "
            f"returned. {advice}"
        )
    return float(grid[-1]) if chosen is None else chosen


def is_safe(total: float, n: int, risk: float, confidence: float | None) -> bool:
    """Tell whether n losses from 0 to 1, with this total, show that `risk` is held."""
    if confidence is None:
        return bool((total + 1) * ROUNDING <= risk * (n + 1))
    return bool(_hoeffding_bentkus(total / n, n, risk) <= 1 - confidence)


def examples_needed(risk: float, confidence: float | None) -> int:
    """Return the least n at which a total loss of 0 is safe."""
    if confidence is None:
        return rows_needed(1 - risk)
    return int(np.ceil(np.log(1 - confidence) / np.log1p(-risk)))


def _losses(
    loss: Callable[[Any], ArrayLike], setting: float, bound: float, later: Floats | None
) -> Floats:
    losses = floats(loss(setting), "loss")
    if losses.ndim != 1 or not len(losses) or (later is not None and len(later) != len(losses)):
        raise InputError(
            f"loss must give one number for each example, but gave shape {losses.shape}."
        )
    refuse(
        (losses < 0) | (losses > bound), "loss", "value", f"These lie outside 0 to bound={bound:g}."
    )
    if later is not None and (losses < later - 1e-9 * bound).any():
        raise InputError(
            f"A loss rises after the setting {setting:g}. Put the most cautious setting last."
        )
    return losses


def _hoeffding_bentkus(mean: float, n: int, risk: float) -> float:
    """Bound the chance of a mean loss this low, if the true one were above `risk`."""
    low = min(mean, risk)
    divergence = special.rel_entr(low, risk) + special.rel_entr(1 - low, 1 - risk)
    return min(np.exp(-n * divergence), np.e * special.bdtr(np.ceil(n * mean * ROUNDING), n, risk))
