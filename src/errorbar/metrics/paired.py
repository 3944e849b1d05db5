"""Tell whether two models differ on the same examples."""

import math
from typing import NamedTuple, cast, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Array, check_level, check_share, common_index
from errorbar._errors import InputError
from errorbar._keywords import explains_keywords
from errorbar.metrics.evaluation import definitions_of
from errorbar.metrics.pixels.images import is_pixels, may_be_tokens, read_images
from errorbar.metrics.sample import Sample, require_prediction, units_of
from errorbar.metrics.summaries import Mean, Rate, UndefinedError, bootstrap_error
from errorbar.metrics.terms import pinball_levels
from errorbar.prediction import Categorical, Continuous, Prediction


@final
class Difference(NamedTuple):
    """The first model's score less the second's.

    Attributes:
        value: That difference.
        low, high: The ends of its interval.
        p_value: Of there being no difference.
    """

    value: float
    low: float
    high: float
    p_value: float


@explains_keywords()
def paired_test(
    first: Prediction,
    second: Prediction,
    y: ArrayLike,
    *,
    score: str | None = None,
    level: float = 0.9,
    units: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Difference:
    """Compare two predictions for the same examples, which is far sharper than two intervals.

    Means and rates get the paired t test. Other scores are recomputed on shared resamples.

    Args:
        score: The name of a score. By default "crps" for numbers and "nll" for labels.
        units: For examples that are not independent, what they share, such as a patient.
        level: That of the intervals or sets that are scored.
        confidence: That of the interval of the difference.
    """
    for p in (first, second):
        require_prediction(p, "paired_test")
    numbers = isinstance(first, Continuous)
    if first.shape != second.shape or numbers != isinstance(second, Continuous):
        raise InputError(f"{first!r} and {second!r} do not predict the same targets.")
    common_index(first._index, second=second._row_labels)
    units = units_of(second, units_of(first, units))
    if may_be_tokens(first) and (is_pixels(first, y) or is_pixels(second)):
        texts = list(read_images(first, y, units=units))
        known = np.stack([text.known for text in texts])
        y = cast(Categorical, first)._classes[np.stack([text.truth for text in texts])[known]]
        units = np.repeat([text.labels.get("units", text.position) for text in texts], known.sum(1))
        first, second = first[known], second[known]
    name = score or ("crps" if numbers else "nll")
    summary, terms, pools, _ = definitions_of(first, [name])[name]
    if not pools and len(first.shape) == 2 and first.shape[1] > 1:
        raise InputError(f"The {name} needs one target. Select it, as in p[:, 0].")
    if name == "pinball" and not np.array_equal(pinball_levels(first), pinball_levels(second)):
        raise InputError(
            "The pinball scores would be of different levels. Give both as eb.Quantiles with the "
            "same levels, or compare interval_score."
        )
    samples = [Sample.of(p, y, terms, check_level(level), units=units) for p in (first, second)]
    sampling = samples[0].sampling(confidence=check_share(confidence, "confidence"))
    a, b = (sample.flat(*terms) for sample in samples)

    def difference(rows: Array | slice) -> float:
        return summary.value(*(t[rows] for t in a)) - summary.value(*(t[rows] for t in b))

    try:
        value = difference(slice(None))
    except UndefinedError as error:
        raise InputError(f"There is no {name}. {error}") from None
    if not math.isfinite(value):
        raise InputError(f"The {name} of a model is infinite, so compare another score.")
    if isinstance(summary, Mean | Rate):
        error_bar = sampling.standard_error(np.subtract(a[0], b[0], dtype=np.float64))
        if isinstance(summary, Mean) and summary.root and error_bar:
            error_bar /= summary.value(*a) + summary.value(*b)  # a - b = (a² - b²) / (a + b)
    else:
        error_bar = bootstrap_error(sampling, difference)
    t = abs(value) / error_bar if error_bar else math.inf if value else 0.0
    p_value = 2 * special.stdtr(max(len(sampling) - 1, 1), -t)
    margin = sampling.t * error_bar
    return Difference(value, value - margin, value + margin, float(p_value))
