"""The marginal likelihood of the data, by Laplace's approximation."""

from collections.abc import Callable
from functools import partial
from typing import final

import numpy as np
import scipy
import torch

from errorbar.heads.base import precise, to_floats
from errorbar.inference.curvature import Curvature
from errorbar.inference.weights import Layout
from errorbar.training.members import Members


@final
class Evidence:
    """Its log, as a function of the prior's precision and of a factor on that of constant noise.

    Args:
        loss: Minus the log likelihood of all rows, at the trained weights.
        values: How many target values those rows have.
    """

    def __init__(self, members: Members, curvature: Curvature, loss: float, values: int) -> None:
        weights = Layout.of(members.state(), curvature.values).flatten(members.state())
        self._norm, self._loss, self._values = precise(weights).square().sum().item(), loss, values
        self._eigenvalues = to_floats(torch.cat(list(curvature.values.values())))
        log_noise = members.constants.get("log_noise", torch.zeros(1)).mean().item()
        self._half_squares = loss - values * (log_noise + 0.5 * np.log(2 * np.pi))

    def __call__(self, prior: float, sharpening: float) -> float:
        change = (sharpening - 1) * self._half_squares - self._values / 2 * np.log(sharpening)
        occam = np.log1p(sharpening / prior * self._eigenvalues).sum()
        return float(-self._loss - change - 0.5 * (prior * self._norm + occam))

    def maximise(self, prior: float | None, *, free_noise: bool) -> tuple[float, float]:
        """Return the best of those that are free. It is concave in their logs, so take turns."""
        best_prior, sharpening = prior or 1.0, 1.0
        for _ in range(8 if free_noise and prior is None else 1):
            if prior is None:
                best_prior = _argmax(partial(self, sharpening=sharpening))
            if free_noise:
                sharpening = _argmax(partial(self, best_prior))
        return best_prior, sharpening


def _argmax(function: Callable[[float], float]) -> float:
    found = scipy.optimize.minimize_scalar(lambda log: -function(np.exp(log)), bounds=(-50, 30))
    return float(np.exp(found.x))
