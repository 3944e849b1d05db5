"""Embed the texts of a table's columns with a frozen language model."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from errorbar._arrays import Array
from errorbar._errors import InputError
from errorbar._progress import progress_bar
from errorbar.data.tokenizer import IDS, MASK, Tokenizer
from errorbar.nets.base import restore
from errorbar.nets.network import tensors_of
from errorbar.nets.pretrained.fetch import remembered
from errorbar.nets.pretrained.hf_text import HuggingFaceText, tokenizer_for

_TOKENS_AT_ONCE, _TEXTS_AT_ONCE, _MOST_KNOWN = 2048, 4096, 2**25
_PREFIX = "embedder."


@final
class Embedder:
    """It remembers recent embeddings, so that the folds of a comparison share them.

    Args:
        saved: The JSON form of its network.
    """

    def __init__(self, saved: dict[str, Any], net: nn.Module, tokenizer: Tokenizer) -> None:
        self._saved, self._net, self._tokenizer = saved, net.eval(), tokenizer
        self._known: dict[bytes, Array] = {}

    @classmethod
    def named(cls, model: str | None) -> "Embedder":
        return _embedder(HuggingFaceText() if model is None else HuggingFaceText(model=model))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._saved, self._net, self._tokenizer)

    def __call__(self, texts: Sequence[str]) -> Array:
        """Return `(text, dimension)`. Equal texts get equal numbers."""
        keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
        found = {key: self._known[key] for key in keys if key in self._known}
        new = [*{k: text for k, text in zip(keys, texts, strict=True) if k not in found}.items()]
        width: Any = self._net.width
        with progress_bar("Embedding", len(new), show=len(new) > 256) as show:
            for start in range(0, len(new), _TEXTS_AT_ONCE):
                own, some = zip(*new[start : start + _TEXTS_AT_ONCE], strict=True)
                tokens = self._tokenizer.tokens(some)
                for rows in self._batches([one[IDS].size for one in tokens]):
                    embeddings = self._run([tokens[row] for row in rows])
                    found.update(zip((own[row] for row in rows), embeddings, strict=True))
                    show(start := start + len(rows))
        if (len(self._known) + len(new)) * width < _MOST_KNOWN:
            self._known.update(found)
        return np.array([found[key] for key in keys], np.float32).reshape(len(keys), width)

    def _batches(self, lengths: list[int]) -> list[list[int]]:
        """Group texts of like lengths, or of equal ones if padding would change the result."""
        batches, pads = list[list[int]](), self._tokenizer.pads_end and MASK in self._tokenizer.keys
        for row in np.argsort(lengths, kind="stable"):
            fits = batches and len(batches[-1]) * lengths[row] < _TOKENS_AT_ONCE
            if not (fits and (pads or lengths[batches[-1][0]] == lengths[row])):
                batches.append([])
            batches[-1].append(row)
        return batches

    @torch.no_grad()
    def _run(self, texts: list[dict[str, Array]]) -> Array:
        def padded(key: str) -> Tensor:
            filler = (self._tokenizer.pad or 0) * (key == IDS)
            return pad_sequence([torch.from_numpy(one[key][0]) for one in texts], True, filler)

        with torch.autocast("cpu", enabled=False):
            return self._net(**{key: padded(key) for key in texts[0]}).numpy()

    def pack(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts = {"net": self._saved, "tokenizer": self._tokenizer.model_dump(mode="json")}
        weights = tensors_of(self._net).items()
        return {"embedder": facts}, {_PREFIX + k: v.detach().numpy() for k, v in weights}

    @classmethod
    def unpack(cls, content: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        facts = content["embedder"]
        net = restore(facts["net"]).build(0, 1).get_submodule("backbone")
        for name, tensor in tensors_of(net).items():
            if (saved := arrays[_PREFIX + name]).shape != tensor.shape:
                raise InputError(f"Its language model differs from the saved one in {name!r}.")
            tensor.data = torch.from_numpy(saved)
        return cls(facts["net"], net, Tokenizer(**facts["tokenizer"]))


@remembered
def _embedder(settings: HuggingFaceText) -> Embedder:
    tokenizer: Any = tokenizer_for(settings)
    return Embedder(settings.saved(), settings.build(0, 1).get_submodule("backbone"), tokenizer)
