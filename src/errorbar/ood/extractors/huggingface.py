"""Read a model from transformers: a classifier of images or texts, or a bare encoder."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar.data.sources.contents import texts_in
from errorbar.nets.pretrained import hf_config
from errorbar.nets.pretrained.named import CLASSIFIER
from errorbar.nets.pretrained.processors import processor_of
from errorbar.nets.pretrained.tokenizers import most_tokens
from errorbar.ood.extractors.base import Inputs, as_inputs, copied
from errorbar.ood.extractors.pytorch import TorchExtractor
from errorbar.ood.extractors.recipes import of_processor
from errorbar.ood.reading.anatomy import OUTPUT
from errorbar.ood.reading.pictures import Recipe
from errorbar.ood.reading.texts import MASK, is_tokenizer, padded, tokenised
from errorbar.ood.wording import in_python

_PIXELS = "pixel_values"
_NO_SOFTMAX = ("regression", "multi_label_classification")
# These make their decoder's input themselves, and their sentence classifiers read its output.
_LIKE_BART = ("bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart")


@final
class HuggingFaceExtractor(TorchExtractor):
    """`processor` is its tokenizer or image processor. Without one, the model's own is loaded."""

    def __init__(self, net: Any, processor: Any = None) -> None:
        self._config, self._given = net.config, processor
        kinds = [kind for kind in type(net).__mro__ if kind.__module__.startswith("transformers.")]
        classifier = any(CLASSIFIER.search(kind.__name__) for kind in kinds)
        if not classifier and type(net) in kinds:
            # The outputs of any other head are for each token or pixel.
            net, self.task = net.base_model, "embedding"
            if _needs_decoder_inputs(self._config):
                net = net.get_encoder()
        elif classifier and self._config.problem_type in _NO_SOFTMAX:
            self.task = "regression"
        elif classifier and self._config.num_labels > 1:
            self.task = "classification"
        super().__init__(net)
        if classifier and self._config.num_labels > 1:
            self.classes = tuple(name for _, name in sorted(self._config.id2label.items()))
        self._accepted = inspect.signature(net.forward).parameters
        named = [name for name, p in self._accepted.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        # A user's subclass inherits a main_input_name, whatever its arguments are called.
        self._main = net.main_input_name if net.main_input_name in named or not named else named[0]
        self.tokenises = self._main == "input_ids"
        self._per_token = classifier and isinstance(getattr(net, "score", None), nn.Linear)
        self._padding_matters: bool | None = None
        self._two_towers = self.task == "embedding" and all(
            hasattr(net, f"get_{kind}_features") for kind in ("image", "text")
        )

    def recipe(self) -> Recipe | None:
        return self._recipe

    def prepare(self, parts: dict[str, Any]) -> Inputs:
        x = {_PIXELS if self._two_towers else self._main: parts["0"]} if "0" in parts else parts
        if self.tokenises and (sides := texts_in(parts)):
            x = tokenised(self._tokenizer, sides, most_tokens(self.net, self._config))
        elif "1" in parts:
            raise InputError(f"Give several inputs as a dictionary, with the key {self._main!r}.")
        elif self._two_towers and _PIXELS in x:
            return as_inputs({_PIXELS: x[_PIXELS]})
        if self._main not in x and "inputs_embeds" not in x:
            raise InputError(f"x has the keys {list(x)}, but the model needs {self._main!r}.")
        # Data sets keep other columns beside the tokens. A wrapper does not say what it takes.
        wanted = self._accepted if self._main in self._accepted else (self._main, "token_type_ids")
        x = {name: part for name, part in x.items() if name in wanted or name == MASK}
        if "input_ids" in x and len(ids := x["input_ids"]) and np.ndim(ids[0]) == 1:
            x = padded(x, self._pad or 0)
        return as_inputs(x)

    def pieces(self, inputs: Inputs) -> Iterator[tuple[slice, Inputs]]:
        """Run texts one at a time if padding changes the outputs, as in FNet and XLNet."""
        mask = inputs.get(MASK) if "input_ids" in inputs else None
        if mask is not None and not mask.all() and self._padding_matters is None:
            row = int(mask.sum(1).argmin())
            both = (
                {name: values[row : row + 1] for name, values in inputs.items()},
                _bare(inputs, row),
            )
            first, second = (self.run(one, {OUTPUT: copied})[OUTPUT] for one in both)
            half = next(self.net.parameters()).element_size() < 4
            self._padding_matters = first.shape != second.shape or bool(
                np.abs(first - second).max() > (0.05 if half else 1e-4) * np.abs(second).max()
            )
        if mask is None or mask.all() or not self._padding_matters:
            yield slice(None), inputs
        else:
            yield from ((slice(row, row + 1), _bare(inputs, row)) for row in range(len(mask)))

    def _call(self, tensors: dict[str, Tensor]) -> Any:
        net: Any = self.net
        if self._two_towers:
            tower = net.get_image_features if _PIXELS in tensors else net.get_text_features
            return getattr(output := tower(**tensors), "pooler_output", output)
        mask = tensors.get(MASK) if self.tokenises else None
        if self._main in self._accepted and MASK not in self._accepted:
            tensors = {name: tensor for name, tensor in tensors.items() if name != MASK}
        if self._per_token and mask is not None and "input_ids" in tensors:
            # The model would score every token, and needs a padding token to choose among them.
            real = (mask != 0) & (tensors["input_ids"] != (-1 if self._pad is None else self._pad))
            last = (real * torch.arange(mask.shape[1], device=mask.device)).argmax(1)
            tokens = net.base_model(**tensors, use_cache=False)[0]
            return net.score(tokens[torch.arange(len(tokens)), last])
        output = net(**tensors)
        if self.task != "embedding" and getattr(output, "last_hidden_state", None) is None:
            return output
        return _embedding(net, output, mask) if getattr(output, "logits", None) is None else output

    @property
    def _pad(self) -> int | None:
        return getattr(self._config, "pad_token_id", None)

    @cached_property
    def _tokenizer(self) -> Any:
        given = getattr(self._given, "tokenizer", self._given)
        found = given if is_tokenizer(given) else processor_of("AutoTokenizer", self._config)
        if found is None:
            raise InputError(
                f"These are texts, but no tokenizer was found with the model "
                f"{self._config.name_or_path!r}. Save one beside it"
                f"{in_python(', or pass eb.ood.Network(net, preprocess=tokenizer)')}."
            )
        return found

    @cached_property
    def _recipe(self) -> Recipe | None:
        if self._main != _PIXELS and not self._two_towers:
            return None
        given = _PIXELS in getattr(self._given, "model_input_names", ())
        processor = self._given if given else processor_of("AutoImageProcessor", self._config)
        bands = getattr(hf_config.vision_part(self._config), "num_channels", 3)
        return processor and of_processor(processor, bands, format_1=self.format_1)


def _needs_decoder_inputs(config: Any) -> bool:
    return getattr(config, "is_encoder_decoder", False) and config.model_type not in _LIKE_BART


def _bare(inputs: Inputs, row: int) -> Inputs:
    """Return one example without its padding."""
    mask = inputs[MASK]
    real = np.flatnonzero(mask[row])
    tokens = slice(real[0], real[-1] + 1)
    return {
        name: values[row : row + 1, tokens] if values.shape == mask.shape else values[row : row + 1]
        for name, values in inputs.items()
    }


def _embedding(net: nn.Module, output: Any, mask: Tensor | None) -> Tensor:
    """Return one vector for each example. A dense pooler is passed over, as it is often random."""
    pooled = None if mask is not None else getattr(output, "pooler_output", None)
    if pooled is not None and not hasattr(getattr(net, "pooler", None), "dense"):
        return pooled.flatten(1)
    tokens = output[0]
    if tokens.ndim != 3:
        return tokens if tokens.ndim < 3 else tokens.flatten(2).mean(2)
    if mask is None:
        return (
            tokens[:, 0]
            if hasattr(getattr(net, "embeddings", None), "cls_token")
            else tokens.mean(1)
        )
    real = (mask != 0)[..., None]
    return tokens.float().where(real, 0).sum(1) / real.sum(1)
