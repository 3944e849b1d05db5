"""Calibrate a classifier by a linear map of its logits."""

from collections.abc import Callable
from typing import final

import numpy as np
import scipy
from pydantic import PositiveFloat
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError, warn
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State
from errorbar.prediction import Bernoulli, Discrete

_LOG_OF_ZERO = np.log(1e-30)
_PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0)


def log_probs(p: Discrete) -> Floats:
    """Give an impossible class a tiny probability, so that it can be calibrated."""
    values = p._log_probs
    lowest = np.where(np.isinf(values), 0, values).min(-1, keepdims=True)
    return np.where(np.isinf(values), np.minimum(lowest - 1, _LOG_OF_ZERO), values)


def with_logits(p: Discrete, logits: Floats) -> Discrete:
    """Return `p` with other probabilities. The members' disagreement cannot exceed the entropy."""
    held = logits[:, 1] - logits[:, 0] if isinstance(p, Bernoulli) else logits
    result = p._with(_held=held, _holds_logits=True)
    if not p._information.any():
        return result
    return result._with(_information=np.minimum(p._information, result.entropy))


@CALIBRATORS.register
@final
class Temperature(CalibrationMethod):
    """Divide the logits by the one number that minimises the log loss (Guo et al., 2017).

    With s the mean gap between a row's largest and mean logit, the temperature stays between
    min(1, s / 100) and max(1, 10,000 s).
    """

    name = "temperature"
    kinds = ("labels", "pixel labels")

    def fit(self, p: Discrete, y: Array, given: Given) -> State:
        temperature, trouble = _temperature(log_probs(p), y)
        if trouble:
            warn(f"{trouble}, so no temperature is best. It stopped at its bound, {temperature:g}.")
        return {"temperature": np.array(temperature)}

    def apply(self, state: State, p: Discrete, given: Given) -> Discrete:
        return with_logits(p, log_probs(p) / state["temperature"])


def _temperature(logits: Floats, y: Array) -> tuple[float, str]:
    """The loss is convex in 1 / T, so find the root of its slope."""
    margins = logits - np.take_along_axis(logits, y[:, None], 1)
    gap = float((logits.max(1) - logits.mean(1)).mean())
    if not gap:
        return 1.0, ""

    def slope(log_temperature: float) -> float:
        return np.vdot(special.softmax(margins * np.exp(-log_temperature), axis=1), margins)

    coldest, hottest = min(1.0, gap / 100), max(1.0, 1e4 * gap)
    if slope(np.log(coldest)) <= 0:
        return coldest, "Every calibration label, or nearly, is predicted correctly"
    if slope(np.log(hottest)) >= 0:
        return hottest, "The predictions are no better than chance"
    return float(
        np.exp(scipy.optimize.brentq(slope, np.log(coldest), np.log(hottest), xtol=1e-13))
    ), ""


def _start(logits: Floats, y: Array) -> float:
    """Return the temperature towards which the richer maps are drawn."""
    temperature, trouble = _temperature(logits, y)
    return max(temperature, 1.0) if trouble else temperature


def _minimise(
    x: Floats,
    y: Array,
    prior: Floats,
    precision: Floats,
    forward: Callable[[Floats, Floats], Floats],
    backward: Callable[[Floats, Floats], Floats],
) -> Floats:
    """Minimise the log loss under a normal prior. The last row of the parameters is the bias."""

    def loss(flat: Floats) -> tuple[float, Floats]:
        theta = flat.reshape(prior.shape)
        logs = special.log_softmax(forward(x, theta[:-1]) + theta[-1], axis=1)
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
class Vector(CalibrationMethod):
    """Give each class's logit its own scale and bias (Guo et al., 2017).

    A weak prior at the best temperature keeps them finite for a class with few examples.
    """

    name = "vector"
    kinds = ("labels", "pixel labels")

    def fit(self, p: Discrete, y: Array, given: Given) -> State:
        logits = _raw_logits(p)
        temperature, classes = _start(logits, y), logits.shape[1]
        prior = np.repeat([[1.0], [0.0]], classes, axis=1)
        scale, bias = _minimise(
            logits / temperature, y, prior, np.ones(()), np.multiply, lambda x, r: (x * r).sum(0)
        )
        return {"scale": scale / temperature, "bias": bias, "raw": np.array([_is_raw(p)])}

    def apply(self, state: State, p: Discrete, given: Given) -> Discrete:
        if state["raw"][0] != _is_raw(p):
            raise InputError("Vector scaling needs logits both times, or probabilities both times.")
        return with_logits(p, _raw_logits(p) * state["scale"] + state["bias"])


def _is_raw(p: Discrete) -> bool:
    return p._holds_logits and not isinstance(p, Bernoulli)


def _raw_logits(p: Discrete) -> Floats:
    """Unlike a temperature, a scale for each class depends on the constant in the logits."""
    if not _is_raw(p):
        return log_probs(p)
    return np.where(np.isinf(p._held), log_probs(p), p._held.astype(np.float64))


@CALIBRATORS.register
@final
class Dirichlet(CalibrationMethod):
    """A full linear map of the log probabilities (Kull et al., 2019).

    Args:
        penalty: The L2 penalty on its off-diagonal weights and biases, against the summed log
            loss. By default, cross-validation chooses it.
    """

    name = "dirichlet"
    kinds = ("labels",)
    fewest = 10

    penalty: PositiveFloat | None = None

    def fit(self, p: Discrete, y: Array, given: Given) -> State:
        logs = log_probs(p)
        temperature = _start(logs, y)
        x = logs / temperature
        penalty = self.penalty or min(_PENALTIES, key=lambda value: _held_out_loss(x, y, value))
        theta = _fit_matrix(x, y, penalty)
        return {"matrix": theta[:-1] / temperature, "bias": theta[-1], "penalty": np.array(penalty)}

    def apply(self, state: State, p: Discrete, given: Given) -> Discrete:
        return with_logits(p, log_probs(p) @ state["matrix"] + state["bias"])


def _fit_matrix(x: Floats, y: Array, penalty: float) -> Floats:
    prior = np.eye(x.shape[1] + 1, x.shape[1])
    precision = np.where(prior, 1.0, penalty)
    return _minimise(x, y, prior, precision, np.matmul, lambda x, residual: x.T @ residual)


def _held_out_loss(x: Floats, y: Array, penalty: float) -> float:
    fold, total = np.argsort(np.argsort(y, kind="stable")) % 3, 0.0
    for held_out in (fold == index for index in range(3)):
        theta = _fit_matrix(x[~held_out], y[~held_out], penalty)
        logs = special.log_softmax(x[held_out] @ theta[:-1] + theta[-1], axis=1)
        total -= np.take_along_axis(logs, y[held_out, None], 1).sum()
    return total
