"""Match the user's labels to the classes of a prediction."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from errorbar._arrays import Array, is_missing, refuse, to_numpy
from errorbar._errors import InputError, count, listing

_SCORE_NAME = re.compile(r"(p|prob[a-z]*|pred[a-z]*|logits?|scores?)[\W_\d]", re.IGNORECASE)


def label_array(labels: Any, name: str) -> Array:
    """Convert labels to an array without turning the 1 or NaN of a mixed list into text."""
    array = to_numpy(labels, name)
    if array.dtype.kind == "U" and isinstance(labels, list | tuple):
        mixed = np.array(labels, dtype=object)
        if not all(isinstance(label, str) for label in mixed.flat):
            return mixed
    return array


def check_classes(classes: Any, n: int) -> Array:
    """Return a private copy of n distinct labels."""
    labels = np.arange(n) if classes is None else label_array(classes, "classes").copy()
    # They must differ as text too, since they name the columns of a table.
    if labels.shape != (n,) or not len(set(labels)) == len(set(map(str, labels))) == n:
        raise InputError(
            f"classes needs {n} distinct labels, one for each entry of the last axis, "
            f"but got {listing(labels.flat)}."
        )
    return labels


def classes_in(names: Sequence[str]) -> list[str]:
    """Strip the words that all the names share, as in prob_cat and prob_cow, or p0 and p1."""
    start = os.path.commonprefix(names)  # noqa: RUF071
    end = os.path.commonprefix([name[::-1] for name in names])  # noqa: RUF071
    if all(name.removeprefix(start).isdigit() for name in names):
        return [name.removeprefix(start.rstrip("0123456789")) for name in names]
    head, tail = (len(re.sub(r"[^\W_]+$", "", shared)) for shared in (start, end))
    return [name[head : len(name) - tail] or name for name in names]


def require_agreement(names: Sequence[Any], classes: Sequence[Any]) -> None:
    """Refuse classes that the names of their columns show to be in another order."""
    texts, given = [*map(str, names)], [str(label).casefold() for label in classes]
    for shown in ([one.casefold() for one in side] for side in (texts, classes_in(texts))):
        # Columns may count from 1 and classes from 0.
        known = {*given} if {*given} == {*shown} else {one for one in given if not one.isdigit()}
        for name, own, stated in zip(names, shown, given, strict=False):
            if own != stated and own in known:
                raise InputError(
                    f"The column {name!r} would be the class {stated!r}. Give the classes in the "
                    f"order of the columns, which is {listing(names)}."
                )


def classes_of(scores: Any, classes: Any) -> Any:
    """Take the classes from the columns of a DataFrame, or check them against those."""
    names = list(getattr(scores, "columns", ()))
    telling = len({*names}) == len(names) and len({*map(type, names)}) == 1
    if not telling or names == list(range(len(names))) or isinstance(names[0], tuple):
        return classes
    if classes is not None:
        require_agreement(names, np.ravel(classes).tolist())
        return classes
    if all(isinstance(name, str) for name in names):
        names = classes_in(names) if all(map(_SCORE_NAME.match, names)) else names
        return [*map(int, names)] if all(map(str.isdecimal, names)) else names
    return names


def encode(labels: Array, classes: Array) -> Array:
    """Return each label's position in `classes`. As in Python, 1, 1.0 and True are equal."""
    counted = classes.dtype.kind in "biu" and np.array_equal(classes, np.arange(len(classes)))
    if counted and labels.dtype.kind in "biu" and labels.size:
        codes = labels.view(np.uint8) if labels.dtype == bool else labels
        # Without a sign, negative numbers are the largest, so one pass checks both ends.
        unsigned = codes.view(codes.dtype.str.replace("i", "u"))
        if unsigned.max() < min(len(classes), np.iinfo(codes.dtype).max):
            return codes
    if labels.dtype == object:  # Mixed types cannot be sorted.
        distinct, inverse = labels.ravel(), np.arange(labels.size)
    else:
        distinct, inverse = np.unique(labels.ravel(), return_inverse=True)
    positions = {label: position for position, label in enumerate(classes)}
    codes = np.array([positions.get(label, -1) for label in distinct], dtype=np.intp)[inverse]
    unknown = labels.ravel()[codes < 0].tolist()
    if unknown:
        missing = np.array([is_missing(label) for label in unknown])
        refuse(missing, "y", "NaN value", "Fill them in, or leave those examples out.")
        spelt = {*map(str, unknown)} <= {*classes.tolist()}
        placed = classes.dtype.kind in "OU" and {*unknown} <= {*range(len(classes))}
        raise InputError(
            f"y has {count(len(unknown), 'label')} that the prediction does not know: "
            f"{_shown(list(dict.fromkeys(unknown)))}. Its classes are {_shown(classes.tolist())}."
            + " If the numbers are those names, and not their positions, pass them as text." * spelt
            + " If they are positions, pass p.classes[y]." * (placed and not spelt)
        )
    return codes.reshape(labels.shape)


def _shown(labels: list[Any], most: int = 8) -> str:
    """List labels so that 1 and '1' look different."""
    return ", ".join(map(repr, labels[:most])) + (", ..." if len(labels) > most else "")
