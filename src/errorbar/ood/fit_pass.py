"""One pass over the normal examples, which serves any number of detectors."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, final

import numpy as np

from errorbar._arrays import Floats
from errorbar._errors import InputError, warn
from errorbar.data.source import Batches
from errorbar.ood.detectors.base import Detector
from errorbar.ood.detectors.names import label
from errorbar.ood.detectors.plans import HELD_OUT, Plan, State
from errorbar.ood.hold_out import Keys, Overlap, hold_out
from errorbar.ood.known import KEEPS_EXAMPLES, Known, UnsuitableError
from errorbar.ood.reading.reader import Reader
from errorbar.ood.rows import Rows
from errorbar.ood.summaries import Summary, shared
from errorbar.ood.trained_examples import hold_out_unseen
from errorbar.ood.wording import named

T = TypeVar("T")
DEFAULT_SHARE = 0.2


@final
class Fitted(NamedTuple):
    detector: Detector
    plan: Plan
    state: State
    caveats: Sequence[str] = ()
    keeps_examples: bool = False

    def score(self, rows: Rows) -> Floats:
        return self.plan.score(self.state, rows)


def columns_for(plans: Iterable[Plan]) -> set[Hashable]:
    needs = (need for plan in plans for need in plan.needs())
    return {need for need in needs if not isinstance(need, Summary) and need != HELD_OUT}


def scores_of(fitted: Collection[Fitted], blocks: Iterable[Rows]) -> Floats:
    """Return shape `(detector, example)`."""
    parts = [np.array([one.score(rows) for one in fitted]) for rows in blocks]
    return np.concatenate(parts, axis=1) if parts else np.zeros((len(fitted), 0))


@final
class FitPass:
    """Detectors that have been fitted together.

    The held-out rows are in random order. Detectors may learn from the first third. The second
    third chooses among them, if there is a choice to make. The others set the threshold.

    Args:
        detectors: Each with whether it is required. The others are skipped if they are unsuitable.

    Attributes:
        fitted, skipped: By label; the latter with the reason.
        size: The number of rows that went into the summaries.
        reused: Whether the held-out rows are mostly copies of those, by more than chance.
    """

    def __init__(self, reader: Reader, detectors: Iterable[tuple[Detector, bool]]) -> None:
        self._reader, self._required, self.size = reader, set[str](), 0
        self.skipped: dict[str, str] = {}
        self.fitted: dict[str, Fitted] = {}
        self._plans: dict[str, tuple[Detector, Plan]] = {}
        for detector, required in detectors:
            name = label(detector)
            self._required |= {name} if required else set()
            if plan := self._attempt(name, detector._plan, reader.anatomy):
                self._plans[name] = detector, plan
        self._require_some(self._plans)

    def learn(self, data: Batches, held_out: Any, seed: int, *, show: bool) -> None:
        plans = [plan for _, plan in self._plans.values()]
        summaries = shared(n for p in plans for n in p.needs() if isinstance(n, Summary))
        keys, columns = Keys(_checked_seed(seed)), columns_for(plans)
        overlap = Overlap()

        def add(rows: Rows) -> None:
            self.size += len(rows)
            for summary in {*summaries.values()} if len(rows) else ():
                summary.add(rows)
            overlap.add(rows)

        blocks = self._reader.read(data, columns, "Fitting" * show)
        if held_out is None or isinstance(held_out, Real):
            self.held = hold_out_unseen(map(keys, blocks), _checked_share(held_out), add)
            repeated = f"the held-out part of {named('x')} is in the rest of {named('x')} too"
        else:
            given = self._reader.read(self._reader.open(held_out, filled="held_out"), columns)
            self.held = hold_out(map(Keys(seed + 1), given), 1.0, lambda _: None)
            repeated = f"{named('held_out')} is in {named('x')} too"
            for rows in map(keys, blocks):
                add(rows)
        if not self.size:
            raise InputError("There are too few examples to hold some out. Give more.")
        share = overlap.share(self.held)
        self.reused = share > max(0.5, overlap.twins + 0.25)
        if share > 0.5:
            warn(
                f"{share:.0%} of {repeated}. Unless new examples repeat the old ones as often, "
                "too many will be flagged. Hold out other examples."
            )
        known = Known(summaries, self.held._take(slice(len(self.held) // 3)))
        for name, (detector, plan) in self._plans.items():
            state, caveats = self._attempt(name, plan.fit, known), known._taken_caveats()
            if state is not None:
                told = [caveat for caveat in caveats if caveat != KEEPS_EXAMPLES]
                self.fitted[name] = Fitted(detector, plan, state, told, told != caveats)
        self._require_some(self.fitted)

    def first_unused(self, fitted: Fitted) -> int:
        """Return where the held-out rows start that this detector has not learnt from."""
        return len(self.held) // 3 if HELD_OUT in fitted.plan.needs() else 0

    def _attempt(self, name: str, step: Callable[[Any], T], argument: Any) -> T | None:
        try:
            return step(argument)
        except UnsuitableError as error:
            if name in self._required:
                raise InputError(f"{name} {error}.") from None
            self.skipped[name] = f"It {error}."
            return None

    def _require_some(self, usable: Mapping[str, Any]) -> None:
        if not usable:
            name, reason = next(iter(self.skipped.items()))
            raise InputError(f"No detector can be used. {name}: {reason}")


def _checked_share(held_out: Any) -> float:
    if held_out is not None and (isinstance(held_out, bool) or not 0 <= held_out < 1):
        raise InputError(
            f"held_out must be examples, or a share of x such as 0.2, but got {held_out!r}."
        )
    return DEFAULT_SHARE if held_out is None else float(held_out)


def _checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed must be a whole number from 0 up, but got {seed!r}.")
    return int(seed)
