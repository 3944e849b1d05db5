"""How many workers this machine has room for, and which GPUs each gets."""

import os
from contextlib import suppress
from pathlib import Path

from errorbar._errors import InputError, count
from errorbar.jobs.engines.base import Resources

GIGABYTE = 2**30
_USUAL_MEMORY = 1.0  # In gigabytes: torch, a table and a small network.


def room(resources: Resources) -> int:
    """Return the number of workers that the cores and memory allow, and at least one."""
    from joblib import cpu_count  # It knows of affinity and of a container's quota.

    by_memory = _free_memory() / GIGABYTE / (resources.memory or _USUAL_MEMORY)
    return max(1, min(cpu_count() // resources.cpus, int(by_memory)))


def workers_on_gpus(gpus: int, each: float) -> int:
    """A fraction cannot span two GPUs."""
    return gpus * int(1 / each + 1e-9) if each < 1 else gpus // int(each)


def gpu_shares(each: float) -> list[str]:
    """Return CUDA_VISIBLE_DEVICES for as many workers as can have `each` GPUs."""
    import torch

    found = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.replace(" ", "").split(",") if visible else [str(i) for i in range(found)]
    names = names[:found]
    if len(names) < each:
        limit = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        raise InputError(
            f"Each worker is to have gpus={each:g}, but torch finds {count(found, 'GPU')} "
            f"on this machine{limit}. Lower gpus in the resources, or run on a cluster."
        )
    if each < 1:
        return names * workers_on_gpus(1, each)  # Each GPU gets one worker before any gets two.
    size = int(each)
    return [",".join(names[i : i + size]) for i in range(0, len(names) - size + 1, size)]


def _free_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        kilobytes = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
        limits.append(1024 * int(kilobytes))
    for container in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # It reads "max" if there is no limit.
            limits.append(int(Path("/sys/fs/cgroup", container).read_text()))
    return min(limits)
