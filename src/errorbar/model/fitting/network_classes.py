"""Say which label each output of a trained classifier stands for."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing


def stated_classes(net: nn.Module, classes: Any, outputs: int) -> tuple[Any, ...]:
    """Return the user's `classes`, or the names in a Hugging Face model's settings, or nothing."""
    if classes is None:
        names = getattr(getattr(net, "config", None), "id2label", None) or {}
        found = tuple(str(name) for _, name in sorted((int(k), v) for k, v in names.items()))
        made_up = all(re.fullmatch(r"LABEL_\d+", name) for name in found)
        return found if len({*found}) == len(found) == outputs and not made_up else ()
    given = () if isinstance(classes, str | set) else tuple(np.asarray([*classes], object).tolist())
    given = tuple(one.item() if hasattr(one, "item") else one for one in given)
    if len({*given}) != len(given) or len(given) != outputs:
        raise InputError(
            f"classes must list {count(outputs, 'label')}, once each, in the order of the "
            f"network's outputs, but got {classes!r:.80}."
        )
    return given


def classes_for(
    y: Array, stated: Sequence[Any], label_names: Sequence[str], *, insist: bool
) -> tuple[tuple[Any, ...], tuple[str, ...]] | None:
    """Spell the `stated` classes as the labels are, and name them if those are numbers.

    Args:
        label_names: What the data call the numbers, if they do.
        insist: Refuse labels that are none of the classes. Otherwise they give None.
    """
    labels, positions = pd.unique(y.ravel()).tolist(), tuple(range(len(stated)))
    if stated and {*labels} <= {*stated}:
        return tuple(stated), ()
    folded = [str(name).casefold() for name in stated]
    if stated and y.dtype.kind in "iuf" and {*labels} <= {*positions}:
        theirs = [name.casefold() for name in label_names]
        if sorted(theirs) == sorted(folded) and len({*folded}) == len(folded):
            return tuple(map(theirs.index, folded)), tuple(label_names)
        if all(isinstance(name, str) for name in stated):
            return positions, tuple(label_names or stated)
    spelled = {str(label).casefold(): label for label in labels}
    if len(spelled) == len(labels) and {*spelled} <= {*folded} and len({*folded}) == len(folded):
        return tuple(spelled.get(key, name) for key, name in zip(folded, stated, strict=True)), ()
    if insist:
        odd = [label for label in labels if label not in stated]
        raise InputError(f"y has {listing(odd)}, but the classes are {listing(stated, most=12)}.")
    return None
