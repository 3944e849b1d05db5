"""Detectors as text, such as "dknn(k=10)" and "energy + react". `resolve` undoes `label`."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from errorbar._errors import InputError, listing, suggest
from errorbar._settings import Named, as_call, changed, read_keywords
from errorbar.ood.detectors.aggregation import AGGREGATIONS
from errorbar.ood.detectors.base import DETECTORS, Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.shaping import SHAPINGS

Choice: TypeAlias = Detector | str | Mapping[str, Any]
_TERM = r"(\w[\w.-]*(?:\+\+)?)(?:\((.*?)\))?"
_ALIASES = {"knn": "dknn", "mds": "mahalanobis", "max_logit": "mls"}


def resolve(choice: Choice) -> Detector:
    if isinstance(choice, Named) and type(choice) in SHAPINGS.classes.values():
        return DETECTORS.resolve({"name": "energy", "shaping": choice})
    if not isinstance(choice, str) or choice in DETECTORS.classes:
        return DETECTORS.resolve(choice)
    if not (found := re.fullmatch(rf"{_TERM}(?:\s*\+\s*{_TERM})?", choice.strip())):
        raise InputError(f"Cannot read the detector {choice!r}. Write it as 'msp + react', say.")
    name, own, second, its = found.groups()
    name = _ALIASES.get(name.lower(), name if name in DETECTORS.classes else name.lower())
    if "ash" in (name, second):
        raise InputError("ASH has three variants. Name one: ash_p, ash_b or ash_s.")
    if name in SHAPINGS.classes and second is None:
        name, own, second, its = "energy", None, name, own
    if name not in DETECTORS.classes:
        names = [*DETECTORS.classes, *SHAPINGS.classes]
        raise InputError(f"There is no detector {name!r}. {suggest(name, names)}")
    added = {} if second is None else _modifier(DETECTORS.classes[name], second.lower(), its)
    return DETECTORS.resolve(added | read_keywords(own) | {"name": name})


def _modifier(kind: type[Detector], name: str, settings: str | None) -> dict[str, Any]:
    if issubclass(kind, LogitDetector):
        return {"shaping": read_keywords(settings) | {"name": name}}
    if not issubclass(kind, FeatureDetector):
        raise InputError(f"{kind.name} takes no shaping and no aggregation. Leave {name} out.")
    if name not in AGGREGATIONS or settings:
        raise InputError(f"{kind.name} can be followed by {listing(AGGREGATIONS)}, not {name!r}.")
    return {"layers": "stages", "aggregation": name}


def label(detector: Detector) -> str:
    own, second = changed(detector), ""
    if isinstance(detector, LogitDetector) and detector.shaping:
        del own["shaping"]
        second = as_call(detector.shaping.name, changed(detector.shaping))
    staged = isinstance(detector, FeatureDetector) and detector.layers == "stages"
    if staged and {"layers", "aggregation"} & own.keys():
        own = {key: value for key, value in own.items() if key not in ("layers", "aggregation")}
        second = dict(detector)["aggregation"]
    if "detectors" in own:
        own["detectors"] = [label(part) for part in own["detectors"]]
    return as_call(detector.name, own) + f" + {second}" * bool(second)
