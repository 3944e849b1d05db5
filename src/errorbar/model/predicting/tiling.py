"""Predict the pixels of images of any size, a few tiles and one draw at a time."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, final

import numpy as np
import torch

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.data.images.inputs import ImageInputs
from errorbar.data.images.maps import PixelTargets
from errorbar.data.images.sets import Picture
from errorbar.data.images.tiles import Tile, tiles_of
from errorbar.data.targets import ClassTarget
from errorbar.heads import Categorical as Logits
from errorbar.inference.streams import Outputs, Posterior, each
from errorbar.model.predicting.summaries import ClassSummary, NumberSummary
from errorbar.nets.running import running
from errorbar.prediction import Prediction, affine, concatenate

Wanted = Collection[str]
"""Some of "prediction", "totals" and "draws"."""

MARGIN = 1 / 8
_PIXELS_AT_ONCE = 2**17


@final
class Result(NamedTuple):
    """What was wanted for one image.

    Attributes:
        totals: Shape `(draw, class or channel)`: each draw's areas or sums. A calibrated model
            puts their law in its place.
        draws: Shape `(draw, ...)`: each draw's labels or means.
    """

    picture: Picture
    p: Any = None
    totals: Any = None
    draws: Any = None


@final
@dataclass(eq=False)
class _Job:
    """An image, and the pieces of its result so far. `places` says where their pixels belong."""

    picture: Picture
    left: int
    places: list[Array] = field(default_factory=list)
    pieces: list[Any] = field(default_factory=list)
    draws: list[Array] = field(default_factory=list)
    totals: Any = 0


@final
@dataclass(frozen=True)
class Tiler:
    inputs: ImageInputs
    targets: PixelTargets
    posterior: Posterior
    wanted: Wanted
    device: torch.device

    def __call__(self, pictures: Iterable[Picture]) -> Iterator[Result]:
        size = max(_PIXELS_AT_ONCE // (self.inputs.shape[1] * self.inputs.shape[2]), 1)
        jobs: deque[_Job] = deque()
        batch: list[tuple[_Job, Tile, Array]] = []
        for picture in pictures:
            self.inputs.check(picture)
            exposure = self.inputs.exposure(picture.pixels)
            tiles = tiles_of(picture.pixels.shape, self.inputs.shape[1:], margin=MARGIN)
            jobs.append(job := _Job(picture, len(tiles)))
            for tile in tiles:
                batch.append(
                    (job, tile, self.inputs.standardise(tile.cut(picture.pixels), exposure))
                )
                if len(batch) == size or (job.left == len(batch) and len(tiles) > size):
                    self._run(batch)
                    batch = []
                while jobs and not jobs[0].left:
                    yield self._finish(jobs.popleft())
        if batch:
            self._run(batch)
        while jobs:
            yield self._finish(jobs.popleft())

    def _run(self, batch: list[tuple[_Job, Tile, Array]]) -> None:
        x = np.stack([pixels for *_, pixels in batch])
        numbers = np.arange(x[:, 0].size).reshape(x[:, 0].shape)
        own: dict[_Job, Array] = {}
        counted: dict[_Job, Array] = {}  # Totals leave out the pixels that have no data.
        for job, group in groupby(enumerate(batch), lambda item: item[1][0]):
            tiles = [(index, tile) for index, (_, tile, _) in group]
            own[job] = np.concatenate([numbers[i][tile.inside].ravel() for i, tile in tiles])
            job.places += [_places(tile, job.picture.pixels.shape[1]) for _, tile in tiles]
            missing, places = job.picture.missing, np.concatenate(job.places[-len(tiles) :])
            counted[job] = own[job] if missing is None else own[job][~missing.ravel()[places]]
            job.left -= len(tiles)
        baseline = self.targets.expected(np.moveaxis(x, 1, -1).reshape(-1, x.shape[1]))

        rows: Any = self.targets.rows
        summary = (ClassSummary if isinstance(rows, ClassTarget) else NumberSummary)(rows)
        kept: list[Array] = []
        totals: dict[_Job, list[Array]] = {job: [] for job in own}
        corners = np.array([(tile.rows.start, tile.columns.start) for _, tile, _ in batch])
        with running(self.device):
            for part in each(self.posterior, torch.from_numpy(x), corners):
                _require_finite(part, batch)
                if "prediction" in self.wanted:
                    summary.add(part)
                if {"totals", "draws"} & {*self.wanted}:
                    values = self._values(part, baseline)
                    kept += [values] * ("draws" in self.wanted)
                    for job, pixels in counted.items():
                        totals[job].append(self._totals(values[:, pixels]))
            p: Any = summary.result() if "prediction" in self.wanted else None
        if p is not None and self.targets.baseline:
            p = affine(p, baseline, 1)
        for job, pixels in own.items():
            job.pieces += [] if p is None else [p._take(pixels)]
            job.draws += [np.concatenate([values[:, pixels] for values in kept])] if kept else []
            job.totals = job.totals + (np.concatenate(totals[job]) if totals[job] else 0)

    def _values(self, part: Outputs, baseline: Array) -> Array:
        """Return each draw's class numbers or means, `(draw, pixel, channel)`."""
        rows = self.targets.rows
        if isinstance(part.members.head, Logits):  # No correction changes the likeliest class.
            codes = part.values.max(2).indices.flatten(1).cpu().numpy()
        elif isinstance(rows, ClassTarget):
            codes = part.draws().centres.argmax(-1)
        else:
            shift, unit = np.array([(scale.shift, scale.scale) for scale in rows.scales]).T
            return shift + unit * part.draws().centres + baseline
        return codes.astype(np.min_scalar_type(rows.size))[..., None]

    def _totals(self, values: Array) -> Array:
        if self.targets.task == "pixel_regression":
            return values.sum(1)
        return np.stack([np.bincount(one[:, 0], minlength=self.targets.size) for one in values])

    def _finish(self, job: _Job) -> Result:
        size, places = job.picture.pixels.shape[:2], np.concatenate(job.places)
        order = np.empty_like(places)
        order[places] = np.arange(len(places))
        draws = None
        if job.draws:
            draws = np.concatenate(job.draws, axis=1)[:, order]
            draws = self.targets.arranged(draws.reshape(len(draws), *size, -1))
            if isinstance(rows := self.targets.rows, ClassTarget):
                draws = np.array(rows.classes, np.min_scalar_type(max(rows.classes)))[draws]
        if not job.pieces:
            return Result(job.picture, None, job.totals, draws)
        p: Prediction = concatenate(job.pieces)
        job.pieces.clear()
        shape = (1, *size, self.targets.channels)

        def arranged(array: Array) -> Array:
            return self.targets.arranged(array.reshape(*shape, *array.shape[len(p.shape) :]))

        return Result(job.picture, p._take(order)._map(arranged), job.totals, draws)


def _places(tile: Tile, width: int) -> Array:
    rows, columns = (np.arange(span.start, span.stop) for span in tile.outside)
    return (rows[:, None] * width + columns).ravel()


def _require_finite(part: Outputs, batch: list[tuple[_Job, Tile, Array]]) -> None:
    # A logit of minus infinity masks a class, if another is left.
    values = part.values.amax(2, True) if isinstance(part.members.head, Logits) else part.values
    sound = values.sum((0, 2, 3, 4)).isfinite()
    if not sound.all():
        name = batch[int(sound.int().argmin())][0].picture.name
        raise InputError(
            f"The network gave NaN or infinity for {name}. "
            "Check that it is in the same units as the training images."
        )
