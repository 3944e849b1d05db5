"""Turn image files, Pillow images and bytes into a network's input, with NumPy and Pillow alone."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, final

import numpy as np
from PIL import Image

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count
from errorbar.data.image_files import pixels_of, read_image
from errorbar.data.image_files.folders import is_image
from errorbar.data.images.settings import Images, setting

Channels = Literal["first", "last"] | None

_WHITE = {"uint8": 255, "uint16": 65535}
_LUMINANCE = np.array([[0.299], [0.587], [0.114]], dtype=np.float32)
_MOST_COLOURS = 4
_THREADS = min(os.cpu_count() or 1, 8)


@final
@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a network expects of an image.

    Attributes:
        size: The height and width. With None, images keep theirs.
        crop: The share of the shorter side that a central crop keeps. With None, they are squeezed.
        mean, std: For each band or for all, of values scaled to 0..1.
        bands: How many the network takes, if that is known otherwise than from `mean`.
        own: The library's function that does all this to a Pillow image, and puts the bands first.
    """

    size: tuple[int, int] | None = None
    crop: float | None = None
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bands: int | None = None
    own: Callable[[Image.Image], Any] | None = None

    def overridden(self, images: Images) -> Self:
        recipe = self
        if images.size is not None:
            recipe = replace(recipe, size=images.size, crop=None, own=None)
        if images.mean is not None and images.std is not None:
            recipe = replace(recipe, mean=images.mean, std=images.std, own=None)
        return recipe

    def __call__(self, images: Any, channels: Channels = None) -> Array:
        """Return float32 of shape `(example, band, height, width)`."""
        prepared = for_each(lambda image: self._one(image, channels), images)
        if len(shapes := {one.shape for one in prepared}) > 1:
            raise InputError(
                f"The images have different shapes, such as {min(shapes)} and {max(shapes)}. Give "
                f"all the same bands, and one size as in {setting('size', 224)}."
            )
        return np.stack(prepared)

    def _one(self, image: Any, channels: Channels) -> Array:
        name = str(image) if isinstance(image, str | os.PathLike) else "An image"
        bands = self.bands or (len(self.mean) if len(self.mean) > 1 else None)
        pixels = _with_bands(decoded(image, channels), bands, name)
        if self.own and (self.size is None or pixels.dtype == np.uint8):
            return to_numpy(self.own(to_pillow(pixels, name)), "x").astype(np.float32)
        if len(self.mean) not in (1, pixels.shape[-1]):
            raise InputError(
                f"The network takes {count(pixels.shape[-1], 'band')}, but mean and std have "
                f"{len(self.mean)} values. Give one for each band."
            )
        scaled = self._sized(pixels).astype(np.float32) / _WHITE.get(pixels.dtype.name, 1)
        return np.moveaxis((scaled - self.mean) / self.std, -1, 0).astype(np.float32)

    def _sized(self, pixels: Array) -> Array:
        if self.size is None:
            return pixels
        (height, width), shape, size = self.size, pixels.shape[:2], self.size
        if self.crop is not None:
            # In whole numbers, as torchvision rounds them.
            axis = int(width * shape[0] > height * shape[1])
            side = int(self.size[axis] / self.crop + 1e-9)
            size = (
                max(side * shape[0] // shape[axis], height),
                max(side * shape[1] // shape[axis], width),
            )
        if shape != size:
            how = Image.Resampling[self.interpolation.upper()]
            bands = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype("f4"), -1, 0)
            pixels = np.dstack(
                [np.asarray(Image.fromarray(b).resize(size[::-1], how)) for b in bands]
            )
        top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
        return pixels[top : top + height, left : left + width]


def is_decodable(x: Any) -> bool:
    """Tell whether a batch holds Pillow images or the paths of image files."""
    first = x[0] if isinstance(x, list) and x else None
    if isinstance(first, str | os.PathLike):
        return is_image(os.fspath(first)) and os.path.isfile(os.path.expanduser(first))  # noqa: PTH111, PTH113
    return isinstance(first, Image.Image)


def is_bytes(x: Any) -> bool:
    """Tell whether a batch holds images as uint8, which nobody has prepared for a network."""
    first: Any = x[0] if (isinstance(x, list) or getattr(x, "ndim", 0) > 2) and len(x) else None
    return str(getattr(first, "dtype", "")).endswith("uint8") and np.ndim(first) in (2, 3)


def decoded(image: Any, channels: Channels = None) -> Array:
    """Return `(height, width, band)`, in the image's own type."""
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        return pixels_of(image)
    pixels = to_numpy(image, "x")
    if pixels.ndim not in (2, 3) or (pixels.ndim == 2 and pixels.shape[1] <= _MOST_COLOURS):
        raise InputError(
            f"x must hold images, but holds one of shape {pixels.shape} and type {pixels.dtype}. "
            "For a single image, pass x[None]."
        )
    if pixels.ndim == 2:
        return pixels[..., None]
    return np.moveaxis(pixels, bands_axis(pixels.shape, channels), -1)


def bands_axis(shape: Sequence[int], channels: Channels) -> Literal[0, -1]:
    """An image's sides are longer than its axis of bands."""
    first = shape[0] < shape[-1] and shape[-1] > _MOST_COLOURS and shape[0] <= shape[1]
    first = first and (shape[0] != shape[1] or shape[0] <= _MOST_COLOURS)
    return 0 if channels == "first" or (channels is None and first) else -1


def to_pillow(pixels: Array, name: str) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.shape[-1] not in (1, 3):
        raise InputError(
            f"{name} has {count(pixels.shape[-1], 'band')} of type {pixels.dtype}, but only 8-bit "
            "grey or colour can be given as a Pillow image. Pass arrays in its place."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def for_each(function: Callable[[Any], Any], images: Any) -> list[Any]:
    """Files are read side by side. Pillow images may share one open file, so they are not."""
    if not (len(images) > 1 and isinstance(images[0], str | os.PathLike)):
        return [function(image) for image in images]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, images))


def _with_bands(pixels: Array, bands: int | None, name: str) -> Array:
    found = pixels.shape[-1]
    if bands in (None, found):
        return pixels
    if (found, bands) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if (found, bands) == (3, 1):
        if pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return (pixels @ _LUMINANCE).astype(pixels.dtype)
    raise InputError(
        f"{name} has {count(found, 'band')}, but the network takes {bands}. Convert it, or say "
        f"which axis of an array holds the bands, as in {setting('channels', 'last')}."
    )
