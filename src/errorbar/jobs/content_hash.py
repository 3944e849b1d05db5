"""Hash what a job reads by its content, so that a later run recognises it."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import pandas as pd
from pydantic import BaseModel

from errorbar._arrays import to_numpy
from errorbar._errors import InputError
from errorbar.data.source import Source
from errorbar.data.sources.tables import TableSource
from errorbar.jobs.shipped_files import batches_of, files_of


@final
@dataclass
class Hasher:
    """It reads each path once, however many jobs use it."""

    _paths: dict[Path, str] = field(default_factory=dict)

    def __call__(self, value: Any) -> str:
        digest = hashlib.sha256()
        for piece in self._pieces(value):
            data = piece.encode(errors="replace") if isinstance(piece, str) else piece
            digest.update(b"%d " % len(data))
            digest.update(data)
        return digest.hexdigest()[:32]

    def _pieces(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, Path):
            yield self._of_path(value)
        elif value is None or isinstance(value, str | bytes | int | float):
            yield repr(value)
        elif isinstance(value, BaseModel):
            yield value.model_dump_json()
        elif isinstance(value, TableSource):
            yield self([value.table.cells, value.y, value.needs.columns])
        elif isinstance(value, Source):
            yield from (self(value.label_names), *map(self, batches_of(value)))
        elif isinstance(value, Mapping | pd.DataFrame):
            yield self([[str(key), one] for key, one in value.items()])
        elif isinstance(value, list | tuple):
            yield from ("[", *(self(one) for one in value), "]")
        elif hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            array = to_numpy(value, "the data")
            yield f"{array.dtype.kind}{array.shape}"
            yield repr(array.tolist()) if array.dtype.kind in "OUST" else array.tobytes()
        else:
            raise InputError(
                f"A later run could not recognise a {type(value).__name__} among the data. Give "
                "numbers, texts, images or paths, in arrays, tables, data sets or loaders."
            )

    def _of_path(self, path: Path) -> str:
        if path not in self._paths:
            # The name of a file does not matter, but its kind does, and those inside a folder.
            found = [] if path.is_dir() else [path.suffix.lower()]
            for name, file in files_of(path):
                with file.open("rb") as opened:
                    content = hashlib.file_digest(opened, "sha256").hexdigest()
                found += [name.partition("/")[2], content]
            self._paths[path] = self(found)
        return self._paths[path]
