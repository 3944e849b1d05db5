"""Advice for a keyword or flag that is a fair guess, but belongs to another function."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import ParamSpec, TypeVar

from errorbar._errors import suggest

P = ParamSpec("P")
T = TypeVar("T")

_GROUPING = ("group", "groups", "unit", "units")
# The function's own keyword, how to write it, and the guesses that belong inside it.
_NESTED = {
    "training": (
        "Training",
        ("epochs", "batch_size", "learning_rate", "device", "freeze", "optimiser", "class_weights"),
    ),
    "columns": ("Columns", ("drop", "categorical", "numeric", "missing", "dates", "decimal")),
    "images": ("Images", ("size", "tile", "normalise", "augment")),
}


def grouping_advice(wrong: str, known: Collection[str], spelling: str = "{}=") -> str | None:
    """Tell `group`, `groups` and `units` apart, since the nearest spelling is the wrong one."""
    if wrong not in _GROUPING:
        return None
    group, groups, units = map(spelling.format, ("group", "groups", "units"))
    related = "For rows that are not independent, such as one patient's,"
    if "units" in known:
        return f"{related} use {units}." + f" To score each group apart, use {groups}." * (
            "groups" in known
        )
    if "group" in known:
        return f"{related} use {group}."
    if "groups" in known:
        return (
            f"To cover each of a few large groups, such as sites, use {groups}. {related} "
            "calibrate on one row of each."
        )
    return None


def explains_keywords(**advice: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make the `TypeError` for an unknown keyword say what to write. `advice` is by keyword."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        known = [name for name in inspect.signature(function).parameters if name != "self"]

        @functools.wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
            for wrong in keywords:
                if wrong not in known:
                    remedy = advice.get(wrong) or _remedy(wrong, known)
                    raise TypeError(f"{function.__qualname__}() takes no {wrong}=. {remedy}")
            return function(*arguments, **keywords)

        return checked

    return decorate


def _remedy(wrong: str, known: list[str]) -> str:
    for keyword, (settings, fields) in _NESTED.items():
        if keyword in known and wrong in fields:
            return f"Use {keyword}=eb.{settings}({wrong}=...)."
    if wrong == "target" and "y" in known:
        return "Give the target as y."
    if wrong in ("level", "alpha") and "level" not in known:
        return "Choose the level afterwards, as in p.interval(0.9) or p.sets(0.9)."
    return grouping_advice(wrong, known) or suggest(wrong, known)
