"""Keep a sample of a stream that is too long for memory, and read the whole again if need be."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from errorbar.data.source import Source
from errorbar.data.sources.opening import joined_batches

_MOST_BYTES, _FEWEST_EXAMPLES = 2**26, 256


@final
@dataclass(frozen=True)
class Stream:
    """What a sample was taken from.

    Attributes:
        source: None if it could be read only once.
    """

    source: Source | None
    examples: int


def sampled(source: Source) -> tuple[Source, Stream | None]:
    """Return a stream's examples; or some of its batches, drawn evenly, and the whole."""
    rng, kept = np.random.default_rng(0), list[tuple[float, int, int, Any]]()
    size = examples = total = 0
    for index, (x, y) in enumerate(source.batches(256, labelled=True).pairs):
        if y is None:
            return joined_batches(source, [(x, y)]), None  # It says what is missing.
        heapq.heappush(kept, (rng.random(), index, own := _bytes([x, y]), (x, y)))
        size, examples, total = size + own, examples + len(y), total + len(y)
        while size > _MOST_BYTES and examples - len(kept[0][3][1]) >= _FEWEST_EXAMPLES:
            _, _, own, (_, y) = heapq.heappop(kept)
            size, examples = size - own, examples - len(y)
    sample = joined_batches(source, [one[3] for one in sorted(kept, key=lambda one: one[1])])
    again = None if isinstance(source.x, Iterator) else source
    return sample, Stream(again, total) if examples < total else None


def _bytes(batch: Any) -> int:
    if isinstance(batch, Mapping | list | tuple):
        return sum(map(_bytes, batch.values() if isinstance(batch, Mapping) else batch))
    return len(batch) if isinstance(batch, str) else int(getattr(batch, "nbytes", 8))
