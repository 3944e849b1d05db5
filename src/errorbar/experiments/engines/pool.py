"""Run tasks in processes on this machine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from queue import SimpleQueue
from threading import Thread
from typing import final

from errorbar.experiments.engines.base import Ended, SharedData, Task
from errorbar.experiments.engines.packing import Order, pack_cargo, pack_task
from errorbar.experiments.engines.worker import Worker, living
from errorbar.experiments.jobs.store import Folder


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
        packed = lru_cache(maxsize=1)(lambda key: pack_cargo(shared_data[key]))
        workers: dict[int, Worker] = {}
        free = list(reversed(range(self.workers)))
        ended: SimpleQueue[tuple[int, Ended]] = SimpleQueue()

        def attend(slot: int, task: Task, order: Order, load: list[bytes]) -> None:
            try:
                fault = workers[slot].run(order, load.pop() if load else None, folder).fault
            except Exception as error:  # Or the caller would wait for ever.
                workers[slot].stop()
                fault = f"{type(error).__name__}: {error}"
            ended.put((slot, Ended(task, fault)))

        try:
            while True:
                while free and (task := next(tasks, None)) is not None:
                    order, slot = pack_task(task), free.pop()
                    variables = {"CUDA_VISIBLE_DEVICES": self.gpus[slot]}
                    workers[slot] = living(workers.get(slot), self.threads, variables)
                    # In a list, so that the thread can let go of it once it is sent.
                    load = [] if workers[slot].holds(order.needs) else [packed(order.needs)]
                    Thread(target=attend, args=(slot, task, order, load), daemon=True).start()
                if len(free) == self.workers:
                    break
                slot, result = ended.get()
                free.append(slot)
                yield result
            for worker in workers.values():
                worker.dismiss()
            for worker in workers.values():
                worker.stop(wait=True)
        finally:
            for worker in workers.values():
                worker.stop()
