"""One thin extractor for each framework. None imports a framework that the user has not."""

import sys
from typing import Any

from errorbar._errors import InputError
from errorbar.ood.extractors.arrays import Precomputed
from errorbar.ood.extractors.base import Extractor
from errorbar.ood.network import Network


def extractor_for(network: Network) -> Extractor:
    net = network.net
    if net is None or (type(net) in (tuple, list) and len(net) == 2):
        return Precomputed(net)
    if hasattr(type(net), "_ood_extractor"):  # An errorbar model, from a higher layer.
        return net._ood_extractor(network)
    if _is(net, "keras", "Model"):
        from errorbar.ood.extractors.keras import KerasExtractor

        return KerasExtractor(net)
    if isinstance(net, str):
        from errorbar.nets.pretrained.named import load_named

        return _of_module(load_named(net), network.preprocess)
    if _is(net, "transformers.pipelines.base", "Pipeline"):
        own = net.tokenizer if net.model.main_input_name == "input_ids" else net.image_processor
        return _of_module(net.model, own if network.preprocess is None else network.preprocess)
    if _is(net, "torch.nn", "Module"):
        return _of_module(net, network.preprocess)
    raise InputError(
        "net must be a PyTorch, Keras, Hugging Face or errorbar model, or a name such as "
        "'timm:resnet18'; or, if x holds features, the head's (weight, bias) or None. "
        f"Got {type(net).__name__}."
    )


def _of_module(net: Any, processor: Any) -> Extractor:
    from errorbar.ood.extractors.pytorch import TorchExtractor, unwrapped

    # Not by class, so that wrappers that pass on attributes count too.
    if hasattr(net := unwrapped(net), "main_input_name") and hasattr(net, "config"):
        from errorbar.ood.extractors.huggingface import HuggingFaceExtractor

        extractor: Extractor = HuggingFaceExtractor(net, processor)
    else:
        extractor = TorchExtractor(net)
    extractor.published = getattr(net, "_errorbar_published", False)
    return extractor


def _is(net: Any, module: str, name: str) -> bool:
    """Tell whether it is of a class, whose module must then have been imported already."""
    return module in sys.modules and isinstance(net, getattr(sys.modules[module], name))
