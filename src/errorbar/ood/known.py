"""What a detector learns from."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from typing import Any, TypeVar, final

from errorbar._errors import InputError
from errorbar.ood.rows import FEATURES, Rows, Tap
from errorbar.ood.summaries import Sample, Summary
from errorbar.ood.wording import named

T = TypeVar("T")
S = TypeVar("S", bound=Summary)
FEWEST = 10  # A mean of fewer distinct examples says too much about each.
KEEPS_EXAMPLES = "It keeps single examples."  # Among the caveats, but never shown.


class UnsuitableError(InputError):
    """A detector cannot work with this network or these data. Its text follows its name."""


@final
class Known:
    """The normal examples, as a detector sees them."""

    def __init__(self, summaries: Mapping[Summary, Any], held_out: Rows) -> None:
        self._summaries, self._held_out, self._tap = summaries, held_out, FEATURES
        self._origin = held_out._origin
        self._view: Callable[[Rows], Rows] = lambda rows: rows
        self._memo: dict[Hashable, Any] = {}
        self._caveats: list[str] = []

    @property
    def rows(self) -> Rows:
        """A uniform sample of at most 10,000 training rows."""
        return self._view(self._summary(Sample(self._tap, whole=True)).rows)

    @property
    def held_out(self) -> Rows:
        """Normal rows that are not among the training rows, and that set no threshold."""
        if len(self._held_out) < 2:
            raise UnsuitableError(
                f"needs held-out examples to learn from. Give at least 6 as {named('held_out')}, "
                f"or a share of {named('x')} that holds as many"
            )
        return self._view(self._held_out._at(self._tap))

    def _summary(self, request: S) -> S:
        return self._summaries[request]

    def _seen_as(self, tap: Tap, view: Callable[[Rows], Rows] | None = None) -> "Known":
        other = copy(self)
        other._tap, other._view = tap, view or self._view
        return other

    def _cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Share work between detectors. Each one that uses it gets its caveats."""
        if key not in self._memo:
            start = len(self._caveats)
            self._memo[key] = make(), self._caveats[start:]
        value, caveats = self._memo[key]
        self._caveats += caveats
        return value

    def _warn(self, caveat: str) -> None:
        self._caveats.append(caveat)

    def _keeps_groups(self, sizes: Iterable[float]) -> None:
        """Take note that the state describes groups of so many examples."""
        self._caveats += [KEEPS_EXAMPLES] * bool(min(sizes) < FEWEST)

    def _taken_caveats(self) -> list[str]:
        caveats, self._caveats[:] = list(dict.fromkeys(self._caveats)), []
        return caveats
