"""Run tasks in this process."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, final

from errorbar.jobs.engines.base import Ended, SharedData, Task
from errorbar.jobs.store import Folder, Store


@final
@dataclass(frozen=True)
class Serial:
    """With no number of `threads`, torch keeps its own."""

    threads: int | None = None

    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        with using_threads(self.threads):
            for task in tasks:
                yield Ended(task, attempt(task, shared_data[task.needs], folder))


def attempt(task: Task, shared_data: Any, store: Store) -> str | None:
    """Run a task, and return its fault if it has one."""
    try:
        with redirect_stdout(sys.stderr):  # The command's own output may be JSON.
            task(shared_data, store)
    except SystemExit as error:
        return f"The job called sys.exit({error.code!r})."
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Sums are rounded differently by other numbers of threads, so every engine sets them."""
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    try:
        torch.set_num_threads(threads or before)
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)
