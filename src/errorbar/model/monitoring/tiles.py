"""Show a monitor an image of any size as some of its tiles, whose features are averaged."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from math import prod
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, row_blocks
from errorbar.data.images.inputs import ImageInputs
from errorbar.data.images.sets import Picture, fingerprint
from errorbar.data.images.tiles import TileGrid
from errorbar.ood.extractors.base import Inputs, Take
from errorbar.ood.extractors.pytorch import TorchExtractor
from errorbar.ood.reading.anatomy import Layer, Site

_MOST_TILES = 64
_NUMBERS_AT_ONCE = 2**18


def tiles_of(inputs: ImageInputs, picture: Picture) -> Array:
    """Return `(tile, band, ...)` as the network gets them, and of a large image a random choice."""
    inputs.check(picture._replace(pixels=picture.overview))
    tiles = [*TileGrid.of(picture.pixels.shape, inputs.shape[1:], margin=0)]
    # NumPy promises never to change this generator.
    tiles = [tiles[i] for i in np.random.RandomState(0).permutation(len(tiles))]
    gaps, exposure = picture.missing, inputs.exposure(picture.overview)
    known = (tile for tile in tiles if gaps is None or not gaps[tile.outside].all())
    chosen = [*islice(known, _MOST_TILES)] or tiles[:1]
    return np.stack([inputs.standardise(tile.cut(picture.pixels), exposure) for tile in chosen])


def tile_batches(inputs: ImageInputs, pictures: Iterable[Picture]) -> Iterator[tuple[Array, Array]]:
    """Yield the tiles and the fingerprints of a few neighbours that have equally many."""
    each = (
        (tiles_of(inputs, one), [fingerprint(one.pixels)]) for one in map(inputs.aligned, pictures)
    )
    for shape, run in groupby(each, lambda pair: pair[0].shape):
        while some := [*islice(run, _NUMBERS_AT_ONCE // prod(shape) + 1)]:
            tiles, keys = zip(*some, strict=True)
            yield np.stack(tiles), np.array(keys, np.int64)


@final
class TileExtractor(TorchExtractor):
    """Its input is `(image, tile, band, ...)`. Its layers are those of one tile."""

    def trace(self, inputs: Inputs) -> list[Layer]:
        return super().trace({"0": inputs["0"][:, 0]})

    def run(self, inputs: Inputs, takes: Mapping[Site, Take]) -> dict[Site, Any]:
        x, run = inputs["0"], super().run
        tiles = x.reshape(-1, *x.shape[2:])
        blocks = row_blocks(len(tiles), tiles[0].size, cells=_NUMBERS_AT_ONCE)

        def mean(parts: list[Any]) -> Any:
            if isinstance(parts[0], dict):
                return {key: mean([part[key] for part in parts]) for key in parts[0]}
            return np.concatenate(parts).reshape(*x.shape[:2], *parts[0].shape[1:]).mean(1)

        return mean([run({"0": tiles[rows]}, takes) for rows in blocks])
