"""Language models from transformers, with a new last layer."""

import copy
import re
from collections.abc import Sequence
from typing import Any, Self, final

import torch
from pydantic import Field, JsonValue, PositiveInt, model_validator
from torch import Tensor, nn

from errorbar._errors import InputError, listing
from errorbar.data.tokenizer import MASK, Tokenizer
from errorbar.nets.base import Architecture
from errorbar.nets.layers import small, with_last_layer
from errorbar.nets.pretrained import hf_config
from errorbar.nets.pretrained.fetch import (
    Location,
    import_library,
    quiet,
    read_config,
    reading,
    remembered,
)
from errorbar.nets.pretrained.hugging_face import HuggingFace
from errorbar.nets.pretrained.tokenizers import tokenizer_of

# What models call the projections of attention's queries and values, or of those with its keys.
_ADAPTED = r".*\.((q|v|query|value|qkv)(_lin|_proj)?|c_attn|Wqkv|query_key_value|in_proj)"


@final
class HuggingFaceText(Architecture):
    """A language model from transformers, with a new last layer. Its tokenizer reads the texts.

    By default only that layer learns, so each text passes through the model once.

    Args:
        model: A repository on the hub, or a folder written by `save_pretrained`. The default is
            for English.
        tune: Train all its weights too.
        lora: Train adapters of this rank instead, on attention's queries and values (Hu et al.,
            2022).
        pooled: The last layer takes the mean over a text's tokens. Token labels switch that off.
        pretrained: Start from the model's weights.
        dropout: The rate before the last layer.
        config: What to use in place of the model's config.json.
    """

    name = "hf_text"
    takes_texts = True

    model: Location = "sentence-transformers/all-MiniLM-L6-v2"
    tune: bool = False
    lora: PositiveInt | None = None
    pooled: bool = True
    pretrained: bool = True
    dropout: float = Field(default=0.0, ge=0, lt=1)
    config: dict[str, JsonValue] | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _trains_one_way(self) -> Self:
        if self.tune and self.lora:
            raise InputError("tune trains all the weights, and lora only adapters. Choose one.")
        return self

    @property
    def self_contained(self) -> bool:
        return not self.pretrained and self.config is not None

    def saved(self) -> dict[str, Any]:
        config = hf_config.architecture_only(_config(self).to_dict())
        own = {"model": config["model_type"], "pretrained": False, "config": config}
        return self.model_copy(update=own).spec()

    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> nn.Sequential:
        backbone = self._backbone()
        net = with_last_layer(None, backbone, backbone.width, outputs, self.dropout)
        if not self.pooled:  # Tokens are like the pixels of an image of one row.
            net.last = small(nn.Conv2d(backbone.width, outputs, 1))
        return net.train()

    def _backbone(self) -> "_Features":
        model = copy.deepcopy(_template(self._plain)) if self.pretrained else _create(self)
        for name, weight in model.named_parameters():
            weight.requires_grad = self.tune and "pooler" not in name
        if self.lora:
            peft = import_library("peft", extra="hf", purpose="A network with LoRA adapters")
            layers = (n for n, m in model.named_modules() if not m._modules)
            if not (adapted := [name for name in layers if re.fullmatch(_ADAPTED, name)]):
                raise InputError(
                    f"No attention was found in {self.model!r}. Add adapters with peft yourself, "
                    "and pass the module as net=."
                )
            settings = peft.LoraConfig(r=self.lora, lora_alpha=16, target_modules=adapted)
            with quiet():
                model = peft.inject_adapter_in_model(settings, model)
        return _Features(model, pooled=self.pooled)

    @property
    def _plain(self) -> "HuggingFaceText":
        """The settings on which the model's files depend."""
        return HuggingFaceText(model=self.model, pretrained=self.pretrained, config=self.config)


def for_texts(net: Any) -> Any:
    """Settle whether "hf:NAME" is a model of texts. Any other network stays as it is."""
    if not isinstance(net, HuggingFace):
        return net
    given = read_config(net.model) if net.config is None else net.config
    known = hf_config.library().models.auto.tokenization_auto.TOKENIZER_MAPPING_NAMES
    images = hf_config.library().MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if given.get("model_type") not in known or hf_config.config_class(given, net.model) in images:
        return net
    return HuggingFaceText(**dict(net))


def tokenizer_for(net: HuggingFaceText, given: Any = None) -> Tokenizer | None:
    return _tokenizer(net._plain) if given is None else tokenizer_of(_template(net._plain), given)


@final
class _Features(nn.Module):
    """Gives the last hidden state of each token, or their mean."""

    def __init__(self, model: Any, *, pooled: bool) -> None:
        super().__init__()
        self.model, self.pooled, self.width = model, pooled, model.config.hidden_size

    def forward(self, input_ids: Tensor, **others: Tensor) -> Tensor:
        states = self.model(input_ids=input_ids, **others)[0]
        mask = others.get(MASK, torch.ones_like(input_ids))[..., None]
        return (states * mask).sum(1) / mask.sum(1).clamp(min=1) if self.pooled else states


@remembered
def _config(settings: HuggingFaceText) -> Any:
    given = read_config(settings.model) if settings.config is None else settings.config
    with reading(settings.model):
        return hf_config.make_config(hf_config.architecture_only(given), settings.model)


@remembered
def _tokenizer(settings: HuggingFaceText) -> Tokenizer | None:
    return tokenizer_of(_template(settings), settings.model)


@remembered
def _template(settings: HuggingFaceText) -> nn.Module:
    return _create(settings)


def _create(settings: HuggingFaceText) -> nn.Module:
    config, builder = copy.deepcopy(_config(settings)), hf_config.library().AutoModel
    # Fused attention has no second derivatives, and its dropout cannot be seen.
    keywords, gaps = {"attn_implementation": "eager"}, set[str]()
    with reading(settings.model):
        if settings.pretrained:
            model, gaps = hf_config.load(builder, settings.model, config=config, **keywords)
        else:
            model = builder.from_config(config, trust_remote_code=False, **keywords)
    if model.main_input_name != "input_ids":
        raise InputError(f"{settings.model!r} is not a model of texts. Name another.")
    # A pooler is never read, and nor is the decoder of a model that has an encoder.
    if lacking := [key for key in sorted(gaps) if "pooler" not in key and "decoder." not in key]:
        raise InputError(f"{settings.model!r} has no weights for {listing(lacking)}.")
    return model.get_encoder() if config.is_encoder_decoder else model
