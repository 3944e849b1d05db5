"""One description for functions, classes, their members and commands."""

from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin


@dataclass(frozen=True)
class Parameter:
    """An argument, a setting or a flag.

    Attributes:
        default: As it is written in code. None if a value is required.
        position: Counted from 1. None if it can only be given by name.
        by_name: Whether it can be given by name.
        heading: For a flag, its heading in `--help`.
    """

    name: str
    hint: Any
    default: str | None
    position: int | None = None
    by_name: bool = True
    text: str = ""
    heading: str = ""


@dataclass(frozen=True)
class Entry:
    """One public thing.

    Attributes:
        name: As users write it, such as "eb.Model.predict". A type with no public name, such as
            "Verdict", has no prefix.
        source: The function or class itself.
        parameters: None if users do not call it.
        hint: The type of an attribute, or of a function's result.
        bases: The public classes whose members it has too.
        extension: Whether it is for those who write a method, a head or a detector.
    """

    name: str
    kind: Literal["function", "class", "attribute", "command"]
    text: str
    source: Any = None
    parameters: tuple[Parameter, ...] | None = None
    hint: Any = Any
    members: tuple["Entry", ...] = ()
    bases: tuple[str, ...] = ()
    extension: bool = False


def choices(hint: Any) -> list[Any]:
    """Return the values of every `Literal` in a type."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return list(dict.fromkeys(value for part in get_args(hint) for value in choices(part)))
