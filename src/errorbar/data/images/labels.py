"""A table that names image files, and holds their targets or names the files of those."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from errorbar._errors import InputError
from errorbar.data.examples import Examples, table_targets
from errorbar.data.images.opening import (
    file_column,
    files_of,
    first_example,
    is_image_file,
    refuse_loose_masks,
)
from errorbar.data.images.sets import of_files
from errorbar.data.tables import Columns, Table, find_column, read_table


def open_table(
    source: Any,
    y: Any,
    column: str | None,
    columns: Columns,
    *,
    masks: bool,
    task: str | None,
    group: Any,
    time: Any,
) -> Examples:
    """Return examples whose `x` is an `ImageSet`. If the targets are files, `y` is None."""
    if y is None:
        raise InputError("fit needs targets: pass y, as an array or the name of a column of x.")
    if isinstance(y, os.PathLike) or np.ndim(first_example(None, y)[1]) > 1:
        refuse_loose_masks()
    maps = None
    if isinstance(y, str):
        table = read_table(source, columns, expect=[y])
        if names_files(table, target := find_column(table, y, role="target")):
            maps, y = files_of(table, target), np.zeros(len(table))
    table, labelled, found = table_targets(source, y, columns, task, group, time)
    column = file_column(table, column, but=[target] if maps else [])
    paths = files_of(table, column, labelled)
    images: Any = of_files(paths, maps, masks=masks)
    unknown: Any = None
    return replace(found, x=images, y=found.y if maps is None else unknown, column=column)


def names_files(table: Table, column: str) -> bool:
    return len(table) > 0 and is_image_file(table.series(column).iloc[0])
