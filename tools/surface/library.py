"""Walk the Python API: the names in each `__all__`, and the types that they return."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from types import ModuleType, SimpleNamespace
from typing import Any, get_args, get_type_hints

import pandas as pd
from sklearn.base import BaseEstimator

import errorbar as eb
from errorbar._settings import Named, Settings
from errorbar.prediction import Continuous, Discrete
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem
from surface.docstrings import described, prose
from surface.entries import Entry, Parameter

# Of these classes, only the members that the manual teaches are public.
EXTENSION_POINTS: dict[type, str] = {
    eb.methods.Method: "name tasks heads needs_likelihood wraps fit posterior adapt",
    eb.methods.Fitted: "members facts",
    Problem: "splits training_data held_out_data",
    Train: "__call__ network",
    Members: "extras state updated select with_extras outputs law marginal draws",
    eb.heads.Head: "name likelihood counts outputs nll law",
    eb.ood.Detector: "name uses grid fit score",
    eb.ood.FeatureDetector: "",
    eb.ood.LogitDetector: "",
    eb.ood.Known: "rows held_out",
    eb.ood.Rows: "features logits predicted labels weight bias __len__",
}
INTERNAL_ARGUMENTS = {
    "eb.methods.Fitted": {"base", "held_out", "unseen", "notes", "caveats"},
    "Train.__call__": {"objective"},
    "Problem.splits": {"folds"},
}
# Users only pass these on.
OPAQUE = {"Recipe"}
# Users build these classes. They only receive any other.
BUILT_BY_USERS = (Settings, eb.Prediction, BaseEstimator, eb.Tally, eb.methods.Fitted)
OPERATORS = ("__call__", "__len__", "__getitem__", "__iter__", "__add__")


@cache
def library() -> tuple[Entry, ...]:
    """Return every public function and class."""
    public = dict(_exported(eb, "eb"))
    public |= {cls: cls.__name__ for cls in (Continuous, Discrete, Problem, Train, Members)}
    while True:
        entries = tuple(_entry(thing, name, public) for thing, name in public.items())
        returned = [cls for entry in entries for cls in _returned(entry) if cls not in public]
        if not returned:
            return entries
        public |= {cls: cls.__name__ for cls in returned}


def _exported(module: ModuleType, prefix: str) -> Iterator[tuple[Any, str]]:
    for name in module.__all__:
        thing = getattr(module, name)
        if isinstance(thing, ModuleType):
            yield from _exported(thing, f"{prefix}.{name}")
        elif callable(thing):
            yield thing, f"{prefix}.{name}"


def _returned(entry: Entry) -> Iterator[type]:
    if not entry.extension:
        for part in (entry, *entry.members):
            yield from _own_classes(part.hint)


def _own_classes(hint: Any) -> Iterator[type]:
    if _is_ours(hint) and inspect.isclass(hint) and hint.__name__ not in OPAQUE:
        yield hint
    for part in get_args(hint):
        yield from _own_classes(part)


def _is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("errorbar.")


def _entry(thing: Any, name: str, public: dict[Any, str]) -> Entry:
    if not inspect.isclass(thing):
        return _function(thing, name, [thing])
    bases = [base for base in thing.__mro__[1:] if base in public]
    if issubclass(thing, Settings) and thing not in EXTENSION_POINTS:
        bases = []
    members = [
        member
        for member in _members(thing, name)
        if not any(_same(member, other) for base in bases for other in _members(base, name))
    ]
    builtin = [b.__name__ for b in thing.__bases__ if issubclass(b, BaseException)]
    builtin = [base for base in builtin if base not in eb.__all__]
    return Entry(
        name,
        "class",
        prose(thing),
        thing,
        _constructor(thing, name),
        members=tuple(members),
        bases=(*(public[base] for base in bases), *builtin),
        extension=thing in EXTENSION_POINTS,
    )


def _same(first: Entry, second: Entry) -> bool:
    def shape(entry: Entry) -> Any:
        return entry.name, [replace(one, hint=None, text="") for one in entry.parameters or ()]

    return shape(first) == shape(second)


def _ancestors(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if _is_ours(base)]


def _constructor(cls: type, name: str) -> tuple[Parameter, ...] | None:
    if not issubclass(cls, BUILT_BY_USERS):
        return None
    if issubclass(cls, Settings):
        if inspect.isabstract(cls) and not cls.model_fields:
            return None
        hints = get_type_hints(cls, include_extras=True)
        return _parameters(cls, name, hints, described(*_ancestors(cls)))
    if inspect.isabstract(cls):
        return None
    texts = described(cls.__init__, *_ancestors(cls))
    return _parameters(cls, name, _hints(cls.__init__), texts)


def _members(cls: type, owner: str) -> list[Entry]:
    ancestors = _ancestors(cls)
    if cls in EXTENSION_POINTS:
        names = EXTENSION_POINTS[cls].split()
    elif issubclass(cls, Settings):
        names = ["name"] if issubclass(cls, Named) and inspect.isabstract(cls) else []
    else:
        found = (key for base in ancestors for key in (*inspect.get_annotations(base), *vars(base)))
        names = [key for key in dict.fromkeys(found) if key[0] != "_" or key in OPERATORS]
        # scikit-learn adds methods to each subclass, and they differ between its versions.
        names = [key for key in names if not (key.startswith("set_") and key.endswith("_request"))]
    return [_member(cls, name, f"{owner}.{name}", ancestors) for name in names]


def _member(cls: type, key: str, name: str, ancestors: list[type]) -> Entry:
    versions = [_unwrapped(vars(base)[key]) for base in ancestors if key in vars(base)]
    is_field = any(key in inspect.get_annotations(base) for base in ancestors)
    static = inspect.getattr_static(cls, key, None)
    if isinstance(static, property | cached_property):
        text = next(filter(None, map(prose, versions)), "") or described(*ancestors).get(key, "")
        return Entry(name, "attribute", text, hint=_hints(versions[0]).get("return", Any))
    if is_field:
        base = next(base for base in ancestors if key in inspect.get_annotations(base))
        hint = _resolved(inspect.get_annotations(base)[key], base.__module__)
        return Entry(name, "attribute", described(*ancestors).get(key, ""), hint=hint)
    return _function(versions[0], name, versions)


def _unwrapped(member: Any) -> Any:
    for attribute in ("fget", "func", "__func__"):
        member = getattr(member, attribute, member)
    return member


def _function(function: Any, name: str, versions: list[Any]) -> Entry:
    hints = _hints(function)
    parameters = _parameters(function, name, hints, described(*versions))
    text = next(filter(None, map(prose, versions)), "")
    return Entry(name, "function", text, function, parameters, hints.get("return", Any))


def _parameters(
    thing: Any, owner: str, hints: dict[str, Any], texts: dict[str, str]
) -> tuple[Parameter, ...]:
    given = inspect.signature(thing).parameters.values()
    found = []
    for position, one in enumerate((p for p in given if p.name not in ("self", "cls")), 1):
        if one.name[0] == "_" or one.name in INTERNAL_ARGUMENTS.get(owner, ()):
            continue
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = None if one.default is one.empty else repr(one.default)
        if default == "<factory>":  # How a dataclass shows a default that is made for each object.
            default = repr(thing.__dataclass_fields__[one.name].default_factory())
        found.append(
            Parameter(
                stars + one.name,
                hints.get(one.name, Any),
                default={"*": "()", "**": "{}"}.get(stars, default),
                position=position if one.kind < one.KEYWORD_ONLY else None,
                by_name=one.kind != one.POSITIONAL_ONLY,
                text=texts.get(one.name, ""),
            )
        )
    return tuple(found)


def _hints(function: Any) -> dict[str, Any]:
    annotations = inspect.get_annotations(inspect.unwrap(function))
    return {key: _resolved(hint, function.__module__) for key, hint in annotations.items()}


def _resolved(hint: Any, module: str) -> Any:
    """Look up the names in quotes. One that is imported only for type checkers stays text."""
    known = {"pd": pd, "Monitor": eb.ood.Monitor, "Model": eb.Model} | vars(sys.modules[module])
    hint = get_args(hint)[0] if str(hint).startswith("typing.ClassVar") else hint
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"": hint}), known)[""]
    except NameError:
        return hint
