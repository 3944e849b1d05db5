"""Read predictions of pixels and their truth in step, one image at a time.

An image is any example with one or more axes of sites: a text's tokens are its pixels.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias, cast, final

import numpy as np

from errorbar._arrays import Array, common_index, is_missing, refuse, to_numpy
from errorbar._errors import InputError, count, option
from errorbar.metrics.sample import require_prediction
from errorbar.prediction import Categorical, Discrete, Prediction, annotate
from errorbar.prediction.indexing import flatten, runs
from errorbar.prediction.labels import encode, label_array
from errorbar.prediction.sites import FIELDS, NODES, PIXELS, TOKENS, Sites

Predictions: TypeAlias = Prediction | Iterable[Prediction]

# The label that PyTorch's losses and Hugging Face's data sets give to what is not scored.
PADDING = -100
_BLOCK = 2**15
_END = object()
_OTHER_FOREGROUND: dict[tuple[Any, ...], tuple[int, ...]] = {(0, 1): (255,), (0, 255): (1,)}


def is_pixels(p: object, y: object = None) -> bool:
    """Tell whether `p` is a prediction of pixels or tokens, or may be a stream of them."""
    if isinstance(p, Prediction):
        return p._sites is not None or (may_be_tokens(p) and _shows_tokens(p, y))
    if isinstance(p, list | tuple):
        return bool(p) and isinstance(p[0], Prediction)
    return isinstance(p, Iterable) and not (isinstance(p, str | Mapping) or hasattr(p, "shape"))


def may_be_tokens(p: Any) -> bool:
    return isinstance(p, Categorical) and len(p.shape) == 2 and not p.names


def _shows_tokens(p: Any, y: Any) -> bool:
    """Look for what separate targets never have: padding, masked labels, or ragged lists."""
    if np.ma.isMaskedArray(y) or isinstance(y, Iterator):
        return isinstance(y, Iterator) or bool(np.ma.is_masked(y))
    if isinstance(y, str | Mapping) or not isinstance(y, Iterable):
        return False
    if len(getattr(y, "shape", ())) == 2:
        labels = to_numpy(y, "y")
        return labels.shape[1] < p.shape[1] or any((labels == x).any() for x in _padding(p))
    texts = (text for text in y if _axes(text))
    return any(_shows_tokens(p, _labels_of(text, "y")[None]) for text in texts)


def _padding(p: Any) -> list[Any]:
    """In an array of names, NumPy has made the number a name too."""
    classes = p._classes.tolist() if isinstance(p, Discrete) else [PADDING]
    return [] if PADDING in classes or str(PADDING) in classes else [PADDING, str(PADDING)]


def _labels_of(y: Any, name: str) -> Array:
    return y if np.ma.isMaskedArray(y) else label_array(y, name)


def _axes(item: Any) -> int:
    """Count them, also in ragged lists and in a column of lists."""
    if isinstance(item, list | tuple):
        return 1 + (_axes(item[0]) if item else 0)
    shape: Any = getattr(item, "shape", ())
    nested = len(shape) == 1 and shape[0] and getattr(item, "dtype", None) == np.dtype(object)
    return 1 + _axes(next(iter(item))) if nested else len(shape)


def refuse_ignore(ignore: object) -> None:
    """For predictions of rows."""
    if ignore is not None:
        raise InputError(
            "ignore= is for predictions of pixels, shaped (images, height, width), or of tokens, "
            "from eb.Categorical(..., tokens=True). For rows, leave those examples out."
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

    @property
    def is_field(self) -> bool:
        """Whether it is a mesh, or has the same sites as every example. It is then judged whole."""
        alike = self.p._together is not None and self.p._together[0].factor is not None
        return alike or self.p._sites in (FIELDS, NODES)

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
    if whole and hasattr(y, "shape") and _axes(y) not in (0, len(p.shape)):
        y = [y]  # A single image, or else a shape to refuse as it stands.
    readers = {k: _Reader(k, v) for k, v in {"y": y, **alongside}.items() if v is not None}
    if "y" not in readers:
        raise InputError("y must hold the truth for each image, but is None.")
    position, kind, sites, foreground = 0, None, PIXELS, _Foreground()
    for batch in [p] if whole else p:
        if not (isinstance(batch, Prediction) and len(batch) == 0):
            require_prediction(batch, "Each batch")
        elif not batch._sites:
            continue
        if not batch._sites:
            batch = _as_tokens(batch, None if whole or sites == TOKENS else readers["y"])
        sites = batch._sites
        own = batch._classes.tolist() if isinstance(batch, Discrete) else "numbers"
        if position and own != kind:
            which = f"{sites.example.capitalize()} {position}"
            raise InputError(f"{which} predicts {own}, but those before it {kind}.")
        kind = own
        for row in range(len(batch)):
            found = {
                name: reader.take(position, {"y": len(batch.shape), "images": 4}.get(name), sites)
                for name, reader in readers.items()
            }
            if "units" in alongside and batch._units is not None:
                found.setdefault("units", batch._units[row])
            yield _image(position, batch[row], found.pop("y"), ignored, found, foreground)
            position += 1
    for reader in readers.values():
        reader.finish(position, sites.example)


def _as_tokens(p: Any, y: "_Reader | None") -> Any:
    """In a stream, this shape may also be that of one image, so the labels `y` must tell."""
    if may_be_tokens(p) and (y is None or len(p) == 1 or _shows_tokens(p, y.peek(len(p)))):
        return annotate(p, sites=TOKENS)
    raise InputError(
        f"A stream needs predictions of pixels, shaped (images, height, width), but one has "
        f"shape {p.shape}. Give a single image a first axis of 1. For tokens, use "
        "eb.Categorical(..., tokens=True), and for rows eb.Tally."
    )


@final
class _Reader:
    """Hands out one item for each image, from a source that may also hold them in batches."""

    def __init__(self, name: str, source: Any) -> None:
        if hasattr(source, "to_numpy"):
            source = source.to_numpy()
        if isinstance(source, str) or not isinstance(source, Iterable):
            raise InputError(f"{name} needs one entry for each example, but got {source!r:.60}.")
        self._name, self._items, self._batch = name, iter(source), deque[Any]()

    def peek(self, n: int, batch_axes: int | None = 2) -> list[Any]:
        while len(self._batch) < n and (item := next(self._items, _END)) is not _END:
            self._batch.extend(cast(Any, item) if _axes(item) == batch_axes else [item])
        return list(islice(self._batch, n))

    def take(self, position: int, batch_axes: int | None, sites: Sites) -> Any:
        if not self.peek(1, batch_axes):
            raise InputError(
                f"{self._name} ends after {count(position, sites.example)}, so it has nothing for "
                f"{sites.example} {position}. Give one entry for each predicted {sites.example}."
            )
        return self._batch.popleft()

    def finish(self, position: int, noun: str) -> None:
        if self._batch or not all(map(_is_empty_batch, self._items)):
            raise InputError(
                f"The predictions end after {count(position, noun)}, but {self._name} has an "
                f"entry for {noun} {position}. Give one entry for each predicted {noun}."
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
    which, (example, site, _) = labels.get("names", position), p._sites
    name = f"y for {example} {which}"
    y = _labels_of(y, name)
    values, known = np.ma.getdata(y), ~np.ma.getmaskarray(y)
    ragged = p._sites in (TOKENS, NODES) and values.ndim == len(p.shape) - 1
    if ragged and (short := p.shape[1] - len(values)) > 0:
        if p._sites == NODES and getattr(p, "_unconformal", p).std[0, len(values) :].any():
            raise InputError(
                f"{name} has {count(len(values), 'node')}, but its mesh has more. Give a value "
                "for each node, and NaN for those that are missing."
            )
        more = np.zeros((short, *values.shape[1:]), values.dtype)
        values, known = np.concatenate([values, more]), np.concatenate([known, more != more])
    if values.shape != p.shape[1:]:
        raise InputError(
            f"{name} has shape {values.shape}, but its prediction has shape {p.shape[1:]}. "
            f"Give one true value for each predicted {site}."
        )
    for label in [*ignored, *_padding(p)]:
        known &= values == values if is_missing(label) else values != label
    if not isinstance(p, Discrete):
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, but has type {values.dtype}.")
        known &= ~np.isnan(values)
        refuse(np.isinf(values) & known, name, "infinite value", "Mark unknown pixels with NaN.")
        if p._sites in (FIELDS, NODES) and not p._obstacle("std"):  # A wall tells nothing.
            known &= ((p.std > 0) | (p.mean != values))[0]
        return Image(position, p, values, known, (), labels)
    codes = np.zeros(values.shape, np.min_scalar_type(len(p._classes)))
    given = foreground.respelt(values[known], p._classes, which)
    try:
        codes[known] = encode(given, _spelling(p, given))
    except InputError as error:
        classes = _spelling(p, given).tolist()
        stray = next(label for label in given.tolist() if label not in classes)
        cause = "y has NaN values." if is_missing(stray) else error
        raise InputError(
            f"In {example} {which}, {cause} If that marks {site}s of unknown truth, pass "
            f"{option('ignore', [*ignored, stray] if ignored else stray)}."
        ) from None
    dropped = tuple(k for k, label in enumerate(p._classes.tolist()) if label in ignored)
    return Image(position, p, codes, known, dropped, labels)


def _spelling(p: Any, labels: Array) -> Array:
    """Tags are usually stored as positions. That is safe to assume if no class looks like one."""
    names = p._classes.tolist()
    named = all(isinstance(name, str) and not name.lstrip("-").isdigit() for name in names)
    by_position = p._sites == TOKENS and named and labels.dtype.kind in "iu"
    return np.arange(len(names)) if by_position else p._classes
