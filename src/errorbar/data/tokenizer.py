"""Turn texts into a network's tokens, with a tokenizer that is saved as data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, final

import numpy as np
from pydantic import Field, PositiveInt

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, import_extra, warn
from errorbar._settings import Settings

IDS, MASK, TYPES = "input_ids", "attention_mask", "token_type_ids"


@final
class Tokenizer(Settings):
    """What a network of texts needs of its inputs.

    Attributes:
        rules: The JSON of the `tokenizers` library. None if the network came with no tokenizer.
        keys: The inputs that the network takes.
        limit: The most tokens that it takes. Longer texts lose their end on the `cut` side.
        pad: The number of the padding token, if it has one.
        pads_end: Padding a text's end changes nothing, so that training may batch any texts.
    """

    rules: str | None = Field(default=None, repr=False)
    keys: tuple[str, ...] = (IDS, MASK)
    limit: PositiveInt = 10**6
    cut: Literal["left", "right"] = "right"
    pad: int | None = None
    pads_end: bool = False

    def tokens(self, texts: Sequence[Any]) -> list[dict[str, Array]]:
        """Return a batch of one, with no padding, for each text or pair of texts."""
        found = self._encode([tuple(one) if np.ndim(one) else one for one in texts])
        if any(one.overflowing for one in found):
            warn(
                f"Some texts are longer than the {self.limit:,} tokens that the network takes, so "
                "it does not see all of them. To use the rest, split them."
            )
        return [*map(self._inputs, found)]

    def words(self, texts: Sequence[Any]) -> list[tuple[dict[str, Array], Array]]:
        """Also return the place of each word's first token. A string is split at its spaces."""
        split = [
            text.split() if isinstance(text, str) else np.ravel(text).tolist() for text in texts
        ]
        _require_strings([word for words in split for word in words])
        batches = []
        for words, found in zip(split, self._encode([*map(" ".join, split)]), strict=True):
            if found.overflowing:
                raise InputError(
                    f"The text {' '.join(words)!r:.60} has more than the {self.limit:,} tokens "
                    "that the network takes, so some words would have no label. Split it."
                )
            real = np.flatnonzero([sequence is not None for sequence in found.sequence_ids])
            starts = [*accumulate((len(word) + 1 for word in words), initial=0)][:-1]
            first = np.array(found.offsets)[real, 1].searchsorted(starts, "right")
            places = real.take(first, mode="clip") if len(real) else first
            batches.append((self._inputs(found), places))
        return batches

    def completed(self, batch: Any) -> Any:
        """Give token numbers the mask that hides their padding, if they came with none."""
        batch = batch if isinstance(batch, Mapping | tuple) else {IDS: batch}
        if not isinstance(batch, Mapping) or IDS not in batch:
            return batch
        ids = to_numpy(batch[IDS], IDS)
        usual = {MASK: (ids != self.pad).astype(np.int64), TYPES: np.zeros_like(ids)}
        return {**batch} | {k: usual[k] for k in usual if k in self.keys and k not in batch}

    def _encode(self, texts: Sequence[Any]) -> Any:
        _require_strings([t for one in texts for t in (one if isinstance(one, tuple) else [one])])
        if odd := [one for one in texts if isinstance(one, tuple) and len(one) != 2]:
            raise InputError(
                f"An example is a text or a pair of texts, but one is {odd[0]!r:.60}. For a label "
                "on each word, use task='tokens'."
            )
        found = self._backend.encode_batch(texts)
        if not all(map(len, found)):
            raise InputError("x has a text with no tokens. Leave out empty texts.")
        return found

    def _inputs(self, found: Any) -> dict[str, Array]:
        every = {IDS: found.ids, MASK: found.attention_mask, TYPES: found.type_ids}
        return {key: np.array([every[key]], np.int64) for key in every if key in self.keys}

    @cached_property
    def _backend(self) -> Any:
        if self.rules is None:
            raise InputError(
                "These are texts, but no tokenizer was found with the network. Pass its own, as in "
                "eb.wrap(..., tokenizer=tokenizer), or give the tokens."
            )
        library = import_extra("tokenizers", extra="hf", purpose="Reading texts")
        backend = library.Tokenizer.from_str(self.rules)
        backend.no_padding()
        backend.enable_truncation(self.limit, direction=self.cut)
        return backend


def _require_strings(texts: Sequence[Any]) -> None:
    if odd := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"x has {odd[0]!r:.60} among its texts. Give a string for each example.")
