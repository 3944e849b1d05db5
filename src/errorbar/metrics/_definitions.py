"""The table of scores: a term for each site, and a way to summarise the terms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np

from errorbar._arrays import Array, Floats, floats, to_numpy
from errorbar._errors import warn
from errorbar.metrics._estimates import calibration_error, mean, nonnegative_mean, rate, root_mean
from errorbar.metrics._scores import Score
from errorbar.prediction import Continuous, Discrete


class Definition(NamedTuple):
    """One score. Terms never depend on other examples, so they can be split or joined by row."""

    terms: Callable[[Any], Array]  # The prediction's shape, plus any axis that `summary` needs.
    summary: Callable[[Array], Score]


@final
class Regression:
    """Predicted numbers beside the true ones."""

    def __init__(self, p: Continuous, y: Any, level: float) -> None:
        given = to_numpy(p._by_name(y), "y")
        self.p, self.y, self.level = p, p._align(floats(given, "y"))[0], level
        if given.dtype.kind == "f" and given.dtype.itemsize < 8 and not p._obstacle("std"):
            spacing = float(np.median(np.spacing(np.abs(given))))
            if 0 < np.median(p.std) < 4 * spacing:
                warn(
                    f"y is {given.dtype}, whose values lie {spacing:g} apart at this size. That "
                    "is near the predicted spread, so rounding distorts the scores. Keep y in "
                    "float64 from the start."
                )

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        return self.p.interval(self.level)

    def absolute_error(self) -> Floats:
        centre = self.p.quantile(0.5) if self.p._obstacle("mean") else self.p.mean
        return np.abs(self.y - centre)

    def covered(self) -> Array:
        lower, upper = self.interval
        return (lower <= self.y) & (self.y <= upper)

    def width(self) -> Floats:
        lower, upper = self.interval
        return np.subtract(upper, lower, out=np.zeros(upper.shape), where=upper > lower)


@final
class Classification:
    """Predicted classes beside the true ones."""

    def __init__(self, p: Discrete, y: Any) -> None:
        self.p, self.codes = p, p._encode(y)[0]

    @cached_property
    def correct(self) -> Array:
        return self.p._probs.argmax(-1) == self.codes

    def log_loss(self) -> Floats:
        return 0.0 - np.take_along_axis(self.p._log_probs, self.codes[..., None], -1)[..., 0]

    def brier(self) -> Floats:
        """Summed over classes, except that two classes count once, as in scikit-learn."""
        classes = self.p._probs.shape[-1]
        errors = self.p._probs - (self.codes[..., None] == np.arange(classes))
        return np.einsum("...c,...c->...", errors, errors) / (2 if classes == 2 else 1)

    def top_label(self) -> Floats:
        return np.stack([self.p._probs.max(-1), self.correct], axis=-1)


REGRESSION = {
    "rmse": Definition(lambda case: (case.y - case.p.mean) ** 2, root_mean),
    "mae": Definition(Regression.absolute_error, nonnegative_mean),
    "nll": Definition(lambda case: -case.p.log_prob(case.y), mean),
    "crps": Definition(lambda case: case.p.crps(case.y), nonnegative_mean),
    "coverage": Definition(Regression.covered, rate),
    "width": Definition(Regression.width, nonnegative_mean),
}

CLASSIFICATION = {
    "accuracy": Definition(lambda case: case.correct, rate),
    "nll": Definition(Classification.log_loss, nonnegative_mean),
    "brier": Definition(Classification.brier, nonnegative_mean),
    "ece": Definition(Classification.top_label, calibration_error),
}
