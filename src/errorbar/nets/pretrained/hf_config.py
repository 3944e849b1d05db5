"""Read what a Hugging Face model's files say of its architecture, with no code of theirs."""

import re
from collections.abc import Iterator
from typing import Any

from errorbar._errors import InputError
from errorbar.nets.pretrained.fetch import folder_of, import_library

# These choose code, files or servers, or say nothing of the architecture.
_LEFT_OUT = re.compile(
    r"_.*|.*(implementation|kernel_config|quantization|dtype|backbone_config|fusion_config).*"
    r"|auto_map|(use_pretrained_)?backbone|custom_pipelines|label2id|num_labels|name_or_path"
    r"|transformers_.*|output_(attentions|hidden_states)|return_dict|torchscript|use_kernels"
)
# Building these downloads a kernel, and runs it.
_FETCHING = ("mra", "rwkv", "sam3_video", "yoso")


def library() -> Any:
    return import_library("transformers", extra="hf", purpose="A Hugging Face network")


def architecture_only(config: dict[str, Any], *, labels: bool = False) -> dict[str, Any]:
    return {
        key: architecture_only(value, labels=labels) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _LEFT_OUT.fullmatch(str(key)) and (labels or key != "id2label")
    }


def config_class(config: dict[str, Any], model: str) -> Any:
    kind, known = config.get("model_type"), library().CONFIG_MAPPING
    if kind in ("timm_wrapper", "timm_backbone") or (kind is None and "architecture" in config):
        raise InputError(f"{model!r} is a timm model. Use 'timm:{model}'.")
    if kind not in known:
        raise InputError(
            f"{model!r} is of type {kind!r}, which needs code from outside transformers. "
            "If you trust that code, load the model yourself and pass it."
        )
    return known[kind]


def make_config(config: dict[str, Any], model: str) -> Any:
    """Return the configuration of a model that transformers builds with no other file."""
    cls = config_class(config, model)
    if _may_download(cls, config):
        raise InputError(
            f"{model!r} is of type {cls.model_type!r}, which may download its parts. Build the "
            "network yourself, and pass the module as net=."
        )
    return cls.from_dict(architecture_only(config, labels=True))


def _may_download(cls: Any, config: dict[str, Any]) -> bool:
    """A part of any type could be one that fetches its own backbone."""
    if cls is library().AutoConfig or cls.model_type in _FETCHING:
        return True
    parts = [(part, config.get(name) or {}) for name, part in cls.sub_configs.items()]
    return any(
        _may_download(part, given) or given.get("model_type", part.model_type) != part.model_type
        for part, given in parts
    )


def load(builder: Any, model: str, **keywords: Any) -> tuple[Any, set[str]]:
    """Return a pretrained model, and the weights that transformers filled with random numbers."""
    keywords |= {"trust_remote_code": False, "output_loading_info": True}
    net, report = builder.from_pretrained(str(folder_of(model) or model), **keywords)
    misfits = (key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])
    return net.float(), {*report["missing_keys"], *misfits}


def model_classes(config: Any) -> Iterator[Any]:
    """Yield the classes that transformers has for this configuration, one for each task."""
    registries = library().models.auto.modeling_auto
    for name, registry in vars(registries).items():
        if re.fullmatch(r"MODEL_(\w+_)?MAPPING", name) and type(config) in registry:
            found = registry[type(config)]
            yield from found if isinstance(found, tuple | list) else [found]


def vision_part(config: Any) -> Any:
    return getattr(config, "vision_config", config)
