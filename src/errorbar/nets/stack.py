"""Run many networks of one architecture as a single computation."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar, final

import torch
from torch import Tensor, nn
from torch.func import vmap

from errorbar._errors import InputError
from errorbar.data.lazy import Data, subset
from errorbar.data.packing import USED
from errorbar.nets.embedding import NumericalEmbedding
from errorbar.nets.network import Network, Weights, blaming_net, is_plain, tensors_of
from errorbar.nets.seeding import seeded
from errorbar.nets.surgery.feature_cache import features_of, is_recalled
from errorbar.nets.surgery.frozen_prefix import OtherPath, find_cut
from errorbar.nets.surgery.tracing import keeping_modes
from errorbar.nets.wiring import alike_rows

Engine = Literal["matmul", "vmap", "loop"]
D = TypeVar("D", bound=Data)

# Layers that treat every number alike, so that the order of the axes does not matter.
ELEMENTWISE = (
    *(nn.CELU, nn.Dropout, nn.ELU, nn.GELU, nn.Hardswish, nn.Hardtanh, nn.Identity, nn.LeakyReLU),
    *(nn.Mish, nn.ReLU, nn.ReLU6, nn.SELU, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Tanh),
)
# Above this many weights one network keeps the device busy, and stacking only costs memory.
_MOST_STACKED_WEIGHTS = 1_000_000
# Numbers in the widest layer of one pass, summed over members. Small passes stay in the cache.
NUMBERS_AT_ONCE = 2**20
_CACHED_NUMBERS = 2**18  # Plain products have so little overhead that one core's cache pays.
_FEWEST_ROWS, _MOST_ROWS = 8, 1024
_MOST_NUMBERS = 2**25  # Not even the fewest rows may have more.
_MOST_FEATURES = 2**28
_NUMBERS_TO_SORT = 2**24


@final
@dataclass(frozen=True)
class Stack:
    """An architecture, and the weights of its members along a new first axis.

    Attributes:
        weights: Each parameter and buffer, by name. One whose first axis has length 1 is shared
            by all members.
    """

    network: Network
    weights: Weights

    @classmethod
    def of(cls, nets: Sequence[nn.Module], example: Tensor) -> Self:
        network, states = Network.of(nets[0], example), [tensors_of(net) for net in nets]
        shapes = [{name: value.shape for name, value in state.items()} for state in states]
        if any(shape != shapes[0] for shape in shapes):
            raise InputError("net must have the same architecture for each member.")
        weights = {}
        for name, first in states[0].items():
            each = [state[name].detach() for state in states]
            shared = name not in network.changing and all(map(first.equal, each))
            weights[name] = each[0][None].clone() if shared else torch.stack(each)
        return cls(network, weights)

    def __len__(self) -> int:
        return max(map(len, self.weights.values()), default=1)

    def __getitem__(self, members: slice) -> Self:
        return self.updated({k: v[members] for k, v in self.weights.items() if len(v) > 1})

    def updated(self, weights: Weights) -> Self:
        return type(self)(self.network, {**self.weights, **weights})

    def member(self, index: int) -> dict[str, Tensor]:
        return {name: value[index % len(value)] for name, value in self.weights.items()}

    @property
    def engine(self) -> Engine:
        """Matrix products for a chain of linear layers, `vmap` for other small nets, or a loop."""
        memo = self.network.memo
        if "engine" not in memo:
            with keeping_modes(self.network.template):
                memo["engine"] = _choose_engine(self.network)
        return memo["engine"]

    def __call__(self, x: Tensor, *, training: bool = False) -> Tensor:
        """Map `(member, example, ...)` inputs to `(member, example, output)`.

        Inputs with one member are seen by all.
        """
        size, network = max(len(self), len(x)), self.network
        if self.engine == "matmul" and not network.awake:
            return self._multiply(x, training).expand(size, -1, -1)
        # Members cannot write to one batch-norm statistic at the same time.
        clash = training and any(len(self.weights[name]) < size for name in network.statistics)
        network.set_mode(training)
        advice = "Check that it can take every example, and batches of this size."
        with blaming_net(x[0], advice, packed=network.packing):
            if self.engine == "vmap" and size > 1 and not (clash or network.has_shapes(x.shape[2])):
                return _vectorised(network, self.weights, x)
            # A copy, in case the network writes to an input that the next member needs.
            batches = x if len(x) == size else (x[0].clone() for _ in range(size))
            return torch.stack([network.run(self.member(m), b) for m, b in enumerate(batches)])

    @torch.no_grad()
    def evaluate(self, x: Data, rows: Tensor | None = None) -> Tensor:
        """Return `(member, example, output)` in evaluation mode, with bounded working memory.

        Args:
            rows: Shape `(member, example)`: the rows of `x` that each member sees. By default
                all see all, and the layers that they share run once.
        """
        device = self.network.example.device
        if rows is not None and self.network.has_shapes(x.shape[1]):
            each = enumerate(rows.cpu().numpy())
            return torch.cat([self[m : m + 1].evaluate(subset(x, own)) for m, own in each])
        if rows is not None:
            parts = rows.split(self.rows_at_once(len(self)), dim=1)
            return torch.cat([self(x[part].to(device)) for part in parts], dim=1)
        shares = (len(self) > 1 and self.engine != "matmul") or is_recalled(self.network)
        stack, x = self.after_start(x) if shares else (self, x)
        size = stack.rows_at_once(len(stack))
        if stack.engine == "matmul" and device.type == "cpu":
            size = min(size, max(_CACHED_NUMBERS // (len(stack) * stack.network.width), 256))
        step = max(NUMBERS_AT_ONCE // (size * stack.network.width), 1)
        groups = [stack[first : first + step] for first in range(0, len(stack), step)]

        def run(part: Tensor) -> Tensor:
            part = part.to(device, copy=True)[None]
            return torch.cat([group(part) for group in groups])

        return stack._mapped(run, x, size, axis=1)

    def _mapped(self, run: Callable[[Tensor], Tensor], x: Data, size: int, axis: int) -> Tensor:
        """Join the results for pieces of `x`. Packed rows of one shape run together."""
        if (packing := self.network.packing) is None or packing.is_fixed(x.shape[1]):
            return torch.cat([run(part) for part in x.split(size)], axis)
        results = []
        for some in x.split(max(_NUMBERS_TO_SORT // x.shape[1], size)):
            pieces = [p for rows in alike_rows(some, packing) for p in self._cut(some, rows, size)]
            out = torch.cat([run(some[piece]) for piece in pieces], axis)
            results.append(out.index_select(axis, torch.cat(pieces).argsort().to(out.device)))
        return torch.cat(results, axis)

    def _cut(self, x: Tensor, rows: Tensor, size: int) -> Sequence[Tensor]:
        """Split rows of one shape into passes as large as those of `size` rows of the example."""
        larger = float(x[rows[0], USED] / self.network.example[0, USED].to(x.device))
        return rows.split(max(round(size / larger), min(size, _FEWEST_ROWS // 2)))

    def rows_at_once(self, members: int = 1) -> int:
        together = 1 if self.engine == "loop" else members
        fewest = min(max(_MOST_NUMBERS // self.network.width, 1), _FEWEST_ROWS)
        return min(max(NUMBERS_AT_ONCE // (together * self.network.width), fewest), _MOST_ROWS)

    def batches(self, *data: Data, size: int | None = None) -> Iterator[tuple[Tensor, ...]]:
        """Yield pieces of the `data`, on the network's device, that one pass can take."""
        network, size = self.network, size or self.rows_at_once()
        for parts in zip(*(d.split(size) for d in data), strict=True):
            pieces = [parts]
            if network.packing is not None and network.has_shapes(parts[0].shape[1]):
                # Hooks must see each layer run once, so a piece has one shape.
                x, headers = parts[0], parts[0][:, : network.packing.header]
                runs = headers.unique_consecutive(dim=0, return_counts=True)[1].tolist()
                cuts = (self._cut(x, run, size) for run in torch.arange(len(x)).split(runs))
                pieces = [tuple(part[rows] for part in parts) for cut in cuts for rows in cut]
            for piece in pieces:
                yield tuple(part.to(network.example.device) for part in piece)

    def after_start(
        self, x: D, varying: Collection[str] = (), *, training: bool = False
    ) -> tuple["Stack", D | Tensor]:
        """Run the start of the network that is the same for all, and return the rest and its input.

        If there is no such start, or its output would not fit, these are `self` and `x`.

        Args:
            varying: The weights that will change, besides those in which members differ.
        """
        varying = frozenset(varying) | {k for k, v in self.weights.items() if len(v) > 1}
        memo, key = self.network.memo, ("cut", varying, training)
        if key not in memo:
            whole = varying.issuperset(self.network.parameters)
            memo[key] = None if whole else find_cut(self.network, varying, training=training)
        cut = memo[key]
        room = max(_MOST_FEATURES, x.numel() if isinstance(x, Tensor) else 0)
        if cut is None or len(x) * cut.size(x) > room:
            return self, x
        start, advice = features_of(cut, self.member(0)), "Check that it can take every example."

        def run(part: Tensor) -> Tensor:
            with blaming_net(part, advice, packed=self.network.packing):
                return start(part.to(self.network.example.device))

        try:
            features = self._mapped(run, x, self.rows_at_once(), axis=0)
        except OtherPath:
            return self, x
        rest = Stack(cut.rest, {name: self.weights[name] for name in cut.rest.places.values()})
        return rest, features

    def penalty(self) -> Tensor | float:
        """Return the L1 penalty of the built-in feature layer, summed over members."""
        first = next(self.network.template.children(), None)
        if not isinstance(first, NumericalEmbedding) or not first.sparsity:
            return 0.0
        names = [name for name in ("0.gate", "0.amplitude", "0.height") if name in self.weights]
        gates = torch.cat([self.weights[name] for name in names], dim=1)
        return first.sparsity * gates.abs().sum()

    def _multiply(self, x: Tensor, training: bool) -> Tensor:
        # With examples last, each weight's gradient comes out in the weight's own layout.
        h = x.mT.contiguous()
        for name, layer in self.network.template._modules.items():
            if isinstance(layer, nn.Linear):
                h = _linear(h, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))
            elif isinstance(layer, NumericalEmbedding):
                keys = (*layer._parameters, *layer._buffers)
                h = layer.expand(h, {key: self.weights[f"{name}.{key}"] for key in keys}, training)
            elif isinstance(layer, nn.Dropout):
                h = _dropout(h, layer.p) if training and layer.p else h
            elif layer is not None:
                h = layer.forward(h)
        return h.mT


def _linear(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if len(weight) == len(h) and (bias is None or len(bias) <= len(h)):
        return weight.bmm(h) if bias is None else torch.baddbmm(bias[..., None], weight, h)
    # If all members have the same input, one product serves them.
    h = (weight.flatten(0, 1) @ h[0]).unflatten(0, weight.shape[:2]) if len(h) == 1 else weight @ h
    return h if bias is None else h + bias[..., None]


def _dropout(h: Tensor, rate: float) -> Tensor:
    """Do what `nn.Dropout` does; on a CPU, uniform draws are faster than Bernoulli ones."""
    keep = torch.rand_like(h).ge_(rate)
    return h * (keep.div_(1 - rate) if rate < 1 else keep)


def _vectorised(network: Network, weights: Weights, x: Tensor) -> Tensor:
    size = max([len(x), *map(len, weights.values())])
    axes = {name: 0 if len(value) == size else None for name, value in weights.items()}
    given = {name: value[0] if axes[name] is None else value for name, value in weights.items()}
    # Inputs that are shared would stop a network from adding a member's numbers to them in place.
    x = x if len(x) == size else x.expand(size, *x.shape[1:]).clone()
    return vmap(network.run, in_dims=(axes, 0), randomness="different")(given, x)


def _choose_engine(network: Network) -> Engine:
    net, x = network.template, network.example
    if sum(weight.numel() for weight in net.parameters()) > _MOST_STACKED_WEIGHTS:
        return "loop"
    known = (nn.Linear, NumericalEmbedding, *ELEMENTWISE)
    chained = type(net) is nn.Sequential and all(type(layer) in known for layer in net)
    if chained and x.ndim == 2 and is_plain(net):
        return "matmul"
    # vmap turns convolutions into grouped ones, which are slower than a loop on a CPU.
    convolves = any(isinstance(layer, nn.modules.conv._ConvNd) for layer in net.modules())
    if convolves and x.device.type == "cpu":
        return "loop"
    weights = {name: torch.stack([value.detach()] * 2) for name, value in tensors_of(net).items()}
    try:
        # vmap warns when it has to loop anyway.
        with warnings.catch_warnings(action="error"), seeded(0, x.device):
            for training in (True, False):
                replace(network, frozen=frozenset()).set_mode(training)
                _vectorised(network, weights, torch.stack([x, x]))
    except Exception:  # Recurrent layers, branches on data and more: each fails in its own way.
        return "loop"
    return "vmap"
