"""The tasks of one job of a Slurm array, and how they are run on its node."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import NamedTuple, final

from errorbar._files import INTERNAL, replacing
from errorbar.jobs.engines.packed_task import PackedTask
from errorbar.jobs.engines.worker import Worker, fault_of
from errorbar.jobs.store import Folder

# A batch starts tasks only in this share of its time, so each task has nearly all of the limit.
OPEN_FOR = 0.1


@final
class Progress(NamedTuple):
    """The fault, or None, of each task that has ended, and whether the next is under way."""

    faults: list[str | None]
    busy: bool


@final
@dataclass(frozen=True)
class Batch:
    """Many short tasks, or the first of some long ones.

    Attributes:
        tasks: Each with the file of its shared data.
        journal: The file of its `Progress`. Removing the folder of that stops the job.
        gpus: CUDA_VISIBLE_DEVICES, or None to leave it to Slurm.
        path: Its `sys.path`, unless the node has a Python of its own.
    """

    tasks: list[tuple[PackedTask, Path]]
    journal: Path
    results: Folder
    threads: int
    gpus: str | None
    minutes: int
    path: list[str] | None

    def progress(self) -> Progress | None:
        """Return None until it has started."""
        try:
            return Progress(*json.loads(self.journal.read_bytes()))
        except FileNotFoundError:
            return None

    def run(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores a cancellation.
        os.environ.pop("SLURM_NTASKS", None)  # Lightning would expect srun to start its processes.
        sys.path[:] = self.path or sys.path
        Thread(target=self._exit_when_abandoned, daemon=True).start()
        closes = time.monotonic() + OPEN_FOR * 60 * self.minutes
        faults = (self.progress() or Progress([], False)).faults  # Slurm may have requeued it.
        worker = Worker(self.threads, self.gpus)
        try:
            for task, data in self.tasks[len(faults) :]:
                self._note(Progress(faults, busy=True))
                faults.append(fault_of(worker.submit(task, data.read_bytes, self.results)))
                if time.monotonic() > closes:
                    break
            self._note(Progress(faults, busy=False))
        finally:
            worker.stop(idle=True)

    def _note(self, progress: Progress) -> None:
        with replacing(self.journal, INTERNAL) as temporary:
            temporary.write_text(json.dumps(progress))

    def _exit_when_abandoned(self) -> None:
        while True:
            with suppress(OSError):  # A disk that falters is no reason to stop.
                if not self.journal.parent.exists():
                    os._exit(0)
            time.sleep(1)
