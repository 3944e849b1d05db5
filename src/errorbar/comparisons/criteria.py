"""What is measured of one run's test predictions, and which of it ranks the candidates."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array, check_level, floats
from errorbar._errors import InputError, listing, suggest
from errorbar.comparisons.datasets import Dataset
from errorbar.decisions import decide
from errorbar.jobs.user_code import Code
from errorbar.metrics import Score, Scores, Tally, evaluate
from errorbar.metrics.calibration import LEVELS, bin_probabilities, central_coverage
from errorbar.metrics.evaluation import answerable
from errorbar.metrics.sample import Sample
from errorbar.prediction import Categorical, Continuous, Prediction, UnanswerableError

UTILITY = "utility"
HIGHER_IS_BETTER = (UTILITY, "accuracy", "dice", "miou")
# Each starts with the proper scores, in the order in which they are chosen by default.
RANKING = {
    "numbers": ("crps", "interval_score", "nll", "mae", "rmse"),
    "labels": ("nll", "brier", "accuracy"),
    "pixel numbers": ("crps", "interval_score", "nll", "mae", "rmse"),
    "pixel labels": ("nll", "brier", "accuracy", "dice", "miou"),
}
_OTHERS = {
    "numbers": ("coverage", "width", "mace"),
    "labels": ("ece", "coverage", "set_size"),
    "pixel numbers": ("coverage", "band_coverage", "width", "mace"),
    "pixel labels": ("ece", "risk", "mask_size"),
}
_BINS = 15
_TOP = ("confidence", "correct")
_POINTS = slice(0, -1, 7)


@final
@dataclass(frozen=True, eq=False)
class Criterion:
    """How candidates are judged. `utility` and `actions` are those of `decide`.

    Attributes:
        score: None leaves the choice until it is known which scores every candidate has.
    """

    score: str | None = None
    level: float = 0.9
    utility: Code | Array | pd.DataFrame | None = None
    actions: Any = None

    @classmethod
    def checked(cls, score: str | None, level: float, utility: Any, actions: Any) -> Self:
        if utility is None and (actions is not None or score == UTILITY):
            raise InputError("To rank by utility, give utility too: a matrix, or a function.")
        if callable(utility):
            utility = Code.of(utility)
        if isinstance(utility, Code) and actions is None:
            raise InputError("A utility function needs actions, the list of what can be done.")
        if isinstance(utility, pd.DataFrame):  # Its labels say which class each column is for.
            utility = utility.copy()
        elif not (utility is None or isinstance(utility, Code)):
            utility = floats(utility, "utility", infinite=True)
        default = None if utility is None else UTILITY
        choices = None if actions is None else np.asarray(actions)
        return cls(score or default, check_level(level), utility, choices)

    @property
    def spec(self) -> dict[str, Any]:
        """The score is not in it, as all are measured."""
        utility: Any = self.utility
        if utility is None:
            return {"level": self.level}
        if isinstance(utility, pd.DataFrame):
            own: Any = repr(utility.to_dict("split"))
        else:
            own = utility.spec if isinstance(utility, Code) else utility.tolist()
        actions = None if self.actions is None else repr(self.actions.tolist())
        return {"level": self.level, "utility": own, "actions": actions}

    def check(self, dataset: Dataset) -> None:
        kind = dataset.kind
        if self.utility is not None and kind.startswith("pixel"):
            raise InputError("A utility is for rows and whole images. For pixels, name a score.")
        if self.score in _OTHERS[kind]:
            raise InputError(
                f"A useless model can have the best {self.score}, so it cannot rank. "
                f"Use one of {listing(RANKING[kind])}."
            )
        if self.score not in (None, UTILITY, *RANKING[kind]):
            advice = suggest(self.score, RANKING[kind])
            raise InputError(f"There is no score {self.score!r} to rank {kind} by. {advice}")
        if self.utility is None or isinstance(self.utility, Code):
            return
        if dataset.task != "classification":
            raise InputError(
                "A utility matrix needs one class for each example. Give a function of (action, y)."
            )
        # A matrix would otherwise fail only after all the training.
        classes = np.unique(dataset.examples.y)
        self.decided(Categorical(logits=np.zeros((1, len(classes))), classes=classes))

    def settle(self, kind: str, known: Collection[str], *, conformal: bool) -> str:
        """Return the ranking score, given those that all have.

        Conformal calibrators change nothing but intervals and sets.
        """
        first = ["interval_score"] * (conformal and kind.endswith("numbers"))
        usable = (name for name in (*first, *RANKING[kind]) if name in known)
        return self.score or next(usable, RANKING[kind][0])

    def decided(self, p: Any) -> Any:
        utility = self.utility.value if isinstance(self.utility, Code) else self.utility
        return decide(p, utility, self.actions)


def within_range(score: Score, name: str, kind: str) -> Score:
    """Cut an interval down to the values that the score can take."""
    if name == UTILITY or (name == "nll" and kind.endswith("numbers")) or math.isinf(score.high):
        return score
    return Score(
        score.value, max(score.low, 0), min(score.high, 1 if name in HIGHER_IS_BETTER else math.inf)
    )


def measure(
    p: Prediction, y: Array, criterion: Criterion, kind: str, units: Array, blocks: Array | None
) -> dict[str, Any]:
    """Score rows.

    Args:
        blocks: Cuts them into parts that are scored on their own too.
    """
    names = answerable(p, y, RANKING[kind] + _OTHERS[kind], criterion.level)
    if kind == "labels" and p.guarantee is None:  # Only conformal sets are worth a score.
        names = [name for name in names if name not in ("coverage", "set_size")]
    shared = None if len(np.unique(units)) == len(units) else units
    scores = evaluate(p, y, level=criterion.level, scores=names, units=shared, groups=blocks)
    result = _summary(scores, names)
    result |= {"curve": _curve(p, y, criterion.level), "guarantee": p.guarantee}
    if criterion.utility is not None:
        decision = criterion.decided(p)
        utility, each = decision.score(y, units=shared), decision.realised(y)
        result["scores"][UTILITY], result["intervals"][UTILITY] = utility.value, utility[1:]
        if blocks is not None:
            result["blocks"][UTILITY] = [float(each[blocks == b].mean()) for b in scores.groups]
    return result


def measure_pixels(
    pairs: Iterator[tuple[Prediction, Array]], criterion: Criterion, kind: str, blocks: Array | None
) -> dict[str, Any]:
    tally = Tally(level=criterion.level, bins=_BINS)
    for index, (p, y) in enumerate(pairs):
        tally.add(p, y, groups=None if blocks is None else blocks[index : index + 1])
    scores, pool, curve = tally.scores(), tally._pixels.pool(), []
    if kind == "pixel labels":
        curve = pool.sums("top_bins").sum(0).tolist()
    elif pool.has("curve"):
        curve = _coverage_curve(pool.sums("curve").sum(0) / pool.sizes.sum(), pool.sizes.sum())
    names = [name for name in RANKING[kind] + _OTHERS[kind] if name in scores]
    return _summary(scores, names) | {"curve": curve, "guarantee": p.guarantee}


def _summary(scores: Scores, names: list[str]) -> dict[str, Any]:
    parts = scores.groups.values()
    return {
        "scores": {name: float(scores[name].value) for name in names},
        "intervals": {name: list(map(float, scores[name][1:])) for name in names},
        "blocks": {n: [float(one[n]) for one in parts if n in one] for n in names if parts},
    }


def _curve(p: Prediction, y: Array, level: float) -> list[list[float]]:
    """Return counts, and sums of what was promised and observed. Those of runs can be added."""
    if not isinstance(p, Continuous):
        sure, right = Sample.of(p, y, _TOP, level).flat(*_TOP)
        return np.stack(bin_probabilities(sure, right, _BINS, keep_empty=True)).tolist()
    with suppress(UnanswerableError):
        (bounds,) = Sample.of(p, y, ["level_to_hold"], level).flat("level_to_hold")
        return _coverage_curve(central_coverage(bounds), len(bounds))
    return []


def _coverage_curve(observed: Array, n: float) -> list[list[float]]:
    return (n * np.array([np.ones_like(LEVELS), LEVELS, observed])[:, _POINTS]).tolist()
