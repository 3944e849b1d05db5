"""Examples that are stored as folders, archives, lists or tables. No image is decoded here."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np

from errorbar._errors import InputError, count, listing
from errorbar.data.image_files import class_folders, is_npz, list_images, read_npz
from errorbar.data.image_files.folders import is_image
from errorbar.data.image_files.npz import read_npz_named
from errorbar.data.image_files.raster import opened
from errorbar.ood.sources.batches import inputs_in, is_unstacked
from errorbar.ood.sources.image_lists import read_image_list

_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")


@final
class Stored(NamedTuple):
    """Inputs, and what `Source` says of them."""

    x: Any
    y: Any = None
    names: Sequence[str] | None = None
    folders: bool = False


def read_stored(x: Any, y: Any, column: str | None, *, labelled: bool, features: bool) -> Stored:
    """Read a path or a DataFrame. A `y` replaces its own targets, or names their column.

    Args:
        column: That of a table's file names or texts.
        features: The "features" and "logits" of an archive come before its images.
    """
    if holds_text(x) or is_table_file(x):
        from errorbar.ood.sources.tables import read_rows

        return Stored(*read_rows(x, y, column, labelled=labelled))
    if isinstance(y, str):
        raise InputError(f"y={y!r} names a column, but {x} is not a table. Leave y out.")
    found = _read(Path(x), labelled=labelled and y is None, features=features)
    return found if y is None else found._replace(y=y)


def is_table_file(x: Any) -> bool:
    return str(x).lower().endswith(_TABLES)


def holds_text(x: Any) -> bool:
    """Tell a DataFrame of file names or texts from one whose rows are the inputs."""
    if not (hasattr(x, "iloc") and x.ndim == 2 and len(x)):
        return False
    texts = {
        str(name).casefold(): cell for name, cell in x.iloc[0].items() if isinstance(cell, str)
    }
    return any(map(is_image_name, x.iloc[0])) or inputs_in(texts) is not texts


def file_names(x: Any) -> list[str] | None:
    """Return the names in a list of image files, which must all be there."""
    if not (is_unstacked(x) and all(map(is_image_name, x))):
        return None
    names = [os.fspath(name) for name in x]
    missing = [name for name in names if not Path(name).expanduser().is_file()]
    if len(missing) == len(names) and isinstance(next(iter(x)), str):
        return None  # They may be sentences.
    if missing:
        raise InputError(
            f"Cannot find {count(len(missing), 'file')} of {len(names):,}: {listing(missing)}. "
            "Check the paths, or leave them out."
        )
    return names


def is_image_name(name: Any) -> bool:
    return isinstance(name, str | os.PathLike) and is_image(os.fspath(name))


def _read(given: Path, *, labelled: bool, features: bool) -> Stored:
    path = Path(os.path.expanduser(given))  # noqa: PTH111, as Path.expanduser fails on "~text".
    if os.path.isdir(path):  # noqa: PTH112, as Path.is_dir fails on a long text.
        return _folder(path, labelled=labelled)
    if is_npz(path):
        named = read_npz_named(path, ("features", "logits")) if features else {}
        y = named.pop("y", None)
        return Stored(named, y) if named else Stored(*read_npz(path))
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(
            f"There is no file or folder {str(given)!r:.200}. If it is a text, put it in a list."
        )
    if path.suffix.lower() == ".npy":
        with opened(path):
            return Stored(np.load(path, mmap_mode="r", allow_pickle=False))
    if path.suffix.lower() == ".txt":
        files, labels = read_image_list(path)
        return Stored(files, labels, files)
    if is_image(path.name):
        return Stored([path], None, [str(given)])
    raise InputError(
        f"Cannot tell what {given} holds. Give a folder of images, an image, a .txt list of "
        f"images, or a file that ends in .npz, .npy, {', '.join(_TABLES)}."
    )


def _folder(root: Path, *, labelled: bool) -> Stored:
    files = list_images(root)
    places = [file.relative_to(root) for file in files]
    names, tops = [place.as_posix() for place in places], [place.parts[0] for place in places]
    if not labelled or len(set(tops)) == 1 or all(len(place.parts) == 1 for place in places):
        return Stored(files, None, names)
    return Stored(files, np.array(class_folders(root)[1]), names, folders=True)
