"""Backbones from timm."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, final

from pydantic import Field, JsonValue, field_validator
from torch import nn

from errorbar._errors import InputError
from errorbar.data.images.preprocessing import Preprocessing
from errorbar.nets.base import NETS, Architecture
from errorbar.nets.layers import with_last_layer
from errorbar.nets.pretrained.colours import GreyAsColour, bands_seen, for_bands
from errorbar.nets.pretrained.fetch import (
    Location,
    reading,
    remembered,
    require_multiple,
    try_size,
)
from errorbar.nets.pretrained.timm_source import (
    Source,
    forget_source,
    is_listed,
    is_reserved,
    library,
    preprocessing_in,
)


@final
class Timm(Architecture):
    """A backbone from timm, and a new last layer.

    Args:
        model: A name such as "resnet18" or "resnet18.a1_in1k", a repository on the Hugging Face
            hub, or a folder with timm's config.json and model.safetensors.
        pretrained: Start from the model's weights.
        dropout: The rate before the last layer.
        arguments: Keywords for `timm.create_model`, such as `{"drop_path_rate": 0.1}`.
    """

    name = "timm"
    takes_images = True

    model: Location
    pretrained: bool = True
    dropout: float = Field(default=0.0, ge=0, lt=1)
    arguments: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("arguments")
    @classmethod
    def _only_of_architecture(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for argument in filter(is_reserved, arguments):
            raise InputError(
                f"Timm cannot pass {argument!r} to timm, as arguments may only shape the network. "
                "Choose its weights with model= and pretrained=."
            )
        return arguments

    @property
    def self_contained(self) -> bool:
        return not self.pretrained and is_listed(self.model)

    @property
    def multiple(self) -> int:
        if not self._fixed:
            return 1
        embedding = getattr(_template(self, self._bands), "patch_embed", None)
        patch = getattr(getattr(embedding, "proj", None), "stride", (1,))
        return max(patch)

    def preprocessing(self, bands: int) -> Preprocessing | None:
        if not (self.pretrained or self._fixed):
            return None
        stated = preprocessing_in(_source(self).facts)
        expected = stated if self.pretrained else Preprocessing(interpolation=stated.interpolation)
        size: Any = self._arguments.get("img_size") or stated.size
        size = (size, size) if isinstance(size, int) else tuple(size)
        return for_bands(replace(expected, size=size, fixed=self._fixed), bands)

    def sized(self, height: int, width: int) -> Self:
        require_multiple(height, width, self.multiple, self.model)
        usual = _source(self).facts["input_size"][1:]
        advice = f"Resize them to {usual[0]} and {usual[1]}."
        new = self._at(height, width)
        try:
            backbone = _template(new, self._bands)
        except InputError as error:
            if new is self:
                raise
            raise InputError(
                f"{self.model} cannot take images of height {height} and width {width}. {advice}"
            ) from error
        try_size(backbone, (self._bands, height, width), self.model, advice)
        return new

    def for_pixels(self) -> Architecture:
        encoder = self.model_copy(update={"dropout": 0.0})
        return NETS.classes["smp"](
            encoder=encoder, pretrained=self.pretrained, dropout=self.dropout
        )

    def saved(self) -> dict[str, Any]:
        own = {"model": _source(self).name, "pretrained": False, "arguments": self._arguments}
        return self.model_copy(update=own).spec()

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> nn.Sequential:
        seen = bands_seen(inputs, self._bands)
        backbone = copy.deepcopy(_template(self, seen)) if self.pretrained else _create(self, seen)
        width: Any = getattr(backbone, "head_hidden_size", backbone.num_features)
        grey = GreyAsColour(self.preprocessing(seen)) if seen != inputs else None
        return with_last_layer(grey, backbone, width, outputs, self.dropout).train()

    @property
    def _arguments(self) -> dict[str, Any]:
        return _source(self).arguments | self.arguments

    @property
    def _bands(self) -> int:
        return self._arguments.get("in_chans", _source(self).facts["input_size"][0])

    @property
    def _fixed(self) -> bool:
        return _source(self).facts["fixed_input_size"] or "img_size" in self._arguments

    def _at(self, height: int, width: int) -> Self:
        """Return the settings with the size, if the network is built for one."""
        expected = self.preprocessing(self._bands)
        if expected is None or not expected.fixed or expected.size == (height, width):
            return self
        size = height if height == width else [height, width]
        return self.model_copy(update={"arguments": self.arguments | {"img_size": size}})

    def _keywords(self) -> dict[str, Any]:
        return self._arguments | (_source(self).loading() if self.pretrained else {})

    def _as_encoder(self) -> tuple[str, dict[str, Any]]:
        """Return the name and the keywords from which smp builds this model."""
        if self.pretrained and _source(self).location:
            _template(self, self._bands)  # An encoder would take a file that lacks some weights.
        keywords = {key: value for key, value in self._keywords().items() if key != "in_chans"}
        return f"tu-{_source(self).name}", keywords


@remembered
def _source(settings: Timm) -> Source:
    return Source.find(settings.model)


@remembered
def _template(settings: Timm, bands: int) -> nn.Module:
    return _create(settings, bands)


def _create(settings: Timm, bands: int) -> nn.Module:
    timm = library()
    with reading(settings.model):
        name, keywords = _source(settings).name, settings._keywords() | {"in_chans": bands}
        # With the old classifier in place, timm insists that the file has every weight.
        backbone = timm.create_model(name, pretrained=settings.pretrained, **keywords)
        backbone.reset_classifier(0)
    forget_source(backbone)
    return backbone
