"""Read YAML into nodes. Only the parser's events are used, so no tag can build an object.

Scalars follow YAML 1.2, not PyYAML's 1.1, for which 1e-3 is text, `no` is false and 010 is 8.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, final

import yaml

from errorbar import _limits
from errorbar._errors import InputError
from errorbar.experiments.studies.nodes import Faults, Node, node_of

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, Any] = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,30}(_[0-9]{3}){0,10})")
_REAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")


def read_file(path: Path, faults: Faults) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(_limits.STUDY_BYTES.most + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read the study {path}: {reason}. Name a YAML file.") from error
    return read_yaml(data, faults)


def read_yaml(data: bytes, faults: Faults, origin: str | None = None) -> Node:
    """Note the faults after which reading can go on. At any other, raise all so far."""
    reader = _Reader(yaml.parse(data, _LOADER), faults, origin)
    try:
        _limits.STUDY_BYTES.check(len(data), "The study", "Give data by their path.", exact=False)
        return reader.document()
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        context = f" {error.context} from line {marks[-1]}" if error.context and marks else ""
        message = (
            f"This is not YAML: {error.problem}{context}. Indent with spaces, close each bracket, "
            "and put single quotes around text with a backslash, a comma or ': ' in it."
        )
        if "\N{NO-BREAK SPACE}".encode() in data:
            message += " It has no-break spaces, as from a web page: replace them with plain ones."
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a higher limit.
            limit = _limits.STUDY_DEPTH
            message = limit.refusal(limit.most + 1, "The study", "Check the brackets.", exact=False)
        faults.add(Node(None, origin or next(iter(marks), None)), message)
    except (UnicodeError, yaml.YAMLError):
        faults.add(Node(None, origin), "This is not plain text. Save it as UTF-8.")
    except InputError as error:
        faults.add(Node(None, origin or reader.line), str(error))
    faults.settle()
    raise AssertionError


def overridden(root: Node, changes: Any, faults: Faults) -> Node:
    """Apply texts such as "training.epochs=3", or a mapping from such keys to values."""
    if isinstance(changes, Mapping):
        pairs = [(str(key), node_of(value, "set")) for key, value in changes.items()]
    else:
        pairs = []
        for text in [changes] if isinstance(changes, str) else changes or ():
            key, equals, value = str(text).partition("=")
            if equals:
                pairs.append((key, read_yaml(value.encode(errors="replace"), faults, "--set")))
            else:
                faults.add(Node(None, "--set"), f"Write key=value, not {text!r}.")
    for key, node in pairs:
        with faults.at(node):
            root = root.changed(key.strip(), node)
    return root


@final
@dataclass
class _Reader:
    """Counts each alias at its full size and depth, but shares its nodes."""

    events: Iterator[Any]
    faults: Faults
    origin: str | None
    line: int | None = None
    _values: int = 0
    _text: int = 0
    _deepest: int = 0
    _anchors: dict[str, tuple[Node, int, int, int]] = field(default_factory=dict)

    def document(self) -> Node:
        found = Node(None, self.origin)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                if (node := self._node(event, "", 0)).value is None:
                    continue
                if found.value is not None:
                    self.faults.add(node, "A second document starts here. Remove the ---.")
                    break
                found = node
        return found

    def _node(self, event: Any, path: str, depth: int) -> Node:
        self.line = event.start_mark.line + 1
        _limits.STUDY_KEY.check(len(path), "A key, with those above it,", "Use shorter names.")
        here = Node(None, self.origin or self.line, path=path)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(
                    f"*{event.anchor} needs a finished &{event.anchor} above it. If it is text, "
                    "put it in quotes."
                )
            node, values, text, height = self._anchors[str(event.anchor)]
            self._count(values, text, depth + height)
            return replace(node, origin=here.origin, path=path)
        if event.tag and not (event.tag in _TEXT_TAGS and isinstance(event, yaml.ScalarEvent)):
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            self.faults.add(here, f"A study takes no tags. Remove {tag}.")
        values, text, deepest, self._deepest = self._values, self._text, self._deepest, depth
        self._count(1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.MappingStartEvent):
            node = replace(here, value=self._mapping(path, depth + 1))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._inner())
            node = replace(here, value=[self._node(e, f"{path}.{n}", depth + 1) for n, e in items])
        elif event.style or event.tag:
            node = replace(here, value=event.value)
        else:
            node = replace(here, value=_scalar(event.value), written=event.value)
        if event.anchor:
            size = self._values - values, self._text - text, self._deepest - depth
            self._anchors[event.anchor] = node, *size
        self._deepest = max(self._deepest, deepest)
        return node

    def _inner(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, path: str, depth: int) -> dict[str, Node]:
        found, merged = dict[str, Node](), dict[str, Node]()
        for event in self._inner():
            key = self._node(event, path, depth)
            if key.is_list or key.is_mapping:
                raise InputError("A key must be a name, not a list or a mapping.")
            name = key.value if key.written is None else key.written
            node = self._node(next(self.events), f"{path}.{name}".lstrip("."), depth)
            node = replace(node, origin=key.origin)
            if key.written == "<<":
                for one in node.several():
                    if not one.is_mapping:
                        raise InputError("<< merges mappings, as in <<: *name.")
                    merged = one.value | merged
            elif (first := found.setdefault(name, node)) is not node:
                where = f", first on line {first.origin}" * (self.origin is None)
                self.faults.add(node, f"{name!r} is given twice{where}. Remove one.")
        return merged | found

    def _count(self, values: int, text: int, depth: int) -> None:
        self._values, self._text = self._values + values, self._text + text
        self._deepest = max(self._deepest, depth)
        _limits.STUDY_DEPTH.check(depth, "The study", "Check the brackets.", exact=False)
        subject = "With each alias counted in full, the study"
        fix = "Use vary for a grid, and give data by their path."
        _limits.STUDY_VALUES.check(self._values, subject, fix, exact=False)
        _limits.STUDY_BYTES.check(self._text, subject, fix, exact=False)


def _scalar(text: str) -> Any:
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _WORDS.get(text, text)
