"""Run code that was written to predict in float32, with gradients and in float64."""

from collections.abc import Callable
from typing import Any, final

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@final
class Precise(TorchFunctionMode):
    """Whatever follows from a float64 tensor stays in float64, and keeps its gradient.

    Weights and random numbers are widened only where they meet one, so a draw is the same function
    as in float32.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        given = [one for arg in (*args, *kwargs.values()) for one in _tensors(arg)]
        if not (wide := [one for one in given if one.dtype == torch.float64]):
            return function(*args, **kwargs)
        if name == "float":
            return args[0]
        kept = int(name.endswith("_") and not name.endswith("__")) or int(name in _IN_PLACE)
        args = *args[:kept], *map(_widened, args[kept:])
        with torch.set_grad_enabled(torch.is_grad_enabled() or any(t.requires_grad for t in wide)):
            return function(*args, **{key: _widened(value) for key, value in kwargs.items()})


_IN_PLACE = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


def _tensors(arg: Any) -> list[Tensor]:
    return [t for t in (arg if type(arg) in (list, tuple) else [arg]) if isinstance(t, Tensor)]


def _widened(arg: Any) -> Any:
    if type(arg) in (list, tuple):
        return type(arg)(map(_widened, arg))
    if arg is torch.float32:
        return torch.float64
    return arg.double() if isinstance(arg, Tensor) and arg.dtype == torch.float32 else arg
