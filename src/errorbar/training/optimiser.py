"""Optimisers on plain tensors.

Ours avoid `torch.optim.Optimizer`, whose first use imports the compiler. That import takes longer
than a whole small fit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, final

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from errorbar._errors import InputError, suggest
from errorbar._settings import read_call
from errorbar.training.members import State

# A method's own parameters are mostly logs of scales, which have far to go in any network.
_LEAST_METHOD_RATE = 0.01


class Optimiser(Protocol):
    def step(self, rate: float) -> None:
        """Apply the gradients."""

    def tensors(self) -> list[Tensor]:
        """Return all that it changes in place, besides the parameters."""


@final
class AdamW:
    """torch's fused update. Only the network's matrices decay."""

    def __init__(self, parameters: State, decay: float, peak_rate: float) -> None:
        self._groups: dict[tuple[float, float], list[tuple[Tensor, ...]]] = {}
        for name, p in parameters.items():
            own = name.startswith("method.")
            speed = max(_LEAST_METHOD_RATE / peak_rate, 1) if own else 1.0
            group = self._groups.setdefault((speed, decay if p.ndim > 2 and not own else 0.0), [])
            zeros = torch.zeros_like(_real(p))
            group.append((p, zeros, zeros.clone(), zeros.new_zeros(())))

    def tensors(self) -> list[Tensor]:
        return [tensor for group in self._groups.values() for _, *own in group for tensor in own]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for (speed, decay), group in self._groups.items():
            used = [(_real(p), _real(p.grad), *own) for p, *own in group if p.grad is not None]
            if used:
                parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
                adamw(
                    parameters,
                    gradients,
                    means,
                    squares,
                    [],
                    steps,
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.95,
                    lr=rate * speed,
                    weight_decay=decay,
                    eps=1e-8,
                    maximize=False,
                )


def _real(tensor: Tensor) -> Tensor:
    """The fused update takes a complex number only as two real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@final
class TorchOptimisers:
    """The user's optimiser, once for each member, so that it sees weights of their usual shapes.

    The head's and the method's own parameters stay with AdamW.

    Args:
        peak_rate: That of the rates that `step` is given.
        pace: The share of the optimiser's own rates to peak at, or None to peak at `peak_rate`.
    """

    def __init__(self, make: Any, parameters: State, peak_rate: float, pace: float | None) -> None:
        make = read_optimiser(make) if isinstance(make, str) else make
        self._stacked = [p for name, p in parameters.items() if name.startswith("net.")]
        rest = {name: p for name, p in parameters.items() if not name.startswith("net.")}
        self._rest, self._peak_rate = AdamW(rest, 0.0, peak_rate), peak_rate
        members = zip(*(p.detach() for p in self._stacked), strict=True)
        self._views = [[view.detach().requires_grad_() for view in own] for own in members]
        self._each = [_made(make, views) for views in self._views]
        groups = [group for optimiser in self._each for group in optimiser.param_groups]
        self._peaks = [(g, peak_rate if pace is None else pace * g["lr"]) for g in groups]

    def tensors(self) -> list[Tensor]:
        """torch makes an optimiser's state in its first step, so one with no effect comes first."""
        if not all(optimiser.state for optimiser in self._each):
            for view in (view for views in self._views for view in views):
                view.grad = torch.zeros_like(view)
            self._apply(0.0)
        states = [
            o.state[view] for o, own in zip(self._each, self._views, strict=True) for view in own
        ]
        values = [value for state in states for value in state.values() if value is not None]
        if not all(isinstance(value, Tensor) for value in values):
            raise InputError(
                f"{type(self._each[0]).__name__} keeps more than tensors, so its training cannot "
                "be checkpointed. Turn checkpoints off, or use one of torch's optimisers."
            )
        return [*values, *self._rest.tensors()]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for member, views in enumerate(self._views):
            for view, p in zip(views, self._stacked, strict=True):
                view.grad = torch.zeros_like(view) if p.grad is None else p.grad[member]
        self._apply(rate)
        self._rest.step(rate)

    def _apply(self, rate: float) -> None:
        for group, peak in self._peaks:
            group["lr"] = peak * rate / self._peak_rate
        for optimiser in self._each:
            optimiser.step()


def _made(make: Callable[..., Any], parameters: list[Tensor]) -> torch.optim.Optimizer:
    fix = "Give a class, or a function such as lambda weights: torch.optim.SGD(weights, lr=0.1)."
    try:
        optimiser = make(parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"The optimiser could not be made: {error}. {fix}") from error
    groups = getattr(optimiser, "param_groups", ())
    if not {*map(id, parameters)} & {id(p) for group in groups for p in group["params"]}:
        raise InputError(f"optimiser must give one for the weights that it is passed. {fix}")
    if isinstance(optimiser, torch.optim.LBFGS):
        raise InputError("LBFGS needs the whole loss in each step, but training is by batches.")
    return optimiser


def read_optimiser(text: str) -> Callable[..., Any]:
    """Read a text such as "SGD(lr=0.1)", which can name nothing but one of torch's."""
    settings, known = read_call(text), torch.optim.Optimizer
    classes = {k: v for k, v in vars(torch.optim).items() if known in getattr(v, "__mro__", ())[1:]}
    if (name := settings.pop("name")) not in classes:
        raise InputError(f"torch has no optimiser {name!r}. {suggest(name, classes)}")
    return partial(classes[name], **settings)


@final
class SGD:
    """Gradient descent with a momentum of 0.9."""

    def __init__(self, parameters: State) -> None:
        self._pairs = [(p, torch.zeros_like(p)) for p in parameters.values()]

    def tensors(self) -> list[Tensor]:
        return [velocity for _, velocity in self._pairs]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for parameter, velocity in self._pairs:
            if parameter.grad is not None:
                parameter.sub_(velocity.mul_(0.9).add_(parameter.grad), alpha=rate)
