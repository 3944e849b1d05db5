"""Read what a Hugging Face classifier's files say of its architecture and its inputs."""

import re
from typing import Any

import numpy as np

from errorbar._errors import InputError
from errorbar.nets.base import Preprocessing
from errorbar.nets.pretrained.fetch import import_library

# These choose code, files or servers, or say nothing of the architecture.
_LEFT_OUT = re.compile(
    r"_.*|.*(implementation|kernel_config|pretrained|quantization|dtype|backbone_config).*"
    r"|auto_map|backbone|custom_pipelines|id2label|label2id|name_or_path"
    r"|transformers_.*|output_(attentions|hidden_states)|return_dict|torchscript|use_kernels"
)
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def library() -> Any:
    return import_library("transformers", extra="hf", purpose="A Hugging Face network")


def architecture_only(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: architecture_only(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _LEFT_OUT.fullmatch(key)
    }


def make_config(config: dict[str, Any], model: str) -> Any:
    """Return the configuration of a classifier that transformers can build by itself."""
    transformers, kind = library(), config.get("model_type")
    if kind == "timm_wrapper" or (kind is None and "architecture" in config):
        raise InputError(f"{model!r} is a timm model. Use 'timm:{model}'.")
    cls = transformers.CONFIG_MAPPING[kind] if kind in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    # A part of any type could be one that fetches its own backbone.
    open_ended = transformers.AutoConfig in getattr(cls, "sub_configs", {}).values()
    if cls is None or open_ended or cls not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise InputError(
            f"{model!r} is of type {kind!r}, for which transformers has no image classifier of its "
            "own. Build the network yourself, and pass the module as net=."
        )
    # Where a type has several classifiers, transformers picks among them by this list.
    names = config.get("architectures") or []
    return cls.from_dict(architecture_only(config) | {"architectures": names})


def vision_part(config: Any) -> Any:
    return getattr(config, "vision_config", config)


def measure(processor: Any, bands: int) -> Preprocessing:
    """Find what a processor does by trying it, since each class has settings of its own."""
    images = [np.full((32, 32, bands), value, np.uint8) for value in (0, 255)]
    pixels = processor(images, return_tensors="pt", input_data_format="channels_last")
    black, white = pixels["pixel_values"].double()
    height, width = black.shape[1:]
    black, white = black[:, height // 2, width // 2], white[:, height // 2, width // 2]
    mean, std = (
        v.round(decimals=6).tolist() for v in ((0 - black) / (white - black), 1 / (white - black))
    )
    order = -1 if takes_bgr(processor) else 1
    return Preprocessing(
        mean=tuple(mean[::order]),
        std=tuple(std[::order]),
        size=(height, width) if getattr(processor, "do_resize", False) else None,
        crop=_crop(processor, min(height, width)),
        interpolation=_FILTERS[int(getattr(processor, "resample", None) or 0)],
    )


def takes_bgr(processor: Any) -> bool:
    return bool(getattr(processor, "do_flip_channel_order", False))


def _crop(processor: Any, side: int) -> float:
    if share := getattr(processor, "crop_pct", None):
        return share if side < 384 else 1.0  # Such processors do not crop larger images.
    size = getattr(processor, "size", None) or {}
    resized = size.get("shortest_edge") or size.get("height") or side
    return min(side / resized, 1.0)
