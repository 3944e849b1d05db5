"""Read images and their targets from an .npz archive, or an array from an .npy file."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from zipfile import ZIP_STORED

import numpy as np
from numpy.lib.npyio import NpzFile

from errorbar import _limits
from errorbar._errors import listing
from errorbar._files import StrPath, archive_of
from errorbar.data.image_files.raster import Pixels, UnusableError, opened, within

_PATH = re.compile(r"(.*\.npz)(?::(\w+))?", re.IGNORECASE | re.DOTALL)
_SPLITS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLITS |= {split: split for split in ("train", "val", "test", "cal")}
_IMAGES = ("x", "images", "image", "imgs", "inputs", "data", "arr_0")
_TARGETS = ("y", "labels", "label", "masks", "mask", "targets", "target", "arr_1")


def is_npz(path: StrPath) -> bool:
    """Tell whether `path` has the form data.npz or data.npz:test."""
    return _PATH.fullmatch(os.fspath(path)) is not None


def read_npy(path: StrPath) -> Pixels:
    """Map it into memory, so that only what is used is read."""
    with opened(path) as file:
        if file.read(6) != b"\x93NUMPY":
            raise UnusableError("it is not an .npy file. Write it with np.save.")
        return np.load(path, mmap_mode="r", allow_pickle=False)


def read_npz(path: StrPath) -> tuple[Pixels, Pixels | None]:
    """Return the images and any targets, as stored.

    Args:
        path: An ending such as ":test" chooses a split. The default is the training split.
    """
    with _archive(path) as (archive, split):
        x_key, y_key = _choose(_keys(archive), split)
        x, y = _array(archive, x_key), None if y_key is None else _array(archive, y_key)
        if x.ndim == 0 or (y is not None and y.shape[:1] != x.shape[:1]):
            shapes = f"{x_key!r} has shape {x.shape}"
            shapes += "" if y is None else f" and {y_key!r} has shape {y.shape}"
            raise UnusableError(f"{shapes}. Save one entry for each image along the first axis.")
        return x, y


def read_npz_named(path: StrPath, names: tuple[str, ...]) -> dict[str, Pixels]:
    """Return those of the named arrays that an archive has for a split, and any targets as "y"."""
    with _archive(path) as (archive, split):
        keys, chosen = _keys(archive), {}
        for name in names:
            if any(_parse(key)[0] == name for key in keys):
                chosen[name], y_key = _choose(keys, split, (name,))
                chosen |= {} if y_key is None else {"y": y_key}
        return {name: _array(archive, key) for name, key in chosen.items()}


def read_arrays(path: StrPath, keys: Container[str] | None = None) -> dict[str, Pixels]:
    """Return the arrays of an archive that have these keys, or else all."""
    with _archive(path) as (archive, _):
        return {key: _array(archive, key) for key in _keys(archive) if keys is None or key in keys}


@contextmanager
def _archive(path: StrPath) -> Iterator[tuple[NpzFile, str | None]]:
    """Yield it with the split that the path names."""
    match = _PATH.fullmatch(os.fspath(path))
    with opened(archive_of(path)) as file, NpzFile(file, allow_pickle=False) as archive:
        yield archive, match[2] if match else None


def _keys(archive: NpzFile) -> list[str]:
    assert archive.zip is not None
    return [name.removesuffix(".npy") for name in archive.zip.namelist() if name.endswith(".npy")]


def _choose(
    keys: list[str], split: str | None, inputs: tuple[str, ...] = _IMAGES
) -> tuple[str, str | None]:
    parsed = {key: _parse(key) for key in keys}
    arrays = [key for key in keys if key != "classes"]
    if len(arrays) == 1 and split is None:
        return arrays[0], None
    splits = sorted({part for role, part in parsed.values() if role in inputs})
    holds = f"It holds {listing(keys, most=12) or 'no arrays'}."
    if not splits:
        raise UnusableError(
            f"no array is named as images. {holds} Use np.savez(path, x=images, y=targets)."
        )
    if split is not None:
        chosen = _SPLITS.get(split.lower(), split)
    elif len(splits) == 1:
        chosen = splits[0]
    else:
        chosen = "" if "" in splits and "train" not in splits else "train"
    if chosen not in splits:
        endings = " or ".join(f":{part}" for part in splits if part)
        fix = f"End the path with {endings}." if endings else f"Leave out :{split}."
        raise UnusableError(f"it has no {split or 'train'!r} split. {holds} {fix}")

    def find(roles: tuple[str, ...]) -> list[str]:
        found = [key for key, (role, part) in parsed.items() if role in roles and part == chosen]
        if len(found) > 1:
            raise UnusableError(f"it is unclear which of {listing(found)} to use. Save only one.")
        return found

    return find(inputs)[0], next(iter(find(_TARGETS)), None)


def _parse(key: str) -> tuple[str, str]:
    """Split "X_train" or "train_x" into ("x", "train")."""
    words = key.lower().split("_")
    split = next((word for word in words if word in _SPLITS), "")
    return "_".join(word for word in words if word != split), _SPLITS.get(split, "")


def _array(archive: NpzFile, key: str) -> Pixels:
    assert archive.zip is not None
    if (info := archive.zip.getinfo(f"{key}.npy")).compress_type != ZIP_STORED:
        within(_limits.PACKED_ARRAY, info.file_size, "Save one file for each image instead.")
    array = archive[key]
    return array.astype(array.dtype.newbyteorder("="), copy=False)
