"""A prediction made on a warped scale, seen in the user's units."""

from collections.abc import Iterator, Sequence
from typing import Self, final

import numpy as np
from numpy.polynomial import hermite_e, legendre

from errorbar._arrays import Array, Floats, compact
from errorbar._errors import InputError, count
from errorbar.prediction.continuous import Continuous, Moments, Transformed
from errorbar.prediction.crps import crps_by_quadrature
from errorbar.prediction.empirical import Empirical
from errorbar.prediction.log_warp import Curve, LogWarp, bent_expm1
from errorbar.prediction.mixture import Mixture
from errorbar.prediction.parametric import LocationScale, Normal, StudentT, normal
from errorbar.prediction.quadrature import node_groups

_NODES, _WEIGHTS = legendre.leggauss(20)


@final
class Warped(Transformed):
    """The distribution of `y = warp.inverse(z)`, where z follows `base`.

    Quantiles, CDF, density and draws are exact. Moments and CRPS come from quadrature, with a
    relative error below 1e-5.

    Args:
        warps: One for each target on the last axis, or just one for shape `(n,)`. None leaves
            a target as it is.
    """

    _sitewise = ("_base", "_parameters")

    def __init__(self, base: Continuous, warps: Sequence[LogWarp | None]) -> None:
        targets = base.shape[-1] if len(base.shape) > 1 else 1
        if len(warps) != targets:
            raise InputError(f"{base!r} needs {count(targets, 'warp')}, but got {len(warps)}.")
        if any(isinstance(leaf, Warped) for _, leaf in base._leaves()):
            raise InputError("A prediction can be warped only once.")
        self._base, self._names, self._flags = base, base._names, base._flags
        columns = np.array([Curve.of(warp) for warp in warps]).T
        self._parameters = tuple(np.broadcast_to(column, base.shape) for column in columns)

    @property
    def _curve(self) -> Curve:
        return Curve(*map(compact, self._parameters))

    def _leaves(self) -> Iterator[tuple[Floats, Continuous]]:
        for weight, leaf in self._base._leaves():
            yield weight, self._with(_base=leaf)

    def _moments(self) -> Moments:
        return _warped_moments(self._base, self._curve)

    def _quantiles(self, levels: Floats) -> Floats:
        return self._curve.inverse(self._base._quantiles(levels))

    def _cdf(self, y: Floats) -> Floats:
        return self._base._cdf(self._curve.forward(y))

    def _normal_score(self, y: Floats) -> Floats:
        return self._base._normal_score(self._curve.forward(y))

    def _at_normal_score(self, z: Floats) -> Floats:
        return self._curve.inverse(self._base._at_normal_score(z))

    def _log_prob(self, y: Floats) -> Floats:
        return self._base._log_prob(self._curve.forward(y)) + self._curve.log_slope(y)

    def _crps(self, y: Floats) -> Floats:
        curve = self._curve
        if isinstance(self._base, Empirical):
            return _warped_values(self._base, curve)._crps(y)
        if not curve.reach.any():
            return np.abs(curve.unit) * self._base._crps(curve.forward(y))

        def slope(rows: Array, z: Floats) -> Floats:
            return Curve(*(values[rows] for values in self._parameters)).inverse_slope(z)

        kinks = [np.broadcast_to(kink, self.shape) for kink in curve.kinks()]
        return crps_by_quadrature(self._base, curve.forward(y), slope, kinks)

    def _sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self._curve.inverse(self._base._sample(n, rng))

    def _affine(self, shift: Floats, scale: Floats) -> Self:
        curve, shift, scale = self._curve, compact(shift), compact(scale)
        curve = curve._replace(origin=shift + scale * curve.origin, unit=scale * curve.unit)
        return self._with(_parameters=tuple(np.broadcast_to(part, self.shape) for part in curve))


def _warped_values(base: Empirical, curve: Curve) -> Empirical:
    return base._with(_values=curve.inverse(base._values.T).T)


def _warped_moments(base: Continuous, curve: Curve) -> Moments:
    if not curve.reach.any():
        mean, aleatoric, epistemic = base._moments()
        return Moments(curve.inverse(mean), curve.unit**2 * aleatoric, curve.unit**2 * epistemic)
    if isinstance(base, Empirical):
        return _warped_values(base, curve)._moments()
    if isinstance(base, Mixture):
        return base._pool([_warped_moments(part, curve) for part in base._components])
    assert isinstance(base, LocationScale)
    mean, variance = _mean_and_variance(base, curve)
    if isinstance(base, Normal) and base._epistemic.any():
        share = _epistemic_share(base, curve)
        return Moments(mean, (1 - share) * variance, share * variance)
    if isinstance(base, StudentT) and base._share.any():
        return Moments(mean, (1 - base._share) * variance, base._share * variance)
    return Moments(mean, variance, np.zeros(base.shape))


def _epistemic_share(base: Normal, curve: Curve) -> Floats:
    """Split the variance by reading `base` as an ensemble whose means are normal."""
    nodes, weights = hermite_e.hermegauss(32)
    noise = np.sqrt(base._moments().aleatoric)
    members = [normal(base._loc + node * base._epistemic, noise) for node in nodes]
    _, aleatoric, epistemic = _warped_moments(Mixture(members, weights / weights.sum()), curve)
    return epistemic / np.where(epistemic > 0, aleatoric + epistemic, 1)


def _mean_and_variance(base: LocationScale, curve: Curve) -> tuple[Floats, Floats]:
    """Integrate the curved part numerically, and the two straight tails in closed form.

    Deviations are taken from the median. That is within one standard deviation of the mean, so
    the variance loses nothing to cancellation.
    """
    law, reach = base._law, curve.reach
    loc, atom = curve.exponent(base._loc), base._scale == 0
    scale = np.where(atom, 1, base._scale)
    median = bent_expm1(loc, reach)
    start, end = -loc / scale, (reach - loc) / scale
    heavy = np.isinf(law.variance())
    law_variance = np.where(heavy, 0, law.variance())

    first, second = np.zeros((2, len(base)))
    for side, edge, exponent in ((-1, start, 0.0), (1, end, reach)):
        slope = np.exp(exponent) * scale
        intercept = np.expm1(exponent) - median - slope * edge
        mass, tail_mean = law.cdf(-side * edge), side * law.tail_mean(edge)
        # By parts. For a t, (df - 1) / (df - 2) is (variance + 1) / 2.
        tail_square = law_variance * mass + (law_variance + 1) / 2 * edge * tail_mean
        first += intercept * mass + slope * tail_mean
        second += intercept**2 * mass + 2 * intercept * slope * tail_mean + slope**2 * tail_square

    # Nodes are spaced evenly in asinh(z), in two panels that meet at the peak. They stop where
    # even the square of the exponential cannot make up for the fall of the density.
    limit = 2 * scale - law.quantile(np.array(1e-30))
    start, end = np.arcsinh(np.clip([start, end], -limit, limit))
    peak = np.clip(0, start, end)
    for left, right in ((start, peak), (peak, end)):
        half = (right - left) / 2
        for group in node_groups(len(_NODES), len(base)):
            t = left + half * (1 + _NODES[group, None])
            z = np.sinh(t)
            deviation = np.expm1(np.minimum(loc + scale * z, reach)) - median
            term = np.exp(law.log_pdf(z)) * np.cosh(t) * deviation
            first += half * np.dot(_WEIGHTS[group], term)
            second += half * np.dot(_WEIGHTS[group], term * deviation)

    variance = np.where(heavy, np.inf, np.maximum(second - first**2, 0))
    mean = curve.origin + curve.unit * (median + np.where(atom, 0, first))
    return mean, curve.unit**2 * np.where(atom, 0, variance)
