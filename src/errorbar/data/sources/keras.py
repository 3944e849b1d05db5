"""The forms of data that only Keras takes. It is imported only if the user has."""

import sys
from collections.abc import Mapping
from typing import Any, final

from errorbar._errors import InputError, warn
from errorbar.data.source import Batches, Needs, Source
from errorbar.data.sources.batches import split_batch


def is_py_dataset(x: Any) -> bool:
    keras = sys.modules.get("keras")
    return hasattr(keras, "Function") and isinstance(x, keras.utils.PyDataset)  # type: ignore[union-attr]


@final
class KerasSource(Source):
    """A `PyDataset`."""

    streams = True

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        try:
            count = self.x.num_batches
        except NotImplementedError:
            count = None
        if count is None:
            raise InputError("This PyDataset never ends. Give it a __len__: its number of batches.")
        if self.needs.ordered and getattr(self.x, "shuffle", False) is True:
            warn_of_order()
        return Batches(split_element(self.x[index], self.needs) for index in range(count))


def several_inputs(x: Any, y: Any, needs: Needs) -> tuple[Any, Any] | None:
    """Return a model's inputs as a tuple, and their targets, if `x` holds just those."""
    count = len(needs.inputs)
    if count > 1 and y is None and type(x) is tuple and len(x) == 2 and _is_nested(x[0]):
        x, y = x
    # Two arrays in a tuple could be inputs and targets, but a model with two inputs needs both.
    listed = isinstance(x, list | tuple) and len(x) == count > 1
    if listed and all(hasattr(part, "shape") for part in x):
        return tuple(x), y
    if isinstance(x, Mapping) and (chosen := _by_name(x, needs)):
        return chosen, split_batch(x, needs)[1] if y is None else y
    return None


def split_element(element: Any, needs: Needs) -> tuple[Any, Any]:
    """Return the inputs and the targets or None. Sample weights play no part in a score."""
    if isinstance(element, Mapping):
        x, y = split_batch(element, needs)
        return _by_name(element, needs) or x, y
    if not isinstance(element, tuple | list):
        return element, None
    if not 0 < len(element) <= 3:
        raise InputError(
            f"An element has {len(element)} parts. It must be (inputs, targets), with several "
            "inputs in a tuple or dictionary of their own."
        )
    x, y = (*element, None)[:2]
    if isinstance(x, Mapping):
        x = _by_name(x, needs) or x
    elif isinstance(x, list) and x and hasattr(x[0], "shape"):
        x = tuple(x)
    # The targets of several outputs do not say which are the classes.
    return x, None if isinstance(y, Mapping | tuple) else y


def warn_of_order() -> None:
    warn(
        "This data set comes in another order each time it is read, so its scores cannot be "
        "matched with its examples. Leave out shuffle and deterministic=False, or pass "
        "shuffle=False where the set is made."
    )


def _by_name(x: Mapping[Any, Any], needs: Needs) -> tuple[Any, ...]:
    return tuple(x[name] for name in needs.inputs) if needs.inputs.keys() <= x.keys() else ()


def _is_nested(x: Any) -> bool:
    return isinstance(x, Mapping | list | tuple)
