"""A process that runs tasks. The pool, Ray's actors and Slurm's jobs all use it."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import NamedTuple, final

from errorbar.experiments.engines.packing import Order
from errorbar.experiments.jobs.store import Store

_START = (
    "import sys; descriptor, threads, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from errorbar.experiments.engines.serving import serve; serve(int(descriptor), int(threads))"
)
# In a subshell, because Ray kills an actor's own children, and would leave the rest.
_GUARD = "(read line; kill -s KILL 0); exit"
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_SECONDS_TO_EXIT = 5


@final
class Outcome(NamedTuple):
    fault: str | None
    died: bool = False


@final
class Worker:
    """A fresh interpreter that never imports the user's script, and never outlives this process.

    Args:
        variables: Added to its environment.
        path: Its `sys.path`, by default ours.
    """

    def __init__(
        self, threads: int, variables: Mapping[str, str], path: Sequence[str] | None = None
    ) -> None:
        self._held: list[str] = []
        # However we die, the guard's input closes, and it kills its process group: the worker and
        # its children. A thread in the worker could not, while native code held the interpreter.
        # Ctrl-C does not reach that group, so only we are interrupted.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0
        )
        self._connection, theirs = Pipe()
        with theirs:
            arguments = [theirs.fileno(), threads, *(path or sys.path)]
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # The command's own output may be JSON.
                env={**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads)), **variables},
                pass_fds=[theirs.fileno()],
                process_group=self._guard.pid,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def holds(self, key: str) -> bool:
        return key in self._held

    def run(self, order: Order, cargo: bytes | None, store: Store) -> Outcome:
        """Wait for a task to end. Give `cargo` unless the worker `holds` it."""
        try:
            self._connection.send((order, store, cargo is not None))
            if cargo is not None:
                self._connection.send_bytes(cargo)
            del cargo  # It may be large, and the wait long.
            fault, self._held = self._connection.recv()
        except (EOFError, OSError):
            self.stop(wait=True)
            return Outcome(_cause_of_death(self._process.returncode), died=True)
        return Outcome(fault)

    def dismiss(self) -> None:
        """Ask an idle worker to run its exit handlers and end."""
        with suppress(OSError):
            self._connection.send(None)

    def stop(self, *, wait: bool = False) -> None:
        """Kill the worker and its children. Any thread may call this, any number of times."""
        if wait:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_EXIT)
        if self._guard.returncode is None:  # Until it is reaped, the number cannot be another's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        self._process.kill()  # A task may have left the group.
        self._process.wait()
        self._guard.wait()
        if self._guard.stdin:
            self._guard.stdin.close()


def living(
    worker: Worker | None,
    threads: int,
    variables: Mapping[str, str],
    path: Sequence[str] | None = None,
) -> Worker:
    """Return `worker`, or a new one if there is none or it has died."""
    if worker is not None:
        if worker.alive:
            return worker
        worker.stop()
    return Worker(threads, variables, path)


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"The worker exited with status {status}."
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    advice = " It may have run out of memory: use fewer workers, or give each more memory."
    return f"The worker was killed by {name}.{advice if name == 'SIGKILL' else ''}"
