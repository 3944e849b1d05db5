"""Sum up a stream of draws for pixels, in memory that does not grow with their number."""

from dataclasses import replace
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Floats
from errorbar.data.targets import ClassTarget, NumberTargets
from errorbar.heads import Categorical as Logits
from errorbar.inference.posterior import Outputs
from errorbar.model.predicting.modes import Modes
from errorbar.prediction import Categorical, Prediction, Quantiles
from errorbar.prediction.draws import MASK, DistributionDraws, Draws, NumberDraws, join
from errorbar.training.pixels import output_rows

MOST_COMPONENTS = 8


@final
class ClassSummary:
    """The mean probabilities and the mean entropy, which are all that the exact mixture needs."""

    def __init__(self, targets: ClassTarget) -> None:
        self._targets, self._count = targets, 0
        self._probs: Any = 0
        self._entropy: Any = 0
        self._of_latents: Any = 0
        self._latents = 0
        # Each class's highest log probability, for as long as some are masked in every draw.
        self._highest: Any = torch.tensor(-torch.inf)

    def add(self, part: Outputs) -> None:
        if self._highest is not None:
            highest = part.values.log_softmax(2).amax(0).maximum(self._highest)
            masks = isinstance(part.members.head, Logits) and highest.min() < -MASK
            self._highest = highest if masks else None
        if part.latents == 1:
            self._add(*self._sums(part), len(part.values))
            return
        # A network's own distribution is the mean over its latent, and all that distribution's
        # entropy is aleatoric.
        self._of_latents, self._latents = (
            self._sums(part)[0].add_(self._of_latents),
            self._latents + 1,
        )
        if self._latents == part.latents:
            probs = self._of_latents.div_(self._latents)
            self._add(probs, torch.special.entr(probs).sum(1), 1)
            self._of_latents = self._latents = 0

    def _sums(self, part: Outputs) -> tuple[Tensor, Tensor]:
        """Return the probabilities and the entropies, summed over the draws."""
        draws, examples, _, *size = part.values.shape
        if isinstance(part.members.head, Logits) and part.correct is None:
            log_probs = part.values.log_softmax(2)
            probs = log_probs.exp()
            entropy, probs = -log_probs.mul_(probs).nansum((0, 2)), probs.sum(0)
        else:
            p: Any = self._targets.decode(part.draws())
            probs, entropy = (
                torch.from_numpy(draws * values).float().unflatten(0, (examples, *size))
                for values in (p.probs, p.entropy - p.mutual_information)
            )
            probs = probs.movedim(-1, 1)
        return probs, entropy

    def _add(self, probs: Tensor, entropy: Tensor, draws: int) -> None:
        self._probs = probs.add_(self._probs)
        self._entropy, self._count = entropy.add_(self._entropy), self._count + draws

    def result(self, pixels: Tensor) -> Prediction:
        """Return the prediction of the pixels with these row numbers."""
        probs: Tensor = self._probs.div_(self._count)
        log_probs = probs.clamp(min=torch.finfo(probs.dtype).tiny).log()
        information = -(probs * log_probs).sum(1) - self._entropy / self._count
        # Below this, the difference of two entropies in float32 is rounding error.
        information.masked_fill_(information < 1e-6 * self._entropy / self._count + 2e-7, 0)
        if self._highest is not None:
            log_probs = self._highest.where(self._highest < -MASK, log_probs)
        pixels = pixels.to(probs.device)
        logits = output_rows(log_probs[None])[0, pixels]
        found = logits.cpu().numpy(), information.flatten()[pixels].cpu().numpy()
        return Categorical._averaged(*found, self._targets.classes)


@final
class NumberSummary:
    """The exact mixture of a few draws. Of more, a few are kept and given the moments of all."""

    def __init__(self, targets: NumberTargets) -> None:
        self._targets, self._count, self._parts, self._stride = targets, 0, 0, 1
        self._kept: list[Draws] = []
        self._mean: Any = 0.0
        self._squares: Any = 0.0
        self._total: Any = 0.0  # Of the noise's variances, or of the quantiles.
        self._modes = Modes()

    def add(self, part: Outputs) -> None:
        draws = part.draws()
        if part.latents > 1:
            assert isinstance(draws, NumberDraws)
            self._modes.add(draws)
            if self._modes.count < part.latents:
                return
            draws, self._modes = self._modes.result(), Modes()
        for centre in draws.centres:
            self._count += 1
            step = centre - self._mean
            self._mean = self._mean + step / self._count
            self._squares = self._squares + step * (centre - self._mean)
        if isinstance(draws, NumberDraws):
            self._total = self._total + _noise(draws).sum(0)
        elif isinstance(draws, DistributionDraws):
            self._total += sum(law._values for law in draws.laws if isinstance(law, Quantiles))
        if self._parts % self._stride == 0:
            self._kept.append(draws)
        if len(self._kept) > max(MOST_COMPONENTS // len(part.values), 2):
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._parts += 1

    def result(self, pixels: Tensor) -> Prediction:
        """Return the prediction of the pixels with these row numbers."""
        return self._of_all()._take(pixels.cpu().numpy())

    def _of_all(self) -> Prediction:
        draws = join(self._kept)
        if self._stride == 1:
            return self._targets.decode(draws)
        if isinstance(draws, DistributionDraws) and isinstance(law := draws.laws[0], Quantiles):
            return self._targets.decode(
                DistributionDraws((law._with(_values=self._total / self._count),))
            )
        offsets = draws.centres - draws.centres.mean(0)
        # Where the kept draws happen to agree, any pattern will do to carry the spread.
        pattern = np.linspace(-1, 1, len(offsets))[:, None, None]
        offsets = np.where(offsets.std(0) > 1e-6 * self._squares**0.5, offsets, pattern)
        centres = self._mean + offsets * np.sqrt(self._squares / self._count) / offsets.std(0)
        if isinstance(draws, NumberDraws):
            factor = np.sqrt(self._total / self._count / _noise(draws).mean(0))[..., None]
            draws = replace(draws, loc=factor * draws.loc, scale=factor * draws.scale)
        return self._targets.decode(draws.moved_to(centres))


def _noise(draws: NumberDraws) -> Floats:
    """Return each member's variance, `(member, example, target)`."""
    tails = 1.0 if draws.df is None else (draws.df / (draws.df - 2))[:, None, :, None]
    spread = draws.loc - draws.centres[..., None]
    return (draws.weight * (tails * draws.scale**2 + spread**2)).sum(-1)
