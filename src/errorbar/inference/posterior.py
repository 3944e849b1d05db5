"""Posteriors that can give their draws one at a time, as outputs for pixels need."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, final

import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.calibrators.held_out.corrections import TemperatureCorrection
from errorbar.heads import Binary, Categorical
from errorbar.prediction.draws import MASK, Draws, join
from errorbar.training.members import Members

Posterior = Callable[[Tensor], Draws]
"""Says what each draw predicts for some inputs. A draw is the same network for every example."""


@final
class Outputs(NamedTuple):
    """What some draws of a network give, before their head reads it.

    Attributes:
        members: Has the head, and its constants for these draws.
        values: Shape `(draw, example, output, ...)`.
        correct: Changes what the head makes of them.
        latents: If above 1, this is a single draw, and so many in a row come from one network.
            They differ in its latent, so their spread is aleatoric.
    """

    members: Members
    values: Tensor
    correct: Callable[[Draws], Draws] | None = None
    latents: int = 1

    def changed(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self._replace(values=change(self.values))

    def corrected(self, correct: Callable[[Draws], Draws] | None) -> Self:
        """Divide logits by a temperature at once, on their device. Any other correction waits."""
        head, logits = type(self.members.head), self.values
        if not isinstance(correct, TemperatureCorrection) or head not in (Binary, Categorical):
            return self._replace(correct=correct)
        by: Any = correct.temperature
        if head is Binary:
            logits = torch.cat([torch.zeros_like(logits), logits], 2)
        if logits.min() > -MASK / 2:
            logits = logits / by
        else:  # A masked class stays masked.
            gaps = logits - logits.amax(2, keepdim=True)
            logits = gaps.where(gaps < -MASK, gaps / by)
        return self._replace(members=replace(self.members, head=Categorical()), values=logits)

    def draws(self) -> Draws:
        draws = self.members.law(self.values)
        return draws if self.correct is None else self.correct(draws)


class Streaming(ABC):
    """A posterior whose memory need not grow with its draws."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Draws: ...

    @abstractmethod
    def each(self, x: Tensor) -> Iterator[Outputs]: ...

    def placed(self, corners: Array) -> Self:
        """Return it for tiles whose first pixels lie here in their images, `(example, axis)`."""
        return self


def each(posterior: Posterior, x: Tensor, corners: Array | None = None) -> Iterator[Outputs]:
    if not isinstance(posterior, Streaming):
        raise InputError(
            "This method has a posterior of its own, which cannot give pixels one draw at a time. "
            "Return the draws as members, or leave the pixel tasks out of its tasks."
        )
    return (posterior if corners is None else posterior.placed(corners)).each(x)


@final
@dataclass(frozen=True)
class Networks(Streaming):
    """Each member is a draw. A correction needs them all at once."""

    members: Members
    correct: Callable[[Draws], Draws] | None = None

    def __call__(self, x: Tensor) -> Draws:
        return Outputs(self.members, self.members.outputs(x), self.correct).draws()

    def each(self, x: Tensor) -> Iterator[Outputs]:
        if self.correct is not None or len(self.members) == 1:
            yield Outputs(self.members, self.members.outputs(x)).corrected(self.correct)
            return
        rest, x = self.members.after_start(x, ())
        for index in range(len(rest)):
            member = rest[index : index + 1]
            yield Outputs(member, member.outputs(x))


@final
@dataclass(frozen=True)
class Joined(Streaming):
    """The draws of several posteriors."""

    parts: Sequence[Posterior]
    corners: Array | None = None

    def placed(self, corners: Array) -> Self:
        return replace(self, corners=corners)

    def __call__(self, x: Tensor) -> Draws:
        return join([part(x) for part in self.parts])

    def each(self, x: Tensor) -> Iterator[Outputs]:
        for part in self.parts:
            yield from each(part, x, self.corners)


@final
@dataclass(frozen=True)
class Stream(Streaming):
    """A posterior that has one way for rows, and another for pixels."""

    for_rows: Posterior
    for_pixels: Callable[[Tensor], Iterator[Outputs]]

    def __call__(self, x: Tensor) -> Draws:
        return self.for_rows(x)

    def each(self, x: Tensor) -> Iterator[Outputs]:
        return self.for_pixels(x)
