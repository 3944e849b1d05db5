"""The images that a report shows."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np

from errorbar._arrays import Array
from errorbar.data.images.sets import ImageSet
from errorbar.files.prediction_table import PredictionTable
from errorbar.model.model import predictor_of


def short_name(name: str, data: Any) -> str:
    """Drop the folder that the user named, so that a report does not give their paths away."""
    data, path = Path(data if isinstance(data, str | os.PathLike) else "").expanduser(), Path(name)
    base = data if data.is_dir() else data.parent
    return path.relative_to(base).as_posix() if path.is_relative_to(base) else path.name


@final
@dataclass(frozen=True)
class _Column:
    """The pixels or names of some images, read only when looked up."""

    images: ImageSet
    rows: Array
    data: Any
    field: str

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> Any:
        picture = self.images[int(self.rows[row])]
        return picture.pixels if self.field == "images" else short_name(picture.name, self.data)


def whole_images(model: Any, found: PredictionTable, data: Any) -> dict[str, Any]:
    """Return `images` and `names` for the report of a model that has one target an image."""
    predictor = predictor_of(model)
    source = predictor.open(data, None, found._options)
    images: Any = predictor.record.inputs.read(source)
    rows = np.flatnonzero(found.rows)
    return {field: _Column(images, rows, data, field) for field in ("images", "names")}
