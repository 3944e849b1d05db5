"""What a model of images does with new ones."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from errorbar._arrays import Array
from errorbar._errors import InputError, listing, option
from errorbar._threads import WORTH_A_THREAD, spread
from errorbar.calibrators.class_sets import with_class_sets
from errorbar.data.batches import is_batched
from errorbar.data.examples import is_table
from errorbar.data.image_files.geotiff import as_stored
from errorbar.data.images import opening
from errorbar.data.images.inputs import ImageInputs
from errorbar.data.images.maps import PixelTargets
from errorbar.data.images.sets import ImageSet, Picture, of_files
from errorbar.data.images.settings import Images
from errorbar.data.images.survey import fingerprint
from errorbar.data.tables import Columns, Table, find_column, read_table
from errorbar.metrics.pixels.images import other_foreground
from errorbar.model.predicting.encoded import examples_at_once, predict_encoded, section
from errorbar.model.predicting.tiling import Result, Tiler, Wanted
from errorbar.model.predicting.totals import total_law
from errorbar.prediction import Prediction, annotate, concatenate

if TYPE_CHECKING:
    from errorbar.model.model import Model

_NUMBERS_AT_ONCE = 2**23
_MOST_READ = 2**28  # Bytes.


def names_images(x: Any) -> bool:
    """Whether a path stands for images, and not for a table."""
    return opening.is_folder(x) or opening.is_image_file(x) or opening.is_archive(x)


def paths_of(model: "Model", x: Any, options: Columns, *, but: Any = None) -> list[Path]:
    """Return the files that a table or a folder stands for. Other sources have none."""
    if not isinstance(x, Table) and (names_images(x) or not is_table(x)):
        return opening.paths_in(x) or []
    table = x if isinstance(x, Table) else read_table(x, options)
    column = getattr(model._record.inputs, "column", None)
    if column not in table.names:
        others = [name for name in table.names if name != but and len(table)]
        found = [name for name in others if opening.is_image_file(table.series(name).iloc[0])]
        if len(found) != 1:
            again = f", or call it {column!r} as in training" if column else ""
            raise InputError(
                f"The model needs one column of image files, but {table.origin.name} has "
                f"{listing(found) if found else 'none'}. Give it just one{again}."
            )
        column = found[0]
    return opening.files_of(table, column)


def pictures_of(
    model: "Model", x: Any, y: Any, options: Columns, *, labelled: bool
) -> Iterator[Picture]:
    """Read the images of any source as they are needed, and if `labelled` their targets too."""
    inputs, masks = model._record.inputs, model.task == "segmentation"
    assert isinstance(inputs, ImageInputs)

    def read(images: ImageSet) -> Iterator[Picture]:
        coloured = getattr(model._record.targets, "coloured", False)
        images = images.in_colour() if coloured else images
        return iter(
            images if inputs.in_units else replace(images, load=partial(as_stored, images.load))
        )

    if isinstance(x, Table) or (is_table(x) and not names_images(x)):
        table = x if isinstance(x, Table) else read_table(x, options)
        if labelled and not isinstance(y, str):
            opening.refuse_loose_masks()
        maps = opening.files_of(table, find_column(table, y, role="target")) if y else None
        return read(of_files(paths_of(model, table, options, but=y), maps, masks=masks))
    if is_batched(x) and not opening.is_indexable(x):
        return chain.from_iterable(opening.stream_images(x, inputs.channels, inputs.shape))
    opened = opening.open_images(
        x, y, inputs.channels, masks=masks, labelled=labelled, shape=inputs.shape
    )
    if opened.labels is None:
        return read(opened.images)
    if len(labels := np.asarray(opened.labels)) != len(opened.images):
        raise InputError(f"There are {len(opened.images):,} images, but {len(labels):,} targets.")
    return (one._replace(label=label) for one, label in zip(opened.images, labels, strict=True))


def whole_images(
    model: "Model", pictures: Iterable[Picture]
) -> Iterator[tuple[list[Any], Prediction]]:
    """Yield a few images, less their pixels, and their uncalibrated prediction, at least once."""
    inputs: Any = model._record.inputs
    size, pictures = examples_at_once(model, _NUMBERS_AT_ONCE), iter(pictures)

    def predict(chunk: list[Picture]) -> tuple[list[Any], Prediction]:
        batch = np.empty((len(chunk), *inputs.shape), np.float32)

        def prepare(index: int) -> tuple[str, int]:
            inputs.check(picture := chunk[index])
            batch[index], chunk[index] = inputs.whole(picture.pixels), picture._replace(pixels=bare)
            return inputs.flag(picture.pixels), fingerprint(picture.pixels)

        notes = spread(prepare, len(chunk), threads=math.prod(inputs.shape) >= WORTH_A_THREAD)
        flags = [flag for flag, _ in notes]
        reasons = model._watch.marked(batch, flags) if model._watch else flags
        p = predict_encoded(model, torch.from_numpy(batch))
        return chunk, _noted(model, p, list(reasons), [hashed for _, hashed in notes])

    def some() -> list[Picture]:
        """Photographs may be far larger than what the network sees of them."""
        chunk, held = list[Picture](), 0
        while len(chunk) < size and held < _MOST_READ and (picture := next(pictures, None)):
            chunk.append(picture)
            held += picture.pixels.nbytes
        return chunk

    bare = np.empty(0)
    yield from map(predict, chain([some()], iter(some, [])))


def pixels(
    model: "Model",
    pictures: Iterable[Picture],
    wanted: Wanted = ("prediction",),
    *,
    units: Array | None = None,
) -> Iterator[Result]:
    """Yield each image's result. Its prediction is calibrated, and knows its unit."""
    inputs, targets = model._record.inputs, model._record.targets
    assert isinstance(inputs, ImageInputs)
    assert isinstance(targets, PixelTargets)
    totals = "totals" in wanted and bool(section(model._learnt, "totals."))
    wanted = {*wanted, "prediction"} - {"totals"} if totals else wanted
    tiler = Tiler(inputs, targets, model._posterior, wanted, model._members.device)
    for row, result in enumerate(tiler(pictures)):
        if result.p is not None:
            image, result = result.picture.pixels, as_learnt(model, result, totals=totals)
            p = _noted(model, result.p, [inputs.flag(image)], [fingerprint(image)])
            for calibrator, _ in model._calibrators:
                p = calibrator(p)
            result = result._replace(p=p if units is None else p._with(_units=units[[row]]))
        yield result


def as_learnt(model: "Model", result: Result, *, totals: bool) -> Result:
    """Add what held-out images taught: sets that cover each class, and the law of the totals."""
    targets: Any = model._record.targets
    if totals and (state := section(model._learnt, "totals.")):
        result = result._replace(totals=total_law(state, targets, result.p, result.picture.missing))
    sets = section(model._learnt, "sets.")
    return result._replace(p=with_class_sets(sets, result.p)) if sets else result


def labelled_pixels(
    model: "Model", x: Any, y: Any, columns: Columns | None, ignore: Any, units: Array | None
) -> Any:
    """Return a stream of predictions, and one of their true values."""
    results = pixels(
        model, pictures_of(model, x, y, columns or Columns(), labelled=True), units=units
    )
    marks = Images(ignore=ignore).ignore or ()
    return unzip((result.p, truth_of(model, result.picture, marks)) for result in results)


def truth_of(model: "Model", picture: Picture, ignore: tuple[float, ...] = ()) -> Array:
    """Return an image's targets in the shape of its prediction, with the unknown ones masked."""
    targets = model._record.targets
    assert isinstance(targets, PixelTargets)
    if picture.map is None:
        raise InputError(f"{picture.name} has no target for each pixel. Give its mask or map.")
    reading = targets.model_copy(update={"ignore": (*targets.ignore, *ignore)})
    truth, classes = reading.truth(picture.map, picture.name), model._record.classes
    allowed = (*classes, *other_foreground(classes)) if classes else ()
    if classes and len(stray := np.setdiff1d(truth.compressed(), allowed)):
        raise InputError(
            f"The mask of {picture.name} has the labels {listing(stray)}, but the model's "
            f"classes are {listing(classes)}. If those mark unknown pixels, add "
            f"{option('ignore', stray[:5].tolist())}."
        )
    return targets.arranged(truth[None])


def unzip(rows: Iterable[tuple[Any, ...]], width: int = 2) -> list[Iterator[Any]]:
    """Split a stream of tuples into streams. Unlike `tee`, which keeps dozens, these keep no item
    that all have given."""
    source, queues = iter(rows), [deque[Any]() for _ in range(width)]

    def refill() -> bool:
        row = next(source, ())
        for queue, item in zip(queues, row, strict=False):
            queue.append(item)
        return bool(row)

    def column(queue: deque[Any]) -> Iterator[Any]:
        while queue or refill():
            yield queue.popleft()

    return list(map(column, queues))


def one_prediction(model: "Model", parts: list[Prediction]) -> Prediction:
    """Join the predictions of single images, which must have one size."""
    if not parts:
        bands, *size = model._record.inputs.shape
        return next(pixels(model, [Picture("", np.zeros((*size, bands), np.float32))])).p[:0]
    if len(sizes := dict.fromkeys(part.shape[1:] for part in parts)) > 1:
        first, second, *_ = sizes
        raise InputError(
            f"One prediction needs images of one size, but these have {first} and {second}. "
            "Use model.predict_batches, which gives one for each image."
        )
    return parts[0] if len(parts) == 1 else concatenate(parts)


def labels_of(model: "Model", labels: list[Any]) -> Array:
    """Return the targets that came with whole images. Folders name classes in text."""
    if any(label is None for label in labels):
        raise InputError("This needs the true values: pass y.")
    known = {str(label): label for label in getattr(model._record.targets, "classes", ())}
    y = [known.get(label, label) if isinstance(label, str) else label for label in labels]
    return pd.Series(y).to_numpy() if isinstance(y[0], str) else np.stack(y)


def _noted(model: "Model", p: Prediction, flags: list[str], hashes: list[int]) -> Prediction:
    seen = model._fingerprints.seen(np.array(hashes, dtype=np.int64)[:, None])
    return annotate(p, flags=flags)._with(_seen=seen)
