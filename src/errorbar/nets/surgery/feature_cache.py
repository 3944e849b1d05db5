"""Let a frozen backbone see each image or text once in a fit, however many stages that has."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from errorbar.data.packing import USED
from errorbar.nets.network import Network, Weights
from errorbar.nets.surgery.frozen_prefix import Cut

_MOST_NUMBERS, _FEWEST_WEIGHTS = 2**27, 10**6
_known: ContextVar[dict[tuple[bytes, bytes], Tensor] | None] = ContextVar("known", default=None)


@contextmanager
def recalling() -> Iterator[None]:
    token = _known.set({} if (outer := _known.get()) is None else outer)
    try:
        yield
    finally:
        _known.reset(token)


def is_recalled(network: Network) -> bool:
    """Whether it takes packed rows, and is so large that even one member gains by the cache."""
    packed = _known.get() is not None and network.packing is not None and network.example.is_cpu
    return packed and sum(p.numel() for p in network.template.parameters()) > _FEWEST_WEIGHTS


def features_of(cut: Cut, weights: Weights) -> Callable[[Tensor], Tensor]:
    """Return `cut.features`, which within `recalling` knows an example again by its bytes."""
    known, start, image = _known.get(), cut.start, cut.whole.example[0]
    # An accelerator computes features about as fast as it could send the image to be hashed.
    shrinks = image.ndim > 2 and image.is_cpu and cut.rest.example[0].numel() <= image.numel()
    if known is None or start is None or not (shrinks or is_recalled(cut.whole)):
        return lambda x: cut.features(weights, x)
    own = _digest(repr(start.template), *(weights[name] for name in start.places.values()))

    def features(x: Tensor) -> Tensor:
        keys = [(own, _digest("", row if shrinks else row[: int(row[USED])])) for row in x]
        found = {key: known[key] for key in keys if key in known}
        if new := [index for index, key in enumerate(keys) if key not in known]:
            found.update(zip((keys[i] for i in new), cut.features(weights, x[new]), strict=True))
            known.update(found if len(known) * cut.size(x) < _MOST_NUMBERS else {})
        return torch.stack([found[key] for key in keys])

    return features


def _digest(text: str, *tensors: Tensor) -> bytes:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(tensor.detach().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.digest()
