"""A small network that post-processes a forecast. Only its training needs torch."""

from functools import partial
from typing import Any, final

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from errorbar._arrays import Array, Floats
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, Given, State
from errorbar.calibrators.recalibration.emos import mean_and_variance
from errorbar.prediction import Continuous, Normal

_LEAST_STD = 1e-3


@CALIBRATORS.register
@final
class CRPSNet(CalibrationMethod):
    """A network from forecast and features to the normal of least CRPS (Rasp and Lerch, 2018).

    It can fix errors that depend on the features, needs more examples than EMOS, and has no
    guarantee. A fifth of the examples decide when training stops.

    Args:
        hidden: The width of its one hidden layer.
        embedding: The numbers that it learns for each of `groups`, such as a weather station.
        seed: For its training.
    """

    name = "crps_net"
    kinds = ("numbers",)
    takes = ("groups", "features")
    fewest = 50

    hidden: PositiveInt = 32
    embedding: PositiveInt = 2
    seed: NonNegativeInt = 0

    def fit(self, p: Continuous, y: Array, given: Given) -> State:
        from errorbar.calibrators.recalibration.crps_training import train

        x, error = _inputs(p, given), y - p.mean
        state = {
            "centre": x.mean(0),
            "spread": np.where(x.std(0) > 0, x.std(0), 1),
            "error": np.array([error.mean(), error.std() or 1.0]),
        }
        rng, width = np.random.default_rng(self.seed), x.shape[1] + self.embedding
        start = {
            "places": 0.1 * rng.normal(size=(given.known_groups, self.embedding)),
            "first": rng.normal(size=(width, self.hidden)) / np.sqrt(width),
            "first_bias": np.zeros(self.hidden),
            "last": np.zeros((self.hidden, 2)),
            "last_bias": np.array([0.0, np.log(np.e - 1)]),
        }
        scaled = (error - state["error"][0]) / state["error"][1]
        return state | train(
            _forward, start, (x - state["centre"]) / state["spread"], given.group, scaled, rng
        )

    def apply(self, state: State, p: Continuous, given: Given) -> Continuous:
        x = (_inputs(p, given) - state["centre"]) / state["spread"]
        # A group that calibration lacked is taken for an average one.
        places = np.vstack([state["places"], state["places"].mean(0)])
        x = np.hstack([x, places[np.minimum(given.group, len(places) - 1)]])
        (mean, std), (bias, unit) = _forward(state, x, partial(np.logaddexp, 0)), state["error"]
        return Normal(p.mean + bias + unit * mean, unit * std)


def _forward(weights: dict[str, Any], x: Any, softplus: Any) -> tuple[Any, Any]:
    """Return the mean and the standard deviation, for arrays and tensors alike."""
    hidden = (x @ weights["first"] + weights["first_bias"]).clip(min=0)
    out = hidden @ weights["last"] + weights["last_bias"]
    return out[:, 0], softplus(out[:, 1]) + _LEAST_STD


def _inputs(p: Continuous, given: Given) -> Floats:
    mean, variance = mean_and_variance(p)
    features = [] if given.features is None else [given.features]
    return np.column_stack([mean, np.sqrt(variance), *features])
