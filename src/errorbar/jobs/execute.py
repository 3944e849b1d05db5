"""Do the jobs that have no result yet, on any engine."""

import time
import traceback
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import pandas as pd

from errorbar._errors import ErrorbarError, ErrorbarWarning, InputError, warn
from errorbar._progress import progress_bar
from errorbar.data.tables import headed
from errorbar.jobs import records
from errorbar.jobs.engines.base import Engine, SharedData
from errorbar.jobs.job import Job, JobContext, Options, OutOfTimeError
from errorbar.jobs.store import Folder, Store

RESULTS = headed("results", "data,(candidate|net),.*,status,error,(caveats,)?key")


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


def results_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Return the rows of all jobs, with their scores in the middle."""
    rows = []
    for one in outcomes:
        result = one.record["result"] if one.record else {}
        end = {"status": one.status, "error": one.error or ""}
        end |= {"caveats": " ".join(result.get("caveats", ())), "key": one.job.key}
        rows += [(names, scores, costs | end) for names, scores, costs in one.job.rows(result)]
    frame = pd.concat([pd.DataFrame(list(part)) for part in zip(*rows, strict=True)], axis=1)
    return frame.astype({name: "Int64" for name in frame.columns if name.endswith("_rows")})


@final
@dataclass(frozen=True, eq=False)
class Bundle:
    """A task. Each job's result, or its failure, is written as soon as it is known."""

    jobs: Sequence[Job]
    options: Options

    @property
    def needs(self) -> str:
        return self.jobs[0].needs

    @property
    def is_late(self) -> bool:
        return self.options.is_late

    def __call__(self, shared_data: Any, store: Store) -> None:
        context = JobContext(store, self.options)
        try:
            for job in self.jobs:
                context.require_time()
                # Another run may have done it while this task waited.
                if records.read_result(store, job.key) is None:
                    _perform(job, shared_data, context)
        except OutOfTimeError:
            return
        context.clear()


def _perform(job: Job, shared_data: Any, context: JobContext) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ErrorbarWarning)
        try:
            result = job.run(shared_data, context)
        except Exception as error:
            reason = f"{type(error).__name__}: " * (not isinstance(error, ErrorbarError))
            records.write_failure(context.store, job, f"{reason}{error}", traceback.format_exc())
            return
    ours = [str(one.message) for one in caught if one.category is ErrorbarWarning]
    result["caveats"] = list(dict.fromkeys([*result.get("caveats", ()), *ours]))
    records.write_result(context.store, job, result)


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
) -> None:
    """Do those that have no result. Jobs that failed before are tried again.

    Args:
        budget: The seconds after which no job starts, and training stops at a checkpoint.
    """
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
    total, done = sum(map(len, waiting)), 0
    with progress_bar("Jobs", total, show=progress) as report:
        # A worker may die for no fault of its job, which therefore gets one more try, alone.
        for last in (False, True):
            if not waiting:
                return
            again: list[list[Job]] = []
            ended: Any = engine(tasks(waiting), shared_data, folder)
            with closing(ended):
                for task, fault in ended:
                    left = missing(task.jobs)
                    lost = [j for j in left if fault and not records.read_failure(folder, j.key)]
                    if lost and last:
                        records.write_failure(folder, lost[0], fault)
                    elif lost:
                        warn(f"{lost[0].label} was cut short, and will be tried again. {fault}")
                        again += [[job] for job in lost]
                    report(done := done + len(task.jobs) - len(lost) * (not last))
            waiting = again


def check_budget(budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, int | float) and budget > 0):
        raise InputError(f"budget must be a positive number of seconds, but got {budget!r}.")
