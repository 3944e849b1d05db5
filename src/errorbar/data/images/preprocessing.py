"""What a network expects of an image, and how `(band, height, width)` gets its size."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from errorbar._arrays import Array

CropMode = Literal["center", "squash", "border"]
# They differ by a few grey levels. Models learn with torch's; monitors, which Keras must be able to
# use, with Pillow's.
Resampling = Literal["torch", "pillow"]
Size = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What pretrained weights expect of an image.

    Attributes:
        mean: For each band, of values scaled to 0..1. None if the weights have none for this many
            bands, so that the data's own must serve.
        std: Likewise.
        size: The height and width at which the weights were trained.
        fixed: A network that is built from these settings takes no other size. `sized` may give
            settings for another.
        crop: The share of each side that a central crop keeps, after resizing.
        crop_mode: Before that crop the shorter side is fitted ("center"), or both ("squash"), or
            the longer one, with padding ("border").
        interpolation: The filter for resizing, as Pillow names it but in lower case.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    size: Size | None = None
    fixed: bool = False
    crop: float = 1.0
    crop_mode: CropMode = "center"
    interpolation: str = "bilinear"


def size_before_crop(
    shape: Size, size: Size, crop: float, mode: CropMode, resampling: Resampling
) -> Size:
    """Return the size of which `size` is the share `crop`."""
    zooms = size[0] / shape[0], size[1] / shape[1]
    if mode == "border":
        height, width = (max(round(side * min(zooms) / crop), 1) for side in shape)
        return height, width
    if mode == "squash":
        height, width = (int(side / crop) for side in size)
    elif resampling == "pillow":  # In whole numbers, as torchvision rounds them.
        axis = int(size[1] * shape[0] > size[0] * shape[1])
        height, width = (int(size[axis] / crop + 1e-9) * side // shape[axis] for side in shape)
    else:
        height, width = (int(side * (max(zooms) / crop)) for side in shape)
    return max(height, size[0]), max(width, size[1])


def resampled(x: Array, size: Any, interpolation: str, resampling: Resampling) -> Array:
    if x.shape[1:] == size:
        return x
    if resampling == "pillow":
        how = Image.Resampling[interpolation.upper()]
        bands = x if x.dtype == np.uint8 else x.astype(np.float32)
        return np.stack([np.asarray(Image.fromarray(b).resize(size[::-1], how)) for b in bands])
    import torch

    batch, flat = torch.from_numpy(x)[None], len(size) == 2  # torch cannot antialias volumes.
    resized = torch.nn.functional.interpolate(batch, size, mode=interpolation, antialias=flat)
    return resized[0].numpy()


def centred(x: Array, size: Size) -> Array:
    """Cut out the middle, or pad with zero, which is the mean colour of a standardised image."""
    if (gaps := np.maximum(np.subtract((0, *size), x.shape), 0)).any():
        x = np.pad(x, [(gap // 2, gap - gap // 2) for gap in gaps])
    top, left = round((x.shape[1] - size[0]) / 2), round((x.shape[2] - size[1]) / 2)
    return x[:, top : top + size[0], left : left + size[1]]
