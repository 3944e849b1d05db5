"""What an engine is asked to do. It knows nothing of models."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, final

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from errorbar._settings import Settings
from errorbar.jobs.store import Folder, Store


@final
class Resources(Settings):
    """What one worker gets.

    Args:
        cpus: Its threads. Scores are the same on any engine if this is.
        gpus: Ray and the local pool also take a fraction, so that workers share one.
        memory: In gigabytes. It is a request to Ray or Slurm.
        minutes: Slurm's time limit.
    """

    cpus: PositiveInt = 1
    gpus: NonNegativeFloat = 0
    memory: PositiveFloat | None = None
    minutes: PositiveInt = 60


class Task(Protocol):
    """Work that leaves all its results in a store. It is small, and cloudpickle can send it."""

    @property
    def needs(self) -> str:
        """The key of its shared data."""

    @property
    def is_late(self) -> bool:
        """Whether it would now do nothing, so that an engine need not wait to run it."""

    def __call__(self, shared_data: Any, store: Store) -> None: ...


class SharedData(Protocol):
    """Something large that many tasks need, such as a data set. A worker gets it once."""

    def portable(self) -> "SharedData":
        """Return a form that reads no file of this machine."""


@final
class Ended(NamedTuple):
    """A task that is over. `fault` says why, if it raised or its worker died."""

    task: Any
    fault: str | None = None


class Engine(Protocol):
    def __call__(
        self, tasks: Iterator[Task], shared_data: Mapping[str, SharedData], folder: Folder
    ) -> Iterator[Ended]:
        """Run each task once, and yield it when all that it wrote is in `folder`.

        Tasks are taken as there is room for them, and late ones may be dropped. A fault never
        stops other tasks. If the caller closes the iterator, work stops.
        """
