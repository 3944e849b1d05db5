"""What runs in a Slurm job, and the queue on the shared disk from which it takes tasks."""

import os
import pickle
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import final

from errorbar.experiments.engines.packing import Order
from errorbar.experiments.engines.worker import Outcome, living
from errorbar.experiments.jobs.store import Folder

# A job takes new tasks only in this share of its time, so each task has nearly all of the limit.
OPEN_FOR = 0.1
# A network file system can take this long to show a new file.
_SECONDS_IDLE = 60.0


@final
@dataclass(frozen=True)
class Queue:
    """Numbered tasks move from `waiting` to `running` to `ended`.

    A job claims a task by renaming it, which only one can do. The claim outlasts the job's death,
    and so says which task was lost.
    """

    path: Path

    def open(self) -> None:
        for stage in ("waiting", "running", "ended"):
            (self.path / stage).mkdir(parents=True)
        (self.path / "open").touch()

    def close(self) -> None:
        (self.path / "open").unlink(missing_ok=True)

    @property
    def is_open(self) -> bool:
        return (self.path / "open").exists()

    def seal(self) -> None:
        """Say that no more tasks will come, so that idle jobs give their nodes back."""
        (self.path / "sealed").touch()

    @property
    def is_sealed(self) -> bool:
        return (self.path / "sealed").exists()

    def add_cargo(self, number: int, cargo: bytes) -> None:
        Folder(self.path).write(f"cargo/{number}", cargo)

    def cargo(self, number: int) -> bytes:
        return (self.path / f"cargo/{number}").read_bytes()

    def add(self, task: int, order: Order, cargo: int) -> None:
        Folder(self.path).write(f"waiting/{task}", pickle.dumps((order, cargo)))

    def claim(self, job: int) -> tuple[int, Order, int] | None:
        for task in sorted(map(int, self._names("waiting"))):
            claim = self.path / f"running/{task}-{job}"
            with suppress(FileNotFoundError):
                (self.path / f"waiting/{task}").rename(claim)
            if claim.exists():  # NFS can report the failure of a rename that it has made.
                order, cargo = pickle.loads(claim.read_bytes())
                return task, order, cargo
        return None

    def claims(self) -> list[tuple[int, int]]:
        """Return pairs of a task and its job."""
        pairs = (name.split("-") for name in self._names("running"))
        return [(int(task), int(job)) for task, job in pairs]

    def end(self, task: int, job: int, outcome: Outcome) -> None:
        Folder(self.path).write(f"ended/{task}", pickle.dumps((job, outcome)))
        self.drop_claim(task, job)

    def drop_claim(self, task: int, job: int) -> None:
        (self.path / f"running/{task}-{job}").unlink(missing_ok=True)

    def collect(self) -> Iterator[tuple[int, int, Outcome]]:
        """Remove each ended task, and yield it with its job and its outcome."""
        for task in sorted(map(int, self._names("ended"))):
            file = self.path / f"ended/{task}"
            job, outcome = pickle.loads(file.read_bytes())
            file.unlink()
            yield task, job, outcome

    def _names(self, stage: str) -> list[str]:
        folder = self.path / stage
        with suppress(OSError):  # This makes NFS forget its cached listing.
            folder.chmod(folder.stat().st_mode)
        return [file.name for file in folder.iterdir() if not file.name.startswith(".")]


@final
@dataclass(frozen=True)
class Shift:
    """The work of one Slurm job: many short tasks, or one long one."""

    queue: Queue
    folder: Folder
    threads: int
    minutes: int
    path: list[str] | None
    poll_seconds: float

    def __call__(self, job: int) -> None:
        # submitit ignores a cancellation, and gives up at its warning that time will soon run out.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        # Lightning would conclude that srun starts its DDP processes.
        os.environ.pop("SLURM_NTASKS", None)
        over = Event()
        Thread(target=self._exit_when_closed, args=(over,), daemon=True).start()
        for task, holder in self.queue.claims():
            if holder == job:
                self.queue.end(task, job, Outcome("Slurm interrupted the worker.", died=True))
        worker = None
        for task, order, cargo in self._tasks(job):
            worker = living(worker, self.threads, {}, self.path)
            outcome = worker.run(
                order, None if worker.holds(order.needs) else self.queue.cargo(cargo), self.folder
            )
            self.queue.end(task, job, outcome)
        over.set()
        if worker is not None:
            worker.dismiss()
            worker.stop(wait=True)

    def _tasks(self, job: int) -> Iterator[tuple[int, Order, int]]:
        started = busy = time.monotonic()
        while self.queue.is_open:
            sealed = self.queue.is_sealed  # Before the claim, or the last task could be missed.
            if claimed := self.queue.claim(job):
                yield claimed
                busy = time.monotonic()
            elif sealed or time.monotonic() - busy > _SECONDS_IDLE:
                return
            else:
                time.sleep(self.poll_seconds)
            if time.monotonic() - started > OPEN_FOR * 60 * self.minutes:
                return

    def _exit_when_closed(self, over: Event) -> None:
        while not over.wait(self.poll_seconds):
            with suppress(OSError):  # A disk that falters is no reason to stop.
                if not self.queue.is_open:
                    os._exit(0)  # The worker does not outlive us.
