"""The labelled images that `evaluate` and `calibrate` read for a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar._progress import progress_bar
from errorbar.cli.common import Masks, Reading
from errorbar.data.images import opening
from errorbar.data.images.sets import Picture
from errorbar.data.tables import Columns, Table, read_table
from errorbar.files.labelled_images import short_name
from errorbar.files.saved_columns import filled_column
from errorbar.model import Model, load
from errorbar.model.predicting import imaging
from errorbar.model.predicting.rows import reading_options, units_in


@final
@dataclass
class LabelledPixels:
    """A model of pixels, and images with targets, which can be read once.

    Attributes:
        table: The table that names the files, if one does.
        flagged: How many of the images so far are unlike the training images.
    """

    model: Model
    data: Path
    table: Table | None
    options: Columns
    pictures: Iterator[Picture]
    ignore: tuple[float, ...]
    flagged: int = 0

    @property
    def units(self) -> Array | None:
        """The values of the model's group column, if the table has it."""
        return units_in(self.model, self.table, None)

    def column(self, name: str | None, role: str) -> Array | None:
        if name is None:
            return None
        if self.table is None:
            raise InputError(f"--{role}s names a column, so it needs a table of file names.")
        return filled_column(self.table, name, role, self.options, np.ones(len(self.table), bool))

    def streams(self, *, shown: bool = False) -> list[Iterator[Any]]:
        """Return the predictions and the truths, and if `shown` the images and their names too."""
        width = 4 if shown else 2
        return imaging.unzip((row[:width] for row in self._rows()), width)

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        with progress_bar("Predicting", None) as report:
            results = imaging.pixels(self.model, self.pictures, units=self.units)
            for done, (picture, p, *_) in enumerate(results, 1):
                self.flagged += bool(p.flags[0])
                truth = imaging.truth_of(self.model, picture, self.ignore)
                yield p, truth, picture.pixels, short_name(picture.name, self.data)
                report(done)


def read_pixels(
    source: Path, data: Path, target: list[str] | None, masks: Masks, reading: Reading, device: str
) -> LabelledPixels:
    """Open a model, and a folder with one of masks, an .npz file or a table of file names."""
    opening.require_present(data)
    tabular, own = not imaging.names_images(data), opening.is_archive(data)
    if tabular and (masks.folder or len(target or ()) != 1):
        raise InputError("Name the column of mask files with --target, and leave out --masks.")
    if not tabular and (target or own == bool(masks.folder)):
        how = "leave out --masks and --target" if own else "name its masks with --masks alone"
        raise InputError(f"This model predicts pixels. For {data}, {how}.")
    model = load(source, device=device)
    options = reading_options(model, reading.columns())
    table = read_table(data, options) if tabular else None
    x, y = (data, masks.folder) if table is None else (table, (target or [])[0])
    pictures = imaging.pictures_of(model, x, y, options, labelled=True)
    return LabelledPixels(model, data, table, options, pictures, tuple(masks.ignore or ()))
