"""Turn the user's labels into the numbers of the network's classes."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, is_missing, refuse
from errorbar._errors import InputError, listing, warn
from errorbar.data.source import Batches
from errorbar.ood.wording import in_python, named


def is_classes(y: Array) -> bool:
    """Tell labels, also one-hot ones, from measurements."""
    if y.dtype.kind not in "biuf":
        return y.size == len(y)
    if y.size != len(y):
        return y.ndim == 2 and bool(y.min() >= 0 and np.allclose(y.sum(1), 1))
    return y.dtype.kind != "f" or bool(np.all((y == np.round(y)) | np.isnan(y)))


def class_count(y: Array) -> int:
    """Return the fewest classes that these labels can come from."""
    if y.size != len(y):
        return y.shape[1]
    return int(np.nanmax(y)) + 1 if y.dtype.kind in "biuf" else len(set(y.ravel().tolist()))


def numbering_for(source: Batches, classes: int, own: tuple[Any, ...]) -> "Numbering | None":
    """Return how a source's labels are numbered, or None if they are no classes of the network."""
    if (named := _matched(source.classes, own)) is not None:
        return Numbering(classes, dict(enumerate(named)))
    every = source.targets
    if every is None or every.size != len(every):
        return Numbering(classes, {label: number for number, label in enumerate(own)})
    found = _distinct(every)
    numbers, names = (
        _matched(found, own),
        {one: n for n, one in enumerate(own) if isinstance(one, str)},
    )
    # Where only some labels are the network's, the others are more likely wrong than sorted.
    if numbers is None and classes and names.keys().isdisjoint(found):
        numbers = _guessed(found, classes, folders=source.folders)
    if numbers is None and source.folders and classes:
        warn(
            f"The folders {listing(found)} are not the network's {classes:,} classes, so the "
            "predicted classes are used in their place."
        )
        return None
    return Numbering(classes, names if numbers is None else dict(zip(found, numbers, strict=True)))


def _matched(labels: Sequence[Any], own: tuple[Any, ...]) -> list[int] | None:
    """Return where the labels are among the network's own, in any case, if all of them are."""
    for wanted, known in ((labels, own), (_folded(labels), _folded(own))):
        places = {label: number for number, label in enumerate(known)}
        numbers = [places.get(label, -1) for label in wanted]
        if numbers and -1 not in numbers and len(set(numbers)) == len(numbers):
            return numbers
    return None


def _folded(labels: Sequence[Any]) -> list[Any]:
    return [label.casefold() if isinstance(label, str) else label for label in labels]


def _guessed(found: list[Any], classes: int, *, folders: bool) -> list[int] | None:
    if folders and all(name.isdecimal() and int(name) < classes for name in found):
        numbers = [int(name) for name in found]
        if len(found) == classes and numbers != sorted(numbers):
            warn(
                "The folders' names are taken as the numbers of their classes, but torchvision and "
                "Keras put '10' before '2'. If net was trained that way, pass their data set."
            )
        return numbers
    return list(range(classes)) if len(found) == classes else None


@final
class Numbering:
    """Labels that are not in `numbers` must be the indices of logits.

    Args:
        classes: How many logits there are. With none, any labels will do.
    """

    def __init__(self, classes: int, numbers: dict[Any, int]) -> None:
        self._classes, self._numbers = classes, numbers

    def __call__(self, y: Array) -> Array:
        if y.ndim == 2 and y.shape[1] > 1:
            return y.argmax(1)
        labels, inverse = _distinct(y), y.ravel()
        numbers = {label: self._number(label) for label in labels}
        return np.array([numbers[label] for label in inverse.tolist()], dtype=np.int64)

    def _number(self, label: Any) -> int:
        if label in self._numbers or not self._classes:
            return self._numbers.setdefault(label, len(self._numbers))
        if isinstance(label, int | float) and label in range(self._classes):
            return int(label)
        known = f" or one of {listing(self._numbers)}" if self._numbers else ""
        raise InputError(
            f"An example has the label {label!r}, but the network has {self._classes} classes, so "
            f"each must be a number from 0 to {self._classes - 1}{known}. Leave {named('y')} out "
            "to go by the predicted classes."
            + in_python(" If net is no classifier, say eb.ood.Network(net, task='regression').")
        )


def _distinct(y: Array) -> list[Any]:
    labels = list(set(y.ravel().tolist()) if y.dtype == object else np.unique(y).tolist())
    if any(map(is_missing, labels)):
        missing = np.array([is_missing(label) for label in y.ravel().tolist()])
        holder = in_python("y") or "The target"
        refuse(missing, holder, "missing label", f"Fill them in, or leave {named('y')} out.")
    return sorted(labels, key=lambda label: (isinstance(label, str), label))
