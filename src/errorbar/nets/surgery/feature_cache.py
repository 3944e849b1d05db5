"""Let a frozen backbone see each image once in a fit, however many stages its method has."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from errorbar.nets.network import Weights
from errorbar.nets.surgery.frozen_prefix import Cut

_MOST_NUMBERS = 2**27
_known: ContextVar[dict[tuple[bytes, bytes], Tensor] | None] = ContextVar("known", default=None)


@contextmanager
def recalling() -> Iterator[None]:
    token = _known.set({})
    try:
        yield
    finally:
        _known.reset(token)


def features_of(cut: Cut, weights: Weights) -> Callable[[Tensor], Tensor | None]:
    """Return `cut.features`, which within `recalling` knows an image again by its bytes."""
    known, start, image = _known.get(), cut.start, cut.whole.example[0]
    size = cut.rest.example[0].numel()
    # An accelerator computes features about as fast as it could send the image to be hashed.
    if known is None or start is None or image.ndim < 3 or not image.is_cpu or size > image.numel():
        return lambda x: cut.features(weights, x)
    own = _digest(repr(start.template), *(weights[name] for name in start.places.values()))

    def features(x: Tensor) -> Tensor | None:
        if len(known) * size > _MOST_NUMBERS:
            return cut.features(weights, x)
        keys = [(own, _digest("", row)) for row in x]
        if new := [index for index, key in enumerate(keys) if key not in known]:
            found = cut.features(weights, x[new])
            assert found is not None
            known.update(zip((keys[index] for index in new), found, strict=True))
        return torch.stack([known[key] for key in keys])

    return features


def _digest(text: str, *tensors: Tensor) -> bytes:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(tensor.detach().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.digest()
