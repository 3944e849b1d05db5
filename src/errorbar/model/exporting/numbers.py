"""A numeric target's mean, std and interval.

Here alone the graph has methods of its own, since those of `prediction` adapt to each row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, final

import numpy as np
import scipy
from numpy.polynomial import legendre
from scipy import special

from errorbar._arrays import Floats
from errorbar.calibrators import CQR, DCP, Absolute, Normalised, StdScaling
from errorbar.calibrators.calibrator import Calibrator
from errorbar.calibrators.conformal.ranks import Ranks
from errorbar.data.targets import Scale
from errorbar.model.exporting.graph import UntraceableError
from errorbar.model.exporting.traced import row_by_row
from errorbar.prediction.bounded import AT_AN_END, LOST_TAIL, SMALL_TAIL, WINDOW
from errorbar.prediction.crps import squeezed, stretched
from errorbar.prediction.draws import NumberDraws
from errorbar.prediction.log_warp import Curve

_NODES, _WEIGHTS = legendre.leggauss(24)
_PIECES, _LEAST_TAIL = 256, 1e-30
_SIDES = np.array([-1.0, 1.0])
_NO_BOUNDS = (-np.inf, np.inf, 0.0)


@final
@dataclass(frozen=True)
class Law:
    """`Bounded(Warped(Mixture(...)))` for one example, with a flat array of components.

    Attributes:
        df: Infinite for normal components. It does not depend on the example.
    """

    weight: Any
    loc: Any
    scale: Any
    df: Floats
    curve: Curve
    limits: tuple[Any, Any, Any]

    @classmethod
    def of(cls, draws: NumberDraws, own: Scale) -> Self:
        df = np.inf if draws.df is None else draws.df[:, None, :, None]
        loc, scale = own.shift + own.scale * draws.loc, own.scale * draws.total_scale
        parts = draws.weight / len(loc), loc, scale, df
        weight, loc, scale, df = (np.broadcast_to(part, loc.shape).reshape(-1) for part in parts)
        return cls(weight, loc, scale, df, own.curve, own.range.limits)

    def quantiles(self, standard: Any, levels: Any) -> Any:
        """`standard` has each component's standard quantile, `(level, component)`."""
        each = self.loc + self.scale * standard

        def cdf(z: Any) -> Any:
            return (self.weight * _cdf(self.df, (z[:, None] - self.loc) / self.scale)).sum(1)

        return self._clip(self.curve.inverse(each.min(1).bisect(cdf, levels, each.max(1))))

    def interval(self, level: float) -> Any:
        levels = (1 + _SIDES * level) / 2
        return self.quantiles(special.stdtrit(self.df, levels[:, None]), levels)

    def _clip(self, y: Any) -> Any:
        low, high, step = self.limits
        return np.clip(low + np.rint(y - low) if step else y, low, high)

    @cached_property
    def moments(self) -> tuple[Any, Any]:
        """The mean and the std."""
        if self.limits == _NO_BOUNDS and not self.curve.reach:
            means = self.curve.inverse(self.loc)
            variances = (self.curve.unit * self.scale) ** 2 / (1 - 2 / self.df)
        else:

            def integrated(loc: Any, scale: Any, origin: Any) -> Any:
                curve = self.curve._replace(origin=origin)
                return replace(self, loc=loc, scale=scale, curve=curve)._integrated()

            means, variances = row_by_row(integrated, self.loc, self.scale, self.curve.origin)
        mean = (self.weight * means).sum()
        return mean, np.sqrt((self.weight * (variances + (means - mean) ** 2)).sum())

    def _integrated(self) -> Any:
        """Integrate each component's two tails from its median, as `Bounded` does."""
        (low, high, step), curve, df = self.limits, self.curve, self.df
        median, furthest = self._clip(curve.inverse(self.loc)), -special.stdtrit(df, _LEAST_TAIL)
        start = np.maximum(median - WINDOW // 2 * step, low)
        end = np.minimum(start + WINDOW * step, high)

        def standard(z: Any) -> Any:
            return (z - self.loc) / self.scale

        # Unless little lies beyond its bounds, `Bounded` leaves out the far end of the upper tail.
        beyond = np.stack([standard(curve.forward(low)), -standard(curve.forward(high))])
        is_cut = (beyond.max(0) >= special.stdtrit(df, SMALL_TAIL)) | bool(step)
        highest = np.where(is_cut, -special.stdtrit(df, LOST_TAIL), furthest)

        def place(z: Any) -> Any:
            return squeezed(standard(z).clip(-furthest, highest))

        def sums(side: Any, t: Any, gap: Any, width: Any) -> Any:
            term = (side * _cdf(df, -side * t) * width).reshape(-1, len(df))
            return np.stack([term.sum(0), (2 * gap.reshape(-1, len(df)) * term).sum(0)])

        # The axes are panel, node, side and component. Panels meet at the kinks of the warp.
        first, last = (
            np.stack([place(curve.forward(y)) for y in pair])
            for pair in ((low, end), (start, high))
        )
        kinks = [place(kink).clip(first, last) for kink in sorted(curve.kinks()) if curve.reach]
        edges = np.stack([first, *kinks, last])[:, None]
        half = (edges[1:] - edges[:-1]) / 2
        t, slope = stretched(edges[:-1] + half * (1 + _NODES[:, None, None]))
        z = self.loc + self.scale * t
        width = half * self.scale * _WEIGHTS[:, None, None] * slope * curve.inverse_slope(z)
        total = sums(_SIDES[:, None], t, curve.inverse(z) - median, width)
        if step:
            y = start + (np.arange(WINDOW) + 0.5)[:, None]
            t = standard(curve.forward(y))
            total += sums(np.sign(y - median), t, y - median, y < end)
        return np.stack([median + total[0], np.maximum(total[1] - total[0] ** 2, 0)])


def _cdf(df: Floats, t: Any) -> Any:
    """ONNX has no CDFs in float64, so the log of each tail is a spline in log(1 + log(1 + |t|))."""
    distinct, which = np.unique(df, return_inverse=True)
    last = np.log1p(np.log1p(-special.stdtrit(distinct, _LEAST_TAIL)))
    knots = np.expm1(np.expm1(np.linspace(0, last, _PIECES + 1)))
    spline = scipy.interpolate.CubicSpline(
        range(_PIECES + 1), np.log(special.stdtr(distinct, -knots))
    )
    position = np.log1p(np.log1p(abs(t))) * (_PIECES / last[which])
    position = np.where(position < _PIECES, position, _PIECES - 1e-9)
    piece: Any = position.astype(np.int64)
    total, *terms = ((piece + _PIECES * which).pick(table.T.ravel()) for table in spline.c)
    for term in terms:
        total = total * (position - piece) + term
    return abs((t > 0) - np.exp(total))


def outputs_of(law: Law, steps: list[tuple[Calibrator, Any]], level: float) -> dict[str, Any]:
    """Apply calibrators, each given with the position of the example's group among its own."""
    ends = None
    for calibrator, group in steps:
        method, (state,) = calibrator.method, calibrator._states
        if isinstance(method, StdScaling) and not method.floor:
            mean, factor = replace(law, limits=_NO_BOUNDS).moments[0], state["factor"]
            origin, unit = mean + factor * (law.curve.origin - mean), factor * law.curve.unit
            law = replace(law, curve=law.curve._replace(origin=origin, unit=unit))
        elif isinstance(method, Absolute | Normalised | CQR | DCP):
            sides = [Ranks.load(state, f"{side * method.two_tailed}.") for side in (0, 1)]
            cells, each = (
                np.arange(len(sides[0].starts)),
                (1 + level) / 2 if method.two_tailed else level,
            )
            scores = np.column_stack([side.threshold(each, cells, np.ones(1)) for side in sides])
            ends = _conformal(law, method, scores, group)
        else:
            raise UntraceableError(f"the calibrator {method.name} has no form in ONNX")
    lower, upper = law.interval(level) if ends is None else ends
    return dict(zip(("mean", "std", "lower", "upper"), (*law.moments, lower, upper), strict=True))


def _conformal(law: Law, method: Any, scores: Floats, group: Any) -> Any:
    """Do what `method.ends` does, given each group's thresholds, `(group, side)`."""
    (low, high, step), signed = law.limits, _SIDES * scores
    own = group.pick(signed)
    if isinstance(method, DCP):
        if method.shortest_at:
            raise UntraceableError("the calibrator dcp has no form in ONNX with shortest_at")
        levels = special.ndtr(np.where(np.isinf(signed), 0, signed))
        ends = law.quantiles(
            group.pick(special.stdtrit(law.df, levels[..., None])), group.pick(levels)
        )
    elif isinstance(method, CQR):
        ends = replace(law, limits=(low, high, 0.0)).interval(method.start or 0.9) + own
    else:
        mean, std = law.moments
        ends = mean + own * (std + method.floor if isinstance(method, Normalised) else 1)
    ends = np.where(np.isinf(own), own, ends)
    if step:
        ends = low + _SIDES * np.floor(_SIDES * (ends - low) + AT_AN_END)
    return ends.clip([low, -np.inf], [np.inf, high])
