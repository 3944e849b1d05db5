"""How well scores separate outliers from normal examples."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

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
    return judge(scores["normal"], scores["outliers"], further, threshold)


def judge(
    normal: Floats, outliers: Floats, metrics: Mapping[str, Metric], threshold: float | None
) -> dict[str, float]:
    """As `evaluate`, for checked scores. Metrics of flags are NaN with no threshold."""
    no, yes, both = np.sort(normal), np.sort(outliers), np.concatenate([normal, outliers])
    truth = np.repeat([0, 1], [len(no), len(yes)])
    area = Auroc().score(Sampling(len(both)), np.concatenate([no, yes]), truth == 1)
    found = dict(zip(("auroc", "auroc_low", "auroc_high"), area, strict=True))
    found |= {name: _rate_at(spec, no, yes) for name, spec in _NAMED.items()}
    hits, alarms = (len(side) - side.searchsorted(yes) for side in (yes, no))
    kept, missed = no.searchsorted(no, "right"), yes.searchsorted(no, "right")
    found["aupr_out"] = float(np.mean(hits / (hits + alarms)))
    found["aupr_in"] = float(np.mean(kept / (kept + missed)))
    found["detection_accuracy"] = float(((hits - alarms).max(initial=0) + len(no)) / len(both))
    for name, metric in metrics.items():
        if isinstance(metric, str):
            found[name] = _rate_at(metric, no, yes)
        elif not takes_flags(metric):
            found[name] = float(metric(truth, both))
        elif threshold is None:
            found[name] = math.nan
        else:
            found[name] = float(metric(truth, (both > threshold).astype(int)))
    return found | {"n_normal": len(no), "n_outliers": len(yes)}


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


def _rate_at(spec: str, normal: Floats, outliers: Floats) -> float:
    """Return a rate of sorted scores, at the best threshold that is as good as asked in another."""
    wanted, percent, fixed = _AT.fullmatch(spec).groups()  # type: ignore[union-attr]
    share = float(percent) / 100 if fixed in ("tpr", "fpr") else 1 - float(percent) / 100
    scores = outliers if wanted in ("tpr", "fnr") else normal
    if fixed in ("tpr", "fnr"):
        fewest = math.ceil(share * len(outliers) - 1e-9)
        passed = scores.searchsorted(outliers[-fewest]) if fewest else len(scores)
    else:
        fewest = len(normal) - math.floor(share * len(normal) + 1e-9)
        passed = scores.searchsorted(normal[fewest - 1], "right") if fewest else 0
    return float((len(scores) - passed if wanted in ("tpr", "fpr") else passed) / len(scores))
