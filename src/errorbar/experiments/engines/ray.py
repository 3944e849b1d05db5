"""Run tasks on Ray, whose nodes need share no disk with this machine."""

import textwrap
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, final

from errorbar._errors import ErrorbarError, InputError, warn
from errorbar.experiments.engines.base import Ended, Resources, SharedData, Task
from errorbar.experiments.engines.machine import GIGABYTE, workers_on_gpus
from errorbar.experiments.engines.options import RayOptions
from errorbar.experiments.engines.packing import pack_cargo, pack_task
from errorbar.experiments.engines.ray_actor import Actor, Request
from errorbar.experiments.engines.ray_session import connected, import_ray
from errorbar.experiments.jobs.store import Folder

_SECONDS_BETWEEN_LOOKS = 5.0
_SECONDS_OF_PATIENCE = 60.0
_FIRST_ACTORS = 4
_FAILED_STARTS = 3


@final
@dataclass(frozen=True)
class Ray:
    """One actor for each worker, with one task at a time, so that a death has one victim.

    With no number of `workers`, it fills the nodes that there are. With one, it asks for that
    many, which an autoscaler may provide.
    """

    workers: int | None
    resources: Resources
    options: RayOptions

    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        first = next(tasks, None)
        if first is None:
            return
        with connected(self.options.address) as our_own:
            crew = _Crew(self.workers, self.resources, can_grow=not our_own)
            try:
                yield from _run(crew, chain([first], tasks), shared_data, folder)
            finally:
                crew.disband()


def _run(
    crew: "_Crew", tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
) -> Iterator[Ended]:
    ray = import_ray()
    stored = cache(lambda key: ray.put(pack_cargo(shared_data[key].portable())))
    running: dict[Any, tuple[Any, Task]] = {}
    more = True
    while more or running:
        if more:
            crew.recruit()
        for call in ray.wait([*running, *crew.starting], timeout=_SECONDS_BETWEEN_LOOKS)[0]:
            if call in crew.starting:
                actor = crew.admit(call)
            else:
                actor, ended = running.pop(call)
                try:
                    news = ray.get(call)
                except ray.exceptions.RayError as error:
                    crew.release(actor)
                    yield Ended(ended, f"Ray lost the worker or its node. {_brief(error)}")
                    continue
                if isinstance(news, Request):
                    running[actor.resume.remote(_answer(news, folder))] = actor, ended
                    continue
                yield Ended(ended, news.fault)
            if actor is None:
                continue
            if (task := next(tasks, None)) is None:
                more = False
                crew.release(actor)
                crew.stop_recruiting()
            else:
                running[actor.begin.remote(pack_task(task), [stored(task.needs)])] = actor, task


def _answer(request: Request, folder: Folder) -> Any:
    try:
        return getattr(folder, request.method)(*request.arguments)
    except Exception as error:  # It is raised in the task, as on any other engine.
        return error


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error), 500, placeholder=" ...")


@final
class _Crew:
    """The actors of one run. `starting` has those that wait for room, by their call of `ready`."""

    def __init__(self, workers: int | None, resources: Resources, *, can_grow: bool) -> None:
        self._ray = import_ray()
        self._workers, self._resources = workers, resources
        self._make = self._ray.remote(
            num_cpus=resources.cpus,
            num_gpus=resources.gpus,
            memory=int(resources.memory * GIGABYTE) if resources.memory else None,
            max_restarts=0,
            max_task_retries=0,
        )(Actor)
        self.starting: dict[Any, Any] = {}
        self._ready: set[Any] = set()
        self._failed_starts = 0
        self._room, self._looked = self._count_room(), time.monotonic()
        self._staffed, self._warned = self._looked, not self._room
        if not self._room and not can_grow:
            raise InputError(
                f"Each worker is to have {self._request}, which is more than Ray finds on this "
                "machine. Lower the resources, or give the address of a cluster."
            )
        if not self._room:
            warn(
                f"No node of this Ray cluster has {self._request}, so the run waits for one to "
                "join. Unless an autoscaler will add one, stop the run and lower the resources."
            )

    def recruit(self) -> None:
        now = time.monotonic()
        if now - self._looked >= _SECONDS_BETWEEN_LOOKS:
            self._room, self._looked = self._count_room(), now
        if self._ready:
            self._staffed = now
        elif now - self._staffed > _SECONDS_OF_PATIENCE and not self._warned:
            self._warned = True
            warn(f"Ray has no room yet for a worker with {self._request}. See `ray status`.")
        wanted = (self._workers or max(1, self._room)) - len(self._ready)
        # The number of tasks is unknown, so the crew at most doubles while they last.
        while len(self.starting) < min(wanted, max(_FIRST_ACTORS, len(self._ready))):
            if self._ready and self._failed_starts >= _FAILED_STARTS:
                break
            actor = self._make.remote(self._resources.cpus, self._resources.gpus > 0)
            self.starting[actor.ready.remote()] = actor

    def admit(self, call: Any) -> Any:
        """Return the actor that has answered, or None if it could not start."""
        actor = self.starting.pop(call)
        try:
            self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            self.release(actor)
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS and not self._ready:
                raise ErrorbarError(
                    "Ray cannot start a worker. Install the same versions of Python, Ray and "
                    f"errorbar on every node. Ray said: {error}"
                ) from error
            return None
        self._failed_starts = 0
        self._ready.add(actor)
        return actor

    def release(self, actor: Any) -> None:
        self._ready.discard(actor)
        if self._ray.is_initialized():  # At exit it may not be, and a call would start a new Ray.
            self._ray.kill(actor)

    def stop_recruiting(self) -> None:
        while self.starting:
            self.release(self.starting.popitem()[1])

    def disband(self) -> None:
        self.stop_recruiting()
        for actor in list(self._ready):
            self.release(actor)

    @property
    def _request(self) -> str:
        asked = self._resources.model_dump(exclude={"minutes"})
        return ", ".join(f"{name}={value:g}" for name, value in asked.items() if value)

    def _count_room(self) -> int:
        each, total = self._resources, 0
        for has in (node["Resources"] for node in self._ray.nodes() if node["Alive"]):
            fits = [has.get("CPU", 0) // each.cpus]
            if each.gpus:
                fits.append(workers_on_gpus(int(has.get("GPU", 0)), each.gpus))
            if each.memory:
                fits.append(has.get("memory", 0) // (each.memory * GIGABYTE))
            total += int(min(fits))
        return total
