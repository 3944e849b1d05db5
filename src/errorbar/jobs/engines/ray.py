"""Run tasks on a Ray cluster that the user has started."""

import logging
import os
import signal
import socket
import sys
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from typing import Any, final

from errorbar._errors import ErrorbarError, InputError, import_extra, warn
from errorbar.jobs.engines.base import Ended, Resources, SharedData, Task
from errorbar.jobs.engines.machine import GIGABYTE, workers_on_gpus
from errorbar.jobs.engines.options import RayOptions
from errorbar.jobs.engines.packed_task import PackedTask, pack_data, worker_variables
from errorbar.jobs.engines.pool import local_pool
from errorbar.jobs.engines.ray_store import Relay, RelayedStore, value_of
from errorbar.jobs.store import Folder

SECONDS_OF_PATIENCE = 60.0
_SECONDS_BETWEEN_LOOKS = 5.0
_SAME_VERSIONS = "Every node needs the same versions of Python, Ray and errorbar."


@final
@dataclass(frozen=True)
class Ray:
    """One Ray task for each of ours. With no cluster, the local pool runs them.

    With no number of `workers`, it fills the nodes that there are. With one, it asks for that
    many, which an autoscaler may provide.
    """

    workers: int | None
    resources: Resources
    options: RayOptions

    def __post_init__(self) -> None:
        if self.options.address:
            _import_ray()  # Even a dry run says if it is missing.

    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        address = self.options.address
        if address in (None, "", "auto"):
            address = os.environ.get("RAY_ADDRESS") or address
        connected = "ray" in sys.modules and _import_ray().is_initialized()
        if not connected and address in (None, "", "local"):  # For these, Ray would start itself.
            warn(
                "No Ray cluster is named, so the jobs run on this machine. To use one, start it "
                "with `ray start`, and set RAY_ADDRESS or `ray: {address: auto}`."
            )
            yield from local_pool(self.workers, self.resources)(tasks, shared_data, folder)
            return
        # Ray reports a dead worker on stdout, where the command's own output may be JSON.
        with redirect_stdout(sys.stderr), ExitStack() as stack:
            if not connected:
                stack.enter_context(_connection(str(address)))
            yield from self._run(tasks, shared_data, folder)

    def _run(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        ray, each = _import_ray(), self.resources
        remote = ray.remote(
            num_cpus=each.cpus,
            num_gpus=each.gpus,
            memory=int(each.memory * GIGABYTE) if each.memory else None,
            runtime_env={"env_vars": worker_variables(each.cpus, None if each.gpus else "")},
            max_retries=0,
        )(_run_on_node)
        stored = cache(lambda key: ray.put(pack_data(shared_data[key].portable())))
        relay = _start_relay(ray)
        request, running = relay.exchange.remote(None), dict[Any, Task]()
        room, looked = _room(ray, each), time.monotonic()
        impatient: float | None = looked + SECONDS_OF_PATIENCE * bool(room)
        try:
            while True:
                if time.monotonic() - looked > _SECONDS_BETWEEN_LOOKS:
                    room, looked = _room(ray, each), time.monotonic()
                while len(running) < (self.workers or room or 1) and (task := next(tasks, None)):
                    # In a list, as Ray would fetch a bare reference for every task.
                    data, store = [stored(task.needs)], RelayedStore(relay)
                    running[remote.remote(PackedTask.of(task), data, store, each.cpus)] = task
                if not running:
                    return
                if impatient is not None and time.monotonic() >= impatient:
                    impatient = None
                    warn(_why_it_waits(each, room))
                for ready in ray.wait([*running, request], timeout=_SECONDS_BETWEEN_LOOKS)[0]:
                    impatient = None
                    if ready == request:
                        request = relay.exchange.remote(_answer(ray, request, folder))
                    else:
                        yield Ended(running.pop(ready), _fault_of(ray, ready))
        finally:
            if ray.is_initialized():  # At exit it may not be, and a call would start a new Ray.
                for call in running:
                    ray.cancel(call, force=True)
                ray.kill(relay)


def _run_on_node(task: PackedTask, data: list[Any], store: RelayedStore, cpus: int) -> str | None:
    # The process may have served another run, whose data had the same name.
    return task._replace(needs=data[0].hex()).run(lambda: value_of(data[0]), store, cpus)


def _import_ray() -> Any:
    # Under `uv run`, Ray would upload the working folder. It reads this once, as it loads.
    switch, before = "RAY_ENABLE_UV_RUN_RUNTIME_ENV", {*os.environ}
    os.environ.setdefault(switch, "0")
    try:
        return import_extra("ray", extra="ray", purpose="Running on Ray")
    finally:
        if switch not in before:
            del os.environ[switch]


@contextmanager
def _connection(address: str) -> Iterator[None]:
    ray, on_terminate = _import_ray(), signal.getsignal(signal.SIGTERM)
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if port.isdigit():  # Ray would try a wrong address for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=20).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot connect to Ray at {address!r}. Check the address with `ray status`, or give "
            f"none, and unset RAY_ADDRESS, to run on this machine. The cause: {error}"
        ) from error
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own handler there.
    try:
        yield
    finally:
        ray.shutdown()


def _start_relay(ray: Any) -> Any:
    """It lives on the driver's node, so that losing any other costs only the tasks there."""
    here = ray.get_runtime_context().get_node_id()
    (address,) = (node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == here)
    return ray.remote(
        num_cpus=0,
        # Ray sends an actor that asks for nothing through a random node, which may have just died.
        resources={f"node:{address}": 0.001},
        max_concurrency=10**6,
        scheduling_strategy=ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            here, True
        ),
    )(Relay).remote()


def _answer(ray: Any, request: Any, folder: Folder) -> Any:
    try:
        method, *arguments = ray.get(request)
    except ray.exceptions.RayError as error:
        raise ErrorbarError(f"Ray cannot pass results back. {_SAME_VERSIONS} {error}") from error
    try:
        return getattr(folder, method)(*arguments)
    except Exception as error:  # It is raised in the task, as on any other engine.
        return error


def _fault_of(ray: Any, call: Any) -> str | None:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        return f"Ray could not start the job. {_SAME_VERSIONS} {str(error).strip()[-300:]}"
    except ray.exceptions.RayError as error:
        said = textwrap.shorten(str(error), 500, placeholder=" ...")
        return f"Ray lost the worker or its node. {said}"


def _room(ray: Any, each: Resources) -> int:
    total = 0
    for has in (node["Resources"] for node in ray.nodes() if node["Alive"]):
        fits = [has.get("CPU", 0) // each.cpus]
        if each.gpus:
            fits.append(workers_on_gpus(int(has.get("GPU", 0)), each.gpus))
        if each.memory:
            fits.append(has.get("memory", 0) // (each.memory * GIGABYTE))
        total += int(min(fits))
    return total


def _why_it_waits(each: Resources, room: int) -> str:
    asked = ", ".join(f"{name}={value:g}" for name, value in each if value and name != "minutes")
    if room:
        return f"Ray has no room yet for a worker with {asked}. See `ray status`."
    return (
        f"No node of this Ray cluster has {asked}, so the run waits for one to join. "
        "Unless an autoscaler will add one, stop the run and lower the resources."
    )
