"""Decode NumPy's format, without pickle."""

import math
import os
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from errorbar.data.image_files.raster import (
    Raster,
    UnusableError,
    check_size,
    looks_like_bands,
    plain,
)

MAGIC = b"\x93NUM"


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether it is in Fortran order, and the dtype. Stop where data starts."""
    if npy_format.read_magic(file) == (1, 0):
        shape, fortran, dtype = npy_format.read_array_header_1_0(file)
    else:
        shape, fortran, dtype = npy_format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise UnusableError(
            "it holds pickled objects, which could run code when loaded. Save plain arrays, "
            "or one file for each image if their sizes differ."
        )
    return shape, fortran, dtype


def decode(file: BinaryIO, *, stack: bool = False) -> Raster:
    """Decode one image, or a `stack` of shape `(N, H, W)` as N bands."""
    shape, _, dtype = read_header(file)
    if len(shape) not in (2, 3):
        wanted = "(N, H, W)" if stack else "(H, W) or (H, W, C), one image in each file"
        raise UnusableError(f"its array has shape {shape}. Save it as {wanted}.")
    check_size(shape)
    if file.tell() + math.prod(shape) * dtype.itemsize > file.seek(0, os.SEEK_END):
        raise ValueError("pixels are missing")
    file.seek(0)
    values = plain(npy_format.read_array(file, allow_pickle=False))
    if len(shape) == 3 and (stack or looks_like_bands(*shape)):
        values = np.moveaxis(values, 0, -1)
    return Raster(np.atleast_3d(values), bits=1 if dtype.kind == "b" else None)
