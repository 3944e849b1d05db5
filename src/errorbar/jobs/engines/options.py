"""The settings of each cluster engine. They load neither Ray nor submitit."""

from typing import Any, Literal, final

from pydantic import model_validator

from errorbar._errors import InputError
from errorbar._settings import Settings

_SET_ELSEWHERE = {
    "time": "minutes in the resources",
    "timeout_min": "minutes in the resources",
    "cpus_per_task": "cpus in the resources",
    "gpus_per_node": "gpus in the resources",
    "gpus_per_task": "gpus in the resources",
    "mem": "memory in the resources",
    "mem_gb": "memory in the resources",
    "array_parallelism": "the number of workers",
}


@final
class RayOptions(Settings):
    """Which Ray to use, unless this process is already connected to one.

    Args:
        address: A cluster, as "host:6379" or "auto". The default is RAY_ADDRESS. With neither,
            the jobs run in the local pool.
    """

    address: str | None = None


@final
class SlurmOptions(Settings):
    """What to ask of Slurm besides the resources, by submitit's names. Most are sbatch's flags.

    Args:
        cluster: "local" runs the jobs on this machine, to try a study without Slurm.
        gres: Replaces the request for GPUs, as in "gpu:a100:1".
        setup: Shell commands to run before each Slurm job, such as "module load cuda".
        python: The command that starts Python on a node, if not this interpreter.
        additional_parameters: Any other flags of sbatch.
    """

    cluster: Literal["slurm", "local"] = "slurm"
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gres: str | None = None
    exclude: str | None = None
    nodelist: str | None = None
    exclusive: bool | str | None = None
    mem_per_cpu: str | None = None
    mem_per_gpu: str | None = None
    dependency: str | None = None
    job_name: str = "errorbar"
    comment: str | None = None
    wckey: str | None = None
    mail_type: str | None = None
    mail_user: str | None = None
    setup: tuple[str, ...] = ()
    teardown: tuple[str, ...] = ()
    python: str | None = None
    use_srun: bool = True
    srun_args: tuple[str, ...] = ()
    additional_parameters: dict[str, bool | int | str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_set_elsewhere(cls, values: Any) -> Any:
        for name, home in _SET_ELSEWHERE.items():
            if isinstance(values, dict) and name in values:
                raise InputError(f"Slurm's {name} follows from {home}. Set that instead.")
        return values
