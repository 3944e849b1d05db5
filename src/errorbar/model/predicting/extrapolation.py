"""Make epistemic uncertainty grow outside the training data.

Networks of one architecture tend to extrapolate alike, so their disagreement understates what
they do not know. Each column therefore adds variance of its own: the more it matters and the
further its value lies outside the training range, the more.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from errorbar._arrays import Floats
from errorbar.inference.method import Posterior
from errorbar.prediction.draws import Draws

# A column that did nothing within its range may still do something outside it.
_LEAST_IMPORTANCE = 0.05


def measure_importance(
    posterior: Posterior, x: Tensor, blocks: Sequence[slice], rng: np.random.Generator
) -> Floats:
    """Return `(column, output)`: the standard deviation that a column's values cause."""
    rows = rng.choice(len(x), min(len(x), max(32, min(256, 8192 // len(blocks)))), replace=False)
    x = x[rows]
    before, importance = posterior(x).centres.mean(0), []
    for block in blocks:
        changed = x.clone()
        changed[:, block] = x[:, block].roll(1, dims=0)
        after = posterior(changed).centres.mean(0)
        importance.append(np.sqrt(0.5 * np.mean((after - before) ** 2, axis=0)))
    return np.maximum(importance, _LEAST_IMPORTANCE)


def widen(draws: Draws, distance: Floats, importance: Floats) -> Draws:
    """Move the members apart, about their mean, by the variance that `distance` adds.

    Args:
        distance: Shape `(example, column)`.
    """
    if not distance.any():
        return draws
    # Quadratic at first, since new rows often lie just outside the range, and then linear.
    added = (np.hypot(1, distance) - 1) ** 2 @ importance**2
    centres = draws.centres
    stretch = np.sqrt(1 + added / np.maximum(centres.var(0), 1e-20))
    return draws.moved_to(centres + (stretch - 1) * (centres - centres.mean(0)))
