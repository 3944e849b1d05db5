"""Answer only where the model is sure enough, and see what that gains."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, Floats, check_share
from errorbar._errors import InputError, count, suggest, warn
from errorbar._keywords import explains_keywords
from errorbar.decisions import risk_bound
from errorbar.metrics import Score
from errorbar.metrics.confidence import (
    chances,
    confidence_of,
    is_confidence,
    require_right_or_wrong,
)
from errorbar.metrics.ranking import running_risk
from errorbar.metrics.sample import Sample, require_prediction
from errorbar.metrics.scores import aligned, spell
from errorbar.metrics.summaries import Bootstrap, Mean, Rate, UndefinedError, rate
from errorbar.metrics.terms import as_rank
from errorbar.prediction import Continuous, Discrete, Prediction

_FOR_NUMBERS = ("std", "epistemic_std", "aleatoric_std", "width")
_FOR_LABELS = ("error_probability", "entropy", "mutual_information")
_CONFIDENCE = "confidence"


@final
@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """What a threshold does on some examples. Each score has a 95% interval.

    Attributes:
        threshold: Examples whose uncertainty is at most this are kept, or those whose confidence
            score is at least this.
        score: "rmse" or "accuracy".
        gain: How much better `after` is. It and `after` are None if nothing is kept.
        curve: The risk-coverage curve: shares kept, and the RMSE or error rate of each.
        groups: The same for each group, at the same threshold.
        by: The name of the uncertainty, or "confidence".
        n: The number of examples.
        kept: The share of them that is kept.
        before, after: The score of all examples, and that of the kept ones.
    """

    threshold: float
    by: str
    n: int
    kept: Score
    score: str
    before: Score
    after: Score | None
    gain: Score | None
    curve: tuple[Floats, Floats]
    groups: Mapping[Any, "Selection"] = field(default_factory=dict)

    def keeps(self, p: Prediction | ArrayLike) -> Array:
        """Mark the examples of another prediction, or other scores, that are sure enough."""
        return uncertainty_of(p, self.by) <= _sign(self.by) * self.threshold

    def __repr__(self) -> str:
        rows = [["", "n", "kept", f"{self.score} of all", "of kept", "gain (95% interval)"]]
        for label, part in [("all", self), *self.groups.items()]:
            after = spell(part.after)[0] if part.after else ""
            gain = "{} ({} to {})".format(*spell(part.gain)) if part.gain else ""
            cells = [f"{part.n:,}", f"{part.kept.value:.1%}", spell(part.before)[0], after, gain]
            rows.append([str(label), *cells])
        side = ">=" if self.by == _CONFIDENCE else "<="
        return f"Keeping {self.by} {side} {self.threshold:.6g}\n{aligned(rows)}"


@explains_keywords()
def selective(
    p: Prediction | ArrayLike,
    y: ArrayLike,
    *,
    threshold: float | None = None,
    keep: float | None = None,
    risk: float | None = None,
    tolerance: float | None = None,
    confidence: float = 0.95,
    by: str | None = None,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
) -> Selection:
    """Choose or apply a threshold on uncertainty, and report what is kept and gained.

    Choose it on validation examples, with `keep` or `risk`. Then pass it as `threshold` with the
    test examples, for an honest report.

    Args:
        p: A prediction. Or a confidence score for each of a model's answers: any number that is
            higher for a surer one, such as its log probability or its chance of being right.
        y: The true values. For confidence scores, whether each answer was right.
        keep: Set the threshold at this quantile of uncertainty. The default is 0.8.
        risk: Set it so that, with probability `confidence`, new kept examples are wrong at most
            this often.
        tolerance: With `risk`, for numbers: an error larger than this counts as wrong.
        by: For numbers "std" (the default), "epistemic_std", "aleatoric_std" or "width" of the
            90% interval. For labels "error_probability", "entropy" or "mutual_information".
        confidence: That of the bound on `risk`. The scores always have 95% intervals.
        groups: A label for each example. Each group is reported on, at the same threshold.
        units: For examples that are not independent, what they share. `risk` is then that of a
            random example of a new unit.
    """
    given = p
    if is_confidence(p):
        require_right_or_wrong(y)
        if by not in (None, _CONFIDENCE):
            raise InputError(f"Confidence scores have no {by!r}. Leave by= out.")
        p, by = chances(p, np.ones(len(confidence_of(p)))), _CONFIDENCE
    require_prediction(p, "selective")
    assert isinstance(p, Prediction)
    if sum(choice is not None for choice in (threshold, keep, risk)) > 1:
        raise InputError("Pass only one of threshold, keep and risk.")
    numbers = isinstance(p, Continuous)
    if (tolerance is not None) != (numbers and risk is not None):
        raise InputError("A risk for numbers needs tolerance=, and nothing else takes one.")
    for name, value in (("threshold", threshold), ("tolerance", tolerance)):
        least = 0 if name == "tolerance" else -math.inf
        if value is not None and not (isinstance(value, Real) and least <= float(value)):
            raise InputError(f"{name} must be one number from {least} up, but got {value!r}.")
    by = by or ("width" if p._obstacle("std") else "std") if numbers else by or _FOR_LABELS[0]
    uncertainty, term = uncertainty_of(given, by), "squared_error" if numbers else "correct"
    sample = Sample.of(p, y, [term], 0.9, groups=groups, units=units)
    sample.terms["uncertainty"] = uncertainty[:, None]
    if risk is not None:
        (outcome,) = sample.flat(term)
        wrong = ~outcome if tolerance is None else np.sqrt(outcome) > tolerance
        alpha = 1 - check_share(confidence, "confidence")
        limit = _bounding(sample, wrong, check_share(risk, "risk"), alpha)
    elif threshold is None:
        share = check_share(0.8 if keep is None else keep, "keep")
        limit = float(np.quantile(uncertainty, share, method="inverted_cdf"))
    else:
        limit = _sign(by) * float(threshold)
    return _report(sample, term, by, limit)


def _sign(by: str) -> int:
    """Return what turns the user's threshold into a limit on uncertainty, and back."""
    return -1 if by == _CONFIDENCE else 1


def uncertainty_of(p: Any, by: str) -> Floats:
    if by == _CONFIDENCE:
        return -confidence_of(p)
    if not isinstance(p, Prediction):
        require_prediction(p, f"Selection by {by}")
    known = _FOR_LABELS if isinstance(p, Discrete) else _FOR_NUMBERS
    if by not in known:
        raise InputError(
            f"There is no uncertainty {by!r} for this prediction. {suggest(by, known)}"
        )
    if math.prod(p.shape[1:]) > 1:
        raise InputError(
            f"Selection needs one target, not shape {p.shape}. Pick it, as in p[:, 0]."
        )
    if by == "width":
        return as_rank(-np.subtract(*p.interval(0.9)).ravel())
    if by == "error_probability":
        # The sum of the other classes, since one minus the largest soon rounds to 0.
        return np.sort(p._probs)[..., :-1].sum(-1).ravel()
    return getattr(p, by).ravel()


def _bounding(sample: Sample, wrong: Array, risk: float, alpha: float) -> float:
    (uncertainty,), sampling = sample.flat("uncertainty"), sample.sampling()
    if sampling.unit is None or len(sampling) == sample.n:
        noun, limit = "example", risk_bound.of_examples(uncertainty, wrong, risk, alpha)
    else:
        noun, limit = "unit", risk_bound.of_units(uncertainty, wrong, sampling.unit, risk, alpha)
    if limit is None:
        warn(
            f"No threshold is proven to keep the risk within {risk:g} on "
            f"{count(len(sampling), noun)}, so nothing is kept. Add {noun}s, or accept more risk."
        )
    return -math.inf if limit is None else limit


def _report(sample: Sample, term: str, by: str, limit: float) -> Selection:
    outcome, uncertainty = sample.flat(term, "uncertainty")
    kept, sampling, numbers = uncertainty <= limit, sample.sampling(), term != "correct"
    summary = Mean(root=True) if numbers else Rate()

    def improvement(outcome: Array, kept: Array) -> float:
        if not kept.any():
            raise UndefinedError
        change = summary.value(outcome[kept]) - summary.value(outcome)
        return 0.0 - change if numbers else change

    after = gain = None
    if kept.any():
        after = summary.score(sampling.of(kept), outcome[kept])
        gain = Bootstrap(improvement, -math.inf).score(sampling, outcome, kept)
    risks = running_risk(uncertainty, outcome if numbers else ~outcome)
    groups = {label: _report(part, term, by, limit) for label, part in sample.groups()}
    return Selection(
        threshold=_sign(by) * limit,
        by=by,
        n=sample.n,
        kept=rate(kept, sampling),
        score="rmse" if numbers else "accuracy",
        before=summary.score(sampling, outcome),
        after=after,
        gain=gain,
        curve=(np.arange(1, sample.n + 1) / sample.n, np.sqrt(risks) if numbers else risks),
        groups=groups,
    )
