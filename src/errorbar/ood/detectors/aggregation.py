"""Join the scores of several layers or detectors, by what each gives on held-out examples."""

from typing import Literal, get_args

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.ood.known import UnsuitableError
from errorbar.ood.thresholds import at_least

Aggregation = Literal["fisher", "variance", "mean"]
AGGREGATIONS: tuple[Aggregation, ...] = get_args(Aggregation)


def telling(how: Aggregation, reference: Floats) -> Array:
    """Return the indices of the parts that can be scaled. `reference` is `(part, example)`."""
    if how == "mean":
        if reference.min() < 0:
            raise UnsuitableError(
                "has negative scores, whose order a division by their mean may turn round. "
                "Use aggregation='variance' or 'fisher'"
            )
        return np.arange(len(reference))
    varies = np.flatnonzero(reference.std(1) > 1e-12 * np.abs(reference).max(1))
    if not len(varies):
        raise UnsuitableError("gives all held-out examples one score. Check that they differ")
    return varies


def aggregate(how: Aggregation, reference: Floats, scores: Floats) -> Floats:
    """Both arrays are `(part, example)`, and each row of `reference` is sorted."""
    mean = reference.mean(1, keepdims=True)
    if how == "mean":
        return (scores / (mean + 1e-7)).mean(0)
    standard = ((scores - mean) / reference.std(1, keepdims=True)).mean(0)
    if how == "variance":
        return standard
    size = reference.shape[1]
    above = np.array(list(map(at_least, reference, scores)))
    # Examples beyond every held-out score would all tie, and a p-value ignores tiny differences.
    weight = np.where(above.any(0), 1e-7, 1)
    return -2 * np.log((1 + above) / (1 + size)).sum(0) + weight * np.arcsinh(standard)
