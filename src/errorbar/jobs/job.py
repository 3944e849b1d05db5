"""The unit of work, which gives one result."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, final

from errorbar.jobs.store import Store

# Part of every key. Raise it when a changed default or method makes earlier results incomparable.
REVISION = 2
# The cells that name a job, its scores, and its costs.
TableRow = tuple[Mapping[str, Any], Mapping[str, Any], Mapping[str, Any]]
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


class Job(ABC):
    """It names its data set as `data`. A worker gets that separately."""

    data: str

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Everything that decides its result, as JSON."""

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def run(self, shared_data: Any, context: JobContext, /) -> dict[str, Any]:
        """Return JSON, in which numbers may also be infinite."""

    @abstractmethod
    def rows(self, result: Mapping[str, Any]) -> Iterator[TableRow]:
        """Yield its rows of the table of results. The result is empty until it has one."""

    @cached_property
    def key(self) -> str:
        return key_of(self.settings)

    @property
    def needs(self) -> str:
        """The key of its shared data."""
        return self.data

    @property
    def bundle(self) -> Hashable:
        """Equal for jobs that share work."""
        return self.key


def key_of(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]
