"""The one rule by which the labels of new data are matched to a network's classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar.data.tables.categories import by_spelling


def as_classes(
    y: Array, classes: Sequence[Any], called: Sequence[Any] = (), names: Sequence[str] = ()
) -> Array:
    """Return the class that each label stands for. Any other label stays as it is.

    A label stands for the class that is so `called`, in any case of letters; or else for the one
    that it equals or spells, as in a table. Numbers go by their `names` if one is another class.

    Args:
        called: What the data set of training, or the network's own files, call each class.
        names: What these data call the labels 0, 1 and so on.
    """
    codes, found = pd.factorize(y.ravel())
    labels, pairs = found.tolist(), [*zip(called, classes, strict=False)]
    named = {label: label for label in classes if isinstance(label, str)}
    named |= {_folded(name): label for name, label in pairs} | dict(pairs)
    spelt = {str(label): label for label in classes} | _numerals(labels, classes)
    spelt = by_spelling(labels, classes) | spelt
    others = {label: label for label in classes} | ({} if {*called} & {*spelt} else spelt)

    def by_name(label: Any) -> Any:
        return named.get(label, named.get(_folded(label)) if pairs else None)

    if any(by_name(name) not in (None, others.get(k)) for k, name in enumerate(names)):
        labels = [names[int(k)] if k in range(len(names)) else k for k in labels]
    matched = [others.get(k, k) if by_name(k) is None else by_name(k) for k in labels]
    return np.array([*matched, None], dtype=object)[codes].reshape(y.shape)


def _numerals(labels: list[Any], classes: Sequence[Any]) -> dict[Any, Any]:
    """Match whole numbers with the texts that spell them, unless they could be places.

    torchvision numbers its folders in the order 0, 1, 10, 2, so a number need not be its name.
    """
    texts = sorted(label for label in classes if isinstance(label, str))
    if not texts:
        spelt = (label for label in labels if isinstance(label, str) and label.isdecimal())
        return {label: int(label) for label in spelt if int(label) in classes}
    numbers = [label for label in labels if type(label) is int]
    if all(0 <= k < len(texts) for k in numbers) and any(texts[k] != str(k) for k in numbers):
        return {}
    return {number: str(number) for number in numbers if str(number) in texts}


def _folded(label: Any) -> Any:
    return label.casefold() if isinstance(label, str) else label
