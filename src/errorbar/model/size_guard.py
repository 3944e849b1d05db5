"""Stop a file's description from asking for a network that its tensors do not back."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, final

import torch
from torch.overrides import TorchFunctionMode

from errorbar import _limits
from errorbar._arrays import Array

_BY_SHAPE = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_BY_LENGTH = (torch.arange, torch.linspace, torch.randperm)
_MAKERS = (*_BY_SHAPE, *_BY_LENGTH, torch.eye, torch.full)
_SUBJECT, _FIX = "The network that it describes", "The file has no such weights. Fit it again."


@final
class Allowance(TorchFunctionMode):
    """Counts the tensors that this thread is about to make, against those in a file.

    Args:
        weights_only: Count only the tensors that layers start from, so that a pass may run too.
    """

    def __init__(self, arrays: Mapping[str, Array], *, weights_only: bool = False) -> None:
        super().__init__()
        numbers = sum(array.size for array in arrays.values())
        self._most_numbers = _limits.UNBACKED_NUMBERS.plus(_limits.BACKED_COPIES * numbers)
        self._most_tensors = _limits.UNBACKED_TENSORS.plus(_limits.BACKED_COPIES * len(arrays))
        self._weights_only, self._numbers, self._tensors = weights_only, 0, 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.empty or (not self._weights_only and func in _MAKERS):
            self._numbers += _size(func, args or [(kwargs or {}).get("size", ())])
            self._tensors += not self._weights_only
            self._most_numbers.check(self._numbers, _SUBJECT, _FIX, exact=False)
            self._most_tensors.check(self._tensors, _SUBJECT, _FIX, exact=False)
        return func(*args, **kwargs or {})


def _size(func: Callable[..., Any], args: Sequence[Any]) -> int:
    given = args[0] if isinstance(args[0], Sequence) else args
    sizes = [abs(size) for size in given if isinstance(size, int)]
    if func in _BY_LENGTH:
        return max(sizes, default=0)
    return max(sizes, default=0) ** 2 if func is torch.eye else math.prod(sizes)
