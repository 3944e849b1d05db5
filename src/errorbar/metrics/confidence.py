"""Read confidence scores: any numbers that are higher for answers likelier to be right."""

from typing import Any

import numpy as np

from errorbar._arrays import Floats, floats, refuse, to_numpy
from errorbar._errors import InputError
from errorbar.prediction import Bernoulli, Prediction


def is_confidence(p: Any) -> bool:
    """Tell whether `p` is one plain number for each answer, or calibrated chances of those."""
    if isinstance(p, Prediction):
        return isinstance(p, Bernoulli) and p._of_answers
    if isinstance(p, list | tuple):
        return bool(p) and not isinstance(p[0], Prediction) and np.ndim(p[0]) == 0
    return len(getattr(p, "shape", ())) == 1


def confidence_of(p: Any) -> Floats:
    if not is_confidence(p):
        raise InputError(
            f"This needs a confidence score for each answer, with shape (n,), but got {p!r:.60}."
        )
    scores = p.probs if isinstance(p, Bernoulli) else floats(p, "p", infinite=True)
    refuse(scores == np.inf, "p", "infinite confidence score", "Only -inf can be used.")
    return scores


def chances(p: Any, right: Floats) -> Bernoulli:
    """Predict whether each answer is right, with the index of its confidence scores `p`."""
    result = Bernoulli(right)._with(_of_answers=True)
    if isinstance(p, Prediction):
        return result._with(**p._row_notes())
    result._keep_index(p=p)
    return result


def require_right_or_wrong(y: Any) -> None:
    if not set(to_numpy(y, "y").ravel().tolist()) <= {0, 1}:
        raise InputError(
            "Plain numbers are read as confidence scores, so y must say whether each answer was "
            "right: True or 1, or else False or 0. Anything else needs a prediction first. Wrap "
            "arrays, as in eb.Normal(mean, std), eb.Point(values) or eb.Categorical(probs)."
        )
