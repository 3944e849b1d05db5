"""Conformal p-values, and the decisions that they support."""

import math
from typing import NamedTuple, final

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats, check_share
from errorbar._errors import InputError, count
from errorbar.ood.metrics import placements
from errorbar.ood.wording import named

# An example that is scored again may differ by this share, and must still tie with itself.
_ROUNDING = 1e-6
# In a batch of another size it may differ by this share of the scores' spread.
_REBATCHING = 1e-4
_TAILS = (0.002, 0.01, 0.05)
_ADVICE = (
    "Allow a higher rate, or hold out more: other examples, or a greater share. A third of "
    "them set no threshold if the detector learns from them, as auto does, and two thirds if it "
    "is tuned."
)


def _tie_margins(ordered: Floats) -> Floats:
    """Return room for rounding around each score that repeats, where many cross at once."""
    distinct, counts = np.unique(ordered, return_counts=True)
    spread = np.ptp(np.quantile(distinct, [0.1, 0.9]))
    # Scores that span many powers of ten have a spread far above the small ones.
    margins = np.minimum(_REBATCHING * spread, 0.01 * np.abs(distinct))
    return np.repeat(margins * (counts > 1), counts)


def _raised(ordered: Floats) -> Floats:
    return np.sort(ordered + _tie_margins(ordered))


def at_least(ordered: Floats, scores: Floats) -> Array:
    """Count the `ordered` scores that reach each of `scores`, or miss it only by rounding."""
    return len(ordered) - _raised(ordered).searchsorted(scores - _ROUNDING * np.abs(scores))


def p_values(calibration: Floats, scores: Floats) -> Floats:
    """`calibration` holds sorted scores of normal examples."""
    if not len(calibration):
        raise InputError(
            f"The monitor has no threshold, as nothing was held out. Give {named('held_out')}."
        )
    return (1 + at_least(calibration, scores)) / (1 + len(calibration))


def cutoff(size: int, rate: float, confidence: float | None = None) -> float:
    """Return the greatest p-value that is flagged, with `size` calibration scores.

    The false-alarm rate at the k-th highest of them has the distribution Beta(k, size + 1 - k).
    """
    rate = check_share(rate, "false_alarm_rate")
    if confidence is None:
        rank, needed = math.floor(rate * (size + 1) + 1e-9), math.ceil(1 / rate - 1 - 1e-9)
    else:
        confidence, ranks = check_share(confidence, "confidence"), np.arange(1, size + 1)
        rank = int((special.betainc(ranks, size + 1 - ranks, rate) >= confidence).sum())
        needed = math.ceil(math.log1p(-confidence) / math.log1p(-rate))
    if not rank:
        raise InputError(
            f"A false-alarm rate of {rate:g} needs at least {needed:,} held-out examples to set "
            f"the threshold, but {size:,} do. {_ADVICE}"
        )
    return rank / (size + 1)


def threshold(calibration: Floats, rate: float) -> float:
    """Return the score above which examples are flagged."""
    rank = round(cutoff(len(calibration), rate) * (len(calibration) + 1))
    score = _raised(calibration)[-rank]
    return float(score / (1 - _ROUNDING * np.sign(score)))


def discoveries(p: Floats, rate: float, size: int) -> Array:
    """Benjamini and Hochberg's rule, which holds for conformal p-values (Bates et al., 2023)."""
    rate = check_share(rate, "false_discovery_rate")
    if rate * (size + 1) < 1 - 1e-9:
        raise InputError(
            f"With {count(size, 'held-out example')}, nothing can be flagged at a false-discovery "
            f"rate of {rate:g}. {_ADVICE}"
        )
    ordered = np.sort(p)
    passing = ordered[ordered * len(p) <= rate * np.arange(1, len(p) + 1) * (1 + 1e-12)]
    return p <= passing.max(initial=0)


@final
class ShiftTest(NamedTuple):
    """Whether a batch is like the normal examples, as far as its scores can tell.

    Attributes:
        p_value: Small if it is not. It is valid for independent examples.
        auroc: The chance that an example of the batch scores above a normal one; 0.5 if alike.
        n: The size of the batch.
    """

    p_value: float
    auroc: float
    n: int


def shift_test(calibration: Floats, scores: Floats) -> ShiftTest:
    """Give half of the error rate to a shift of all scores, and half to an excess of high ones."""
    from scipy import stats

    if not len(scores):
        raise InputError("x holds no examples, so there is nothing to test.")
    p_values(calibration, scores[:0])
    both = _with_ties(np.concatenate([calibration, scores]))
    normal, batch = both[: len(calibration)], both[len(calibration) :]
    pairs, auroc = len(batch) * len(normal), placements(normal, batch)[0].mean()
    # This is the spread without ties. With many, the rank sum is narrower but far from normal.
    spread = math.sqrt(pairs * (len(both) + 1) / 12)
    shifted = 2 * special.ndtr((0.5 - pairs * abs(auroc - 0.5)) / spread)
    tails = []
    for share in _TAILS:
        edge = np.sort(both)[-math.ceil(share * len(both))]
        high, own = int((both >= edge).sum()), int((batch >= edge).sum())
        tails.append(stats.hypergeom.sf(own - 1, len(both), high, len(batch)))
    p = min(2 * shifted, 2 * len(tails) * min(tails), 1)
    return ShiftTest(float(p), float(auroc), len(batch))


def _with_ties(scores: Floats) -> Array:
    """Return ranks, which are equal for scores that differ only by rounding."""
    order, ranks = scores.argsort(), np.empty(len(scores), dtype=np.int64)
    ordered = scores[order]
    margins = _tie_margins(ordered)
    room = 1e-9 * np.abs(ordered) + np.maximum(margins, np.roll(margins, 1))
    ranks[order] = np.cumsum(np.diff(ordered, prepend=-np.inf) > room)
    return ranks
