"""Describe an `nn.Sequential` of standard layers, or a stock model, in JSON, and build it again."""

import inspect
from collections import OrderedDict
from typing import Any

from torch import nn

from errorbar import _limits
from errorbar.nets.network import is_plain
from errorbar.nets.pretrained import stock
from errorbar.nets.stack import ELEMENTWISE

# A saved file can name these classes and no others.
_LAYERS: dict[str, type[nn.Module]] = {
    cls.__name__: cls
    for cls in (
        *ELEMENTWISE,
        *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding, nn.Flatten, nn.Unflatten),
        *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm, nn.PReLU),
        *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d, nn.Dropout1d, nn.Dropout2d),
        *(nn.MaxPool3d, nn.AvgPool3d, nn.AdaptiveAvgPool3d, nn.AdaptiveMaxPool3d, nn.Dropout3d),
        *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.Softmax, nn.LogSoftmax),
        *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.AlphaDropout),
        *(nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d),
    )
}


def describe(net: nn.Module) -> dict[str, Any] | None:
    """Return the JSON form of `net`, or None if only the user's code can build it."""
    standard = all(type(m) in (nn.Sequential, *_LAYERS.values()) for m in net.modules())
    if not standard:
        return stock.describe(net)
    spec = _describe(net) if is_plain(net) else None
    return spec if spec and _count(spec) <= _limits.LAYERS.most else None


def rebuild(spec: dict[str, Any]) -> nn.Module:
    """Build the network that `describe` described, with new weights."""
    if "layer" not in spec:
        return stock.rebuild(spec)
    _limits.LAYERS.check(_count(spec), "Its network", "Pass the network as net=.")
    return _rebuild(spec)


def _count(spec: dict[str, Any]) -> int:
    return 1 + sum(_count(part) for _, part in spec.get("parts", ()))


def _rebuild(spec: dict[str, Any]) -> nn.Module:
    if spec["layer"] == "Sequential":
        return nn.Sequential(OrderedDict((name, _rebuild(part)) for name, part in spec["parts"]))
    cls, given = _LAYERS[spec["layer"]], spec["arguments"]
    arguments = {name: given[name] for name in _argument_names(cls) if name in given}
    return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()})


def _describe(layer: nn.Module) -> dict[str, Any]:
    if type(layer) is nn.Sequential:
        parts = [[name, _describe(part)] for name, part in zip(layer._modules, layer, strict=True)]
        return {"layer": "Sequential", "parts": parts}
    arguments = {}
    for name in _argument_names(type(layer)):
        if name == "bias":
            # Left to its default where it can be, since older torch versions lack it in places.
            if layer.bias is None and getattr(layer, "weight", None) is not None:
                arguments[name] = False
        elif hasattr(layer, name):
            arguments[name] = _plain(getattr(layer, name))
    return {"layer": type(layer).__name__, "arguments": arguments}


def _argument_names(cls: type[nn.Module]) -> list[str]:
    names = inspect.signature(cls).parameters
    return [name for name in names if name[0] != "_" and name not in ("device", "dtype")]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if hasattr(value, "item") else value
