"""Run tasks on Slurm, whose nodes share a disk with this machine."""

import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import final

from errorbar.experiments.engines.base import Ended, Resources, SharedData, Task
from errorbar.experiments.engines.options import SlurmOptions
from errorbar.experiments.engines.packing import pack_cargo, pack_task
from errorbar.experiments.engines.slurm_fleet import Fleet
from errorbar.experiments.engines.slurm_job import Queue, Shift
from errorbar.experiments.jobs.store import Folder

USUAL_WORKERS = 100


@final
@dataclass(frozen=True)
class Slurm:
    """Up to `workers` Slurm jobs take tasks from a short queue, which this process keeps filled.

    So ten thousand short tasks need few jobs, and a job that dies loses only the task that it had.
    If this process is killed, the jobs finish what is in the queue and then end.
    """

    workers: int
    resources: Resources
    options: SlurmOptions
    poll_seconds: float = 2.0

    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        folder = Folder(folder.path.absolute())
        scratch = folder.path / f"slurm-{secrets.token_hex(4)}"
        queue = Queue(scratch / "queue")
        shift = Shift(
            queue,
            folder,
            threads=self.resources.cpus,
            minutes=self.resources.minutes,
            path=None if self.options.python else list(sys.path),
            poll_seconds=self.poll_seconds,
        )
        fleet = Fleet(shift, scratch, self.resources, self.options)
        try:
            queue.open()
            yield from self._run(tasks, shared_data, queue, fleet)
            fleet.let_finish()
        finally:
            queue.close()
            fleet.disband()
            shutil.rmtree(queue.path, ignore_errors=True)
            with suppress(OSError):  # It stays if it holds the logs of failed jobs.
                scratch.rmdir()

    def _run(
        self,
        tasks: Iterator[Task],
        shared_data: Mapping[str, SharedData],
        queue: Queue,
        fleet: Fleet,
    ) -> Iterator[Ended]:
        unfinished: dict[int, Task] = {}
        written: dict[str, int] = {}
        numbers, more, pace = count(), True, 0
        while more or unfinished:
            # Enough for each worker to have one, and not to run dry before we next look.
            wanted = max(0, self.workers + 2 * pace - len(unfinished)) if more else 0
            taken = list(islice(tasks, wanted))
            for task, number in zip(taken, numbers, strict=False):
                if task.needs not in written:
                    written[task.needs] = len(written)
                    queue.add_cargo(written[task.needs], pack_cargo(shared_data[task.needs]))
                queue.add(number, pack_task(task), written[task.needs])
                unfinished[number] = task
            if len(taken) < wanted:
                more = False
                queue.seal()
            if not unfinished:
                return
            fleet.grow_to(min(self.workers, len(unfinished)))
            time.sleep(self.poll_seconds)
            pace = 0
            for number, fault in _news(queue, fleet):
                # A job can die after it has ended a task, but before it has dropped the claim.
                if number in unfinished:
                    pace += 1
                    yield Ended(unfinished.pop(number), fault)


def _news(queue: Queue, fleet: Fleet) -> Iterator[tuple[int, str | None]]:
    fleet.refresh()  # First, so that all which an ended job wrote is seen below.
    for task, job, outcome in queue.collect():
        fleet.credit(job)
        yield task, f"{outcome.fault} {fleet.keep_log(job)}" if outcome.died else outcome.fault
    for task, job in queue.claims():
        if fleet.is_over(job):
            fleet.credit(job)
            queue.drop_claim(task, job)
            yield task, f"{fleet.cause_of_end(job)} {fleet.keep_log(job)}"
    fleet.review()
