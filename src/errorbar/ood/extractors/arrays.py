"""Features or logits that were computed elsewhere."""

from collections.abc import Collection, Mapping
from typing import Any, final

from errorbar._arrays import floats
from errorbar._errors import InputError, listing
from errorbar.ood.extractors.base import Extractor, Inputs, Take, as_inputs
from errorbar.ood.reading.anatomy import OUTPUT, Layer, Site
from errorbar.ood.rows import Linear
from errorbar.ood.wording import in_python

_HEAD = "head"


@final
class Precomputed(Extractor):
    """`x` is the features, or a dictionary of "features", "logits" and any other layers."""

    differentiable = False

    def __init__(self, head: tuple[Any, Any] | None) -> None:
        self._head = None if head is None else _linear(*head)

    def prepare(self, parts: dict[str, Any]) -> Inputs:
        inputs = as_inputs({"features": parts["0"]} if [*parts] == ["0"] else parts)
        if "features" not in inputs and (self._head or "logits" not in inputs):
            raise InputError(f"x has {listing(inputs)}, but needs the key 'features'.")
        for name in {"features", "logits"} & set(inputs):
            if inputs[name].ndim != 2 and (name, inputs[name].ndim) != ("logits", 1):
                raise InputError(
                    f"With no network, the {name} must have one row of numbers for each example, "
                    f"but have shape {inputs[name].shape}. Pool them, or pass the network."
                    + in_python(" For a single example, pass x[None].")
                )
        if self._head and inputs["features"].shape[1] != self._head.weight.shape[1]:
            raise InputError(
                f"The head's weights have shape {self._head.weight.shape}, but there are "
                f"{inputs['features'].shape[1]} features. They must be (classes, features)."
            )
        return inputs

    def expect(self, names: Collection[str]) -> None:
        """Take note of the arrays that the monitor is fitted on."""
        if self._head is None:
            self.task = "classification" if "logits" in names else "embedding"
            self.features = "features" if "features" in names else None

    def trace(self, inputs: Inputs) -> list[Layer]:
        self.expect(inputs)
        self.stages = tuple(name for name in inputs if name not in ("features", "logits"))
        names = [*self.stages, *(["features"] if "features" in inputs else [])]
        layers = [Layer(name, "array", inputs[name].shape[1:], "first") for name in names]
        return layers + (
            [Layer(_HEAD, "linear", self._head.bias.shape, "last")] if self._head else []
        )

    def linear(self, layer: str) -> Linear | None:
        return self._head if layer == _HEAD else None

    def run(self, inputs: Inputs, takes: Mapping[Site, Take]) -> dict[Site, Any]:
        return {site: take(self._at(site, inputs)) for site, take in takes.items()}

    def _at(self, site: Site, inputs: Inputs) -> Any:
        if site in (OUTPUT, Site(_HEAD)) and self._head:
            return inputs["features"] @ self._head.weight.T + self._head.bias
        output = "logits" if self.task == "classification" else "features"
        name = "features" if site.input else site.layer or output
        if name not in inputs:
            raise InputError(f"x has {listing(inputs)}, but needs the key {name!r} too.")
        return inputs[name]


def _linear(weight: Any, bias: Any) -> Linear:
    weight = floats(weight, "The head's weight")
    bias = floats([0] * len(weight) if bias is None else bias, "The head's bias")
    if weight.ndim != 2 or bias.shape != weight.shape[:1]:
        raise InputError(
            f"A head is (weight, bias) with shapes (classes, features) and (classes,), but got "
            f"{weight.shape} and {bias.shape}. A Keras kernel needs .T."
        )
    return Linear(weight, bias)
