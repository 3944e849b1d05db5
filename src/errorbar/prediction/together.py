"""How the errors at an example's sites go together: what bands and coherent draws rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.prediction.indexing import select

# A share that is asked for is rounded up to one of these.
SHARES = np.array(
    [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 1]
)


@final
@dataclass(frozen=True, eq=False)
class Together:
    """What other examples, with true values, have shown.

    Attributes:
        scores: Shape `(example, share)`: how far each one's band had to be stretched to hold each
            of the `SHARES` of its sites.
        factor: Shape `(*sites, rank)`: that of a Gaussian copula of the sites.
        conformal: The `scores` are those of examples that served nothing else.
    """

    scores: Floats | None = None
    factor: Floats | None = None
    conformal: bool = False

    def for_sites(self, shape: tuple[int, ...]) -> "Together":
        """Other sites than those of the copula err independently."""
        if self.factor is None or self.factor.shape[:-1] == shape:
            return self
        return replace(self, factor=np.zeros((*shape, 0)))

    def each(self, examples: int) -> Array:
        return np.broadcast_to(np.array([self], dtype=object), examples)


def at_sites(each: Array, keys: Sequence[Any]) -> Array:
    """Keep what holds for some of the sites. The scores are those of all together."""
    if all(isinstance(key, slice) and key == slice(None) for key in keys):
        return each
    new = {one: Together() for one in {*each}}
    new |= {one: Together(None, select(one.factor, keys)) for one in new if one.factor is not None}
    return np.array([new[one] for one in each], dtype=object)
