"""The statistical tests behind a verdict on pixels. The image is the unit of each."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import special

from errorbar._arrays import Floats
from errorbar.metrics.calibration import Curve
from errorbar.metrics.faults import BIAS, GROUPS, MAIN, NEGLIGIBLE, SHAPE, Fault, as_percent
from errorbar.metrics.pixels import measures
from errorbar.metrics.pixels.images import Image
from errorbar.metrics.pixels.pool import Pool
from errorbar.prediction import Discrete

Strength = Literal["miscalibrated", "unclear"] | None


def needed_totals(image: Image) -> list[str]:
    """Name the totals that these tests and the report need beside those of the usual scores."""
    labels = isinstance(image.p, Discrete)
    if image.p.guarantee is not None:
        return ["calibration_inflation", *["class_inflation", "class_probs"] * labels]
    if labels:
        return ["class_probs"]
    return ["well_inside", "promised", "below_median"]


def too_many(
    events: Floats, promised: Floats, trials: Floats, chance: float, inflation: float = 0.0
) -> Strength:
    """Test whether events outnumber their promise, and by enough to matter.

    Errors gather in a few images, and a sample without those has too little scatter for Student's
    test. So a fault must survive one more unit that has no event at all, or else it is unclear.

    Args:
        events, promised, trials: A sum for each unit.
        inflation: One over the number of calibration images, whose sampling error is forgiven too.
    """
    gaps, trials = (events - promised)[trials > 0], trials[trials > 0]
    if len(trials) < 2:
        return None
    share = promised.sum() / trials.sum()
    if gaps.sum() / trials.sum() <= max(min(NEGLIGIBLE, share / 10, (1 - share) / 10), 1e-9):
        return None
    if not _is_positive(gaps, trials, chance, 0):
        return None
    gaps, trials = np.append(gaps, -share * trials.mean()), np.append(trials, trials.mean())
    return "miscalibrated" if _is_positive(gaps, trials, chance, inflation) else "unclear"


def _is_positive(gaps: Floats, trials: Floats, chance: float, inflation: float) -> bool:
    n, residuals = len(gaps), gaps - trials * gaps.sum() / trials.sum()
    error = math.sqrt(residuals @ residuals * n / (n - 1) * (1 + n * inflation))
    return bool(gaps.sum() > special.stdtrit(n - 1, 1 - chance) * error)


def _fault(pool: Pool, strength: Strength, claim: str, detail: str, advice: str) -> Iterator[Fault]:
    """Word a claim in which "{is}" or "{are}" stands for the verb."""
    if strength == "miscalibrated":
        yield Fault(claim.replace("{is}", "is").replace("{are}", "are"), detail, advice)
    elif strength == "unclear":
        hedged = claim.replace("{is}", "seems").replace("{are}", "seem")
        rare = f"With so few {pool.sites.example}s, a rare one that goes the other way"
        yield Fault(hedged, f"{detail} {rare} could explain that.".strip(), advice, "unclear")


def _places(pool: Pool) -> Iterator[tuple[Pool, str, float]]:
    """Yield all the images and then each group, with words for it and its chance of an alarm."""
    yield pool, "", MAIN
    groups = list(pool.groups())
    for label, part in groups:
        yield part, f" in the group {label}", GROUPS / len(groups)


def of_intervals(pool: Pool, level: float) -> Iterator[Fault]:
    sizes, subject = pool.sizes, f"The {100 * level:g}% intervals"
    advice = f"Try conformal calibration, on held-out {pool.sites.example}s like these."
    for part, where, chance in _places(pool):
        missed, allowed = (part.sizes - part.sums(name) for name in ("covered", "promised"))
        if strength := too_many(missed, allowed, part.sizes, chance / 2):
            detail = f"There they cover {as_percent(measures.rate(part, 'covered'))}." * bool(where)
            yield from _fault(
                pool, strength, f"{subject} {{are}} too narrow{where}.", detail, advice
            )
    # An interval that ends on a likely value rightly covers more.
    wide = too_many(pool.sums("well_inside"), level * sizes, sizes, MAIN / 2)
    yield from _fault(pool, wide, f"{subject} {{are}} too wide.", "", advice)
    if not pool.has("curve"):
        return
    below = pool.sums("below_median")
    detail = f"{1 - below.sum() / sizes.sum():.0%} of the true values lie above their median."
    for side, events in (("high", below), ("low", sizes - below)):
        strength = too_many(events, sizes / 2, sizes, BIAS / 2)
        yield from _fault(pool, strength, f"The predictions {{are}} too {side}.", detail, advice)
    gap = measures.curve_error(Curve("mean"), replace(pool, confidence=1 - SHAPE), "curve")[0]
    detail = f"Over all levels, coverage is off by {100 * gap.value:.1f} points on average."
    strength = _beyond_noise(gap.value, gap.low, pool)
    yield from _fault(pool, strength, "Intervals of other levels {are} off.", detail, advice)


def of_bands(pool: Pool, level: float) -> Iterator[Fault]:
    """The examples that set a band's width were few too, and that is forgiven."""
    fields, advice = pool.by_unit(np.ones(len(pool.images))), "Try conformal calibration."
    missed, inflation = fields - pool.sums("whole"), np.mean(pool.each("band_inflation"))
    strength = too_many(missed, (1 - level) * fields, fields, SHAPE, float(inflation))
    yield from _fault(pool, strength, f"The {100 * level:g}% bands {{are}} too narrow.", "", advice)


def _beyond_noise(value: float, low: float, pool: Pool) -> Strength:
    """One more unit could move a calibration error by its share of the pixels."""
    if value <= NEGLIGIBLE or low <= 0:
        return None
    return "miscalibrated" if low > 1 / (len(pool) + 1) else "unclear"


def confidence_sums(pool: Pool) -> Floats:
    return pool.sums("top_bins")[:, 1].sum(1)


def of_probabilities(pool: Pool) -> Iterator[Fault]:
    for part, where, chance in _places(pool):
        sizes, correct, promised = part.sizes, part.sums("correct"), confidence_sums(part)
        sides = {"over": (sizes - correct, sizes - promised), "under": (correct, promised)}
        for side, counts in sides.items():
            if strength := too_many(*counts, sizes, chance / 2):
                detail = (
                    f"There it is {promised.sum() / sizes.sum():.1%} sure, and right in "
                    f"{as_percent(measures.rate(part, 'correct'))}."
                )
                advice = f"Try temperature, on held-out {pool.sites.example}s like these."
                claim = f"The model {{is}} {side}confident{where}."
                yield from _fault(pool, strength, claim, detail * bool(where), advice)
    yield from _of_classes(pool)
    name = "positive_bins" if pool.has("positive_bins") else "top_bins"
    gap = measures.binned_error(replace(pool, confidence=1 - SHAPE), name)[0]
    yield from _fault(
        pool,
        _beyond_noise(gap.value, gap.low, pool),
        "Some probabilities {are} too high, and others too low.",
        f"Bin by bin, they are off by {100 * gap.value:.1f} points on average.",
        "Try isotonic.",
    )


def _of_classes(pool: Pool) -> Iterator[Fault]:
    """Errors towards one class cancel in the confidence of the likeliest label."""
    sizes, areas, expected = pool.sizes, pool.sums("classes")[:, 0], pool.sums("class_probs")
    classes = list(pool.classes.items())[len(pool.classes) == 2 :]
    for k, label in classes:
        true, promised = areas[:, k], expected[:, k]
        sides = {"low": (true, promised), "high": (sizes - true, sizes - promised)}
        for side, counts in sides.items():
            yield from _fault(
                pool,
                too_many(*counts, sizes, BIAS / (2 * len(classes))),
                f"The probability of class {label} {{is}} too {side}.",
                f"That class averages {promised.sum() / sizes.sum():.2%}, but is true in "
                f"{true.sum() / sizes.sum():.2%} of the {pool.sites.site}s.",
                f"Try vector or platt, on held-out {pool.sites.example}s like these.",
            )


def of_guarantee(pool: Pool, level: float, subjects: dict[str, str]) -> Iterator[Fault]:
    """Test the bound on each risk. To miss less than it allows is no fault.

    Args:
        subjects: For the total of each risk, the words for what misses.
    """
    examples = f"{pool.sites.example}s"
    for part, where, chance in _places(pool):
        inflation = float(part.sums("calibration_inflation").sum() / part.sizes.sum())
        for name, subject in subjects.items():
            missed, images = measures.missed_shares(part, name)
            allowed, claim = (1 - level) * images, f"{subject} miss too much{where}."
            if not (
                strength := too_many(missed, allowed, images, chance / len(subjects), inflation)
            ):
                continue
            detail = f"There they miss {as_percent(measures.risk(part, name))}." * bool(where)
            if strength == "unclear":
                claim = f"{subject} miss a little too much{where or ' here'}."
                detail += f" The sampling error of so few calibration and test {examples} can "
                detail += "explain that."
            advice = f"Calibrate on more {examples}, {'by group' if where else 'like these'}."
            yield Fault(claim, detail.strip(), advice, strength)


def of_class_sets(pool: Pool, level: float) -> Iterator[Fault]:
    """Test the sets on the pixels of each class, over the images that have it."""
    inflation = pool.sums("class_inflation").sum(0) / pool.sizes.sum()
    for k, label in pool.classes.items():
        missed, images = measures.class_misses(pool, k)
        chance = MAIN / len(pool.classes)
        if strength := too_many(missed, (1 - level) * images, images, chance, inflation[k]):
            share = as_percent(pool.ratio(missed, images, most=pool.sizes.sum()))
            claim = f"The {100 * level:g}% sets {{are}} too small for the class {label}."
            advice = f"Calibrate by class, on more {pool.sites.example}s that have it."
            detail = f"They miss {share} of its {pool.sites.site}s."
            yield from _fault(pool, strength, claim, detail, advice)
