"""Read examples as the user's own network takes them, or a built-in one for texts."""

import inspect
import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Any, final

import numpy as np
from torch import nn

from errorbar._errors import InputError
from errorbar.data.examples import Examples, open_examples
from errorbar.data.meshes import are_meshes
from errorbar.data.source import Needs, Source
from errorbar.data.sources.arrays import ArraySource
from errorbar.data.sources.batches import are_texts, is_tree
from errorbar.data.sources.datasets import TorchSource
from errorbar.data.sources.files import is_image_name
from errorbar.data.sources.opening import collected
from errorbar.data.sources.tables import TableSource
from errorbar.data.sources.trees import TreeSource
from errorbar.data.tables import Columns
from errorbar.data.token_labels import are_token_labels
from errorbar.data.tokenizer import Tokenizer
from errorbar.data.tree_examples import gather_trees
from errorbar.data.tree_inputs import TreeInputs
from errorbar.model.fitting.image_examples import ImageRequest
from errorbar.nets.base import Architecture
from errorbar.nets.factory import Factory
from errorbar.nets.pretrained.hf_text import HuggingFaceText, tokenizer_for
from errorbar.nets.pretrained.tokenizers import tokenizer_of
from errorbar.nets.wiring import form_of

_PROSE = re.compile(r"[^\W\d]\W* \W*\w|[^\W\x00-\u0dff]")  # Words, or a script with no spaces.


@final
@dataclass(frozen=True)
class NetworkInputs:
    """The network is made and looked at only where the data leave a doubt.

    Attributes:
        source: As `Factory.source`.
        given: The user's tokenizer, or None.
    """

    source: Any
    given: Any = None

    def __post_init__(self) -> None:
        if self.given is not None and not self._takes_any:
            raise InputError("tokenizer is for a network of texts. Pass that as net=.")

    def open(self, x: Any, y: Any, columns: Columns, *keys: Any, collect: bool = True) -> Source:
        form = cache(lambda: form_of(self._net)) if self._takes_any else None
        return open_examples(x, y, columns, *keys, form=form, collect=collect)

    def packed(self, request: ImageRequest) -> Examples | Source | None:
        """Return examples of packed rows; or else plain ones as they were read; None for images."""
        source, task = request.source, request.task
        own, keys = source.needs.form is not None, {"group": request.group, "time": request.time}
        first = source.example(0)[0] if own and isinstance(source, TorchSource) else None
        trees = isinstance(source, TreeSource) or is_tree(first) or task == "mesh"
        if not trees and request.is_for_images:
            return None
        whole = collected(source)
        if not own:
            return whole
        if task == "mesh" or (task in (None, "regression") and are_meshes(whole)):
            return gather_trees(source, whole, request.held_out, None, task="mesh", **keys)
        numbered = isinstance(whole, ArraySource) and _are_whole(whole.x)
        texts = numbered or (isinstance(whole, TableSource) and not self._needs_widths)
        if isinstance(whole, TreeSource) or (texts and self.tokenizer) or numbered:
            tagger = type(getattr(self._net, "get_base_model", lambda: self._net)()).__name__
            if task is None and (are_token_labels(whole.y) or "TokenClassification" in tagger):
                task = "tokens"
        if not (isinstance(whole, TreeSource) or task == "tokens" or (texts and self.tokenizer)):
            return whole
        return gather_trees(source, whole, request.held_out, self.tokenizer, task=task, **keys)

    def repacked(self, examples: Examples) -> Examples:
        """Return examples that were gathered for another network, as this one takes them."""
        if (old := examples.encoder) is None:
            return examples
        if not self._takes_any:
            raise InputError(f"The {self.source.name} network takes no texts, and only one input.")
        if examples.texts is not None:
            source = TreeSource([[*examples.texts]], None, Needs())
            new, x = TreeInputs.fit(source, (), self.tokenizer)
            return replace(examples, x=x, encoder=new.model_copy(update={"column": old.column}))
        if len({one and (one.rules, one.pad) for one in (old.tokenizer, self.tokenizer)}) > 1:
            raise InputError("The networks' tokenizers differ, so give texts, and not tokens.")
        return examples

    @property
    def _takes_any(self) -> bool:
        return not isinstance(self.source, Architecture) or self.source.takes_texts

    @property
    def _needs_widths(self) -> bool:
        return not isinstance(self.source, nn.Module | Architecture) and bool(
            inspect.signature(self.source).parameters
        )

    @cached_property
    def _net(self) -> nn.Module:
        net = Factory(self.source, 1, 1).make(1)[0]
        return net.get_submodule("backbone") if isinstance(self.source, Architecture) else net

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        if isinstance(self.source, HuggingFaceText):
            return tokenizer_for(self.source, self.given)
        return tokenizer_of(self._net, self.given) if self._takes_any else None


def or_default(net: Any, x: Any, y: Any, task: str | None) -> Any:
    """Choose the default language model for sentences, or pairs of them, that come with no net."""
    if net is not None or y is None or isinstance(x, str) or not are_texts(x):
        return net
    cells = np.array([*islice(x, 100)], dtype=object).ravel()
    prose = [isinstance(c, str) and not is_image_name(c) and _PROSE.search(c) for c in cells]
    return HuggingFaceText() if task == "tokens" or sum(map(bool, prose)) > len(cells) / 2 else None


def settled(examples: Examples, source: Any) -> tuple[Examples, Any]:
    """Give a built-in language model outputs for tokens if those have labels, and describe it."""
    if not isinstance(source, HuggingFaceText):
        return examples, source
    column = examples.encoder and examples.encoder.column
    what = f"The only input, {column!r}, is" if column else "The texts are"
    how = "tuned" if source.tune else "tuned through adapters" if source.lora else "frozen"
    note = f"{what} read by {source.model}, which is {how}."
    source = source.model_copy(update={"pooled": examples.known is None})
    return replace(examples, notes=[*examples.notes, note]), source


def _are_whole(x: Any) -> bool:
    return "int" in str(getattr(x, "dtype", None) or np.asarray(x[:1]).dtype) and np.ndim(x) == 2
