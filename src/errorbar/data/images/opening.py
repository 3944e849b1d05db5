"""Tell images from rows, and open those of a source."""

import os
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, final

import numpy as np
from PIL.Image import Image

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing, option
from errorbar.data import image_files as files
from errorbar.data.image_files.nifti import is_nifti
from errorbar.data.image_files.read import sites_in
from errorbar.data.images.sets import (
    Channels,
    ImageSet,
    of_arrays,
    of_dataset,
    of_files,
    with_arrays,
    with_files,
)
from errorbar.data.source import Source
from errorbar.data.sources.batches import is_unstacked
from errorbar.data.sources.datasets import TorchSource
from errorbar.data.sources.files import FileSource, is_image_name
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import find_column

_MOST_COLOURS = 4


def first_example(source: Source) -> tuple[Any, Any]:
    """Return the first input and target of arrays or a data set, or None where there is none."""
    if isinstance(source, TorchSource):
        return source.example(0)
    return _first_map(source.x), _first_map(source.y)


def _first_map(values: Any) -> Any:
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 2
    return values[0] if listed and len(values) else None


def holds_images(source: Source, *, expected: bool, bytes_too: bool) -> bool:
    """Whether they are images, and not rows or sequences.

    Args:
        expected: The task or the network calls for images, so that matrices are grey ones.
        bytes_too: So are matrices of bytes.
    """
    if isinstance(source, FileSource | TableSource):
        return expected or isinstance(source, FileSource)
    image, target = first_example(source)
    if isinstance(image, Image):
        return True
    axes, grey = np.ndim(image), bytes_too and str(getattr(image, "dtype", "")).endswith("uint8")
    if axes == 4:
        return expected or np.ndim(target) > 2
    return axes == 3 or (axes == 2 and (expected or grey or np.ndim(target) > 1))


def are_volumes(image: Any, target: Any, *, masks: bool) -> bool:
    """Tell from one array or file and its target. Three axes are bands, unless a mask has them."""
    if any(isinstance(one, Path) and is_nifti(one) for one in (image, target)):
        return True
    own, its = (sites_in(a) if isinstance(a, Path) else np.shape(a) for a in (image, target))
    stack = len(own) == len(its) == 3 and min(its) > _MOST_COLOURS
    if stack and not (isinstance(image, Path) or isinstance(target, Path)):
        stack = own == its  # Or else it is a mask with a channel for each class.
    return (len(own) == 4 and len(its) > 2) or (masks and stack)


def file_column(source: TableSource, known: str | None, but: list[str]) -> str:
    """Return the column of image files: the `known` one if it is there, or else the only one."""
    table = source.table
    if known in table.names:
        return str(known)
    others = [name for name in table.names if name not in but and len(table)]
    found = [name for name in others if is_image_name(table.series(name).iloc[0])]
    if len(found) == 1:
        return found[0]
    if source.needs.shape is not None:
        again = f", or call it {known!r} as in training" if known else ""
        raise InputError(
            f"The model needs one column of image files, but {table.origin.name} has "
            f"{listing(found) if found else 'none'}. Give it just one{again}."
        )
    raise InputError(
        f"Say which column of {table.origin.name} holds the names of the image files, as in "
        f"{option('column', 'file', within='Images', flag='image-column')}. "
        f"It has {listing(others)}."
    )


def files_of(source: TableSource, column: str, rows: Array | slice = slice(None)) -> list[Path]:
    """Find the files that a column names, from the table's own folder."""
    table = source.table
    cells = table.series(column)[rows]
    if (blank := cells.isna() | cells.astype(str).str.strip().eq("")).any():
        raise InputError(
            f"The column {column!r} names no file on {table.where(int(blank.index[blank][0]))}. "
            "Fill it in, or remove that row."
        )
    where = f"column {column!r} of {table.origin.name}"
    return files.locate_files(cells.astype(str).tolist(), source.folder, where)


def paths_of(source: Source, column: str | None) -> list[Path]:
    """Return the files that a table, a folder or a list stands for. Other sources have none."""
    if isinstance(source, TableSource):
        return files_of(source, file_column(source, column, source.target_names))
    return source.paths if isinstance(source, FileSource) else []


def has_loose_masks(source: TableSource) -> bool:
    return isinstance(source.y, os.PathLike) or np.ndim(_first_map(source.y)) > 1


def refuse_loose_masks() -> NoReturn:
    raise InputError(
        "With a table of file names, the masks must be named by one of its columns, as in "
        f"{option('y', 'mask', flag='target')}. Or give a folder of images in place of the table."
    )


@final
class Opened(NamedTuple):
    """Images, and the targets that are known without reading them."""

    images: ImageSet
    labels: Any = None


def open_images(
    source: Source,
    channels: Channels,
    *,
    masks: bool = False,
    labelled: bool = False,
    column: str | None = None,
    first: int = 0,
    dimensions: int | None = None,
) -> Opened:
    """Open examples that are at hand, or those of a torch data set that can be read singly.

    Args:
        masks: Files of targets hold labels, not numbers.
        labelled: Targets are wanted. A folder with no `y` then has one folder for each class, and
            a table names the files of its maps.
        column: That of a table's file names in training.
        first: The number by which messages call the first image of an array.
        dimensions: 3 for volumes. By default the first example tells.
    """
    x, y = source.x, source.y if labelled else None

    def deep(image: Any, target: Any) -> bool:
        return dimensions == 3 if dimensions else are_volumes(image, target, masks=masks)

    if isinstance(source, TorchSource):
        volumes = dimensions == 3 if dimensions else deep(*first_example(source))
        return Opened(of_dataset(source, channels, volumes=volumes))
    if isinstance(source, TableSource):
        if labelled and not isinstance(y, str):
            refuse_loose_masks()
        maps = files_of(source, find_column(source.table, y, role="target")) if y else None
        return Opened(
            of_files(paths_of(source, column), maps, masks=masks, volumes=dimensions == 3)
        )
    given = (source.folder or source.paths) if isinstance(source, FileSource) else None
    if isinstance(given, Path) and y is None and labelled:
        found, labels = files.class_folders(given)
        return Opened(of_files(found, volumes=deep(found[0], None)), np.array(labels, dtype=object))
    targets, dense = _map_files(y), np.ndim(_first_map(y)) > 1
    if isinstance(y, str | os.PathLike) and not (is_image_name(y) or (given and targets)):
        raise InputError(
            f"The targets {str(y)!r} must be a folder that goes with a folder of images, or a "
            "column of a table of file names. Check both paths."
        )
    if given and targets:
        paths, own = zip(*files.pair_lists(given, targets), strict=True)
        return Opened(of_files(paths, own, masks=masks, volumes=deep(paths[0], own[0])))
    if given:
        listed = paths_of(source, None)
        images = of_files(listed, volumes=deep(listed[0], _first_map(y)))
        return Opened(with_arrays(images, y)) if dense else Opened(images, y)
    volumes = deep(_first_map(x), targets[0] if isinstance(targets, list) else _first_map(y))
    x = _as_batch(x, source.needs.shape, volumes=volumes)
    images = of_arrays(x, y if dense else None, channels, first=first, volumes=volumes)
    if isinstance(targets, list):
        return Opened(with_files(images, targets, masks=masks))
    return Opened(images, None if dense else y)


def _map_files(y: Any) -> Path | list[Path] | None:
    """Return the folder or the files of targets for pixels, if that is what `y` is."""
    if isinstance(y, str | os.PathLike):
        path = Path(y).expanduser()
        return path if path.is_dir() else [path] if is_image_name(y) else None
    listed = is_unstacked(y) and is_image_name(next(iter(y)))
    return [Path(name).expanduser() for name in y] if listed else None


def _as_batch(x: Any, shape: tuple[int, ...] | None, *, volumes: bool) -> Any:
    if isinstance(x, list | tuple):
        return x
    if np.ndim(x) - volumes not in (3, 4):
        hint = " For one image, pass x[None]." if np.ndim(x) - volumes == 2 else ""
        found = f"shape {tuple(x.shape)}" if hasattr(x, "shape") else f"{x!r:.60}"
        raise InputError(
            "x must be a folder, a list of files, a table of file names, a data set or an array "
            f"of {'volumes' if volumes else 'images'}, but got {found}.{hint}"
        )
    if shape and x.ndim == 3 and (x.shape[2] <= _MOST_COLOURS < shape[2] or len(x) == shape[0] > 1):
        raise InputError(
            f"x has shape {tuple(x.shape)}, which looks like one image with its bands. Pass "
            f"x[None]. If it is {count(len(x), 'grey image')}, pass list(x)."
        )
    return x
