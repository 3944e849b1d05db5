"""Say in plain words whether a prediction's uncertainty can be trusted."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_level, require_same_order
from errorbar._errors import InputError, count
from errorbar._keywords import explains_keywords
from errorbar.metrics.faults import (
    WIDEST_CONCLUSIVE,
    Case,
    Verdict,
    check_confidence,
    check_confidence_by_group,
    check_coverage,
    check_places,
    check_shape,
)
from errorbar.metrics.pixels.images import Predictions, is_pixels, read_images, refuse_ignore
from errorbar.metrics.pixels.verdict import judge_images, new_ledger
from errorbar.metrics.sample import Sample, require_prediction, training_overlap, truth_of, units_of
from errorbar.metrics.summaries import rate
from errorbar.prediction import Continuous, Discrete, Prediction

_NUMBER_TERMS = ("level_to_hold", "well_inside", "width")
_LABEL_TERMS = ("confidence", "correct", "probs", "codes")


@explains_keywords()
def verdict(
    p: Predictions,
    y: ArrayLike | Iterable[ArrayLike],
    *,
    level: float = 0.9,
    features: Any = None,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
    ignore: Any = None,
) -> Verdict:
    """Test whether intervals cover as promised, or whether probabilities come true as often.

    Args:
        p: For pixels, it may also be a stream, as in `evaluate`.
        features: A DataFrame or matrix, in which to search for a slice with low coverage.
        groups: A label for each example. Each group's coverage is tested.
        units: For examples that are not independent, what they share, such as a patient.
        ignore: One or more values of `y` that mark a pixel's truth as unknown.
    """
    if is_pixels(p):
        refuse_features(features)
        ledger = new_ledger(level)
        for image in read_images(p, y, ignore, groups=groups, units=units):
            ledger.add(image)
        return judge_images(ledger)
    require_prediction(p, "verdict")
    assert isinstance(p, Prediction)
    refuse_ignore(ignore)
    require_same_order(p._index, features, "the prediction")
    parts, level, units = split_targets(p, y), check_level(level), units_of(p, units)
    found = {
        name: judge(part, truth, level, features, groups, units, share=1 / len(parts))
        for name, (part, truth) in parts.items()
    }
    return combine(found)


def refuse_features(features: object) -> None:
    """For predictions of pixels."""
    if features is not None:
        raise InputError(
            "Images are not searched by features. To compare kinds of them, use groups."
        )


def split_targets(p: Prediction, y: Any) -> dict[str, tuple[Any, Array]]:
    """Return each target's prediction and true values, by name."""
    truth = truth_of(p, y).reshape(len(p), -1)
    truth = p._classes[truth.astype(np.intp)] if isinstance(p, Discrete) else truth
    names = p.names or [f"target {index}" for index in range(truth.shape[1])]
    return {name: (p[:, i] if p.shape[1:] else p, truth[:, i]) for i, name in enumerate(names)}


def combine(verdicts: dict[str, Verdict]) -> Verdict:
    order = ("miscalibrated", "unclear", "calibrated")
    name, worst = min(verdicts.items(), key=lambda item: order.index(item[1].status))
    if len(verdicts) == 1:
        return worst
    findings = tuple(f"{k}: {' '.join((v.headline, *v.findings))}" for k, v in verdicts.items())
    headline = worst.headline if worst.status == "calibrated" else f"{name}: {worst.headline}"
    return Verdict(worst.status, headline, findings, worst.advice)


def judge(
    p: Any, y: Array, level: float, features: Any, groups: Any, units: Any, *, share: float
) -> Verdict:
    """Judge one target, with this `share` of the allowance for false alarms."""
    if isinstance(p, Continuous) and p._obstacle("interval"):
        advice = "Add intervals with the conformal method."
        return Verdict("unclear", "There are no error bars to check.", (), advice)
    terms = _NUMBER_TERMS if isinstance(p, Continuous) else _LABEL_TERMS
    sample = Sample.of(p, y, ["covered", *terms], level, groups=groups, units=units)
    case = Case(p, sample, sample.sampling(), level, share)
    if isinstance(p, Continuous):
        evidence, fault, hits = check_coverage(case)
        fault = fault or check_shape(case)
    else:
        evidence, fault, hits = check_coverage(case) if p.guarantee else check_confidence(case)
    local = None if case.tests_coverage else check_confidence_by_group(case)
    local = local or (check_places(case, features) if "covered" in sample.terms else None)
    findings = [evidence, *filter(None, [fault and fault.detail, local and local.detail])]
    findings += filter(None, [overlap := training_overlap(p)])
    if worst := (local or fault) if fault and fault.status == "unclear" else (fault or local):
        if worst.headline.startswith(f"The {case.subject}"):
            findings[0] = evidence.replace(f"The {case.subject}", "They")
        advice = "Judge it on examples that it was not trained on." if overlap else worst.advice
        return Verdict(worst.status, worst.headline, tuple(findings), advice)

    score = rate(hits, case.sampling)
    if score.high - score.low > WIDEST_CONCLUSIVE:
        n, noun = len(case.sampling), "example" if units is None else "unit"
        needed = n * ((score.high - score.low) / 0.06) ** 2
        advice = f"About {float(f'{needed:.1g}'):,.0f} {noun}s would settle it within 3 points."
        headline = f"{count(n, noun)} {'is' if n == 1 else 'are'} too few to tell."
        return Verdict("unclear", headline, tuple(findings), advice)
    what = "intervals" if isinstance(p, Continuous) else "sets" if p.guarantee else "probabilities"
    return Verdict("calibrated", f"The {what} hold up on these data.", tuple(findings), "")
