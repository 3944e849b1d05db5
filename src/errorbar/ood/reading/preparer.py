"""From batches as the data give them to what the network takes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.image_files.geotiff import as_stored
from errorbar.data.images.settings import setting
from errorbar.data.sources.arrays import batch_size_for, sliced
from errorbar.data.sources.contents import in_lists, is_bytes, is_decodable, named_parts, texts_in
from errorbar.ood.extractors.base import Extractor, Inputs, size_of
from errorbar.ood.network import Network
from errorbar.ood.reading.pictures import Recipe, fits_pillow, pictures_in, to_pillow
from errorbar.ood.reading.texts import is_tokenizer, padded, tokenised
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

    def __call__(self, x: Any, y: Array | None) -> Iterator[tuple[Inputs, Array | None]]:
        """Yield the network's arguments and any targets, in pieces that can run at once."""
        for batch, targets in self._preprocessed(in_lists(x), y):
            if any(map(is_decodable, (parts := named_parts(batch)).values())):
                raise InputError(self._why_no_images())
            size = size_of(inputs := self._extractor.prepare(parts))
            if targets is not None and len(targets) != size:
                raise InputError(f"A batch has {size} examples, but {len(targets)} targets.")
            for rows, piece in self._extractor.pieces(inputs) if size else ():
                yield piece, None if targets is None else targets[rows]

    def _preprocessed(self, x: Any, y: Array | None) -> Iterator[tuple[Any, Array | None]]:
        step = self._step
        # Monitors of format 1 learnt the values that files store, with no scale or offset.
        read: Any = as_stored if self._extractor.format_1 else lambda function, x: function(x)
        if step is not None and is_tokenizer(step):
            yield x if self._extractor.tokenises else _tokens(step, named_parts(x)), y
        elif step is not None and not _is_for_images(step):
            yield step(read(_opened, x) if is_decodable(x) else x), y
        elif self._is_raw(x) and self._recipe is not None:
            blank = np.empty((0, 3, *(self._recipe.size or (128, 128))))
            for some, own in sliced(x, y, self._network.batch_size or batch_size_for(blank)).pairs:
                ready = read(partial(self._recipe, channels=self._channels), some)
                yield self._extractor.laid_out(ready), own
        else:
            yield step(_tensor(x)) if step and _is_transform(step) else x, y

    def _is_raw(self, x: Any) -> bool:
        if not is_bytes(x):
            return is_decodable(x)
        told = self._step or self._network.images
        return bool(told) or not self._extractor.takes_bytes(x[0].shape)

    def _why_no_images(self) -> str:
        if self._extractor.tokenises:
            return "These are images, but the network takes texts. Give texts, or another network."
        return (
            "The network does not say how images are prepared. For pixel values of 0 to 1, give "
            f"the size, as in {setting('size', (self._extractor.size or (224,))[0])}, and for "
            "others the mean and std too."
        ) + in_python(" Pass that or preprocess to eb.ood.Network.")

    @cached_property
    def _recipe(self) -> Recipe | None:
        step, images, extractor = self._step, self._network.images, self._extractor
        if isinstance(step, Recipe):
            recipe: Recipe | None = step
        elif _is_transform(step):
            # `images` cannot reach into a transform, so it only says what that one does.
            return Recipe(own=step, std=_std_of(step), bands=extractor.bands)
        elif _is_for_images(step):
            from errorbar.ood.extractors.recipes import of_processor

            recipe = of_processor(step, extractor.bands or 3, format_1=extractor.format_1)
        else:
            recipe = extractor.recipe()
        if images is not None:
            recipe = (recipe or Recipe()).overridden(images)
        if recipe and recipe.size is None:
            recipe = recipe.squeezed(extractor.size)
        return recipe and replace(recipe, bands=recipe.bands or extractor.bands)


def _tokens(tokenizer: Any, parts: dict[str, Any]) -> dict[str, Any]:
    if sides := texts_in(parts):
        return tokenised(tokenizer, sides)
    return padded(parts, tokenizer.pad_token_id or 0) if "input_ids" in parts else parts


def _opened(x: list[Any]) -> list[Any]:
    """Give files as Pillow images, or as arrays if Pillow has no mode for them."""
    if not (read := pictures_in(x, None)).paths:
        return x
    return [to_pillow(p.pixels, p.name) if fits_pillow(p.pixels) else p.pixels for p in read]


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

    return torch.tensor(to_numpy(x, "x")) if hasattr(x, "shape") else x
