"""Surveyed images as the rows that a network trains on: whole ones, or tiles."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar._threads import WORTH_A_THREAD
from errorbar.data.folds import Rows
from errorbar.data.images.maps import UNKNOWN, MapReading, PixelTargets
from errorbar.data.images.sets import Picture
from errorbar.data.images.settings import Flip, setting
from errorbar.data.images.survey import Survey
from errorbar.data.images.tiles import Tile, TileGrid
from errorbar.data.lazy import Lazy

Batches = Iterator[tuple[Tensor, Tensor]]
_SAMPLED_PIXELS = 2**17


@final
@dataclass(frozen=True)
class ImageRows:
    """Every known pixel is in the target of exactly one tile, so their likelihoods add up.

    Attributes:
        targets: Encodes the targets of whole images, or of pixels.
    """

    survey: Survey
    targets: Any

    @cached_property
    def tiles(self) -> list[tuple[int, Tile | None, int]]:
        """Each row's image, its tile, and how many of its targets are known."""
        if not isinstance(self.targets, PixelTargets):
            return [(index, None, 1) for index in range(len(self.survey))]
        found: list[tuple[int, Tile | None, int]] = []
        for index, size in enumerate(self.survey.sizes):
            known = known_pixels(self.survey.store[index], self.targets)[1]
            for tile in TileGrid.of(size, self.survey.inputs.shape[1:], margin=0):
                if number := int(known[tile.outside].sum()):
                    found.append((index, tile, number))
        return found

    @property
    def image_of_row(self) -> Rows:
        return np.array([index for index, _, _ in self.tiles])

    @property
    def x(self) -> Lazy:
        return self._lazy(lambda row, picture: self._input(row, picture))

    @property
    def y(self) -> Lazy:
        return self._lazy(lambda row, picture: self._pair(row, picture)[1])

    def fresh(self, batches: Iterable[Tensor]) -> Batches:
        """Read each `(member, example)` batch of rows anew, with new augmentations."""
        batches, wanted = tee(batches)
        rows = (row for batch in wanted for row in batch.flatten().tolist())
        pictures = self.survey.store.images.read(self.tiles[row][0] for row in rows)
        for batch in batches:
            pairs = map(self._pair, batch.flatten().tolist(), islice(pictures, batch.numel()))
            x, y = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
            yield x.unflatten(0, batch.shape), y.unflatten(0, batch.shape)

    def _lazy(self, make: Callable[[int, Picture], Array]) -> Lazy:
        store = self.survey.store

        def one(row: int) -> Array:
            return make(row, store[self.tiles[row][0]])

        large = np.prod(self.survey.inputs.shape) >= WORTH_A_THREAD
        threads = store.images.threads if len(store.kept) < len(store.images) else bool(large)
        return Lazy(one, np.arange(len(self.tiles)), threads)

    def _input(self, row: int, picture: Picture) -> Array:
        (index, tile, _), inputs = self.tiles[row], self.survey.inputs
        if tile is None:
            return inputs.whole(picture.pixels)
        changed = self.survey.changing
        exposure = inputs.exposure(picture.pixels) if changed else self.survey.exposures[index]
        return inputs.standardise(tile.cut(picture.pixels), exposure)

    def _pair(self, row: int, picture: Picture) -> tuple[Array, Array]:
        index, tile, _ = self.tiles[row]
        if tile is not None and picture.size != self.survey.sizes[index]:
            raise InputError(f"{picture.name} changes its size. Let the data set crop it to one.")
        x = self._input(row, picture)
        if tile is None:
            return x, self.targets.encode(picture.label[None])[0]
        assert picture.map is not None
        encoded = self.targets.encode(tile.cut(picture.map), x, picture.name)
        y = np.full_like(encoded, np.nan if encoded.dtype.kind == "f" else UNKNOWN)
        y[tile.inside] = encoded[tile.inside]
        return x, y


def known_pixels(picture: Picture, reading: MapReading) -> tuple[Array, Array]:
    """Return an image's targets, and where all their channels are known."""
    assert picture.map is not None
    truth = reading.truth(picture.map, picture.name)
    return truth.data, np.asarray(~np.ma.getmaskarray(truth).any(-1))


def pixel_sample(survey: Survey, reading: MapReading) -> tuple[Array, Array]:
    """Return the inputs and targets of some known pixels, each `(pixel, channel)`."""
    rng, xs, ys = np.random.default_rng(0), list[Array](), list[Array]()
    chosen = rng.permutation(len(survey))
    for index in chosen.tolist():
        picture = survey.store[index]
        truth, known = known_pixels(picture, reading)
        places = np.flatnonzero(known)
        if len(places):
            places = rng.choice(places, min(len(places), _SAMPLED_PIXELS // min(len(chosen), 256)))
            at = np.unravel_index(places, known.shape)
            x = survey.inputs.standardise(picture.pixels[at][None], survey.exposures[index])
            xs, ys = [*xs, x[:, 0].T], [*ys, truth[at]]
        if len(xs) == 256:
            break
    if not xs:
        raise InputError(f"No pixel has a known target. Check {setting('ignore', reading.ignore)}.")
    return np.concatenate(xs).astype(np.float64), np.concatenate(ys)


def flipping(
    read: Callable[[Iterable[Tensor]], Batches], flips: Sequence[Flip], *, rays: bool
) -> Callable[[Iterable[Tensor]], Batches]:
    """Mirror and turn examples at random. The rows alone decide, so a resumed run is the same.

    Args:
        rays: The targets are `star_maps`, whose rays must change places too.
    """

    def flipped(batches: Iterable[Tensor]) -> Batches:
        batches, wanted = tee(batches)
        for rows, (x, y) in zip(batches, read(wanted), strict=True):
            rng = np.random.default_rng(zlib.crc32(rows.numpy().tobytes()))
            for flip in flips:
                turns = rng.integers(4 if flip == "rotate" else 2, size=rows.shape)
                for times in range(1, 4 if flip == "rotate" else 2):
                    chosen = torch.from_numpy(np.flatnonzero(turns == times))
                    _change(x.flatten(0, 1), chosen, flip, times, (-2, -1))
                    if y.ndim > 3:
                        _change(
                            y.flatten(0, 1),
                            chosen,
                            flip,
                            times,
                            (x.ndim - 4, x.ndim - 3),
                            rays=rays,
                        )
            yield x, y

    return flipped


def _change(
    batch: Tensor,
    rows: Tensor,
    flip: Flip,
    times: int,
    axes: tuple[int, int],
    *,
    rays: bool = False,
) -> None:
    some = batch[rows]
    if rays:
        k = torch.arange(n := some.shape[-1] - 1)
        source = {"flip": n // 2 - k, "vertical_flip": -k, "rotate": k + times * n // 4}[flip]
        some[..., 1:] = some[..., 1 + source % n]
    batch[rows] = some.rot90(times, axes) if flip == "rotate" else some.flip(axes[flip == "flip"])
