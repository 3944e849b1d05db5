"""Examples in memory: an array or a list, or a tuple or dictionary of them."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, refuse, to_numpy
from errorbar._errors import InputError
from errorbar.data.source import Batches, Source

USUAL_BATCH = 32


@final
class ArraySource(Source):
    @property
    def index(self) -> Any:
        return self.x.index if isinstance(self.x, pd.Series) else None

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        return sliced(self.x, self.y, size)

    def numbers(self) -> Array:
        """Return the inputs as one array of finite numbers."""
        array = to_numpy(self.x, "x")
        if array.ndim == 0 or 0 in array.shape[1:]:
            raise InputError(
                "x must be an array with one example in each row, a DataFrame, a path or a torch "
                f"data set, but got {self.x!r:.60}."
            )
        if array.dtype == object and all(isinstance(one, Real | np.bool_) for one in array.flat):
            array = array.astype(np.float64)
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"x must hold numbers, but has type {array.dtype}. For text, categories or dates, "
                "pass a DataFrame."
            )
        if not np.isfinite(array).all():
            advice = "Fill them in, or fit on a DataFrame with gaps."
            refuse(np.isnan(array), "x", "NaN value", advice)
            refuse(np.isinf(array), "x", "infinite value", "Only finite numbers can be used.")
        return array


def batch_size_for(x: Any) -> int:
    """Return as many examples as are quick at once, and leave room for a network's activations."""
    shape = getattr(x, "shape", ())
    if len(shape) < 2:
        return USUAL_BATCH
    return min(max(2**21 // max(math.prod(shape[1:]), 1), 16), 256 if len(shape) > 2 else 1024)


def sliced(x: Any, y: Any, size: int | None) -> Batches:
    """Cut an array or a list, or a tuple or dictionary of them."""
    parts: list[Any] = (
        list(x.values()) if isinstance(x, Mapping) else list(x) if type(x) is tuple else [x]
    )
    y = None if y is None else to_numpy(y[:] if isinstance(y, Sequence) else y, "y")
    sizes = [_length(part) for part in parts + [y] * (y is not None)]
    if len(set(sizes)) != 1 or sizes[0] < 0:
        raise InputError(f"x and y need one row for each example, but have {sizes} rows.")
    step = size or batch_size_for(parts[0])
    cuts = (slice(at, at + step) for at in range(0, sizes[0], step))
    return Batches(((rows_of(x, cut), None if y is None else y[cut]) for cut in cuts), sizes[0], y)


def rows_of(x: Any, rows: Any) -> Any:
    """Take a slice, or the rows with these numbers, from what `sliced` cuts."""

    def of(part: Any) -> Any:
        at_once = hasattr(part, "shape") or isinstance(rows, slice)
        return getattr(part, "iloc", part)[rows] if at_once else [part[k] for k in rows.tolist()]

    if isinstance(x, Mapping):
        return {name: of(part) for name, part in x.items()}
    return tuple(map(of, x)) if type(x) is tuple else of(x)


def _length(part: Any) -> int:
    """Return the number of rows, or -1. A TensorFlow variable has a shape, but no `len`."""
    if hasattr(part, "shape"):
        return next(iter(part.shape), -1)
    return len(part) if isinstance(part, Mapping | Sequence) and not isinstance(part, str) else -1
