"""Run tasks in processes on this machine."""

from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, final

from errorbar.jobs.engines.base import Ended, Resources, SharedData, Task
from errorbar.jobs.engines.machine import gpu_shares, room
from errorbar.jobs.engines.packed_task import PackedTask, pack_data
from errorbar.jobs.engines.worker import Worker, fault_of
from errorbar.jobs.store import Folder


@final
@dataclass(frozen=True)
class Pool:
    """Workers start when there is a task for them, and one that dies is replaced.

    Args:
        gpus: CUDA_VISIBLE_DEVICES for each worker, which may be empty.
    """

    threads: int
    gpus: tuple[str, ...]

    @property
    def workers(self) -> int:
        return len(self.gpus)

    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        folder = Folder(folder.path.absolute())
        packed = lru_cache(maxsize=1)(lambda key: pack_data(shared_data[key]))
        workers = [Worker(self.threads, gpus) for gpus in self.gpus]
        idle, running = workers[::-1], dict[Future[Any], tuple[Worker, Task]]()
        try:
            while True:
                while idle and (task := next(tasks, None)) is not None:
                    worker, fetch = idle.pop(), partial(packed, task.needs)
                    running[worker.submit(PackedTask.of(task), fetch, folder)] = worker, task
                if not running:
                    break
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                worker, task = running.pop(future)
                idle.append(worker)
                yield Ended(task, fault_of(future))
        finally:
            for worker in workers:
                worker.stop(idle=not running)


def local_pool(workers: int | None, resources: Resources) -> Pool:
    workers = workers or room(resources)
    gpus = gpu_shares(resources.gpus)[:workers] if resources.gpus else [""] * workers
    return Pool(resources.cpus, tuple(gpus))
