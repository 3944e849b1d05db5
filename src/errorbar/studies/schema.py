"""The JSON schema of study files, from the settings that read them. Editors complete from it."""

from collections.abc import Iterable
from typing import Any

from errorbar._settings import Registry, Settings
from errorbar.heads.base import HEADS
from errorbar.ood.detectors.base import DETECTORS
from errorbar.ood.detectors.shaping import SHAPINGS
from errorbar.studies.axes import CALIBRATOR_WORDS, REGISTRIES
from errorbar.studies.forms import Grid, Ood, OodNet, OodSource, RunSettings, Source

_Schema = dict[str, Any]
_TEXT: _Schema = {"type": "string"}
_NAME: _Schema = {"type": ["string", "number", "boolean"]}  # A column may be called 2020.
_REFERENCE: _Schema = {"type": "string", "pattern": r"^\w+(\.\w+)*:\w+$"}
_VARY: _Schema = {"type": "object", "description": "A list of values for each setting to vary."}
# Where a setting takes any member of a registry, pydantic sees only their base class.
_BASES = {"Method": "method", "Detector": "detector", "Shaping": "shaping"}


def study_schema() -> _Schema:
    definitions: _Schema = {}

    def form(cls: type[Settings], **instead: _Schema) -> _Schema:
        found = _object(cls, definitions)
        return found | {"properties": found["properties"] | instead}

    def choice(registry: Registry[Any], more: _Schema, words: Iterable[str] = ()) -> _Schema:
        ours = sorted(
            name for name, c in registry.classes.items() if c.__module__.startswith("errorbar.")
        )
        names = [*ours, *words]
        spelt = {"type": "string", "pattern": "[(:]"}  # Such as ensemble(members=3) or timm:vit.
        forms = [
            form(registry.classes[name], name={"const": name}, **more) | {"required": ["name"]}
            for name in ours
        ]
        others = {"anyOf": [spelt, {"enum": list(words)}]} if words else spelt
        loose = {"type": "object", "properties": {"name": others}, "required": ["name"]}
        return {"anyOf": [{"enum": names}, spelt, *forms, loose]}

    common = {"label": _NAME, "vary": _VARY}
    factory = {
        "type": "object",
        "properties": {"factory": _REFERENCE, "with": {"type": "object"}, **common},
        "required": ["factory"],
        "additionalProperties": False,
    }
    own = {"head": _ref("head"), "training": _ref("Training")}
    kinds = {
        "net": choice(REGISTRIES["nets"], common),
        "method": choice(REGISTRIES["methods"], common | own),
        "calibrator": choice(REGISTRIES["calibrators"], common, CALIBRATOR_WORDS),
        "head": choice(HEADS, {}),
        "detector": choice(DETECTORS, {}),
        "shaping": choice(SHAPINGS, {}),
    }
    for name, more in (("net", factory), ("method", factory), ("detector", _TEXT)):
        kinds[name]["anyOf"].append(more)
    axes = {f"{name}s": _several(_ref(name)) for name in ("net", "method", "calibrator")}
    utility = {"anyOf": [_REFERENCE, {"type": "array"}]}
    grid = form(Grid, data=_named(form(Source)), head=_ref("head"), utility=utility, **axes)
    ood = form(
        Ood,
        data=_named(form(OodSource)),
        nets=_several({"anyOf": [_TEXT, form(OodNet)]}),
        detectors=_several(_ref("detector")),
    )
    properties = grid["properties"] | {"ood": ood | {"required": ["data"]}}
    properties |= form(RunSettings)["properties"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "errorbar study",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "oneOf": [{"required": ["data"]}, {"required": ["ood"]}],
        "dependentSchemas": {
            "ood": {"propertyNames": {"enum": ["ood", *RunSettings.model_fields]}}
        },
        "$defs": dict(sorted((definitions | kinds).items())),
    }


def _object(cls: type[Settings], definitions: _Schema) -> _Schema:
    found = cls.model_json_schema()
    for name, inner in found.pop("$defs", {}).items():
        if name not in _BASES:
            definitions[name] = _tidy(inner)
    return {"properties": {}} | _tidy(found)


def _tidy(schema: Any) -> Any:
    """Drop what an editor does not need, and allow the short forms that the reader takes."""
    if not isinstance(schema, dict):
        return [_tidy(one) for one in schema] if isinstance(schema, list) else schema
    found: _Schema = {}
    for key, value in schema.items():
        if key == "properties":
            found[key] = {name: _tidy(one) for name, one in value.items()}
        elif key == "description":
            found[key] = " ".join(value.partition("\n\n")[0].split())
        elif key == "$ref":
            name = value.rpartition("/")[2]
            found |= _ref(_BASES.get(name, name))
        elif key != "title" and not (key == "additionalProperties" and value is True):
            found[key] = value if key in ("default", "enum") else _tidy(value)
    if found.get("type") == "string" and not {"enum", "const"} & found.keys():
        return {key: found[key] for key in {"default"} & found.keys()} | _NAME
    lone = found.get("items") or next(iter(found.get("prefixItems", ())), None)
    return {"anyOf": [found, lone]} if lone else found


def _ref(name: str) -> _Schema:
    return {"$ref": f"#/$defs/{name}"}


def _several(one: _Schema) -> _Schema:
    return {"anyOf": [{"type": "array", "items": one, "minItems": 1}, one]}


def _named(one: _Schema) -> _Schema:
    return {"type": "object", "additionalProperties": one, "minProperties": 1}
