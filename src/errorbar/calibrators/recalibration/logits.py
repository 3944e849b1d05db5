"""Calibrate a classifier by a linear map of its logits."""

from collections.abc import Callable
from typing import final

import numpy as np
import scipy
from pydantic import PositiveFloat
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError, warn
from errorbar.calibrators.base import CALIBRATORS, State
from errorbar.calibrators.recalibration.logit_map import LogitMap, Logits

_PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0)
_FEW_ERRORS = 10


@CALIBRATORS.register
@final
class Temperature(LogitMap):
    """Divide the logits by the one number that minimises the log loss (Guo et al., 2017).

    Fewer than 10 wrong labels cannot show how rare errors are. It then sharpens only as far as it
    would if each label were wrong with a chance of 1 / (n + 2), as in Platt scaling.
    """

    name = "temperature"

    def _fit(self, x: Logits, y: Array) -> State:
        temperature, useless = _temperature(x, y)
        if useless:
            warn(
                "The predictions are no better than chance, so no temperature is best. It stopped "
                f"at its bound, {temperature:g}."
            )
        return {"temperature": np.array(temperature)}

    def _apply(self, state: State, x: Logits) -> Floats:
        return x.logs / state["temperature"]


def _temperature(x: Logits, y: Array) -> tuple[float, bool]:
    """The loss is convex in 1 / T, so find the root of its slope. Say if even infinity is cold."""
    margins, offset = x.logs - np.take_along_axis(x.logs, y[:, None], 1), x.offset
    gap = float((x.logs.max(1) - x.logs.mean(1, where=~x.out)).mean())
    if gap < 1e-12:
        return 1.0, False
    coldest, hottest = min(1.0, gap / 100), max(1.0, 1e4 * gap)

    def root(shift: float) -> float:
        def slope(log_temperature: float) -> float:
            probs = special.softmax(margins * np.exp(-log_temperature) + offset, axis=1)
            return np.vdot(probs, margins) - shift

        if slope(np.log(coldest)) <= 0:
            return coldest
        if slope(np.log(hottest)) >= 0:
            return hottest
        return float(np.exp(scipy.optimize.brentq(slope, *np.log([coldest, hottest]), xtol=1e-13)))

    best, wrong = root(0), ~x.out & (np.arange(x.logs.shape[1]) != y[:, None])
    rival = margins.max(1, where=wrong, initial=-np.inf)
    if best == coldest or np.count_nonzero(rival > 0) < _FEW_ERRORS:
        best = max(best, min(root(rival[wrong.any(1)].sum() / (len(y) + 2)), 1.0))
    return best, best == hottest > 1


def _minimise(
    x: Floats,
    offset: Floats,
    y: Array,
    prior: Floats,
    precision: Floats,
    forward: Callable[[Floats, Floats], Floats],
    backward: Callable[[Floats, Floats], Floats],
) -> Floats:
    """Minimise the log loss under a normal prior. The last row of the parameters is the bias."""

    def loss(flat: Floats) -> tuple[float, Floats]:
        theta = flat.reshape(prior.shape)
        logs = special.log_softmax(forward(x, theta[:-1]) + theta[-1] + offset, axis=1)
        residual, pull = np.exp(logs), precision * (theta - prior)
        residual[np.arange(len(y)), y] -= 1
        value = 0.5 * np.vdot(pull, theta - prior) - logs[np.arange(len(y)), y].sum()
        gradient = np.vstack([backward(x, residual), residual.sum(0)]) + pull
        return value / len(y), gradient.ravel() / len(y)

    options = {"maxiter": 500, "ftol": 1e-11, "gtol": 1e-7}
    best = scipy.optimize.minimize(
        loss, prior.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return best.x.reshape(prior.shape)


@CALIBRATORS.register
@final
class Vector(LogitMap):
    """Give each class's logit its own scale and bias (Guo et al., 2017).

    A weak prior at the best temperature keeps them finite for a class with few examples.
    """

    name = "vector"

    # Unlike a temperature, a scale for each class depends on the constant in the logits.
    def _fit(self, x: Logits, y: Array) -> State:
        temperature, raw = _temperature(x, y)[0], x.raw is not None
        logits = (x.logs if x.raw is None else x.raw) / temperature
        prior = np.repeat([[1.0], [0.0]], logits.shape[1], axis=1)
        scale, bias = _minimise(
            logits, x.offset, y, prior, np.ones(()), np.multiply, lambda x, r: (x * r).sum(0)
        )
        return {"scale": scale / temperature, "bias": bias, "raw": np.array([raw])}

    def _apply(self, state: State, x: Logits) -> Floats:
        if state["raw"][0] != (x.raw is not None):
            raise InputError("Vector scaling needs logits both times, or probabilities both times.")
        return (x.logs if x.raw is None else x.raw) * state["scale"] + state["bias"]


@CALIBRATORS.register
@final
class Dirichlet(LogitMap):
    """A full linear map of the log probabilities (Kull et al., 2019).

    Args:
        penalty: The L2 penalty on its off-diagonal weights and biases, against the summed log
            loss. By default, cross-validation chooses it.
    """

    name = "dirichlet"
    kinds = ("labels",)
    fewest = 10

    penalty: PositiveFloat | None = None

    def _fit(self, x: Logits, y: Array) -> State:
        temperature = _temperature(x, y)[0]
        data = _features(x) / temperature, x.offset, y
        penalty = self.penalty or min(_PENALTIES, key=lambda value: _held_out_loss(*data, value))
        theta = _fit_matrix(*data, penalty)
        return {"matrix": theta[:-1] / temperature, "bias": theta[-1], "penalty": np.array(penalty)}

    def _apply(self, state: State, x: Logits) -> Floats:
        return _features(x) @ state["matrix"] + state["bias"]


def _features(x: Logits) -> Floats:
    """An impossible class acts on the others as the least likely of them does."""
    return np.where(x.out, x.logs.min(1, keepdims=True, where=~x.out, initial=0), x.logs)


def _fit_matrix(x: Floats, offset: Floats, y: Array, penalty: float) -> Floats:
    prior = np.eye(x.shape[1] + 1, x.shape[1])
    precision = np.where(prior, 1.0, penalty)
    return _minimise(x, offset, y, prior, precision, np.matmul, lambda x, residual: x.T @ residual)


def _held_out_loss(x: Floats, offset: Floats, y: Array, penalty: float) -> float:
    fold, total = np.argsort(np.argsort(y, kind="stable")) % 3, 0.0
    for held_out in (fold == index for index in range(3)):
        theta = _fit_matrix(x[~held_out], offset[~held_out], y[~held_out], penalty)
        logs = special.log_softmax(x[held_out] @ theta[:-1] + theta[-1] + offset[held_out], axis=1)
        total -= np.take_along_axis(logs, y[held_out, None], 1).sum()
    return total
