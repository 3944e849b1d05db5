"""Heads for classes."""

from typing import final

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from errorbar._errors import InputError
from errorbar.heads.base import Head, to_floats
from errorbar.heads.many_logits import ManyLogits
from errorbar.prediction.classes import MOST_KEPT
from errorbar.prediction.draws import ClassDraws


class _Logits(Head):
    """Outputs that are logits, each for a sigmoid unless the head says otherwise."""

    def calibrated_nll(
        self, out: Tensor, constants: dict[str, Tensor], y: Tensor, share: Tensor
    ) -> Tensor:
        """Networks grow overconfident long before they stop learning (Berta et al., 2025)."""
        tempered = (self.nll(out / 1.25**k, constants, y) for k in range(-1, 9))
        each = torch.stack([(nll * share).sum(1) for nll in tempered])
        return each[each.sum(1).argmin()]

    def information(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        return (out.sigmoid() * (-out).sigmoid()).diag_embed()


@final
class Categorical(_Logits):
    """One logit for each class."""

    name = "categorical"
    tasks = ("classification",)

    def outputs(self, size: int) -> int:
        return size

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        return -out.mT.log_softmax(1).gather(1, y[:, None]).squeeze(1)

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> ClassDraws:
        if len(out) * out.shape[-1] > MOST_KEPT:
            return ManyLogits(out.detach())
        return ClassDraws(to_floats(out), exclusive=True)

    def information(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        probs = out.softmax(-1)
        return probs.diag_embed() - probs[..., :, None] * probs[..., None, :]


@final
class Binary(_Logits):
    """A single logit, that of the second of two classes in sorted order."""

    name = "binary"
    tasks = ("classification",)

    def outputs(self, size: int) -> int:
        if size != 2:
            raise InputError(
                f"The binary head needs 2 classes, but the target has {size}. "
                "Use the categorical head."
            )
        return 1

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(out[..., 0], y.to(out.dtype), reduction="none")

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> ClassDraws:
        return ClassDraws(to_floats(self.centres(out, constants, 2)), exclusive=True)

    def centres(self, out: Tensor, constants: dict[str, Tensor], size: int) -> Tensor:
        return torch.cat([torch.zeros_like(out), out], -1)


@final
class Multilabel(_Logits):
    """One logit for each of several labels that can be true together."""

    name = "multilabel"
    tasks = ("multilabel",)

    def outputs(self, size: int) -> int:
        return size

    def nll(self, out: Tensor, constants: dict[str, Tensor], y: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(out, y, reduction="none").sum(-1)

    def draws(self, out: Tensor, constants: dict[str, Tensor]) -> ClassDraws:
        return ClassDraws(to_floats(out), exclusive=False)
