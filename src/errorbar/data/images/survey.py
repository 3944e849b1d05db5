"""One pass over all images before training, which names any that cannot be used."""

import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, Self, final

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar._progress import progress_bar
from errorbar.data.images.inputs import Exposure, ImageInputs
from errorbar.data.images.sets import ImageSet, Picture, fingerprint

MOST_KEPT = 2**30  # Bytes.
_FEWEST_TILES_TO_SPILL = 4


@final
@dataclass
class Store:
    """Keeps images as they were first read, while memory allows.

    The rest are read again when needed. Those that would be decoded again for each of many tiles,
    or would come back changed, go to a temporary file instead.
    """

    images: ImageSet
    kept: dict[int, Picture] = field(default_factory=dict)
    used: int = 0
    spilled: dict[int, tuple[Picture, list[Any]]] = field(default_factory=dict)

    def offer(self, index: int, picture: Picture, *, must: bool) -> None:
        arrays = [picture.pixels] if picture.map is None else [picture.pixels, picture.map]
        if self.used + (size := sum(array.nbytes for array in arrays)) <= MOST_KEPT:
            self.kept[index], self.used = picture, self.used + size
        elif must:
            places = []
            for array in arrays:
                places.append((array.dtype, self._file.tell(), array.shape))
                self._file.write(array.tobytes())
            self._file.flush()
            self.spilled[index] = picture._replace(pixels=np.empty(0), map=None), places

    def __getitem__(self, index: int) -> Picture:
        if index not in self.spilled:
            return self.kept.get(index) or self.images[index]
        picture, places = self.spilled[index]
        pixels, target = (
            np.ndarray(shape, dtype, self._mapped, offset) for dtype, offset, shape in places
        )
        return picture._replace(pixels=pixels, map=target)

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    @cached_property
    def _mapped(self) -> Array:
        with self._file:
            return np.memmap(self._file, mode="r")


@final
@dataclass(frozen=True)
class Survey:
    """Images that are known to be readable, and what was learnt of each.

    Attributes:
        changing: The set gives other values each time, as it augments them.
        values: For masks, every label that occurs, and `richest` the image whose mask has most.
    """

    store: Store
    inputs: ImageInputs
    changing: bool
    sizes: list[tuple[int, ...]]
    exposures: list[Exposure]
    hashes: Array
    labels: list[Any]
    values: Array
    richest: int

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def of(cls, images: ImageSet, inputs: ImageInputs, *, masks: bool, show: bool) -> Self:
        store, changing, tiled = Store(images), images.changes, inputs.fitting == "tiles"
        sizes, exposures, hashes, labels, looks = [], [], [], [], []
        values, most, richest = np.empty(0), 0, 0
        with progress_bar("Reading", len(images), show=show) as report:
            for index, picture in enumerate(images):
                inputs.check(picture)
                if tiled and picture.map is None:
                    raise InputError(f"{picture.name} has no target for its pixels. Give it one.")
                sizes.append(size := picture.size)
                exposures.append(inputs.exposure(picture.pixels))
                hashes.append(fingerprint(picture.pixels))
                labels.append(picture.label)
                if picture.missing is None or not picture.missing.all():
                    looks.append(inputs.look(picture.pixels))
                if masks and picture.map is not None:
                    own = np.unique(picture.map[picture.map >= 0])
                    values = np.union1d(values, own)
                    most, richest = max((most, richest), (len(own), index))
                large = np.prod(size) > _FEWEST_TILES_TO_SPILL * np.prod(inputs.shape[1:])
                store.offer(index, picture, must=tiled and (changing or bool(large)))
                report(index + 1)
        if not looks or (masks and not len(values)):
            raise InputError(
                f"No pixel is known in {picture.name} or the others: all are nodata, NaN or "
                "negative labels. Check the files' nodata value."
            )
        (darkest, flattest), (brightest, sharpest) = np.min(looks, 0), np.max(looks, 0)
        usual = tuple(map(float, (darkest, brightest, flattest, sharpest)))
        inputs = inputs.model_copy(update={"usual": usual})
        found = sizes, exposures, np.array(hashes, dtype=np.int64), labels, values, richest
        return cls(store, inputs, changing, *found)
