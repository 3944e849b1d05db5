"""Walk the words that users write or read: names of methods and the like, scores and study keys."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

import errorbar as eb
from errorbar.calibrators.base import CALIBRATORS
from errorbar.data.tasks import TASKS
from errorbar.experiments.studies.schema import study_schema
from errorbar.heads.base import HEADS
from errorbar.inference.method import METHODS
from errorbar.metrics import definitions
from errorbar.metrics.pixels import scores as pixel_scores
from errorbar.nets.base import NETS
from errorbar.ood.detectors.base import DETECTORS
from errorbar.ood.detectors.shaping import SHAPINGS
from surface.library import library

_REGISTRIES = {
    "method": METHODS,
    "head": HEADS,
    "net": NETS,
    "calibrator": CALIBRATORS,
    "detector": DETECTORS,
    "shaping": SHAPINGS,
}


def names() -> dict[str, dict[str, str | None]]:
    """For each kind of thing, return its names, each with the public class that it stands for."""
    public = {entry.source: entry.name for entry in library()}
    found: dict[str, dict[str, str | None]] = {"task": dict.fromkeys(TASKS)}
    for kind, registry in _REGISTRIES.items():
        found[kind] = {
            name: public.get(cls)
            for name, cls in sorted(registry.classes.items())
            if cls.__module__.startswith("errorbar.")
        }
    found["calibrator"]["conformal"] = None
    return found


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


def study_keys() -> dict[str, str | None]:
    """Return each key of a study file as a path, with its default in JSON if it has one."""
    schema = study_schema()
    return dict(sorted(_keys(schema, "", schema["$defs"]), key=lambda item: item[0]))


def _keys(node: Any, path: str, shared: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from _keys(shared[node["$ref"].rpartition("/")[2]], path, shared)
    for key, inner in node.get("properties", {}).items():
        default = inner.get("default")
        yield path + key, None if default is None else json.dumps(default)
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
        classes = (cls for registry in _REGISTRIES.values() for cls in registry.classes.values())
        common -= {key for cls in classes for key in cls.model_fields}
        kept = {key: named[0]["properties"][key] for key in common}
        yield from _keys({"properties": kept}, path, shared)
