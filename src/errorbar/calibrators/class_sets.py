"""Sets that cover each class, from the rows that a model held out. They carry no guarantee."""

from collections.abc import Sequence
from typing import Any, Self, final
from weakref import WeakValueDictionary

import numpy as np

from errorbar._arrays import Array
from errorbar.calibrators.base import State
from errorbar.calibrators.conformal.pooling import ClassRanks
from errorbar.calibrators.conformal.predictions import by_rule, everywhere
from errorbar.calibrators.conformal.ranks import TIE, Ranks
from errorbar.prediction import Categorical

_MOST_SCORES = 1000
# Batches of one model share a rule, so that joining them costs nothing. A rule keeps its key alive.
_RULES = WeakValueDictionary[int, "ClassSetRule"]()


def fit_class_sets(p: Categorical, y: Array) -> State:
    """Learn from a held-out prediction of shape `(n,)`, and the positions of its true classes.

    A large class keeps the highest of each run of its sorted scores, weighted by the run's length.
    """
    y = np.asarray(y, dtype=np.intp)
    ranks = Ranks.of(-p._blockwise(Categorical._log_prob, y), y, len(p._classes))
    kept = np.concatenate(
        [
            np.linspace(start, end, min(end - start, _MOST_SCORES) + 1)[1:].round().astype(np.intp)
            for start, end in zip(ranks.starts[:-1], ranks.starts[1:], strict=True)
        ]
    )
    starts = kept.searchsorted(ranks.starts, "right")
    return Ranks(ranks.scores[kept - 1], starts, np.diff(kept, prepend=0.0)).save()


def with_class_sets(state: State, p: Categorical) -> Categorical:
    """Return `p` with sets that cover each class, as they did where `state` was learnt."""
    if not len(state["scores"]):
        return p
    rule = _RULES.setdefault(id(state["scores"]), ClassSetRule(state, len(p._classes)))
    result = object.__new__(ClassConditional)
    vars(result).update(vars(p._with()), _rule=np.broadcast_to(everywhere(rule, 1), p.shape))
    return result


@final
class ClassSetRule:
    def __init__(self, state: State, classes: int) -> None:
        self.ranks = ClassRanks(Ranks.load(state), classes)
        self.class_examples = self.ranks.examples

    def limits(self, level: float) -> Array:
        limit = self.ranks.threshold(level, np.zeros(1), np.ones(1))
        return np.where(limit == np.inf, -np.inf, limit + TIE)

    def needed(self, p: Categorical, level: float) -> Array:
        """Mark the labels that reach the threshold of their class, if there were enough rows."""
        limit = self.limits(level)
        return p._blockwise(
            lambda block: -block._log_probs <= limit, dtype=bool, last=limit[0].shape
        )


@final
class ClassConditional(Categorical):
    """Classes whose sets hold the likeliest labels, and any others that covering a class needs.

    Thresholds alone would put all the misses of a common class where a rare one is plausible, and
    there give sets that are mostly wrong.

    Attributes:
        _scored: After recalibration, the probabilities that the thresholds are for.
    """

    _sitewise = (*Categorical._sitewise, "_rule", "_scored")
    _rule: Array
    _scored: tuple[Categorical, ...] = ()

    def _with(self, **changes: object) -> Self:
        if "_held" in changes and not self._scored:
            changes.setdefault("_scored", (self._with(_members=()),))
        return super()._with(**changes)

    @classmethod
    def _joinable(cls, parts: Sequence[Any]) -> Sequence[Self]:
        if any(part._scored for part in parts):
            parts = [part._with(_held=part._held) for part in parts]
        return super()._joinable(parts)

    def sets(self, level: float = 0.9, *, by_class: bool = True) -> Array:
        """Mark the labels of each set, in a mask like `probs`. A set is never empty."""
        result = super().sets(level)
        for rule, sites, part in by_rule(self, whole=True) if by_class else ():
            result[sites] |= rule.needed(*part._scored or [part], level)
        return result
