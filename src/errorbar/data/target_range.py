"""The values that a numeric target can take: as the user states them, or as its values show."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self, final

import numpy as np
from pydantic import model_validator

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError, count, on_command_line, suggest
from errorbar._settings import Settings

Bounds = tuple[float | None, float | None]

_FEWEST_ON_BOUND = 5
_FULL_MARKS = (1.0, 100.0)
_LARGEST_COUNT = 1000  # If most are larger, nobody cares that they are whole.
_STRAY = 0.5
_EXAMPLE = ("bounds=(0, 100)", "--bounds 0 100")


@final
class Range(Settings):
    """The ends of a target's range, each None if it has none.

    Attributes:
        whole: It takes only whole numbers, from `low` up.
    """

    low: float | None = None
    high: float | None = None
    whole: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        low, high, _ = self.limits
        if low > high or (self.whole and self.low is None):
            raise ValueError("its ends are not in order")
        return self

    @classmethod
    def of(cls, y: Floats, name: str, stated: Bounds | None) -> Self:
        if y.min() == y.max():
            return cls(low=y[0], high=y[0])
        low, high = _recognise(y) if stated is None else _check(y, name, stated)
        whole = low is not None and not (np.append(y, [low, high or 0]) % 1).any()
        small = np.subtract(*np.quantile(y, [0.75, 0.25])) <= _LARGEST_COUNT
        # A few whole numbers may be so by chance.
        return cls(low=low, high=high, whole=bool(whole and small and len(y) >= 10))

    @property
    def limits(self) -> tuple[float, float, float]:
        """The arguments of `Bounded`."""
        low, high = self.low, self.high
        return -np.inf if low is None else low, np.inf if high is None else high, 1.0 * self.whole

    def __bool__(self) -> bool:
        return self.low is not None or self.high is not None

    def __str__(self) -> str:
        kind = "a whole number, " * self.whole
        if self.low is None or self.high is None:
            return (
                f"{kind}at most {self.high:g}"
                if self.low is None
                else f"{kind}at least {self.low:g}"
            )
        return (
            f"always {self.low:g}"
            if self.low == self.high
            else f"{kind}from {self.low:g} to {self.high:g}"
        )


def _recognise(y: Floats) -> Bounds:
    """Bound a target only where its values would have crossed the bound if they could."""
    values, counts = np.unique(y, return_counts=True)
    percent = values[0] >= 0 and values[-1] in _FULL_MARKS
    high = values[-1] if _ends_abruptly(counts[::-1], natural=percent) else None
    if _ends_abruptly(counts, natural=values[0] == 0):
        return values[0], high
    share = percent and high is not None
    return 0.0 if share or (values[0] >= 0 and _has_long_tail(y)) else None, high


def _ends_abruptly(counts: Array, *, natural: bool) -> bool:
    """Whether values pile up on the first. At a natural end, such as 0, it is enough that they
    do not peter out: a grid of settings also ends abruptly, but could go on."""
    first, usual = counts[0], counts[1:4].mean()
    if natural:
        return bool(first >= _FEWEST_ON_BOUND and first**2 >= 2 * counts[1])
    enough = max(_FEWEST_ON_BOUND, 0.01 * counts.sum(), 1.5 * usual + 3 * usual**0.5)
    return bool(first >= enough and len(counts) > 2)


def _has_long_tail(y: Floats) -> bool:
    """Whether the values crowd towards zero and trail off above, as prices and counts do."""
    low, median, high = np.quantile(y, [0.05, 0.5, 0.95])
    if high - median < 1.3 * (median - low) or high < 2 * low:
        return False
    # The Box-Cox criterion, in nats a row. A count of 0 lies one step from 1.
    y = np.minimum(y, without_strays(y)[1]) + (0 if y.min() else y[y > 0].min())
    gain = np.log(y.std() / np.log(y).std()) - np.log(y).mean() if y.std() else 0
    return bool(gain > 0.05 and gain * len(y) > 4)


def without_strays(y: Floats) -> tuple[float, float]:
    """Return the least and greatest value, but for a few that are far off even on a log scale."""
    ordered, few = np.sort(y), 1 + len(y) // 200
    offsets = ordered - np.median(y)
    if len(y) < 20 or not offsets[few:-few].any():
        return ordered[0], ordered[-1]
    z = np.arcsinh(offsets / np.quantile(np.abs(offsets[offsets != 0]), 0.68))
    reach = _STRAY * max(z[-1 - few] - z[few], 4)
    kept = ordered[(z >= z[few] - reach) & (z <= z[-1 - few] + reach)]
    return kept[0], kept[-1]


def _check(y: Floats, name: str, bounds: Bounds) -> Bounds:
    low, high, _ = Range(low=bounds[0], high=bounds[1]).limits
    if len(outside := y[(y < low) | (y > high)]):
        raise InputError(
            f"The target {name} has {count(len(outside), 'value')} outside its bounds, such as "
            f"{outside[0]:g}. Correct them, or widen the bounds."
        )
    return bounds


def read_bounds(given: Any, names: Sequence[str] | None, targets: int) -> list[Bounds | None]:
    """Return each target's bounds, from one pair for all or a pair for each of some names."""
    if not isinstance(given, Mapping):
        return [None if given is None else _pair(given)] * targets
    known = list(names or range(targets))
    for name in given.keys() - set(known):
        raise InputError(f"bounds names {name!r}, which is no target. {suggest(name, known)}")
    return [_pair(given[name]) if name in given else None for name in known]


def _pair(given: Any) -> Bounds:
    ends = list(given) if isinstance(given, tuple | list | np.ndarray) else []
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low, high = (
            side * np.inf if end is None else float(end)
            for side, end in zip((-1, 1), ends, strict=True)
        )
        if low < high:
            return None if np.isinf(low) else low, None if np.isinf(high) else high
    raise InputError(
        f"bounds must be a low end and a higher one, as in {_EXAMPLE[on_command_line()]}, but got "
        f"{given!r:.60}. An end may be None or infinite."
    )
