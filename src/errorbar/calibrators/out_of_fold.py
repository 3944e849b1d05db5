"""Calibrate an ensemble on the predictions that its members make for their held-out rows.

A row is held out by only k of the M members, and k members err more than M do: the variance of
their mean is larger by (1/k - 1/M) S^2, where S^2 is the variance between members. Calibrating on
them as they are gives intervals that are too wide. So the fit lends them that variance, and the
whole ensemble, which does not need it, goes without.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Protocol, Self, final

import numpy as np
import scipy
from pydantic import PositiveFloat
from scipy import special

from errorbar._arrays import Floats
from errorbar._settings import Settings
from errorbar.prediction import Continuous, Quantiles, affine
from errorbar.prediction.draws import ClassDraws, Draws, LawDraws, NumberDraws, held_out_loss

# Nearer to 2, the standard deviation would say more about the tails than about the errors.
_LEAST_DF = 2.5


class Correction(Protocol):
    """What held-out rows taught about an ensemble's draws."""

    def __call__(self, draws: Any, *, members: int | None = None) -> Draws:
        """Correct the whole ensemble, or a few held-out members that stand in for `members`."""

    def model_dump(self, *, mode: str) -> dict[str, Any]:
        """With `mode="json"`, return the facts that `read_correction` takes."""


def fit_correction(draws: Draws, y: Floats, *, members: int, floor: Floats) -> Correction:
    """Fit the correction that suits `draws`, which come from the members that held each row out.

    Args:
        y: Encoded targets `(example, target)`, or class numbers `(example,)`.
        members: The size of the whole ensemble.
        floor: The smallest scale of each numeric target.
    """
    if isinstance(draws, NumberDraws):
        return SpreadCorrection.fit(draws, y, members=members, floor=floor)
    if isinstance(draws, ClassDraws):
        return TemperatureCorrection.fit(draws, y)
    if draws.laws[0]._counts:
        return NoCorrection()
    return StretchCorrection.fit(draws, y, members=members, floor=floor)


def read_correction(facts: Mapping[str, Any]) -> Correction:
    """Rebuild a correction from its JSON form."""
    kinds: dict[str, Any] = {
        "spread": SpreadCorrection,
        "temperature": TemperatureCorrection,
        "stretch": StretchCorrection,
        "none": NoCorrection,
    }
    return kinds[facts["kind"]](**facts)


@final
class SpreadCorrection(Settings):
    """Factors for the noise and for the members' disagreement, and the weight of the tails.

    Each field has one entry for each target.

    Attributes:
        floor: No scale goes below this, or whole-number targets would attract spikes.
    """

    kind: Literal["spread"] = "spread"
    noise: tuple[PositiveFloat, ...]
    disagreement: tuple[PositiveFloat, ...]
    df: tuple[PositiveFloat, ...] | None
    floor: tuple[float, ...]

    @classmethod
    def fit(cls, held_out: NumberDraws, y: Floats, *, members: int, floor: Floats) -> Self:
        """Maximise the likelihood of `y`, shaped `(example, target)`, under weak priors."""
        fits = [_fit_target(held_out, y, t, members, floor[t]) for t in range(y.shape[1])]
        noise, disagreement, df = zip(*fits, strict=True)
        return cls(
            noise=noise,
            disagreement=disagreement,
            df=None if held_out.df is None else df,
            floor=tuple(floor),
        )

    def __call__(self, draws: NumberDraws, *, members: int | None = None) -> NumberDraws:
        """Correct the whole ensemble, or a few held-out members that stand in for `members`."""
        k, centres = len(draws.loc), draws.centres[..., None]
        mean = centres.mean(0)
        noise, spread, floor = (
            np.array(value)[:, None] for value in (self.noise, self.disagreement, self.floor)
        )
        df = None if self.df is None else np.tile(self.df, (k, 1))
        scale = np.maximum(noise * draws.scale, floor)
        if members is not None and 1 < k < members:
            spread = spread * np.sqrt((1 - 1 / members) / (1 - 1 / k))
            scale = np.sqrt(scale**2 + (1 / k - 1 / members) * centres.var(0, ddof=1))
        loc = mean + spread * (centres - mean) + noise * (draws.loc - centres)
        return replace(draws, loc=loc, scale=scale, df=df)


def _fit_target(
    held_out: NumberDraws, y: Floats, target: int, members: int, floor: float
) -> tuple[float, float, float]:
    one = slice(target, target + 1)
    draws = NumberDraws(
        held_out.loc[:, :, one], held_out.scale[:, :, one], held_out.weight[:, :, one]
    )
    typical = np.median(np.abs(y[:, one, None] - draws.loc) / draws.scale) / 0.7
    start = np.array([np.log(np.clip(typical, 0.1, 100)), 0.0, np.log(4.0)])

    def unpack(theta: Floats) -> tuple[float, float, float]:
        noise, disagreement, excess = np.exp(theta).tolist()
        return noise, disagreement, _LEAST_DF + excess

    def loss(theta: Floats) -> float:
        noise, disagreement, df = unpack(theta)
        correction = SpreadCorrection.model_construct(
            noise=(noise,),
            disagreement=(disagreement,),
            df=None if held_out.df is None else (df,),
            floor=(floor,),
        )
        prior = 0.5 * np.sum(((theta - start) / (1.0, 0.5, 1.5)) ** 2)
        return (prior - _log_density(correction(draws, members=members), y[:, one]).sum()) / len(y)

    bounds = [(-5, 7), (-2, 2), (-5, 5)]
    return unpack(scipy.optimize.minimize(loss, start, method="L-BFGS-B", bounds=bounds).x)


def _log_density(draws: NumberDraws, y: Floats) -> Floats:
    weight = draws.weight / len(draws.loc)
    return special.logsumexp(draws.log_densities(y), b=weight, axis=(0, 3))


@final
class TemperatureCorrection(Settings):
    """One temperature that divides every member's logits."""

    kind: Literal["temperature"] = "temperature"
    temperature: PositiveFloat

    @classmethod
    def fit(cls, held_out: ClassDraws, y: Floats) -> Self:
        """Minimise the log loss of the members' mean probability.

        Args:
            y: Class numbers `(example,)`, or zeros and ones `(example, class)` for multilabel.
        """
        if held_out.exclusive:
            # As in Platt scaling, a label is trusted only as far as its class has been seen.
            # Otherwise a sample with no errors would drive the probabilities to 0 and 1.
            classes = held_out.logits.shape[-1]
            doubt = 1 / (len(y) + 2)
            truth = np.full((len(y), classes), doubt / (classes - 1))
            truth[np.arange(len(y)), y.astype(int)] = 1 - doubt
            logits = held_out.logits
        else:
            yes = (y * len(y) + 1) / (len(y) + 2)
            truth = np.stack([1 - yes, yes], axis=-1)
            logits = np.stack([np.zeros_like(held_out.logits), held_out.logits], axis=-1)

        def loss(log_temperature: float) -> float:
            each = special.log_softmax(logits * np.exp(-log_temperature), axis=-1)
            return 0.5 * log_temperature**2 - np.sum(truth * special.logsumexp(each, axis=0))

        best = scipy.optimize.minimize_scalar(loss, bounds=(-4, 5), method="bounded")
        return cls(temperature=np.exp(best.x))

    def __call__(self, draws: ClassDraws, *, members: int | None = None) -> ClassDraws:
        return replace(draws, logits=draws.logits / self.temperature)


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
    def fit(cls, held_out: LawDraws, y: Floats, *, members: int, floor: Floats) -> Self:
        """Minimise each target's own `held_out_loss`, under a weak prior."""
        factors = []
        for target, least in enumerate(floor):
            one = LawDraws(tuple(law[:, target : target + 1] for law in held_out.laws))
            factors.append(_fit_factor(one, y[:, [target]], members, least))
        return cls(factor=tuple(factors), floor=tuple(floor))

    def __call__(self, draws: LawDraws, *, members: int | None = None) -> LawDraws:
        widths = np.stack([_width(law) for law in draws.laws])
        return _stretch(draws, widths, np.array(self.factor), np.array(self.floor), members)


def _fit_factor(held_out: LawDraws, y: Floats, members: int, floor: float) -> float:
    widths = np.stack([_width(law) for law in held_out.laws])
    is_distance = held_out.laws[0]._obstacle("log_prob") is not None

    def loss(log_factor: float) -> float:
        stretched = _stretch(held_out, widths, np.exp(log_factor), floor, members)
        mean = held_out_loss(stretched, y).mean()
        # A mean distance is the scale of a Laplace law, whose likelihood goes by its log.
        return 0.5 * log_factor**2 + len(y) * (np.log(mean + 1e-300) if is_distance else mean)

    # A law with bounded support has an infinite loss where it is too narrow.
    with np.errstate(invalid="ignore"):
        best = scipy.optimize.minimize_scalar(loss, bounds=(-5, 7), options={"xatol": 1e-3})
    return float(np.exp(best.x))


def _stretch(
    draws: LawDraws,
    widths: Floats,
    factor: Floats | float,
    floor: Floats | float,
    members: int | None,
) -> LawDraws:
    k, centres = len(draws.laws), draws.centres
    mean, own = centres.mean(0), np.maximum(factor, np.minimum(floor / widths, 1))
    if members is not None and 1 < k < members:
        factor = factor * np.sqrt((1 - 1 / members) / (1 - 1 / k))
        own = np.sqrt(own**2 + (1 / k - 1 / members) * centres.var(0, ddof=1) / widths**2)
    shifts = mean + factor * (centres - mean) - own * centres
    return LawDraws(tuple(map(affine, draws.laws, shifts, own)))


def _width(law: Continuous) -> Floats:
    """Return the standard deviation of the normal law that shares two central quantiles."""
    levels = np.array([0.16, 0.84])
    if isinstance(law, Quantiles):
        levels = levels.clip(law._levels[0], law._levels[-1])
    if law._obstacle("quantile"):
        return np.full(law.shape, np.inf)
    width = np.diff(law.quantile(levels), axis=0)[0] / np.diff(special.ndtri(levels))
    return np.where(width > 0, width, np.inf)  # No factor can widen a point.


@final
class NoCorrection(Settings):
    """For counts, which no stretch would leave whole."""

    kind: Literal["none"] = "none"

    def __call__(self, draws: Draws, *, members: int | None = None) -> Draws:
        return draws
