"""Turn texts into padded tokens, without changing the tokenizer's settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, warn

MASK = "attention_mask"
_NO_LIMIT = 10**6  # A tokenizer with no limit states a huge one.


def is_tokenizer(step: Any) -> bool:
    return hasattr(step, "model_max_length") and hasattr(step, "convert_tokens_to_ids")


def tokenised(tokenizer: Any, sides: list[list[str]], limit: int | None = None) -> dict[str, Array]:
    """Texts that have more tokens than the tokenizer's limit, or this one, are cut."""
    limit = min(tokenizer.model_max_length, limit or _NO_LIMIT)
    tokens = tokenizer(*sides, padding=False, truncation=False, verbose=False)
    if max(map(len, tokens["input_ids"])) > limit:
        warn(
            f"Some texts are longer than the {limit:,} tokens that the network takes, so it does "
            "not see all of them. To score the rest, split them."
        )
        tokens = tokenizer(*sides, padding=False, truncation=True, max_length=limit)
    return padded(tokens, tokenizer.pad_token_id or 0)


def padded(tokens: Mapping[str, Any], pad: int) -> dict[str, Array]:
    """Return arrays with a mask and any padding on the right, where it shifts no positions."""
    lengths = np.array([len(row) for row in tokens["input_ids"]])
    filled = np.arange(lengths.max()) < lengths[:, None]
    arrays = {
        name: _stacked(rows, filled, pad if name == "input_ids" else 0, name)
        for name, rows in tokens.items()
    }
    real = arrays.setdefault(MASK, filled.astype(np.int64)) != 0
    if not real.any(1).all():
        raise InputError("x has a text with no tokens. Leave out empty texts.")
    if "position_ids" in arrays:
        return arrays
    order = (np.arange(real.shape[1]) + real.argmax(1)[:, None]) % real.shape[1]
    return {
        name: np.take_along_axis(values, order, 1) if values.shape == real.shape else values
        for name, values in arrays.items()
    }


def _stacked(rows: Any, filled: Array, pad: int, name: str) -> Array:
    if filled.all() or np.ndim(rows[0]) != 1:
        return to_numpy(rows, name)
    if [len(row) for row in rows] != filled.sum(1).tolist():
        raise InputError(f"{name} needs one value for each token of input_ids.")
    stacked = np.full(filled.shape, pad, dtype=np.int64)
    stacked[filled] = np.concatenate([to_numpy(row, name) for row in rows])
    return stacked
