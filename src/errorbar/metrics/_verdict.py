"""Say in plain words whether a prediction's uncertainty can be trusted."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Array, check_level, require_same_order
from errorbar._errors import InputError, count
from errorbar.metrics._calibration import Binned, Curve
from errorbar.metrics._sample import Sample, require_prediction, training_overlap, truth_of
from errorbar.metrics._slices import search, table_of
from errorbar.metrics._summaries import rate
from errorbar.metrics._units import Sampling
from errorbar.prediction import Continuous, Discrete, Prediction, Samples

Status = Literal["miscalibrated", "calibrated", "unclear"]

# The chance that each test accuses a calibrated model. They add up to 4.5%.
_MAIN, _SHAPE, _BIAS, _SLICE, _GROUPS = 0.02, 0.01, 0.005, 0.005, 0.005
_NEGLIGIBLE = 0.01
_WIDEST_CONCLUSIVE = 0.1


@final
@dataclass(frozen=True)
class Verdict:
    """The outcome of tests that together accuse a calibrated model less than 5% of the time.

    Attributes:
        status: "unclear" if no fault was found, but a large one could have been missed.
        findings: The evidence, in sentences.
        advice: What to try, or "".
    """

    status: Status
    headline: str
    findings: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        return " ".join(filter(None, (self.headline, *self.findings, self.advice)))


def verdict(
    p: Prediction,
    y: ArrayLike,
    *,
    level: float = 0.9,
    features: Any = None,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
) -> Verdict:
    """Test whether intervals cover as promised, or whether probabilities come true as often.

    Args:
        features: A DataFrame or matrix, in which to search for a slice with low coverage.
        groups: A label for each example. Each group's coverage is tested.
        units: For examples that are not independent, what they share, such as a patient.
    """
    require_prediction(p, "verdict")
    require_same_order(p._index, features, "the prediction")
    parts, level = split_targets(p, y), check_level(level)
    found = {
        name: judge(part, truth, level, features, groups, units, share=1 / len(parts))
        for name, (part, truth) in parts.items()
    }
    return combine(found)


def split_targets(p: Prediction, y: Any) -> dict[str, tuple[Any, Array]]:
    """Return each target's prediction and true values, by name."""
    if len(p.shape) > 2:
        raise InputError(f"This needs shape (examples,) or (examples, targets), but got {p.shape}.")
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
    terms = ["level_to_hold"] if isinstance(p, Continuous) else ["confidence", "correct"]
    sample = Sample.of(p, y, ["covered", *terms], level, groups=groups, units=units)
    case = _Case(p, sample, sample.sampling(), level, share)
    if isinstance(p, Continuous):
        evidence, fault, hits = _coverage(case)
        fault = fault or _shape(case)
    else:
        evidence, fault, hits = _coverage(case) if p.guarantee else _confidence(case)
    local = _local(case, features) if "covered" in sample.terms else None
    findings = [evidence, *filter(None, [fault and fault.detail, local and local.detail])]
    findings += filter(None, [training_overlap(p)])
    if worst := fault or local:
        if worst.headline.startswith(f"The {case.subject}"):
            findings[0] = evidence.replace(f"The {case.subject}", "They")
        return Verdict("miscalibrated", worst.headline, tuple(findings), worst.advice)

    score = rate(hits, case.sampling)
    if score.high - score.low > _WIDEST_CONCLUSIVE:
        needed = len(p) * ((score.high - score.low) / 0.06) ** 2
        advice = f"About {float(f'{needed:.1g}'):,.0f} examples would settle it within 3 points."
        headline = f"{count(len(p), 'example')} {'is' if len(p) == 1 else 'are'} too few to tell."
        return Verdict("unclear", headline, tuple(findings), advice)
    what = "intervals" if isinstance(p, Continuous) else "sets" if p.guarantee else "probabilities"
    return Verdict("calibrated", f"The {what} hold up on these data.", tuple(findings), "")


@final
@dataclass(frozen=True)
class _Case:
    p: Any
    sample: Sample
    sampling: Sampling
    level: float
    share: float

    @property
    def subject(self) -> str:
        return f"{100 * self.level:g}% {'intervals' if isinstance(self.p, Continuous) else 'sets'}"

    @property
    def least(self) -> float:
        """The coverage that a calibrated prediction would have, if not more."""
        if not isinstance(self.p, Samples):
            return self.level
        ends = np.array([[1 - self.level], [1 + self.level]]) / 2 - 1e-12
        low, high = np.ceil(ends * self.p._sizes)
        return float(np.mean((high - low) / (self.p._sizes + 1)))

    @property
    def most(self) -> float:
        """An interval that ends on an atom, or a set, rightly covers more than its level."""
        if isinstance(self.p, Discrete) or (self.p.guarantee and self.p._obstacle("log_prob")):
            return 1.0
        if self.p._obstacle("cdf") or self.p.guarantee or not self.p._has_atoms:
            return self.level
        lower, upper = self.p.interval(self.level)
        return float(np.mean(self.p.cdf(upper) - self.p.cdf(np.nextafter(lower, -np.inf))))


@final
@dataclass(frozen=True)
class _Fault:
    headline: str
    detail: str
    advice: str


def _too_few(hits: Array, sampling: Sampling, promised: float, chance: float) -> bool:
    """Test by the binomial law whether `hits` fall short, and by enough to matter."""
    observed, n = hits.mean(), len(hits) / sampling.inflation(hits) ** 2
    if promised - observed <= min(_NEGLIGIBLE, promised / 10, (1 - promised) / 10):
        return False
    return bool(special.betainc(n * (1 - observed), n * observed + 1, 1 - promised) < chance)


def _percent(hits: Array, sampling: Sampling) -> str:
    value, low, high = (100 * x for x in rate(hits, sampling))
    digits = int(high - low < 6)
    return f"{value:.{digits}f}% ({low:.{digits}f} to {high:.{digits}f}%)"


def _coverage(case: _Case) -> tuple[str, _Fault | None, Array]:
    (hits,), chance = case.sample.flat("covered"), case.share * _MAIN / 2
    evidence = f"The {case.subject} cover {_percent(hits, case.sampling)} of the true values."
    if case.least < case.level - _NEGLIGIBLE:
        evidence += f" With so few draws, a perfect ensemble would cover {case.least:.0%}."
    advice = "Try conformal calibration, on held-out examples like these."
    if case.p.guarantee:
        advice = "Calibrate on more examples, or on ones more like these. For drift, try adaptive."
    elif isinstance(case.p, Samples):
        advice = "Try emos, on held-out examples like these."
    fault = None
    if _too_few(hits, case.sampling, case.least, chance):
        size = "narrow" if isinstance(case.p, Continuous) else "small"
        fault = _Fault(f"The {case.subject} are too {size}.", "", advice)
    elif _too_few(~hits, case.sampling, 1 - case.most, chance):
        fault = _Fault(f"The {case.subject} are too wide.", "", advice)
    if bias := _bias(case):
        fault = replace(bias, headline=(fault or bias).headline)
    return evidence, fault, hits


def _bias(case: _Case) -> _Fault | None:
    if case.p.guarantee or "level_to_hold" not in case.sample.terms:
        return None
    low, high = case.sample.flat("level_to_hold")[0].T
    middle = (low + high) / 2
    error = case.sampling.inflation(middle) / math.sqrt(12 * len(middle))
    if abs(middle.mean() - 0.5) <= max(-special.ndtri(case.share * _BIAS / 2) * error, _NEGLIGIBLE):
        return None
    above = float(np.mean(np.clip((high - 0.5) / np.maximum(high - low, 1e-300), 0, 1)))
    side = "low" if middle.mean() > 0.5 else "high"
    detail = f"They run {side}: {above:.0%} of the true values lie above the predicted median."
    advice = (
        "Try emos, which also shifts the mean." if case.p._has_atoms else "Try isotonic or emos."
    )
    return _Fault(f"The predictions are too {side}.", detail, advice)


def _shape(case: _Case) -> _Fault | None:
    if case.p.guarantee or "level_to_hold" not in case.sample.terms:
        return None
    terms, error = case.sample.flat("level_to_hold"), Curve("mean")
    gap = error.value(*terms)
    if gap <= _NEGLIGIBLE or error.p_value(case.sampling, *terms) >= case.share * _SHAPE:
        return None
    detail = f"Over all levels, coverage is off by {100 * gap:.1f} points on average."
    advice = (
        "Try cpd, which learns the shape of the errors." if case.p._has_atoms else "Try isotonic."
    )
    return _Fault("Intervals of other levels are off.", detail, advice)


def _confidence(case: _Case) -> tuple[str, _Fault | None, Array]:
    confidence, correct = case.sample.flat("confidence", "correct")
    promised, chance, error = float(confidence.mean()), case.share * _MAIN / 2, Binned(15)
    evidence = (
        f"On average it is {promised:.1%} sure of its likeliest label, which is right in "
        f"{_percent(correct, case.sampling)} of the examples."
    )
    advice, gap = (
        "Try temperature, on held-out examples like these.",
        error.value(confidence, correct),
    )
    fault = None
    if _too_few(correct, case.sampling, promised, chance):
        fault = _Fault("The model is overconfident.", "", advice)
    elif _too_few(~correct, case.sampling, 1 - promised, chance):
        fault = _Fault("The model is underconfident.", "", advice)
    elif (
        gap > _NEGLIGIBLE
        and error.p_value(case.sampling, confidence, correct) < case.share * _SHAPE
    ):
        detail = f"Bin by bin, confidence is off by {100 * gap:.1f} points on average."
        fault = _Fault(
            "Some probabilities are too high, and others too low.", detail, "Try isotonic."
        )
    return evidence, fault, correct


def _local(case: _Case, features: Any) -> _Fault | None:
    """Find a group or slice that covers less than promised, and less than the rest."""
    groups = list(case.sample.groups())
    places = [(f"in the group {label}", part, _GROUPS / len(groups)) for label, part in groups]
    if found := search(case.sample, _with_own_features(case.p, features), seed=0):
        places.append((f"where {found[0].description}", found[1], _SLICE))
    promised = min(case.least, case.sample.flat("covered")[0].mean())
    faults = []
    for where, part, chance in places:
        (hits,), sampling = part.flat("covered"), part.sampling()
        if _too_few(hits, sampling, promised, case.share * chance):
            faults.append((rate(hits, sampling).high, where, _percent(hits, sampling)))
    if not faults:
        return None
    _, where, coverage = min(faults)
    return _Fault(
        f"The {case.subject} fail {where}.",
        f"Coverage is worst {where}, at {coverage}.",
        "Try conformal calibration by group, with these examples as one of the groups.",
    )


def _with_own_features(p: Prediction, features: Any) -> Any:
    table = table_of({} if features is None else features, len(p))
    # A few draws that happen to lie close cover less even in a perfect ensemble.
    if not isinstance(p, Continuous) or isinstance(p, Samples) or p._obstacle("mean"):
        return table
    own = {"the predicted mean": p.mean} | (
        {} if p._obstacle("std") else {"the predicted std": p.std}
    )
    return table.assign(**own)
