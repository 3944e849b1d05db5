"""Turn whatever was given as `net=` into fresh networks."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import final

import torch
from torch import nn

from errorbar._arrays import Floats
from errorbar._errors import InputError, suggest
from errorbar._settings import read_call
from errorbar.data.output import Output
from errorbar.data.tree_inputs import TreeInputs
from errorbar.nets.base import NETS, Architecture
from errorbar.nets.embedding import NumericalEmbedding
from errorbar.nets.mlp import MLP
from errorbar.nets.network import copy_of
from errorbar.nets.pretrained.smp import SMP
from errorbar.nets.wiring import wire

Net = str | Architecture | nn.Module | Callable[..., nn.Module]

_SHAKE = 0.02  # Of a matrix's own standard deviation.


@final
@dataclass(frozen=True)
class Factory:
    """Makes networks that we own, so that the user's is never changed.

    Attributes:
        continuous: The positions of the inputs that take many values.
        ranks: How each of those is distributed, if the network has steps to place.
        afresh: Even one copy of a module starts afresh, as it is to join an ensemble.
        untrained: If the network is trained, the names of any layers that are not, where None is a
            last layer that was not found.
        output, packed: How the user's network is wired.
    """

    source: Architecture | nn.Module | Callable[..., nn.Module]
    inputs: int
    outputs: int
    continuous: Sequence[int] = ()
    ranks: Sequence[tuple[Floats, Floats]] = ()
    afresh: bool = False
    untrained: tuple[str | None, ...] | None = None
    output: Output = field(default_factory=Output)
    packed: TreeInputs | None = None

    def make(
        self, members: int, freeze: Callable[[nn.Module], None] | None = None
    ) -> list[nn.Module]:
        """Return networks drawn from torch's global generator.

        One copy of a module keeps its weights. Several would be identical, so the trainable
        layers of each start afresh, once `freeze` has had its say. Trained ones are only shaken.
        """
        nets: list[nn.Module] = []
        for _ in range(members):
            nets.append(net := self._make_one())
            if freeze is not None:
                freeze(net)
            if (members > 1 or self.afresh) and self.untrained is not None:
                _shake(net, self.untrained)
            elif (members > 1 or self.afresh) and isinstance(self.source, nn.Module):
                _reinitialise(net)
            _share_frozen(net, nets[0])
        return nets

    def _make_one(self) -> nn.Module:
        if isinstance(self.source, Architecture):
            built = self._build(self.source)
            if self.ranks and isinstance(first := next(built.children()), NumericalEmbedding):
                first.place_steps(self.ranks)
            if self.source.takes_texts:
                wire(built.get_submodule("backbone"), self.output, self.packed)
            return built
        net: object = self.source
        if not isinstance(net, nn.Module):
            net = self.source(*self._arguments())
        if not isinstance(net, nn.Module):
            raise InputError(f"net must return a torch.nn.Module, but returned {net!r:.80}.")
        if isinstance(net, torch.jit.ScriptModule):
            raise InputError(
                "net is TorchScript, whose weights cannot be swapped. Pass the module itself."
            )
        if isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel):
            net = net.module
        try:
            # Also after a factory, which may hand out parts of a network that the user keeps.
            own = copy_of(net).float()
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"net cannot be copied ({error}). Training works on copies, so remove what "
                "copy.deepcopy refuses, such as open files."
            ) from error
        for module in own.modules():
            if isinstance(module, nn.TransformerEncoder):  # Nested tensors have no shape to trace.
                module.use_nested_tensor = False
        return wire(own, self.output, self.packed)

    def _build(self, source: Architecture) -> nn.Module:
        try:
            return source.build(self.inputs, self.outputs, self.continuous)
        except (MemoryError, RuntimeError, TypeError) as error:
            if not re.search("memory|overflow", repr(error), re.IGNORECASE):
                raise
            raise InputError(
                f"The {source.name} network does not fit in memory. Make it narrower."
            ) from error

    def _arguments(self) -> tuple[int, ...]:
        signature = inspect.signature(self.source)  # type: ignore[arg-type]
        for arguments in ((), (self.inputs, self.outputs)):
            try:
                signature.bind(*arguments)
            except TypeError:
                continue
            return arguments
        raise InputError(
            f"net must take no arguments, or the numbers of inputs and outputs, not {signature}."
        )


def resolve_net(net: Net | None) -> Architecture | nn.Module | Callable[..., nn.Module]:
    if net is None:
        return MLP()
    if isinstance(net, str):
        return _parse(net)
    return net if isinstance(net, nn.Module) or callable(net) else NETS.resolve(net)


def _parse(text: str) -> Architecture:
    """Read a name, or a library's name and what to take from it, as in "timm:resnet18"."""
    name, _, rest = text.partition(":")
    if name == "smp" and rest:
        architecture, _, encoder = rest.partition("/")
        return SMP(architecture=architecture, encoder=encoder or SMP().encoder)
    if name in ("timm", "hf") and rest:
        return NETS.resolve({"name": name, "model": rest})
    if (spec := read_call(text))["name"] in NETS.classes and text not in ("timm", "hf"):
        return NETS.resolve(spec)
    near = suggest(spec["name"].partition(":")[0], NETS.classes)
    raise InputError(
        f"There is no net {text!r}. {'' if name in NETS.classes else f'{near} '}Name a pretrained "
        "one as in 'timm:resnet18', 'smp:unet/resnet18' or 'hf:microsoft/resnet-50'."
    )


def _share_frozen(net: nn.Module, first: nn.Module) -> None:
    """Keep one copy of a frozen backbone in memory, however many members there are."""
    for own, other in zip(net.parameters(), first.parameters(), strict=False):
        if not (own.requires_grad or nn.parameter.is_lazy(own)) and own.equal(other):
            own.data = other.data


@torch.no_grad()
def _shake(net: nn.Module, untrained: Sequence[str | None]) -> None:
    """Move each trainable matrix by too little to undo its training, and redraw some layers."""
    for weight in net.parameters():
        if weight.requires_grad and weight.ndim > 1:
            weight.add_(_SHAKE * weight.std(correction=0) * torch.randn_like(weight))
    for layer in (net.get_submodule(name) for name in untrained if name is not None):
        if any(weight.requires_grad for weight in layer.parameters()):
            _reinitialise(layer)


def _reinitialise(net: nn.Module) -> None:
    frozen = [(p, p.clone()) for p in net.parameters() if not p.requires_grad]
    reached = False
    # Children first, so that a parent's own scheme has the last word, as at construction.
    for layer in reversed(list(net.modules())):
        reset = getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None))
        if reset is not None and any(p.requires_grad for p in layer.parameters()):
            reset()
            reached = True
    for parameter, value in frozen:
        parameter.copy_(value)
    if not reached:
        raise InputError(
            "An ensemble needs different starting weights, but no trainable layer of net has "
            "reset_parameters(). Pass a function that builds the network: net=lambda: MyNet()."
        )
