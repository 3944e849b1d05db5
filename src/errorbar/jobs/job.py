"""The unit of work, which gives one result, and the bundle in which a worker gets several."""

import time
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, final

from errorbar._errors import ErrorbarError, ErrorbarWarning
from errorbar.jobs import records
from errorbar.jobs.store import Store

T = TypeVar("T")


class OutOfTimeError(BaseException):
    """The budget is spent. It is no `Exception`, so that nothing takes it for a failure."""


@final
@dataclass(frozen=True)
class Options:
    """What changes how jobs run, but not their results.

    Attributes:
        deadline: By the wall clock, which other machines share.
    """

    checkpoint_seconds: float = 60.0
    deadline: float | None = None

    @property
    def is_late(self) -> bool:
        return self.deadline is not None and time.time() > self.deadline


@final
@dataclass
class JobContext:
    """What the jobs of one bundle have in common."""

    store: Store
    options: Options
    _kept: dict[str, tuple[Hashable, Any, Exception | None]] = field(default_factory=dict)
    _needless: dict[str, list[str]] = field(default_factory=dict)

    @property
    def is_late(self) -> bool:
        return self.options.is_late

    def require_time(self) -> None:
        if self.is_late:
            raise OutOfTimeError

    def once(self, slot: str, key: Hashable, make: Callable[[], T]) -> T:
        """Make something, or fail, only once for neighbouring jobs. A slot holds one thing."""
        if slot not in self._kept or self._kept[slot][0] != key:
            self._empty(slot)
            try:
                self._kept[slot] = key, make(), None
            except Exception as error:
                self._kept[slot] = key, None, error
        _, value, failure = self._kept[slot]
        if failure is not None:
            raise failure
        return value

    def remove_with(self, slot: str, name: str) -> None:
        """Remove a file from the store once the jobs that use this slot are over."""
        self._needless.setdefault(slot, []).append(name)

    def clear(self) -> None:
        for slot in [*self._kept]:
            self._empty(slot)

    def _empty(self, slot: str) -> None:
        self._kept.pop(slot, None)
        for name in self._needless.pop(slot, ()):
            self.store.remove(name)


class Job(records.Recorded, Protocol):
    @property
    def needs(self) -> str:
        """The key of its shared data."""

    @property
    def bundle(self) -> Hashable:
        """Equal for jobs that share work."""

    def run(self, shared_data: Any, context: JobContext, /) -> dict[str, Any]:
        """Return JSON, in which numbers may also be infinite."""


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
