"""What sets a study of methods apart from one of detectors. All else is shared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, final

from errorbar import _limits
from errorbar._errors import InputError
from errorbar._files import StrPath
from errorbar._settings import Settings
from errorbar.jobs.engines.base import Engine, SharedData
from errorbar.jobs.execute import Outcome
from errorbar.jobs.job import Job
from errorbar.jobs.store import Folder
from errorbar.studies.nodes import Faults, Node


@final
class Pairing(NamedTuple):
    """Something that was to be tried on a data set, and why it cannot be, if so.

    Attributes:
        parts: The kind and the label of each, such as `("net", "mlp")`.
    """

    label: str
    parts: Sequence[tuple[str, str]]
    obstacle: str | None


@final
class Workload(NamedTuple):
    """What one data set comes to. `candidates` has the labels of what is tried on it."""

    candidates: Sequence[str]
    pairings: Sequence[Pairing]
    jobs: Sequence[Job]
    shared_data: Mapping[str, SharedData]


class Experiment(ABC):
    """What a study tries on each data set. Making one notes the faults of all but the data.

    Attributes:
        form: Its keys.
        example: A data set as a study gives it.
        places: Where the study names each of the `parts` of a pairing.
    """

    form: ClassVar[type[Settings]]
    example: ClassVar[str]
    places: Mapping[tuple[str, str], Node]

    @abstractmethod
    def on(self, name: str, node: Node, seeds: list[int]) -> Workload | None:
        """Open a data set, and note every fault that shows without running a job."""

    @abstractmethod
    def compare(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Any:
        """Return the comparison of one data set's outcomes, or None if there can be none."""

    @abstractmethod
    def summary(self, name: str, comparison: Any) -> tuple[str, dict[str, Any]]:
        """Return a text, and its counterpart for scripts."""

    @abstractmethod
    def report(self, comparisons: Mapping[str, Any], path: StrPath) -> Path: ...


def refuse_vast(faults: Faults, size: int, limit: _limits.Limit = _limits.JOBS) -> None:
    """Stop at once, before the grid is made."""
    try:
        limit.check(size, "The grid", "Vary less, or split it into several files.", exact=False)
    except InputError as error:
        faults.stop(Node(None), str(error))
