"""Choose how to prepare images, from a sample of them and from what the network expects."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from errorbar._errors import InputError, count
from errorbar.data.images.inputs import ImageInputs, thinned
from errorbar.data.images.maps import MapReading
from errorbar.data.images.preprocessing import Preprocessing
from errorbar.data.images.sets import ImageSet, Picture, depth_of
from errorbar.data.images.settings import Images, setting
from errorbar.instances.star_maps import widths_of

_MOST_SAMPLED, _MOST_SAMPLED_VALUES = 128, 2**28
_LONGEST_SIDE, _WIDEST_TILE = 256, 512
_LONGEST_WHOLE = 128  # Images up to this size are their own tiles.
_DEEP_TILE, _DEEP_WHOLE = 64, 80
_UNLIKE_SCALES = 10
FEWEST_TILES = 10


def sample_of(images: ImageSet) -> list[Picture]:
    """Read some images from all over the set."""
    chosen = np.random.default_rng(0).permutation(len(images))[:_MOST_SAMPLED]
    sample, values = [], 0
    for picture in images.read(chosen.tolist()):
        sample.append(picture)
        if (values := values + picture.pixels.size) > _MOST_SAMPLED_VALUES:
            break
    return sample


def bands_of(sample: Sequence[Picture]) -> int:
    """Return the usual number. Where grey and colour are mixed, all become colour."""
    found = np.bincount([picture.pixels.shape[-1] for picture in sample], minlength=4)
    flat = len(sample[0].size) == 2
    return 3 if flat and found.argmax() == 1 and found[3] else int(found.argmax())


def choose_tile(
    sample: Sequence[Picture], options: Images, *, usual: int, multiple: int, least: float
) -> dict[str, Any]:
    """A few images are cut into enough tiles for an error bar, down to a side of `least`."""
    largest = np.max([picture.size for picture in sample], axis=0)
    whole = _LONGEST_WHOLE if len(largest) == 2 else _DEEP_WHOLE
    usual = usual if len(largest) == 2 else _DEEP_TILE
    sides = largest if largest.max() <= whole else np.minimum(largest, usual)
    sides = -(-sides // multiple) * multiple
    while sum(np.ceil(one.size / sides).prod() for one in sample) < FEWEST_TILES:
        if (side := 2 ** math.ceil(math.log2(sides.max()) - 1)) < max(least, multiple):
            break
        sides = np.minimum(sides, side)
    tile = options.tile or tuple(-(-int(side) // multiple) * multiple for side in sides)
    tile = tile[:1] * len(largest) if tile == tile[:1] * 2 else tile
    if len(tile) != len(largest):
        raise InputError(f"tile needs {len(largest)} sides or one, but got {tile}.")
    if any(side % multiple for side in tile):
        raise InputError(f"This network needs a tile whose sides are multiples of {multiple}.")
    return {"shape": (bands_of(sample), *tile), "fitting": "tiles"}


def tile_for_objects(sample: Sequence[Picture], options: Images) -> int:
    """Return a power of two that is twice as wide as nearly all objects, up to a limit."""
    reading = MapReading(task="instances", ignore=options.ignore or ())
    masks = (reading.truth(one.map, one.name) for one in sample if one.map is not None)
    widths = [width for mask in masks for width in widths_of(mask.data[..., 0])]
    return min(2 ** math.ceil(math.log2(2 * np.quantile(widths or [1], 0.95))), _WIDEST_TILE)


def choose_size(
    sample: Sequence[Picture],
    options: Images,
    expected: Preprocessing | None,
    *,
    raw: bool,
    crop: bool,
) -> dict[str, Any]:
    """Choose one size for all. Only with `crop` may edges be lost, which would spoil a count."""
    usual = np.median([picture.pixels.shape[:2] for picture in sample], axis=0)
    size: Any = options.size or (expected and expected.size)
    if size is None:
        size = np.ceil(usual * (1 if raw else min(_LONGEST_SIDE / usual.max(), 1))).astype(int)
    chosen: dict[str, Any] = {"shape": (bands_of(sample), *map(int, size)), "fitting": "resize"}
    if raw and options.size is None:
        return chosen | {"fitting": "exact"}
    if expected is not None:
        chosen["interpolation"] = "bilinear" if expected.interpolation == "bilinear" else "bicubic"
        if crop and options.size is None:
            chosen |= {"fitting": "crop", "crop": expected.crop, "crop_mode": expected.crop_mode}
    return chosen


def _with_data(picture: Picture) -> Any:
    """Return some of the pixels that are not nodata, as an image."""
    some = thinned(picture.pixels, 2**12)
    if picture.missing is None:
        return some
    return some[~thinned(picture.missing[..., None], 2**12)[..., 0]][None]


def lack_a_unit(sample: Sequence[Picture]) -> bool:
    """Whether volumes are magnitudes, as in MRI, or differ far in scale. CT is neither."""
    low, high = np.transpose([np.percentile(thinned(p.pixels, 2**12), (1, 99)) for p in sample])
    return bool((low >= -0.02 * high).all() or max(high - low) > _UNLIKE_SCALES * min(high - low))


def choose_scaling(
    inputs: ImageInputs, sample: Sequence[Picture], options: Images, expected: Preprocessing | None
) -> ImageInputs:
    """Add the mean and std: the user's, the pretrained weights', or else the images' own."""
    depth, bands = depth_of(sample[0].pixels), inputs.shape[0]
    inputs = inputs.model_copy(
        update={"depth": depth, "each": inputs.each or options.normalise == "each"}
    )
    for picture in sample:
        inputs.check(picture)
    parts = [inputs.standardise(_with_data(p), inputs.exposure(p.pixels)) for p in sample]
    values = np.concatenate([part.reshape(bands, -1) for part in parts], axis=1).astype(np.float64)
    if not values.size:  # The survey refuses a set that has no data.
        return inputs
    mean, std = values.mean(1).tolist(), np.where(values.std(1) > 0, values.std(1), 1).tolist()
    # Sixteen bits are seldom filled, and floats outside 0..1 have been standardised already.
    photographs = depth == 255 or (depth == 1 and 0 <= values.min() <= values.max() <= 1)
    if options.mean is not None:
        if len(options.mean) not in (1, bands):
            raise InputError(
                f"The images have {count(bands, 'band')}, but mean and std have "
                f"{len(options.mean)} values, as in {setting('mean', options.mean)}."
            )
        mean, std = options.mean, options.std
    elif expected and expected.mean and photographs and options.normalise is None:
        mean, std = expected.mean, expected.std
    return inputs.model_copy(update={"mean": tuple(mean), "std": tuple(std)})
