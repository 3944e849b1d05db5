"""Load a pretrained network by name. Only safetensors are read, and no code from its files runs."""

import re
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from errorbar._errors import InputError, listing
from errorbar.nets.pretrained import hf_config, timm_source
from errorbar.nets.pretrained.fetch import fetch, folder_of, read_config, reading
from errorbar.nets.seeding import seeded

CLASSIFIER = re.compile(r"For(Image|Sequence|Audio|Video)Classification")


def load_named(name: str) -> nn.Module:
    library, _, model = name.partition(":")
    if name.endswith((".keras", ".errorbar")):
        opener = "keras.saving.load_model" if name.endswith(".keras") else "eb.load"
        raise InputError(f"Open {name} with {opener}, and pass the model.")
    if library not in ("timm", "hf") or not model:
        raise InputError(
            "A network's name is 'timm:' or 'hf:' and then a model or a folder, as in "
            f"'timm:resnet18' or 'hf:google/vit-base-patch16-224', but got {name!r}."
        )
    # Building a network draws its first weights, which must not move the caller's generator.
    with seeded(0, torch.device("cpu")), torch.inference_mode(False):
        net: Any = (_timm(model) if library == "timm" else _hugging_face(model)).eval()
    # A folder, or a classifier on the hub, may be the user's own.
    if library == "timm":
        net._errorbar_published = timm_source.is_listed(model)
    else:
        net._errorbar_published = not (folder_of(model) or CLASSIFIER.search(type(net).__name__))
    return net


def _timm(model: str) -> nn.Module:
    source = timm_source.Source.find(model)
    location = source.location or source.facts.get("hf_hub_id")
    if not location:
        raise InputError(
            f"timm has no weights for {source.name} on the Hugging Face hub. Build the network "
            "yourself, and pass the module."
        )
    with reading(location):
        facts = source.facts | {"state_dict": load_file(fetch(location, "model.safetensors"))}
        create = timm_source.library().create_model
        net = create(source.name, pretrained=True, pretrained_cfg=facts, **source.arguments)
    timm_source.forget_source(net)
    return net


def _hugging_face(model: str) -> nn.Module:
    transformers, config = hf_config.library(), read_config(model)
    hf_config.config_class(config, model)
    names = [name for name in config.get("architectures") or () if CLASSIFIER.search(name)]
    builder: Any = getattr(transformers, names[0], None) if names else transformers.AutoModel
    if builder is None:
        raise InputError(f"transformers has no {names[0]}. Load the model yourself and pass it.")
    with reading(model):
        net, gaps = hf_config.load(builder, model, use_safetensors=True)
    # An encoder's pooler is never read.
    if lacking := [key for key in sorted(gaps) if names or "pooler" not in key]:
        raise InputError(f"{model!r} has no weights for {listing(lacking)}. Save the whole model.")
    return net
