"""Draws of more logits than a prediction keeps, which are reduced where the network left them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, final

import torch
from torch import Tensor

from errorbar._arrays import Array, Floats
from errorbar.heads.base import precise, to_floats
from errorbar.prediction import Categorical
from errorbar.prediction.draws import MASK, ClassDraws


@final
class ManyLogits(ClassDraws):
    """Its `logits` reach NumPy only if they are asked for. What is made of those is plain again."""

    _tensor: Tensor

    def __new__(cls, logits: Tensor | Floats, **fields: Any) -> Any:
        return super().__new__(cls) if isinstance(logits, Tensor) else ClassDraws(logits, **fields)

    def __init__(self, logits: Tensor) -> None:
        vars(self).update(_tensor=logits, exclusive=True)

    @cached_property
    def logits(self) -> Floats:
        return to_floats(self._tensor)

    def biased(self, by: Floats) -> Self:
        logits = self._masking(-math.inf)
        return type(self)(logits + logits.new_tensor(by))

    def tempered(self, by: Floats) -> Self:
        return type(self)(self._masking(-math.inf) / float(by))

    def log_probs(self) -> Callable[[float], Floats]:
        logits = self._masking(-1e9)
        return lambda by: to_floats((logits / by).log_softmax(-1).logsumexp(0))

    def averaged(self, classes: Any) -> Categorical:
        each = precise(self._tensor).log_softmax(-1)
        mean = each.logsumexp(0) - math.log(len(each))
        total, within = (torch.special.entr(part.exp()).sum(-1) for part in (mean, each))
        information = (total - within.mean(0)).clamp(min=0)
        return Categorical._averaged(to_floats(mean), to_floats(information), classes)

    def _broken(self) -> int:
        return int((~self._tensor.amax(-1).isfinite()).any(0).sum())

    def _loss(self, y: Array) -> Floats:
        each = precise(self._tensor).log_softmax(-1)
        true = each[:, torch.arange(len(y)), torch.from_numpy(y).long()]
        return to_floats(math.log(len(each)) - true.logsumexp(0))

    def _masking(self, value: float) -> Tensor:
        logits = precise(self._tensor)
        return logits.masked_fill(logits - logits.amax(-1, keepdim=True) < -MASK, value)
