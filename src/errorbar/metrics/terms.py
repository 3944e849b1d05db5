"""What each predicted value contributes to the scores. Terms never depend on other examples."""

from typing import Any, final

import numpy as np

from errorbar._arrays import Array, Floats, row_blocks
from errorbar._caching import cached_property
from errorbar.prediction import (
    Bernoulli,
    Categorical,
    Continuous,
    Discrete,
    Quantiles,
    Samples,
    UnanswerableError,
    centre_of,
)
from errorbar.prediction.empirical import Empirical

_DECILES = np.arange(1, 10) / 10
_ENERGY_DRAWS = 256


@final
class NumberTerms:
    """Each attribute has the shape of the prediction, or raises `UnanswerableError`."""

    def __init__(self, p: Continuous, y: Floats, level: float) -> None:
        self.p, self.y, self.level = p, y, level

    @cached_property
    def error(self) -> Floats:
        """That of the mean, or of the median if there is no mean."""
        return self.y - centre_of(self.p)

    @property
    def absolute_error(self) -> Floats:
        return np.abs(self.error)

    @property
    def squared_error(self) -> Floats:
        return self.error**2

    @property
    def nll(self) -> Floats:
        return -self.p.log_prob(self.y)

    @property
    def crps(self) -> Floats:
        return self.p.crps(self.y)

    @property
    def fair_crps(self) -> Floats:
        if not isinstance(self.p, Samples) or self.p._sizes.min() < 2:
            raise UnanswerableError("It needs eb.Samples with at least two draws.")
        return self.p._blockwise(lambda p, y: p._crps(y, fair=True), self.y)

    @property
    def energy(self) -> Floats:
        if len(self.p.shape) != 2 or self.p.shape[1] < 2:
            raise UnanswerableError("It needs several targets. For one, it equals the CRPS.")
        return np.broadcast_to(_energy(self.p, self.y)[:, None], self.p.shape)

    @property
    def pinball(self) -> Floats:
        levels = pinball_levels(self.p)
        errors = np.moveaxis(self.y - self.p.quantile(levels), 0, -1)
        return np.maximum(levels * errors, (levels - 1) * errors).mean(-1)

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        return self.p.interval(self.level)

    @property
    def covered(self) -> Array:
        return (self.interval[0] <= self.y) & (self.y <= self.interval[1])

    @property
    def well_inside(self) -> Array:
        """Covered, and not by an end of the interval."""
        ends = np.nan_to_num(self.interval, posinf=0, neginf=0)
        margin = 1e-14 * np.abs(ends).max(0)
        return (self.interval[0] + margin < self.y) & (self.y < self.interval[1] - margin)

    @property
    def width(self) -> Floats:
        lower, upper = self.interval
        return np.subtract(upper, lower, out=np.zeros(upper.shape), where=upper > lower)

    @property
    def interval_score(self) -> Floats:
        lower, upper = self.interval
        miss = np.maximum(lower - self.y, 0) + np.maximum(self.y - upper, 0)
        return self.width + 2 / (1 - self.level) * miss

    @property
    def std(self) -> Floats:
        return self.p.std

    @property
    def variance(self) -> Floats:
        return self.p.std**2

    @property
    def uncertainty(self) -> Floats:
        return as_rank(self.width) if self.p._obstacle("std") else self.p.std

    @property
    def pit(self) -> Floats:
        self.p._require("cdf")
        return np.moveaxis(self.p._blockwise(type(self.p)._pit, self.y, lead=(2,)), 0, -1)

    @cached_property
    def level_to_hold(self) -> Floats:
        if self.p.guarantee is None:
            self.p._require("cdf")
        bounds = self.p._blockwise(type(self.p)._level_to_hold, self.y, lead=(2,))
        return np.moveaxis(bounds, 0, -1)


def as_rank(widths: Floats) -> Floats:
    """Drop the last digits, so that widths which differ only by rounding are tied."""
    mantissa, exponent = np.frexp(widths)
    return np.ldexp(mantissa.astype(np.float32).astype(np.float64), exponent)


def least_coverage(p: Any, level: float) -> float:
    """Return the coverage that a calibrated prediction would have, if not more."""
    if not isinstance(p, Samples):
        return level
    ends = np.array([[1 - level], [1 + level]]) / 2 - 1e-12
    low, high = np.ceil(ends * p._sizes)
    return float(np.mean((high - low) / (p._sizes + 1)))


def pinball_levels(p: Any) -> Floats:
    base = getattr(p, "_unconformal", p)
    return base._levels if isinstance(base, Quantiles) else _DECILES


def _energy(p: Continuous, y: Floats) -> Floats:
    """Exact for draws. Otherwise an unbiased estimate from seeded draws."""
    # Not a plain seed, from which simulated truths may have been drawn too.
    result, rng = np.empty(len(p)), np.random.default_rng([0, 1])
    # Even 16 draws add only a few percent to the variance of the mean over examples.
    size = max(16, min(_ENERGY_DRAWS, 16 * _ENERGY_DRAWS // p.shape[1]))
    for rows in row_blocks(len(p), size * p.shape[1], cells=2**20):
        block: Any = p[rows]
        exact = isinstance(block, Empirical) and not block._obstacle("crps") and not block._has_gaps
        draws = np.moveaxis(block._values, -1, 0) if exact else block.sample(size, seed=rng)
        errors, m = draws - y[rows], len(draws)
        shifts = range(1, m) if exact else range(1, 3)
        apart = sum(_length(errors - np.roll(errors, shift, 0)) for shift in shifts)
        result[rows] = _length(errors) - apart / (2 * (m if exact else len(shifts)))
    return np.maximum(result, 0)


def _length(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("dnt,dnt->dn", vectors, vectors)).mean(0)


@final
class LabelTerms:
    """Each attribute has the shape of the prediction, or raises `UnanswerableError`.

    Attributes:
        codes: The position of each true label among the classes.
    """

    def __init__(self, p: Discrete, codes: Array, level: float) -> None:
        self.p, self.codes, self.level = p, codes, level
        # Then both classes follow from one number, and the work is a fraction.
        self._one_number = isinstance(p, Bernoulli) and not p._holds_logits

    def _of_truth(self, values: Array) -> Array:
        return np.take_along_axis(values, self.codes[..., None], -1)[..., 0]

    @cached_property
    def label(self) -> Array:
        """The position of the likeliest class."""
        if self._one_number:
            return (self.p._held > 0.5).view(np.uint8)
        return self.p._probs.argmax(-1)

    @property
    def correct(self) -> Array:
        return self.label == self.codes

    @cached_property
    def entropy(self) -> Floats:
        return self.p.entropy

    @cached_property
    def confidence(self) -> Array:
        if self._one_number:
            yes = self.p._held.astype(np.float64, copy=False)
            return np.maximum(yes, 1 - yes)
        return self.p._probs.max(-1)

    @property
    def nll(self) -> Floats:
        return 0.0 - self._of_truth(self.p._log_probs)

    @property
    def brier(self) -> Floats:
        """Summed over classes, except that two classes count once, as in scikit-learn."""
        probs = self.p._probs
        errors = probs - (self.codes[..., None] == np.arange(probs.shape[-1]))
        return np.einsum("...c,...c->...", errors, errors) / (2 if probs.shape[-1] == 2 else 1)

    @property
    def probs(self) -> Array:
        return self.p._probs

    @property
    def positive(self) -> Array:
        if len(self.p._classes) != 2:
            raise UnanswerableError("It needs two classes.")
        return self.codes == 1

    @property
    def positive_prob(self) -> Array:
        return self.p._held if self._one_number else self.p._probs[..., 1]

    @property
    def positive_rank(self) -> Array:
        """What was given, since probabilities round large logits to 1."""
        if isinstance(self.p, Bernoulli):
            return self.p._held
        return self.p._log_probs[..., 1] - self.p._log_probs[..., 0]

    @cached_property
    def _sets(self) -> Array:
        if not isinstance(self.p, Categorical):
            raise UnanswerableError("Only an eb.Categorical has sets.")
        return self.p.sets(self.level)

    @property
    def covered(self) -> Array:
        return self._of_truth(self._sets)

    @property
    def set_size(self) -> Array:
        return np.count_nonzero(self._sets, axis=-1)
