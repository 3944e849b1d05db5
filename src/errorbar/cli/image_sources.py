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
from errorbar.data.image_files import is_npz
from errorbar.data.source import Source
from errorbar.data.sources.tables import TableSource
from errorbar.files.labelled_images import short_name
from errorbar.files.saved_columns import filled_column
from errorbar.model import Model, load
from errorbar.model.model import predictor_of
from errorbar.model.predicting import imaging
from errorbar.model.predicting.rows import units_in


@final
@dataclass
class LabelledPixels:
    """A model of pixels, and images with targets, which can be read once.

    Attributes:
        flagged: How many of the images so far are unlike the training images.
    """

    model: Model
    data: Path
    source: Source
    ignore: tuple[float, ...]
    flagged: int = 0

    @property
    def units(self) -> Array | None:
        """The values of the model's group column, if the table has it."""
        return units_in(predictor_of(self.model), self.source)

    def column(self, name: str | None, role: str) -> Array | None:
        if name is None:
            return None
        if not isinstance(self.source, TableSource):
            raise InputError(f"--{role}s names a column, so it needs a table of file names.")
        table, options = self.source.table, self.source.needs.columns
        return filled_column(table, name, role, options, np.ones(len(table), bool))

    def streams(self, *, shown: bool = False) -> list[Iterator[Any]]:
        """Return the predictions and the truths, and if `shown` the images and their names too."""
        width = 4 if shown else 2
        return imaging.unzip((row[:width] for row in self._rows()), width)

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        with progress_bar("Predicting", None) as report:
            predictor = predictor_of(self.model)
            results = imaging.results_of(predictor, self.source, ["prediction"], labelled=True)
            for done, (picture, p, *_) in enumerate(results, 1):
                self.flagged += bool(p.flags[0])
                truth = imaging.truth_of(predictor, picture, self.ignore)
                yield p, truth, picture.pixels, short_name(picture.name, self.data)
                report(done)


def read_pixels(
    source: Path, data: Path, target: list[str] | None, masks: Masks, reading: Reading, device: str
) -> LabelledPixels:
    """Open a model, and a folder with one of masks, an .npz file or a table of file names."""
    model = load(source, device=device)
    opened = predictor_of(model).open(data, None, reading.columns())
    tabular, own = isinstance(opened, TableSource), is_npz(data)
    if tabular and (masks.folder or len(target or ()) != 1):
        raise InputError("Name the column of mask files with --target, and leave out --masks.")
    if not tabular and (target or own == bool(masks.folder)):
        how = "leave out --masks and --target" if own else "name its masks with --masks alone"
        raise InputError(f"This model predicts pixels. For {data}, {how}.")
    opened = predictor_of(model).open(opened, target[0] if target else masks.folder)
    return LabelledPixels(model, data, opened, tuple(masks.ignore or ()))
