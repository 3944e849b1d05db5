"""How the errors at an example's sites go together: what bands and coherent draws rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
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
        factor: Shape `(*sites, rank)`: that of a Gaussian copula of the sites. For a mesh or
            another grid, a function that makes it.
        conformal: The `scores` are those of examples that served nothing else.
    """

    scores: Floats | None = None
    factor: Any = None
    conformal: bool = False

    def for_sites(self, shape: tuple[int, ...]) -> "Together":
        """Stretch the copula over another grid, such as a finer one."""
        if self.factor is None or self.factor.shape[:-1] == shape:
            return self
        return replace(self, factor=partial(_stretched, self.factor, shape))

    def factor_for(self, shape: tuple[int, ...]) -> Floats | None:
        if not callable(self.factor):
            return self.factor
        factor = self.factor()
        return np.pad(factor, [(0, shape[0] - len(factor)), *[(0, 0)] * len(shape)])

    def each(self, examples: int) -> Array:
        return np.broadcast_to(np.array([self], dtype=object), examples)


def _stretched(factor: Floats, shape: tuple[int, ...]) -> Floats:
    pairs = zip(factor.shape[:-1], shape, strict=True)
    return factor[np.ix_(*(np.arange(new) * old // new for old, new in pairs))]


def at_sites(each: Array, shape: tuple[int, ...], keys: Sequence[Any]) -> Array:
    """Keep what holds for some of the sites. The scores are those of all together."""
    if all(isinstance(key, slice) and key == slice(None) for key in keys):
        return each
    new = {}
    for one in {*each}:
        factor = one.factor_for(shape)
        new[one] = replace(
            one,
            scores=None,
            factor=None if factor is None else select(factor, keys),
            conformal=False,
        )
    return np.array([new[one] for one in each], dtype=object)
