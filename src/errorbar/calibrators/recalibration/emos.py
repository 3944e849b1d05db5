"""Ensemble model output statistics."""

from typing import final

import numpy as np
import scipy
from scipy import special

from errorbar._arrays import Array, Floats, refuse
from errorbar._errors import InputError
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State
from errorbar.prediction import CensoredNormal, Continuous, Mixture, Normal, Samples
from errorbar.prediction.bounded import unbounded
from errorbar.prediction.censored import standard_crps

_NO_EDGE = -1e9


@CALIBRATORS.register
@final
class EMOS(CalibrationMethod):
    """The normal distribution of least CRPS that is linear in the members' mean and variance.

    This is ensemble model output statistics (Gneiting et al., 2005).

    Args:
        exchangeable: The members are alike, and share one slope. Otherwise each has its own.
        censored_at: The least possible value, such as 0 for rain. All the probability below it
            moves onto it.
    """

    name = "emos"
    kinds = ("numbers",)
    fewest = 10

    exchangeable: bool = True
    censored_at: float | None = None

    def fit(self, p: Continuous, y: Array, given: Given) -> State:
        x, variance = self._predictors(p)
        if self.censored_at is not None:
            advice = f"Nothing can lie below censored_at={self.censored_at:g}."
            refuse(y < self.censored_at, "y", "impossible value", advice)
        if not variance.any() and (x == y[0]).all() and (y == y[0]).all():  # A constant target.
            zeros = dict.fromkeys(("variance_intercept", "variance_slope"), np.array(0.0))
            return {"intercept": np.array(y[0]), "slopes": np.zeros(x.shape[1])} | zeros
        centre, spread = x.mean(0), np.where(x.std(0) > 0, x.std(0), 1)
        design = np.column_stack([np.ones(len(y)), (x - centre) / spread])
        start = np.linalg.lstsq(design, y - y.mean())[0]
        unit, typical = (y - y.mean() - design @ start).std(), variance.mean() or 1.0
        if not unit > 1e-12 * y.std() > 0:
            raise InputError("y is constant or an exact line in the forecast, so it has no noise.")
        bound = None if self.censored_at is None else (self.censored_at - y.mean()) / unit
        best = scipy.optimize.minimize(
            _loss,
            np.append(start / unit, [0.5, 0.5]),
            args=(design, variance / typical, (y - y.mean()) / unit, bound),
            jac=True,
            method="L-BFGS-B",
            bounds=[(None, None)] * len(start) + [(1e-6, None), (0, None)],
            options={"ftol": 1e-13, "gtol": 1e-8},
        ).x
        slopes = unit * best[1:-2] / spread
        return {
            "intercept": np.array(y.mean() + unit * best[0] - centre @ slopes),
            "slopes": slopes,
            "variance_intercept": np.array(unit**2 * best[-2]),
            "variance_slope": np.array(unit**2 * best[-1] / typical * variance.any()),
        }

    def apply(self, state: State, p: Continuous, given: Given) -> Continuous:
        x, variance = self._predictors(p)
        if x.shape[1] != len(state["slopes"]):
            raise InputError(f"Calibration had {len(state['slopes'])} members, not {x.shape[1]}.")
        mean = state["intercept"] + x @ state["slopes"]
        std = np.sqrt(state["variance_intercept"] + state["variance_slope"] * variance)
        bound = self.censored_at
        return Normal(mean, std) if bound is None else CensoredNormal(mean, std, bound)

    def parameters(self, state: State) -> dict[str, float]:
        slopes = {f"slope_{i}": b for i, b in enumerate(state["slopes"].tolist(), start=1)}
        named = {"slope": slopes["slope_1"]} if self.exchangeable else slopes
        return {"intercept": 0.0} | named | super().parameters(state)

    def _predictors(self, p: Continuous) -> tuple[Floats, Floats]:
        mean, variance = mean_and_variance(p)
        if self.exchangeable:
            return mean[:, None], variance
        if isinstance(whole := unbounded(p), Mixture):
            return np.column_stack([part.mean for part in whole._components]), variance
        if not isinstance(p, Samples) or p._has_gaps:
            raise InputError("A slope for each member needs eb.Samples with no NaN, or eb.Mixture.")
        return p._values, variance


def mean_and_variance(p: Continuous) -> tuple[Floats, Floats]:
    """A point has variance 0."""
    mean = p.mean
    variance = np.zeros(p.shape) if p._obstacle("std") else p.std**2
    refuse(np.isinf(variance), "std", "infinite value", "Use a method that needs none.")
    return mean, variance


def _loss(
    theta: Floats, design: Floats, variance: Floats, y: Floats, bound: float | None
) -> tuple[float, Floats]:
    """Return the mean CRPS and its gradient."""
    mean, std = design @ theta[:-2], np.sqrt(theta[-2] + theta[-1] * variance)
    z = (y - mean) / std
    edge = np.full(len(y), _NO_EDGE) if bound is None else (bound - mean) / std
    crps, by_z, by_edge = (
        standard_crps(z, edge),
        2 * special.ndtr(z) - 1,
        -(special.ndtr(edge) ** 2),
    )
    by_variance = (crps - z * by_z - edge * by_edge) / (2 * std)
    gradient = np.append(-(by_z + by_edge) @ design, [by_variance.sum(), by_variance @ variance])
    return float(std @ crps) / len(y), gradient / len(y)
