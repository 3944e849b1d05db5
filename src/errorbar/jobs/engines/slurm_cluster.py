"""Submit Slurm's jobs through submitit, and ask squeue what has become of them."""

import math
import os
import re
import subprocess
import time
from pathlib import Path
from typing import Any, final

from errorbar._errors import InputError, import_extra, warn
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.engines.options import SlurmOptions
from errorbar.jobs.engines.slurm_batch import Batch

SECONDS_OF_PATIENCE = 60.0
_SECONDS_BETWEEN_QUESTIONS = 30.0
_SECONDS_TO_EXIT = 10.0
_FAILURES = ("BOOT_FAIL", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT")
_FINAL_STATES = ("COMPLETED", "CANCELLED", "PREEMPTED", "no longer listed", *_FAILURES)


class RefusalError(InputError):
    """sbatch did not take the jobs."""


def import_submitit() -> Any:
    return import_extra("submitit", extra="slurm", purpose="Running on Slurm")


@final
class Cluster:
    """Slurm, or with `cluster: local` submitit's processes on this machine."""

    def __init__(self, folder: Path, resources: Resources, options: SlurmOptions) -> None:
        self._local, self._flags = options.cluster == "local", options.additional_parameters or {}
        by_flag = re.search("gpus|gres|tres", " ".join([*self._flags, *options.srun_args]))
        self.gives_gpus = bool(resources.gpus or options.gres or by_flag)
        submitit = import_submitit()
        kind = submitit.LocalExecutor if self._local else submitit.SlurmExecutor
        self._executor = kind(folder, python=options.python)
        self._executor.update_parameters(**_parameters(resources, options))
        self._submitted = self._next_question = self._last_running = time.monotonic()
        self._reasons: set[str] = set()

    def submit(self, batches: list[Batch]) -> list[Any]:
        self._submitted = time.monotonic()
        try:
            return self._executor.map_array(Batch.run, batches)
        except import_submitit().core.utils.FailedJobError as error:
            raise RefusalError(
                f"Slurm refused the jobs: {' '.join(str(error).split())} "
                "Check the partition, account and resources, or ask for fewer workers."
            ) from error

    def ended(self, jobs: list[Any]) -> dict[str, str]:
        """Return the state of each job that is over, by its id."""
        if self._local:
            return {job.job_id: job.state for job in jobs if job.done()}
        states = self._states(jobs)
        ended = {name: state for name, (state, _) in states.items() if state in _FINAL_STATES}
        # One that Slurm would requeue must not come back to tasks that are dealt again.
        self.cancel([job for job in jobs if ended.get(job.job_id) in ("PREEMPTED", "NODE_FAIL")])
        return ended

    def cancel(self, jobs: list[Any]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        for job in jobs:
            # A local job ends by itself once its journal is gone, and prints no traceback then.
            while self._local and not job.done() and time.monotonic() < deadline:
                time.sleep(0.05)
            job.cancel(check=False)

    def _states(self, jobs: list[Any]) -> dict[str, tuple[str, str]]:
        """Return each job's state and the reason for it, or nothing if it is too soon to ask.

        submitit asks sacct, which needs accounting, and takes a suspended job for a finished one.
        """
        now, ending = time.monotonic(), any(job.paths.result_pickle.exists() for job in jobs)
        if now < self._next_question and not ending:
            return {}
        self._next_question = now + min((now - self._submitted) / 2, _SECONDS_BETWEEN_QUESTIONS)
        command = ["squeue", "--me", "--all", "--array", "--states=all", "--format=%i|%T|%r"]
        if "clusters" in self._flags:
            command.append(f"--clusters={self._flags['clusters']}")
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        answer = subprocess.run(command, env=unfiltered, stdout=subprocess.PIPE, text=True)
        if answer.returncode:  # It has said why, and a controller is often busy for a while.
            return {}
        listed = {row[0]: row[1:] for row in re.findall(r"(\S+?)\|(\w+)\|(.*)", answer.stdout)}
        states = {job.job_id: listed.get(job.job_id, ("no longer listed", "")) for job in jobs}
        if any(state in ("RUNNING", *_FINAL_STATES) for state, _ in states.values()):
            self._last_running = now
        elif now - self._last_running >= SECONDS_OF_PATIENCE:
            name, (state, reason) = next(iter(states.items()))
            if reason not in self._reasons:
                self._reasons.add(reason)
                warn(f"The run waits for Slurm: job {name} is {state} ({reason}). See `squeue`.")
        return states


def _parameters(resources: Resources, options: SlurmOptions) -> dict[str, Any]:
    # With no delay, Slurm sends no warning of the time limit, at which submitit would give up.
    common = {"stderr_to_stdout": True, "signal_delay_s": 0, "setup": list(options.setup)}
    if options.cluster == "local":
        return common | {"timeout_min": resources.minutes, "gpus_per_node": int(resources.gpus)}
    flags = dict(options.additional_parameters or {})
    if flags.get("requeue") in (False, "no"):
        flags |= {"requeue": False, "no_requeue": True}
    asked = options.model_dump(mode="json", exclude={"cluster", "python"}) | {
        "additional_parameters": {name: one for name, one in flags.items() if one is not False},
        # Some releases of srun do not take this from sbatch.
        "srun_args": [f"--cpus-per-task={resources.cpus}", *options.srun_args],
        "cpus_per_task": resources.cpus,
        "gpus_per_node": 0 if options.gres else int(resources.gpus),
        "mem": resources.memory and f"{math.ceil(resources.memory * 1024)}M",
        "time": resources.minutes,
        "ntasks_per_node": 1,
        "array_parallelism": 10**6,  # We never submit more than may run.
    }
    return common | {name: value for name, value in asked.items() if value or name == "use_srun"}
