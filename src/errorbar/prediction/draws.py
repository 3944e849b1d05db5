"""What the members of an ensemble say, before it is merged into one Prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._caching import cached_property
from errorbar.prediction import (
    Categorical,
    Continuous,
    Mixture,
    Quantiles,
    affine,
    centre_of,
    concatenate,
)
from errorbar.prediction.class_arrays import total_of

_PARTS = ("loc", "scale", "weight", "epistemic")
MASK = 700.0  # The exponential of a lower logit underflows.


@final
@dataclass(frozen=True)
class NumberDraws:
    """Each member's distribution for numeric targets: a mixture of normal or Student t components.

    Attributes:
        loc: Shape `(member, example, target, component)`, as are `scale` and `weight`.
        weight: Sums to one over components. Most heads have a single component.
        df: Shape `(member, target)`, or None for normal components.
        epistemic: Shaped like `loc`: a scale of model uncertainty, whose square adds to that of
            `scale`.
        joint: A component stands for all the targets of an example at once.
        edges: Shape `(2, target)`. A value at or beyond one of them stands for all beyond it.
    """

    loc: Floats
    scale: Floats
    weight: Floats
    df: Floats | None = None
    epistemic: Floats | None = None
    joint: bool = False
    edges: Floats | None = None

    @cached_property
    def centres(self) -> Floats:
        """Each member's mean, shaped `(member, example, target)`."""
        return (self.weight * self._places).sum(-1)

    @property
    def _places(self) -> Floats:
        """It says nothing how far beyond an edge one of several components lies."""
        if self.edges is None or self.loc.shape[-1] == 1:
            return self.loc
        return self.loc.clip(*self.edges[..., None])

    def moved_to(self, centres: Floats) -> Self:
        return replace(self, loc=self.loc + (centres - self.centres)[..., None])

    def of_members(self, who: NDArray[np.intp]) -> Self:
        """Keep other members for each example; `who` is `(kept, example)`. They share one df."""
        pick = who, np.arange(who.shape[1])
        df = None if self.df is None else np.tile(np.median(self.df, axis=0), (len(who), 1))
        return replace(_indexed(self, pick, *_PARTS), df=df)

    def of_target(self, target: int) -> Self:
        one = slice(target, target + 1)
        return _indexed(_indexed(self, np.s_[:, :, one], *_PARTS), np.s_[:, one], "df", "edges")

    def at(self, rows: Any) -> Self:
        return _indexed(self, np.s_[:, rows], *_PARTS)

    @property
    def total_scale(self) -> Floats:
        return self.scale if self.epistemic is None else np.sqrt(self.scale**2 + self.epistemic**2)

    @property
    def widths(self) -> Floats:
        """Each member's own spread, as the std that normal components would give it."""
        places = self._places
        squares = (places == self.loc) * self.total_scale**2 + (
            places - self.centres[..., None]
        ) ** 2
        return np.sqrt((self.weight * squares).sum(-1))

    def widened(self, variance: Floats) -> Self:
        """Add an epistemic `variance`, `(example, target)`, to the square of each width."""
        own = 0 if self.epistemic is None else self.epistemic**2
        epistemic = np.sqrt(own + variance[..., None])
        return replace(self, epistemic=np.broadcast_to(epistemic, self.loc.shape))

    def _observed(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return z-scores, their scales, and 1 or -1 where `y` stands for all above or below it.

        One inexact target has two more columns: the std of its error, and that side.
        """
        scale, side = self.total_scale, np.zeros(y.shape)
        if y.shape[1] > self.loc.shape[2]:
            y, scale, side = y[:, :1], np.hypot(scale, y[:, 1:2, None]), y[:, 2:]
        if self.edges is not None:
            side = np.where(side, side, (y >= self.edges[1]) * 1 - (y <= self.edges[0]))
            y = y.clip(*self.edges)
        return (y[..., None] - self.loc) / scale, scale, side

    def log_densities(self, y: Floats) -> Floats:
        """Return each component's log density at `y`, `(example, target)`, shaped like `loc`."""
        z, scale, side = self._observed(y)
        df = None if self.df is None else self.df[:, None, :, None]
        if df is None:
            result = -0.5 * (z**2 + np.log(2 * np.pi)) - np.log(scale)
        else:
            constant = special.betaln(df / 2, 0.5) + 0.5 * np.log(df)
            result = -(df + 1) / 2 * np.log1p(z**2 / df) - constant - np.log(scale)
        if side.any():
            rows, targets = side.nonzero()
            z = -side[rows, targets, None] * z[:, rows, targets]
            result[:, rows, targets] = (
                special.log_ndtr(z)
                if df is None
                else np.log(special.stdtr(df[:, 0, targets], z) + 1e-300)
            )
        return result

    def cdf_bounds(self, y: Floats) -> Floats:
        """Return the least and greatest CDF of the values that `y` stands for."""
        z, _, side = self._observed(y)
        each = special.ndtr(z) if self.df is None else special.stdtr(self.df[:, None, :, None], z)
        cdf = (self.weight * each).sum(-1).mean(0)
        return np.stack([np.where(side < 0, 0, cdf), np.where(side > 0, 1, cdf)])

    def _loss(self, y: Floats) -> Floats:
        each, weight = self.log_densities(y), self.weight
        if self.joint:
            each, weight = each.sum(2, keepdims=True), weight[:, :, :1]
        if each.shape[-1] > 1:
            each = special.logsumexp(each, b=weight, axis=-1, keepdims=True)
        return _mixture_loss(each.sum((2, 3)))

    def _join(self, parts: Sequence[Self]) -> Self:
        joined = _concatenated(parts, "loc", "scale", "weight", "df")
        if any(part.epistemic is not None for part in parts):
            scales = [np.zeros(p.loc.shape) if p.epistemic is None else p.epistemic for p in parts]
            joined["epistemic"] = np.concatenate(scales)
        return replace(self, **joined)


@dataclass(frozen=True)
class ClassDraws:
    """Each member's logits, shaped `(member, example, class)`.

    Attributes:
        exclusive: Whether exactly one class is true, or each is a yes-or-no of its own.
        strength: Shape `(member, example)`, if each member is a Dirichlet distribution about its
            probabilities: the sum of its concentrations.
    """

    logits: Floats
    exclusive: bool
    strength: Floats | None = None

    @property
    def centres(self) -> Floats:
        """The logits, less the constant that a softmax ignores. A masked class counts as 0."""
        if not self.exclusive:
            return self.logits
        if self._is_moderate:
            return self.logits - total_of(self.logits)[..., None] / self.logits.shape[-1]
        possible = ~self.masked
        with np.errstate(invalid="ignore"):
            mean = self.logits.mean(-1, keepdims=True, where=possible)
            return np.where(possible, self.logits - mean, 0)

    @cached_property
    def _is_moderate(self) -> bool:
        """Whether all are finite and none is masked, which is quick to tell."""
        known = isinstance(self.logits, np.ndarray) and self.logits.size  # An export has no values.
        return bool(known and -MASK / 2 < self.logits.min() <= self.logits.max() < MASK / 2)

    @property
    def masked(self) -> Array:
        """Mark the logits that are too low to be anything but a network's way to say "never"."""
        with np.errstate(invalid="ignore"):
            return self.exclusive & (self.logits - self.logits.max(-1, keepdims=True) < -MASK)

    def moved_to(self, centres: Floats) -> Self:
        logits = centres if self._is_moderate else np.where(self.masked, -np.inf, centres)
        return replace(self, logits=logits)

    def biased(self, by: Floats) -> Self:
        return self.moved_to(self.logits + by)

    def tempered(self, by: Floats) -> Self:
        return self.moved_to(self.logits / by)

    def log_probs(self) -> Callable[[float], Floats]:
        """Return the log of the members' summed probabilities, as a function of a temperature.

        Its last axis has the classes, or no and yes. No temperature changes a masked class.
        """
        if self.exclusive:
            logits = np.where(self.masked, -1e9, self.logits)
        else:
            logits = np.stack([np.zeros_like(self.logits), self.logits], axis=-1)
        return lambda by: special.logsumexp(special.log_softmax(logits / by, axis=-1), axis=0)

    def averaged(self, classes: Any) -> Categorical:
        return Categorical.from_members(self.logits, classes=classes, strength=self.strength)

    def _broken(self) -> int:
        return 0 if self._is_moderate else _broken(self.centres)

    def of_members(self, who: NDArray[np.intp]) -> Self:
        return _indexed(self, (who, np.arange(who.shape[1])), "logits", "strength")

    def at(self, rows: Any) -> Self:
        return _indexed(self, np.s_[:, rows], "logits", "strength")

    def _loss(self, y: Array) -> Floats:
        if self.exclusive:
            each = special.log_softmax(self.logits, axis=-1)
            return _mixture_loss(each[:, np.arange(len(y)), y.astype(np.intp)])
        return _mixture_loss(special.log_expit((2 * y - 1) * self.logits).sum(-1))

    def _join(self, parts: Sequence[Self]) -> Self:
        return replace(self, **_concatenated(parts, "logits", "strength"))


@final
@dataclass(frozen=True)
class DistributionDraws:
    """Each member's prediction of numeric targets, all of one kind, `(example, target)`."""

    laws: tuple[Continuous, ...]

    @cached_property
    def centres(self) -> Floats:
        """Each member's mean, or else its median, shaped `(member, example, target)`."""
        return np.stack([centre_of(law) for law in self.laws])

    def moved_to(self, centres: Floats) -> Self:
        if self.laws[0]._counts:
            pairs = zip(self.laws, centres.clip(1e-8), strict=True)
            return type(self)(tuple(law._with(_mean=mean) for law, mean in pairs))
        shifts = zip(self.laws, centres - self.centres, strict=True)
        return type(self)(tuple(affine(law, shift, 1) for law, shift in shifts))

    def of_members(self, who: NDArray[np.intp]) -> Self:
        stacked, examples = concatenate(self.laws), who.shape[1]
        return type(self)(tuple(stacked[rows] for rows in who * examples + np.arange(examples)))

    def of_target(self, target: int) -> Self:
        return type(self)(tuple(law[:, target : target + 1] for law in self.laws))

    def at(self, rows: Any) -> Self:
        return type(self)(tuple(law[rows] for law in self.laws))

    @cached_property
    def widths(self) -> Floats:
        """The std of the normal that shares two central quantiles; infinite for a point."""
        return np.stack([_width(law) for law in self.laws])

    def widened(self, variance: Floats) -> Self:
        """Add `variance`, `(example, target)`, to the square of each member's width."""
        if self.laws[0]._counts:
            counts: Any = self.laws
            more = ((law, variance / law._mean.clip(1e-8) ** 2) for law in counts)
            return type(self)(tuple(p._with(_dispersion=p._dispersion + d) for p, d in more))
        own = np.sqrt(1 + variance / self.widths**2)
        return type(self)(tuple(map(affine, self.laws, (1 - own) * self.centres, own)))

    def combined(self) -> Continuous:
        """Return the members' equal mixture, or the mean of their quantiles at each level."""
        first = self.laws[0]
        if len(self.laws) == 1:
            return first
        if isinstance(first, Quantiles):
            total = sum(law._values for law in self.laws if isinstance(law, Quantiles))
            return first._with(_values=total / len(self.laws))
        return Mixture(self.laws)

    def _loss(self, y: Floats) -> Floats:
        law = self.combined()
        if isinstance(law, Quantiles):
            errors = y[..., None] - law._values
            return (errors * (law._levels - (errors < 0))).mean(-1).sum(-1)
        if law._obstacle("log_prob"):
            return law.crps(y).sum(-1)
        return -law._joint_log_prob(y)

    def _join(self, parts: Sequence[Self]) -> Self:
        return type(self)(tuple(law for part in parts for law in part.laws))


def _width(law: Continuous) -> Floats:
    levels = np.array([0.16, 0.84])
    if isinstance(law, Quantiles):
        levels = levels.clip(law._levels[0], law._levels[-1])
    if law._counts:
        return law.std
    if law._obstacle("quantile"):
        return np.full(law.shape, np.inf)
    width = np.diff(law.quantile(levels), axis=0)[0] / np.diff(special.ndtri(levels))
    return np.where(width > 0, width, np.inf)  # No factor can widen a point.


Draws = NumberDraws | ClassDraws | DistributionDraws


def join(parts: Sequence[Draws]) -> Draws:
    """Put the members of several draws of one kind, for the same examples, one after another."""
    first: Any = parts[0]
    return first if len(parts) == 1 else first._join(parts)


def one_after_another(parts: Sequence[Draws]) -> Draws:
    """Put the examples of draws with equally many members together. They share one df."""
    first: Any = parts[0]
    if isinstance(first, DistributionDraws):
        each = zip(*(part.laws for part in parts), strict=True)  # type: ignore[union-attr]
        return DistributionDraws(tuple(map(concatenate, each)))
    return replace(first, **_concatenated(parts, *_PARTS, "logits", "strength", axis=1))


def average(parts: Sequence[Draws]) -> Draws:
    """Average what the same members say of the same examples. Of other kinds, take the first."""
    first: Any = parts[0]
    names = _present(first, (*_PARTS, "logits"))
    return replace(first, **{k: np.stack([getattr(p, k) for p in parts]).mean(0) for k in names})


def held_out_loss(draws: Draws, y: Array) -> Floats:
    """Return minus the log probability of each example under the members' equal mixture.

    Quantiles give their mean pinball loss instead, and other distributions with no density their
    CRPS, each summed over targets.

    Args:
        y: Encoded targets `(example, target)`, which are scored together, or class numbers
            `(example,)`.
    """
    return draws._loss(np.asarray(y, dtype=np.float64))


def count_broken(draws: Draws) -> int:
    """Count the examples for which a member gave NaN or infinity."""
    return draws._broken() if isinstance(draws, ClassDraws) else _broken(draws.centres)


def _broken(centres: Floats) -> int:
    return int((~np.isfinite(centres).all(axis=(0, 2))).sum())


def _mixture_loss(log_probs: Floats) -> Floats:
    return np.log(len(log_probs)) - special.logsumexp(log_probs, axis=0)


def _present(draws: object, names: Sequence[str]) -> list[str]:
    return [name for name in names if getattr(draws, name, None) is not None]


def _indexed(draws: Any, index: Any, *names: str) -> Any:
    return replace(draws, **{name: getattr(draws, name)[index] for name in _present(draws, names)})


def _concatenated(parts: Sequence[object], *names: str, axis: int = 0) -> dict[str, Any]:
    each = {name: [getattr(part, name) for part in parts] for name in _present(parts[0], names)}
    return {name: np.concatenate(arrays, axis) for name, arrays in each.items()}
