"""Monte Carlo dropout."""

from collections import OrderedDict
from typing import Any, final

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from errorbar._errors import InputError, listing
from errorbar.inference.dropout import Masked, dropout_modules, waking
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.posterior import Outputs, Stream
from errorbar.nets.layers import layers_for
from errorbar.nets.network import Network
from errorbar.nets.surgery.selection import Modules, is_inside, named_modules
from errorbar.nets.surgery.tracing import gives_pixels, inner_calls, with_module
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem

_INSERTED = "inserted_dropout"


@final
class MCDropout(Method):
    """Dropout that stays on in prediction (Gal and Ghahramani, 2016).

    Every dropout class, functional dropout, and the dropout inside attention and recurrent layers
    is found by running the network. Batch norm stays frozen.

    Args:
        before: Insert dropout before these modules. If a network that is to be trained has none,
            it goes before every linear layer but the network's first. For pixels it drops whole
            channels, by default before the deepest convolutions.
        rate: That of inserted dropout.
        modules: In prediction, use only the dropout inside or just before these.
        samples: Draws in prediction.
    """

    name = "mc_dropout"
    family = "Dropout"
    cost = "1 training; a pass for each draw, from the first dropout on"
    captures = "aleatoric; a spread that the rate sets"
    wraps = True

    samples: PositiveInt = 50
    before: Modules | None = None
    rate: float = Field(default=0.05, gt=0, lt=1)
    modules: Modules = ("all",)

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        if self.before is not None:
            places = named_modules(net, x, self.before)
        elif dropout_modules(Network.of(net, x)):
            return net
        else:
            trained = (
                c for c in inner_calls(net, x) if c.module.get_parameter("weight").requires_grad
            )
            places = [call.name for call in trained]
        # Masks of whole channels make a draw the same network in every tile.
        kind = layers_for(x.ndim - 2).dropout if x.ndim > 2 and gives_pixels(net, x) else nn.Dropout
        for name in dict.fromkeys(places):
            net = _insert(net, name, kind(self.rate))
        return net

    def fit(self, problem: Problem, train: Train) -> Fitted:
        active = self._active(problem.blank)
        inserted = [
            name.removesuffix(_INSERTED)[:-1] for name in active if name.endswith(_INSERTED)
        ]
        if problem.trained is not None and inserted and self.before is None:
            raise InputError(
                "net has no dropout. To insert some although it was trained without, say where: "
                "eb.methods.MCDropout(before='last')."
            )
        members = train.network(problem)
        note = f"Dropout of {self.rate:g} was inserted before the layers {listing(inserted)}."
        return Fitted(members, base=problem.trained, notes=(note,) if inserted else ())

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members = fitted.members
        masked = Masked(waking(members.stack, self._active(members)), self.samples, seed)
        return Stream(
            lambda x: members.law(masked.outputs(x)),
            lambda x: (Outputs(members, out) for out in masked.each(x)),
        )

    def _active(self, members: Members) -> list[str]:
        network = members.stack.network
        found = dropout_modules(network)
        chosen = named_modules(network.template, network.example, self.modules)
        chosen += [f"{name}_{_INSERTED}" for name in chosen]
        if not (active := [name for name in found if is_inside(name, chosen)]):
            elsewhere = f" Its dropout is in {listing(found)}." if found else ""
            raise InputError(
                f"net has no dropout in {listing(self.modules)}.{elsewhere} To insert some, say "
                "where: eb.methods.MCDropout(before='last')."
            )
        return active


def _insert(net: nn.Module, name: str, dropout: nn.Module) -> nn.Module:
    """Put dropout before a module, and leave the names of all weights as they are."""
    path, _, child = name.rpartition(".")
    parent = net.get_submodule(path)
    if not path and name and type(parent) is nn.Sequential and not parent._forward_hooks:
        # As a layer of its own, it keeps a plain chain of layers plain, and so fast.
        layers = list(parent._modules.items())
        layers.insert(list(parent._modules).index(child), (f"{child}_{_INSERTED}", dropout))
        return with_module(net, path, nn.Sequential(OrderedDict(layers)))
    module = net.get_submodule(name)
    if isinstance(module, nn.Sequential):  # It would run a new child as its last layer.
        return _insert(net, f"{name}.{next(iter(module._modules))}".lstrip("."), dropout)
    module.add_module(_INSERTED, dropout)
    module.register_forward_pre_hook(_drop_input)
    return net


def _drop_input(module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return module.get_submodule(_INSERTED)(arguments[0]), *arguments[1:]
