"""Do the jobs that have no result yet, on any engine."""

import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, final

from errorbar._errors import InputError, warn
from errorbar._progress import progress_bar
from errorbar.jobs import records
from errorbar.jobs.engines.base import Engine, SharedData
from errorbar.jobs.job import Bundle, Job, Options
from errorbar.jobs.store import Folder


@final
class Outcome(NamedTuple):
    """A job with its saved document, or with the reason for its failure, or so far with neither."""

    job: Any
    record: dict[str, Any] | None = None
    error: str | None = None

    @property
    def status(self) -> str:
        return "done" if self.record else "missing" if self.error is None else "failed"


def outcomes_of(jobs: Iterable[Job], folder: Folder) -> list[Outcome]:
    return [
        Outcome(job, record)
        if (record := records.read_result(folder, job.key))
        else Outcome(job, error=records.read_failure(folder, job.key))
        for job in jobs
    ]


def bundled(jobs: Iterable[Job]) -> list[list[Job]]:
    """Group the jobs that share work, in the order given. Equal jobs count once."""
    bundles: dict[Hashable, list[Job]] = {}
    for job in {job.key: job for job in jobs}.values():
        bundles.setdefault(job.bundle, []).append(job)
    return list(bundles.values())


def execute(
    bundles: Sequence[Sequence[Job]],
    shared_data: Mapping[str, SharedData],
    engine: Engine,
    folder: Folder,
    *,
    budget: float | None = None,
    options: Options = Options(),  # noqa: B008
    progress: bool = True,
) -> int:
    """Return how many results are new. Jobs that failed before are tried again.

    Args:
        budget: The seconds after which no job starts, and training stops at a checkpoint.
    """
    check_budget(budget)
    options = replace(options, deadline=None if budget is None else time.time() + budget)

    def missing(jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if records.read_result(folder, job.key) is None]

    def tasks(waiting: Iterable[Sequence[Job]]) -> Iterator[Bundle]:
        for jobs in waiting:
            if options.is_late:
                return
            # Another run may have done some since.
            if left := missing(jobs):
                for job in left:
                    folder.remove(records.failure_name(job.key))
                yield Bundle(left, options)

    waiting = list(filter(None, map(missing, bundles)))
    total, done, new = sum(map(len, waiting)), 0, 0
    with progress_bar("Jobs", total, show=progress) as report:
        # A worker may die for no fault of its job, which therefore gets one more try, alone.
        for last in (False, True):
            again: list[list[Job]] = []
            ended: Any = engine(tasks(waiting), shared_data, folder) if waiting else (_ for _ in ())
            with closing(ended):
                for task, fault in ended:
                    left = missing(task.jobs)
                    lost = [j for j in left if fault and not records.read_failure(folder, j.key)]
                    if lost and last:
                        records.write_failure(folder, lost[0], fault)
                    elif lost:
                        warn(f"{lost[0].label} was cut short, and will be tried again. {fault}")
                        again += [[job] for job in lost]
                    new += len(task.jobs) - len(left)
                    report(done := done + len(task.jobs) - len(lost) * (not last))
            waiting = again
    return new


def check_budget(budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, int | float) and budget > 0):
        raise InputError(f"budget must be a positive number of seconds, but got {budget!r}.")
