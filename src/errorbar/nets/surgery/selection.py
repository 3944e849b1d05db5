"""Choose part of a network by the names of its modules."""

import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from errorbar._errors import InputError, listing, suggest
from errorbar.nets.surgery.tracing import feeding_output, trace

_LOOKUPS = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm)


def _as_names(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


Modules = Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]
"""Names as in `net.named_modules()`, patterns such as "layer4.*.conv1", or these words:

- "all": the whole network.
- "layers": the linear, convolutional, recurrent and attention layers, but not normalisation.
- "last": the one of those that gives the output, or the linear layers that each give a part.
- "adapters": those that peft added for LoRA.
"""


def named_modules(net: nn.Module, x: Tensor, wanted: Sequence[str]) -> list[str]:
    """Return the names that `wanted` stands for. A module's own name comes before our words."""
    known, found = dict(net.named_modules()), []
    for pattern in wanted:
        if pattern in known:
            found.append(pattern)
        elif pattern == "all":
            found.append("")
        elif pattern in ("layers", "last") and (layers := _layers(net, x)):
            found += layers if pattern == "layers" else _last(net, x, layers)
        elif pattern == "adapters" and (adapters := adapters_in(net)):
            found += adapters
        elif matches := [name for name in known if fnmatchcase(name, pattern)]:
            found += matches
        else:
            names = [*filter(None, known), "all"]
            raise InputError(f"net has no module {pattern!r}. {suggest(pattern, names)}")
    return list(dict.fromkeys(found))


def adapters_in(net: nn.Module) -> list[str]:
    ours = ("lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B", "lora_magnitude_vector")
    return [name for name, _ in net.named_modules() if name.rpartition(".")[2] in ours]


def is_inside(name: str, modules: Iterable[str]) -> bool:
    return any(not module or f"{name}.".startswith(f"{module}.") for module in modules)


def named_parameters(net: nn.Module, x: Tensor, wanted: Sequence[str]) -> list[str]:
    """Return the names of the parameters inside the `wanted` modules, in the network's order."""
    own = dict(net.named_modules())
    ids = set()
    for pattern in wanted:
        # Our words for layers mean their own weights, not those of the modules inside them.
        deep = pattern in own or pattern not in ("layers", "last")
        for name in named_modules(net, x, [pattern]):
            ids |= {
                id(parameter) for parameter in (own[name].parameters() if deep else _own(own[name]))
            }
    if not ids:
        raise InputError(f"The modules {listing(wanted)} have no weights. Name some that do.")
    return [name for name, parameter in net.named_parameters() if id(parameter) in ids]


def _layers(net: nn.Module, x: Tensor) -> list[str]:
    """Return the modules that own a matrix, in the order of their last use."""
    ended = {call.name: index for index, call in enumerate(trace(net, x))}
    owners = [
        name
        for name, module in net.named_modules()
        if not isinstance(module, _LOOKUPS) and _has_matrix(module)
    ]
    return sorted(owners, key=lambda name: ended.get(name, -1))


def _last(net: nn.Module, x: Tensor, layers: list[str]) -> list[str]:
    names = feeding_output(net, x, layers) or layers
    widths = [getattr(net.get_submodule(name), "out_features", math.inf) for name in names]
    several = len(names) > 1 and trace(net, x)[-1].output.shape[1:] == (sum(widths),)
    return names if several else names[-1:]


def _has_matrix(module: nn.Module) -> bool:
    slots = module.named_parameters(recurse=False)
    return is_parametrized(module, "weight") or any("weight" in n and p.ndim > 1 for n, p in slots)


def _own(module: Any) -> list[nn.Parameter]:
    """Return a layer's own parameters, and any from which the likes of `weight_norm` make them."""
    behind = module.parametrizations.parameters() if is_parametrized(module) else ()
    return [*module.parameters(recurse=False), *behind]
