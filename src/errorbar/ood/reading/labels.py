"""Turn the user's labels into the numbers of the network's classes."""

from collections.abc import Mapping, Sequence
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


def numbering_for(data: Batches, classes: int, own: tuple[Any, ...]) -> "Numbering | None":
    """Return how labels are numbered, or None if they are no classes of the network.

    A label that is one of the network's `own`, in any case, is that class. So is a number that a
    data set calls by such a name. Any other number is the index of a logit.
    """
    numbers = {_folded(label): k for k, label in enumerate(own)} | {c: k for k, c in enumerate(own)}
    if any(_place(numbers, name) not in (None, k) for k, name in enumerate(data.label_names)):
        return Numbering(classes, numbers, data.label_names)
    if (every := data.targets) is None or every.size != len(every):
        return Numbering(classes, numbers)
    found = _distinct(every)
    # Where only some labels are the network's, the others are more likely wrong than sorted.
    known = [label for label in found if _place(numbers, label) is not None]
    guessed = _guessed(found, classes, folders=data.folders) if classes and not known else None
    if guessed is None and known != found and data.folders and classes:
        warn(
            f"The folders {listing(found)} are not the network's {classes:,} classes, so the "
            "predicted classes are used in their place."
        )
        return None
    return Numbering(classes, dict(zip(found, guessed, strict=True)) if guessed else numbers)


def _place(numbers: Mapping[Any, int], label: Any) -> int | None:
    return numbers.get(label, numbers.get(_folded(label)))


def _folded(label: Any) -> Any:
    return label.casefold() if isinstance(label, str) else label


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
        names: What the labels 0, 1 and so on stand for.
    """

    def __init__(self, classes: int, numbers: dict[Any, int], names: Sequence[str] = ()) -> None:
        self._classes, self._numbers, self._names = classes, numbers, dict(enumerate(names))

    def __call__(self, y: Array) -> Array:
        y = y.argmax(1) if y.ndim == 2 and y.shape[1] > 1 else y.ravel()
        numbers = {label: self._number(self._names.get(label, label)) for label in _distinct(y)}
        return np.array([numbers[label] for label in y.tolist()], dtype=np.int64)

    def _number(self, label: Any) -> int:
        if not self._classes:
            return self._numbers.setdefault(label, len(self._numbers))
        if (place := _place(self._numbers, label)) is not None:
            return place
        if isinstance(label, int | float) and label in range(self._classes):
            return int(label)
        spelt = {number: name for name, number in self._numbers.items()}.values()
        known = f" or one of {listing(spelt)}" if spelt else ""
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
