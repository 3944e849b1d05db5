"""How timm models and Hugging Face processors say that images are prepared."""

from dataclasses import replace
from typing import Any

from errorbar._errors import InputError
from errorbar.nets.pretrained import timm_source
from errorbar.nets.pretrained.processors import measure
from errorbar.ood.reading.pictures import Recipe


def of_timm(net: Any, bands: int | None, *, format_1: bool) -> Recipe | None:
    if not (facts := timm_source.facts_of(net, bands)):
        return None
    data, bands = timm_source.library().data, len(facts["mean"])
    settings = data.resolve_data_config(pretrained_cfg=facts)
    found: Any = timm_source.preprocessing_in(settings, net)
    own = data.create_transform(**settings | {"input_size": (bands, *found.size)})
    recipe = Recipe(**vars(found), bands=bands, own=own)
    if format_1 and recipe.crop_mode == "squash":
        return recipe.squeezed(recipe.size)
    return replace(recipe, crop_mode="center") if format_1 else recipe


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
    found = replace(found, crop_mode="center" if crops else "squash") if format_1 else found
    return Recipe(**vars(found), bands=bands, own=own)
