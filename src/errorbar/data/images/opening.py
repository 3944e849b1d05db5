"""Tell images from rows, and open them, in whatever form they came."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, final

import numpy as np
import pandas as pd
from PIL.Image import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset

from errorbar._arrays import Array, require_same_order
from errorbar._errors import InputError, count, listing, option
from errorbar.data import image_files as files
from errorbar.data.batches import in_order, is_batched, split_batch, split_example
from errorbar.data.examples import is_table
from errorbar.data.images.sets import (
    Channels,
    ImageSet,
    of_arrays,
    of_dataset,
    of_files,
    with_arrays,
    with_files,
)
from errorbar.data.tables import Table, find_column
from errorbar.data.tables.kinds import IMAGE_SUFFIXES
from errorbar.data.tables.parquet import is_dataset

Shape = tuple[int, int, int]

_MOST_COLOURS = 4


def is_folder(x: object) -> bool:
    path = Path(x).expanduser() if isinstance(x, str | os.PathLike) else None
    return path is not None and path.is_dir() and not is_dataset(path)


def is_image_file(x: object) -> bool:
    return isinstance(x, str | os.PathLike) and str(x).strip().lower().endswith(IMAGE_SUFFIXES)


def is_archive(x: object) -> bool:
    return isinstance(x, str | os.PathLike) and files.is_npz(Path(x))


def require_present(path: Path) -> None:
    """Refuse a missing file or folder. An archive, which may name a split, checks itself."""
    if not (is_archive(path) or path.expanduser().exists()):
        raise InputError(f"There is no file or folder {path}.")


def read_archive(path: Any) -> tuple[Array, Array | None]:
    return files.read_npz(Path(path).expanduser())


def is_indexable(x: object) -> bool:
    """Whether it is a torch data set, or a loader of one, whose examples can be read singly."""
    if isinstance(x, DataLoader):
        plain = x.batch_size is not None and is_indexable(x.dataset)
        return plain and len(in_order(x).sampler) > 0  # type: ignore[attr-defined]
    return isinstance(x, Dataset) and not isinstance(x, IterableDataset) and len(x) > 0  # type: ignore[arg-type]


def paths_in(x: Any) -> list[Path] | None:
    """Return the files of a folder or a list, or a single one. None if `x` is none of these."""
    if is_folder(x):
        return files.list_images(Path(x).expanduser())
    if is_image_file(x):
        return [Path(x).expanduser()]
    listed = isinstance(x, list | tuple | pd.Series) or getattr(x, "ndim", 0) == 1
    if listed and len(x) and is_image_file(next(iter(x))):
        return [Path(path).expanduser() for path in x]
    return None


def first_example(x: Any, y: Any) -> tuple[Any, Any]:
    """Return the first input and target of arrays or a data set, or None where there is none."""
    if is_indexable(x):
        loader: Any = in_order(x)
        return split_example(loader.dataset[next(iter(loader.sampler))], loader.collate_fn)
    arrays: Any = [
        v if isinstance(v, list | tuple) or getattr(v, "ndim", 0) > 2 else () for v in (x, y)
    ]
    image, target = (values[0] if len(values) else None for values in arrays)
    return image, target


def holds_images(x: Any, y: Any, *, expected: bool, bytes_too: bool) -> bool:
    """Whether `x` is images, and not rows or sequences.

    Args:
        expected: The task or the network calls for images, so that matrices are grey ones.
        bytes_too: So are matrices of bytes.
    """
    if is_folder(x) or paths_in(x) is not None:
        return True
    if is_table(x):
        return expected
    image, target = first_example(x, y)
    if isinstance(image, Image):
        return True
    axes, grey = np.ndim(image), bytes_too and str(getattr(image, "dtype", "")).endswith("uint8")
    return axes == 3 or (axes == 2 and (expected or grey or np.ndim(target) > 1))


def file_column(table: Table, name: str | None, but: list[str]) -> str:
    """Return the column of image files: the one that was named, or else the only one."""
    if name is not None:
        return find_column(table, name, role="image")
    others = [name for name in table.names if name not in but and len(table)]
    found = [name for name in others if is_image_file(table.series(name).iloc[0])]
    if len(found) != 1:
        raise InputError(
            f"Say which column of {table.origin.name} holds the names of the image files, as in "
            f"{option('column', 'file', within='Images', flag='image-column')}. "
            f"It has {listing(others)}."
        )
    return found[0]


def files_of(table: Table, column: str, rows: Array | slice = slice(None)) -> list[Path]:
    """Find the files that a column names, from the table's own folder."""
    source, cells = Path(table.origin.name).expanduser(), table.series(column)[rows]
    if (blank := cells.isna() | cells.astype(str).str.strip().eq("")).any():
        raise InputError(
            f"The column {column!r} names no file on {table.where(int(blank.index[blank][0]))}. "
            "Fill it in, or remove that row."
        )
    base = source.parent if source.is_file() else Path()
    return files.locate_files(
        cells.astype(str).tolist(), base, f"column {column!r} of {table.origin.name}"
    )


def refuse_loose_masks() -> NoReturn:
    raise InputError(
        "With a table of file names, the masks must be named by one of its columns, as in "
        f"{option('y', 'mask', flag='target')}. Or give a folder of images in place of the table."
    )


@final
@dataclass(frozen=True)
class Opened:
    """Images, and the targets that are known without reading them."""

    images: ImageSet
    labels: Any = None


def open_images(
    x: Any, y: Any, channels: Channels, *, masks: bool, labelled: bool, shape: Shape | None = None
) -> Opened:
    """Open anything but a table or a stream.

    Args:
        masks: Files of targets hold labels, not numbers.
        labelled: Targets are wanted, so a folder with no `y` has one folder for each class.
        shape: That of a fitted network's input, which tells one image from a stack of grey ones.
    """
    if is_archive(x):
        x, own = read_archive(x)
        y = own if y is None and labelled else y
    if is_batched(x):
        if y is not None:
            raise InputError("A data set or loader brings its own targets, so leave y out.")
        return Opened(of_dataset(x, channels))
    if is_folder(x) and y is None and labelled:
        found, labels = files.class_folders(Path(x).expanduser())
        return Opened(of_files(found), np.array(labels, dtype=object))
    require_same_order(x.index if isinstance(x, pd.Series) else None, y, "x")
    given, targets = (Path(v).expanduser() if is_folder(v) else paths_in(v) for v in (x, y))
    if isinstance(y, str | os.PathLike) and not (is_image_file(y) or (given and targets)):
        raise InputError(
            f"The targets {str(y)!r} must be a folder that goes with a folder of images, or a "
            "column of a table of file names. Check both paths."
        )
    if given and targets:
        paths, maps = zip(*files.pair_lists(given, targets), strict=True)
        return Opened(of_files(paths, maps, masks=masks))
    dense = np.ndim(first_example(None, y)[1]) > 1
    if given:
        images = of_files(paths_in(x) or [])
        return Opened(with_arrays(images, y)) if dense else Opened(images, y)
    images = of_arrays(_as_batch(x, shape), y if dense else None, channels)
    if isinstance(targets, list):
        return Opened(with_files(images, targets, masks=masks))
    return Opened(images, None if dense else y)


def stream_images(source: Any, channels: Channels, shape: Shape) -> Iterator[ImageSet]:
    """Open each batch of a loader or an iterator in turn. It may give single files too."""
    seen = 0
    for batch in source:
        x, y = split_batch(batch)
        if is_image_file(x):
            images = of_files([Path(x).expanduser()])
        else:
            maps = [y] if isinstance(x, Image) and y is not None else y
            images = of_arrays(_as_batch(x, shape), maps, channels, first=seen)
        yield images
        seen += len(images)


def _as_batch(x: Any, shape: Shape | None) -> Any:
    if isinstance(x, Image):
        return [x]
    if isinstance(x, list | tuple):
        return x
    if np.ndim(x) not in (3, 4):
        hint = " For one image, pass x[None]." if np.ndim(x) == 2 else ""
        found = f"shape {tuple(x.shape)}" if hasattr(x, "shape") else f"{x!r:.60}"
        raise InputError(
            "x must be a folder, a list of files, a table of file names, a data set or an array "
            f"of images, but got {found}.{hint}"
        )
    if shape and x.ndim == 3 and (x.shape[2] <= _MOST_COLOURS < shape[2] or len(x) == shape[0] > 1):
        raise InputError(
            f"x has shape {tuple(x.shape)}, which looks like one image with its bands. Pass "
            f"x[None]. If it is {count(len(x), 'grey image')}, pass list(x)."
        )
    return x
