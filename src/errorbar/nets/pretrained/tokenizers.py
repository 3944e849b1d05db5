"""Find the tokenizer of a network of texts, and take from it what can be saved as data."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch import nn

from errorbar._errors import InputError
from errorbar.data.tokenizer import IDS, MASK, TYPES, Tokenizer
from errorbar.nets.pretrained.processors import load_processor, processor_of
from errorbar.nets.wiring import own_forward


def most_tokens(net: nn.Module, config: Any) -> int | None:
    """Return how many have a position. RoBERTa's start after that of padding."""
    most = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    tables = (m for name, m in net.named_modules() if name.endswith("position_embeddings"))
    skipped = getattr(next(tables, None), "padding_idx", None)
    return most - (0 if skipped is None else skipped + 1) if most > 0 else None


def language_models_in(net: nn.Module) -> Iterator[nn.Module]:
    return (module for module in net.modules() if getattr(module, "main_input_name", "") == IDS)


def tokenizer_of(net: nn.Module, given: Any = None) -> Tokenizer | None:
    """Return None unless one is given, or `net` takes the tokens of a Hugging Face model in it."""
    takes = inspect.signature(own_forward(net)).parameters
    config: Any = getattr(next(language_models_in(net), None), "config", None)
    open_ended = any(one.kind is one.VAR_KEYWORD for one in takes.values())
    if given is None and (config is None or not (IDS in takes or open_ended)):
        return None
    if isinstance(given, str) and (given := load_processor("AutoTokenizer", name := given)) is None:
        raise InputError(f"There is no tokenizer at {name!r}. Give a model's name or folder.")
    if (found := processor_of("AutoTokenizer", config) if given is None else given) is None:
        return Tokenizer(pad=getattr(config, "pad_token_id", None))
    if not hasattr(found, "backend_tokenizer"):
        if given is None:
            return Tokenizer(pad=found.pad_token_id)
        raise InputError(
            f"tokenizer must be a fast one from transformers, or its name, not {given!r:.60}. "
            "With any other, give the tokens as x."
        )
    named = [key for key in (IDS, MASK, TYPES) if key in found.model_input_names]
    limits = [10**6, found.model_max_length, config and most_tokens(net, config)]
    # A decoder finds the last token by the padding that its own settings name.
    known = getattr(config, "pad_token_id", found.pad_token_id) == found.pad_token_id
    return Tokenizer(
        rules=found.backend_tokenizer.to_str(),
        keys=tuple(key for key in named if key == IDS or key in takes or open_ended),
        limit=min(limit for limit in limits if limit),
        cut=found.truncation_side,
        pad=found.pad_token_id,
        pads_end=known and found.pad_token_id is not None and found.padding_side == "right",
    )
