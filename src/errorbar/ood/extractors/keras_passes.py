"""Run a Keras model up to chosen layers, as a TensorFlow graph where it can be one."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, final

import keras
import tensorflow as tf

from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar.ood.extractors.base import Inputs, arguments, blaming_net
from errorbar.ood.extractors.keras_layers import Listener, listening
from errorbar.ood.reading.anatomy import OUTPUT, Site

# Shadowed methods belong to the user's model, which threads may share.
_ONE_AT_A_TIME = threading.RLock()
_TRIAL_ROWS = 3


class _Complete(BaseException):
    """Ends a pass that has reached every site. Keras would rewrap an `Exception`."""


@final
class Passes:
    """The ways to run one model. Graphs read its variables, so they follow any new weights."""

    def __init__(self, net: Any, layers: Mapping[str, Any]) -> None:
        self._net, self._layers = net, layers
        self._graphs: dict[Hashable, _Graph] = {}

    def layer(self, call: str) -> Any:
        if (name := call.partition("#")[0]) not in self._layers:
            raise InputError(
                f"net has no layer {name!r}. Keras numbers unnamed layers as they are made, so "
                "name yours, or open the same model with keras.saving.load_model."
            )
        return self._layers[name]

    def calls(self, inputs: Inputs) -> list[tuple[str, tuple[int, ...]]]:
        """Return each call's layer and the shape of its output, in the order in which they end."""
        calls = []

        def note(name: str, is_input: bool, passed: Any) -> None:
            if not is_input:
                tensor = _first(passed)
                numeric = isinstance(tensor, tf.Tensor) and tensor.dtype.is_floating
                calls.append((name, tuple(tensor.shape) if numeric else ()))

        with _blaming_net(inputs):
            self._forward(_tensors(inputs), self._layers, note)
        return calls

    def tensors(self, inputs: Inputs, sites: Sequence[Site]) -> list[Any]:
        return self._run(tuple(sites), inputs, lambda x: self._at(x, sites))

    def gradient(self, inputs: Inputs, site: Site, direction: Floats) -> Any:
        def differentiate(x: dict[str, Any], weights: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                (tensor,) = self._at(x, [site])
            weights = tf.reshape(tf.cast(weights, tensor.dtype), tf.shape(tensor))
            (found,) = tape.gradient(tensor, x, output_gradients=weights).values()
            if found is None:
                raise InputError(
                    "net gives no gradient for its input. Take stop_gradient and casts to integers "
                    "out of it, or choose a detector that does not move the input."
                )
            return tf.convert_to_tensor(found)

        return self._run(site, inputs, differentiate, direction)

    def _run(self, key: Hashable, inputs: Inputs, function: Callable[..., Any], *more: Any) -> Any:
        kinds = tuple((name, values.dtype, values.ndim) for name, values in inputs.items())
        # Tracing costs more than a few rows do, so the first such trial goes without it.
        trial = (key, kinds) not in self._graphs and len(next(iter(inputs.values()))) <= _TRIAL_ROWS
        graph = self._graphs.setdefault((key, kinds), _Graph(function))
        with _blaming_net(inputs):
            given = _tensors(inputs), *map(tf.convert_to_tensor, more)
            return function(*given) if trial or self._net.run_eagerly else graph(*given)

    def _at(self, x: dict[str, Any], sites: Sequence[Site]) -> list[Any]:
        wanted = {(*_split(site.layer), site.input): site for site in sites if site != OUTPUT}
        found, calls = dict[Site, Any](), Counter[tuple[str, bool]]()

        def keep(name: str, is_input: bool, passed: Any) -> None:
            if site := wanted.get((name, calls[name, is_input], is_input)):
                found[site] = _first(passed)
            calls[name, is_input] += 1
            if found.keys() >= set(sites):
                raise _Complete

        with suppress(_Complete):
            output = self._forward(x, {name: self.layer(name) for name, *_ in wanted}, keep)
            named = output.get("logits") if isinstance(output, Mapping) else None
            found[OUTPUT] = _first(output if named is None else named)
            if found[OUTPUT] is None:
                raise InputError(f"net must return a tensor, but returned {output!r:.60}.")
        if missing := [site.layer for site in sites if site not in found]:
            raise InputError(f"net did not run the layer {missing[0]!r}. Pass the same network.")
        return [found[site] for site in sites]

    def _forward(self, x: dict[str, Any], layers: Mapping[str, Any], listener: Listener) -> Any:
        positional, named = arguments(x)
        given = named or (positional if len(positional) > 1 else positional[0])
        if isinstance(self._net, keras.Function) and not named:
            structure = self._net.input
            if len(keras.tree.flatten(structure)) == len(positional):
                given = keras.tree.pack_sequence_as(structure, positional)
        # The scope drops whatever a call assigns, such as a seed or a recurrent state.
        with _ONE_AT_A_TIME, _inlined(), keras.StatelessScope(), listening(layers, listener):
            return self._net(given, training=False)


@final
class _Graph:
    """A function that is traced once for all batch sizes, and again if another axis varies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._traceable = function, True
        self._specs: list[Any] = []
        self._traced: Any = None

    def __call__(self, *given: Any) -> Any:
        specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in tf.nest.flatten(given)]
        self._specs = self._specs or specs
        pairs = zip(specs, self._specs, strict=True)
        wider = [new.most_specific_common_supertype([old]) for new, old in pairs]
        if wider != self._specs:
            # A graph with an open axis would pass a size that the model refuses.
            result = self._function(*given)
            self._specs, self._traced = wider, None
            return result
        if self._traceable:
            # Either the model needs eager execution, or that will give the clearer error.
            with suppress(Exception):
                return self._compiled(given)(*given)
        result = self._function(*given)
        self._traceable = False
        return result

    def _compiled(self, given: tuple[Any, ...]) -> Any:
        if self._traced is None:
            function = tf.function(self._function, autograph=False)
            signature = tf.nest.pack_sequence_as(given, self._specs)
            self._traced = function.get_concrete_function(*signature)
        return self._traced


@contextmanager
def _inlined() -> Iterator[None]:
    """Run the Python inside any `tf.function` of the model's, whose graph would hide its layers."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextmanager
def _blaming_net(inputs: Inputs) -> Iterator[None]:
    try:
        with blaming_net(inputs, KeyError, tf.errors.OpError):
            yield
    except InputError as error:
        # Keras writes its errors in bold, over several lines.
        error.args = (" ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split()),)
        raise


def _tensors(inputs: Inputs) -> dict[str, Any]:
    return {name: tf.convert_to_tensor(values) for name, values in inputs.items()}


def _split(call: str) -> tuple[str, int]:
    name, _, number = call.partition("#")
    return name, int(number or 0)


def _first(passed: Any) -> Any:
    return next(filter(tf.is_tensor, tf.nest.flatten(passed)), None)
