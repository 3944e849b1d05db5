"""Turn the forms of data that only Keras takes into plain ones."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from errorbar._errors import InputError, warn
from errorbar.ood.extractors.keras_layers import named_inputs
from errorbar.ood.network import Network
from errorbar.ood.sources.opening import split_batch


def in_plain_form(x: Any, y: Any, network: Network, *, ordered: bool) -> tuple[Any, Any]:
    """Open a `PyDataset`, or keep a model's several inputs together. Leave all else as it is."""
    if isinstance(x, keras.utils.PyDataset):
        return _batches(x, network, ordered=ordered), y
    count = len(declared_inputs(network))
    if count > 1 and y is None and type(x) is tuple and len(x) == 2 and _is_nested(x[0]):
        x, y = x
    # Two arrays in a tuple could be inputs and targets, but a model with two inputs needs both.
    listed = isinstance(x, list | tuple) and len(x) == count > 1
    if listed and all(hasattr(part, "shape") for part in x):
        return (tuple(x), y), None
    if isinstance(x, Mapping) and (chosen := _by_name(x, network)):
        return (chosen, split_batch(x)[1] if y is None else y), None
    return x, y


def declared_inputs(network: Network) -> dict[str, Any]:
    """Return a Keras model's symbolic inputs, if batches go straight to them."""
    direct = isinstance(network.net, keras.Model) and network.preprocess is None
    return named_inputs(network.net) if direct else {}


def split_element(element: Any, network: Network) -> tuple[Any, Any]:
    """Return the inputs and the targets or None. Sample weights play no part in a score."""
    if isinstance(element, Mapping):
        x, y = split_batch(element)
        return _by_name(element, network) or x, y
    if not isinstance(element, tuple | list):
        return element, None
    if not 0 < len(element) <= 3:
        raise InputError(
            f"An element has {len(element)} parts. It must be (inputs, targets), with several "
            "inputs in a tuple or dictionary of their own."
        )
    x, y = (*element, None)[:2]
    if isinstance(x, Mapping):
        x = _by_name(x, network) or x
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


def _by_name(x: Mapping[Any, Any], network: Network) -> tuple[Any, ...]:
    names = declared_inputs(network)
    return tuple(x[name] for name in names) if names.keys() <= x.keys() else ()


def _is_nested(x: Any) -> bool:
    return isinstance(x, Mapping | list | tuple)


def _batches(data: Any, network: Network, *, ordered: bool) -> Iterator[tuple[Any, Any]]:
    try:
        count = data.num_batches
    except NotImplementedError:
        count = None
    if count is None:
        raise InputError("This PyDataset never ends. Give it a __len__: its number of batches.")
    if ordered and getattr(data, "shuffle", False) is True:
        warn_of_order()
    return (split_element(data[index], network) for index in range(count))
