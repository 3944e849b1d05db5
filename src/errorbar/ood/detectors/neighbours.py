"""Scores from an exact search of a bank of training features."""

from collections.abc import Hashable
from typing import ClassVar, final

import numpy as np
from pydantic import PositiveInt

from errorbar._arrays import Array, Floats, read_only, row_blocks
from errorbar._errors import count
from errorbar.ood.detectors.base import FeatureDetector, Grid, Needs
from errorbar.ood.detectors.plans import State
from errorbar.ood.detectors.softmax import softmax_of
from errorbar.ood.known import Known
from errorbar.ood.rows import FEATURES, Rows, Tap, lengths, unit
from errorbar.ood.summaries import Sample

BANK = 50_000
# One search serves every k up to this.
_SHARED_DEPTH = 1000


class _Neighbours(FeatureDetector):
    k: PositiveInt
    bank: PositiveInt = BANK

    def _request(self, tap: Tap) -> Sample:
        return Sample(tap, self.bank, whole=tap == FEATURES or "logits" in self.uses)

    def _needs(self, tap: Tap) -> Needs:
        yield self._request(tap)

    def _depth(self, known: Known) -> int:
        """Shrink k in proportion if the bank is a sample."""
        sample = known._summary(self._request(known._tap))
        known._keeps_groups([1])
        if self.k > sample.total:
            known._warn(
                f"{self.name} has k={self.k}, but only {count(sample.total, 'training example')}, "
                "so it uses them all. Choose a smaller k."
            )
        return int(np.clip(round(self.k * len(sample.rows) / sample.total), 1, len(sample.rows)))


@final
class DKNN(_Neighbours):
    """The distance to the k-th nearest training example (Sun et al., 2022).

    Args:
        bank: The most examples that are kept, as a uniform sample.
        normalise: Scale the features to length 1, as the paper does. Their length is then lost.
        k: Which neighbour counts. It shrinks in proportion if the bank is a sample.
    """

    name = "dknn"
    grid: ClassVar[Grid] = {"k": (1, 10, 50, 100, 200, 500, 1000)}

    k: PositiveInt = 50
    normalise: bool = True

    def fit(self, known: Known) -> State:
        def banked() -> State:
            parts = known._summary(self._request(known._tap)).rows._blocks
            # Around their mean, single precision keeps close neighbours apart.
            mean = np.mean([self._features(rows).mean(0) for rows in parts()], axis=0)
            scale = max(np.abs(self._features(rows) - mean).max() for rows in parts()) or 1.0
            bank = [((self._features(rows) - mean) / scale).astype(np.float32) for rows in parts()]
            return {"mean": mean, "scale": scale, "bank": read_only(np.concatenate(bank))}

        key = (self.name, known._tap, self.bank, self.normalise)
        return known._cached(key, banked) | {"k": self._depth(known)}

    def _features(self, rows: Rows) -> Floats:
        return unit(rows.features) if self.normalise else rows.features

    def score(self, state: State, rows: Rows) -> Floats:
        queries = (self._features(rows) - state["mean"]) / state["scale"]
        key, k = (self.name, self.bank, self.normalise), int(state["k"])
        closeness = _search(rows, key, queries, state["bank"], k, by_distance=True)[:, k - 1]
        own = lengths(queries) ** 2
        squares = own - 2.0 * closeness
        # The root would magnify the rounding that is left of a copy's distance.
        return state["scale"] * np.sqrt(np.where(squares < 2e-6 * own, 0, squares))


@final
class NNGuide(_Neighbours):
    """Energy, times the likeness to confident training examples (Park, Jung and Teoh, 2023).

    Args:
        k: How many neighbours are averaged. It shrinks in proportion if the bank is a sample.
        bank: The most examples that are kept, as a uniform sample.
    """

    name = "nnguide"
    uses: ClassVar[tuple[str, ...]] = ("features", "logits", "true logits")
    grid: ClassVar[Grid] = {"k": (10, 100)}

    k: PositiveInt = 10

    def fit(self, known: Known) -> State:
        def banked() -> Array:
            bank = []
            for rows in known._summary(self._request(known._tap)).rows._blocks():
                confidence = softmax_of(rows).total
                if confidence.min() < 0:
                    known._warn(
                        "nnguide assumes that the logits' log-sum-exp is positive, but for some "
                        "training examples it is not. Check it against dknn."
                    )
                bank.append((confidence[:, None] * unit(rows.features)).astype(np.float32))
            return read_only(np.concatenate(bank))

        bank = known._cached((self.name, known._tap, self.bank), banked)
        return {"bank": bank, "k": self._depth(known)}

    def score(self, state: State, rows: Rows) -> Floats:
        key, k = (self.name, self.bank), int(state["k"])
        products = _search(rows, key, unit(rows.features), state["bank"], k, by_distance=False)
        return -softmax_of(rows).total * products[:, :k].mean(1, dtype=np.float64)


def _search(
    rows: Rows, key: Hashable, queries: Floats, bank: Array, k: int, *, by_distance: bool
) -> Array:
    """Return at least the k largest products with the bank, in falling order.

    `by_distance` takes half of each entry's squared length from its product.
    """
    depth = min(max(k, _SHARED_DEPTH), len(bank))

    def search() -> Array:
        found = np.empty((len(queries), depth), dtype=np.float32)
        offsets = np.einsum("ij,ij->i", bank, bank) / 2 if by_distance else None
        for block in row_blocks(len(queries), len(bank), cells=2**23):
            products = queries[block].astype(np.float32) @ bank.T
            if offsets is not None:
                products -= offsets
            products.partition(-depth)
            found[block] = np.sort(products[:, -depth:])[:, ::-1]
        return found

    return rows._cached((key, depth), search)
