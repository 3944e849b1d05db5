"""Outliers with the colours and textures of normal images, but not their shapes."""

from numbers import Integral
from typing import Any, Literal

import numpy as np
from PIL import Image

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.images.sets import bands_come_first
from errorbar.ood.reading.pictures import is_decodable, pictures_in, to_pillow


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

    def shuffled(image: Any) -> Array | Image.Image:
        if is_decodable([image]):
            return to_pillow(_shuffled(pictures_in([image], None)[0].pixels, grid, rng), "An image")
        pixels = to_numpy(image, "images")
        if pixels.ndim not in (2, 3):
            raise InputError(
                f"images must be an array or a list of images, but holds one of shape "
                f"{pixels.shape}. For a single image, pass [image]."
            )
        if pixels.ndim == 2 or not bands_come_first(pixels.shape, image, channels):
            return _shuffled(pixels, grid, rng)
        return np.moveaxis(_shuffled(np.moveaxis(pixels, 0, -1), grid, rng), -1, 0)

    if isinstance(images, list):
        return [shuffled(image) for image in images]
    if not getattr(images, "ndim", 0):
        raise InputError(f"images must be an array or a list of images, but got {images!r:.60}.")
    result = np.array(to_numpy(images, "images"))
    for index, image in enumerate(result):
        result[index] = shuffled(image)
    return result


def _shuffled(pixels: Array, grid: int, rng: np.random.Generator) -> Array:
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
    result = pixels.copy()
    for place, origin in zip(places, order, strict=True):
        result[place] = pixels[places[origin]]
    return result
