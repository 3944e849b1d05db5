"""Predictions of counts."""

from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Array, Floats, Shape, floats, refuse, spread
from errorbar.prediction.base import UnanswerableError
from errorbar.prediction.continuous import Continuous, Moments
from errorbar.prediction.quadrature import integrate

# With less extra variance than this share, the Poisson formulas are the more precise.
_POISSON = 1e-8
_LEAST_DISPERSION = 1e-100  # The limits at 0 then need no case of their own.
_PANELS = np.array([0, 1, 2, 4, np.inf])[:, None]


@final
class NegativeBinomial(Continuous):
    """A distribution of counts for each target, with variance `mean + dispersion * mean**2`.

    `log_prob` is a log probability and quantiles are whole numbers, so an interval holds at least
    its level, and for small counts much more. All the spread counts as aleatoric.

    Args:
        mean: The targets' shape.
        dispersion: That shape, one value per target, or one value. Zero gives a Poisson
            distribution.
    """

    _sitewise = ("_mean", "_dispersion")
    _has_atoms = _counts = True

    def __init__(self, mean: ArrayLike, dispersion: ArrayLike) -> None:
        self._mean = np.atleast_1d(floats(mean, "mean"))
        self._keep_index(mean=mean, dispersion=dispersion)
        dispersion = floats(dispersion, "dispersion")
        for name, values in (("mean", self._mean), ("dispersion", dispersion)):
            advice = "If it is on a log scale, take its exponential."
            refuse(values < 0, name, "negative value", advice)
        dispersion = np.asarray(np.maximum(dispersion, _LEAST_DISPERSION))
        self._dispersion = spread(dispersion, self.shape, "dispersion")

    @property
    def shape(self) -> Shape:
        return self._mean.shape

    @property
    def _excess(self) -> Floats:
        """The variance over the mean, less 1."""
        return self._dispersion * self._mean

    def _moments(self) -> Moments:
        return Moments(self._mean, self._mean * (1 + self._excess), np.zeros(self.shape))

    def _dependence(self) -> Floats:
        return np.zeros((*self.shape, self.shape[1]))

    def _quantiles(self, levels: Floats) -> Floats:
        return count_quantiles(self, levels)

    def _cdf(self, y: Floats) -> Floats:
        above, excess = np.floor(y.clip(0, 1e100)) + 1, self._excess
        poisson = excess < _POISSON
        size = np.where(poisson, 1, 1 / self._dispersion)
        cdf = special.betainc(size, above, 1 / (1 + excess))
        if poisson.any():
            cdf[..., poisson] = special.gammaincc(above[..., poisson], self._mean[poisson])
        return np.where(y < 0, 0.0, cdf)

    def _log_prob(self, y: Floats) -> Floats:
        k, excess, size = np.floor(y.clip(0)), self._excess, 1 / self._dispersion
        ways = -special.betaln(size, k + 1) - np.log(size + k)
        general = ways + special.xlogy(k, excess) - (size + k) * np.log1p(excess)
        poisson = special.xlogy(k, self._mean) - self._mean - special.gammaln(k + 1)
        near = np.maximum(excess, self._dispersion) < _POISSON
        return np.where(y == k, np.where(near, poisson, general), -np.inf)

    def _mean_distance(self, y: Floats) -> Floats:
        """E|Y - y|. The sum of (mean - j) * pmf(j) up to k telescopes to its last term."""
        k = np.floor(y)
        shortfall = self._mean * (1 + self._dispersion * k) * np.exp(self._log_prob(k))
        return (y - self._mean) * (2 * self._cdf(y) - 1) + 2 * shortfall

    def _wave(self, sine: Floats, versine: Floats) -> tuple[Floats, Floats]:
        """The real and imaginary parts of E[exp(itY)] - 1, from sin(t) and 1 - cos(t)."""
        excess, size = self._excess, 1 / self._dispersion
        decay = np.expm1(-0.5 * size * np.log1p(2 * excess * (1 + excess) * versine))
        angle = size * np.arctan2(excess * sine, 1 + excess * versine)
        return decay - 2 * (1 + decay) * np.sin(angle / 2) ** 2, (1 + decay) * np.sin(angle)

    def _crps(self, y: Floats) -> Floats:
        return count_crps(self, y)

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        rate = rng.gamma(1 / self._dispersion, self._excess, (n, *self.shape))
        # NumPy refuses larger rates, whose Poisson noise is a billionth of them.
        return np.where(rate < 1e18, rng.poisson(rate.clip(max=1e18)), rate)

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        if shift.any() or (scale != 1).any():
            raise UnanswerableError(
                "Counts cannot be shifted or stretched, since they would no longer be whole "
                "numbers. To calibrate them, use a conformal method such as cqr or dcp."
            )
        return self


def count_quantiles(p: Continuous, levels: Floats) -> Floats:
    """Return shape `(levels, n)` for a 1-D prediction of counts, by halving Cantelli's bracket."""
    mean, aleatoric, epistemic = p._moments()
    std, result = np.sqrt(aleatoric + epistemic), np.empty((len(levels), len(p)))
    for level, above in zip(levels, result, strict=True):
        odds = np.sqrt(level / (1 - level))
        below = np.floor(mean - std / odds).clip(0) - 1
        above[:] = np.ceil(mean + std * odds)
        while True:
            middle = np.floor((below + above) / 2)
            rows = np.flatnonzero((below < middle) & (middle < above))
            if not len(rows):
                break
            part = p if len(rows) == len(p) else p._take(rows)
            reached = part._cdf(middle[rows]) >= level * (1 - 1e-14)
            above[rows[reached]] = middle[rows[reached]]
            below[rows[~reached]] = middle[rows[~reached]]
    return result


def count_crps(p: Continuous, y: Floats) -> Floats:
    """Return E|Y - y| - E|Y - Y'| / 2 for a 1-D prediction of counts, at a cost free of their size.

    For a whole number d, |d| is the mean of (1 - cos(d t)) / (1 - cos(t)) over 0 < t < pi. So the
    second term is an integral of the characteristic function, which is linear in the components.
    """
    leaves = [(w, leaf) for w, leaf in p._leaves() if isinstance(leaf, NegativeBinomial)]
    _, aleatoric, epistemic = p._moments()
    width = np.sqrt(1 + aleatoric + epistemic)

    def integrand(rows: Array, u: Floats) -> Floats:
        t = np.sinh(u) / width[rows]
        sine, versine = np.sin(t), 2 * np.sin(t / 2) ** 2
        wave = np.zeros((2, *t.shape))
        for weight, leaf in leaves:
            wave += weight[rows] * np.array(leaf._take(rows)._wave(sine, versine))
        real, imaginary = wave
        return (-real * (2 + real) - imaginary**2) / versine * np.cosh(u)

    gap = integrate(integrand, np.minimum(_PANELS, np.arcsinh(np.pi * width))) / (np.pi * width)
    return np.maximum(sum(w * leaf._mean_distance(y) for w, leaf in leaves) - gap / 2, 0)
