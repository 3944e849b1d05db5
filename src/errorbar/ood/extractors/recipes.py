"""How timm models and Hugging Face processors say that images are prepared."""

from typing import Any

from errorbar._errors import InputError
from errorbar.data.images.resizing import CropMode
from errorbar.nets.pretrained import timm_source
from errorbar.nets.pretrained.processors import measure
from errorbar.ood.reading.pictures import Recipe


def of_timm(net: Any, bands: int | None, *, format_1: bool) -> Recipe | None:
    facts = getattr(net, "pretrained_cfg", None)
    # A model that was rebuilt for other bands keeps the facts of the original.
    if (
        not isinstance(facts, dict)
        or "mean" not in facts
        or bands not in (None, len(facts["mean"]))
    ):
        return None
    data = timm_source.library().data
    settings = data.resolve_data_config(pretrained_cfg=facts)
    built = getattr(getattr(net, "patch_embed", None), "img_size", None)
    height, width = built or settings["input_size"][1:]
    settings["input_size"] = (len(facts["mean"]), height, width)
    squeezed = format_1 and settings["crop_mode"] == "squash"
    return Recipe(
        size=(height, width),
        crop=1.0 if squeezed else settings["crop_pct"],
        crop_mode=settings["crop_mode"],
        interpolation=settings["interpolation"],
        mean=tuple(settings["mean"]),
        std=tuple(settings["std"]),
        bands=len(facts["mean"]),
        own=data.create_transform(**settings),
    )


def timm_classes(net: Any) -> tuple[str, ...]:
    """Return the names that came with the weights. ImageNet's are those of its folders."""
    facts = getattr(net, "pretrained_cfg", None)
    if not isinstance(facts, dict) or facts.get("num_classes") != getattr(net, "num_classes", None):
        return ()
    if isinstance(names := facts.get("label_names"), list):
        return tuple(names)
    data = timm_source.library().data
    subset = data.infer_imagenet_subset(facts)
    return tuple(data.ImageNetInfo(subset).label_names()) if subset else ()


def of_processor(processor: Any, bands: int, *, format_1: bool) -> Recipe:
    processor = getattr(processor, "image_processor", processor)

    def own(image: Any) -> Any:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    try:
        found = measure(processor, bands)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{type(processor).__name__} does not turn an image into one array of pixel_values "
            f"({error}). In Python, pass a function as eb.ood.Network(net, preprocess=...)."
        ) from error
    crops = getattr(processor, "do_center_crop", False) or found.crop < 1
    mode: CropMode = "center" if crops else "squash"
    return Recipe(
        size=found.size,
        crop=found.crop,
        crop_mode=mode if format_1 else found.crop_mode,
        interpolation=found.interpolation,
        mean=found.mean or (0.0,),
        std=found.std or (1.0,),
        bands=bands,
        own=own,
    )
