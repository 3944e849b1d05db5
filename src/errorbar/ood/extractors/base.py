"""All that a framework must do: list layers, run once, and differentiate by the input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from errorbar._arrays import Array, Floats, to_numpy
from errorbar._errors import ErrorbarError, InputError
from errorbar.data.image_files.folders import is_image
from errorbar.data.source import Batches
from errorbar.ood.reading.anatomy import Layer, Site, Task
from errorbar.ood.reading.pictures import Recipe
from errorbar.ood.rows import Linear
from errorbar.ood.wording import in_python, named

# A batch, by the names of the network's arguments. Positional ones are "0", "1" and so on.
Inputs: TypeAlias = dict[str, Array]
Take: TypeAlias = Callable[[Any], Any]

_OR_PREPROCESS = ", or pass eb.ood.Network(net, preprocess=...)"


class Extractor(ABC):
    """One network. It is as it was whenever none of these methods is running.

    Attributes:
        task: If the network says what it does.
        classes: The labels that its logits stand for, if it knows them.
        features: The layer whose output is the last features, if it knows better than a search.
        stages: Likewise, the layers that stand for it from early to late.
        input_std: What a change of 1 in an input is in pixel values of 0..1, for each channel.
        bands, size: Those that an image needs, if the network shows them.
        keywords, symbols: The names of its arguments; in Keras, its symbolic inputs by name.
        tokenises: Whether `prepare` takes texts.
        published: Whether its weights are stock ones, and so were not trained on the user's data.
        format_1: Images must be prepared as they were when a monitor of that format was fitted.
    """

    task: Task | None = None
    classes: tuple[Any, ...] = ()
    features: str | None = None
    stages: tuple[str, ...] | None = None
    input_std: tuple[float, ...] = (1.0,)
    differentiable = True
    bands: int | None = None
    size: tuple[int, int] | None = None
    keywords: Collection[str] = ()
    symbols: Mapping[str, Any] = {}
    tokenises = False
    published = False
    format_1 = False

    def open(self, x: Any, y: Any, *, labelled: bool) -> Batches | None:
        """Return batches of its arguments, if it reads data in a way of its own."""
        return None

    def prepare(self, parts: dict[str, Any]) -> Inputs:
        """Turn the parts of a batch, as the user gave them, into the network's arguments."""
        return as_inputs(parts)

    def mask(self, inputs: Inputs) -> Array | None:
        """Return shape `(example, token)` with zero for padding, if the batch has such a thing."""
        return inputs.get("attention_mask")

    def seen(self, inputs: Inputs) -> Floats | None:
        """Say which examples it was trained on, if it can tell.

        The columns are those of `Prediction._seen`, and whether it would have recognised each.
        """
        return None

    def signature(self) -> Floats | None:
        """Return numbers that tell it from any other network, in place of a made-up input's."""
        return None

    def pieces(self, inputs: Inputs) -> Iterator[tuple[slice, Inputs]]:
        """Yield the rows that can run together without changing each other's results."""
        yield slice(None), inputs

    def recipe(self) -> Recipe | None:
        """Return how images are prepared, if the network says."""
        return None

    def takes_bytes(self, shape: Sequence[int]) -> bool:
        """Tell whether images of this shape in uint8 are what it takes, with no preparation."""
        return False

    def laid_out(self, images: Array) -> Array:
        """Turn `(example, band, height, width)` into the order of axes that it takes."""
        return images

    @abstractmethod
    def trace(self, inputs: Inputs) -> list[Layer]:
        """Return the calls whose output starts with the batch axis, in the order in which they end.

        `inputs` holds three examples.
        """

    @abstractmethod
    def linear(self, layer: str) -> Linear | None:
        """Return a layer's present weights, or None if it is not linear."""

    @abstractmethod
    def run(self, inputs: Inputs, takes: Mapping[Site, Take]) -> dict[Site, Any]:
        """Run in evaluation mode, and return what each function makes of the tensor at its site.

        A function gets a NumPy array or a torch tensor of at least single precision, at once,
        before a later layer can overwrite it.
        """

    def gradient(self, inputs: Inputs, site: Site, direction: Floats) -> Array:
        """Differentiate the sum of `direction` times the tensor at `site` by the only input.

        `direction` has as many numbers as that tensor, but perhaps fewer axes.
        """
        raise InputError("These features come with no network to differentiate.")


def as_inputs(parts: Mapping[str, Any]) -> Inputs:
    inputs = {name: to_numpy(part, "x") for name, part in parts.items()}
    for values in inputs.values():
        if values.dtype.kind == "U" and values.size and is_image(first := str(values.flat[0])):
            raise InputError(f"There is no file {first}. Check the paths of the images.")
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise InputError(
                f"The network needs a batch of numbers, but got type {values.dtype} and shape "
                f"{values.shape}. Convert it{in_python(_OR_PREPROCESS)}."
            )
    if len({len(values) for values in inputs.values()}) != 1:
        shapes = {name: values.shape for name, values in inputs.items()}
        raise InputError(f"All parts of x need one row for each example, but have shapes {shapes}.")
    return inputs


def size_of(inputs: Inputs) -> int:
    return len(next(iter(inputs.values())))


def arguments(inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional arguments and the keywords."""
    positional = [value for name, value in inputs.items() if name.isdigit()]
    return positional, {name: value for name, value in inputs.items() if not name.isdigit()}


def copied(tensor: Any) -> Array:
    return np.array(to_numpy(tensor, "net's output"))


@contextmanager
def blaming_net(inputs: Inputs, *errors: type[Exception]) -> Iterator[None]:
    """Explain a failure inside the user's network. Its traceback stays attached as the cause."""
    caught: tuple[type[Exception], ...]
    caught = (AssertionError, IndexError, RuntimeError, TypeError, ValueError, *errors)
    try:
        yield
    except ErrorbarError:
        raise
    except caught as error:
        batch = ", ".join(f"shape {v.shape} and type {v.dtype}" for v in inputs.values())
        raise InputError(
            f"{in_python('net') or 'The network'} failed on a batch of {batch}: "
            f"{str(error).strip().rstrip('.')[:300]}. Give {named('x')} as the network takes it"
            f"{in_python(_OR_PREPROCESS)}."
        ) from error
