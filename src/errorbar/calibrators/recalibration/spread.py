"""Recalibrate the spread, or all the quantiles, of a prediction of numbers."""

from typing import final

import numpy as np
import scipy
from pydantic import NonNegativeFloat
from scipy import special

from errorbar._arrays import Array, refuse
from errorbar._errors import InputError
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State, spread_of
from errorbar.prediction import Continuous, Normal, Recalibrated, affine
from errorbar.prediction.bounded import latent_values, unbounded


@CALIBRATORS.register
@final
class StdScaling(CalibrationMethod):
    """Stretch each prediction about its mean by one factor (Levi et al., 2020).

    The factor maximises the likelihood. For a normal distribution, or one with no density, it gives
    the z-scores a mean square of 1.

    Args:
        floor: Raise smaller standard deviations to this first. The result is then normal.
    """

    name = "std_scaling"
    kinds = ("numbers", "pixel numbers")

    floor: NonNegativeFloat = 0.0

    def fit(self, p: Continuous, y: Array, given: Given) -> State:
        p, y = unbounded(p), latent_values(p, y)
        z = (y - p.mean) / np.maximum(spread_of(p, self.floor), self.floor)
        if not z.any():
            raise InputError("Every error is 0. Calibrate on examples that were not trained on.")
        factor = np.sqrt(np.mean(z**2))
        if not (self.floor or isinstance(p, Normal) or p._has_atoms or p._obstacle("log_prob")):
            # A long tail holds most of the variance, and a sample seldom shows it.
            def loss(log_factor: float) -> float:
                unstretched = p.mean + (y - p.mean) / np.exp(log_factor)
                return log_factor - p.log_prob(unstretched).clip(min=-1e6).mean()

            bounds = np.log(factor) + np.array([-5, 5])
            factor = np.exp(scipy.optimize.minimize_scalar(loss, bounds=bounds).x)
        return {"factor": np.array(factor)}

    def apply(self, state: State, p: Continuous, given: Given) -> Continuous:
        p = unbounded(p)
        factor, std = state["factor"], spread_of(p, self.floor)
        if self.floor:
            return Normal(p.mean, factor * np.maximum(std, self.floor))
        # In two steps, so that a mean near 1e9 is not multiplied.
        return affine(affine(p, -p.mean, 1), p.mean, factor)


def fit_quantile_map(p: Continuous, y: Array) -> State:
    """Sample the empirical CDF of the PIT values at knots that are evenly spaced z-scores."""
    p, y = _smooth(p), latent_values(p, y)
    z = p._blockwise(type(p)._normal_score, y)
    refuse(np.isinf(z), "y", "impossible value", "Its CDF is 0 or 1. Try std_scaling or emos.")
    # The outermost values are too noisy to set the slope of a tail.
    reach = -special.ndtri(min(3 / (len(y) + 1), 0.2))
    new = np.linspace(-reach, reach, 2 * min(round(len(y) ** (1 / 3)), 20) - 1)
    old = np.quantile(z, special.ndtr(new), method="weibull")
    return {"old": old + 1e-9 * (1 + np.abs(old).max()) * np.arange(len(old)), "new": new}


def apply_quantile_map(state: State, p: Continuous) -> Continuous:
    old = np.broadcast_to(state["old"], (len(p), len(state["old"])))
    return Recalibrated(_smooth(p), old, state["new"])


def _smooth(p: Continuous) -> Continuous:
    p = unbounded(p)
    p._require("cdf")
    if p._has_atoms:
        raise InputError(
            "Quantile recalibration needs a continuous CDF, but this prediction puts probability "
            "on single values. Use emos or cpd."
        )
    return p
