"""A process that runs tasks, for the local pool and for Slurm's jobs."""

import atexit
import multiprocessing
import os
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Timer
from typing import Any, final

from errorbar.jobs.engines.packed_task import PackedTask, is_cached, worker_variables
from errorbar.jobs.store import Store

# It ends its process group once its input closes. SIGTERM lets a write remove its temporary file.
_GUARD = "trap '' TERM; read line; kill -s TERM 0; sleep 1; kill -s KILL 0"
# loky would take a large data set for a leak, and restart the worker that has cached it.
_VARIABLES = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e30", "PYTHONUNBUFFERED": "1"}
_SECONDS_TO_EXIT = 5


@final
class Worker:
    """A loky executor of one process, so that a death has one victim and a GPU has one owner.

    The process starts with the first task, never imports the user's script, and is replaced if it
    dies. Neither it nor its children outlive this one.
    """

    def __init__(self, threads: int, gpus: str | None) -> None:
        self._threads, self._gpus = threads, gpus
        self._executor: Any = None

    def submit(self, task: PackedTask, fetch: Callable[[], bytes], store: Store) -> Future[Any]:
        """Give an idle worker a task. `fetch` is called if it lacks the shared data."""
        cached = False
        if self._executor is not None:
            try:
                cached = self._executor.submit(is_cached, task.needs).result()
            except BrokenExecutor:
                self.stop(idle=False)
        data = [] if cached else [fetch()]  # The worker pops it, so as not to hold it twice.
        if self._executor is None:
            self._start()
        return self._executor.submit(task.run, data.pop, store, self._threads)

    def stop(self, *, idle: bool) -> None:
        """An idle worker gets a few seconds to run its exit handlers."""
        if self._executor is not None:
            kill = Timer(_SECONDS_TO_EXIT * idle, self._lifeline.close)
            kill.start()
            with suppress(BrokenExecutor):
                self._executor.submit(_end_children)
            self._executor.shutdown()
            kill.cancel()
            self._executor = None

    def _start(self) -> None:
        from loky import ProcessPoolExecutor
        from loky.backend.context import LokyContext

        theirs, self._lifeline = multiprocessing.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(
            1,
            context=LokyContext(),  # The name "loky" may stand for the copy inside joblib.
            initializer=_prepare,
            initargs=(theirs,),
            env=worker_variables(self._threads, self._gpus) | _VARIABLES,
        )


def fault_of(future: Future[Any]) -> str | None:
    """Wait for a task to end."""
    if (error := future.exception()) is None:
        return future.result()
    if not (death := re.search(r"exit codes .* \{(\w+)\((-?\d+)\)\}", str(error))):
        return f"{type(error).__name__}: {error}"
    if int(death[2]) >= 0:
        return f"The worker exited with status {death[2]}."
    advice = " It may have run out of memory: use fewer workers, or give each more memory."
    return f"The worker was killed by {death[1]}.{advice * (death[1] == 'SIGKILL')}"


def _end_children() -> None:
    """A worker waits for its children before it exits, and joblib's stay for minutes."""
    for child in multiprocessing.active_children():
        child.terminate()


def _prepare(lifeline: Connection) -> None:
    # loky's workers outlive a killed parent, and it misses a death while a forked child lives.
    # So one guard watches our parent and one watches us. A thread could not do that, while native
    # code held the interpreter. Ctrl-C does not reach the new group, but only the parent.
    os.setpgid(0, 0)
    watched, own = multiprocessing.Pipe(duplex=False)
    os.register_at_fork(after_in_child=own.close)
    quiet = subprocess.DEVNULL
    for pipe in (lifeline, watched):
        subprocess.Popen(["/bin/sh", "-c", _GUARD], stdin=pipe.fileno(), stdout=quiet, stderr=quiet)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # The command's own output may be JSON.
    multiprocessing.set_start_method(None, force=True)  # A DataLoader cannot use loky's.
    # This runs after all later exit handlers, and saves the time that torch takes to unload.
    atexit.register(os._exit, 0)
