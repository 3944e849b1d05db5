"""Walk the command and its flags."""

import inspect
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from cyclopts import App

from errorbar.cli.app import app
from surface.docstrings import prose
from surface.entries import Entry, Parameter


def commands(parent: App = app, prefix: str = "errorbar") -> Iterator[Entry]:
    """Yield each command, in the order of `--help`."""
    for name in parent:
        if name.startswith("-"):
            continue
        command = parent[name]
        if command.default_command is None:
            yield from commands(command, f"{prefix} {name}")
        else:
            text = prose(command.default_command)
            yield Entry(f"{prefix} {name}", "command", text, parameters=tuple(_flags(command)))


def _flags(command: App) -> Iterator[Parameter]:
    arguments = command.assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    )
    for argument in arguments:
        if argument.children or argument.parameter.parse is False:
            continue
        for name in argument.names:
            yield Parameter(
                name,
                argument.hint,
                None if argument.required else _spelt(argument.field_info.default),
                position=None if argument.index is None else argument.index + 1,
                by_name=name.startswith("-"),
                text=" ".join((argument.parameter.help or "").split()),
                heading=argument.parameter.group[0].name,
            )


def _spelt(default: Any) -> str:
    if default is inspect.Parameter.empty:
        return "None"
    return repr(default.as_posix() if isinstance(default, PurePath) else default)
