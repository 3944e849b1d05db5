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
from errorbar.data.images.inputs import Exposure, ImageInputs
from errorbar.data.images.maps import PixelTargets
from errorbar.data.images.sets import Picture
from errorbar.data.images.tiles import TileGrid, side_by_side
from errorbar.data.targets import ClassTarget
from errorbar.heads import Categorical as Logits
from errorbar.inference.posterior import Outputs, Posterior, each
from errorbar.model.predicting.summaries import ClassSummary, NumberSummary
from errorbar.nets.torch_state import running
from errorbar.prediction import Prediction, affine, concatenate
from errorbar.training.pixels import at_rows, output_rows

Wanted = Collection[str]
"""Some of "prediction", "totals" and "draws"."""

MARGIN = 1 / 8
_PIXELS_AT_ONCE = 2**17


@final
class Result(NamedTuple):
    """What was wanted for one image.

    Attributes:
        totals: Shape `(draw, class or channel)`: each draw's areas or sums. A calibrated model
            puts their distribution in its place.
        draws: Shape `(draw, ...)`: each draw's labels or means.
    """

    picture: Picture
    p: Any = None
    totals: Any = None
    draws: Any = None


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
                if pieces[-1][0].end == pieces[-1][1].picture.pixels.shape[:2]:
                    yield self._finish(pieces)

    def _batches(self, pictures: Iterable[Picture]) -> Iterator[list[_Part]]:
        """Yield several small images, or a part of a large one."""
        tile = self.inputs.shape[1:]
        size, batch = max(_PIXELS_AT_ONCE // math.prod(tile), 1), list[_Part]()
        for picture in pictures:
            self.inputs.check(picture)
            exposure = self.inputs.exposure(picture.pixels)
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
            area = torch.from_numpy(self.inputs.standardise(grid.area(picture.pixels), exposure))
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
        corners = np.concatenate([part.grid.corners for part in batch])
        with running(self.device):
            for part in each(self.posterior, x, corners):
                _require_finite(part, batch)
                if "prediction" in self.wanted:
                    summary.add(part)
                if {"totals", "draws"} & {*self.wanted}:
                    values = self._values(part, pixels, baseline)
                    kept += [values] * ("draws" in self.wanted)
                    for found, run, one in zip(totals, runs, batch, strict=True):
                        found.append(self._totals(values[:, run], one))
            p: Any = summary.result(pixels) if "prediction" in self.wanted else None
        if p is not None and self.targets.baseline:
            p = affine(p, baseline, 1)
        results = []
        for (picture, _, grid), run, found in zip(batch, runs, totals, strict=True):
            piece = None if p is None else p._map(itemgetter(run))
            draws = np.concatenate([values[:, run] for values in kept]) if kept else None
            results.append(
                (grid, Result(picture, piece, np.concatenate(found) if found else 0, draws))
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

    def _totals(self, values: Array, part: _Part) -> Array:
        """Leave out the pixels that have no data."""
        if part.picture.missing is not None:
            values = values[:, ~part.picture.missing[part.grid.outside].ravel()]
        if self.targets.task == "pixel_regression":
            return values.sum(1)
        return np.stack([np.bincount(one[:, 0], minlength=self.targets.size) for one in values])

    def _finish(self, pieces: list[tuple[TileGrid, Result]]) -> Result:
        """Join the pieces of one image, and let go of them."""
        totals: Any = sum(piece.totals for _, piece in pieces)
        picture, ps, draws = pieces[0][1].picture, [], []
        for _, row in groupby(pieces, lambda piece: piece[0].end[0]):
            grids, parts = zip(*row, strict=True)
            order = side_by_side(grids) if len(grids) > 1 else None
            if "draws" in self.wanted:
                joined = np.concatenate([part.draws for part in parts], axis=1)
                draws.append(joined if order is None else joined[:, order])
            if "prediction" in self.wanted:
                strip = concatenate(part.p for part in parts)
                ps.append(strip if order is None else strip._take(order))
        pieces.clear()
        result, size = Result(picture, None, totals), picture.pixels.shape[:2]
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
    sound = values.sum((0, 2, 3, 4)).isfinite()
    if not sound.all():
        names = [part.picture.name for part in batch for _ in range(len(part.grid))]
        name = names[int(sound.int().argmin())]
        raise InputError(
            f"The network gave NaN or infinity for {name}. "
            "Check that it is in the same units as the training images."
        )
