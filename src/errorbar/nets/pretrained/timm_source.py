"""Find what a timm model's name, repository or folder says about it."""

import re
from dataclasses import dataclass, fields
from typing import Any, Self, final

import torch
from safetensors.torch import load_file

from errorbar._errors import InputError, suggest
from errorbar.data.images.preprocessing import Preprocessing
from errorbar.nets.pretrained.fetch import fetch, folder_of, import_library, read_config

_PLAIN = re.compile(r"\w[\w.-]*")
# These would make timm read a file or a server, or build something that is not a backbone.
_RESERVED = re.compile(
    "pretrained(?!_window_size).*|checkpoint_path|cache_dir|features_only|device|dtype"
)
_ELSEWHERE = ("source", "url", "file", "state_dict", "hf_hub_id", "hf_hub_filename", "custom_load")


def library() -> Any:
    return import_library("timm", extra="vision", purpose="A timm network")


def is_listed(name: str) -> bool:
    """Whether this is a name in timm's own list, which takes no file to look up."""
    return bool(_PLAIN.fullmatch(name)) and library().is_model(name)


def is_reserved(argument: str) -> bool:
    return bool(_RESERVED.fullmatch(argument))


@final
@dataclass(frozen=True)
class Source:
    """Where a model comes from.

    Attributes:
        name: Its architecture in timm's list, with the tag of its weights if they are listed too.
        facts: timm's `pretrained_cfg`.
        arguments: What the architecture needs to fit the weights.
        location: The folder or repository, unless the weights are listed.
    """

    name: str
    facts: dict[str, Any]
    arguments: dict[str, Any]
    location: str | None = None

    @classmethod
    def find(cls, model: str) -> Self:
        timm = library()
        if is_listed(model):
            return cls._listed(model)
        location = model.removeprefix("hf-hub:").removeprefix("local-dir:")
        try:
            folder_of(location)
        except InputError:
            if not _PLAIN.fullmatch(model):
                raise
            advice = suggest(model, timm.list_models())
            raise InputError(f"timm has no model {model!r}. {advice}") from None
        config = read_config(location)
        name = str(config.get("architecture"))
        if not is_listed(name):
            advice = "Use 'hf:' for it." if "model_type" in config else "Try a newer timm."
            raise InputError(f"The config.json of {location!r} names no timm model. {advice}")
        known = {field.name for field in fields(timm.models.PretrainedCfg)} - {*_ELSEWHERE}
        given = config | config.get("pretrained_cfg", {})
        facts = timm.models.PretrainedCfg(**{k: given[k] for k in known & {*given}}).to_dict()
        facts["num_classes"] = config.get("num_classes", facts["num_classes"])
        bands, *size = facts["input_size"]
        # A saved model is rebuilt without these facts, so the arguments must say it all.
        arguments = {"in_chans": bands, "num_classes": facts["num_classes"]}
        arguments |= {"img_size": size} if facts["fixed_input_size"] else {}
        arguments |= {k: v for k, v in config.get("model_args", {}).items() if not is_reserved(k)}
        return cls(name, facts, arguments, location)

    @classmethod
    def _listed(cls, model: str) -> Self:
        timm, (name, _, tag) = library(), model.partition(".")
        try:
            found = timm.models.get_pretrained_cfg(model) or timm.models.PretrainedCfg()
        except RuntimeError:
            advice = suggest(model, timm.list_pretrained(f"{name}.*") or [name])
            raise InputError(f"timm has no weights {tag!r} for {name}. {advice}") from None
        return cls(f"{name}.{found.tag}" if found.tag else name, found.to_dict(), {})

    def loading(self) -> dict[str, Any]:
        """Return the keywords with which `timm.create_model` loads the weights."""
        if self.location is None:
            if not (self.facts.get("hf_hub_id") or self.facts.get("url")):
                raise InputError(
                    f"timm has no pretrained weights for {self.name}. Choose another model, or "
                    f"start afresh with eb.nets.Timm(model={self.name!r}, pretrained=False)."
                )
            return {}
        file = fetch(self.location, "model.safetensors", "pytorch_model.bin")
        safe = file.suffix == ".safetensors"
        state = load_file(file) if safe else torch.load(file, "cpu", weights_only=True)
        return {"pretrained_cfg": self.facts | {"state_dict": state}}


def facts_of(net: Any, bands: int | None) -> dict[str, Any]:
    """Return a model's `pretrained_cfg`, or nothing if it was rebuilt for other bands."""
    facts = getattr(net, "pretrained_cfg", None)
    fits = isinstance(facts, dict) and "mean" in facts and bands in (None, len(facts["mean"]))
    return net.pretrained_cfg if fits else {}


def preprocessing_in(facts: dict[str, Any], net: Any = None) -> Preprocessing:
    # A transformer that was rebuilt for another size keeps the facts of the original.
    built = getattr(getattr(net, "patch_embed", None), "img_size", None)
    height, width = built or facts["input_size"][1:]
    return Preprocessing(
        mean=tuple(facts["mean"]),
        std=tuple(facts["std"]),
        size=(height, width),
        crop=facts.get("crop_pct", 1.0),
        crop_mode=facts.get("crop_mode", "center"),
        interpolation=facts.get("interpolation", "bicubic"),
    )


def preprocessing_of(net: Any, bands: int) -> Preprocessing | None:
    return preprocessing_in(facts, net) if (facts := facts_of(net, bands)) else None


def class_names(net: Any) -> tuple[str, ...]:
    """Return the names that came with the weights. ImageNet's are those of its folders."""
    facts = facts_of(net, None)
    if not facts or facts.get("num_classes") != getattr(net, "num_classes", None):
        return ()
    if isinstance(names := facts.get("label_names"), list):
        return tuple(names)
    subset = library().data.infer_imagenet_subset(facts)
    return tuple(library().data.ImageNetInfo(subset).label_names()) if subset else ()


def forget_source(net: torch.nn.Module) -> None:
    """Drop timm's note of where the weights came from, which can hold a second copy of them."""
    for module in net.modules():
        for note in ("pretrained_cfg", "default_cfg"):
            getattr(module, note, {}).pop("state_dict", None)
