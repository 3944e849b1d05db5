"""How well scores separate outliers from normal examples."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Floats, floats
from errorbar._errors import InputError, suggest
from errorbar.metrics.ranking import Auroc, _placements
from errorbar.metrics.units import Sampling

Metric: TypeAlias = str | Callable[..., float]
Metrics: TypeAlias = Metric | Sequence[Metric] | Mapping[str, Metric]
_RATES = ("tpr", "fpr", "tnr", "fnr")
_AT = re.compile(r"(tpr|fpr|tnr|fnr)@(\d\d?(?:\.\d+)?|100)(tpr|fpr|tnr|fnr)")
_NAMED = {"fpr95_ood_positive": "fpr@95tpr", "fpr95_id_positive": "fnr@95tnr"}
_TAKEN = {
    *("net", "detector", "family", "shaping", "aggregation", "default", "group", "outliers"),
    *("auroc", "auroc_low", "auroc_high", *_NAMED, "aupr_out", "aupr_in", "detection_accuracy"),
    *("n_normal", "n_outliers", "false_alarms", "detected"),
}


def evaluate(
    normal: ArrayLike,
    outliers: ArrayLike,
    *,
    metrics: Metrics = (),
    threshold: float | None = None,
) -> dict[str, float]:
    """Judge scores from any detector, which must be higher for outliers.

    Args:
        metrics: Further ones. "tnr@95tpr" and the like give one rate at another, with outliers as
            the positives. A function such as scikit-learn's gets the truth and the scores, or the
            flags if its second argument is named `y_pred`.
        threshold: For those flags, which mark the scores above it.

    Returns:
        `auroc`, and its 95% interval as `auroc_low` and `auroc_high`; `fpr95_ood_positive`, the
        share of normal examples flagged when 95% of outliers are; `fpr95_id_positive`, the share
        of outliers accepted when 95% of normal examples are; the average precisions `aupr_out`
        and `aupr_in`; `detection_accuracy`, the best at any threshold; and the two counts.
    """
    scores = {"normal": floats(normal, "normal", infinite=True)}
    scores["outliers"] = floats(outliers, "outliers", infinite=True)
    for name, values in scores.items():
        if values.ndim != 1 or not len(values):
            raise InputError(f"{name} needs one score for each example, not shape {values.shape}.")
    further = named(metrics)
    for name, metric in further.items():
        if takes_flags(metric) and threshold is None:
            raise InputError(f"{name} judges flags, so it needs a threshold.")
    return next(judge(scores["normal"], [scores["outliers"]], further, threshold))


def judge(
    normal: Floats, sets: Iterable[Floats], metrics: Mapping[str, Metric], threshold: float | None
) -> Iterator[dict[str, float]]:
    """As `evaluate`, for sets of checked scores. Metrics of flags are NaN with no threshold."""
    ordered = np.sort(normal)
    for outliers in sets:
        curve, sizes = Curve(ordered, outliers), (len(normal), len(outliers))
        truth, both = np.repeat([0, 1], sizes), np.concatenate([normal, outliers])
        area = Auroc().score(Sampling(len(both)), both, truth == 1)
        found = dict(zip(("auroc", "auroc_low", "auroc_high"), area, strict=True))
        found |= {name: curve.rate_at(spec) for name, spec in _NAMED.items()}
        found |= {"aupr_out": curve.precision(), "aupr_in": curve.precision(outliers=False)}
        right = (curve.hits - curve.alarms).max() + len(normal)
        found["detection_accuracy"] = float(right / sum(sizes))
        for name, metric in metrics.items():
            if isinstance(metric, str):
                found[name] = curve.rate_at(metric)
            elif not takes_flags(metric):
                found[name] = float(metric(truth, both))
            elif threshold is None:
                found[name] = math.nan
            else:
                found[name] = float(metric(truth, (both > threshold).astype(int)))
        yield found | {"n_normal": sizes[0], "n_outliers": sizes[1]}


def named(metrics: Metrics) -> dict[str, Metric]:
    """Name and check the further metrics."""
    listed: Any = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
    if not isinstance(listed, Mapping):
        names = [getattr(getattr(one, "func", one), "__name__", str(one)) for one in listed]
        if len(set(names)) < len(names):
            raise InputError("Two metrics have one name. Pass them as a dictionary, by name.")
        listed = dict(zip(names, listed, strict=True))
    for name, metric in listed.items():
        if name in _TAKEN:
            raise InputError(
                f"The name {name!r} is that of a built-in result. Give the metric another, as in "
                f"metrics={{'my_{name}': ...}}."
            )
        if not (callable(metric) or _AT.fullmatch(str(metric))):
            raise InputError(
                f"A further metric is a function, or a rate at another such as 'tnr@95tpr', but "
                f"got {metric!r}. {suggest(metric, [f'{rate}@95tpr' for rate in _RATES[1:3]])}"
            )
    return {str(name): metric for name, metric in listed.items()}


def takes_flags(metric: Metric) -> bool:
    arguments = [] if isinstance(metric, str) else list(inspect.signature(metric).parameters)
    return arguments[1:2] in (["y_pred"], ["y2"])


def placements(normal: Floats, outliers: Floats) -> tuple[Floats, Floats]:
    """Return each outlier's, and each normal example's, share of pairs that are in order."""
    return _placements(outliers, np.sort(normal)), 1 - _placements(normal, np.sort(outliers))


@final
class Curve:
    """The outliers (`hits`) and normal examples (`alarms`) flagged at each threshold, from none."""

    def __init__(self, normal: Floats, outliers: Floats) -> None:
        both = np.concatenate([_ascending(normal), _ascending(outliers)])
        # A stable sort merges the two runs in linear time.
        order = both.argsort(kind="stable")[::-1]
        ranked, self.hits = both[order], np.zeros(len(both) + 1)
        np.cumsum(order >= len(normal), out=self.hits[1:])
        self.alarms = np.arange(len(both) + 1.0) - self.hits
        if (tied := ranked[1:] == ranked[:-1]).any():
            ends = np.flatnonzero(np.concatenate([[True], ~tied, [True]]))
            self.hits, self.alarms = self.hits[ends], self.alarms[ends]

    def rate_at(self, spec: str) -> float:
        """Return a rate at the best threshold that is at least as good as asked in another."""
        wanted, percent, fixed = _AT.fullmatch(spec).groups()  # type: ignore[union-attr]
        share = float(percent) / 100 if fixed in ("tpr", "fpr") else 1 - float(percent) / 100
        if fixed in ("tpr", "fnr"):
            index = self.hits.searchsorted(math.ceil(share * self.hits[-1] - 1e-9))
        else:
            most = math.floor(share * self.alarms[-1] + 1e-9)
            index = self.alarms.searchsorted(most, "right") - 1
        counts = self.hits if wanted in ("tpr", "fnr") else self.alarms
        flagged = counts[index] if wanted in ("tpr", "fpr") else counts[-1] - counts[index]
        return float(flagged / counts[-1])

    def precision(self, *, outliers: bool = True) -> float:
        """Return the step-wise average precision of flagging outliers, or of accepting the rest."""
        right, wrong = self.hits, self.alarms
        if not outliers:
            right, wrong = (part[-1] - part[::-1] for part in (wrong, right))
        return float((right[1:] - right[:-1]) @ (right[1:] / (right + wrong)[1:]) / right[-1])


def _ascending(scores: Floats) -> Floats:
    return scores if (scores[1:] >= scores[:-1]).all() else np.sort(scores)
