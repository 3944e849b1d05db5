"""A model of pixels on images with true masks or maps. Importing this loads torch."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, as_list
from errorbar._errors import InputError, argument
from errorbar._progress import progress_bar
from errorbar.data.images.settings import Images
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns
from errorbar.files.model_data import short_name
from errorbar.files.saved_columns import filled_column
from errorbar.model.predicting.image_results import results_of, truth_of, unzip
from errorbar.model.predicting.rows import units_in
from errorbar.model.predictor import Predictor


@final
class LabelledPixels:
    """Images with targets, which are predicted as they are read.

    Attributes:
        flagged: How many of the images so far are unlike the training images.
        units: The values of the model's group column, if the table has it.
    """

    def __init__(
        self, predictor: Predictor, data: Any, target: Any, masks: Any, columns: Columns | None
    ) -> None:
        """Open a folder with one of masks, an .npz file or a table of file names."""
        source, target = predictor.open(data, None, columns), as_list(target)
        by_folder, by_column = argument("masks"), argument("target")
        if isinstance(source, TableSource):
            if masks is not None or len(target) != 1:
                raise InputError(
                    f"Name the column of mask files with {by_column}, and leave out {by_folder}."
                )
        elif isinstance(source, FileSource) and (target or masks is None):
            raise InputError(
                f"This model predicts pixels. For {data}, name its masks with {by_folder} alone."
            )
        elif not isinstance(source, FileSource) and (target or masks is not None):
            raise InputError(f"{data} brings its masks. Leave out {by_folder} and {by_column}.")
        y = target[0] if target else source.y if masks is None else masks
        self.predictor, self.data, self.source = predictor, data, replace(source, y=y)
        self.flagged, self.units = 0, units_in(predictor, self.source)

    def column(self, name: str | None, role: str) -> Array | None:
        if name is None:
            return None
        if not isinstance(source := self.source, TableSource):
            raise InputError(
                f"{argument(role + 's')} names a column, so it needs a table of file names."
            )
        every = np.ones(len(source.table), dtype=bool)
        return filled_column(source.table, name, role, source.needs.columns, every)

    def streams(self, ignore: Any, *, shown: bool = False) -> list[Iterator[Any]]:
        """Return the predictions and the truths, and if `shown` the images and their names too."""
        width = 4 if shown else 2
        marks = Images(ignore=ignore).ignore or ()
        return unzip((row[:width] for row in self._rows(marks, shown)), width)

    def _rows(self, ignore: tuple[float, ...], shown: bool) -> Iterator[tuple[Any, ...]]:
        results = results_of(self.predictor, self.source, ["prediction"], labelled=True)
        with progress_bar("Predicting", None) as report:
            for done, (picture, p, *_) in enumerate(results, 1):
                self.flagged += bool(p.flags[0])
                truth = truth_of(self.predictor, picture, ignore)
                image = picture.pixels
                if shown and image.ndim > 3:
                    image = self._slice(image, p)
                yield p, truth, image, short_name(picture.name, self.data)
                report(done)

    def _slice(self, volume: Array, p: Any) -> Array:
        """Return its first band, where the report will show it."""
        from errorbar.plots.pixels import plane_of

        targets: Any = self.predictor.record.targets
        return np.broadcast_to(targets.arranged(volume[None, ..., :1]), p.shape)[0][plane_of(p)]
