"""The words that users write or read: methods and the like, scores, flags and study keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import errorbar as eb
from errorbar.calibrators.base import CALIBRATORS
from errorbar.cli.app import app
from errorbar.data.tasks import TASKS
from errorbar.heads.base import HEADS
from errorbar.inference.method import METHODS
from errorbar.metrics import definitions
from errorbar.metrics.pixels import scores as pixel_scores
from errorbar.nets.base import NETS
from errorbar.ood.detectors.base import DETECTORS
from errorbar.ood.detectors.shaping import SHAPINGS
from errorbar.studies.schema import study_schema

_REGISTRIES = {
    "method": (METHODS, "methods"),
    "head": (HEADS, "heads"),
    "net": (NETS, "nets"),
    "calibrator": (CALIBRATORS, "calibrators"),
    "detector": (DETECTORS, "ood"),
    "shaping": (SHAPINGS, "ood"),
}


def names() -> dict[str, dict[str, str | None]]:
    """For each kind of thing, return its names, each with the public class that it stands for."""
    found: dict[str, dict[str, str | None]] = {"task": dict.fromkeys(TASKS)}
    for kind, (registry, module) in _REGISTRIES.items():
        public = getattr(eb, module).__all__
        found[kind] = {
            name: f"{module}.{cls.__name__}" if cls.__name__ in public else None
            for name, cls in sorted(registry.classes.items())
            if cls.__module__.startswith("errorbar.")
        }
    found["calibrator"]["conformal"] = None
    return found


def flags(command: Any = app, words: str = "errorbar") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each command, with the default of each of its flags."""
    if command.default_command is None:
        for name in (name for name in command if not name.startswith("-")):
            yield from flags(command[name], f"{words} {name}")
        return
    arguments = command.assemble_argument_collection(default_parameter=app.default_parameter)
    leaves = (one for one in arguments if not one.children and one.parameter.parse is not False)
    yield words, {name: one.field_info.default for one in leaves for name in one.names}


def scores() -> dict[str, list[str]]:
    """Return the names of the scores, by what is scored."""
    truth = np.array([[1, 1, 0, 0, 0, 0]] * 2)
    spurious = np.array([[1, 1, 0, 0, 2, 2]] * 2)
    match = eb.instances.match(eb.instances.cluster([truth, truth, spurious]), truth)
    return {
        "numbers": list(definitions.for_numbers(bins=15)),
        "labels": list(definitions.for_labels(bins=15)),
        "pixels of numbers": list(pixel_scores.NUMBERS),
        "pixels of labels": [*pixel_scores.LABELS, "iou_CLASS"],
        "instances": list(eb.instances.evaluate([match] * 3)),
        "outliers": list(eb.ood.evaluate([0, 1, 2], [1, 2, 3])),
    }


def study_keys() -> dict[str, dict[str, Any]]:
    """Return the keys in each part of a study file, with their defaults."""
    schema, found = study_schema(), {}
    for path, default in sorted(_keys(schema, "", schema["$defs"]), key=lambda item: item[0]):
        part, _, key = path.rpartition(".")
        found.setdefault(part, {})[key] = default
    return found


def _keys(node: Any, path: str, shared: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from _keys(shared[node["$ref"].rpartition("/")[2]], path, shared)
    for key, inner in node.get("properties", {}).items():
        yield path + key, inner.get("default")
        yield from _keys(inner, f"{path}{key}.", shared)
    yield from _keys(node.get("additionalProperties"), f"{path}NAME.", shared)
    yield from _keys(node.get("items"), path, shared)
    options = [*node.get("anyOf", ()), *node.get("allOf", ())]
    named = [one for one in options if "const" in one.get("properties", {}).get("name", {})]
    for option in options:
        if option not in named:
            yield from _keys(option, path, shared)
    if named:  # A class's own settings are those of Python. Only the keys of all are new.
        common = set.intersection(*(set(one["properties"]) for one in named))
        classes = (cls for registry, _ in _REGISTRIES.values() for cls in registry.classes.values())
        common -= {key for cls in classes for key in cls.model_fields}
        kept = {key: named[0]["properties"][key] for key in common}
        yield from _keys({"properties": kept}, path, shared)
