"""Describe a model that timm or transformers built in JSON, and have them build it again."""

import json
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from errorbar._errors import InputError
from errorbar.nets.pretrained import hf_config, timm_source
from errorbar.nets.pretrained.fetch import import_library, quiet
from errorbar.nets.seeding import seeded

# What shapes LoRA's layers. Its other settings choose first weights, files or modules to import.
_LORA = (
    *("task_type", "r", "lora_alpha", "lora_dropout", "rank_pattern", "alpha_pattern", "bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "fan_in_fan_out", "use_rslora", "use_dora", "lora_bias"),
)
# Attributes that do not change what a module computes.
_IDLE = {"training", "name_or_path", "num_classes", "padding_idx", "gradient_checkpointing"}
_LIBRARIES = ("errorbar.", "peft.", "timm.", "transformers.")


def describe(net: nn.Module) -> dict[str, Any] | None:
    """Return the JSON form of `net`, or None unless its library builds the same from that."""
    try:
        spec = json.loads(json.dumps(_description(net), default=sorted, allow_nan=False))
        # Only transformers promises that all its models can be built without memory.
        blank = torch.device("meta") if "transformers" in spec else nullcontext()
        with seeded(0, torch.device("cpu")), blank:
            return spec if _structure(rebuild(spec)) == _structure(net) else None
    except Exception:  # A library may refuse an altered model's settings in any way.
        return None


def rebuild(spec: dict[str, Any]) -> nn.Module:
    """Build the network that `describe` described, with new weights and with no download."""
    net = _timm(spec) if "timm" in spec else _transformers(spec)
    if "lora" in spec:
        peft = import_library("peft", extra="hf", purpose="A network with LoRA adapters")
        settings = {name: value for name, value in spec["lora"].items() if name in _LORA}
        with quiet():
            return peft.get_peft_model(net, peft.LoraConfig(**settings), spec["adapter"])
    return net


def _description(net: Any) -> dict[str, Any]:
    library = type(net).__module__.partition(".")[0]
    if library == "peft":
        ((adapter, config),) = net.peft_config.items()
        lora = {name: value for name, value in config.to_dict().items() if name in _LORA}
        return _description(net.get_base_model()) | {"adapter": adapter, "lora": lora}
    if library == "transformers":
        config = hf_config.architecture_only(net.config.to_dict(), labels=True)
        eager = net.config._attn_implementation != "sdpa"
        return {"transformers": type(net).__name__, "config": config, "eager": eager}
    if library == "timm":
        facts = net.pretrained_cfg
        name = ".".join(filter(None, (facts["architecture"], facts.get("tag"))))
        # Many users replace the last layer, and do not tell timm.
        classes = getattr(net.get_classifier(), "out_features", net.num_classes)
        arguments = getattr(net, "_model_args", {}) | {"num_classes": classes}
        return {"timm": name, "arguments": arguments}
    raise TypeError(f"{library} is not a library whose models can be rebuilt.")


def _timm(spec: dict[str, Any]) -> nn.Module:
    name, arguments = spec["timm"], spec["arguments"]
    if not timm_source.is_listed(name) or any(map(timm_source.is_reserved, arguments)):
        raise InputError(f"timm cannot build {name!r} from the file alone. Pass it as net=.")
    with quiet():
        return timm_source.library().create_model(name, pretrained=False, **arguments)


def _transformers(spec: dict[str, Any]) -> nn.Module:
    config = hf_config.make_config(spec["config"], spec["transformers"])
    classes = {cls.__name__: cls for cls in hf_config.model_classes(config)}
    if spec["transformers"] not in classes:
        raise InputError(f"transformers has no {spec['transformers']!r}. Pass it as net=.")
    attention = "eager" if spec["eager"] else "sdpa"
    with quiet():
        return classes[spec["transformers"]]._from_config(config, attn_implementation=attention)


def _structure(net: nn.Module) -> list[object]:
    """Return all that tells two networks apart, except the values of their tensors."""
    found: list[object] = [[name for name, _ in net.named_parameters()]]  # Tied ones appear once.
    for name, module in net.named_modules(remove_duplicate=False):
        own = module._parameters | module._buffers
        shapes = {slot: tensor.shape for slot, tensor in own.items() if tensor is not None}
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        foreign = [hook for hook in hooks if not _origin(hook).startswith(_LIBRARIES)]
        settings = {
            key: _plain(value)
            for key, value in vars(module).items()
            if key[0] != "_" and key not in _IDLE and _plain(value) is not None
        }
        found.append((name, _origin(type(module)), shapes, settings, len(foreign)))
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if callable(value):
        return _origin(value)
    return value if isinstance(value, int | float | str) else None


def _origin(code: Any) -> str:
    code = getattr(code, "func", code)
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}.{named.__qualname__}"
