"""Set torch's global switches while a network runs, and give the caller's back afterwards."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch.backends import cuda, cudnn

from errorbar.nets.seeding import seeded

# A run puts weights or hooks into a network that threads may share, and borrows torch's generators.
_TURN = threading.Condition()
_ONE_FIT = threading.RLock()
_threads: list[int] = []  # Those that have the turn or wait for it.


@contextmanager
def turn(device: torch.device) -> Iterator[None]:
    """Wait until no other thread runs a network, and let float32 mean float32."""
    with ExitStack() as stack:
        _threads.append(thread := threading.get_ident())
        stack.callback(_threads.remove, thread)
        stack.enter_context(_TURN)
        stack.callback(_TURN.notify)
        stack.enter_context(tf32(device, convolutions=False))
        yield


@contextmanager
def running(device: torch.device) -> Iterator[None]:
    """Take the turn, and compute with no gradients or autocast, whatever the caller's modes are."""
    with turn(device), torch.inference_mode(False), torch.no_grad(), ExitStack() as stack:
        for kind in {"cpu", device.type}:
            # Torch clears its cache of cast weights only when the outermost autocast ends, so an
            # inner one, such as Lightning's, would go on with those of the first step.
            stack.enter_context(torch.autocast(kind, enabled=False, cache_enabled=False))
        yield


@contextmanager
def fitting(seed: int, device: torch.device) -> Iterator[None]:
    """Let the seed alone decide, whatever the caller's modes, generators and threads are."""
    with _ONE_FIT, running(device), deterministic(device), seeded(seed, device):
        yield


def give_way() -> None:
    """Let other threads predict, between two steps of a fit."""
    if {*_threads} > {threading.get_ident()}:
        _TURN.wait(0.1)


@contextmanager
def tf32(device: torch.device, *, convolutions: bool) -> Iterator[None]:
    """Choose whether cuDNN may round float32 to TF32's three digits. Matrix products never do.

    By default it does, and a deep network's outputs then differ from a CPU's by up to 1%.
    """
    with ExitStack() as stack:
        if device.type == "cuda":
            # Torch has an old and a new set of switches. The old cannot be read once the new were
            # used, and networks still read them, so the new are set only where that is left to do.
            with suppress(RuntimeError):
                _set(stack, cudnn, "allow_tf32", convolutions)
            with suppress(RuntimeError):
                products = torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
                _switch(stack, *products, "highest")
            for name, allowed in ("conv", convolutions), ("rnn", convolutions), ("matmul", False):
                owner = getattr(cuda if name == "matmul" else cudnn, name, None)
                if (getattr(owner, "fp32_precision", None) == "tf32") > allowed:
                    _set(stack, owner, "fp32_precision", "ieee")
        yield


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """Choose the CUDA kernels that add in a fixed order. Torch warns of any that has none."""
    with ExitStack() as stack:
        if device.type == "cuda":
            _set(stack, cudnn, "benchmark", False)
            _set(stack, cudnn, "deterministic", True)
            if not torch.get_deterministic_debug_mode():
                # `use_deterministic_algorithms` would import the compiler, which takes seconds.
                mode = torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
                _switch(stack, *mode, 1)
                _set(stack, torch.utils.deterministic, "fill_uninitialized_memory", False)
        yield


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN cannot differentiate a recurrent layer that is in evaluation mode."""
    with ExitStack() as stack:
        _set(stack, cudnn, "enabled", False)
        yield


def _set(stack: ExitStack, owner: object, name: str, value: object) -> None:
    _switch(stack, partial(getattr, owner, name), partial(setattr, owner, name), value)


def _switch(stack: ExitStack, read: Callable[[], Any], write: Any, value: object) -> None:
    if (before := read()) != value:
        write(value)
        stack.callback(write, before)
