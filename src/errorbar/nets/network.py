"""An architecture that runs on whatever weights it is given."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Self, final

import torch
from torch import Tensor, nn
from torch.func import functional_call

from errorbar._errors import InputError
from errorbar.data.packing import Packing
from errorbar.nets.seeding import seeded
from errorbar.nets.surgery.tracing import Call, hooked, keeping_modes, rows_of, tensors_in, trace
from errorbar.nets.torch_state import without_cudnn
from errorbar.nets.wiring import packing_of

Weights = Mapping[str, Tensor]


@final
@dataclass(frozen=True, eq=False)
class Network:
    """A module that we own, and what we know of it.

    Attributes:
        template: The module. Results never come from its own weights.
        example: A few inputs, with which to try it.
        frozen: The parameters that training leaves alone. A module that has no others stays in
            evaluation mode, so that its batch statistics and dropout are frozen too.
        awake: The modules that stay in training mode during evaluation.
        packing: That of its inputs, if they are packed rows.
        memo: What others have worked out about it.
    """

    template: nn.Module
    example: Tensor
    frozen: frozenset[str] = frozenset()
    awake: frozenset[str] = frozenset()
    packing: Packing | None = None
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, net: nn.Module, example: Tensor) -> Self:
        frozen = frozenset(name for name, p in net.named_parameters() if not p.requires_grad)
        return cls(net, example, frozen, packing=packing_of(net))

    def has_shapes(self, width: int) -> bool:
        """Whether rows of this width are packed, and must be read to know their shapes."""
        return self.packing is not None and not self.packing.is_fixed(width)

    def set_mode(self, training: bool) -> None:
        self.template.train(training)
        for module in self._frozen_modules if training else ():
            module.eval()
        for name in self.awake:
            self.template.get_submodule(name).training = True

    def run(self, weights: Weights, x: Tensor) -> Tensor:
        """Return `(example, output)` for one set of weights, in the mode that was set last."""
        placed = {place: weights[name] for place, name in self.places.items()}
        idle = (
            x.is_cuda and torch.is_grad_enabled() and not all(m.training for m in self._recurrent)
        )
        with without_cudnn() if idle else nullcontext():
            out = as_rows(functional_call(self.template, placed, (x,), tie_weights=False), len(x))
        return out.float() if out.dtype in (torch.bfloat16, torch.float16) else out

    @cached_property
    def parameters(self) -> list[str]:
        return [name for name, _ in self.template.named_parameters()]

    @cached_property
    def places(self) -> dict[str, str]:
        """Name the weight that each slot of each distinct layer holds.

        torch's own tying fills a layer that is used twice two times, and then fails to restore it.
        """
        names = {id(tensor): name for name, tensor in tensors_of(self.template).items()}
        return {
            join_names(path, slot): names[id(tensor)]
            for path, layer in self.template.named_modules()
            for slot, tensor in (layer._parameters | layer._buffers).items()
            if tensor is not None
        }

    @cached_property
    def statistics(self) -> frozenset[str]:
        """The buffers that a pass in training mode changes."""
        before = dict(self.template.named_buffers())
        if not before:
            return frozenset()
        after = {name: buffer.clone() for name, buffer in before.items()}
        x = rows_of(self.example, 3)
        blaming = blaming_net(x, "Check its training mode.", packed=self.packing)
        with keeping_modes(self.template), seeded(0, x.device), torch.no_grad(), blaming:
            self.set_mode(True)
            self.run(tensors_of(self.template) | after, x)
        return frozenset(name for name in before if not torch.equal(before[name], after[name]))

    @cached_property
    def changing(self) -> frozenset[str]:
        """The parameters and buffers that training changes."""
        return frozenset(self.parameters) - self.frozen | self.statistics

    @cached_property
    def calls(self) -> list[Call]:
        return trace(self.template, self.example)

    @cached_property
    def width(self) -> int:
        """The most numbers that one example has at any stage."""
        sizes = [self.example.numel()]

        def note(_: str, __: nn.Module, ___: Any, output: Any) -> None:
            sizes.extend(tensor.numel() for tensor in tensors_in(output))

        net = self.template
        with keeping_modes(net), torch.no_grad(), hooked(net.named_modules(), note):
            net.eval()(self.example.clone())
        return max(max(sizes) // len(self.example), 1)

    @cached_property
    def _recurrent(self) -> list[nn.Module]:
        return [module for module in self.template.modules() if isinstance(module, nn.RNNBase)]

    @cached_property
    def _frozen_modules(self) -> list[nn.Module]:
        ids = {id(p) for name, p in self.template.named_parameters() if name in self.frozen}
        owned = ((m, {id(p) for p in m.parameters()}) for m in self.template.modules() if ids)
        return [module for module, own in owned if own and own <= ids]


def join_names(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def tensors_of(net: nn.Module) -> dict[str, Tensor]:
    """Return parameters and buffers by name. Tied ones appear once."""
    return dict(chain(net.named_parameters(), net.named_buffers()))


def copy_of(net: nn.Module, given: dict[int, Any] | None = None) -> nn.Module:
    """Copy a network, but for the tensors that are `given` by their ids."""
    # weight_norm keeps the weight that it last computed, which deepcopy refuses.
    loose = (v for module in net.modules() for v in vars(module).values() if isinstance(v, Tensor))
    return copy.deepcopy(net, {id(t): t.detach() for t in loose if not t.is_leaf} | (given or {}))


def with_same_weights(net: nn.Module) -> nn.Module:
    """Return a copy whose layers can be changed."""
    return copy_of(net, {id(tensor): tensor for tensor in tensors_of(net).values()})


def is_plain(net: nn.Module) -> bool:
    """Whether the layers say all that the network does: no hooks and no shared weights."""
    hooked = any(
        m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in net.modules()
    )
    uses = sum(1 for _ in net.named_parameters(remove_duplicate=False))
    return not hooked and uses == sum(1 for _ in net.parameters())


@contextmanager
def blaming_net(x: Tensor, advice: str, *, packed: object = False) -> Iterator[None]:
    """Explain a failure inside the user's network. Its traceback stays attached as the cause."""
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        batch = "a batch" if packed else f"a batch of shape {tuple(x.shape)} and type {x.dtype}"
        raise InputError(f"net failed on {batch}: {str(error).rstrip('.')}. {advice}") from error


def as_rows(output: object, examples: int) -> Tensor:
    """Give back the axes that a network's `squeeze()` took."""
    if not isinstance(output, Tensor):
        raise InputError(
            f"The last layer of net returns a {type(output).__name__}. Say which part is the "
            "prediction, as in output=0."
        )
    if output.ndim >= 2:
        return output
    return output.reshape(1, -1) if examples == 1 else output.reshape(-1, 1)
