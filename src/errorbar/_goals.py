"""What is wanted of an objective."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from errorbar._errors import InputError, listing

Goal = str | float
"""One of "max" and "min", or the value to hit."""


def utility(values: Any, goal: Goal) -> Any:
    """Higher is better."""
    return values if goal == "max" else -values if goal == "min" else -abs(values - goal)


def by_objective(given: Any, names: Sequence[str], what: str) -> dict[str, Any]:
    """Spread one setting, a list or a dictionary over the outcomes."""
    if isinstance(given, list | tuple) and len(given) == len(names):
        return dict(zip(names, given, strict=True))
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    known = {name.casefold(): name for name in names}
    if unknown := [key for key in given if str(key).casefold() not in known]:
        raise InputError(f"{what} names {listing(unknown)}, but y has {listing(names)}.")
    return {known[str(key).casefold()]: value for key, value in given.items()}


def read_goals(goal: Any, names: Sequence[str]) -> dict[str, Goal]:
    goals = dict.fromkeys(names, "max") | by_objective(goal, names, "goal")
    for name, one in goals.items():
        if isinstance(one, str) and one.lower()[3:] in ("", "imise", "imize", "imum"):
            goals[name] = one = one.lower()[:3]
        number = isinstance(one, Real) and not isinstance(one, bool) and math.isfinite(one)
        if not (number or one in ("max", "min")):
            raise InputError(f"goal must be 'maximise', 'minimise' or a value to hit, not {one!r}.")
    return dict(goals)
