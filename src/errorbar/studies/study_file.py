"""Read a study's YAML. ruamel-yaml only composes its tree, so no tag can build an object."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from errorbar import _limits
from errorbar._errors import InputError
from errorbar.studies.nodes import Faults, Node, node_of

# Narrower than YAML's numbers, since 007, 0x1F and 2020_01 are more likely to be names.
_WORDS: dict[str, Any] = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,30}(_[0-9]{3}){0,10})")
_REAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Each of these comes before a value, so the slow parser need not start on too many.
_SEPARATOR = re.compile(r"[,\[{]|[-:?]\s")
# YAML allows tabs after a colon and at a line's end, but ruamel-yaml does not. Quotes are skipped.
_GAP = r" *+\t[ \t]*+"
_TABS = re.compile(rf"""('.*?'|".*?")|(?<=:){_GAP}|(?<![ \t]){_GAP}(?=#|\r?$)""", re.MULTILINE)
_TAGS = {"scalar": "!!str", "sequence": "!!seq", "mapping": "!!map"}
_FEWER = "Use vary for a grid, and give data by their path."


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
    text, yaml = "", YAML(typ="safe", pure=True)
    yaml.max_depth, yaml.composer.warn_double_anchors = _limits.STUDY_DEPTH.most + 1, False
    try:
        _limits.STUDY_BYTES.check(len(data), "The study", _FEWER, exact=False)
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = _TABS.sub(lambda one: one[1] or " ", data.decode("utf-16" if wide else "utf-8-sig"))
        _limits.STUDY_VALUES.check(_SEPARATOR.subn("", text)[1], "The study", _FEWER, exact=False)
        documents = [one for one in yaml.compose_all(text) if not str(one.tag).endswith(":null")]
    except MarkedYAMLError as error:
        faults.stop(Node(None, origin or error.problem_mark.line + 1), _explain(error, text))
    except InputError as error:
        faults.stop(Node(None, origin), str(error))
    except (ValueError, OverflowError, AssertionError, YAMLError):
        faults.stop(Node(None, origin), "This is not plain text in YAML 1.2. Save it as UTF-8.")
    for second in documents[1:2]:
        here = Node(None, origin or second.start_mark.line + 1)
        faults.add(here, "A second document starts here. Remove the ---.")
    return _converted(documents[0], text, faults, origin) if documents else Node(None, origin)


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


def _converted(root: Any, text: str, faults: Faults, origin: str | None) -> Node:
    """Turn ruamel-yaml's nodes into ours. Each alias counts at its full size and depth."""
    values = characters = 0

    def convert(node: Any, path: str, depth: int) -> Node:
        nonlocal values, characters
        value, line = node.value, origin or node.start_mark.line + 1
        is_scalar, subject = isinstance(value, str), "With each alias counted in full, the study"
        values, characters = values + 1, characters + len(value) * is_scalar
        try:
            _limits.STUDY_DEPTH.check(depth, subject, "Check brackets and aliases.", exact=False)
            _limits.STUDY_VALUES.check(values, subject, _FEWER, exact=False)
            _limits.STUDY_BYTES.check(characters, subject, _FEWER, exact=False)
            _limits.STUDY_KEY.check(len(path), "A key, with those above it,", "Use shorter names.")
            if is_scalar and node.style == '"':  # JSON spells some characters as pairs.
                value = value.encode("utf-16", "surrogatepass").decode("utf-16")
        except ValueError as error:
            faults.stop(Node(None, line), str(error))
        span = slice(node.start_mark.index, node.end_mark.index)  # It starts with any tag.
        if is_scalar and not node.style and "!" not in text[span]:
            return Node(_scalar(value), line, value, path)
        if (tag := str(node.tag).replace("tag:yaml.org,2002:", "!!")) != _TAGS[node.id]:
            faults.add(Node(None, line, path=path), f"A study takes no tags. Remove {tag}.")
        if node.id == "mapping":
            value = mapping(value, path, depth + 1)
        elif node.id == "sequence":
            value = [convert(one, f"{path}.{n}", depth + 1) for n, one in enumerate(value)]
        return Node(value, line, path=path)

    def mapping(pairs: list[Any], path: str, depth: int) -> dict[str, Node]:
        found, merged = dict[str, Node](), dict[str, Node]()
        for left, right in pairs:
            if (key := convert(left, path, depth)).is_list or key.is_mapping:
                faults.add(key, "A key must be a name, not a list or a mapping.")
                continue
            name = key.written or key.value or ""
            node = replace(convert(right, f"{path}.{name}".lstrip("."), depth), origin=key.origin)
            if key.written == "<<":
                for one in node.several():
                    if not one.is_mapping:
                        faults.add(one, "<< merges mappings, as in <<: *name.")
                    merged = dict(one.items()) | merged
            elif (first := found.setdefault(name, node)) is not node:
                where = f", first on line {first.origin}" * (origin is None)
                faults.add(node, f"{name!r} is given twice{where}. Remove one.")
        return merged | found

    return convert(root, "", 0)


def _scalar(text: str) -> Any:
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _WORDS.get(text, text)


def _explain(error: MarkedYAMLError, text: str) -> str:
    if isinstance(error, MaxDepthExceededError):
        limit = _limits.STUDY_DEPTH
        return limit.refusal(limit.most + 1, "The study", "Check the brackets.", exact=False)
    began = error.context_mark and f" {error.context} from line {error.context_mark.line + 1}"
    spaces = " It has no-break spaces, as from a web page: replace them with plain ones."
    return (
        f"This is not YAML: {error.problem}{began or ''}. Indent with spaces, close each bracket, "
        "and put single quotes around text with a backslash, a comma, a * or ': ' in it."
    ) + spaces * ("\N{NO-BREAK SPACE}" in text)
