"""Examples in memory that are no single array: several inputs, sizes that vary, or texts."""

from dataclasses import dataclass
from typing import Any, final

import pandas as pd

from errorbar.data.source import Batches, Source


@final
@dataclass(frozen=True, eq=False)
class TreeSource(Source):
    """Its `x` is a list of batches, each as the network takes it, and `y` has all their targets.

    Attributes:
        sizes: The number of examples in each, if there are several with targets.
    """

    sizes: tuple[int, ...] = ()

    @property
    def index(self) -> Any:
        whole = self.x[0] if len(self.x) == 1 else ()
        parts = whole.values() if isinstance(whole, dict) else whole
        parts = parts if isinstance(whole, dict | tuple) else [whole]
        return next((p.index for p in parts if isinstance(p, pd.Series | pd.DataFrame)), None)

    def batches(self, size: int | None, *, labelled: bool) -> Batches:
        return Batches(((batch, None) for batch in self.x), targets=self.y)
