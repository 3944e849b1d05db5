"""Correct a method's draws by what they got wrong on held-out rows.

In cross-validation a row is held out by only k of the M members, and k members err more than M do:
the variance of their mean is larger by (1/k - 1/M) S^2, where S^2 is the variance between members.
Calibrating on them as they are gives intervals that are too wide. So the fit lends them that
variance, and the whole ensemble, which does not need it, goes without.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol, Self, final

import numpy as np
import scipy
from pydantic import FiniteFloat, PositiveFloat

from errorbar._arrays import Floats
from errorbar._settings import Settings
from errorbar.calibrators.held_out.evidence import LEVEL, HeldOut, coverage
from errorbar.calibrators.held_out.excess import Excess
from errorbar.prediction import affine
from errorbar.prediction.draws import (
    ClassDraws,
    DistributionDraws,
    Draws,
    NumberDraws,
    held_out_loss,
)

# Nearer to 2, the standard deviation would say more about the tails than about the errors.
_LEAST_DF = 2.5
_LABELS_APART = 0.3  # The prior standard deviation of the logs of labels' temperatures.
_CURVE, _MOST_VALUES = 16, 2**18  # So many targets tell their coverage well enough to go by it.


@final
class Freedom(NamedTuple):
    """What a correction of numbers may change.

    Attributes:
        noise: False if the user stated it.
        disagreement: False if the draws come one at a time, so that their mean is unknown.
        tails: Normal distributions may become Student t distributions.
        edges: Those of a bounded target, if the head ignores them. The centres may then move.
    """

    noise: bool = True
    disagreement: bool = True
    tails: bool = False
    edges: Floats | None = None


_ALL = Freedom()


class Correction(Protocol):
    """What held-out rows taught about an ensemble's draws."""

    def __call__(self, draws: Any, *, members: int | None = None) -> Draws:
        """Correct the whole ensemble, or a few held-out members that stand in for `members`."""

    def model_dump(self, *, mode: str) -> dict[str, Any]:
        """With `mode="json"`, return the facts that `read_correction` takes."""


def fit_correction(held: HeldOut, freedom: Freedom = _ALL) -> Correction:
    """Fit the correction that suits the kind of draws."""
    if isinstance(held.draws, NumberDraws):
        return SpreadCorrection.fit(held, freedom)
    if isinstance(held.draws, ClassDraws):
        return TemperatureCorrection.fit(held.draws, held.y, held.weights)
    if held.draws.laws[0]._counts:  # No stretch would leave them whole.
        return Excess.fit(held, disagreement=False)
    return StretchCorrection.fit(held, freedom)


def read_correction(facts: Mapping[str, Any]) -> Correction:
    """Rebuild a correction from its JSON form."""
    kinds: dict[str, Any] = {
        "spread": SpreadCorrection,
        "temperature": TemperatureCorrection,
        "bias": BiasCorrection,
        "stretch": StretchCorrection,
        "excess": Excess,
        "none": NoCorrection,
    }
    return kinds[facts["kind"]](**facts)


@final
class SpreadCorrection(Settings):
    """Factors for the noise and for the members' disagreement, and the weight of the tails.

    Each field has one entry for each target.

    Attributes:
        floor: No scale goes below this, or whole-number targets would attract spikes.
        line: If the centres move, the shift and the slope that do it.
    """

    kind: Literal["spread"] = "spread"
    noise: tuple[PositiveFloat, ...]
    disagreement: tuple[PositiveFloat, ...]
    df: tuple[PositiveFloat, ...] | None
    floor: tuple[float, ...]
    line: tuple[tuple[float, PositiveFloat], ...] | None = None

    @classmethod
    def fit(cls, held: HeldOut, freedom: Freedom = _ALL) -> Self:
        """Maximise each target's likelihood under weak priors, and allow for having few rows."""
        fits = []
        for target in range(held.targets):
            edges = None if freedom.edges is None else freedom.edges[:, [target]]
            fits.append(_fit_target(held.of_target(target), freedom._replace(edges=edges)))
        names = ("noise", "disagreement", "df", "floor", "line")
        found = cls(**{k: getattr(fits[0], k) and [getattr(f, k)[0] for f in fits] for k in names})
        return found._covering(held, freedom) if held.targets >= _CURVE and freedom.noise else found

    def _covering(self, held: HeldOut, freedom: Freedom) -> Self:
        """Scale all of a curve's targets so that they cover, whatever the shape of their errors."""
        rows = slice(max(_MOST_VALUES // held.targets // len(held.draws.loc), 200))
        draws, weights = held.draws.at(rows), None if held.weights is None else held.weights[rows]
        draws = draws if freedom.edges is None else replace(draws, edges=freedom.edges)

        def scaled(factor: float) -> Self:
            names = ("noise", "disagreement")[: 1 + freedom.disagreement]
            changes = {k: tuple(factor * one for one in getattr(self, k)) for k in names}
            return self.model_copy(update=changes)

        def covered(factor: float) -> float:
            return coverage(scaled(factor)(draws, members=held.members), held.y[rows], weights)

        first = held.of_target(0)
        factors = np.geomspace(0.6, 1.5, 9)
        best = np.interp(LEVEL, [*map(covered, factors)], factors)
        return scaled(float(best) * first.allowance(first.size(first.draws)))

    def __call__(self, draws: NumberDraws, *, members: int | None = None) -> NumberDraws:
        """Correct the whole ensemble, or a few held-out members that stand in for `members`."""
        k, centres = len(draws.loc), draws.centres[..., None]
        mean = centres.mean(0)
        noise, spread, floor = (
            np.array(value)[:, None] for value in (self.noise, self.disagreement, self.floor)
        )
        df = None if self.df is None else np.tile(self.df, (k, 1))
        scale = np.maximum(noise * draws.scale, floor)
        epistemic = None if draws.epistemic is None else spread * draws.epistemic
        if members is not None and 1 < k < members:
            spread = spread * np.sqrt((1 - 1 / members) / (1 - 1 / k))
            scale = np.sqrt(scale**2 + (1 / k - 1 / members) * centres.var(0, ddof=1))
        shift, slope = (0, 1) if self.line is None else np.array(self.line).T[..., None]
        loc = shift + slope * mean + spread * (centres - mean) + noise * (draws.loc - centres)
        return replace(draws, loc=loc, scale=scale, df=df, epistemic=epistemic)

    def without_loan(self, draws: Any, members: int) -> NumberDraws:
        """Take from a few corrected members the variance that they were lent."""
        share = max(1 / len(draws.loc) - 1 / members, 0) / (1 - 1 / members)
        lent = share * draws.centres.var(0) / np.square(self.disagreement)
        return replace(draws, scale=np.sqrt((draws.scale**2 - lent[..., None]).clip(1e-12)))


def _fit_target(held: HeldOut, freedom: Freedom) -> SpreadCorrection:
    """The parameters are a common factor, one more for the disagreement, the tails, and the line.

    All but the line's shift are logs. Their priors keep a few rows from changing much, but that
    of the common factor has heavy tails, since some methods are off by far.
    """
    draws, y = held.draws, held.y
    tails = draws.df is not None or (freedom.tails and freedom.noise and draws.loc.shape[-1] == 1)
    edges = draws.edges if freedom.edges is None else freedom.edges
    # Only values on a bound can tell where the draws beyond it belong.
    moves = freedom.edges is not None and bool(((y <= edges[0]) | (y >= edges[1])).any())
    # The tails that the method learnt are a hint, but its training rows flatter them.
    usual = 4 if draws.df is None else 2 * np.clip(np.median(draws.df) - _LEAST_DF, 0.5, 16) ** 0.5
    free = np.array([freedom.noise, freedom.disagreement, tails, moves, moves])

    def correction(theta: Floats, factor: float = 1.0) -> SpreadCorrection:
        common, ratio, excess, _, slope = np.exp(theta).tolist()
        return SpreadCorrection.model_construct(
            noise=(factor * common if freedom.noise else 1.0,),
            disagreement=(factor * common * ratio if freedom.disagreement else 1.0,),
            df=(_LEAST_DF + usual * excess,) if tails else None,
            floor=(float(held.floor),),
            line=None if freedom.edges is None else ((float(theta[3]), slope),),
        )

    def corrected(theta: Floats) -> NumberDraws:
        return replace(correction(theta)(draws, members=held.members), edges=edges)

    best = np.zeros(5)
    if freedom.noise and (spread := draws.widths > 0).any():
        errors = np.abs(y[:, :1] - draws.centres)[spread] / draws.widths[spread]
        best[0] = np.log(np.clip(np.median(errors) / 0.7, 0.1, 100))
    size = held.size(corrected(best))

    def loss(values: Floats) -> float:
        theta = np.zeros(5)
        theta[free] = values
        z = theta / (0.4, 0.5, 1.0, 1.0, 0.5)
        prior = 2 * np.log1p(z[0] ** 2 / 3) + 0.5 * z[1:] @ z[1:]
        return float(prior / size + held.mean(held_out_loss(corrected(theta), y)))

    if free.any():
        # The guess can be poor for a distribution with several modes, whose loss has several
        # minima.
        best = min(best, np.zeros(5), key=lambda theta: loss(theta[free]))
        bounds = np.array([(-5, 7), (-4, 3), (-6, 4), (-5, 5), (-2, 2)])[free]
        best[free] = scipy.optimize.minimize(loss, best[free], method="L-BFGS-B", bounds=bounds).x
    return correction(best, held.allowance(size))


@final
class TemperatureCorrection(Settings):
    """A temperature that divides every member's logits, or one for each of several labels."""

    kind: Literal["temperature"] = "temperature"
    temperature: PositiveFloat | tuple[PositiveFloat, ...]

    @classmethod
    def fit(cls, held_out: ClassDraws, y: Floats, weights: Floats | None = None) -> Self:
        """Minimise the log loss of the members' mean probability.

        Args:
            y: Class numbers `(example,)`, or zeros and ones `(example, class)` for multilabel.
        """
        if held_out.exclusive:
            # As in Platt scaling, a label is trusted only as far as its class has been seen.
            # Otherwise a sample with no errors would drive the probabilities to 0 and 1.
            classes = held_out.logits.shape[-1]
            smoothing = 1 / (len(y) + 2)
            truth = np.full((len(y), classes), smoothing / (classes - 1))
            truth[np.arange(len(y)), y.astype(int)] = 1 - smoothing
            truth[held_out.masked.all(0)] = 0
        else:
            yes = (y * len(y) + 1) / (len(y) + 2)
            truth = np.stack([1 - yes, yes], axis=-1)
        if weights is not None:  # They add up to the number of equal rows that they are worth.
            truth = (truth.T * weights).T * weights.sum() / (weights @ weights)
        log_probs = held_out.log_probs()

        def loss(log_temperature: float) -> float:
            return 0.5 * log_temperature**2 - np.sum(truth * log_probs(np.exp(log_temperature)))

        best = scipy.optimize.minimize_scalar(loss, bounds=(-4, 5), method="bounded")
        if held_out.exclusive:
            return cls(temperature=np.exp(best.x))
        # Each label is a question of its own, and departs from the others as far as its rows show.
        apart = np.linspace(-1, 1, 21)
        fits = [np.sum(truth * log_probs(np.exp(best.x + one)), axis=(0, 2)) for one in apart]
        own = apart[np.argmin(0.5 * (apart[:, None] / _LABELS_APART) ** 2 - fits, axis=0)]
        return cls(temperature=tuple(np.exp(best.x + own)))

    def __call__(self, draws: ClassDraws, *, members: int | None = None) -> ClassDraws:
        return draws.tempered(np.array(self.temperature))


@final
class BiasCorrection(Settings):
    """A constant that is added to each class's logit, and the correction that follows."""

    kind: Literal["bias"] = "bias"
    bias: tuple[FiniteFloat, ...]
    then: TemperatureCorrection | Excess

    def __call__(self, draws: ClassDraws, *, members: int | None = None) -> Draws:
        return self.then(draws.biased(np.array(self.bias)))


@final
class StretchCorrection(Settings):
    """For each target, one factor that stretches the whole ensemble about its centre.

    Attributes:
        floor: No member shrinks below this width, or whole-number targets would attract spikes.
    """

    kind: Literal["stretch"] = "stretch"
    factor: tuple[PositiveFloat, ...]
    floor: tuple[float, ...]

    @classmethod
    def fit(cls, held: HeldOut, freedom: Freedom = _ALL) -> Self:
        """Minimise each target's own `held_out_loss`, under a weak prior."""
        parts = [held.of_target(target) for target in range(held.targets)]
        factors = tuple(_fit_factor(part, freedom) for part in parts)
        return cls(factor=factors, floor=tuple(float(part.floor) for part in parts))

    def __call__(
        self, draws: DistributionDraws, *, members: int | None = None
    ) -> DistributionDraws:
        return _stretch(draws, np.array(self.factor), np.array(self.floor), members)


def _fit_factor(held: HeldOut, freedom: Freedom) -> float:
    is_distance, size = held.draws.laws[0]._obstacle("log_prob") is not None, held.size(held.draws)

    def loss(log_factor: float) -> float:
        factor, together = np.exp(log_factor), freedom.disagreement
        stretched = _stretch(held.draws, factor, held.floor, held.members, together=together)
        mean = held.mean(held_out_loss(stretched, held.y))
        # A mean distance is the scale of a Laplace distribution, whose likelihood goes by its log.
        return 0.5 * log_factor**2 + size * (np.log(mean + 1e-300) if is_distance else mean)

    # A distribution with bounded support has an infinite loss where it is too narrow.
    with np.errstate(invalid="ignore"):
        best = scipy.optimize.minimize_scalar(loss, bounds=(-5, 7), options={"xatol": 1e-3})
    return float(np.exp(best.x)) * held.allowance(size)


def _stretch(
    draws: DistributionDraws,
    factor: Floats | float,
    floor: Floats | float,
    members: int | None,
    *,
    together: bool = True,
) -> DistributionDraws:
    k, centres, widths = len(draws.laws), draws.centres, draws.widths
    mean, own = centres.mean(0), np.maximum(factor, np.minimum(floor / widths, 1))
    if members is not None and 1 < k < members:
        factor = factor * np.sqrt((1 - 1 / members) / (1 - 1 / k))
        own = np.sqrt(own**2 + (1 / k - 1 / members) * centres.var(0, ddof=1) / widths**2)
    shifts = mean + (factor if together else 1) * (centres - mean) - own * centres
    return DistributionDraws(tuple(map(affine, draws.laws, shifts, own)))


@final
class NoCorrection(Settings):
    """For a method that was asked not to calibrate."""

    kind: Literal["none"] = "none"

    def __call__(self, draws: Draws, *, members: int | None = None) -> Draws:
        return draws
