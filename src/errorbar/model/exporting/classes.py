"""The probabilities of classes, and their sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from errorbar._arrays import section
from errorbar.calibrators import LAC, Dirichlet, Temperature, Vector
from errorbar.calibrators.calibrator import Calibrator
from errorbar.calibrators.class_sets import ClassSetRule
from errorbar.calibrators.conformal.pooling import ClassRanks
from errorbar.calibrators.conformal.ranks import Ranks, probability_margin
from errorbar.calibrators.recalibration.logit_map import finite_logits
from errorbar.model.exporting.graph import UntraceableError
from errorbar.model.predictor import Predictor


def outputs_of(
    predictor: Predictor,
    logits: Any,
    reaches: Sequence[Any],
    steps: list[tuple[Calibrator, Any]],
    level: float,
) -> dict[str, Any]:
    """Take the members' `logits`, `(member, 1, class)`. The `steps` are as for numbers."""
    logs = scored = _log_softmax(_log_total(_log_softmax(logits), 0)[0])
    classes, held = logs.shape[1], logs
    for calibrator, group in steps:
        method, (state,) = calibrator.method, calibrator._states
        if isinstance(method, Temperature | Vector | Dirichlet) and "floor" in state:
            x = finite_logits(logs, held, state["cutoff"][0])
            held = method._apply(state, x)
            floor = np.log(state["floor"][0]) if state["floor"][0] else -np.inf
            possible = np.where(x.out, floor, _log_softmax(held + x.offset))
            logs = _log_softmax(held := np.where(x.out.any(1), possible, held))
        elif isinstance(method, LAC) and ("pooled" in state or not method.by_class):
            ranks, groups = Ranks.load(state), np.arange(len(calibrator._facts.groups or " ") + 1)
            cells: Any = ClassRanks(ranks, classes) if method.by_class else ranks
            limits = cells.threshold(level, groups, np.ones(len(groups))).reshape(len(groups), -1)
            chosen = np.exp(logs) >= group.pick(-limits - probability_margin(-limits))
            if method.by_class if method.never_empty is None else method.never_empty:
                likeliest = _mass_before(np.exp(logs)) <= 0
                chosen |= likeliest if method.by_class else likeliest & ~chosen.any(1)
            return {"probs": np.exp(logs)[0], "set": chosen[0]}
        else:
            raise UntraceableError(f"the calibrator {method.name} has no form in ONNX")

    def limits_in(prefix: str) -> Any:
        state = section(predictor.learnt, prefix)
        return (
            ClassSetRule(state, classes).limits(level) if len(state.get("scores", ())) else -np.inf
        )

    limits = limits_in("sets.")
    for index, reach in enumerate(reaches):
        limits = np.where(reach >= 0, limits_in(f"shifts.{index}.sets."), limits)
    chosen = (_mass_before(np.exp(logs)) < level * (1 - 1e-12)) | (-scored <= limits)
    return {"probs": np.exp(logs)[0], "set": chosen[0]}


def _log_total(logs: Any, axis: int) -> Any:
    peak = np.nan_to_num(logs.max(axis, keepdims=True))
    return peak + np.log(np.exp(logs - peak).sum(axis, keepdims=True))


def _log_softmax(logits: Any) -> Any:
    return logits - _log_total(logits, -1)


def _mass_before(probs: Any) -> Any:
    order = np.argsort(-probs, axis=1, kind="stable")
    ranked = np.take_along_axis(probs, order, 1)
    return np.take_along_axis(ranked.cumsum(1) - ranked, np.argsort(order, 1, "stable"), 1)
