"""Fill settings from a node, and note every fault at its own key."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from errorbar._errors import InputError, suggest
from errorbar._settings import Named, Settings
from errorbar.studies.nodes import Faults, Node

S = TypeVar("S", bound=Settings)
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def fill(
    cls: type[S], node: Node, faults: Faults, *, base: Any = (), also: Iterable[str] = ()
) -> S:
    """Return the settings with defaults in place of faulty values, so that checks can go on.

    Args:
        base: Values for the keys that the node lacks.
        also: Keys that the caller reads.
    """
    if not (node.is_mapping or node.value is None):
        first = next(iter(cls.model_fields), "key")
        faults.add(node, f"Give keys and values, as in {{{first}: ...}}, not {node.plain()!r:.60}.")
    fields = {field.alias or name: field for name, field in cls.model_fields.items()}
    values = dict(base)
    for key, one in node.items():
        if key in also:
            continue
        if key not in fields:
            faults.add(one, _refusal(cls, key, [*fields, *also]))
        elif one.value is not None or NoneType in _kinds(fields[key].annotation):
            values[key] = _value(fields[key].annotation, one, faults)
    while True:
        made, errors = _validated(cls, values)
        wrong = dict[str, list[Any]]()
        for error in errors:
            wrong.setdefault(str(error["loc"][0]) if error["loc"] else "", []).append(error)
        for key, own in wrong.items():
            faults.add(node[key] if key else node, _explain(own, node[key]))
        if not wrong:
            return made
        if not wrong.keys() <= values.keys():
            return cls.model_construct()
        values = {key: value for key, value in values.items() if key not in wrong}


def no_key(key: str, known: Iterable[str]) -> str:
    if ":" in key or "=" in key:
        return f"There is no key {key!r}. Put a colon and a space between a key and its value."
    names = list(known)
    return f"There is no key {key!r}. {suggest(key, names) if names else 'This takes none.'}"


def _refusal(cls: type[Settings], key: str, known: list[str]) -> str:
    """The class may have its own advice for a key that belongs elsewhere."""
    errors = _validated(cls, {key: ""})[1] if key != "self" else []
    causes = [error.get("ctx", {}).get("error") for error in errors if not error["loc"]]
    return next((str(c) for c in causes if isinstance(c, InputError)), no_key(key, known))


def _validated(cls: type[S], values: Mapping[str, Any]) -> tuple[S, list[Any]]:
    made = cls.__new__(cls)
    try:
        BaseModel.__init__(made, **values)  # That of `Settings` tells only the first fault.
    except ValidationError as error:
        return made, error.errors()
    except TypeError as error:  # From a validator that got a shape that it did not expect.
        return made, [{"loc": (), "type": "", "msg": f"A value has the wrong form ({error})"}]
    return made, []


def _value(annotation: Any, node: Node, faults: Faults) -> Any:
    kinds = _kinds(annotation) - {NoneType}
    only = next(iter(kinds)) if len(kinds) == 1 else None
    if isinstance(only, type) and issubclass(only, Settings) and not issubclass(only, Named):
        return None if node.value is None else fill(only, node, faults)
    if bool in kinds and (node.written or "").lower() in _SWITCHES:
        return _SWITCHES[(node.written or "").lower()]
    if get_origin(annotation) is tuple and not (node.is_list or node.is_mapping):
        node = replace(node, value=[node])
    # As text, true is refused where a number is wanted, and not taken for 1.
    stray = isinstance(node.value, bool) and not kinds & {bool, Any}
    return node.plain(as_text=kinds == {str} or stray)


def _kinds(annotation: Any) -> frozenset[Any]:
    """Return the types of the scalars that it takes."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return frozenset(map(type, parts))
    parts = parts[:1] if origin is Annotated else parts
    inner = [_kinds(part) for part in parts if part is not Ellipsis and not isinstance(part, list)]
    return frozenset().union(*inner) if inner else frozenset([annotation])


def _explain(errors: list[Any], node: Node) -> str:
    """A union gives an error for each of its types. One about a value tells the most."""
    error = min(errors, key=lambda one: one["type"].endswith(("_type", "_parsing")))
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        return str(cause)
    if error["type"] == "missing" and len(error["loc"]) == 1:
        return "This key is needed. Add it."
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").split(", ")
        return f"{error['input']!r:.60} is no choice. " + suggest(
            error["input"], [one.strip("'") for one in choices]
        )
    message = error["msg"].replace("Input should", "It should").replace("tuple", "list")
    message = message.partition(", unable to")[0]
    return f"Cannot take {node.plain()!r:.60}. {message}." if error["loc"] else f"{message}."
