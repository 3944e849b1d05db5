"""Turn confidence scores on any scale into probabilities that a method can calibrate."""

from typing import Any

import numpy as np

from errorbar._arrays import Floats
from errorbar.metrics.confidence import chances, confidence_of
from errorbar.prediction import Bernoulli

_MOST_KNOTS = 1000


def knots_of(p: Any) -> Floats:
    """Return evenly spaced ones of the sorted scores."""
    scores = np.sort(confidence_of(p))
    return scores[np.linspace(0, len(scores) - 1, min(len(scores), _MOST_KNOTS)).astype(np.intp)]


def ranked(p: Any, knots: Floats) -> Bernoulli:
    """Use each score's rank among the knots, so that only the order of the scores matters."""
    scores = confidence_of(p)
    twice = knots.searchsorted(scores, "left") + knots.searchsorted(scores, "right")
    return chances(p, (twice + 1) / (2 * len(knots) + 2))
