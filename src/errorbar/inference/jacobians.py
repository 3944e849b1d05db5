"""How each example's outputs change with some of the weights."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, final

import torch
from torch import Tensor, nn
from torch.func import jacrev, vmap

from errorbar.data.lazy import Data
from errorbar.nets.network import Network, join_names
from errorbar.nets.surgery.tracing import (
    CONVOLUTIONS,
    batch_axis,
    hooked,
    output_layer,
    rows_of,
    trace,
)
from errorbar.training.members import Members

_NUMBERS_AT_ONCE = 2**23


@final
class Outer(NamedTuple):
    """The Jacobian of a layer's matrix: a sum of outer products over the places that it acts on.

    Attributes:
        slopes: Of the network's outputs in the layer's, `(example, output, place, row)`.
        inputs: The layer's, `(example, place, column)`.
    """

    slopes: Tensor
    inputs: Tensor

    @property
    def is_output(self) -> bool:
        """Whether the slopes are one identity matrix, repeated, and so need not be multiplied."""
        return self.slopes.stride(0) == 0

    @property
    def is_simple(self) -> bool:
        return self.inputs.shape[1] == 1


Jacobian = Outer | Tensor


def dense(jacobian: Jacobian) -> Tensor:
    """Return `(example, output, weight)`."""
    if isinstance(jacobian, Tensor):
        return jacobian
    return torch.einsum("notr,ntc->norc", *jacobian).flatten(2)


@final
class Linearisation:
    """The outputs of one member, and their Jacobians in the named weights.

    Attributes:
        factored: For the weights and biases whose Jacobian is an `Outer`, the name of the layer.
    """

    def __init__(self, members: Members, names: Sequence[str]) -> None:
        self._stack, self._names, network = members.stack, names, members.stack.network
        if "factored" not in network.memo:
            last = output_layer(network.template, network.example)
            network.memo["factored"] = _factored_layers(network), last and last.name
        layers, self._last = network.memo["factored"]
        self.factored = {name: layers[name] for name in names if name in layers}
        self._vectorises = True

    def batches(self, *data: Data, whole: bool) -> Iterator[tuple[Tensor, ...]]:
        """Cut data into pieces whose Jacobians fit, if need be `whole` and not as factors."""
        out, jacobians = self(self._stack.network.example[:1])
        size = sum(
            j.slopes.numel() + j.inputs.numel()
            if isinstance(j, Outer) and j.is_simple and not whole
            else out.numel() * self._stack.weights[name.removeprefix("net.")].numel()
            for name, j in jacobians.items()
        )
        rows = min(max(_NUMBERS_AT_ONCE // size, 1), self._stack.rows_at_once())
        return self._stack.batches(*data, size=rows)

    def __call__(self, x: Tensor) -> tuple[Tensor, dict[str, Jacobian]]:
        self._stack.network.set_mode(False)
        out, jacobians = self._by_layer(x)
        if others := [name for name in self._names if name not in self.factored]:
            jacobians |= self._by_example(x, others)
        return out, {name: jacobians[name] for name in self._names}

    @torch.enable_grad()
    def _by_layer(self, x: Tensor) -> tuple[Tensor, dict[str, Jacobian]]:
        network, inputs, probes = self._stack.network, {}, {}

        def watch(
            name: str, layer: nn.Module, arguments: tuple[Any, ...], output: Tensor
        ) -> Tensor:
            inputs[name] = _patches(layer, arguments[0].detach(), len(x))
            if name == self._last:
                return output
            # The output itself will not do, as an activation may overwrite it.
            probes[name] = torch.zeros_like(output, requires_grad=True)
            return output + probes[name]

        layers = {name: network.template.get_submodule(name) for name in self.factored.values()}
        with hooked(layers.items(), watch):
            out = network.run(self._stack.member(0), x.clone())
        n, outputs = out.shape
        slopes = {self._last: torch.eye(outputs, device=out.device)[:, None].expand(n, -1, -1, -1)}
        if probes:
            each = [_gradients(column.sum(), probes) for column in out.unbind(1)]
            for name, columns in zip(probes, zip(*each, strict=True), strict=True):
                slopes[name] = torch.stack([_places(layers[name], c, n) for c in columns], dim=1)
        for name in layers.keys() - inputs.keys():  # The network took a branch without it.
            weight = torch.as_tensor(layers[name].weight)
            slopes[name] = out.new_zeros(n, outputs, 1, len(weight))
            inputs[name] = out.new_zeros(n, 1, weight[0].numel())
        found: dict[str, Jacobian] = {}
        for name, layer in self.factored.items():
            own = inputs[layer]
            found[name] = Outer(
                slopes[layer], own if name.endswith("weight") else torch.ones_like(own[..., :1])
            )
        return out.detach(), found

    def _by_example(self, x: Tensor, names: Sequence[str]) -> dict[str, Jacobian]:
        weights = self._stack.member(0)
        chosen = {name[4:]: weights[name[4:]] for name in names}

        def outputs(chosen: dict[str, Tensor], example: Tensor) -> Tensor:
            return self._stack.network.run(weights | chosen, example[None].clone())[0]

        if self._vectorises:
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = vmap(jacrev(outputs), in_dims=(None, 0))(chosen, x)
                return {f"net.{k}": v.reshape(*v.shape[:2], -1) for k, v in found.items()}
            except RuntimeError:  # Recurrent layers and branches on data.
                self._vectorises = False
        with torch.enable_grad():
            chosen = {name: value.detach().requires_grad_() for name, value in chosen.items()}
            rows = [_gradients(out, chosen) for example in x for out in outputs(chosen, example)]
        columns = zip(names, zip(*rows, strict=True), strict=True)
        return {
            name: torch.stack(each).view(len(x), len(rows) // len(x), -1) for name, each in columns
        }


def _factored_layers(network: Network) -> dict[str, str]:
    """Find the plain layers that run once, with examples first, and share no weight."""
    two, three = (trace(network.template, rows_of(network.example, rows)) for rows in (2, 3))
    if [call.name for call in two] != [call.name for call in three]:
        return {}
    calls, uses = Counter(call.name for call in two), Counter(network.places.values())
    found: dict[str, str] = {}
    for call, other in zip(two, three, strict=True):
        layer: Any = call.module
        plain = type(layer) is nn.Linear or (type(layer) in CONVOLUTIONS and layer.groups == 1)
        plain = plain and not layer._forward_hooks and call.input is not None
        if plain and calls[call.name] == 1 and batch_axis(call.input.shape, other.input.shape) == 0:
            names = (join_names(call.name, slot) for slot in ("weight", "bias"))
            found |= {f"net.{name}": call.name for name in names if uses[name] == 1}
    return found


def _gradients(output: Tensor, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
    wanted = list(inputs.values())
    if not output.requires_grad:
        return tuple(map(torch.zeros_like, wanted))
    return torch.autograd.grad(output, wanted, retain_graph=True, materialize_grads=True)


def _places(layer: nn.Module, values: Tensor, examples: int) -> Tensor:
    """Return `(example, place, channel)`."""
    values = values if isinstance(layer, nn.Linear) else values.movedim(1, -1)
    return values.reshape(examples, -1, values.shape[-1])


def _patches(layer: Any, x: Tensor, examples: int) -> Tensor:
    if not isinstance(layer, nn.Linear):
        # Convolving with the identity cuts out the patches, whatever the padding and dilation.
        shape = layer.weight.shape[1:]
        x = layer._conv_forward(x, torch.eye(shape.numel(), device=x.device).view(-1, *shape), None)
    return _places(layer, x, examples).clone()
