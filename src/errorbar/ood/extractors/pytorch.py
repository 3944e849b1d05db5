"""Read a PyTorch module, with hooks that last for one pass."""

import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import accumulate, chain
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from errorbar._arrays import Array, Floats, floats
from errorbar._errors import InputError, warn
from errorbar.nets.pretrained.timm_source import class_names
from errorbar.nets.surgery.tracing import keeping_modes, tensors_in
from errorbar.nets.torch_state import turn, without_cudnn
from errorbar.ood.extractors.base import Extractor, Inputs, Take, arguments, blaming_net
from errorbar.ood.extractors.recipes import of_timm
from errorbar.ood.reading.anatomy import OUTPUT, Layer, Site
from errorbar.ood.reading.pictures import Recipe
from errorbar.ood.rows import Linear

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_ROOT = "net"


def unwrapped(net: Any) -> Any:
    while isinstance(net, _WRAPPERS) or hasattr(net, "_orig_mod"):
        net = net.module if isinstance(net, _WRAPPERS) else net._orig_mod
    return net


class TorchExtractor(Extractor):
    def __init__(self, net: nn.Module) -> None:
        self.net = net = unwrapped(net)
        # TorchScript runs no hooks. A lone layer is its own head.
        named = [] if isinstance(net, torch.jit.ScriptModule) else list(net.named_modules())
        self._modules = dict(named[1:] or [(_ROOT, module) for _, module in named])
        widths = (m.in_channels for _, m in named if isinstance(m, nn.Conv2d))
        self._first_width = next(widths, None)
        # Wider ones are not the first to run, or come after the pixels have been rearranged.
        self.bands = self._first_width if self._first_width in (1, 3) else None
        self.classes = class_names(net)
        if inspect.isfunction(forward := getattr(type(net), "forward", None)):
            self.keywords = tuple(inspect.signature(forward).parameters)

    def recipe(self) -> Recipe | None:
        return of_timm(self.net, self._first_width, format_1=self.format_1)

    def trace(self, inputs: Inputs) -> list[Layer]:
        three, together = self._calls(inputs)
        two, apart = self._calls({k: v[1:] for k, v in inputs.items()})
        _check_independence(together, apart)
        uses, seen = Counter(name for name, _ in three), Counter[str]()
        layers, axis, width, entered = [], "first", 0, dict[str, str]()
        for (name, shape), (_, other) in zip(three, two, strict=False):
            module, call = self._modules[name], seen[name]
            seen[name] += 1
            if shape[:1] == (3,) and other[:1] == (2,):
                if own := _channel_axis(module):
                    axis, width = own, shape[1 if own == "first" and shape[1:] else -1]
                    for block in accumulate(name.split("."), "{}.{}".format):
                        entered.setdefault(block, own)
                # A block that turns its axes, as ConvNeXt's does, turns them back at its end.
                likely = (
                    entered.get(name, axis) if len(shape) == 4 and shape[1] == shape[3] else axis
                )
                label = f"{name}#{call}" if uses[name] > 1 else name
                channels = _channels(shape[1:], likely, width)
                layers.append(Layer(label, type(module).__name__, shape[1:], channels))
        return layers

    def linear(self, layer: str) -> Linear | None:
        module = self._modules.get(layer.partition("#")[0])
        pointwise = isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) and module.groups == 1
        if not (pointwise or isinstance(module, nn.Linear)):
            return None
        with _loaded(module) as (weight, bias):
            bias = weight.new_zeros(len(weight)) if bias is None else bias
            return Linear(floats(weight.flatten(1), "net's weight"), floats(bias, "net's bias"))

    def run(self, inputs: Inputs, takes: Mapping[Site, Take]) -> dict[Site, Any]:
        def widened(take: Take, tensor: Tensor) -> Any:
            return take(tensor.float() if tensor.element_size() < 4 else tensor)

        with torch.no_grad():
            takes = {site: partial(widened, take) for site, take in takes.items()}
            return self._taken(inputs, self._tensors(inputs), takes)

    def gradient(self, inputs: Inputs, site: Site, direction: Floats) -> Array:
        def product(tensor: Tensor) -> Tensor:
            return (tensor * tensor.new_tensor(direction).view(tensor.shape)).sum()

        recurrent = any(isinstance(module, nn.RNNBase) for module in self._modules.values())
        with ExitStack() as stack:
            stack.enter_context(turn(self._like.device))
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            if recurrent:
                stack.enter_context(without_cudnn())
            ((name, x),) = self._tensors(inputs).items()
            total = self._taken(inputs, {name: x.requires_grad_().clone()}, {site: product})[site]
            found = torch.autograd.grad(total, x, allow_unused=True)[0] if total.grad_fn else None
        if found is None:
            raise InputError(
                "net gives no gradient for its input. Take torch.no_grad and detach out of its "
                "forward, or choose a detector that does not move the input."
            )
        return found.float().cpu().numpy()

    @property
    def _like(self) -> Tensor:
        """A tensor with the network's device and type."""
        own = (t for t in chain(self.net.parameters(), self.net.buffers()) if t.is_floating_point())
        like = next(own, torch.empty(0))
        # accelerate moves the inputs of a network whose weights it has offloaded.
        return torch.empty(0, dtype=like.dtype) if like.is_meta else like

    def _tensors(self, inputs: Inputs) -> dict[str, Tensor]:
        """Copy the inputs, since a network may write to them."""
        like = self._like

        def tensor(values: Array) -> Tensor:
            x = torch.from_numpy(np.array(values, values.dtype.newbyteorder("=")))
            return x.to(like.device, like.dtype if x.is_floating_point() else None)

        return {name: tensor(values) for name, values in inputs.items()}

    def _calls(self, inputs: Inputs) -> tuple[list[tuple[str, tuple[int, ...]]], Tensor]:
        """Return the name and the output shape of each call, and the network's output."""
        calls = []

        def note(name: str, _: nn.Module, __: Any, output: Any) -> None:
            tensor = _first(output)
            calls.append((name, () if tensor is None or tensor.is_nested else tuple(tensor.shape)))

        with torch.no_grad(), self._lent() as hooks:
            for name, module in self._modules.items():
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
            return calls, self._forward(inputs, self._tensors(inputs))

    def _taken(
        self, inputs: Inputs, tensors: dict[str, Tensor], takes: Mapping[Site, Take]
    ) -> dict[Site, Any]:
        found: dict[Site, Any] = {}
        thread, calls = threading.get_ident(), Counter[Site]()

        def hook(site: Site, _: nn.Module, *passed: Any) -> None:
            if threading.get_ident() == thread:
                if calls[site] == int(site.layer.partition("#")[2] or 0):
                    found[site] = takes[site](_first(passed if site.input else passed[-1]))
                calls[site] += 1

        with self._lent() as hooks:
            for site in takes.keys() - {OUTPUT}:
                if (module := self._modules.get(site.layer.partition("#")[0])) is not None:
                    register: Callable[..., Any] = module.register_forward_hook
                    register = module.register_forward_pre_hook if site.input else register
                    hooks.enter_context(register(partial(hook, site), with_kwargs=site.input))
            output = self._forward(inputs, tensors)
        found |= {OUTPUT: takes[OUTPUT](output)} if OUTPUT in takes else {}
        if missing := [site.layer for site in takes if site not in found]:
            raise InputError(f"net did not run the layer {missing[0]!r}. Pass the same network.")
        return found

    def _forward(self, inputs: Inputs, tensors: dict[str, Tensor]) -> Tensor:
        with blaming_net(inputs):
            output = self._call(tensors)
        named = output.get("logits") if isinstance(output, Mapping) else None
        tensor = _first(getattr(output, "logits", output) if named is None else named)
        if tensor is None:
            raise InputError(f"net must return a tensor, but returned a {type(output).__name__}.")
        return tensor

    def _call(self, tensors: dict[str, Tensor]) -> Any:
        positional, keywords = arguments(tensors)
        return self.net(*positional, **keywords)

    @contextmanager
    def _lent(self) -> Iterator[ExitStack]:
        """Borrow the network in evaluation mode. `train` is not called, as users override it."""
        with turn(self._like.device), keeping_modes(self.net), ExitStack() as hooks:
            # A compiled part would be compiled again for each hook, or skip it.
            if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
                hooks.enter_context(torch.compiler.set_stance("force_eager"))
            for module in self.net.modules():
                module.training = False
            yield hooks


@contextmanager
def _loaded(layer: Any) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Lend a layer's weight and bias, even if accelerate has offloaded them."""
    offloaded = layer.weight.is_meta and "accelerate" in sys.modules
    with sys.modules["accelerate"].utils.align_module_device(layer) if offloaded else nullcontext():
        yield layer.weight, layer.bias


def _check_independence(three: Tensor, last_two: Tensor) -> None:
    if three.shape != (3, *last_two.shape[1:]) or len(last_two) != 2 or not three.numel():
        return
    tolerance = 0.05 if three.element_size() < 4 else 0.01
    if (three[1:].float() - last_two.float()).abs().max() > tolerance * three.float().abs().max():
        warn(
            "net's output for an example is random, or depends on the rest of its batch. So do the "
            "scores, and the false-alarm rate may not hold. Look for a layer that lacks "
            "batch_first=True, a batch norm with no running statistics, or dropout that stays on."
        )


def _first(output: Any) -> Tensor | None:
    return output if isinstance(output, Tensor) else next(iter(tensors_in(output)), None)


def _channel_axis(module: nn.Module) -> Literal["first", "last"] | None:
    first = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
    last = (nn.Linear, nn.Embedding, nn.MultiheadAttention, nn.RNNBase)
    return "first" if isinstance(module, first) else "last" if isinstance(module, last) else None


def _channels(shape: tuple[int, ...], axis: str, width: int) -> Literal["first", "last"]:
    """Follow the latest layer with weights, unless its channels have moved to the other end."""
    fits = {"first": shape[:1] == (width,), "last": shape[-1:] == (width,)}
    if fits["first"] == fits["last"]:
        return "first" if axis == "first" else "last"
    return "first" if fits["first"] else "last"
