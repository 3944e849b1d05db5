"""Turn image files, Pillow images and bytes into a network's input, without torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, final

import numpy as np
from PIL import Image

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count
from errorbar._threads import spread
from errorbar.data.images.preprocessing import Preprocessing, centred, resampled, size_before_crop
from errorbar.data.images.sets import (
    LUMINANCE,
    Channels,
    ImageSet,
    Picture,
    depth_of,
    of_arrays,
    of_files,
)
from errorbar.data.images.settings import Images, setting
from errorbar.data.sources.files import are_files

_MOST_COLOURS = 4


@final
@dataclass(frozen=True, kw_only=True)
class Recipe(Preprocessing):
    """How a monitor prepares images. With no `size`, they keep theirs.

    Attributes:
        bands: How many the network takes, if that is known otherwise than from `mean`.
        own: The library's function that does all this to a Pillow image, and puts the bands first.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bands: int | None = None
    own: Callable[[Image.Image], Any] | None = None

    def squeezed(self, size: tuple[int, int] | None) -> Self:
        return replace(self, size=size, crop=1.0, crop_mode="squash")

    def overridden(self, images: Images) -> Self:
        recipe = self if images.size is None else replace(self.squeezed(images.size), own=None)
        if images.mean is None or images.std is None:
            return recipe
        return replace(recipe, mean=images.mean, std=images.std, own=None)

    def __call__(self, images: Any, channels: Channels = None) -> Array:
        """Return float32 of shape `(example, band, height, width)`."""
        pictures = pictures_in(images, channels)
        prepared = spread(lambda k: self._one(pictures[k]), len(images), threads=pictures.threads)
        if len(shapes := {one.shape for one in prepared}) > 1:
            raise InputError(
                f"The images have different shapes, such as {min(shapes)} and {max(shapes)}. Give "
                f"all the same bands, and one size as in {setting('size', 224)}."
            )
        return np.stack(prepared)

    def _one(self, picture: Picture) -> Array:
        bands = self.bands or (len(self.mean) if len(self.mean) > 1 else None)
        pixels = _with_bands(picture, bands)
        if self.own and (self.size is None or pixels.dtype == np.uint8):
            return to_numpy(self.own(to_pillow(pixels, picture.name)), "x").astype(np.float32)
        if len(self.mean) not in (1, pixels.shape[-1]):
            raise InputError(
                f"The network takes {count(pixels.shape[-1], 'band')}, but mean and std have "
                f"{len(self.mean)} values. Give one for each band."
            )
        x, size = np.moveaxis(pixels, -1, 0), self.size or pixels.shape[:2]
        if self.size:
            larger = size_before_crop(x.shape[1:], size, self.crop, self.crop_mode, "pillow")
            x = resampled(x, larger, self.interpolation, "pillow")
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in (self.mean, self.std))
        return centred((x.astype(np.float32) / depth_of(pixels) - mean) / std, size).astype("f4")


def pictures_in(x: Any, channels: Channels) -> ImageSet:
    """Open a batch of files, Pillow images or arrays."""
    if are_files(x[:1], or_texts=True):
        return of_files([Path(name).expanduser() for name in x])
    if len(shape := [*getattr(x[0], "shape", ())]) == 2 and shape[1] <= _MOST_COLOURS:
        raise InputError(
            f"x must hold images, but holds one of shape {tuple(shape)}. For a single image, pass "
            "x[None]."
        )
    return of_arrays(x, None, channels)


def fits_pillow(pixels: Array) -> bool:
    return pixels.dtype == np.uint8 and pixels.shape[-1] in (1, 3)


def to_pillow(pixels: Array, name: str) -> Image.Image:
    if not fits_pillow(pixels):
        raise InputError(
            f"{name} has {count(pixels.shape[-1], 'band')} of type {pixels.dtype}, but only 8-bit "
            "grey or colour can be given as a Pillow image. Pass arrays in its place."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _with_bands(picture: Picture, bands: int | None) -> Array:
    pixels, found = picture.pixels, picture.pixels.shape[-1]
    if bands in (None, found):
        return pixels
    if (found, bands) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if (found, bands) == (3, 1):
        if pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return (pixels @ LUMINANCE).astype(pixels.dtype)
    raise InputError(
        f"{picture.name} has {count(found, 'band')}, but the network takes {bands}. Convert it, or "
        f"say which axis of an array holds the bands, as in {setting('channels', 'last')}."
    )
