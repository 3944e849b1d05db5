"""A detector, bound to the layers of one network. Equal plans share their fits and scores."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, final

import numpy as np

from errorbar._arrays import Floats, read_only, to_numpy
from errorbar._errors import InputError
from errorbar.ood.detectors.aggregation import Aggregation, aggregate, telling
from errorbar.ood.known import Known, UnsuitableError
from errorbar.ood.rows import FEATURES, Rows, Tap

# Arrays by name. Plans nest the states of their parts.
State: TypeAlias = dict[str, Any]
HELD_OUT = "held_out"


class Plan(ABC):
    @abstractmethod
    def needs(self) -> Iterator[Hashable]:
        """Yield the columns and summaries that it reads, and `HELD_OUT` if it learns from those."""

    @abstractmethod
    def _fit(self, known: Known) -> State: ...

    @abstractmethod
    def _score(self, state: State, rows: Rows) -> Floats: ...

    @cached_property
    def _key(self) -> str:
        return repr(self)

    def fit(self, known: Known) -> State:
        return known._cached(self._key, lambda: self._fit(known))

    def score(self, state: State, rows: Rows) -> Floats:
        if self._key not in rows._scores:
            rows._scores[self._key] = self._score(state, rows)
        return rows._scores[self._key]


@final
@dataclass(frozen=True, repr=False)
class Single(Plan):
    """One `Detector` on one layer, which a `Shaping` may change first."""

    detector: Any
    tap: Tap = FEATURES
    shaping: Any = None

    def __repr__(self) -> str:
        return repr((self.detector.name, self.detector, self.tap))

    def needs(self) -> Iterator[Hashable]:
        yield self.tap
        yield from self.detector._needs(self.tap)
        yield from self.shaping._needs() if self.shaping else ()

    def _fit(self, known: Known) -> State:
        shaping, state = self.shaping, {}
        if shaping:
            state["shaping"] = known._cached(shaping, lambda: shaping._fit(known))
        found = self.detector.fit(known._seen_as(self.tap, lambda rows: self._seen(state, rows)))
        return state | {"own": _arrays(found, self.detector.name)}

    def _score(self, state: State, rows: Rows) -> Floats:
        found = self.detector.score(state.get("own", {}), self._seen(state, rows._at(self.tap)))
        scores, name = to_numpy(found, "scores"), self.detector.name
        if scores.shape != (len(rows),) or scores.dtype.kind not in "biuf":
            raise InputError(
                f"{name} must give one number for each of {len(rows)} examples, but gave shape "
                f"{scores.shape} and type {scores.dtype}."
            )
        if not np.isfinite(scores).all():
            raise InputError(
                f"{name} gave scores that are NaN or infinite. Check the size of the features."
            )
        return scores.astype(np.float64)

    def _seen(self, state: State, rows: Rows) -> Rows:
        return self.shaping._shaped(state.get("shaping", {}), rows) if self.shaping else rows


@final
@dataclass(frozen=True)
class Joint(Plan):
    """Several plans as one. A `forgiving` one leaves out those that do not suit the data."""

    parts: tuple[Plan, ...]
    aggregation: Aggregation
    forgiving: bool = False

    def needs(self) -> Iterator[Hashable]:
        yield HELD_OUT
        for part in self.parts:
            yield from part.needs()

    def _fit(self, known: Known) -> State:
        states, held_out = {}, known.held_out
        for index, part in enumerate(self.parts):
            if (state := _flawless(part, known) if self.forgiving else part.fit(known)) is not None:
                states[index] = state
        if not states:
            raise UnsuitableError("finds no detector that suits these data. Give more examples")
        reference = np.sort([self.parts[i].score(state, held_out) for i, state in states.items()])
        chosen = telling(self.aggregation, reference)
        kept = np.array(list(states))[chosen]
        return {"kept": kept, "reference": reference[chosen]} | {str(i): states[i] for i in kept}

    def _score(self, state: State, rows: Rows) -> Floats:
        scores = [self.parts[i].score(state.get(str(i), {}), rows) for i in state["kept"]]
        return aggregate(self.aggregation, state["reference"], np.array(scores))


def _flawless(plan: Plan, known: Known) -> State | None:
    """Return the state, unless the data break an assumption of the plan."""
    start = len(known._caveats)
    try:
        state = plan.fit(known)
    except UnsuitableError:
        state = None
    caveats, known._caveats[start:] = known._caveats[start:], []
    return None if caveats else state


def _arrays(found: Any, name: str) -> State:
    """Make what a detector has learnt fit for a file, and safe to share."""
    arrays = (
        {str(k): to_numpy(v, k) for k, v in found.items()} if isinstance(found, Mapping) else None
    )
    if arrays is None or any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise InputError(f"The fit of {name} must return a dictionary of numbers and arrays.")
    return {k: read_only(v) if v.flags.writeable else v for k, v in arrays.items()}
