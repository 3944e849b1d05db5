"""Find a network's dropout by running it, and give all examples the same masks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, final

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from errorbar.nets.network import Network, tensors_of
from errorbar.nets.seeding import has_drawn, random_state, seeded, substream
from errorbar.nets.stack import NUMBERS_AT_ONCE, Stack
from errorbar.nets.surgery.tracing import batch_axis, hooked, rows_of

# For each kind of dropout, along how many of an input's axes its mask varies, from the first on.
_MASKING: dict[Any, Callable[[int], int]] = {
    functional.dropout: lambda axes: axes,
    functional.dropout1d: lambda axes: axes - 1,
    functional.dropout2d: lambda axes: 2,
    functional.dropout3d: lambda axes: axes - 3,
    functional.alpha_dropout: lambda axes: axes,
    functional.feature_alpha_dropout: lambda axes: 2,
}
_PRIME = 2**31 - 69  # Cubing shuffles the numbers below it.
_SELU_FLOOR = -1.7580993408473766
# These draw their masks inside one kernel, so each example gets its own.
_FUSED = ("dropout", "attention", "lstm", "gru", "rnn")
# These have a fast path for evaluation that skips the dropout of the modules inside them.
_SHORTCUTTING = (nn.TransformerEncoder, nn.TransformerEncoderLayer)


@final
class _Site(NamedTuple):
    module: str
    function: Any
    rate: float
    shape: torch.Size


@final
class _Mask(NamedTuple):
    """Each draw maps x to gain * x + offset. Draws are on the first axis, like examples."""

    axis: int
    gain: Tensor
    offset: Tensor | None


@final
class _MaskOfAnySize(NamedTuple):
    """Whether a place is kept depends on its index alone, so not on a batch's padding."""

    axis: int
    site: _Site
    seed: int

    def of(self, draws: range, x: Tensor) -> _Mask:
        """`x` is one example."""
        shape = [*x.shape[: self.axis], draws.stop, *x.shape[self.axis :]]
        free, codes = _MASKING[self.site.function](len(shape)), torch.tensor(0, device=x.device)
        for axis, size in enumerate(shape):
            generator = torch.Generator().manual_seed(substream(self.seed, axis))
            own = torch.randint(_PRIME, (size if axis < free else 1,), generator=generator)
            own = own[draws.start :] if axis == self.axis and axis < free else own
            codes = (codes[..., None] + own.to(x.device)) % _PRIME
            codes = codes * codes % _PRIME * codes % _PRIME
        kept = (codes >= self.site.rate * _PRIME).float().movedim(self.axis, 0)
        return _Mask(self.axis, *_gain_and_offset(self.site, kept.expand(len(draws), *x.shape)))


_Masks = list[_Mask | _MaskOfAnySize | None]


@final
class _Intercept(TorchFunctionMode):
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(func, args, kwargs or {})


def dropout_modules(network: Network) -> list[str]:
    """Name the modules that drop something out in training mode, frozen or not."""
    everything = replace(network, frozen=frozenset())
    return list(dict.fromkeys(site.module for site in _sites(everything, 3, training=True)))


def waking(stack: Stack, modules: list[str]) -> Stack:
    """Return the stack with these modules' dropout on, and everything else in evaluation mode."""
    around = [
        name
        for name, module in stack.network.template.named_modules()
        if isinstance(module, _SHORTCUTTING)
    ]
    network = replace(stack.network, awake=frozenset([*modules, *around]))
    return Stack(network, stack.weights)


@final
class Masked:
    """Runs a stack of one network, whose dropout is on, with a fixed set of masks for each draw.

    A draw is therefore one function of the input, whatever the batch.
    """

    def __init__(self, stack: Stack, number: int, seed: int) -> None:
        self._stack, self._number, self._seed = stack, number, seed
        self._masks: dict[Network, _Masks] = {}

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        """Return `(draw, example, output)`. The layers before the first dropout run once."""
        rest, x = self._stack.after_start(x)
        if rest.network not in self._masks:
            self._masks[rest.network] = _draw_masks(rest.network, self._number, self._seed)
        return _run(rest, x, self._masks[rest.network], self._number, self._seed)

    @torch.no_grad()
    def each(self, x: Tensor) -> Iterator[Tensor]:
        """Yield the draws singly. Their masks are as large as an image, so none is kept."""
        rest, x = self._stack.after_start(x)
        for draw in range(self._number):
            seed = substream(self._seed, draw)
            yield _run(rest, x, _draw_masks(rest.network, 1, seed), 1, seed)


def _run(stack: Stack, x: Tensor, masks: _Masks, number: int, seed: int) -> Tensor:
    network, weights, parts = stack.network, stack.member(0), []
    with seeded(seed, network.example.device):
        for (part,) in stack.batches(x):
            step, results = max(NUMBERS_AT_ONCE // (max(len(part), 1) * network.width), 1), []
            network.set_mode(False)
            for first in range(0, number, step):
                draws = range(number)[first : first + step]
                with _applying(masks, draws, len(part)):
                    out = network.run(weights, torch.cat([part] * len(draws)))
                results.append(out.unflatten(0, (len(draws), len(part))))
            parts.append(torch.cat(results))
    return torch.cat(parts, dim=1)


def _draw_masks(network: Network, number: int, seed: int) -> _Masks:
    if "masked" not in network.memo:
        found = ([s for s in _sites(network, n) if s.function in _MASKING] for n in (2, 3))
        network.memo["masked"] = list(zip(*found, strict=False))
    masks: _Masks = []
    for index, (site, other) in enumerate(network.memo["masked"]):
        if (axis := batch_axis(site.shape, other.shape)) is None:
            masks.append(None)
            continue
        if network.packing is not None:
            masks.append(_MaskOfAnySize(axis, site, substream(seed, index)))
            continue
        shape = (*site.shape[:axis], number, *site.shape[axis + 1 :])
        with seeded(seed + index, torch.device("cpu")):
            kept = _kept(site, shape).movedim(axis, 0).to(network.example.device)
        masks.append(_Mask(axis, *_gain_and_offset(site, kept)))
    return masks


def _kept(site: _Site, shape: tuple[int, ...]) -> Tensor:
    """Draw from uniforms, as torch's Bernoulli draws differ between its versions and builds."""
    free = _MASKING[site.function](len(shape))
    uniform = torch.rand(*shape[:free], *[1] * (len(shape) - free))
    return (uniform >= site.rate).float().expand(shape)


def _gain_and_offset(site: _Site, kept: Tensor) -> tuple[Tensor, Tensor | None]:
    rate = site.rate
    if site.function not in (functional.alpha_dropout, functional.feature_alpha_dropout):
        return kept / (1 - rate), None
    # Dropped values go to SELU's floor, and all are then given their old mean and variance.
    stretch = ((1 - rate) * (1 + rate * _SELU_FLOOR**2)) ** -0.5
    return stretch * kept, stretch * _SELU_FLOOR * (1 - kept - rate)


@contextmanager
def _applying(masks: _Masks, draws: range, examples: int) -> Iterator[None]:
    waiting = iter(masks)

    def handle(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        mask = next(waiting, None) if _masks(function, keywords) else None
        x = None if mask is None else arguments[0].movedim(mask.axis, 0)
        at = slice(draws.start, draws.stop), None
        if isinstance(mask, _MaskOfAnySize):
            mask, at = mask.of(draws, arguments[0].select(mask.axis, 0)), (slice(None), None)
        if mask is None or x is None or x.shape != (len(draws) * examples, *mask.gain.shape[1:]):
            return function(*arguments, **keywords)
        x = x.unflatten(0, (len(draws), examples)) * mask.gain[at]
        x = (x if mask.offset is None else x + mask.offset[at]).flatten(0, 1).movedim(0, mask.axis)
        return arguments[0].copy_(x) if keywords["inplace"] else x.contiguous()

    with _Intercept(handle):
        yield


def _masks(function: Any, keywords: dict[str, Any]) -> bool:
    return function in _MASKING and keywords["training"] and 0 < keywords["p"] < 1


@torch.no_grad()
def _sites(network: Network, rows: int, *, training: bool = False) -> list[_Site]:
    x, sites = rows_of(network.example, rows), []
    running: list[str] = []

    def handle(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if not any(word in getattr(function, "__name__", "") for word in _FUSED):
            return function(*arguments, **keywords)
        before, result = random_state(x.device), function(*arguments, **keywords)
        if has_drawn(before, x.device):
            shape = arguments[0].shape if function in _MASKING else torch.Size()
            sites.append(_Site(running[-1], function, keywords.get("p", 0.0), shape))
        return result

    modules = dict(network.template.named_modules())
    handles = [
        module.register_forward_pre_hook(lambda *_, name=name: running.append(name))
        for name, module in modules.items()
    ]
    weights = tensors_of(network.template)
    weights |= {name: buffer.clone() for name, buffer in network.template.named_buffers()}
    network.set_mode(training)
    try:
        leaving = hooked(modules.items(), lambda *_: running.__delitem__(-1))
        with seeded(0, x.device), leaving, _Intercept(handle):
            network.run(weights, x)
    finally:
        for handle_ in handles:
            handle_.remove()
    return sites
