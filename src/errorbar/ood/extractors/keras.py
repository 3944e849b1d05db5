"""Read a Keras 3 model that runs on TensorFlow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, Literal, final

import keras
import numpy as np

from errorbar._arrays import Array, Floats, floats, to_numpy
from errorbar._errors import InputError
from errorbar.ood.extractors.base import Extractor, Inputs, Take, as_inputs
from errorbar.ood.extractors.keras_layers import named_inputs, named_layers
from errorbar.ood.reading.anatomy import Layer, Site
from errorbar.ood.reading.pictures import Recipe
from errorbar.ood.rows import Linear

_LAYERS = keras.layers
_CONVOLUTIONS = (_LAYERS.Conv1D, _LAYERS.Conv2D, _LAYERS.Conv3D)
_CHANNELS_LAST = (_LAYERS.Dense, _LAYERS.Embedding, _LAYERS.MultiHeadAttention, _LAYERS.RNN)
# Their sizes would pass for resolutions of their own when stages are chosen.
_PADDINGS = (_LAYERS.ZeroPadding1D, _LAYERS.ZeroPadding2D, _LAYERS.ZeroPadding3D)
_ENDINGS = tuple(map(keras.activations.get, ("linear", "softmax", "log_softmax", "sigmoid")))


@final
class KerasExtractor(Extractor):
    def __init__(self, net: Any) -> None:
        if (backend := keras.config.backend()) != "tensorflow":
            raise InputError(
                f"Keras runs on {backend} here, but only its TensorFlow backend can be read. Set "
                "KERAS_BACKEND=tensorflow before importing keras; a .keras file loads on either."
            )
        if not net.built:
            raise InputError("net is not built yet. Train it, or call it and load its weights.")
        # Keras on another backend may come without TensorFlow.
        from errorbar.ood.extractors.keras_passes import Passes

        self._layers, self.symbols = named_layers(net), named_inputs(net)
        self._passes = Passes(net, self._layers)
        shape = getattr(net, "input_shape", None)
        self._image = shape[1:] if isinstance(shape, tuple) and len(shape) in (3, 4) else ()
        if self._image:
            height, width, self.bands, *_ = *self._image, 1
            self.size = (height, width) if height and width else None

    def recipe(self) -> Recipe | None:
        layers = self._layers.values()
        centres = not self.format_1 and any(map(_normalises_bytes, layers))
        return Recipe(std=(1 / 255,)) if centres or any(map(_rescales_bytes, layers)) else None

    def takes_bytes(self, shape: Sequence[int]) -> bool:
        sides = zip_longest(self._image, shape, fillvalue=0)
        return not self._image or all(own in (None, side) for own, side in sides)

    def laid_out(self, images: Array) -> Array:
        return images[:, 0] if len(self._image) == 2 else np.moveaxis(images, 1, -1)

    def prepare(self, parts: dict[str, Any]) -> Inputs:
        """Take text too, which a model may turn into tokens itself."""
        arrays = {name: _widened(to_numpy(part, "x")) for name, part in parts.items()}
        text = {name: values.astype(object) for name, values in arrays.items() if _is_text(values)}
        return as_inputs(arrays | {name: np.zeros(len(text[name])) for name in text}) | text

    def mask(self, inputs: Inputs) -> Array | None:
        named = dict(zip(self.symbols, inputs.values(), strict=False)) | inputs
        given = named.get("padding_mask", super().mask(named))
        makers = [name for name, layer in self._layers.items() if _makes_mask(layer)]
        # With several, nothing says which mask a later layer follows.
        if given is not None or len(makers) != 1 or len(inputs) != 1:
            return given
        (tokens,) = self._passes.tensors(inputs, [Site(makers[0], input=True)])
        return np.asarray(self._layers[makers[0]].compute_mask(tokens))

    def trace(self, inputs: Inputs) -> list[Layer]:
        three = self._passes.calls(inputs)
        two = self._passes.calls({name: values[:2] for name, values in inputs.items()})
        uses, seen, layers = Counter(name for name, _ in three), Counter[str](), []
        axes = (_channel_axis(self._layers[name]) for name, _ in three)
        # The number of channels for as long as they come first.
        starts_first = next(filter(None, axes), None) == "first"
        width = next(iter(inputs.values())).shape[1:2] if starts_first else None
        for (name, shape), (_, other) in zip(three, two, strict=False):
            layer, call = self._layers[name], seen[name]
            seen[name] += 1
            if shape[:1] == (3,) and other[:1] == (2,) and not isinstance(layer, _PADDINGS):
                if own := _channel_axis(layer):
                    width = shape[1:2] if own == "first" else None
                label = f"{name}#{call}" if uses[name] > 1 else name
                channels: Literal["first", "last"] = "first" if shape[1:2] == width else "last"
                layers.append(Layer(label, type(layer).__name__, shape[1:], channels))
        return layers

    def linear(self, layer: str) -> Linear | None:
        """Return the weights that give the logits, before any softmax of the layer's own."""
        found = self._passes.layer(layer)
        dense = isinstance(found, _LAYERS.Dense)
        if not (dense or (isinstance(found, _CONVOLUTIONS) and found.groups == 1)):
            return None
        if found.activation not in _ENDINGS or found.quantization_mode:
            return None
        kernel = floats(np.asarray(found.kernel), "net's weight")
        if _channel_axis(found) == "first":
            kernel = np.moveaxis(kernel, -2, 0)
        weight = kernel.reshape(-1, kernel.shape[-1]).T
        bias = np.zeros(len(weight)) if found.bias is None else np.asarray(found.bias)
        return Linear(floats(weight, "net's weight"), floats(bias, "net's bias"))

    def run(self, inputs: Inputs, takes: Mapping[Site, Take]) -> dict[Site, Any]:
        sites = sorted(takes)
        tensors = zip(sites, self._passes.tensors(inputs, sites), strict=True)
        return {site: takes[site](_widened(np.asarray(tensor))) for site, tensor in tensors}

    def gradient(self, inputs: Inputs, site: Site, direction: Floats) -> Array:
        return _widened(np.array(self._passes.gradient(inputs, site, direction)))


def _widened(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype.name in ("float16", "bfloat16") else values


def _is_text(values: Array) -> bool:
    return values.ndim > 0 and values.size > 0 and isinstance(values.flat[0], str | bytes)


def _makes_mask(layer: Any) -> bool:
    embeds = isinstance(layer, _LAYERS.Embedding) and layer.mask_zero
    return layer.built and (embeds or isinstance(layer, _LAYERS.Masking))


def _rescales_bytes(layer: Any) -> bool:
    """Tell whether it brings pixel values of 0..255 to 0..1 or to -1..1."""
    if not isinstance(layer, _LAYERS.Rescaling):
        return False
    return any(map(partial(np.allclose, layer.scale), (1 / 255, 2 / 255)))


def _normalises_bytes(layer: Any) -> bool:
    """Tell whether it centres pixel values of 0..255, as in ConvNeXt and EfficientNetV2S."""
    if isinstance(layer, _LAYERS.Normalization) and layer.built:
        mean = np.asarray(layer.mean)
        return mean.ndim == 4 and mean.size in (1, 3) and 16 < mean.min() <= mean.max() < 240
    return isinstance(layer, _LAYERS.Rescaling) and np.allclose(layer.scale, 1 / 128)


def _channel_axis(layer: Any) -> str | None:
    if isinstance(stated := getattr(layer, "data_format", None), str):
        return stated.removeprefix("channels_")
    return "last" if isinstance(layer, _CHANNELS_LAST) else None
