"""Tasks and shared data for the tests of engines."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

# Ray's nodes cannot import this module, just as they cannot import a user's.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass(frozen=True)
class Job:
    """Stores what `work(data, store)` returns, under its name."""

    name: Any
    work: Callable = lambda data, store: None
    needs: str = "data"
    is_late: bool = False

    def __call__(self, data, store):
        store.write(f"results/{self.name}", json.dumps(self.work(data, store)).encode())


@dataclass
class Load:
    value: Any = None
    uses: int = 0

    def portable(self):
        return self


def run(engine, jobs, folder, data=None):
    """Return the faults by name."""
    ended = list(engine(iter(jobs), data or {"data": Load()}, folder))
    faults = {end.task.name: end.fault for end in ended}
    assert len(faults) == len(ended)
    return faults


def result(folder, name):
    return json.loads(folder.read(f"results/{name}"))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def use(data, store):
    data.uses += 1
    return os.getpid(), data.value, data.uses


def die(data, store):
    os.kill(os.getpid(), signal.SIGKILL)


def kill_parent(data, store):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)


def meeting(me, others, then=lambda data, store: os.getpid()):
    """Work that can end only if all of `others` run at the same time."""

    def work(data, store):
        store.write(f"here/{me}", b"1")
        until(lambda: all(store.read(f"here/{other}") for other in others))
        return then(data, store)

    return work


def linger(data, store):
    import subprocess

    child = subprocess.Popen(["sleep", "120"])
    store.write("lingering", json.dumps([os.getpid(), child.pid]).encode())
    child.wait()


def node_id(data, store):
    import psutil

    raylet = next(p for p in psutil.Process().parents() if p.name() == "raylet")
    return raylet.pid


def are_gone(pids):
    import psutil

    def gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, pids))


def environment():
    """For a script that imports what the tests import."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
