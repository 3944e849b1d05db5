"""Spell a type for a reader."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin

import numpy as np
from annotated_types import Ge, Gt, Le, Lt
from numpy.typing import ArrayLike

_SIGNS = {Gt: ("gt", ">"), Ge: ("ge", "≥"), Lt: ("lt", "<"), Le: ("le", "≤")}


def spell(hint: Any) -> str:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(hint, ForwardRef | str):
        return getattr(hint, "__forward_arg__", hint)
    if origin is Annotated:
        return spell(parts[0])
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin in (Union, UnionType):
        array = set(get_args(ArrayLike))
        if array and array <= set(parts):
            parts = ("ArrayLike", *(part for part in parts if part not in array))
        return " | ".join(dict.fromkeys(map(spell, parts)))
    name = getattr(origin, "__name__", str(origin))
    if origin is np.ndarray or name == "NDArray":
        return "ndarray"
    if origin is Callable or name == "PathLike":
        return name
    if parts:
        return f"{name}[{', '.join(map(spell, parts))}]"
    return {NoneType: "None", Ellipsis: "..."}.get(hint, name)


def bounds(constraints: Any) -> list[str]:
    """Return the limits on a number, such as "> 0", from pydantic's metadata or from a type."""
    if type(constraints) in _SIGNS:
        attribute, sign = _SIGNS[type(constraints)]
        return [f"{sign} {getattr(constraints, attribute):g}"]
    inner = constraints if isinstance(constraints, list) else get_args(constraints)
    inner = [*inner, *getattr(constraints, "metadata", ())]
    return list(dict.fromkeys(limit for part in inner for limit in bounds(part)))
