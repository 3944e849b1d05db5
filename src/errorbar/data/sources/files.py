"""Examples that are image files. None is decoded here."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing
from errorbar.data.image_files import class_folders, list_images
from errorbar.data.image_files.folders import is_image
from errorbar.data.source import Batches, Source
from errorbar.data.sources.arrays import sliced


@final
class FileSource(Source):
    """Its `x` is the `Path` of a folder, or a list or Series of the names of files."""

    noun = "a list of images, or a folder that holds more than Parquet files"

    @property
    def folder(self) -> Path | None:
        return self.x if isinstance(self.x, Path) else None

    @cached_property
    def paths(self) -> list[Path]:
        if self.folder:
            return list_images(self.folder)
        return [Path(name).expanduser() for name in self.x]

    @cached_property
    def names(self) -> list[str]:
        """As the user gave them, or from their folder on."""
        if (folder := self.folder) is None:
            return list(map(os.fspath, self.x))
        return [path.relative_to(folder).as_posix() for path in self.paths]

    @property
    def index(self) -> Any:
        return self.x.index if isinstance(self.x, pd.Series) else pd.Index(self.names, name="file")

    def classes(self) -> Array | None:
        """Return the folder of each file, if they lie in several."""
        tops = {name.partition("/")[0] for name in self.names} if self.folder else {""}
        if len(tops) == 1 or not any("/" in name for name in self.names):
            return None
        return np.array(class_folders(self.x)[1])

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        own = self.classes() if labelled and self.y is None else None
        found = sliced(self.paths if self.folder else self.x, self.y if own is None else own, size)
        return found._replace(names=self.names, folders=own is not None)


def is_image_name(name: Any) -> bool:
    return isinstance(name, str | os.PathLike) and is_image(os.fspath(name).strip())


def are_files(names: Sequence[Any], *, or_texts: bool) -> bool:
    """Tell whether these name image files, which must then all be there."""
    if not (all(map(is_image_name, names)) if or_texts else is_image_name(next(iter(names)))):
        return False
    missing = [os.fspath(name) for name in names if not Path(name).expanduser().is_file()]
    if or_texts and len(missing) == len(names) and isinstance(next(iter(names)), str):
        return False  # They may be sentences.
    if missing:
        raise InputError(
            f"Cannot find {count(len(missing), 'file')} of {len(names):,}: {listing(missing)}. "
            "Check the paths, or leave them out."
        )
    return True
