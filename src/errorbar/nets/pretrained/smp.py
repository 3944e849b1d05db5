"""Encoders and decoders from segmentation-models-pytorch."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, final

import torch
from pydantic import Field
from torch import Tensor, nn

from errorbar._errors import InputError, suggest
from errorbar.data.images.preprocessing import Preprocessing
from errorbar.nets.base import Architecture
from errorbar.nets.layers import ChannelsLast, PixelNet, padded
from errorbar.nets.pretrained.colours import GreyAsColour, bands_seen, for_bands
from errorbar.nets.pretrained.fetch import (
    Location,
    import_library,
    reading,
    remembered,
    try_size,
)
from errorbar.nets.pretrained.timm import Timm
from errorbar.nets.pretrained.timm_source import forget_source, is_listed
from errorbar.nets.pretrained.timm_source import library as timm_library

_STRIDE = 32
_FEWEST_FEATURES = 16
_USE_TIMM = "Or use a timm encoder, whose config.json and model.safetensors can lie in a folder."


@final
class SMP(Architecture):
    """An encoder, and a new decoder from segmentation-models-pytorch.

    Args:
        architecture: The decoder, such as "unet", "unetplusplus", "fpn" or "deeplabv3plus".
        encoder: Anything that `Timm` takes as its model, a `Timm`, or the name of one of
            segmentation-models-pytorch's own encoders. A name that both have means timm's.
        pretrained: Start from the encoder's weights.
        dropout: The share of features that is dropped before the last layer.
    """

    name = "smp"
    takes_images = True
    dense = True

    architecture: str = "unet"
    encoder: Timm | Location = "resnet18"
    pretrained: bool = True
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @property
    def self_contained(self) -> bool:
        encoder = self._encoder
        return not self.pretrained if isinstance(encoder, str) else encoder.self_contained

    @property
    def multiple(self) -> int:
        return 1 if isinstance(encoder := self._encoder, str) else encoder.multiple

    def preprocessing(self, bands: int) -> Preprocessing | None:
        if isinstance(encoder := self._encoder, Timm):
            return encoder.preprocessing(bands)
        return for_bands(_own_preprocessing(self), bands) if self.pretrained else None

    def sized(self, height: int, width: int) -> Self:
        new, encoder = self, self._encoder
        if isinstance(encoder, Timm) and encoder._fixed:
            new = self.model_copy(update={"encoder": encoder.sized(height, width)})
        net = _Net(new, _template(new, self._bands, _FEWEST_FEATURES), self._bands, 1)
        advice = "Use larger images, or another architecture."
        try_size(net, (self._bands, height, width), self.architecture, advice)
        return new

    def parts(self, net: nn.Module) -> dict[str, list[str]]:
        return {"backbone": ["model.encoder"], "decoder": ["model.decoder"]}

    def saved(self) -> dict[str, Any]:
        encoder: Any = self._encoder
        if isinstance(encoder, Timm):
            encoder = {key: value for key, value in encoder.saved().items() if key != "name"}
        return self.spec() | {"encoder": encoder, "pretrained": False}

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> PixelNet:
        shape = bands_seen(inputs, self._bands), _features(outputs)
        if not self._loads:
            return _Net(self, _create(self, *shape), inputs, outputs)
        model = copy.deepcopy(_template(self, *shape))
        # `initialize` alone would miss transposed convolutions.
        for layer in (*model.decoder.modules(), *model.segmentation_head.modules()):
            getattr(layer, "reset_parameters", lambda: None)()
        model.initialize()
        return _Net(self, model.train(), inputs, outputs)

    @property
    def _encoder(self) -> Timm | str:
        """A timm model, or else the name of one of the library's own encoders."""
        if isinstance(given := self.encoder, Timm):
            return given if self.pretrained else given.model_copy(update={"pretrained": False})
        name, own = given.removeprefix("tu-"), _library().encoders.get_encoder_names()
        if not is_listed(name):
            if given in own:
                return given
            if Path(given).name == given and not Path(given).is_dir():
                advice = suggest(name, [*own, *timm_library().list_models()])
                raise InputError(f"There is no encoder {given!r}. {advice}")
        return Timm(model=name if is_listed(name) else given, pretrained=self.pretrained)

    @property
    def _loads(self) -> bool:
        return self.pretrained and getattr(self.encoder, "pretrained", True)

    @property
    def _bands(self) -> int:
        return 3 if isinstance(encoder := self._encoder, str) else encoder._bands

    @property
    def _location(self) -> str:
        return self.encoder if isinstance(self.encoder, str) else self.encoder.model


@final
class _Net(PixelNet):
    """The library's head gives features, so that a 1x1 convolution can be the last step."""

    def __init__(self, settings: SMP, model: nn.Module, bands: int, outputs: int) -> None:
        super().__init__(_features(outputs), bands, outputs)
        seen, expected = bands_seen(bands, settings._bands), settings.preprocessing(3)
        self.fixed = expected is not None and expected.fixed
        self.colour = GreyAsColour(expected) if seen != bands else nn.Identity()
        self.layout, self.model = ChannelsLast(), model
        self.dropout = nn.Dropout2d(settings.dropout) if settings.dropout else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        # Batch norm needs more than one pixel at the deepest level, if a batch has one image.
        whole = x if self.fixed else padded(x, _STRIDE, least=2 * _STRIDE)
        features = self.model(self.layout(self.colour(whole)))
        if features.shape[2:] != whole.shape[2:]:  # Some decoders assume patches of 16 pixels.
            features = nn.functional.interpolate(features, whole.shape[2:], mode="bilinear")
        return self.finish(self.dropout(features), x)


def _one_layout(convolution: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    """Keep the decoder's speed and rounding the same when a frozen encoder's maps were stored."""
    return arguments[0].contiguous(memory_format=torch.channels_last)


def _features(outputs: int) -> int:
    return max(outputs, _FEWEST_FEATURES)


def _library() -> Any:
    return import_library("segmentation_models_pytorch", extra="vision", purpose="An smp network")


@remembered
def _own_preprocessing(settings: SMP) -> Preprocessing:
    smp = _library()
    with reading(settings._location, _USE_TIMM):
        facts = smp.encoders.get_preprocessing_params(settings.encoder)
    top = facts["input_range"][1]
    mean, std = (tuple(value / top for value in facts[key]) for key in ("mean", "std"))
    return Preprocessing(mean=mean, std=std)


@remembered
def _template(settings: SMP, bands: int, features: int) -> Any:
    return _create(settings, bands, features)


def _create(settings: SMP, bands: int, features: int) -> Any:
    smp, encoder = _library(), settings._encoder
    if settings.architecture.lower() not in (known := smp.MODEL_ARCHITECTURES_MAPPING):
        advice = suggest(settings.architecture, known)
        raise InputError(f"smp has no architecture {settings.architecture!r}. {advice}")
    with reading(settings._location, _USE_TIMM):
        name, keywords = settings._location, dict[str, Any]()
        if isinstance(encoder, Timm):
            name, keywords = encoder._as_encoder()
        weights = "imagenet" if settings._loads else None
        try:
            model = smp.create_model(
                settings.architecture, name, weights, bands, features, **keywords
            )
        except ValueError as error:
            if "downsampling pattern" not in str(error):
                raise
            raise InputError(
                f"{settings.architecture} needs an encoder whose stages each halve the resolution, "
                f"as a ResNet's do. For a plain transformer, use 'smp:dpt/{settings._location}'."
            ) from error
    for layer in model.decoder.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(_one_layout)
    forget_source(model)
    return model
