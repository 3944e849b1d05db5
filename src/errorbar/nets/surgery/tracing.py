"""Find layers by running the network, since the order of registration says nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, final

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)

Hook = Callable[[str, nn.Module, tuple[Any, ...], Any], Any]


@final
class Call(NamedTuple):
    """One use of a module.

    Attributes:
        input: Its first argument.
        output: A copy, which later steps in place have not touched.
    """

    name: str
    module: nn.Module
    input: Any
    output: Any


@contextmanager
def hooked(modules: Iterable[tuple[str, nn.Module]], hook: Hook) -> Iterator[None]:
    """Call `hook(name, module, arguments, output)` after each use of the modules."""
    with ExitStack() as hooks:
        for name, module in modules:
            hooks.callback(module.register_forward_hook(partial(hook, name)).remove)
        yield


@contextmanager
def keeping_modes(net: nn.Module) -> Iterator[None]:
    """Let a trial pass happen at any time, even after the modes were set for a real one."""
    modes = {module: module.training for module in net.modules()}
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@torch.no_grad()
def trace(net: nn.Module, x: Tensor) -> list[Call]:
    """Return the calls of one pass in evaluation mode, in the order in which they end."""
    calls = []

    def record(name: str, module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        first = arguments[0] if arguments else None
        calls.append(Call(name, module, first, copied(output)))

    with keeping_modes(net), hooked(net.named_modules(), record):
        net.eval()(x.clone())
    return calls


def copied(output: Any) -> Any:
    return tree_map_only(Tensor, torch.clone, output)


def tensors_in(output: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


def rows_of(example: Tensor, number: int) -> Tensor:
    """Return a batch of this many rows, repeating those of `example` as needed."""
    return example[torch.arange(number) % len(example)]


def batch_axis(of_two: torch.Size, of_three: torch.Size) -> int | None:
    """Return the axis that counts examples, given a tensor's shape in batches of two and three."""
    if len(of_two) != len(of_three):
        return None
    grown = [
        (axis, a, b) for axis, (a, b) in enumerate(zip(of_two, of_three, strict=True)) if a != b
    ]
    return grown[0][0] if len(grown) == 1 and grown[0][1:] == (2, 3) else None


def weighted_calls(net: nn.Module, x: Tensor) -> list[Call]:
    """Return the calls of linear and convolutional layers."""
    kinds = (nn.Linear, *CONVOLUTIONS, *TRANSPOSED)
    return [call for call in trace(net, x) if isinstance(call.module, kinds)]


def feeding_output(net: nn.Module, x: Tensor, layers: Iterable[str]) -> list[str]:
    """Return the `layers` whose results reach the output through no other, in their order of use.

    If gradients cannot tell, because they are frozen or it has none, these are all that ran.
    """
    steps, used = dict[Any, str](), dict[str, None]()

    def record(name: str, _: nn.Module, __: Any, output: Any) -> None:
        used[name] = used.pop(name, None)
        # A view that is later changed in place leaves the graph, but what it shows stays.
        ends = [end for t in tensors_in(output) for end in (t, t._base) if end is not None]
        steps.update({end.grad_fn: name for end in ends if end.grad_fn})

    modules = ((name, net.get_submodule(name)) for name in layers)
    with keeping_modes(net), torch.enable_grad(), hooked(modules, record):
        waiting, seen = [t.grad_fn for t in tensors_in(net.eval()(x.clone()))], set()
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [] if step in steps else [before for before, _ in step.next_functions]
    found = {steps[step] for step in seen & steps.keys()}
    return [name for name in used if name in found or not found]


def output_layer(net: nn.Module, x: Tensor) -> Call | None:
    """Return the call of the linear layer whose output is the network's, if there is one."""
    calls = trace(net, x)
    names = feeding_output(net, x, {c.name for c in calls if isinstance(c.module, nn.Linear)})
    linear = [call for call in calls if call.name in names[-1:]]
    if len(linear) != 1:
        return None
    last, whole = linear[-1], calls[-1].output
    same = last.output.ndim == 2 and torch.equal(last.output.flatten(), whole.flatten())
    return last if same else None


def gives_pixels(net: nn.Module, x: Tensor) -> bool:
    with torch.no_grad():
        return net.eval()(x.clone()).ndim >= 4


def inner_calls(net: nn.Module, x: Tensor) -> list[Call]:
    """Return the calls of the layers whose inputs are best masked.

    Those are the linear layers but the network's first. For pixel outputs they are the convolutions
    at the two lowest resolutions (Kendall et al., 2017), as masks near either end spoil detail.
    """
    later = weighted_calls(net, x)[1:]
    if x.ndim == 2 or not gives_pixels(net, x):
        return [call for call in later if isinstance(call.module, nn.Linear)]
    later = [call for call in later if isinstance(call.module, nn.Conv2d | nn.Conv3d)]
    later = [call for call in later if call.module.weight.requires_grad]
    sides = sorted({call.input.shape[-1] for call in later})
    deepest = sides[: min(max(len(sides) - 1, 1), 2)]
    return [call for call in later if call.input.shape[-1] in deepest]


def with_module(net: nn.Module, name: str, module: nn.Module) -> nn.Module:
    """Put `module` in the place of the named one, and return the network."""
    if not name:
        return module
    parent, _, child = name.rpartition(".")
    net.get_submodule(parent)._modules[child] = module
    return net
