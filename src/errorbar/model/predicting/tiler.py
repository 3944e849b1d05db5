"""Predict the pixels of images of any size, a few tiles and one draw at a time."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar.data.image_files.place import Window
from errorbar.data.images.inputs import Exposure, ImageInputs
from errorbar.data.images.maps import PixelTargets
from errorbar.data.images.sets import Picture
from errorbar.data.images.tiles import TileGrid, side_by_side
from errorbar.data.targets import ClassTarget
from errorbar.heads import Categorical as Logits
from errorbar.inference.posterior import Outputs, Posterior, each
from errorbar.model.predicting.summaries import ClassSummary, NumberSummary
from errorbar.model.predicting.totals import with_foreground
from errorbar.nets.torch_state import running
from errorbar.prediction import Prediction, affine, concatenate
from errorbar.training.pixels import at_rows, output_rows

Wanted = Collection[str]
"""Some of "prediction", "totals" and "draws".

"places" adds each image's georeference, and makes areas those of its map. With "windows" too, a
scene that stays on disk gives a result for each window."""

MARGIN = 1 / 8
_PIXELS_AT_ONCE = 2**17


@final
class Result(NamedTuple):
    """What was wanted for one image.

    Attributes:
        totals: Shape `(draw, class or channel)`: each draw's areas or sums. A calibrated model
            puts their distribution in its place.
        draws: Shape `(draw, ...)`: each draw's labels or means.
        window: The part of the image that it is about.
    """

    picture: Picture
    p: Any = None
    totals: Any = None
    draws: Any = None
    window: Window = ()

    @property
    def is_last(self) -> bool:
        return tuple(part.stop for part in self.window) == self.picture.pixels.shape[:-1]

    @property
    def missing(self) -> Array | None:
        return None if self.picture.missing is None else self.picture.missing[self.window]

    @property
    def areas(self) -> Array | None:
        """Those of its pixels, if it has a place."""
        return self.picture.place and self.picture.place.areas(self.window)


@final
class _Part(NamedTuple):
    picture: Picture
    exposure: Exposure
    grid: TileGrid


@final
@dataclass(frozen=True)
class Tiler:
    inputs: ImageInputs
    targets: PixelTargets
    posterior: Posterior
    wanted: Wanted
    device: torch.device

    def __call__(self, pictures: Iterable[Picture]) -> Iterator[Result]:
        pieces: list[tuple[TileGrid, Result]] = []
        for batch in map(self._run, self._batches(pictures)):
            while batch:
                pieces.append(batch.pop(0))
                last = pieces[-1][1]
                if last.is_last or (last.picture.on_disk and "windows" in self.wanted):
                    yield self._finish(pieces)

    def _batches(self, pictures: Iterable[Picture]) -> Iterator[list[_Part]]:
        """Yield several small images, or a part of a large one."""
        tile = self.inputs.shape[1:]
        # On a CPU, torch convolves a batch of one volume many times slower than one of two.
        size, batch = max(_PIXELS_AT_ONCE // math.prod(tile), len(tile) - 1), list[_Part]()
        for picture in pictures:
            self.inputs.check(picture._replace(pixels=picture.overview))
            exposure = self.inputs.exposure(picture.overview)
            grids = TileGrid.of(picture.pixels.shape, tile, margin=MARGIN).split(size)
            if batch and len(grids[0]) + sum(len(part.grid) for part in batch) > size:
                yield batch
                batch = []
            for grid in grids:
                batch.append(_Part(picture, exposure, grid))
                if len(grids) > 1 or sum(len(part.grid) for part in batch) == size:
                    yield batch
                    batch = []
        yield from [batch] if batch else []

    def _run(self, batch: list[_Part]) -> list[tuple[TileGrid, Result]]:
        """Return the result for each part's own pixels, row by row."""
        tiles, own = list[Tensor](), list[Tensor]()
        for picture, exposure, grid in batch:
            values: Any = grid.area(picture.pixels)
            if picture.on_disk:
                self.inputs.check(picture._replace(pixels=values))
            area = torch.from_numpy(self.inputs.standardise(values, exposure))
            own.append(grid.own(self.device) + sum(map(len, tiles)) * math.prod(grid.size))
            tiles.append(grid.tiles(area.to(self.device)))
        x, pixels = torch.cat(tiles), torch.cat(own)
        runs = [slice(*ends) for ends in pairwise(accumulate(map(len, own), initial=0))]
        baseline: Any = 0
        if self.targets.baseline:
            baseline = self.targets.expected(output_rows(x[None])[0, pixels].cpu().numpy())

        rows: Any = self.targets.rows
        summary = (ClassSummary if isinstance(rows, ClassTarget) else NumberSummary)(rows)
        kept: list[Array] = []
        totals: list[list[Array]] = [[] for _ in batch]
        blanks = [Result(part.picture, window=part.grid.outside) for part in batch]
        grounds = [
            (one.missing, one.areas) for one in blanks if {"totals", "draws"} & {*self.wanted}
        ]
        corners = np.concatenate([part.grid.corners for part in batch])
        with running(self.device):
            for part in each(self.posterior, x, corners):
                _require_finite(part, batch)
                if "prediction" in self.wanted:
                    summary.add(part)
                if {"totals", "draws"} & {*self.wanted}:
                    values = self._values(part, pixels, baseline)
                    kept += [values] * ("draws" in self.wanted)
                    for found, run, ground in zip(totals, runs, grounds, strict=True):
                        found.append(self._totals(values[:, run], *ground))
            p: Any = summary.result(pixels) if "prediction" in self.wanted else None
        if p is not None and self.targets.baseline:
            p = affine(p, baseline, 1)
        results = []
        for (_, _, grid), one, run, found in zip(batch, blanks, runs, totals, strict=True):
            piece = None if p is None else p._map(itemgetter(run))
            draws = np.concatenate([values[:, run] for values in kept]) if kept else None
            results.append(
                (
                    grid,
                    one._replace(
                        p=piece, totals=np.concatenate(found) if found else 0, draws=draws
                    ),
                )
            )
        return results

    def _values(self, part: Outputs, pixels: Tensor, baseline: Any) -> Array:
        """Return each draw's class numbers or means, `(draw, pixel, channel)`."""
        rows, part = self.targets.rows, part.changed(partial(at_rows, rows=pixels))
        if isinstance(part.members.head, Logits):  # No correction changes the likeliest class.
            codes = part.values.max(2).indices.cpu().numpy()
        elif isinstance(rows, ClassTarget):
            codes = part.draws().centres.argmax(-1)
        else:
            shift, unit = np.array([(scale.shift, scale.scale) for scale in rows.scales]).T
            return shift + unit * part.draws().centres + baseline
        return codes.astype(np.min_scalar_type(rows.size))[..., None]

    def _totals(self, values: Array, missing: Array | None, areas: Array | None) -> Array:
        """Leave out the pixels that have no data."""
        known = np.s_[:] if missing is None else ~missing.ravel()
        if self.targets.task == "pixel_regression":
            return values[:, known].sum(1)
        weights = None if areas is None else areas.ravel()[known]
        totals = [np.bincount(one[known, 0], weights, self.targets.size) for one in values]
        return with_foreground(self.targets, np.stack(totals))

    def _finish(self, pieces: list[tuple[TileGrid, Result]]) -> Result:
        """Join the pieces of one image, and let go of them."""
        totals: Any = sum(piece.totals for _, piece in pieces)
        picture, ps, draws = pieces[0][1].picture, [], []
        ends = zip(pieces[0][1].window, pieces[-1][1].window, strict=True)
        window = tuple(slice(first.start, last.stop) for first, last in ends)
        for _, row in groupby(pieces, lambda piece: piece[0].outside[0].stop):
            grids, parts = zip(*row, strict=True)
            order = side_by_side(grids) if len(grids) > 1 else None
            if "draws" in self.wanted:
                joined = np.concatenate([part.draws for part in parts], axis=1)
                draws.append(joined if order is None else joined[:, order])
            if "prediction" in self.wanted:
                strip = concatenate(part.p for part in parts)
                ps.append(strip if order is None else strip._take(order))
        pieces.clear()
        result, size = (
            Result(picture, None, totals, None, window),
            [w.stop - w.start for w in window],
        )
        if draws:
            maps = self.targets.arranged(np.concatenate(draws, 1).reshape(len(totals), *size, -1))
            if isinstance(rows := self.targets.rows, ClassTarget):
                maps = np.array(rows.classes, np.min_scalar_type(max(rows.classes)))[maps]
            result = result._replace(draws=maps)
        if not ps:
            return result
        p: Prediction = concatenate(ps)
        ps.clear()
        shape = (1, *size, self.targets.channels)

        def arranged(array: Array) -> Array:
            return self.targets.arranged(array.reshape(*shape, *array.shape[len(p.shape) :]))

        return result._replace(p=p._map(arranged))


def _require_finite(part: Outputs, batch: list[_Part]) -> None:
    # A logit of minus infinity masks a class, if another is left.
    values = part.values.amax(2, True) if isinstance(part.members.head, Logits) else part.values
    sound = values.sum((0, *range(2, values.ndim))).isfinite()
    if not sound.all():
        names = [part.picture.name for part in batch for _ in range(len(part.grid))]
        name = names[int(sound.int().argmin())]
        raise InputError(
            f"The network gave NaN or infinity for {name}. "
            "Check that it is in the same units as the training images."
        )
