"""Choose a device, and borrow its random generator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from errorbar._errors import InputError, option


def choose_device(name: str) -> torch.device:
    """Return the named device once it is known to work. "auto" is a CUDA GPU, or else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        probe = torch.ones(1, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0][:100].rstrip(". ")
        raise InputError(
            f"The device {name!r} cannot be used ({reason}). Try {option('device', 'auto')}."
        ) from None
    return probe.device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators that layers draw from, and give the caller's state back afterwards."""
    accelerator = None if device.type == "cpu" else torch.get_device_module(device)
    before = torch.get_rng_state()
    before_on_device = accelerator.get_rng_state(device) if accelerator else None
    try:
        torch.default_generator.manual_seed(seed)
        if accelerator:
            accelerator.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
    finally:
        torch.set_rng_state(before)
        if accelerator:
            accelerator.set_rng_state(before_on_device, device)
