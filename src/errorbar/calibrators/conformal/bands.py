"""Bands for whole curves and fields, which a conformal step learns beside its intervals."""

import math

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.calibrators.base import CalibrationMethod, Given, State
from errorbar.calibrators.conformal.predictions import ConformalIntervals
from errorbar.prediction import Continuous, Point, Prediction
from errorbar.prediction.together import SHARES, Together


def learns_bands(method: CalibrationMethod, p: Prediction) -> bool:
    several = isinstance(p, Continuous) and math.prod(p.shape[1:]) > 1
    reaches = isinstance(p, Point) or not p._obstacle("interval")
    return several and reaches and method.promises and not method.needs


def band_state(scores: Floats, group: Array) -> State:
    return {"band.scores": scores, "band.group": group}


def with_bands(result: Prediction, state: State, given: Given) -> Prediction:
    """Scores from before were for other intervals. The sites still err together as they did."""
    scored = "band.scores" in state and isinstance(result, ConformalIntervals)
    if not scored and result._together is None:
        return result
    if scored and state["band.scores"].shape != (len(state["band.group"]), len(SHARES)):
        raise ValueError("its bands do not match the rest")
    before = Together().each(len(result)) if result._together is None else result._together
    pairs = [*zip(before, given.group.tolist(), strict=True)]
    new = {
        (one, group): Together(
            state["band.scores"][state["band.group"] == group] if scored else None,
            one.factor,
            scored,
        )
        for one, group in {*pairs}
    }
    return result._with(_together=np.array([new[pair] for pair in pairs], dtype=object))
