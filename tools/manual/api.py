"""The reference of the Python API, as Markdown."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from html import escape

import surface
from surface import Entry, Parameter

from manual.hints import bounds, spell

# Each page has the things that are defined in these parts of the package.
PAGES = {
    "models": ("Models", "model data training"),
    "predictions": ("Predictions", "prediction"),
    "scores": ("Scores and reports", "metrics reports"),
    "calibrators": ("Calibrators", "calibrators"),
    "decisions": ("Decisions", "decisions"),
    "experiments": ("Comparisons and studies", "experiments"),
    "methods": ("Methods", "methods"),
    "heads": ("Heads", "heads"),
    "nets": ("Networks", "nets"),
    "ood": ("Out-of-distribution detection", "ood"),
    "instances": ("Instances", "instances"),
    "plots": ("Plots", "plots"),
    "integrations": ("Lightning and scikit-learn", "integrations"),
    "extending": ("Extension points", ""),
    "errors": ("Errors", "_errors"),
}
# For arguments that mean the same everywhere, and that a docstring need not repeat.
_USUAL = {
    "ax": "The axes to draw on. By default, those of a new figure.",
    "level": "The coverage that is asked for.",
    "p": "A prediction.",
    "progress": "Whether to show a progress bar.",
    "seed": "For its random numbers.",
    "units": "For examples that are not independent, what they share.",
}
_OPERATORS = {
    "__call__": "Calling it",
    "__len__": "len(...)",
    "__getitem__": "[...]",
    "__iter__": "iter(...)",
    "__add__": "+",
}


def page_of(entry: Entry) -> str:
    if entry.extension:
        return "extending"
    part = entry.source.__module__.split(".")[1]
    return next(page for page, (_, parts) in PAGES.items() if part in parts.split())


def page(name: str) -> str:
    entries = [entry for entry in surface.library() if page_of(entry) == name]
    sections = (line for entry in sorted(entries, key=_order) for line in _section(entry))
    return "\n\n".join([f"# {PAGES[name][0]}", *sections])


def link(name: str) -> str:
    """Return the name as code, with a link if the reference has it."""
    found = _by_name().get(name)
    return f"[`{name}`]({page_of(found)}.md#{name})" if found else f"`{name}`"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    top, *rest = ("| " + " | ".join(row) + " |" for row in (header, *rows))
    return "\n".join([top, "|" + " --- |" * len(list(header)), *rest])


@cache
def _by_name() -> dict[str, Entry]:
    return {entry.name: entry for entry in surface.library()}


def _order(entry: Entry) -> tuple[bool, bool, bool, str]:
    """Functions, then what they return, then the classes that users build."""
    built = entry.parameters is not None and not entry.extension
    return entry.kind == "class", built, "." not in entry.name, entry.name.lower()


def _section(entry: Entry) -> Iterator[str]:
    yield f"## {entry.name} {{#{entry.name}}}"
    yield from _call(entry)
    for kind, names in surface.names().items():
        for name in (name for name, cls in names.items() if cls == entry.name):
            yield f'As a {kind}, its name is `"{name}"`.'
    if "." not in entry.name:
        yield "*This type has no public name. You receive it, and do not import it.*"
    if entry.bases:
        yield f"It extends {', '.join(map(link, entry.bases))}."
    attributes = [member for member in entry.members if member.kind == "attribute"]
    if attributes:
        rows = (
            [f"`{one.name.rpartition('.')[2]}`", _type(one.hint), " ".join(one.text.split())]
            for one in attributes
        )
        yield table(["Attribute", "Type", "Meaning"], rows)
    for member in entry.members:
        if member.kind == "function":
            short = member.name.rpartition(".")[2]
            yield f"### {_OPERATORS.get(short, short)} {{#{_anchor(member)}}}"
            yield from _call(member)


def _anchor(entry: Entry) -> str:
    return entry.name.replace("__", "")


def _call(entry: Entry) -> Iterator[str]:
    if entry.parameters is not None:
        yield f"```python\n{_signature(entry)}\n```"
    yield entry.text
    fields = getattr(entry.source, "model_fields", {})
    rows = []
    for one in entry.parameters or ():
        limits = bounds([fields[one.name].metadata, one.hint]) if one.name in fields else []
        kind = ", ".join([_type(one.hint), *(limit.replace(" ", "&nbsp;") for limit in limits)])
        rows.append([f"`{one.name}`", kind, one.text or _USUAL.get(one.name, "")])
    if rows:
        yield table(["Setting" if fields else "Argument", "Type", "Meaning"], rows)
    if entry.kind == "function" and spell(entry.hint) not in ("None", "Any"):
        yield f"Returns {_type(entry.hint)}."


def _signature(entry: Entry) -> str:
    parts, starred = [], False
    parameters: tuple[Parameter, ...] = entry.parameters or ()
    for one in parameters:
        if one.name.startswith("*"):
            parts.append(one.name)
            starred = True
            continue
        if one.position is None and not starred:
            parts.append("*")
            starred = True
        parts.append(one.name if one.default is None else f"{one.name}={one.default}")
    if only := sum(not one.by_name for one in parameters):
        parts.insert(only, "/")
    line = f"{entry.name}({', '.join(parts)})"
    if len(line) <= 80:
        return line
    return f"{entry.name}(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def _type(hint: object) -> str:
    """Return a type as HTML, in which our own classes are links."""
    ours = {cls.__name__: entry for cls, entry in _classes(hint)}

    def linked(word: re.Match[str]) -> str:
        entry = ours.get(word[0])
        return f"[{word[0]}]({page_of(entry)}.md#{entry.name})" if entry else word[0]

    text = escape(spell(hint), quote=False).translate({ord(c): f"&#{ord(c)};" for c in "|[]_"})
    return f'<span class="type">{re.sub(r"[A-Z][A-Za-z]+", linked, text)}</span>'


def _classes(hint: object) -> Iterator[tuple[type, Entry]]:
    for entry in surface.library():
        if entry.source is hint:
            yield entry.source, entry
    for part in getattr(hint, "__args__", ()):
        yield from _classes(part)
