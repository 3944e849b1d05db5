"""Read several segmentations of each image from folders."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np
from scipy import ndimage

from errorbar._arrays import Array
from errorbar._errors import InputError, listing, on_command_line, option
from errorbar._files import StrPath
from errorbar._keywords import explains_keywords
from errorbar.data.image_files.folders import list_images, names_of
from errorbar.data.image_files.npz import read_arrays
from errorbar.data.image_files.pairs import pair_files
from errorbar.data.image_files.read import COLOUR, read_image, read_mask, read_stack
from errorbar.instances import Instances, cluster, cluster_radial
from errorbar.instances.shapes import check_iou


@final
class Case(NamedTuple):
    """The files of one image.

    Attributes:
        passes: A file for each pass, or one that holds them all.
        of_classes: They are our own model's draws, so each connected part of a class is an object.
    """

    name: str
    passes: list[Path]
    of_classes: bool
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
            Or the folder that `write_predictions` wrote with `draws=True`.
        iou: The overlap at which objects of different passes are the same.
        binary: Split each mask that has only one value besides 0 into its connected parts.
        grid, prob_thresh, nms_thresh: For StarDist's arrays, as in `eb.instances.cluster_radial`.
    """
    reader = Reader(check_iou(iou), binary, grid, prob_thresh, nms_thresh)

    def read(case: Case) -> tuple[str, Instances]:
        with blaming(case):
            return case.name, reader.read(case)[0]

    return map(read, find_cases(passes)[1])


@contextmanager
def blaming(case: Case) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Image {case.name!r}: {error}") from error


def find_cases(
    passes: Any, images: StrPath | None = None, truth: StrPath | None = None
) -> tuple[list[Path], list[Case]]:
    """Return the folders, and pair all their files, so that a missing one is named at once."""
    several = [passes] if isinstance(passes, str | os.PathLike) else list(passes)
    if not several or not all(isinstance(one, str | os.PathLike) for one in several):
        raise InputError("passes must be folders. For arrays, use eb.instances.cluster.")
    given = [Path(folder).expanduser() for folder in several]
    first, *later = [draws] if (draws := _own_draws(given)) else given
    folders = [first, *later, *(Path(one).expanduser() for one in (images, truth) if one)]
    for number, folder in enumerate(folders):
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the folder that holds the files.")
        if any(map(folder.samefile, folders[:number])):
            raise InputError(f"{folder} is given twice. Give each folder once.")
    archives = sorted(path for path in first.rglob("*.npz") if not path.name.startswith("."))
    if archives and later:
        raise InputError(f"Each .npz file in {first} holds all its passes. Give only one folder.")
    files = archives or list_images(first)
    shown, masks, *others = (
        dict(pair_files(first, one, files)) if one else {} for one in (images, truth, *later)
    )
    return folders, [
        Case(name, [one, *(o[one] for o in others)], bool(draws), shown.get(one), masks.get(one))
        for name, one in zip(names_of(files, first), files, strict=True)
    ]


def _own_draws(folders: list[Path]) -> Path | None:
    """Return the folder of draws, if the user means the maps that errorbar wrote."""
    first, draws = folders[0], option("draws", True)
    if first.suffix == ".errorbar" and first.is_file():
        command = f"errorbar predict {first} IMAGES --out maps/ --draws"
        call = "eb.files.write_predictions(model, images, 'maps/', draws=True)"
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


@final
@dataclass(frozen=True)
class Reader:
    """How files become instances."""

    iou: float
    binary: bool
    grid: int | None
    prob_thresh: float
    nms_thresh: float

    def read(self, case: Case) -> tuple[Instances, Array | None, Array | None]:
        """Return the instances, the image and the true mask."""
        image = read_image(case.image) if case.image else None
        labels = partial(_labels, binary=self.binary or case.of_classes)
        truth = labels(read_mask(case.truth, nodata=0)) if case.truth else None
        path, objects = case.passes[0], _parts if case.of_classes else labels
        if len(case.passes) > 1:
            masks = (read_mask(one, nodata=0) for one in case.passes)
            return cluster(map(objects, masks), iou=self.iou), image, truth
        arrays = read_arrays(path) if path.suffix == ".npz" else {"passes": read_stack(path)}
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
        return cluster(map(objects, stack), iou=self.iou), image, truth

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


def _labels(image: Array, *, binary: bool) -> Array:
    image = np.where(image == COLOUR, 0, image) if (image == COLOUR).any() else image  # Black.
    return image > 0 if binary and np.isin(image, (0, image.max())).all() else image


def _parts(classes: Array) -> Array:
    objects = np.zeros(classes.shape, np.int64)
    for label in np.setdiff1d(classes, (0, COLOUR)):  # The background is 0, or black.
        parts = ndimage.label(classes == label)[0]
        objects = np.where(parts > 0, parts + objects.max(), objects)
    return objects
