"""How well sets cover each class. An average over examples hides a rare one."""

import math

import numpy as np

from errorbar._arrays import Floats, compact
from errorbar._errors import count, listing
from errorbar.metrics.faults import CLASSES, MAIN, Case, Fault, as_percent, too_few
from errorbar.metrics.summaries import rate

# With fewer, the interval about a coverage of 90% is over 20 points wide.
_FEWEST = 30


def check_classes(case: Case) -> tuple[Fault | None, str]:
    """Test each class, and the scarce ones together. Return any fault, and what is left untold."""
    (hits, codes), p, level = case.sample.flat("covered", "codes"), case.p, case.level
    sizes, calibrated_on = (
        np.bincount(codes, minlength=len(p._classes)),
        _calibration_examples(case),
    )
    scarce = sizes < _FEWEST
    places = [
        (f"the class {p._classes[k]}", codes == k, calibrated_on[k]) for k in np.flatnonzero(sizes)
    ]
    if np.count_nonzero(sizes[scarce]) > 1 and not scarce.all():
        places.append(("the rarest classes", scarce[codes], calibrated_on[scarce].mean()))
    chance, faults = case.share * (MAIN if p.guarantee else CLASSES) / len(places), []
    for name, rows, examples in places:
        own, sampling = hits[rows], case.sampling.of(rows)
        blamed = hasattr(p, "_rule") and too_few(own, sampling, level, chance, max(examples, 1))
        # A shortfall that has an excuse is told only if it makes half as many misses again.
        if blamed or too_few(own, sampling, max(level - (1 - level) / 2, level / 2), chance):
            score = rate(own, sampling)
            faults.append((not blamed, score.high, name, examples, score))
    if faults:
        explained, _, name, examples, score = min(faults)
        detail = f"Coverage of {name} is {as_percent(score)}."
        detail += f" {len(faults) - 1:,} more fall short." * (len(faults) > 1)
        return _fault(case, name, detail, examples if explained else None), ""
    if not scarce.any():
        return None, ""
    names = listing(p._classes[scarce], most=3)
    untold = f"There are too few examples of {names} to tell how well the sets cover them."
    if p.guarantee and (np.bincount(codes, hits, len(sizes)) < level / 2 * sizes).any():
        headline = f"The {case.subject} may miss a rare class."
        return Fault(headline, untold, "Score more examples of the rare classes.", "unclear"), ""
    return None, untold


def _fault(case: Case, name: str, detail: str, calibrated_on: float | None) -> Fault:
    """`calibrated_on` counts the calibration examples, if few enough to explain the fault."""
    if not hasattr(case.p, "_rule"):  # The likeliest labels miss a rare class however right.
        headline = (
            f"No fault was found in the probabilities, but their {case.subject} fail for {name}."
        )
        return Fault(
            headline, detail, "Try conformal calibration, which covers each class.", "unclear"
        )
    if calibrated_on is not None:
        few = count(round(calibrated_on), "calibration example")
        detail += f" The sampling error of {few} can explain that."
        headline = f"The {case.subject} fall short for {name} here."
        return Fault(headline, detail, "Calibrate on more examples of the rare classes.", "unclear")
    by_class = case.p._rule.flat[0].class_examples is not None
    advice = (
        "Calibrate on examples more like these." if by_class else "Calibrate with by_class=True."
    )
    return Fault(f"The {case.subject} fail for {name}.", detail, advice)


def _calibration_examples(case: Case) -> Floats:
    """Return how many examples set the threshold of each class."""
    rules = dict.fromkeys(compact(case.p._rule).flat) if hasattr(case.p, "_rule") else ()
    each = [r.examples if r.class_examples is None else r.class_examples for r in rules]
    return np.min(np.broadcast_arrays(np.full(len(case.p._classes), math.inf), *each), axis=0)
