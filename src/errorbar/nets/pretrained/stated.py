"""What a timm model that the user built says about its images."""

from typing import Any

from errorbar.nets.base import Preprocessing


def preprocessing_of(net: Any, bands: int) -> Preprocessing | None:
    """Return None unless `net` has a `pretrained_cfg` for images with this many bands."""
    facts = getattr(net, "pretrained_cfg", None)
    if not isinstance(facts, dict) or len(facts.get("mean", ())) != bands:
        return None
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
