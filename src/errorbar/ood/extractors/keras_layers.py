"""Name the layers of a Keras model, and listen to their calls for one pass."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras

# Gets a layer's name, whether this is its input or its output, and what was passed.
Listener = Callable[[str, bool, Any], None]


def named_inputs(net: Any) -> dict[str, Any]:
    """Return the symbolic inputs in Keras's order. A subclassed model declares none."""
    inputs = getattr(net, "inputs", None) or []
    keyed = isinstance(net, keras.Function) and isinstance(net.input, Mapping)
    if keyed and len(net.input) == len(inputs):
        return dict(zip(keras.tree.flatten({key: key for key in net.input}), inputs, strict=True))
    return {tensor.name: tensor for tensor in inputs}


def named_layers(net: Any) -> dict[str, Any]:
    """Return each layer once, by a path such as "backbone.conv1" or "blocks.0"."""
    found: dict[int, tuple[str, Any]] = {id(net): ("", net)}

    def visit(parent: Any, prefix: str) -> None:
        for name, layer in _children(parent):
            if id(layer) not in found:
                found[id(layer)] = prefix + name, layer
                visit(layer, f"{prefix}{name}.")

    visit(net, "")
    return {name: layer for name, layer in found.values() if name}


def _children(layer: Any) -> Iterator[tuple[str, Any]]:
    # Keras's own wrappers and cells run in loops, where there is no one output for an example.
    built_in = type(layer).__module__.startswith("keras.")
    if isinstance(layer, keras.Sequential | keras.Function):
        yield from ((child.name, child) for child in layer.layers)
    elif not built_in:
        # Automatic names change whenever the class is made anew, and attributes do not.
        own_first = sorted(vars(layer), key=lambda name: name.startswith(("_layers", "_self_")))
        for name in own_first:
            yield from _within(name, vars(layer)[name])


def _within(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, keras.Layer):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _within(f"{name}.{key}", item)


@contextmanager
def listening(layers: Mapping[str, Any], listener: Listener) -> Iterator[None]:
    """Report this thread's calls. Keras has no hooks, so each layer's method is shadowed."""
    thread = threading.get_ident()

    def heard(name: str, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return call(*args, **kwargs)
        listener(name, True, (args, kwargs))
        listener(name, False, output := call(*args, **kwargs))
        return output

    with ExitStack() as undo:
        for name, layer in layers.items():
            method = "quantized_call" if layer.quantization_mode else "call"
            # Keras would track what is set as an attribute.
            own, call = vars(layer), getattr(layer, method)
            undo.callback(
                partial(own.update, {method: call}) if method in own else partial(own.pop, method)
            )
            own[method] = partial(heard, name, call)
        yield
