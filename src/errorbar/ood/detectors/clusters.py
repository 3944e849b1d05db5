"""Distances from small clusters of training examples, which stand in for a bank of them."""

from collections.abc import Iterator
from typing import final

import numpy as np

from errorbar._arrays import Floats, row_blocks
from errorbar.ood.detectors.base import FeatureDetector, Needs
from errorbar.ood.detectors.plans import State
from errorbar.ood.known import FEWEST, Known, UnsuitableError
from errorbar.ood.rows import Rows, Tap, lengths, unit
from errorbar.ood.summaries import Sample

_DIRECTIONS = 3
_PRIOR_ROWS = 5  # The weight in each cluster of a round covariance that all share.


@final
class Clusters(FeatureDetector):
    """The Mahalanobis distance from the nearest of many small clusters, on features of length 1.

    It finds much of what `DKNN` finds, but keeps no example. Each cluster stands for 10 to 19
    distinct ones, with their mean and three principal directions.
    """

    name = "clusters"

    def _needs(self, tap: Tap) -> Needs:
        yield Sample(tap, whole=True)

    def fit(self, known: Known) -> State:
        z = np.unique(unit(known.rows.features).astype(np.float32), axis=0).astype(np.float64)
        if len(z) < FEWEST or np.ptp(z, axis=0).max() < 1e-6:
            raise UnsuitableError(f"needs {FEWEST} examples that differ in direction. Give more")
        parts = list(_bisected(z))
        centres = np.array([part.mean(0) for part in parts])
        spreads = [_capped(part - centre) for part, centre in zip(parts, centres, strict=True)]
        _, values, vectors = zip(*(np.linalg.svd(one, False) for one in spreads), strict=True)
        scatter = np.array([one[:_DIRECTIONS] ** 2 for one in values])
        ridge = _PRIOR_ROWS * np.mean(np.concatenate(spreads) ** 2)
        # The share of a squared distance along each direction that does not count.
        excused = np.sqrt(scatter / (scatter + ridge))[..., None]
        return {"centres": centres, "directions": excused * [one[:_DIRECTIONS] for one in vectors]}

    def score(self, state: State, rows: Rows) -> Floats:
        origin = state["centres"].mean(0)  # Around it, the expanded squares cancel far less.
        z, centres = unit(rows.features) - origin, state["centres"] - origin
        offsets, found = np.einsum("kd,krd->kr", centres, state["directions"]), lengths(z) ** 2
        for block in row_blocks(len(z), offsets.size, cells=2**21):
            along = np.tensordot(z[block], state["directions"], (1, 2)) - offsets
            squares = lengths(centres) ** 2 - 2 * z[block] @ centres.T - (along**2).sum(2)
            found[block] += squares.min(1)
        return np.sqrt(np.maximum(found, 0))


def _bisected(z: Floats) -> Iterator[Floats]:
    """Split the rows by 2-means again and again, leaving at least `FEWEST` on each side."""
    waiting = [z]
    while waiting:
        if len(part := waiting.pop()) < 2 * FEWEST:
            yield part
            continue
        centred, sizes = part - part.mean(0), np.arange(FEWEST, len(part) - FEWEST + 1)
        direction = centred[lengths(centred).argmax()]
        for _ in range(8):  # Towards the principal direction.
            direction = centred.T @ (centred @ direction)
            direction /= np.abs(direction).max()
        for _ in range(4):
            order = (along := centred @ direction).argsort(kind="stable")
            between = along[order].cumsum()[sizes - 1] ** 2 / (sizes * (len(part) - sizes))
            lower, upper = np.split(order, [sizes[between.argmax()]])
            direction = centred[upper].mean(0) - centred[lower].mean(0)
        waiting += [part[lower], part[upper]]


def _capped(deviations: Floats) -> Floats:
    """Shorten the longer half, or the first principal direction could lead to one far example."""
    sizes = lengths(deviations)
    return deviations * (np.median(sizes) / np.maximum(sizes, np.median(sizes)))[:, None]
