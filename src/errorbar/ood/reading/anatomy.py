"""What a network's layers are, which one is its head, and what its outputs mean."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, final

import numpy as np
from pydantic import Field

from errorbar._errors import InputError, count, listing, suggest
from errorbar._settings import Settings
from errorbar.data.tables import Columns, Schema
from errorbar.ood.wording import in_python

Task = Literal["classification", "regression", "embedding"]
Outputs = Literal["logits", "probabilities", "log-probabilities"]
_STAGES = 4


@final
class Layer(NamedTuple):
    """One call of a layer.

    Attributes:
        name: The calls of a layer that runs several times are "name#0", "name#1" and so on.
        kind: Its class.
        shape: That of its output for one example.
        channels: Whether the output's channels are its "first" or its "last" axis.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    channels: Literal["first", "last"]

    @property
    def width(self) -> int:
        """The number of channels."""
        return self.shape[0 if self.channels == "first" else -1] if self.shape else 1

    @property
    def positions(self) -> int:
        """The number of places or tokens that each channel has."""
        return int(np.prod(self.shape)) // max(self.width, 1)


@final
class Site(NamedTuple):
    """The output of a layer's call, or its input. With no layer, the network's output."""

    layer: str = ""
    input: bool = False


OUTPUT = Site()
# The name and kind of a layer that comes before all weights, so that training left no mark on it.
ENCODED = "inputs"


@final
class Anatomy(Settings):
    """The facts that decide which detectors can work.

    Attributes:
        layers: In the order in which their calls end.
        head: The linear layer that gives the outputs, if there is one.
        features: Where the last features are, if there are any.
        width: How many they are.
        classes: The number of logits; 0 unless the network is a classifier.
        outputs: What a classifier with no head returns.
        differentiable: Whether the inputs can be moved along a gradient.
        inputs: The name, the shape for one example and the type of each input.
        columns: If the inputs were a table's columns, their names.
        layout: How those are read, if they are features from elsewhere.
        reading: The user's settings that also hold for later tables.
    """

    task: Task
    layers: tuple[Layer, ...]
    stages: tuple[str, ...]
    head: str | None
    features: Site | None
    width: int
    classes: int
    outputs: Outputs = "logits"
    differentiable: bool
    inputs: tuple[tuple[str, tuple[int, ...], str], ...]
    columns: tuple[str, ...] = ()
    layout: Schema | None = Field(default=None, exclude_if=lambda layout: layout is None)
    reading: Columns = Field(default=Columns(), exclude_if=lambda given: given == Columns())

    def lacks(self, needs: Sequence[str]) -> str:
        """Say which of a detector's needs is not met, and how to meet it; or return ""."""
        faults = {
            "features": self.features is None and "features, but there are only logits",
            "logits": not self.classes
            and "a classifier's logits. Use mahalanobis, dknn or auto"
            + in_python(", or if net is one, say eb.ood.Network(net, task='classification')"),
            "true logits": self.outputs != "logits"
            and f"logits, but the network gives {self.outputs}. Take off its softmax",
            "head": self.head is None
            and "the weights of a last linear layer, and none gives this network's outputs",
            "gradient": not self.differentiable
            and "gradients, so a network with one input of continuous numbers",
        }
        return next((str(faults[need]) for need in needs if faults[need]), "")


def find_layer(layers: Sequence[Layer], choice: str | int) -> Layer:
    """Return the layer with this name, or this index in the list that `eb.ood.layers` gives."""
    if not isinstance(choice, str):
        if -len(layers) <= choice < len(layers):
            return layers[choice]
        raise InputError(
            f"There is no layer {choice}, as the network has {count(len(layers), 'layer')}."
            + in_python(" eb.ood.layers lists them.")
        )
    named = {layer.name: layer for layer in layers}
    if choice in named:
        return named[choice]
    if calls := [name for name in named if name.startswith(f"{choice}#")]:
        raise InputError(f"{choice!r} runs {len(calls)} times. Name one call: {listing(calls)}.")
    advice = (
        suggest(choice, named) + in_python(" eb.ood.layers lists them.")
        if named
        else "It shows none."
    )
    raise InputError(
        f"The network runs no layer {choice!r} with an output for each example. {advice}"
    )


def stages_of(layers: Sequence[Layer], head: str | None) -> tuple[str, ...]:
    """Choose a few layers from early to late: the ends of resolutions, or of repeated blocks."""
    names = [layer.name for layer in layers]
    body = list(layers[: names.index(head)] if head in names else layers[:-1])
    images = [one for one in body if len(one.shape) > 2 and one.positions > 1]
    # The last layer of a resolution is often inside the next stage, so whole stages come first.
    whole = _whole_stages(images, names)
    last_of_size = {one.positions: one.name for one in whole or images}
    tokens = [one for one in body if len(one.shape) == 2 and one.channels == "last"]
    blocks = [] if whole and len(last_of_size) > 1 else next(iter(_runs(whole or tokens)), [])
    if len(blocks) < 2 and len(last_of_size) > 1:
        return tuple(sorted(last_of_size.values(), key=names.index)[-_STAGES:])
    if len(blocks) < 2:
        maps = [one for one in body if one.positions > 1] or body
        common = Counter(one.shape for one in maps).most_common(1)
        alike = [one for one in maps if one.shape == common[0][0]]
        blocks = [one.name for one in (alike if maps is not body else body)]
    ends = np.ceil(np.arange(1, _STAGES + 1) * len(blocks) / _STAGES).astype(int) - 1
    return tuple(dict.fromkeys(blocks[end] for end in ends)) if blocks else ()


def _whole_stages(layers: Sequence[Layer], names: Sequence[str]) -> list[Layer]:
    """Return a run of numbered blocks that hold most of the network, if there is one."""
    inside = Counter(name[:at] for name in names for at, mark in enumerate(name) if mark == ".")
    for run in _runs([one for one in layers if one.name in inside]):
        if 2 * sum(inside[name] + 1 for name in run) > len(names):
            return [one for one in layers if one.name in run]
    return []


def _runs(layers: Sequence[Layer]) -> list[list[str]]:
    """Return runs of numbered layers of one class, such as "encoder.layer.N", outermost first."""
    runs: dict[tuple[str, str], list[str]] = {}
    for layer in layers:
        if numbered := re.fullmatch(r"(.*\D|)\d+", layer.name):
            runs.setdefault((numbered[1], layer.kind), []).append(layer.name)
    found = [(-place.count("."), len(run), run) for (place, _), run in runs.items() if len(run) > 1]
    return [run for *_, run in sorted(found, reverse=True)]
