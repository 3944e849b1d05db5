"""Images that are read only when asked for, wherever they are kept."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, final

import numpy as np
from PIL.Image import Image

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count
from errorbar._threads import WORTH_A_THREAD, in_threads
from errorbar.data import image_files as files
from errorbar.data.image_files.nifti import Grid, grid_of
from errorbar.data.image_files.place import Place, place_within, require_one_grid
from errorbar.data.image_files.windows import OnDisk, read_placed
from errorbar.data.images.settings import setting

if TYPE_CHECKING:
    from errorbar.data.source import Source
    from errorbar.data.sources.datasets import TorchSource

Layout = Literal["flat", "first", "last"]
Channels = Literal["first", "last"] | None

DEPTHS = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0}
LUMINANCE = np.array([[0.299], [0.587], [0.114]], dtype=np.float32)
_IMAGES_TO_COMPARE = 32


@final
class Picture(NamedTuple):
    """An image `(height, width, band)` in its own type, with its target if it has one.

    A volume has a third axis of sites, here and below.

    Attributes:
        map: A target for each pixel, `(height, width, channel)`.
        layout: Where the user's own map has its axis of channels.
        decoded: It comes from a file or from Pillow, so nobody has prepared it for a network.
        missing: `(height, width)`, true where its file has no data. `map` is NaN there.
        place: Its georeference, if that was asked for. Only then may `pixels` and `missing` be
            `OnDisk`. A NIfTI scan always has its grid.
        bands: Their names in its file.
        original: The scan as its file has it, if this one is turned or resampled.
    """

    name: str
    pixels: Array
    label: Any = None
    map: Array | None = None
    layout: Layout = "flat"
    decoded: bool = False
    missing: Array | None = None
    place: Place | Grid | None = None
    bands: tuple[str, ...] = ()
    original: Any = None

    @property
    def size(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def area_unit(self) -> str:
        return self.place.area_unit if self.place else ("pixel", "voxel")[len(self.size) > 2]

    @property
    def on_disk(self) -> bool:
        return isinstance(self.pixels, OnDisk)

    @property
    def overview(self) -> Array:
        """Its pixels, or of a scene on disk enough of them to judge its exposure."""
        return getattr(self.pixels, "overview", self.pixels)


@final
@dataclass(frozen=True)
class ImageSet:
    """Numbered images.

    Attributes:
        threads: Whether `load` may run in several at once.
        workers: How many processes the user's loader would use.
        load_colours: As `load`, but masks give their colours even if they are grey or indexed.
        paths: Its files, if it was opened from just those.
    """

    size: int
    load: Callable[[int], Picture]
    threads: bool = False
    workers: int = 0
    load_colours: Callable[[int], Picture] | None = None
    paths: Sequence[Path] = ()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Picture:
        return self.load(index)

    def __iter__(self) -> Iterator[Picture]:
        return self.read(range(self.size))

    def __add__(self, other: Self) -> Self:
        load = partial(_from_either, self, other)
        colours = partial(_from_either, self.in_colour(), other.in_colour())
        return type(self)(len(self) + len(other), load, False, self.workers, colours)

    def take(self, rows: Sequence[int]) -> Self:
        load, colours = (partial(_among, one, rows) for one in (self, self.in_colour()))
        return type(self)(len(rows), load, self.threads, self.workers, colours)

    @property
    def changes(self) -> bool:
        """Whether it gives other values each time, as it augments them."""
        some = () if self.threads else range(min(len(self), _IMAGES_TO_COMPARE))  # Files do not.
        return any(not np.array_equal(self[i].pixels, self[i].pixels, True) for i in some)

    def changed(self, change: Callable[[Picture], Picture]) -> Self:
        load, colours = (partial(_changed, one, change) for one in (self, self.in_colour()))
        return replace(self, load=load, load_colours=colours)

    def in_colour(self) -> Self:
        return replace(self, load=self.load_colours or self.load)

    def read(self, indices: Iterable[int]) -> Iterator[Picture]:
        """Yield the images in this order, reading a few ahead."""
        if self.workers:
            from torch.utils.data import DataLoader

            source: Any = self
            return iter(DataLoader(source, None, None, indices, None, self.workers, _unchanged))
        return in_threads(self.load, indices) if self.threads else map(self.load, indices)


def _unchanged(picture: Any) -> Any:
    return picture


def _changed(images: ImageSet, change: Callable[[Picture], Picture], index: int) -> Picture:
    return change(images[index])


def _among(images: ImageSet, rows: Sequence[int], index: int) -> Picture:
    return images[int(rows[index])]


def _from_either(first: ImageSet, second: ImageSet, index: int) -> Picture:
    return first[index] if index < len(first) else second[index - len(first)]


def of_files(
    paths: Sequence[Path],
    maps: Sequence[Path] | None = None,
    *,
    masks: bool = False,
    volumes: bool = False,
) -> ImageSet:
    """Read files, and with `maps` those of their targets."""

    def load(index: int) -> Picture:
        pixels, missing, bands = files.read_scene(path := paths[index], volume=volumes)
        place = grid_of(path)
        return Picture(str(path), pixels, decoded=True, missing=missing, place=place, bands=bands)

    images = ImageSet(len(paths), load, threads=True, paths=paths)
    return images if maps is None else with_files(images, maps, masks=masks)


def with_places(images: ImageSet, source: "Source") -> ImageSet:
    """Give the images of files their georeference, and the patches of a TorchGeo loader theirs."""

    def of_file(index: int) -> Picture:
        pixels, missing, bands, place = read_placed(path := images.paths[index])
        return Picture(str(path), pixels, decoded=True, missing=missing, place=place, bands=bands)

    if images.paths:
        return replace(images, load=of_file)
    crs = getattr(source, "crs", None)
    return images if crs is None else replace(images, load=partial(_patch, images, source, crs))


def _patch(images: ImageSet, source: Any, crs: Any, index: int) -> Picture:
    picture = images[index]
    return picture._replace(place=place_within(crs, source.rectangle(index), picture.pixels.shape))


def with_files(images: ImageSet, maps: Sequence[Path], *, masks: bool) -> ImageSet:
    """Give each image the target in a file: labels if `masks`, or else numbers."""
    _require_one_each(len(images), maps)

    def load(index: int, *, coloured: bool = False) -> Picture:
        picture, path = images[index], maps[index]
        if masks:
            found = files.read_mask(path, coloured=coloured, volume=len(picture.size) > 2)[
                ..., None
            ]
        else:
            found = files.read_map(path, volume=len(picture.size) > 2)
        if images.paths and len(picture.size) > 2:
            found = _on_grid(picture, found, path)
        elif images.paths and found.shape[:-1] == picture.size:
            require_one_grid(images.paths[index], path, picture.size)
        return _with_map(picture, found, "flat" if found.shape[-1] == 1 else "last", str(path))

    return replace(images, load=load, load_colours=partial(load, coloured=True))


def _on_grid(picture: Picture, found: Array, path: Path) -> Array:
    """Put the voxels of a target's file into the order of its scan."""
    own, its = picture.place, grid_of(path)
    if isinstance(own, Grid) and its is not None:
        if (matched := own.matched(found, its)) is not None:
            return np.ascontiguousarray(matched)
        raise InputError(
            f"{path} lies on another grid than {picture.name}: {its}, against {own}. If it was "
            "saved without its scan's affine, give it that. Or else resample it to the scan, as "
            "with nibabel.processing.resample_from_to(mask, scan, order=0)."
        )
    if (own or its) and not any(str(name).endswith(".npy") for name in (path, picture.name)):
        raise InputError(
            f"Of {picture.name} and {path} only one is NIfTI, whose axes need not be in the order "
            "of a TIFF's. Save both alike."
        )
    return found


def with_arrays(images: ImageSet, maps: Any) -> ImageSet:
    _require_one_each(len(images), maps)
    return replace(images, load=lambda i: _with_target(images[i], maps[i], first=False))


def of_arrays(
    x: Any, maps: Any, channels: Channels, *, first: int = 0, volumes: bool = False
) -> ImageSet:
    """Read an array of images, or a list of any sizes, whose numbering starts at `first`."""
    if maps is not None:
        _require_one_each(len(x), maps)

    def load(index: int) -> Picture:
        target = None if maps is None else maps[index]
        return _picture(f"image {first + index}", x[index], target, channels, volumes)

    large = math.prod(getattr(x, "shape", ())[1:]) >= WORTH_A_THREAD
    return ImageSet(len(x), load, threads=large)


def _require_one_each(images: int, maps: Any) -> None:
    if len(maps) != images:
        raise InputError(
            f"x has {count(images, 'image')}, but y has {len(maps):,}. Give one target for each."
        )


def of_dataset(source: "TorchSource", channels: Channels, *, volumes: bool = False) -> ImageSet:
    """Read a data set that can be indexed, or a loader of one, one example at a time."""
    load = partial(_from_dataset, source, channels, volumes)
    return ImageSet(len(source.order), load, workers=source.loader.num_workers)


def _from_dataset(source: "TorchSource", channels: Channels, volumes: bool, index: int) -> Picture:
    return _picture(f"image {index}", *source.example(index), channels, volumes)


def _picture(name: str, image: Any, target: Any, channels: Channels, volume: bool) -> Picture:
    decoded, sites = isinstance(image, Image), 2 + volume
    pixels, missing = files.scene_of(image)[:2] if decoded else (to_numpy(image, name), None)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if (
        pixels.ndim - sites not in (0, 1)
        or (decoded and volume)
        or not pixels.size
        or pixels.dtype.kind not in "biuf"
    ):
        raise InputError(
            f"{name} must be numbers of shape ({'depth, ' * volume}height, width), with or "
            f"without an axis of bands, but has shape {pixels.shape} and type {pixels.dtype}."
        )
    pixels, banded = (pixels, True) if pixels.ndim > sites else (pixels[..., None], False)
    first = banded and not decoded and bands_come_first(pixels.shape, image, channels)
    picture = Picture(name, np.moveaxis(pixels, 0, -1) if first else pixels)
    return _with_target(picture._replace(decoded=decoded, missing=missing), target, first=first)


def _with_target(picture: Picture, target: Any, *, first: bool) -> Picture:
    """`first` says that the image came with its bands first."""
    if target is None or np.ndim(target) < 2:
        return picture._replace(label=None if target is None else to_numpy(target, "y"))
    found, size = _numbers(target, picture.name), picture.size
    if found.ndim <= len(size):
        return _with_map(picture, found[..., None], "flat", "its target")
    if found.shape[1:] == size and (first or found.shape[:-1] != size):
        return _with_map(picture, np.moveaxis(found, 0, -1), "first", "its target")
    return _with_map(picture, found, "last", "its target")


def _numbers(target: Any, name: str) -> Array:
    if isinstance(target, np.ma.MaskedArray):
        target = np.ma.filled(target if target.dtype.kind == "f" else target.astype(float), np.nan)
    found = to_numpy(target, f"The target of {name}")
    if found.dtype.kind not in "biuf":
        raise InputError(f"The target of {name} must hold numbers, but has type {found.dtype}.")
    return found


def bands_come_first(shape: tuple[int, ...], image: Any, channels: Channels) -> bool:
    """The two sides of an image are equal, or else longer than the axis of bands."""
    if channels is not None:
        return channels == "first"
    a, b, *others, c = shape
    if a == c:
        return not isinstance(image, np.ndarray)
    return a < c if others else b == c or (a != b and a < c)


def _with_map(picture: Picture, found: Array, layout: Layout, what: str) -> Picture:
    if found.shape[:-1] != picture.size:
        own, its = (" by ".join(map(str, a.shape[:-1])) for a in (picture.pixels, found))
        doubt = not picture.decoded and picture.pixels.shape[-1] in found.shape[:2]
        sides = "depth, " * (len(picture.size) > 2) + "height and width"
        hint = f" Or say which axis holds the bands, as in {setting('channels', 'last')}."
        raise InputError(
            f"{picture.name} is {own} pixels, but {what} is {its}. A target for each pixel must "
            f"have the {sides} of its image.{hint * doubt}"
        )
    if picture.missing is not None:
        found = np.where(picture.missing[..., None], np.float32("nan"), found)
    return picture._replace(map=found, layout=layout)


def depth_of(pixels: Array) -> float:
    return DEPTHS.get(pixels.dtype, 1.0)


def fingerprint(pixels: Array) -> int:
    """Return 63 bits that differ between any two images that differ, but for rare chance."""
    data = np.ascontiguousarray(pixels)
    return (zlib.crc32(data.data) << 31) ^ zlib.adler32(data.data)
