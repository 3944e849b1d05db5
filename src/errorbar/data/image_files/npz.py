"""Read images and their targets from an .npz archive."""

import math
import os
import re
import struct
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from errorbar import _limits
from errorbar._errors import listing
from errorbar._files import StrPath
from errorbar.data.image_files.npy import read_header
from errorbar.data.image_files.raster import DEFLATE_RATIO, Pixels, UnusableError, opened, within

_PATH = re.compile(r"(.*\.npz)(?::(\w+))?", re.IGNORECASE | re.DOTALL)
_SPLITS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLITS |= {split: split for split in ("train", "val", "test", "cal")}
_IMAGES = ("x", "images", "image", "imgs", "inputs", "data", "arr_0")
_TARGETS = ("y", "labels", "label", "masks", "mask", "targets", "target", "arr_1")


def is_npz(path: StrPath) -> bool:
    """Tell whether `path` has the form data.npz or data.npz:test."""
    return _PATH.fullmatch(os.fspath(path)) is not None


def read_npz(path: StrPath) -> tuple[Pixels, Pixels | None]:
    """Return the images and any targets, as stored. Uncompressed ones are mapped, read-only.

    Args:
        path: An ending such as ":test" chooses a split. The default is the training split.
    """
    source, split = _parts(path)
    with opened(source) as file, ZipFile(file) as archive:
        x_key, y_key = _choose(_keys(archive), split)
        x = _member(file, archive, x_key)
        y = None if y_key is None else _member(file, archive, y_key)
        if x.ndim == 0 or (y is not None and y.shape[:1] != x.shape[:1]):
            shapes = f"{x_key!r} has shape {x.shape}"
            shapes += "" if y is None else f" and {y_key!r} has shape {y.shape}"
            raise UnusableError(f"{shapes}. Save one entry for each image along the first axis.")
        return x, y


def read_npz_named(path: StrPath, names: tuple[str, ...]) -> dict[str, Pixels]:
    """Return those of the named arrays that an archive has for a split, and any targets as "y"."""
    source, split = _parts(path)
    with opened(source) as file, ZipFile(file) as archive:
        keys, chosen = _keys(archive), {}
        for name in names:
            if any(_parse(key)[0] == name for key in keys):
                chosen[name], y_key = _choose(keys, split, (name,))
                chosen |= {} if y_key is None else {"y": y_key}
        return {name: _member(file, archive, key) for name, key in chosen.items()}


def _parts(path: StrPath) -> tuple[StrPath, str | None]:
    match = _PATH.fullmatch(os.fspath(path))
    return (match[1], match[2]) if match else (path, None)


def _keys(archive: ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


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


def _member(file: BinaryIO, archive: ZipFile, key: str) -> Pixels:
    info = archive.getinfo(f"{key}.npy")
    with archive.open(info) as member:
        shape, fortran, dtype = read_header(member)
        start, size = member.tell(), math.prod(shape) * dtype.itemsize
        if start + size != info.file_size:
            raise ValueError(f"{key!r} does not have the size that it declares")
        if info.compress_type != ZIP_STORED or not size or not shape:
            within(_limits.PACKED_ARRAY, size, "Save it with np.savez, which is memory-mapped.")
            if info.compress_type == ZIP_DEFLATED and size > DEFLATE_RATIO * info.compress_size:
                raise ValueError(f"{key!r} does not have the size that it declares")
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
            return array.astype(dtype.newbyteorder("="), copy=False)
    # A zip member has 30 bytes of header, which end with the lengths of two more fields.
    file.seek(info.header_offset + 26)
    start += info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    mapped = np.memmap(file, dtype, "r", start, shape, "F" if fortran else "C")
    return mapped if dtype.isnative else np.array(mapped, dtype.newbyteorder("="))
