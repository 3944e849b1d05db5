"""The built-in network for tables."""

from collections.abc import Sequence
from typing import Literal, final

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import nn

from errorbar.nets.base import Architecture
from errorbar.nets.periodic import PeriodicFeatures

_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}
_MOST_COSINES = 256


@final
class MLP(Architecture):
    """A multilayer perceptron behind a layer of gated and periodic features.

    Args:
        hidden: The width of each hidden layer.
        periodic: Learned cosines for each continuous input. A wide table gets fewer, so that
            there are at most 256 in all.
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

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> nn.Sequential:
        layers: list[nn.Module] = []
        if self.periodic or self.sparsity:
            terms = min(self.periodic, _MOST_COSINES // max(len(continuous), 1))
            features = PeriodicFeatures(inputs, continuous, terms, self.sparsity)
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
