"""Choose a device, and know its limits."""

import os
import re
import textwrap
from collections.abc import Sequence

import torch

from errorbar._errors import InputError, option

MOST_SMALL_WEIGHTS = 2**17


def is_small(shape: Sequence[int], weights: int) -> bool:
    """Whether a network for inputs of this shape runs in less time than a GPU takes to start."""
    return len(shape) == 1 and weights <= MOST_SMALL_WEIGHTS


def choose_device(name: str, *, small: bool = False) -> torch.device:
    """Return the named device once it is known to work.

    "auto" is a CUDA GPU, unless there is none or the work is `small`.
    """
    if name == "auto":
        name = "cuda" if not small and torch.cuda.is_available() else "cpu"
    try:
        probe = torch.ones(1, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = textwrap.shorten(re.split(r"\.\s|\n", str(error))[0], 100).rstrip(".")
        raise InputError(
            f"The device {name!r} cannot be used ({reason}). Try {option('device', 'auto')}."
        ) from None
    return probe.device


def require_memory(numbers: float, device: torch.device, what: str, instead: str) -> None:
    """Refuse at once a request for more float32 numbers than half of the device's memory holds."""
    needed, total = 4 * numbers, memory(device)
    if needed > total / 2:
        raise InputError(
            f"{what} needs {_size(needed)}, but this device has {_size(total)} in all. {instead}"
        )


def memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, OSError, ValueError):  # Windows does not say.
        return 2**35


def _size(size: float) -> str:
    return f"{size / 1e12:,.0f} TB" if size >= 1e13 else f"{size / 1e9:,.0f} GB"
