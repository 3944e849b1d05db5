"""Every generated page: the overview, the API, the commands, and the names."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import Any, get_args, get_origin

import surface
from surface import Entry, Parameter
from surface.entries import choices

from manual import api
from manual.api import link, table

_OVERVIEW = """\
# Reference

These pages are generated from the code. They list all that is public, and so all that
[later releases keep](../contributing.md#two-promises). `eb` stands for `import errorbar as eb`.
Classes of settings are immutable.

Beside the Python API below, there are the [commands](commands.md), and the
[names of methods, scores and study keys](names.md).
"""


def pages() -> dict[str, str]:
    found = {name: api.page(name) for name in api.PAGES}
    others = {"index": _overview(), "commands": _commands(), "names": _names()}
    return found | {name: "\n\n".join(parts) for name, parts in others.items()}


def _overview() -> Iterator[str]:
    yield _OVERVIEW
    rows = []
    for page, (title, _) in api.PAGES.items():
        names = sorted(one.name for one in surface.library() if api.page_of(one) == page)
        links = (f"[{name.rpartition('.')[2]}]({page}.md#{name})" for name in names)
        rows.append([f"[**{title}**]({page}.md)", ", ".join(links)])
    yield table(["Page", "Holds"], rows)


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield "These are the flags that `--help` shows. [The command](../command.md) has examples."
    for command in surface.commands():
        yield f"## {command.name}"
        yield f"```sh\n{_usage(command)}\n```"
        yield command.text
        flags = command.parameters or ()
        headings = list(dict.fromkeys(flag.heading for flag in flags))
        ordered = sorted(flags, key=lambda flag: headings.index(flag.heading))
        for heading, group in groupby(ordered, lambda flag: flag.heading):
            rows = ([f"`{one.name}`", _value(one), _meaning(one)] for one in group)
            yield table(["Flags" if heading == "Parameters" else heading, "Value", "Meaning"], rows)


def _usage(command: Entry) -> str:
    words = [command.name]
    for one in command.parameters or ():
        if not one.by_name:
            words.append(one.name if one.default is None else f"[{one.name}]")
        elif one.default is None:
            words.append(f"{one.name} {one.name[2:].upper()}")
    return textwrap.fill(" ".join([*words, "[FLAGS]"]), 80)


def _value(flag: Parameter) -> str:
    if listed := choices(flag.hint):
        return ", ".join(f"`{choice}`" for choice in listed)
    kinds = _leaves(flag.hint)
    words = {"str": "text", "int": "integer", "float": "number", "Path": "path"}
    value = " or ".join(words[kind] for kind in words if kind in kinds)
    return value + ", one or more" * bool(kinds & {"list", "tuple"})


def _leaves(hint: Any) -> set[str]:
    own = getattr(get_origin(hint) or hint, "__name__", "")
    return {own}.union(*map(_leaves, get_args(hint)))


def _meaning(flag: Parameter) -> str:
    if flag.default in (None, "None", "False"):
        return flag.text
    default = flag.default.strip("'")
    return f"{flag.text} Default: `{default}`."


def _names() -> Iterator[str]:
    yield "# Names"
    yield "A name stands for its class with the default settings."
    for kind, names in surface.names().items():
        yield f"## {kind.capitalize()}s"
        rows = [[f"`{name}`", link(cls)] for name, cls in names.items() if cls]
        if rows:
            yield table(["Name", "Settings"], rows)
        if plain := ", ".join(f"`{name}`" for name, cls in names.items() if not cls):
            yield f"Also {plain}, which chooses for you." if rows else f"{plain}."
    yield "## Scores"
    yield (
        "Their meanings are with those of [rows](../scores.md), [pixels](../pixels.md#scores), "
        "[instances](../instances.md#calibration) and [outliers](../ood-compare.md#the-table)."
    )
    scores = surface.scores().items()
    yield table(["Of", "Names"], ([k, ", ".join(f"`{name}`" for name in v)] for k, v in scores))
    yield "## Keys of a study"
    yield "[Studies](../studies.md) explains them. An entry with a `name` also takes its settings."
    inside: dict[str, list[str]] = {}
    for path, default in surface.study_keys().items():
        parent, _, key = path.rpartition(".")
        inside.setdefault(parent, []).append(f"`{key}`" + f" ({default})" * bool(default))
    rows = [[f"`{k}`" if k else "The file", ", ".join(v)] for k, v in sorted(inside.items())]
    yield table(["In", "Keys, with defaults"], rows)
