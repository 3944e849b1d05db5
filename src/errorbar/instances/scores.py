"""Score the certainty of instances, with the image as the independent unit."""

from collections.abc import Iterable

import numpy as np

from errorbar._arrays import Array, Floats, check_share
from errorbar._errors import InputError
from errorbar.instances.calibration import Calibrator, score_of
from errorbar.instances.matching import Match, gather
from errorbar.metrics import Score, Scores
from errorbar.metrics.calibration import Binned, _find_even
from errorbar.metrics.ranking import Auroc, error_correlation
from errorbar.metrics.summaries import Bootstrap, Mean, UndefinedError, rate
from errorbar.metrics.units import Sampling

_FULL_BIN = 20


def evaluate(
    matches: Match | Iterable[Match],
    *,
    score: str | Calibrator = "hybrid",
    bins: int = 10,
    confidence: float = 0.95,
) -> Scores:
    """Judge a certainty as the probability of being right, and the consensus as a segmentation.

    `ece`, `mce`, `brier`, `correlation` and `auroc` cover all instances; `consensus_ece`,
    `precision` and `recall` those in the consensus. `missed` is the share of true objects that no
    instance matches. The intervals allow for dependence among the instances of one image.

    Args:
        matches: One for each image. For a calibrator, use images that it was not fitted on.
        score: "hybrid", "spatial", "fractional" or a calibrator.
        bins: The number of equally wide bins in the calibration errors. For `mce`, one with
            under 20 instances joins its neighbour.
    """
    images, confidence = gather(matches), check_share(confidence, "confidence")
    values, correct, sampling = pooled(images, score, confidence)
    agreed = np.concatenate([image.in_consensus for image in images])
    means, ece, mce = bin_means(values, bins), Binned(bins), Binned(bins, largest=True)
    scores, reference, absent = dict[str, Score](), dict[str, Score](), dict[str, str]()

    scores["ece"], reference["ece"] = ece.both(sampling, values, correct)
    scores["mce"], reference["mce"] = mce.both(sampling, means, correct)
    scores["brier"] = Mean().score(sampling, (values - correct) ** 2)
    try:
        correlation = Bootstrap(error_correlation, -1, 1)
        scores["correlation"] = correlation.score(sampling, correct.astype(float), values)
    except UndefinedError:
        absent["correlation"] = "It needs right and wrong instances, and certainties that vary."
    try:
        scores["auroc"] = Auroc().score(sampling, values, correct)
    except UndefinedError:
        absent["auroc"] = "It needs right and wrong instances."

    if agreed.any():
        name, among = "consensus_ece", sampling.of(agreed)
        scores[name], reference[name] = ece.both(among, values[agreed], correct[agreed])
        scores["precision"] = rate(correct[agreed], among)
    else:
        absent |= dict.fromkeys(("consensus_ece", "precision"), "The consensus is empty.")

    # For each true object: 1 if the consensus has it, 0 if only a minority does, and else -1.
    fates = [np.append(m.in_consensus[m.correct], np.full(len(m.missed), -1)) for m in images]
    if len(fate := np.concatenate(fates)):
        among = _by_image(fates, confidence)
        scores["recall"], scores["missed"] = rate(fate > 0, among), rate(fate < 0, among)
    else:
        absent |= dict.fromkeys(("recall", "missed"), "The true masks hold no objects.")
    return Scores(
        {name: found._replace(high=min(found.high, 1.0)) for name, found in scores.items()},
        n=len(values),
        level=confidence,
        confidence=confidence,
        if_calibrated={name: Score(*(min(x, 1.0) for x in s)) for name, s in reference.items()},
        absent=absent,
    )


def pooled(
    images: list[Match], score: str | Calibrator, confidence: float = 0.95
) -> tuple[Floats, Array, Sampling]:
    """Return the score of every instance, whether it is right, and which share an image."""
    if isinstance(score, Calibrator) and score.iou != images[0]._threshold:
        raise InputError(
            f"The calibration is for matches at iou {score.iou:g}, but these are at "
            f"{images[0]._threshold:g}. Use the same for both."
        )
    values = [score_of(image, score) for image in images]
    correct = np.concatenate([image.correct for image in images])
    return np.concatenate(values), correct, _by_image(values, confidence)


def bin_means(values: Floats, bins: int) -> Floats:
    """Replace each value by the mean of its bin, after joining sparse bins to their neighbours.

    Otherwise a bin of one instance, which is always far from its promise, would set the maximum.
    """
    if not isinstance(bins, int) or not 0 < bins <= 10_000:
        raise InputError(f"bins must be a whole number from 1 to 10,000, but got {bins!r}.")
    cell = _find_even(np.arange(bins + 1) / bins, values, narrow=False)
    fewest, starts, held = max(min(_FULL_BIN, len(values) // bins), 1), [0], 0
    for number, size in enumerate(np.bincount(cell).tolist(), 1):
        if (held := held + size) >= fewest:
            starts.append(number)
            held = 0
    # The last start is dropped, so that what is left over joins the bin before it.
    joined = np.searchsorted(starts[:-1], cell, "right") - 1
    means = np.bincount(joined, values) / np.bincount(joined)
    # Shares of passes lie on the edges, and their mean can round into the bin below.
    return np.maximum(means, np.divide(starts[:-1], bins))[joined]


def _by_image(parts: list[Array], confidence: float) -> Sampling:
    sizes = [len(part) for part in parts if len(part)]
    return Sampling(sum(sizes), np.repeat(np.arange(len(sizes)), sizes), confidence)
