"""The softmax in logarithms, which keep confident examples apart."""

from typing import NamedTuple, final

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.ood.rows import Rows


@final
class Softmax(NamedTuple):
    """`against` is the log-odds against the `top` class, and `total` the logits' log-sum-exp."""

    top: Array
    against: Floats
    total: Floats
    log_p: Floats

    @property
    def at_top(self) -> tuple[Array, Array]:
        return np.arange(len(self.top)), self.top


def softmax_of(rows: Rows, temperature: float = 1.0) -> Softmax:
    return rows._cached(("softmax", temperature), lambda: _softmax(rows.logits / temperature))


def _softmax(logits: Floats) -> Softmax:
    top = logits.argmax(1)
    at = np.arange(len(top)), top
    highest = logits[at]
    logits -= highest[:, None]
    logits[at] = -np.inf
    against = log_sum_exp(logits)
    logits[at] = 0
    rest = np.logaddexp(0, against)
    logits -= rest[:, None]
    return Softmax(top, against, highest + rest, logits)


def log_sum_exp(logits: Floats) -> Floats:
    highest = logits.max(1)
    return highest + np.log(np.exp(logits - highest[:, None]).sum(1))
