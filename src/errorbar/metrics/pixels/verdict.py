"""Judge a prediction of pixels from the totals of its images."""

import math

import numpy as np

from errorbar._errors import count, listing
from errorbar.metrics.definitions import ScoreSettings
from errorbar.metrics.faults import NEGLIGIBLE, WIDEST_CONCLUSIVE, Fault, Verdict, as_percent
from errorbar.metrics.pixels import faults, measures
from errorbar.metrics.pixels.pool import Pool
from errorbar.metrics.pixels.scores import PixelTally
from errorbar.metrics.sample import overlap_of
from errorbar.metrics.scores import Score

_FEWEST_CONCLUSIVE = 10
_MORE = "Calibrate on more {}s, or lower the level."


def new_tally(level: float) -> PixelTally:
    """Return a tally that gives the verdict as well as the scores."""
    return PixelTally(ScoreSettings.checked(level), faults.needed_totals)


def judge_images(tally: PixelTally) -> Verdict:
    pool, level = tally.pool(), tally.settings.level
    example, site, _ = pool.sites
    if not pool.classes and not pool.has("covered"):
        advice = "Add intervals with the conformal method."
        return Verdict("unclear", "There are no error bars to check.", (), advice)
    if tally.kind and tally.kind.guarantee:
        what, evidence, score, found = _of_guarantee(pool, level)
    elif pool.classes:
        what, score = "probabilities", measures.rate(pool, "correct")
        evidence = (
            f"On average it is {faults.confidence_sums(pool).sum() / pool.sizes.sum():.1%} sure of "
            f"its likeliest label, which is right in {as_percent(score)} of the {site}s."
        )
        found = list(faults.of_probabilities(pool))
    else:
        what, score = "intervals", measures.rate(pool, "covered")
        evidence = f"The {100 * level:g}% intervals cover {as_percent(score)} of the {site}s."
        if (least := pool.sums("promised").sum() / pool.sizes.sum()) < level - NEGLIGIBLE:
            evidence += f" With so few draws, a perfect ensemble would cover {least:.0%}."
        found = list(faults.of_intervals(pool, level))
    if pool.has("whole"):
        whole = as_percent(measures.whole_rate(pool, "whole"))
        evidence += f" The {100 * level:g}% bands hold {whole} of whole {example}s."
        found += faults.of_bands(pool, level)
    if pool.has("width") and math.isinf(pool.sums("width").sum()):
        found.insert(0, Fault("Some intervals are infinite.", "", _MORE.format(example), "unclear"))

    worst = min(found, key=lambda fault: fault.status == "unclear", default=None)
    overlap = overlap_of(image.seen for image in pool.images)
    findings = tuple(filter(None, [evidence, worst and worst.detail, overlap]))
    if worst:
        return Verdict(worst.status, worst.headline, findings, worst.advice)
    if (n := len(pool)) < _FEWEST_CONCLUSIVE or score.high - score.low > WIDEST_CONCLUSIVE:
        noun = "unit" if "units" in pool.images[0].labels else example
        headline = f"{count(n, noun)} {'is' if n == 1 else 'are'} too few to tell."
        advice = f"Score more {noun}s. The {site}s of one are not independent."
        return Verdict("unclear", headline, findings, advice)
    return Verdict("calibrated", f"The {what} hold up on these data.", findings, "")


def _of_guarantee(pool: Pool, level: float) -> tuple[str, str, Score, list[Fault]]:
    """Return what is judged, the evidence, its main score and any faults."""
    example, site, one = pool.sites
    masks = pool.has("mask") and pool.sums("mask")[:, 0].any()
    names = {"mask": "masks"} if masks else {}
    names["missed"] = "sets" if pool.classes else "intervals"
    subjects = {name: f"The {100 * level:g}% {noun}" for name, noun in names.items()}
    risks = {name: measures.risk(pool, name) for name in names}
    evidence = " ".join(
        f"{subject} miss {as_percent(risks[name])} of {one}'s "
        f"{'foreground' if name == 'mask' else site + 's'}."
        for name, subject in subjects.items()
    )
    evidence += f" The bound is {100 * (1 - level):.4g}%."
    found = list(faults.of_guarantee(pool, level, subjects))
    if pool.classes:
        found += faults.of_class_sets(pool, level)
        images = np.count_nonzero(pool.each("class_sets"), axis=0)[0]
        if few := [label for k, label in pool.classes.items() if images[k] < _FEWEST_CONCLUSIVE]:
            lacking = f"Too few {example}s have {listing(few, most=3)}"
            evidence += f" {lacking} to tell how they are covered."
    if masks and pool.sums("mask")[:, 2].sum() == pool.sizes.sum():
        found.insert(
            0, Fault(f"The masks hold every {site}.", "", _MORE.format(example), "unclear")
        )
    return " and ".join(names.values()), evidence, next(iter(risks.values())), found
