"""From batches as the data give them to what the network takes."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, final

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.data.images.settings import setting
from errorbar.data.sources.arrays import batch_size_for
from errorbar.data.sources.batches import is_unstacked
from errorbar.ood.extractors.base import Extractor
from errorbar.ood.network import Network
from errorbar.ood.reading.pictures import (
    Recipe,
    decoded,
    for_each,
    is_bytes,
    is_decodable,
    to_pillow,
)
from errorbar.ood.reading.texts import is_tokenizer, padded, texts_in, tokenised
from errorbar.ood.wording import in_python


@final
class Preparer:
    """Applies `preprocess`; or else, to raw images only, `images` and the network's own recipe."""

    def __init__(self, extractor: Extractor, network: Network) -> None:
        self._extractor, self._network, self._step = extractor, network, network.preprocess
        self._channels = network.images.channels if network.images else None

    @property
    def input_std(self) -> tuple[float, ...]:
        images = self._network.images
        recipe = None if images and images.std else self._recipe
        return (images and images.std) or (recipe.std if recipe else self._extractor.input_std)

    def __call__(self, x: Any, y: Array | None) -> Iterator[tuple[Any, Array | None]]:
        """Yield a batch, in pieces if its images grow too large."""
        x, step = _in_lists(x), self._step
        if step is not None and is_tokenizer(step):
            yield x if self._extractor.tokenises else _tokens(step, x), y
        elif step is not None and not _is_for_images(step):
            yield step(for_each(_opened, x) if is_decodable(x) else x), y
        elif self._is_raw(x) and self._recipe is not None:
            if y is not None and len(y) != len(x):
                raise InputError(f"A batch has {len(x)} examples, but {len(y)} targets.")
            blank = np.empty((0, 3, *(self._recipe.size or (128, 128))))
            size = self._network.batch_size or batch_size_for(blank)
            for rows in (slice(start, start + size) for start in range(0, len(x), size)):
                ready = self._laid_out(self._recipe(x[rows], self._channels))
                yield ready, None if y is None else y[rows]
        elif is_decodable(x):
            raise InputError(self._why_no_images())
        else:
            yield step(_tensor(x)) if step and _is_transform(step) else x, y

    def _is_raw(self, x: Any) -> bool:
        if not is_bytes(x):
            return is_decodable(x)
        if self._extractor.bands_first or self._step or self._network.images:
            return True
        # A Keras model that has a recipe takes bytes, so they only ever need another shape.
        sides = zip_longest(self._keras_shape, x[0].shape, fillvalue=0)
        return bool(self._keras_shape) and any(own not in (None, side) for own, side in sides)

    def _why_no_images(self) -> str:
        if self._extractor.tokenises:
            return "These are images, but the network takes texts. Give texts, or another network."
        return (
            "The network does not say how images are prepared. For pixel values of 0 to 1, give "
            f"the size, as in {setting('size', (self._keras_size or (224,))[0])}, and for others "
            "the mean and std too."
        ) + in_python(" Pass that or preprocess to eb.ood.Network.")

    @cached_property
    def _recipe(self) -> Recipe | None:
        step, images = self._step, self._network.images
        if isinstance(step, Recipe):
            recipe: Recipe | None = step
        elif _is_transform(step):
            # `images` cannot reach into a transform, so it only says what that one does.
            return Recipe(own=step, std=_std_of(step), bands=self._bands)
        elif _is_for_images(step):
            from errorbar.ood.extractors.recipes import of_processor

            recipe = of_processor(step, self._bands or 3)
        else:
            recipe = self._extractor.recipe()
        if images is not None:
            recipe = (recipe or Recipe()).overridden(images)
        return recipe and replace(
            recipe, size=recipe.size or self._keras_size, bands=recipe.bands or self._bands
        )

    @cached_property
    def _keras_shape(self) -> tuple[int | None, ...]:
        """Return the shape of one input, if the network states it."""
        shape = (
            None if self._extractor.bands_first else getattr(self._network.net, "input_shape", None)
        )
        return shape[1:] if isinstance(shape, tuple) and len(shape) in (3, 4) else ()

    @property
    def _keras_size(self) -> tuple[int, int] | None:
        height, width, *_ = self._keras_shape or (None, None)
        return (height, width) if height and width else None

    @property
    def _bands(self) -> int | None:
        return (*self._keras_shape, 1)[2] if self._keras_shape else self._extractor.bands

    def _laid_out(self, x: Array) -> Array:
        if self._extractor.bands_first:
            return x
        return x[:, 0] if len(self._keras_shape) == 2 else np.moveaxis(x, 1, -1)


def _in_lists(x: Any) -> Any:
    if type(x) is tuple and x and all(map(is_unstacked, x)):
        return tuple(map(_in_lists, x))
    return (x.tolist() if hasattr(x, "tolist") else list(x)) if is_unstacked(x) else x


def _tokens(tokenizer: Any, x: Any) -> Any:
    if sides := texts_in(x):
        return tokenised(tokenizer, sides)
    return padded(x, tokenizer.pad_token_id or 0) if isinstance(x, Mapping) else x


def _opened(image: Any) -> Any:
    """Give a file as a Pillow image, or as an array if Pillow has no mode for it."""
    if not isinstance(image, str | os.PathLike):
        return image
    pixels = decoded(image)
    plain = pixels.dtype == np.uint8 and pixels.shape[-1] in (1, 3)
    return to_pillow(pixels, str(image)) if plain else pixels


def _is_for_images(step: Any) -> bool:
    processor = "pixel_values" in getattr(step, "model_input_names", ())
    return processor or isinstance(step, Recipe) or _is_transform(step)


def _is_transform(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms")


def _std_of(transform: Any) -> tuple[float, ...]:
    parts = reversed(getattr(transform, "transforms", [transform]))
    return next((tuple(map(float, part.std)) for part in parts if hasattr(part, "std")), (1.0,))


def _tensor(x: Any) -> Any:
    import torch

    return torch.tensor(x) if isinstance(x, np.ndarray) else x
