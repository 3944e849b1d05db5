"""What the members of an ensemble say, before it is merged into one Prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._caching import cached_property
from errorbar.prediction import Continuous, Mixture, Quantiles, affine, centre_of, concatenate


@final
@dataclass(frozen=True)
class NumberDraws:
    """Each member's law for numeric targets: a mixture of normal or Student t components.

    Attributes:
        loc: Shape `(member, example, target, component)`, as are `scale` and `weight`.
        weight: Sums to one over components. Most heads have a single component.
        df: Shape `(member, target)`, or None for normal components.
        doubt: Shaped like `loc`: a normal component's own standard deviation of `loc`, which is
            epistemic and comes on top of `scale`.
        joint: A component stands for all the targets of an example at once.
    """

    loc: Floats
    scale: Floats
    weight: Floats
    df: Floats | None = None
    doubt: Floats | None = None
    joint: bool = False

    @property
    def centres(self) -> Floats:
        """Each member's mean, shaped `(member, example, target)`."""
        return (self.weight * self.loc).sum(-1)

    def moved_to(self, centres: Floats) -> Self:
        return replace(self, loc=self.loc + (centres - self.centres)[..., None])

    def of_members(self, who: NDArray[np.intp]) -> Self:
        """Keep other members for each example; `who` is `(kept, example)`. They share one df."""
        pick = who, np.arange(who.shape[1])
        df = None if self.df is None else np.tile(np.median(self.df, axis=0), (len(who), 1))
        doubt = None if self.doubt is None else self.doubt[pick]
        return type(self)(
            self.loc[pick], self.scale[pick], self.weight[pick], df, doubt, self.joint
        )

    def log_densities(self, y: Floats) -> Floats:
        """Return each component's log density at `y`, `(example, target)`, shaped like `loc`."""
        scale = self.scale if self.doubt is None else np.hypot(self.scale, self.doubt)
        z = (y[..., None] - self.loc) / scale
        if self.df is None:
            return -0.5 * (z**2 + np.log(2 * np.pi)) - np.log(scale)
        df = self.df[:, None, :, None]
        constant = special.betaln(df / 2, 0.5) + 0.5 * np.log(df)
        return -(df + 1) / 2 * np.log1p(z**2 / df) - constant - np.log(scale)

    def _loss(self, y: Floats) -> Floats:
        each, weight = self.log_densities(y), self.weight
        if self.joint:
            each, weight = each.sum(2, keepdims=True), weight[:, :, :1]
        if each.shape[-1] > 1:
            each = special.logsumexp(each, b=weight, axis=-1, keepdims=True)
        return _mixture_loss(each.sum((2, 3)))

    def _join(self, parts: Sequence[Self]) -> Self:
        joined = _concatenated(parts, "loc", "scale", "weight", "df")
        if any(part.doubt is not None for part in parts):
            doubts = [np.zeros(p.loc.shape) if p.doubt is None else p.doubt for p in parts]
            joined["doubt"] = np.concatenate(doubts)
        return replace(self, **joined)


@final
@dataclass(frozen=True)
class ClassDraws:
    """Each member's logits, shaped `(member, example, class)`.

    Attributes:
        exclusive: Whether exactly one class is true, or each is a yes-or-no of its own.
        strength: Shape `(member, example)`, if each member is a Dirichlet law about its
            probabilities: the sum of its concentrations.
    """

    logits: Floats
    exclusive: bool
    strength: Floats | None = None

    @property
    def centres(self) -> Floats:
        """The logits, less the constant that a softmax ignores."""
        return self.logits - self.logits.mean(-1, keepdims=True) if self.exclusive else self.logits

    def moved_to(self, centres: Floats) -> Self:
        return replace(self, logits=centres)

    def of_members(self, who: NDArray[np.intp]) -> Self:
        pick = who, np.arange(who.shape[1])
        strength = None if self.strength is None else self.strength[pick]
        return replace(self, logits=self.logits[pick], strength=strength)

    def _loss(self, y: Array) -> Floats:
        if self.exclusive:
            each = special.log_softmax(self.logits, axis=-1)
            return _mixture_loss(each[:, np.arange(len(y)), y.astype(np.intp)])
        return _mixture_loss(special.log_expit((2 * y - 1) * self.logits).sum(-1))

    def _join(self, parts: Sequence[Self]) -> Self:
        return replace(self, **_concatenated(parts, "logits", "strength"))


@final
@dataclass(frozen=True)
class LawDraws:
    """Each member's law for numeric targets, as predictions of one kind, `(example, target)`."""

    laws: tuple[Continuous, ...]

    @cached_property
    def centres(self) -> Floats:
        """Each member's mean, or else its median, shaped `(member, example, target)`."""
        return np.stack([centre_of(law) for law in self.laws])

    def moved_to(self, centres: Floats) -> Self:
        """Counts cannot be shifted, so they stay where they are."""
        if self.laws[0]._counts:
            return self
        shifts = zip(self.laws, centres - self.centres, strict=True)
        return type(self)(tuple(affine(law, shift, 1) for law, shift in shifts))

    def of_members(self, who: NDArray[np.intp]) -> Self:
        stacked, examples = concatenate(self.laws), who.shape[1]
        return type(self)(tuple(stacked[rows] for rows in who * examples + np.arange(examples)))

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


Draws = NumberDraws | ClassDraws | LawDraws


def join(parts: Sequence[Draws]) -> Draws:
    """Put the members of several draws of one kind, for the same examples, one after another."""
    first: Any = parts[0]
    return first if len(parts) == 1 else first._join(parts)


def held_out_loss(draws: Draws, y: Array) -> Floats:
    """Return minus the log probability of each example under the members' equal mixture.

    Quantiles give their mean pinball loss instead, and other laws with no density their CRPS,
    each summed over targets.

    Args:
        y: Encoded targets `(example, target)`, which are scored together, or class numbers
            `(example,)`.
    """
    return draws._loss(np.asarray(y, dtype=np.float64))


def _mixture_loss(log_probs: Floats) -> Floats:
    return np.log(len(log_probs)) - special.logsumexp(log_probs, axis=0)


def _concatenated(parts: Sequence[object], *names: str) -> dict[str, Any]:
    present = [name for name in names if getattr(parts[0], name) is not None]
    return {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
