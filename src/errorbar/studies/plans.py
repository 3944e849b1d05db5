"""What a study of either kind comes to: jobs, their data, and a way to read their results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, final

import pandas as pd

from errorbar import _limits
from errorbar._errors import InputError
from errorbar._files import StrPath
from errorbar.comparisons.compare import seed_list
from errorbar.jobs.engines.base import Engine, SharedData
from errorbar.jobs.execute import Outcome
from errorbar.jobs.job import Job
from errorbar.jobs.store import Folder
from errorbar.studies.nodes import Faults, Node


@final
class Findings(NamedTuple):
    """The results that exist.

    Attributes:
        summaries: For each data set, some text and its counterpart for scripts.
    """

    table: pd.DataFrame
    comparisons: Mapping[str, Any]
    summaries: Mapping[str, tuple[str, dict[str, Any]]]
    report: Callable[[StrPath], Path]


class Plan(Protocol):
    @property
    def jobs(self) -> Sequence[Job]: ...

    @property
    def shared_data(self) -> Mapping[str, SharedData]: ...

    @property
    def candidates(self) -> Mapping[str, Sequence[str]]:
        """For each data set, the labels of what is tried on it."""

    @property
    def notes(self) -> Sequence[str]:
        """What is skipped, and why."""

    def findings(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Findings: ...


def require_few(number: int, limit: _limits.Limit = _limits.JOBS) -> None:
    limit.check(number, "The grid", "Vary less, or split it into several files.", exact=False)


def refuse_vast(faults: Faults, *sizes: tuple[int, _limits.Limit]) -> None:
    """Stop at once, before any of the grid is made."""
    before = len(faults)
    with faults.at(Node(None)):
        for size in sizes:
            require_few(*size)
    if len(faults) > before:
        faults.settle()


def read_seeds(given: int | list[int]) -> list[int]:
    require_few(given if isinstance(given, int) else len(given))
    seeds = seed_list(given)
    if len({*seeds}) < len(seeds) or max(seeds) >= 2**40:
        raise InputError("The seeds must differ from each other, and be below 2**40.")
    return seeds
