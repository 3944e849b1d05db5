"""Run tasks in Slurm's job arrays, on nodes that share a disk with this machine."""

import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, final

from errorbar._errors import ErrorbarError, warn
from errorbar._files import INTERNAL, replacing
from errorbar.jobs.engines.base import Ended, Resources, SharedData, Task
from errorbar.jobs.engines.options import SlurmOptions
from errorbar.jobs.engines.packed_task import PackedTask, pack_data
from errorbar.jobs.engines.slurm_batch import Batch
from errorbar.jobs.engines.slurm_cluster import Cluster, RefusalError
from errorbar.jobs.store import Folder

USUAL_WORKERS = 100
LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1001.
_LARGEST_BATCH = 1000
_FAILED_STARTS = 3


@final
@dataclass(frozen=True)
class Slurm:
    """Tasks are dealt into batches, one for each of up to `workers` jobs.

    What a job has not started when it ends is dealt again. So ten thousand short tasks need few
    jobs, and a job that dies loses only the task that it had.
    """

    workers: int
    resources: Resources
    options: SlurmOptions
    poll_seconds: float = 2.0

    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        run = _Run(self, shared_data, Folder(folder.path.absolute()))
        try:
            while run.submit(tasks):
                time.sleep(self.poll_seconds)
                yield from run.collect()
        finally:
            run.close()


@final
@dataclass(eq=False)
class _Job:
    handle: Any  # submitit's.
    batch: Batch
    tasks: list[Task]
    reported: int = 0


@final
class _Run:
    def __init__(self, slurm: Slurm, shared_data: Mapping[str, SharedData], folder: Folder) -> None:
        self._slurm, self._shared_data, self._folder = slurm, shared_data, folder
        self._scratch = folder.path / f"slurm-{secrets.token_hex(4)}"
        self._batches = self._scratch / "batches"
        self._cluster = Cluster(self._scratch / "jobs", slurm.resources, slurm.options)
        self._batches.mkdir(parents=True)
        self._workers, self._failed_starts, self._numbers = slurm.workers, 0, count()
        self._live: list[_Job] = []
        self._waiting: list[Task] = []
        self._data_files: dict[str, Path] = {}
        self._logs: list[Path] = []  # Those that a message names.

    def submit(self, tasks: Iterator[Task]) -> bool:
        """Fill the free places. Return whether there is anything to wait for."""
        if self._failed_starts >= _FAILED_STARTS and not self._live:
            raise ErrorbarError(
                "Slurm's jobs end before they take any work. Check that the nodes can read "
                f"{self._folder.path} and import errorbar, and that the setup commands succeed. "
                f"One job's log is {self._logs[-1]}."
            )
        free = self._workers - len(self._live)
        self._waiting += islice(tasks, max(0, free * _LARGEST_BATCH - len(self._waiting)))
        self._waiting = [task for task in self._waiting if not task.is_late]
        free = min(free, len(self._waiting)) if self._failed_starts < _FAILED_STARTS else 0
        dealt = [self._waiting[first::free] for first in range(free)]
        try:
            while array := dealt[:LARGEST_ARRAY]:
                batches = list(map(self._batch, array))
                self._live += map(_Job, self._cluster.submit(batches), batches, array)
                del dealt[:LARGEST_ARRAY]
        except RefusalError as refusal:
            if not self._live:
                raise
            self._workers = len(self._live)
            warn(f"The run goes on with fewer workers. {refusal}")
        if free:
            self._waiting = [task for batch in dealt for task in batch]
        return bool(self._live)

    def collect(self) -> Iterator[Ended]:
        with suppress(OSError):  # This makes NFS forget its cached listing.
            self._batches.chmod(self._batches.stat().st_mode)
        # First, so that all which an ended job wrote is seen below.
        ended = self._cluster.ended([job.handle for job in self._live])
        for job in list(self._live):
            progress, state = job.batch.progress(), ended.get(job.handle.job_id)
            faults = progress.faults if progress else []
            if state and progress and progress.busy:
                faults.append(self._cause_of_end(job, state))
            for task, fault in zip(job.tasks[job.reported :], faults[job.reported :], strict=False):
                job.reported += 1
                yield Ended(task, fault and f"{fault} Its log is {self._keep_log(job)}.")
            if state:
                self._live.remove(job)
                self._waiting += job.tasks[job.reported :]
                self._failed_starts = 0 if progress else self._failed_starts + 1
                if not progress:
                    self._keep_log(job)
            elif not progress and all(task.is_late for task in job.tasks):
                self._live.remove(job)
                self._cluster.cancel([job.handle])

    def close(self) -> None:
        """Cancel what is left, and remove all but the logs of failures."""
        shutil.rmtree(self._batches, ignore_errors=True)
        self._cluster.cancel([job.handle for job in self._live])
        for file in {*self._scratch.glob("jobs/*")} - {*self._logs}:
            file.unlink(missing_ok=True)
        if not self._logs:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _batch(self, tasks: list[Task]) -> Batch:
        resources, options = self._slurm.resources, self._slurm.options
        return Batch(
            [(PackedTask.of(task), self._data_file(task.needs)) for task in tasks],
            journal=self._batches / f"{next(self._numbers)}.json",
            results=self._folder,
            threads=resources.cpus,
            gpus=None if self._cluster.gives_gpus else "",
            minutes=resources.minutes,
            path=None if options.python else list(sys.path),
        )

    def _data_file(self, key: str) -> Path:
        if key not in self._data_files:
            self._data_files[key] = self._batches / f"data-{len(self._data_files)}.pkl"
            with replacing(self._data_files[key], INTERNAL) as temporary:
                temporary.write_bytes(pack_data(self._shared_data[key]))
        return self._data_files[key]

    def _cause_of_end(self, job: _Job, state: str) -> str:
        advice = {
            "TIMEOUT": f" Raise minutes in the resources from {job.batch.minutes}.",
            "OUT_OF_MEMORY": " Raise memory in the resources.",
        }.get(state, "")
        return f"Slurm job {job.handle.job_id} ended with work unfinished ({state}).{advice}"

    def _keep_log(self, job: _Job) -> Path:
        self._logs.append(job.handle.paths.stdout)
        return self._logs[-1]
