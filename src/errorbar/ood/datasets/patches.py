"""Outliers with the colours and textures of normal images, but not their shapes."""

from numbers import Integral
from typing import Any, Literal

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.data.images.sets import bands_come_first
from errorbar.data.source import Needs
from errorbar.data.sources.arrays import ArraySource
from errorbar.data.sources.contents import in_lists, is_decodable
from errorbar.data.sources.opening import open_source
from errorbar.ood.extractors.base import copied
from errorbar.ood.reading.pictures import pictures_in, to_pillow


def shuffle_patches(
    images: Any, grid: int = 4, *, seed: int = 0, channels: Literal["first", "last"] | None = None
) -> Any:
    """Cut each image into `grid` by `grid` patches, and put them in a random order of its own.

    No image keeps its order. Rows and columns that the grid leaves over stay where they are.

    Args:
        images: An array or tensor, which gives a NumPy array of the same shape and type. Or a list
            of arrays, Pillow images or files, which gives a list of arrays or of Pillow images.
        channels: The axis of an array's bands, if its shape is ambiguous.
    """
    for name, value, least in (("grid", grid, 2), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number from {least} up, but got {value!r}.")
    rng = np.random.default_rng(seed)
    source = open_source(images, None, Needs(foreign=True))
    if is_decodable(x := in_lists(source.x)):
        return [
            to_pillow(_shuffle(p.pixels.copy(), grid, rng), p.name) for p in pictures_in(x, None)
        ]
    if not isinstance(source, ArraySource):
        raise InputError(f"images must be an array or a list of images, but got {images!r:.60}.")
    copies: Any = copied(x) if hasattr(x, "shape") else [*map(copied, x)]
    for pixels in copies:
        if pixels.ndim not in (2, 3):
            raise InputError(
                f"images must be an array or a list of images, but holds one of shape "
                f"{pixels.shape}. For a single image, pass [image]."
            )
        first = pixels.ndim == 3 and bands_come_first(pixels.shape, x[0], channels)
        _shuffle(np.moveaxis(pixels, 0, -1) if first else pixels, grid, rng)
    return copies


def _shuffle(pixels: Array, grid: int, rng: np.random.Generator) -> Array:
    height, width = (side // grid for side in pixels.shape[:2])
    if not (height and width):
        raise InputError(
            f"An image of {pixels.shape[0]} by {pixels.shape[1]} pixels is too small for "
            f"grid={grid}. Lower the grid. For a single image, pass [image]."
        )
    places = [
        (slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width))
        for row, column in np.ndindex(grid, grid)
    ]
    order = unmoved = np.arange(grid**2)
    while (order == unmoved).all():
        order = rng.permutation(grid**2)
    before = pixels.copy()
    for place, origin in zip(places, order, strict=True):
        pixels[place] = before[places[origin]]
    return pixels
