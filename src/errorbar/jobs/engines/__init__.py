"""Ways to run many tasks: in this process, in a pool, on Ray or on Slurm."""

import os
import shutil
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from errorbar._errors import InputError, option, suggest
from errorbar.jobs.engines.base import Engine, Resources
from errorbar.jobs.engines.options import RayOptions, SlurmOptions
from errorbar.jobs.engines.pool import local_pool
from errorbar.jobs.engines.ray import Ray
from errorbar.jobs.engines.serial import Serial
from errorbar.jobs.engines.slurm import USUAL_WORKERS, Slurm
from errorbar.jobs.engines.slurm_cluster import import_submitit

_ENGINES = ("local", "ray", "slurm")


def choose_engine(
    on: str, workers: int | None, resources: Resources, options: Mapping[str, Any]
) -> Engine:
    """Check a request at once, but start nothing.

    Args:
        on: "local", "ray" or "slurm".
        workers: The most tasks at a time. By default, as many as there is room for.
        options: Those of Ray or Slurm, such as an address or a partition.
    """
    if on not in _ENGINES:
        raise InputError(f"{option('on', on)} names no engine. {suggest(on, _ENGINES)}")
    if workers is not None:
        if isinstance(workers, bool) or not isinstance(workers, Integral) or int(workers) < 1:
            raise InputError(
                f"The number of workers must be a whole number from 1 up, but got {workers!r}. "
                f"Use {option('workers', 2)}, say, or leave it out for as many as fit."
            )
        workers = int(workers)
    if resources.gpus > 1 and resources.gpus % 1:
        raise InputError(
            f"A worker cannot have gpus={resources.gpus:g}. "
            "Ask for a whole number, or for a fraction of one."
        )
    if os.name != "posix":
        if on != "local" or workers not in (None, 1):
            raise InputError(
                "Workers need Linux or macOS. Use WSL, or run in this process with "
                f"{option('on', 'local')} and {option('workers', 1)}."
            )
        workers = 1
    if on == "ray":
        return Ray(workers, resources, RayOptions(**options))
    if on == "slurm":
        return _slurm(workers, resources, SlurmOptions(**options))
    pool = local_pool(workers, resources)  # It refuses GPUs that are not there.
    return Serial(resources.cpus) if workers == 1 else pool


def _slurm(workers: int | None, resources: Resources, options: SlurmOptions) -> Engine:
    if resources.gpus % 1:
        raise InputError(
            f"Slurm gives out whole GPUs, but gpus={resources.gpus:g}. Ask for gpus=1."
        )
    import_submitit()
    if options.cluster == "local":
        return Slurm(local_pool(workers, resources).workers, resources, options, poll_seconds=0.05)
    for command in ("sbatch", "srun", "squeue"):
        if shutil.which(command) is None:
            raise InputError(
                f"{option('on', 'slurm')} needs Slurm's {command}, which is not on the PATH. "
                "Run this on the cluster's login node, or try it on this machine with "
                "`cluster: local` among the Slurm options."
            )
    return Slurm(workers or USUAL_WORKERS, resources, options)
