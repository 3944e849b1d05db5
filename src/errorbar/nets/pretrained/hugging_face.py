"""Image classifiers from transformers."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, final

from pydantic import Field, JsonValue
from torch import Tensor, nn

from errorbar._errors import InputError, listing
from errorbar.data.images.preprocessing import Preprocessing
from errorbar.nets.base import Architecture
from errorbar.nets.layers import with_last_layer
from errorbar.nets.pretrained import hf_config
from errorbar.nets.pretrained.colours import GreyAsColour, bands_seen, for_bands, repeat_filters
from errorbar.nets.pretrained.fetch import (
    Location,
    folder_of,
    read_config,
    reading,
    remembered,
    require_multiple,
    try_size,
)
from errorbar.nets.pretrained.processors import load_processor, measure, takes_bgr
from errorbar.nets.surgery.selection import is_inside
from errorbar.nets.surgery.tracing import with_module


@final
class HuggingFace(Architecture):
    """An image classifier from transformers, with a new last layer.

    A model of texts is taken as `HuggingFaceText`.

    Args:
        model: A repository on the hub, such as "microsoft/resnet-50", or a folder written by
            `save_pretrained`.
        pretrained: Start from the model's weights.
        dropout: The rate before the last layer.
        config: What to use in place of the model's config.json.
    """

    name = "hf"
    takes_images = True

    model: Location
    pretrained: bool = True
    dropout: float = Field(default=0.0, ge=0, lt=1)
    config: dict[str, JsonValue] | None = Field(default=None, repr=False)

    @property
    def self_contained(self) -> bool:
        return not self.pretrained and self.config is not None

    @property
    def multiple(self) -> int:
        config = hf_config.vision_part(_config(self))
        patch = getattr(config, "patch_size", 1) if hasattr(config, "num_attention_heads") else 1
        return max(patch) if isinstance(patch, Sequence) else patch

    def preprocessing(self, bands: int) -> Preprocessing | None:
        expected = _expected(self)
        return expected and for_bands(expected, bands)

    def sized(self, height: int, width: int) -> Self:
        require_multiple(height, width, self.multiple, self.model)
        usual = (expected := _expected(self)) and expected.size
        advice = f"Resize them to {usual[0]} and {usual[1]}." if usual else "Resize them."
        try_size(_template(self, self._bands), (self._bands, height, width), self.model, advice)
        return self

    def saved(self) -> dict[str, Any]:
        config = hf_config.architecture_only(_config(self).to_dict())
        own = {"model": config["model_type"], "pretrained": False, "config": config}
        return self.model_copy(update=own).spec()

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> nn.Sequential:
        seen = bands_seen(inputs, self._bands)
        backbone = copy.deepcopy(_template(self, seen)) if self.pretrained else _create(self, seen)
        grey = (
            None if seen == inputs else GreyAsColour(_expected(self) if self.pretrained else None)
        )
        return with_last_layer(grey, backbone, backbone.width, outputs, self.dropout).train()

    @property
    def _bands(self) -> int:
        return getattr(hf_config.vision_part(_config(self)), "num_channels", 3)


@final
class _Features(nn.Module):
    """Gives what a classifier's last layer took."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        labels = model.config.num_labels
        heads = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear) and layer.out_features == labels
            if not is_inside(name, [model.base_model_prefix, "vision_model"])
        }
        if not heads:
            raise InputError(f"{type(model).__name__} does not end in a linear layer to replace.")
        for name, layer in heads.items():  # A distilled model averages two.
            self.width = layer.in_features
            with_module(model, name, nn.Identity())
        self.model = model
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.keywords = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, x: Tensor) -> Tensor:
        return self.model(pixel_values=x, **self.keywords).logits


@remembered
def _config(settings: HuggingFace) -> Any:
    classifiers = hf_config.library().MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    given = read_config(settings.model) if settings.config is None else settings.config
    with reading(settings.model):
        config = hf_config.make_config(hf_config.architecture_only(given), settings.model)
    if type(config) not in classifiers:
        raise InputError(
            f"{settings.model!r} is of type {config.model_type!r}, for which transformers has no "
            "image classifier of its own. Build the network yourself, and pass the module as net=."
        )
    return config


@remembered
def _processor(settings: HuggingFace) -> Any:
    location = str(folder_of(settings.model) or settings.model)
    return load_processor("AutoImageProcessor", location)


@remembered
def _expected(settings: HuggingFace) -> Preprocessing | None:
    bands, expected = settings._bands, None
    if settings.pretrained and (processor := _processor(settings)) is not None:
        with reading(settings.model):
            expected = measure(processor, bands)
    side = getattr(hf_config.vision_part(_config(settings)), "image_size", None)
    if side is None:
        return expected
    height, width = (side, side) if isinstance(side, int) else side
    try:
        try_size(_template(settings, bands), (bands, height + 32, width + 32), settings.model, "")
    except InputError:
        return replace(expected or Preprocessing(), size=(height, width), fixed=True)
    return expected


@remembered
def _template(settings: HuggingFace, bands: int) -> _Features:
    return _create(settings, bands)


def _create(settings: HuggingFace, bands: int) -> _Features:
    config = copy.deepcopy(_config(settings))
    classifier = hf_config.library().AutoModelForImageClassification
    # Fused attention has no second derivatives, and its dropout cannot be seen.
    keywords = {"attn_implementation": "eager"}
    with reading(settings.model):
        if settings.pretrained and bands == settings._bands:
            return _load(settings, classifier, config=config, **keywords)
        hf_config.vision_part(config).num_channels = bands
        net = _Features(classifier.from_config(config, trust_remote_code=False, **keywords))
        if settings.pretrained:
            state, own = _template(settings, settings._bands).state_dict(), net.state_dict()
            for name in (name for name in own if own[name].shape != state[name].shape):
                state[name] = repeat_filters(state[name], bands)
            net.load_state_dict(state)
    return net


def _load(settings: HuggingFace, classifier: Any, **keywords: Any) -> _Features:
    model, gaps = hf_config.load(
        classifier, settings.model, ignore_mismatched_sizes=True, **keywords
    )
    net = _Features(model)
    if lacking := [name for name, p in model.named_parameters() if name in gaps and p.ndim > 1]:
        raise InputError(f"The weights of {settings.model!r} do not fit {listing(lacking)}.")
    if takes_bgr(_processor(settings)):
        first = next(layer for layer in net.modules() if isinstance(layer, nn.Conv2d))
        first.weight = nn.Parameter(first.weight.flip(1))
    return net
