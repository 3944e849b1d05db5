"""Read predictions of pixels and their truth in step, one image at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, final

import numpy as np

from errorbar._arrays import Array, common_index, is_missing, refuse, to_numpy
from errorbar._errors import InputError, count, option
from errorbar.metrics.sample import require_prediction
from errorbar.prediction import Discrete, Prediction
from errorbar.prediction.indexing import flatten, runs
from errorbar.prediction.labels import encode, label_array

Predictions: TypeAlias = Prediction | Iterable[Prediction]

_BLOCK = 2**15
_END = object()
_OTHER_FOREGROUND: dict[tuple[Any, ...], tuple[int, ...]] = {(0, 1): (255,), (0, 255): (1,)}


def is_pixels(p: object) -> bool:
    """Tell whether `p` is a prediction of pixels, or may be a stream of them."""
    if isinstance(p, Prediction):
        return len(p.shape) > 2
    if isinstance(p, list | tuple):
        return bool(p) and isinstance(p[0], Prediction)
    return isinstance(p, Iterable) and not (isinstance(p, str | Mapping) or hasattr(p, "shape"))


def refuse_ignore(ignore: object) -> None:
    """For predictions of rows."""
    if ignore is not None:
        raise InputError(
            "ignore= is for predictions of pixels, shaped (images, height, width). "
            "For rows, leave those examples out."
        )


@final
@dataclass(frozen=True)
class Image:
    """One image's prediction and truth.

    Attributes:
        p: Shape `(1, *sites)`.
        truth: Shape `sites`: numbers, or positions among the classes. Arbitrary unless `known`.
        ignored: The positions of any classes that stand for unknown truth.
        labels: What else was given for this image, such as its group.
    """

    position: int
    p: Any
    truth: Array
    known: Array
    ignored: tuple[int, ...]
    labels: dict[str, Any]

    def blocks(self) -> Iterator[tuple[Any, Array]]:
        """Yield 1-D predictions and truths for the known pixels, in the order of `ravel`."""
        labels = isinstance(self.p, Discrete)
        for index in self.p._runs() if labels else runs(self.p.shape, _BLOCK):
            known, truth = (flatten(array[None], index) for array in (self.known, self.truth))
            if known.any():
                block = self.p._block(index)
                block = block if known.all() else block._take(np.flatnonzero(known))
                yield block, truth[known].astype(np.intp if labels else np.float64)


def read_images(p: Any, y: Any, ignore: Any = None, **alongside: Any) -> Iterator[Image]:
    """Yield each image in turn, reading nothing ahead of it.

    Args:
        alongside: Sequences or iterables with one item for each image, or None. For `units`,
            None stands for those that the predictions know.
    """
    common_index(getattr(p, "_index", None), **alongside)
    whole, ignored = isinstance(p, Prediction), _ignored(ignore)
    if whole and len(getattr(y, "shape", ())) not in (0, len(p.shape)):
        y = [y]  # A single image, or else a shape to refuse as it stands.
    readers = {k: _Reader(k, v) for k, v in {"y": y, **alongside}.items() if v is not None}
    if "y" not in readers:
        raise InputError("y must hold the truth for each image, but is None.")
    position, kind, foreground = 0, None, _Foreground()
    for batch in [p] if whole else p:
        _require_pixels(batch)
        own = batch._classes.tolist() if isinstance(batch, Discrete) else "numbers"
        if position and own != kind:
            raise InputError(f"Image {position} predicts {own}, but those before it {kind}.")
        kind = own
        for row in range(len(batch)):
            found = {
                name: reader.take(position, {"y": len(batch.shape), "images": 4}.get(name))
                for name, reader in readers.items()
            }
            if "units" in alongside and batch._units is not None:
                found.setdefault("units", batch._units[row])
            yield _image(position, batch[row], found.pop("y"), ignored, found, foreground)
            position += 1
    for reader in readers.values():
        reader.finish(position)


def _require_pixels(p: Any) -> None:
    if not (isinstance(p, Prediction) and len(p) == 0):
        require_prediction(p, "Each batch")
    if len(p.shape) < 3:
        raise InputError(
            f"A stream needs predictions of pixels, shaped (images, height, width), but one has "
            f"shape {p.shape}. Give a single image a first axis of 1. For rows, use eb.Tally."
        )


@final
class _Reader:
    """Hands out one item for each image, from a source that may also hold them in batches."""

    def __init__(self, name: str, source: Any) -> None:
        if hasattr(source, "to_numpy"):
            source = source.to_numpy()
        if isinstance(source, str) or not isinstance(source, Iterable):
            raise InputError(f"{name} needs one entry for each image, but got {source!r:.60}.")
        self._name, self._items, self._batch = name, iter(source), list[Any]()

    def take(self, position: int, batch_axes: int | None) -> Any:
        while not self._batch:
            item: Any = next(self._items, _END)
            if item is _END:
                raise InputError(
                    f"{self._name} ends after {count(position, 'image')}, so it has nothing for "
                    f"image {position}. Give one entry for each predicted image."
                )
            several = len(getattr(item, "shape", ())) == batch_axes
            self._batch = list(item)[::-1] if several else [item]
        return self._batch.pop()

    def finish(self, position: int) -> None:
        if self._batch or not all(map(_is_empty_batch, self._items)):
            raise InputError(
                f"The predictions end after {count(position, 'image')}, but {self._name} has an "
                f"entry for image {position}. Give one entry for each predicted image."
            )


def _is_empty_batch(item: Any) -> bool:
    return tuple(getattr(item, "shape", ()))[:1] == (0,)


def _ignored(ignore: Any) -> list[Any]:
    if ignore is None:
        return []
    several = isinstance(ignore, set | frozenset | range)
    return label_array(list(ignore) if several else ignore, "ignore").ravel().tolist()


def other_foreground(classes: Iterable[Any]) -> tuple[int, ...]:
    """Masks of two classes are saved as 0 and 1, or as 0 and 255. Return the one not in use."""
    return _OTHER_FOREGROUND.get(tuple(classes), ())


@final
class _Foreground:
    """Reads 255 as 1, or 1 as 255, unless the masks have both: then 255 may mark the unknown."""

    def __init__(self) -> None:
        self._first: dict[int, Any] = {}

    def respelt(self, labels: Array, classes: Array, which: Any) -> Array:
        others = other_foreground(classes.tolist())
        if not others or labels.dtype.kind not in "biuf":
            return labels
        (other,) = others
        self._first = {k: which for k in (1, 255) if (labels == k).any()} | self._first
        if len(self._first) > 1:
            raise InputError(
                f"The masks hold both 1, as in image {self._first[1]}, and 255, as in image "
                f"{self._first[255]}. If both mark the foreground, save all masks alike. If "
                f"{other} marks pixels of unknown truth, pass {option('ignore', other)}."
            )
        return np.where(labels == other, classes[1], labels) if other in self._first else labels


def _image(
    position: int,
    p: Any,
    y: Any,
    ignored: list[Any],
    labels: dict[str, Any],
    foreground: _Foreground,
) -> Image:
    which = labels.get("names", position)
    name = f"y for image {which}"
    values = to_numpy(y.data if np.ma.isMaskedArray(y) else y, name)
    if values.shape != p.shape[1:]:
        raise InputError(
            f"{name} has shape {values.shape}, but its prediction has shape {p.shape[1:]}. "
            "Give one true value for each predicted pixel."
        )
    known = ~np.ma.getmaskarray(y) if np.ma.isMaskedArray(y) else np.ones(values.shape, bool)
    for label in ignored:
        known &= values == values if is_missing(label) else values != label
    if not isinstance(p, Discrete):
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, but has type {values.dtype}.")
        known &= ~np.isnan(values)
        refuse(np.isinf(values) & known, name, "infinite value", "Mark unknown pixels with NaN.")
        return Image(position, p, values, known, (), labels)
    codes = np.zeros(values.shape, np.min_scalar_type(len(p._classes)))
    given = foreground.respelt(values[known], p._classes, which)
    try:
        codes[known] = encode(given, p._classes)
    except InputError as error:
        classes = p._classes.tolist()
        stray = next(label for label in given.tolist() if label not in classes)
        cause = "y has NaN values." if is_missing(stray) else error
        raise InputError(
            f"In image {which}, {cause} If that marks pixels of unknown truth, pass "
            f"{option('ignore', [*ignored, stray] if ignored else stray)}."
        ) from None
    dropped = tuple(k for k, label in enumerate(p._classes.tolist()) if label in ignored)
    return Image(position, p, codes, known, dropped, labels)
