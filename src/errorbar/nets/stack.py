"""Run many networks of one architecture as a single computation."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, Self, final

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from errorbar._errors import InputError
from errorbar.nets.periodic import PeriodicFeatures, expand

Engine = Literal["matmul", "vmap", "loop"]
Weights = Mapping[str, Tensor]

# Layers that treat every number alike, so that the order of the axes does not matter.
ELEMENTWISE = (
    *(nn.CELU, nn.Dropout, nn.ELU, nn.GELU, nn.Hardswish, nn.Hardtanh, nn.Identity, nn.LeakyReLU),
    *(nn.Mish, nn.ReLU, nn.ReLU6, nn.SELU, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Tanh),
)
# Above this many weights one network keeps the device busy, and stacking only costs memory.
_MOST_STACKED_WEIGHTS = 1_000_000


@final
@dataclass(frozen=True)
class Stack:
    """An architecture, and the weights of its members along a new first axis.

    Attributes:
        template: Our own copy of the network. Its weights are never read.
        weights: Each parameter and buffer, by name.
        engine: Batched matrix products for a chain of linear layers, `vmap` for other small
            networks, and a loop for the rest.
    """

    template: nn.Module
    weights: Weights
    engine: Engine

    @classmethod
    def of(cls, nets: Sequence[nn.Module], engine: Engine) -> Self:
        states = [tensors_of(net) for net in nets]
        shapes = [{name: value.shape for name, value in state.items()} for state in states]
        if any(shape != shapes[0] for shape in shapes):
            raise InputError("net must build the same architecture each time that it is called.")
        weights = {name: torch.stack([s[name].detach() for s in states]) for name in states[0]}
        return cls(nets[0], weights, engine)

    def __len__(self) -> int:
        return len(next(iter(self.weights.values())))

    def __call__(self, x: Tensor, *, training: bool = False) -> Tensor:
        """Map `(member, example, ...)` inputs to `(member, example, output)`."""
        if self.engine == "matmul":
            return self._multiply(x, training)
        self.template.train(training)
        members = ({k: v[m] for k, v in self.weights.items()} for m in range(len(self)))
        with blaming_net(x[0], "Check that it can take every example, and batches of this size."):
            if self.engine == "vmap":
                return vmap(self._run, randomness="different")(dict(self.weights), x)
            return torch.stack([self._run(w, batch) for w, batch in zip(members, x, strict=True)])

    def penalty(self) -> Tensor | float:
        """Return the L1 penalty of the built-in feature layer, summed over members."""
        first = next(self.template.children(), None)
        if not isinstance(first, PeriodicFeatures) or not first.sparsity:
            return 0.0
        gates = torch.cat([self.weights["0.gate"], self.weights["0.amplitude"]], dim=1)
        return first.sparsity * gates.abs().sum()

    def _run(self, weights: dict[str, Tensor], x: Tensor) -> Tensor:
        placed = {place: weights[name] for place, name in self._places.items()}
        return as_rows(functional_call(self.template, placed, (x,), tie_weights=False), len(x))

    @cached_property
    def _places(self) -> dict[str, str]:
        """Name the weight that each slot of each distinct layer holds.

        torch's own tying fills a layer that is used twice two times, and then fails to restore it.
        """
        names = {id(tensor): name for name, tensor in tensors_of(self.template).items()}
        return {
            f"{path}.{slot}".lstrip("."): names[id(tensor)]
            for path, layer in self.template.named_modules()
            for slot, tensor in (layer._parameters | layer._buffers).items()
            if tensor is not None
        }

    def _multiply(self, x: Tensor, training: bool) -> Tensor:
        # With examples last, each weight's gradient comes out in the weight's own layout.
        h = x.mT.contiguous()
        for name, layer in self.template._modules.items():
            if isinstance(layer, nn.Linear):
                weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
                h = weight.bmm(h) if bias is None else torch.baddbmm(bias[..., None], weight, h)
            elif isinstance(layer, PeriodicFeatures):
                learned = (self.weights[f"{name}.{key}"] for key in layer._parameters)
                h = expand(h, self.weights[f"{name}.sources"][0], *learned)
            elif isinstance(layer, nn.Dropout):
                h = _dropout(h, layer.p) if training and layer.p else h
            elif layer is not None:
                h = layer.forward(h)
        return h.mT


def _dropout(h: Tensor, rate: float) -> Tensor:
    """Do what `nn.Dropout` does; on a CPU, uniform draws are faster than Bernoulli ones."""
    keep = torch.rand_like(h).ge_(rate)
    return h * (keep.div_(1 - rate) if rate < 1 else keep)


@contextmanager
def blaming_net(x: Tensor, advice: str) -> Iterator[None]:
    """Explain a failure inside the user's network. Its traceback stays attached as the cause."""
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"net failed on a batch of shape {tuple(x.shape)} and type {x.dtype}: "
            f"{str(error).rstrip('.')}. {advice}"
        ) from error


def as_rows(output: object, examples: int) -> Tensor:
    """Give back the axes that a network's `squeeze()` took."""
    if not isinstance(output, Tensor):
        raise InputError(
            f"net must return one tensor, but it returned a {type(output).__name__}. "
            "Wrap it in a module whose forward picks the tensor, or joins them with torch.cat."
        )
    if output.ndim >= 2:
        return output
    return output.reshape(1, -1) if examples == 1 else output.reshape(-1, 1)


def tensors_of(net: nn.Module) -> dict[str, Tensor]:
    """Return parameters and buffers by name. Tied ones appear once."""
    return dict(chain(net.named_parameters(), net.named_buffers()))


def is_plain(net: nn.Module) -> bool:
    """Whether the layers say all that the network does: no hooks and no shared weights."""
    hooked = any(m._forward_hooks or m._forward_pre_hooks for m in net.modules())
    uses = sum(1 for _ in net.named_parameters(remove_duplicate=False))
    return not hooked and uses == sum(1 for _ in net.parameters())


def choose_engine(net: nn.Module, x: Tensor) -> Engine:
    """Return the fastest engine that can run `net`, given a few examples `x`."""
    if sum(weight.numel() for weight in net.parameters()) > _MOST_STACKED_WEIGHTS:
        return "loop"
    known = (nn.Linear, PeriodicFeatures, *ELEMENTWISE)
    chained = type(net) is nn.Sequential and all(type(layer) in known for layer in net)
    if chained and x.ndim == 2 and is_plain(net):
        return "matmul"
    # vmap turns convolutions into grouped ones, which are slower than a loop on a CPU.
    convolves = any(isinstance(layer, nn.modules.conv._ConvNd) for layer in net.modules())
    if convolves and x.device.type == "cpu":
        return "loop"
    trial = Stack.of([net, net], "vmap")
    try:
        with warnings.catch_warnings(action="error"):  # vmap warns when it has to loop anyway.
            for training in (True, False):
                trial(x.expand(2, *x.shape), training=training)
    except Exception:  # Recurrent layers, branches on data and more: each fails in its own way.
        return "loop"
    return "vmap"
