"""A griffe extension that cuts errorbar down to what is public, for the reference and its check.

That is each `__all__` below `errorbar`, and the types that those names return.
"""

import re
from dataclasses import fields, replace
from inspect import isabstract, signature
from typing import Any

import griffe
from sklearn.base import BaseEstimator

import errorbar as eb
from errorbar._settings import Settings
from errorbar.prediction import Continuous, Discrete
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem

# Of these classes, only the members that the manual teaches are public.
EXTENSION_POINTS = {
    "Method": "name tasks heads needs_likelihood wraps fit posterior adapt",
    "Fitted": "members facts",
    "Problem": "splits training_data held_out_data",
    "Train": "__call__ network",
    "Members": "extras state updated select with_extras outputs law marginal draws",
    "Head": "name likelihood counts outputs nll law",
    "Detector": "name uses grid fit score",
    "FeatureDetector": "",
    "LogitDetector": "",
    "Known": "rows held_out",
    "Rows": "features logits predicted labels weight bias __len__",
    "CalibrationMethod": "name",
    "Recipe": "",
}
INTERNAL_ARGUMENTS = {
    "Fitted": "base held_out unseen notes caveats",
    "Train.__call__": "objective",
    "Problem.splits": "folds",
}
# Public with no name to import, although nothing returns them.
RECEIVED = (Continuous, Discrete, Problem, Train, Members)
# Users build these classes. They only receive any other.
BUILT = (Settings, eb.Prediction, BaseEstimator, eb.Tally, eb.methods.Fitted)
OPERATORS = ("__call__", "__len__", "__getitem__", "__iter__", "__add__")
SIGNS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
# For arguments that mean the same everywhere, and that a docstring need not repeat.
USUAL = {
    "ax": "The axes to draw on. By default, those of a new figure.",
    "level": "The coverage that is asked for.",
    "p": "A prediction.",
    "progress": "Whether to show a progress bar.",
    "seed": "For its random numbers.",
    "units": "For examples that are not independent, what they share.",
}


class PublicAPI(griffe.Extension):
    """Replaces the package's members by copies that are defined where users find them.

    The types with no public name go into a made-up module, `errorbar.types`.
    """

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        self.sources = pkg.modules_collection
        self.homes: dict[Any, griffe.Module] = {}
        self.queue: list[Any] = []
        root = griffe.Module(pkg.name, filepath=pkg.filepath)
        self.place_exports(pkg, root)
        self.types = _submodule(root, "types")
        for cls in RECEIVED:
            self.place(self.sources[f"{cls.__module__}.{cls.__name__}"], self.types)
        for thing in self.queue:  # It grows as returned types are found.
            copy = self.copy_class(thing) if thing.is_class else self.copy_function([thing])
            self.homes[thing].set_member(copy.name, copy)
        for home in self.homes.values():
            home.exports = sorted(home.members, key=lambda name: (name[0].isupper(), name))
        pkg.members, pkg.exports, pkg.imports, pkg.docstring = {}, root.exports, {}, None
        for name, member in root.members.items():
            pkg.set_member(name, member)

    def place(self, thing: Any, home: griffe.Module) -> None:
        if thing not in self.homes:
            self.homes[thing] = home
            self.queue.append(thing)

    def place_exports(self, module: Any, home: griffe.Module) -> None:
        for name in module.exports:
            member = _target(module.members[name])
            if member.is_module:
                self.place_exports(member, _submodule(home, name, member.docstring))
            elif not member.is_attribute:
                self.place(member, home)

    def copy_class(self, cls: Any) -> griffe.Class:
        live, family = griffe.dynamic_import(cls.path), [cls, *map(_target, cls.mro())]
        bases = [base for base in family[1:] if base in self.homes]
        if issubclass(live, Settings) and cls.name not in EXTENSION_POINTS:
            bases = []  # What settings inherit is no promise.
        copy = griffe.Class(cls.name, docstring=_prose([cls]))
        copy.bases = [griffe.ExprName(base.name, self.homes[base]) for base in bases]
        errors = (base for base in live.__bases__ if issubclass(base, Exception))
        copy.bases += [base.__name__ for base in errors if base.__module__ == "builtins"]
        if issubclass(live, BUILT) and (getattr(live, "model_fields", 0) or not isabstract(live)):
            sources = [*_versions(family, "__init__"), *family]
            init = griffe.Function("__init__", parameters=self.parameters(live, sources, copy))
            copy.set_member("__init__", init)
        rows = []
        for name in _member_names(live, family):
            versions = _versions(family, name)
            if not versions or any(name in base.all_members for base in bases):
                continue
            if versions[0].is_function:
                copy.set_member(name, self.copy_function(versions))
                continue
            hint = next((one.annotation for one in versions if one.annotation), None)
            hint = self.hint(hint, returned=cls.name not in EXTENSION_POINTS)
            text = _prose(versions).value or _described(family).get(name, "")
            rows.append(griffe.DocstringAttribute(name, description=text, annotation=hint))
            copy.set_member(name, griffe.Attribute(name))
            copy[name].public = False  # It has its row, and needs no section.
        copy.docstring.parsed += [griffe.DocstringSectionAttributes(rows)] * bool(rows)
        return copy

    def copy_function(self, versions: list[Any]) -> griffe.Function:
        """`versions` has the function, and then those that it overrides."""
        function = versions[0]
        copy = griffe.Function(function.name, docstring=_prose(versions))
        copy.parameters = self.parameters(griffe.dynamic_import(function.path), versions, copy)
        copy.returns = self.hint(
            function.returns, returned=function.parent.name not in EXTENSION_POINTS
        )
        return copy

    def parameters(self, live: Any, sources: list[Any], copy: Any) -> griffe.Parameters:
        """Also describe them in `copy`. The `live` object knows all settings and their defaults."""
        hidden = ["self", "cls", *INTERNAL_ARGUMENTS.get(live.__qualname__, "").split()]
        texts, parameters, rows = USUAL | _described(sources), [], []
        for name, one in signature(live).parameters.items():
            if name in hidden or name.startswith("_"):
                continue
            scopes = (each.parameters if each.is_function else each.members for each in sources)
            hints = (scope[name].annotation for scope in scopes if name in scope)
            hint = self.hint(next(filter(None, hints), None))
            default = {one.VAR_POSITIONAL: "()", one.VAR_KEYWORD: "{}"}.get(one.kind)
            if one.default is not one.empty:
                default = repr(one.default).replace("<factory>", "...")
            kind, text = griffe.ParameterKind[one.kind.name.lower()], texts.get(name, "")
            text += _bounds(getattr(live, "model_fields", {}).get(name))
            parameters.append(griffe.Parameter(name, kind=kind, default=default))
            row = griffe.DocstringParameter(name, description=text, annotation=hint, value=default)
            rows.append(row)
        copy.docstring.parsed[1:1] = [griffe.DocstringSectionParameters(rows)] * bool(rows)
        return griffe.Parameters(*parameters)

    def hint(self, node: Any, *, returned: bool = False) -> Any:
        """Spell out our aliases of types, and point each class at its public place."""
        if isinstance(node, list | tuple):
            return [self.hint(part, returned=returned) for part in node]
        if not isinstance(node, griffe.Expr):
            return node
        if isinstance(node, griffe.ExprSubscript) and node.canonical_path == "typing.Annotated":
            return self.hint(node.slice.elements[0], returned=returned)
        if not isinstance(node, griffe.ExprName):
            parts = {part.name: getattr(node, part.name) for part in fields(node)}
            return replace(node, **{k: self.hint(v, returned=returned) for k, v in parts.items()})
        if not node.canonical_path.startswith("errorbar."):
            return node
        thing = _target(self.sources[node.canonical_path])
        if thing.is_attribute:
            return self.hint(thing.value, returned=returned)
        if returned and thing.is_class:
            self.place(thing, self.types)
        return griffe.ExprName(thing.name, self.homes.get(thing))


def _target(member: Any) -> Any:
    return member.final_target if member.is_alias else member


def _submodule(parent: griffe.Module, name: str, docstring: Any = None) -> griffe.Module:
    module = griffe.Module(name, filepath=parent.filepath, docstring=docstring)
    parent.set_member(name, module)
    return module


def _bounds(field: Any) -> str:
    """Word the limits on a setting, wherever in its type they are."""
    found = re.findall(r"\b([gl][te])=([-\d.e]+)", repr(field))
    words = dict.fromkeys(f"{SIGNS[sign]} {number}" for sign, number in found)
    return f" {' and '.join(words).capitalize()}." if words else ""


def _member_names(live: type, family: list[Any]) -> list[str]:
    if family[0].name in EXTENSION_POINTS or issubclass(live, Settings):
        return EXTENSION_POINTS.get(family[0].name, "").split()
    names = dict.fromkeys(name for cls in family for name in cls.members)
    return [name for name in names if not name.startswith("_") or name in OPERATORS]


def _versions(family: list[Any], name: str) -> list[Any]:
    return [cls.members[name] for cls in family if name in cls.members]


def _sections(thing: Any) -> list[Any]:
    options = {"warnings": False, "returns_multiple_items": False}
    return thing.docstring.parse("google", **options) if thing.docstring else []


def _prose(versions: list[Any]) -> griffe.Docstring:
    """Return the first docstring that there is, without its lists of arguments and attributes."""
    sections = next(filter(None, map(_sections, versions)), [])
    kept = [part for part in sections if part.kind.value not in ("parameters", "attributes")]
    docstring = griffe.Docstring(" ".join(part.value for part in kept if part.kind.value == "text"))
    docstring.parsed = kept
    return docstring


def _described(things: list[Any]) -> dict[str, str]:
    """Return the text of each argument and attribute. The first thing to describe one wins."""
    return {
        name.strip(" *"): " ".join(item.description.split())
        for thing in reversed(things)
        for section in _sections(thing)
        if section.kind.value in ("parameters", "attributes")
        for item in section.value
        for name in item.name.split(",")
    }
