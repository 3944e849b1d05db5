"""Read several segmentations of each image from folders."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, final

import numpy as np
from scipy import ndimage

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing, on_command_line, option
from errorbar._files import StrPath
from errorbar._keywords import explains_keywords
from errorbar.data.image_files import (
    COLOUR,
    list_images,
    pair_files,
    read_image,
    read_mask,
    read_stack,
)
from errorbar.instances import Instances, cluster, cluster_radial
from errorbar.instances.shapes import check_iou


@final
class Case(NamedTuple):
    """The files of one image. `passes` is a file for each pass, or one that holds them all."""

    name: str
    passes: list[Path]
    image: Path | None
    truth: Path | None


@explains_keywords()
def read_instances(
    passes: StrPath | Sequence[StrPath],
    *,
    iou: float = 0.5,
    binary: bool = False,
    grid: int | None = None,
    prob_thresh: float = 0.5,
    nms_thresh: float = 0.4,
) -> Iterator[tuple[str, Instances]]:
    """Yield each image's name and instances, from several segmentations by any model.

    The files are paired at once, and then read one image at a time.

    ```python
    for name, found in eb.files.read_instances(["pass_1/", "pass_2/", "pass_3/"]):
        print(name, found.hybrid.mean(), found.to_geojson()["features"][0])
    ```

    Args:
        passes: A folder of label images for each pass, with the same file names. Or one folder
            with a TIFF stack or .npz file for each image; it may hold StarDist's `prob` and `dist`.
            Or the folder that `write_maps` wrote with `draws=True`.
        iou: The overlap at which objects of different passes are the same.
        binary: Split each mask that has only one value besides 0 into its connected parts.
        grid, prob_thresh, nms_thresh: For StarDist's arrays, as in `eb.instances.cluster_radial`.
    """
    folders = Folders.checked(passes)
    reader = Reader(check_iou(iou), binary, folders.of_classes, grid, prob_thresh, nms_thresh)

    def read(case: Case) -> tuple[str, Instances]:
        with blaming(case):
            return case.name, reader.read(case)[0]

    return map(read, folders.cases())


@contextmanager
def blaming(case: Case) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Image {case.name!r}: {error}") from error


@final
class Folders(NamedTuple):
    """Where the files are. `of_classes` says that the passes are the draws of our own model."""

    passes: list[Path]
    of_classes: bool
    images: Path | None
    truth: Path | None

    @classmethod
    def checked(
        cls,
        passes: StrPath | Sequence[StrPath],
        images: StrPath | None = None,
        truth: StrPath | None = None,
    ) -> "Folders":
        several = [passes] if isinstance(passes, str | os.PathLike) else list(passes)
        if not several or not all(isinstance(one, str | os.PathLike) for one in several):
            raise InputError("passes must be folders. For arrays, use eb.instances.cluster.")
        given = [Path(folder).expanduser() for folder in several]
        draws = _own_draws(given)
        shown, true = (None if one is None else Path(one).expanduser() for one in (images, truth))
        found = cls([draws] if draws else given, draws is not None, shown, true)
        places = [folder.resolve() for folder in found.inputs]
        for folder, place in zip(found.inputs, places, strict=True):
            if not place.is_dir():
                raise InputError(f"{folder} is not a folder. Give the folder that holds the files.")
            if places.count(place) > 1:
                raise InputError(f"{folder} is given twice. Give each folder once.")
        return found

    @property
    def inputs(self) -> list[Path]:
        return [*self.passes, *filter(None, (self.images, self.truth))]

    def cases(self) -> list[Case]:
        return _find_cases(self.passes, self.images, self.truth)


def _own_draws(folders: list[Path]) -> Path | None:
    """Return the folder of draws, if the user means the maps that `write_maps` wrote."""
    first, draws = folders[0], option("draws", True)
    if first.suffix == ".errorbar" and first.is_file():
        command = f"errorbar predict {first} IMAGES --out maps/ --draws"
        call = "eb.files.write_maps(model, images, 'maps/', draws=True)"
        raise InputError(
            "This takes segmentations, not a model. Make them with "
            f"{command if on_command_line() else call}, and then give maps/."
        )
    maps = first.parent if first.name in ("label", "draws") else first
    if len(folders) > 1 or not ((maps / "summary.csv").is_file() and (maps / "label").is_dir()):
        return None
    if not (maps / "draws").is_dir():
        raise InputError(
            f"{maps} holds one segmentation of each image, and certainty comes from several. "
            f"Write the maps again with {draws}."
        )
    return maps / "draws"


def _find_cases(folders: list[Path], images: Path | None, truth: Path | None) -> list[Case]:
    """Pair every file before any is read, so that a missing one is named at once."""
    first = folders[0]
    archives = sorted(path for path in first.rglob("*.npz") if not path.name.startswith("."))
    if archives and len(folders) > 1:
        raise InputError(f"Each .npz file in {first} holds all its passes. Give only one folder.")
    files = _by_name(archives or list_images(first), first)

    def partners(folder: Path) -> dict[Path, Path]:
        if not archives:
            return dict(pair_files(first, folder))
        others = _by_name(list_images(folder), folder)
        if lone := sorted(files.keys() ^ others.keys()):
            raise InputError(
                f"Only one of {first} and {folder} has {count(len(lone), 'name')}: "
                f"{listing(lone)}. Add the missing files, or remove these."
            )
        return {path: others[name] for name, path in files.items()}

    later = [partners(folder) for folder in folders[1:]]
    shown, masks = (partners(folder) if folder else {} for folder in (images, truth))
    return [
        Case(name, [path, *(found[path] for found in later)], shown.get(path), masks.get(path))
        for name, path in files.items()
    ]


def _by_name(paths: list[Path], folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in paths:
        name = path.relative_to(folder).with_suffix("").as_posix()
        if named.setdefault(name, path) != path:
            raise InputError(f"{named[name]} and {path} have the same name. Keep one.")
    return named


@final
@dataclass(frozen=True)
class Reader:
    """How files become instances.

    Attributes:
        of_classes: The passes hold classes, so each connected part of each is an object.
    """

    iou: float
    binary: bool
    of_classes: bool
    grid: int | None
    prob_thresh: float
    nms_thresh: float

    def read(self, case: Case) -> tuple[Instances, Array | None, Array | None]:
        """Return the instances, the image and the true mask."""
        image = read_image(case.image) if case.image else None
        truth = self._labels(read_mask(case.truth, nodata=0)) if case.truth else None
        path = case.passes[0]
        if len(case.passes) > 1:
            return self._cluster(read_mask(one, nodata=0) for one in case.passes), image, truth
        arrays = _arrays(path) if path.suffix == ".npz" else {"passes": _pages(path)}
        if {"prob", "dist"} <= arrays.keys():
            known = truth if image is None else image
            return self._radial(arrays, None if known is None else known.shape), image, truth
        if "passes" not in arrays and len(arrays) != 1:
            raise InputError(
                f"{path} holds {listing(arrays) or 'no arrays'}. Save label images as 'passes', "
                "or StarDist's maps as 'prob' and 'dist'."
            )
        stack = arrays["passes"] if "passes" in arrays else arrays.popitem()[1]
        if stack.ndim != 3:
            raise InputError(f"{path} has shape {stack.shape}. Save it as (passes, height, width).")
        return self._cluster(stack), image, truth

    def _cluster(self, passes: Iterable[Array]) -> Instances:
        return cluster(map(_parts if self.of_classes else self._labels, passes), iou=self.iou)

    def _radial(self, arrays: dict[str, Array], shape: tuple[int, ...] | None) -> Instances:
        if self.grid is None:
            example = option("grid", 2)
            raise InputError(f"StarDist's maps need the model's grid. Add it, as in {example}.")
        return cluster_radial(
            arrays["prob"],
            arrays["dist"],
            grid=self.grid,
            shape=None if shape is None else (shape[0], shape[1]),
            prob_thresh=self.prob_thresh,
            nms_thresh=self.nms_thresh,
        )

    def _labels(self, image: Array) -> Array:
        image = np.where(image == COLOUR, 0, image) if (image == COLOUR).any() else image  # Black.
        split = (self.binary or self.of_classes) and np.isin(image, (0, image.max())).all()
        return image > 0 if split else image


def _parts(classes: Array) -> Array:
    objects = np.zeros(classes.shape, np.int64)
    for label in np.setdiff1d(classes, (0, COLOUR)):  # The background is 0, or black.
        parts = ndimage.label(classes == label)[0]
        objects = np.where(parts > 0, parts + objects.max(), objects)
    return objects


def _pages(path: Path) -> Array:
    if path.suffix.lower() not in (".tif", ".tiff", ".btf", ".npy"):
        raise InputError(
            f"{path} can hold only one pass. Give a folder for each pass, or one folder of TIFF "
            "stacks or .npz files."
        )
    return read_stack(path)


def _arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, or holds more than plain arrays. "
            "Save it again with np.savez."
        ) from error
