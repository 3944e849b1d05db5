"""The values of a study, each with its place, and the faults that are found in them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, final

import numpy as np

from errorbar import _limits
from errorbar._errors import ErrorbarError, InputError, count
from errorbar._settings import Named, Settings

_MOST_FAULTS = 100


@final
@dataclass(frozen=True)
class Node:
    """A scalar, a list of nodes, or a dictionary of them.

    Attributes:
        origin: A line number, or "--set", or None for a value from Python.
        written: How a scalar without quotes was spelt, since a column may be called 1.10 or true.
    """

    value: Any
    origin: int | str | None = None
    written: str | None = None
    path: str = ""

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    @property
    def place(self) -> str:
        origin = f"line {self.origin}" if isinstance(self.origin, int) else self.origin
        return ", ".join(filter(None, [origin, self.path]))

    def __getitem__(self, key: str) -> "Node":
        """Return a mapping's value. One that is absent is None, at the mapping's line."""
        found = self.value.get(key) if self.is_mapping else None
        return replace(found or Node(None, self.origin), path=f"{self.path}.{key}".lstrip("."))

    def items(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self.value] if self.is_mapping else []

    def several(self) -> list["Node"]:
        """Return the items of a list. A lone value stands for a list of one."""
        if not self.is_list:
            return [self]
        return [replace(one, path=f"{self.path}.{n}") for n, one in enumerate(self.value)]

    def without(self, *keys: str) -> "Node":
        return replace(self, value={k: v for k, v in self.items() if k not in keys})

    def plain(self, *, as_text: bool = False) -> Any:
        if self.is_mapping:
            return {key: one.plain(as_text=as_text) for key, one in self.value.items()}
        if self.is_list:
            return [one.plain(as_text=as_text) for one in self.value]
        return (
            (self.written or str(self.value)) if as_text and self.value is not None else self.value
        )

    def changed(self, path: str, new: "Node") -> "Node":
        """Return a copy with `new` at a path such as "methods.0.members"."""
        if path.count(".") >= _limits.STUDY_DEPTH.most or "" in path.split("."):
            raise InputError(f"{path!r:.80} is not a key. Write one as training.epochs.")
        key, _, rest = path.partition(".")
        if self.is_list:
            if key not in map(str, range(len(self.value))):
                raise InputError(
                    f"{self.path} is a list of {count(len(self.value), 'item')}, numbered from 0, "
                    f"so it has no {key!r}."
                )
            items = self.several()
            items[int(key)] = items[int(key)].changed(rest, new) if rest else new
            return replace(self, value=items)
        if not (self.is_mapping or self.value is None):
            raise InputError(
                f"{self.path} is {self.value!r:.60}, which has no keys. Set it whole, as in "
                f"{self.path}={{name: ..., {key}: ...}}."
            )
        own = self.value or {}
        # The name of a data set may have dots in it.
        key = max((k for k in own if f"{path}.".startswith(f"{k}.")), key=len, default=key)
        rest = path[len(key) + 1 :]
        inner = self[key] if key in own else replace(self[key], origin=new.origin)
        return replace(self, value=own | {key: inner.changed(rest, new) if rest else new})


def node_of(given: Any, origin: str | None = None) -> Node:
    """Take what could have been read from a file. Paths, arrays and settings are converted."""
    seen = 0

    def convert(value: Any, path: str, depth: int) -> Node:
        nonlocal seen
        fix = "Check that it does not contain itself, and give data by path or factory."
        _limits.STUDY_DEPTH.check(depth, "The study", fix, exact=False)
        seen += 1
        coming = value.size if isinstance(value, np.ndarray) else 0
        _limits.STUDY_VALUES.check(seen + coming, "The study", fix, exact=False)
        if isinstance(value, Settings):
            named = {"name": value.name} if isinstance(value, Named) else {}
            value = named | {k: v for k, v in value if k in value.model_fields_set}
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            pairs = value.items()
            return Node({str(k): convert(v, f"{path}.{k}", depth + 1) for k, v in pairs}, origin)
        if isinstance(value, list | tuple | range):
            items = enumerate(value)
            return Node([convert(v, f"{path}.{n}", depth + 1) for n, v in items], origin)
        if isinstance(value, str | os.PathLike):
            return Node(os.fspath(value), origin)
        if value is None or isinstance(value, int | float):
            return Node(value, origin)
        raise InputError(
            f"{path[1:] or 'A value'} is a {type(value).__name__}, which a later run could not "
            "recognise. Give data by path, and your own code as 'module:function'."
        )

    return convert(given, "", 0)


@final
@dataclass
class Faults:
    """Gathers what is wrong with a study, so that one run shows all of it."""

    source: str
    _found: list[tuple[int, str]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._found)

    def add(self, node: Node, message: str) -> None:
        line = node.origin if isinstance(node.origin, int) else 0
        self._found.append((line, f"{node.place}: {message}" if node.place else message))

    @contextmanager
    def at(self, node: Node, start: str = "") -> Iterator[None]:
        """Note a refusal, and go on after the block."""
        try:
            yield
        except (ErrorbarError, OSError) as error:
            self.add(node, f"{start}{error}")

    def stop(self, node: Node, message: str) -> NoReturn:
        """Raise this fault, after which no check can go on, with those so far."""
        self.add(node, message)
        raise self._error()

    def settle(self) -> None:
        """Raise them all, if there are any."""
        if self._found:
            raise self._error()

    def _error(self) -> InputError:
        found = [text for _, text in sorted(dict.fromkeys(self._found), key=lambda one: one[0])]
        if len(found) == 1:
            return InputError(f"{self.source}: {found[0]}")
        rest = [f"and {len(found) - _MOST_FAULTS:,} more."] * (len(found) > _MOST_FAULTS)
        start = f"{self.source} has {count(len(found), 'fault')}:"
        return InputError("\n  ".join([start, *found[:_MOST_FAULTS], *rest]))
