"""Labels with one for each token or word of a text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count

IGNORED = -100


def are_token_labels(y: Any) -> bool:
    """Whether these can be nothing else: lists of unequal length, names, or marks to ignore."""
    if not hasattr(y, "__len__") or isinstance(y, str | pd.DataFrame) or not len(y):
        return False
    if np.ndim(next(iter(y))) != 1:
        return False
    rows = [to_numpy(row, "y") for row, _ in zip(y, range(1000), strict=False)]
    whole = all(row.dtype.kind == "i" for row in rows) and any(IGNORED in row for row in rows)
    return whole or rows[0].dtype.kind == "U" or len({*map(len, rows)}) > 1


def read_token_labels(y: Any, sites: Sequence[int]) -> tuple[Array, Array]:
    """Return the labels that are not to be ignored, and a mask `(text, token)` of their places.

    Args:
        sites: How many tokens or words each text has.
    """
    rows = [row.split() if isinstance(row, str) else row for row in y]
    if len(rows) != len(sites) or not all(hasattr(row, "__len__") for row in rows):
        raise InputError(
            f"x has {count(len(sites), 'text')}, so y needs as many lists of labels, with one for "
            "each token or word."
        )
    labels, known = list[Any](), np.zeros((len(rows), max(sites, default=0)), bool)
    for index, (row, size) in enumerate(zip(rows, sites, strict=True)):
        own = row.tolist() if hasattr(row, "tolist") else row
        places = [place for place, label in enumerate(own) if label not in (IGNORED, None)]
        if len(own) < size or (places and places[-1] >= size):
            raise InputError(
                f"Text {index} has {size:,} tokens or words, but {count(len(own), 'label')}. "
                f"Give one for each, with {IGNORED} for any to ignore."
            )
        known[index, places] = True
        labels += [own[place] for place in places]
    if not labels:
        raise InputError(f"Every label is {IGNORED}, which marks a token to ignore. Give some.")
    return pd.Series(labels).to_numpy(), known


def in_places(labels: Array, known: Array, filler: Any) -> Array:
    """Undo `read_token_labels`."""
    placed = np.full((*known.shape, *labels.shape[1:]), filler, dtype=labels.dtype)
    placed[known] = labels
    return placed
