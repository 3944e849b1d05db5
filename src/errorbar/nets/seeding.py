"""Borrow the random generators that layers draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def random_state(device: torch.device) -> list[Tensor]:
    """Return the state of the CPU's generator, and then that of the device if it is another."""
    on_device = (
        [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    )
    return [torch.get_rng_state(), *on_device]


def has_drawn(before: list[Tensor], device: torch.device) -> bool:
    """Whether a random number was drawn since `random_state` gave `before`."""
    return not all(map(torch.equal, before, random_state(device)))


def other_generators() -> object:
    """Return a value that changes when Python's or NumPy's global generator is used."""
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(keys).tobytes(), position


def reseed(seed: int, device: torch.device) -> None:
    """Seed the generators. Use it only inside `seeded`, which gives them back."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators, and give the caller's state back afterwards."""
    on_cpu, *on_device = random_state(device)
    try:
        reseed(seed, device)
        yield
    finally:
        torch.set_rng_state(on_cpu)
        if on_device:
            torch.get_device_module(device).set_rng_state(on_device[0], device)


@contextmanager
def seeded_alike(seed: int, device: torch.device) -> Iterator[None]:
    """As `seeded`, but normal and uniform draws are the CPU's on every device."""
    with seeded(seed, device), nullcontext() if device.type == "cpu" else _DrawnOnCpu():
        yield


class _DrawnOnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, like = kwargs or {}, func in (torch.rand_like, torch.randn_like)
        if not (like or func in (torch.rand, torch.randn)):
            return func(*args, **kwargs)
        device = kwargs.get("device") or (args[0].device if like else "cpu")
        return func(*args, **kwargs | {"device": "cpu"}).to(device)


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """For the user's own functions, seed Python's and NumPy's global generators too."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        with seeded(seed, torch.device("cpu")):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def substream(seed: int, index: int) -> int:
    """Return a seed that shares nothing with those of other seeds and indices."""
    # The CPU's generator reads only the low 32 bits, so those must differ.
    return hash((seed, index)) % 2**63
