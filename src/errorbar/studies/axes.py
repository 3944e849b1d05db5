"""Read the nets, methods and calibrators of a study."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, final

from errorbar._errors import InputError
from errorbar._settings import Named, Registry, as_call, changed
from errorbar.calibrators.base import CALIBRATORS
from errorbar.comparisons.candidates import (
    NONE,
    Entry,
    calibrator_entry,
    label_of,
    method_entry,
    net_entry,
)
from errorbar.heads.base import HEADS, Head
from errorbar.inference.method import METHODS
from errorbar.nets.base import NETS, Architecture
from errorbar.studies.factories import code_of
from errorbar.studies.fill import fill, no_key
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.sources import StudyFolder
from errorbar.training.settings import Training

REGISTRIES: dict[str, Registry[Any]] = {
    "nets": NETS,
    "methods": METHODS,
    "calibrators": CALIBRATORS,
}
CALIBRATOR_WORDS = (NONE, "conformal", "normalized")
_COMMON, _OF_METHODS = ("label", "vary"), ("head", "training")


def size_of(node: Node) -> int:
    """Count the entries of an axis without making them."""
    return sum(
        math.prod(len(values.value) if values.is_list else 1 for _, values in one["vary"].items())
        for one in node.several()
    )


def items_of(axis: Node, faults: Faults) -> list[Node]:
    if axis.value == []:
        faults.add(axis, "The list is empty. Name at least one, or leave it out.")
    return axis.several()


def read_head(node: Node, faults: Faults) -> Head | None:
    if node.value is not None:
        with faults.at(name := node["name"] if node.is_mapping else node):
            head = HEADS.resolve(str(name.value))
            if not node.is_mapping:
                return head
            return fill(type(head), node, faults, base=changed(head), also=["name"])
    return None


def require_whole(text: Any) -> None:
    if isinstance(text, str) and text.count("(") != text.count(")"):
        raise InputError(f"{text!r} is cut off. In [a, b], put quotes around a name with a comma.")


@final
@dataclass(frozen=True)
class Axis:
    """Reads one of `REGISTRIES`. A method's own training starts from the shared `training`."""

    name: str
    home: StudyFolder
    faults: Faults
    training: Training

    def read(self, node: Node) -> dict[str, tuple[Entry, Node]]:
        """Return the sound entries by label, each with its place."""
        found: dict[str, tuple[Entry, Node]] = {}
        for item in items_of(node, self.faults):
            for one, varied in self._variants(item):
                before, entry = len(self.faults), None
                with self.faults.at(one):
                    entry = self._mapping(one, varied) if one.is_mapping else self._named(one)
                if entry is None or len(self.faults) > before:
                    continue
                if entry.label in found:
                    self.faults.add(one, f"{entry.label!r} is there twice. Give each a label.")
                found.setdefault(entry.label, (entry, one))
        return found

    def _variants(self, item: Node) -> Iterator[tuple[Node, dict[str, Any]]]:
        vary = item["vary"]
        lists = {key: values.several() for key, values in vary.items()}
        if vary.value is not None and not (vary.is_mapping and all(lists.values())):
            self.faults.add(vary, "Give each setting a list of values, as in {members: [3, 5]}.")
            return
        start = "with." * (item["factory"].value is not None)
        for chosen in product(*lists.values()):
            one, varied = item, dict(zip(lists, chosen, strict=True))
            with self.faults.at(vary):
                for key, value in varied.items():
                    one = one.changed(start + key, value)
                yield one, {key: value.plain() for key, value in varied.items()}

    def _named(self, node: Node) -> Entry:
        if node.is_list:
            raise InputError("This is a list inside a list. Remove the inner brackets.")
        require_whole(text := node.plain(as_text=True))
        if self.name == "methods" and text is None:
            raise InputError("This item is empty. Name a method, or remove it.")
        return self._entry(text)

    def _entry(self, given: Any) -> Entry:
        if self.name == "calibrators":
            return calibrator_entry(given)
        if self.name == "methods":
            return method_entry(given, self.home.folder)
        entry = net_entry(given, self.home.folder)
        return entry._replace(value=self._located(entry.value))

    def _located(self, net: Any) -> Any:
        """A folder of pretrained weights is found from the study's folder too."""
        own = dict(net) if isinstance(net, Architecture) else {}
        for key in own.keys() & {"model", "encoder"}:
            if isinstance(own[key], str) and (self.home.folder / own[key]).is_dir():
                return net.model_copy(update={key: str(self.home.find(own[key]).resolve())})
        return net

    def _mapping(self, node: Node, varied: Mapping[str, Any]) -> Entry | None:
        if node["factory"].value is not None and self.name != "calibrators":
            entry: Entry | None = self._factory(node)
        else:
            entry = self._settings(node, (*_COMMON, *_OF_METHODS * (self.name == "methods")))
        head = read_head(node["head"], self.faults) if self.name == "methods" else None
        training = None
        if self.name == "methods" and node["training"].value is not None:
            training = fill(Training, node["training"], self.faults, base=changed(self.training))
        if entry is None:
            return None
        if (label := node["label"]).value is None:
            unsaid = {k: v for k, v in varied.items() if k.startswith("training")}
            text = _extended(entry.label, ({"head": label_of(head)} if head else {}) | unsaid)
        elif label.is_list or label.is_mapping or not label.plain(as_text=True).strip():
            raise InputError("The label must be some text.")
        else:
            text = as_call(label.plain(as_text=True), varied)
        return Entry(text, entry.value, head, training)

    def _factory(self, node: Node) -> Entry:
        for key, one in node.items():
            if key not in (known := ("factory", "with", *_COMMON)):
                self.faults.add(one, f"{no_key(key, known)} A factory's own go under with.")
        code = code_of(node["factory"].plain(), node["with"].plain(), self.home.folder)
        return Entry(code.label, code)

    def _settings(self, node: Node, also: tuple[str, ...]) -> Entry | None:
        name, classes = node["name"].plain(as_text=True), REGISTRIES[self.name].classes
        if not isinstance(name, str):
            first = next(iter(node.value), "")
            guess = f"{{name: {first}, ...}}" if first in classes else "{name: ...}"
            raise InputError(f"Say which it is, as in {guess}, with its settings beside the name.")
        if name in classes:
            cls, base = classes[name], {}
        else:
            start = None
            with self.faults.at(node["name"]):
                start = self._named(node["name"])
            if start is None:
                return None
            if not isinstance(start.value, Named):
                return self._unsettled(start, node.without("name", *also))
            cls, base = type(start.value), changed(start.value)
        before = len(self.faults)
        settings = fill(cls, node, self.faults, base=base, also=("name", *also))
        return self._entry(settings) if len(self.faults) == before else None

    def _unsettled(self, start: Entry, rest: Node) -> Entry:
        """Read the settings of what is no one class, such as "conformal"."""
        if isinstance(start.value, Mapping):
            return calibrator_entry({**start.value, **rest.plain()})
        for key, one in rest.items():
            advice = "" if start.value is None else " For arguments, use factory and with."
            self.faults.add(one, f"{start.label} has no setting {key!r}.{advice}")
        return start


def _extended(label: str, more: Mapping[str, Any]) -> str:
    if not (more and label.endswith(")")):
        return as_call(label, more)
    return f"{label[:-1]}, {as_call('', more)[1:]}"
