"""What a study of either kind comes to: jobs, their cargo, and a way to read their results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, final

import pandas as pd

from errorbar._errors import InputError
from errorbar._files import StrPath
from errorbar.experiments.comparing import seed_list
from errorbar.experiments.engines.base import Cargo, Engine
from errorbar.experiments.jobs.job import Job
from errorbar.experiments.jobs.running import Outcome
from errorbar.experiments.jobs.store import Folder

MOST_JOBS, MOST_CANDIDATES = 1_000_000, 100_000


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
    def cargo(self) -> Mapping[str, Cargo]: ...

    @property
    def candidates(self) -> Mapping[str, Sequence[str]]:
        """For each data set, the labels of what is tried on it."""

    @property
    def notes(self) -> Sequence[str]:
        """What is skipped, and why."""

    def findings(self, outcomes: Sequence[Outcome], folder: Folder, engine: Engine) -> Findings: ...


def require_few(number: int, what: str = "jobs") -> None:
    most = MOST_JOBS if what == "jobs" else MOST_CANDIDATES
    if number > most:
        shown = f"{min(number, 10**18):,}"
        raise InputError(
            f"A study can have {most:,} {what}, but this has at least {shown}. Vary less, or split "
            "it into several files."
        )


def read_seeds(given: int | list[int]) -> list[int]:
    require_few(given if isinstance(given, int) else len(given))
    seeds = seed_list(given)
    if len({*seeds}) < len(seeds) or max(seeds) >= 2**40:
        raise InputError("The seeds must differ from each other, and be below 2**40.")
    return seeds
