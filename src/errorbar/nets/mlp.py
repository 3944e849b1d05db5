"""The built-in network for tables."""

from collections.abc import Sequence
from typing import Literal, Self, final

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import nn

from errorbar._errors import InputError
from errorbar.nets.base import Architecture
from errorbar.nets.embedding import NumericalEmbedding

_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}
_MOST_OF_A_KIND = 256
_MOST_COLUMNS_FOR_STEPS = 64


@final
class MLP(Architecture):
    """A multilayer perceptron behind a layer of gates, cosines and steps.

    Args:
        hidden: The width of each hidden layer.
        periodic: Learned cosines for each continuous input. A wide table gets fewer, so that
            there are at most 256 in all.
        steps: Learned steps for each continuous input, with the same limit. They need cosines.
            At None, the default method takes 8 if there are at most 64 such inputs, and other
            methods none.
        jitter: The standard deviation of the noise that training adds to the cosines and steps.
            At None, it is 0.3 for classes if there are steps, and otherwise 0.
        sparsity: The L1 penalty that switches off useless inputs, divided by the square root of
            the number of rows. With this and `periodic` at zero, the network is a plain MLP.
        activation: The function after each hidden layer.
        dropout: The rate after each hidden layer.
    """

    name = "mlp"

    hidden: tuple[PositiveInt, ...] = (64, 64, 64)
    activation: Literal["silu", "relu", "gelu", "tanh"] = "silu"
    dropout: float = Field(default=0.0, ge=0, lt=1)
    periodic: NonNegativeInt = 4
    sparsity: NonNegativeFloat = 0.1
    steps: NonNegativeInt | None = Field(default=None, exclude_if=lambda steps: steps is None)
    jitter: NonNegativeFloat | None = Field(default=None, exclude_if=lambda jitter: jitter is None)

    @model_validator(mode="after")
    def _steps_have_cosines(self) -> Self:
        if (self.steps or self.jitter) and not self.periodic:
            raise InputError("An MLP's steps and jitter need periodic to be 1 or more.")
        return self

    def _suited(self, continuous: int, *, classes: bool, steps: bool) -> Self:
        """Choose what was left at None, given whether the method gains from `steps`."""
        chosen: dict[str, float] = {}
        fitting = self.periodic and 0 < continuous <= _MOST_COLUMNS_FOR_STEPS
        if self.steps is None and steps and fitting:
            chosen["steps"] = 8
        if self.jitter is None and classes and (chosen or self.steps):
            chosen["jitter"] = 0.3
        return self.model_copy(update=chosen)

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> nn.Sequential:
        layers: list[nn.Module] = []
        if self.periodic or self.sparsity:
            most = _MOST_OF_A_KIND // max(len(continuous), 1)
            features = NumericalEmbedding(
                inputs,
                continuous,
                cosines=min(self.periodic, most),
                steps=min(self.steps or 0, most),
                sparsity=self.sparsity,
                jitter=self.jitter or 0.0,
            )
            layers, inputs = [features], features.outputs
        for width in self.hidden:
            layers += [_linear(inputs, width, gain=1.0), _ACTIVATIONS[self.activation]()]
            if self.dropout:
                layers.append(nn.Dropout(self.dropout))
            inputs = width
        # A small last layer starts every member near the marginal distribution of the target.
        return nn.Sequential(*layers, _linear(inputs, outputs, gain=0.1))


def _linear(inputs: int, outputs: int, *, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain * inputs**-0.5)
    nn.init.zeros_(layer.bias)
    return layer
