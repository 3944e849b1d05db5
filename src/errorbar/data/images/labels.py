"""A table that names image files, and holds their targets or names the files of those."""

from dataclasses import replace
from typing import Any

import numpy as np

from errorbar._errors import InputError
from errorbar.data.examples import Examples, table_targets
from errorbar.data.images import opening
from errorbar.data.images.sets import of_files
from errorbar.data.sources.files import is_image_name
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import find_column


def open_table(
    source: TableSource,
    column: str | None,
    *,
    masks: bool,
    dimensions: int | None,
    task: str | None,
    group: Any,
    time: Any,
) -> Examples:
    """Return examples whose `x` is an `ImageSet`. If the targets are files, `y` is None."""
    if source.y is None:
        raise InputError("fit needs targets: pass y, as an array or the name of a column of x.")
    if opening.has_loose_masks(source):
        opening.refuse_loose_masks()
    table, maps, targets = source.table, None, source
    if isinstance(source.y, str):
        target = find_column(table, source.y, role="target")
        if len(table) and is_image_name(table.series(target).iloc[0]):
            maps, targets = (
                opening.files_of(source, target),
                replace(source, y=np.zeros(len(table))),
            )
    labelled, found = table_targets(targets, task, group, time)
    named = column and find_column(table, column, role="image")
    column = opening.file_column(source, named, but=[target] if maps else [])
    paths = opening.files_of(source, column, labelled)
    volumes = dimensions == 3
    if paths and not dimensions:
        volumes = opening.are_volumes(paths[0], maps[0] if maps else None, masks=masks)
    images: Any = of_files(paths, maps, masks=masks, volumes=volumes)
    unknown: Any = None
    return replace(found, x=images, y=found.y if maps is None else unknown, column=column)
