"""Turn the user's labels into the numbers of the network's classes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, refuse
from errorbar._errors import InputError, listing, warn
from errorbar.data.labels import as_classes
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


def numbering_for(
    data: Batches, classes: int, called: Sequence[Any]
) -> Callable[[Array], Array] | None:
    """Return what numbers a batch's labels, or None if they are no classes of the network.

    Args:
        classes: How many logits there are. With none, any labels will do.
        called: The network's own names for them.
    """
    if not classes:
        return partial(_as_they_come, {})
    numbering = partial(_numbers, classes, called, data.label_names)
    if (every := data.targets) is None or every.size != len(every):
        return numbering
    found = _distinct(every)
    numbers = as_classes(np.array(found, object), range(classes), called, data.label_names).tolist()
    if {*numbers} <= {*range(classes)}:
        if not called and len(found) == classes and numbers != sorted(numbers):
            warn(
                "Names such as '10' are taken as the numbers of their classes, but torchvision and "
                "Keras put '10' before '2'. If net was trained that way, pass their data set."
            )
        return numbering
    # Where some labels are the network's, the others are more likely wrong than sorted.
    own = {str(name).casefold() for name in called}
    labels = [*found, *data.label_names]
    if len(found) == classes and own.isdisjoint(str(label).casefold() for label in labels):
        return partial(_numbers, classes, found, ())
    if not data.folders:
        return numbering
    warn(
        f"The folders {listing(found)} are not the network's {classes:,} classes, so the "
        "predicted classes are used in their place."
    )
    return None


def _numbers(classes: int, called: Sequence[Any], names: Sequence[str], y: Array) -> Array:
    numbers = as_classes(_flat(y), range(classes), called, names)
    if odd := [label for label in pd.unique(numbers) if label not in range(classes)]:
        known = f" or one of {listing(called)}" if called else ""
        raise InputError(
            f"An example has the label {odd[0]!r}, but the network has {classes} classes, so "
            f"each must be a number from 0 to {classes - 1}{known}. Leave {named('y')} out "
            "to go by the predicted classes."
            + in_python(" If net is no classifier, say eb.ood.Network(net, task='regression').")
        )
    return numbers.astype(np.int64)


def _as_they_come(numbers: dict[Any, int], y: Array) -> Array:
    for label in _distinct(y):
        numbers.setdefault(label, len(numbers))
    return np.array([numbers[label] for label in _flat(y).tolist()], dtype=np.int64)


def _distinct(y: Array) -> list[Any]:
    return sorted({*_flat(y).tolist()}, key=lambda label: (isinstance(label, str), label))


def _flat(y: Array) -> Array:
    y = y.argmax(1) if y.ndim == 2 and y.shape[1] > 1 else y.ravel()
    holder = in_python("y") or "The target"
    refuse(pd.isna(y), holder, "missing label", f"Fill them in, or leave {named('y')} out.")
    return y
