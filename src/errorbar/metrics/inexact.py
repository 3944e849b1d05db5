"""Scores against targets that are censored, or that have known errors."""

from typing import Any

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, check_level, floats
from errorbar._errors import InputError
from errorbar.metrics.scores import Score, Scores
from errorbar.metrics.units import Sampling

_ERRORS = special.ndtri((np.arange(110) + 0.5) / 110)  # Equally likely, in standard deviations.


def inexact_scores(
    p: Any,
    y: Any,
    *,
    level: float = 0.9,
    units: Array | None = None,
    weights: Floats | None = None,
    noise: Any = 0.0,
    censored: Any = 0,
) -> Scores:
    """Return the coverage and width for one target, and if there is no `noise` its NLL.

    A censored row counts as covered by the chance of that, given what is known of it. For a
    calibrated prediction the coverage is then `level`, whatever share is censored.

    Args:
        noise: The standard deviation of each target's normal error, by which intervals widen.
        censored: 1 where the true target is at least `y`, -1 where it is at most `y`, and else 0.
    """
    if p.shape[1:] not in ((), (1,)) or p._obstacle("cdf"):
        raise InputError("censored and noise need a model of one numeric target, with a CDF.")
    p, y, level = p[:, 0] if p.shape[1:] else p, floats(y, "y").ravel(), check_level(level)
    if noisy := np.any(noise):
        below = at = np.mean([p.cdf(y - error * noise) for error in _ERRORS], axis=0)
    else:
        below, at = p._blockwise(type(p)._pit, y, lead=(2,))
    below, at = np.where(censored < 0, 0, below), np.where(censored > 0, 1, at)
    chance, ends = np.maximum(at - below, 1e-12), np.array([[1 - level], [1 + level]]) / 2
    lower, upper = p.interval(level)
    terms = {} if noisy else {"nll": np.where(censored, -np.log(chance), -p.log_prob(y))}
    terms["coverage"] = np.diff(np.clip((ends - below) / chance, 0, 1), axis=0)[0]
    terms["width"] = upper - lower
    unit = None if units is None else np.unique(units, return_inverse=True)[1]
    sampling = Sampling(len(y), unit, weight=weights)

    def score(name: str, values: Floats) -> Score:
        mean, margin = sampling.mean(values), sampling.t * sampling.standard_error(values)
        limits = (0, 1) if name == "coverage" else (-np.inf, np.inf)
        return Score(mean, *np.clip([mean - margin, mean + margin], *limits).tolist())

    scores = {name: score(name, values) for name, values in terms.items()}
    return Scores(scores, n=len(y), level=level, confidence=sampling.confidence)
