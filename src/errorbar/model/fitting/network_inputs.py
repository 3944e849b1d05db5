"""Read examples as the user's own network takes them."""

import inspect
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, final

import numpy as np
from torch import nn

from errorbar._errors import InputError
from errorbar.data.examples import Examples, open_examples
from errorbar.data.source import Source
from errorbar.data.sources.arrays import ArraySource
from errorbar.data.sources.batches import is_tree
from errorbar.data.sources.datasets import TorchSource
from errorbar.data.sources.opening import collected
from errorbar.data.sources.tables import TableSource
from errorbar.data.sources.trees import TreeSource
from errorbar.data.tables import Columns
from errorbar.data.token_labels import are_token_labels
from errorbar.data.tokenizer import Tokenizer
from errorbar.data.tree_examples import gather_trees
from errorbar.model.fitting.image_examples import ImageRequest
from errorbar.nets.base import Architecture
from errorbar.nets.factory import Factory
from errorbar.nets.pretrained.tokenizers import tokenizer_of
from errorbar.nets.wiring import form_of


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
        if self.given is not None and isinstance(self.source, Architecture):
            raise InputError("tokenizer is for a network of your own. Pass that as net=.")

    def open(self, x: Any, y: Any, columns: Columns, *keys: Any, collect: bool = True) -> Source:
        form = None if isinstance(self.source, Architecture) else cache(lambda: form_of(self._net))
        return open_examples(x, y, columns, *keys, form=form, collect=collect)

    def packed(self, request: ImageRequest) -> Examples | Source | None:
        """Return examples of packed rows; or else plain ones as they were read; None for images."""
        source, task = request.source, request.task
        own = source.needs.form is not None
        first = source.example(0)[0] if own and isinstance(source, TorchSource) else None
        if not (isinstance(source, TreeSource) or is_tree(first)) and request.is_for_images:
            return None
        whole = collected(source)
        if not own:
            return whole
        numbered = isinstance(whole, ArraySource) and _are_whole(whole.x)
        texts = numbered or (isinstance(whole, TableSource) and not self._needs_widths)
        if isinstance(whole, TreeSource) or (texts and self._tokenizer) or numbered:
            tagger = type(getattr(self._net, "get_base_model", lambda: self._net)()).__name__
            if task is None and (are_token_labels(whole.y) or "TokenClassification" in tagger):
                task = "tokens"
        if not (isinstance(whole, TreeSource) or task == "tokens" or (texts and self._tokenizer)):
            return whole
        keys = {"task": task, "group": request.group, "time": request.time}
        return gather_trees(source, whole, request.held_out, self._tokenizer, **keys)

    @property
    def _needs_widths(self) -> bool:
        return not isinstance(self.source, nn.Module) and bool(
            inspect.signature(self.source).parameters
        )

    @cached_property
    def _net(self) -> nn.Module:
        return Factory(self.source, 1, 1).make(1)[0]

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        return tokenizer_of(self._net, self.given)


def _are_whole(x: Any) -> bool:
    return "int" in str(getattr(x, "dtype", None) or np.asarray(x[:1]).dtype) and np.ndim(x) == 2
