"""Each score of pixels, as a function of the images' totals."""

import math
from collections.abc import Sequence

import numpy as np

from errorbar._arrays import Floats
from errorbar.metrics.calibration import LEVELS, Curve
from errorbar.metrics.definitions import Noisy
from errorbar.metrics.pixels.pool import Pool, jackknife
from errorbar.metrics.pixels.sketches import Ranked
from errorbar.metrics.precision import ranked_precision, scored
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import Mean, UndefinedError

_SIMULATIONS = 1000


def mean(summary: Mean, pool: Pool, name: str) -> Score:
    return _mean(summary, pool, pool.sums(name), pool.sizes)


def _mean(summary: Mean, pool: Pool, sums: Floats, sizes: Floats) -> Score:
    value, without = jackknife(np.divide, sums, sizes)
    below, above = (summary.around(value, margin) for margin in pool.margins(without, len(sizes)))
    return Score(below.value, below.low, above.high)


def rate(pool: Pool, name: str) -> Score:
    return pool.ratio(pool.sums(name), pool.sizes)


def whole_rate(pool: Pool, name: str) -> Score:
    return pool.ratio(pool.sums(name), pool.by_unit(np.ones(len(pool.images))))


def r2(pool: Pool, errors: str, products: str) -> Score:
    def explained(errors: Floats, products: Floats) -> Floats:
        return 1 - errors / _about_means(products)[..., 0, 0]

    value, without = jackknife(explained, pool.sums(errors), pool.sums(products))
    if not math.isfinite(value):
        raise UndefinedError("It needs true values that vary, and finite errors.")
    below, above = pool.margins(without)
    return Score(value, value - below, min(value + above, 1.0))


def correlation(pool: Pool, name: str) -> Score:
    def pearson(products: Floats) -> Floats:
        squares = _about_means(products)
        return squares[..., 0, 1] / np.sqrt(squares[..., 0, 0] * squares[..., 1, 1])

    products = pool.sums(name)
    value, without = jackknife(pearson, products)
    spread = np.diag(_about_means(products.sum(0))) / pool.sizes.sum()
    if not math.isfinite(value) or (spread <= (1e-12 * pool.each(name)[0].origin) ** 2).any():
        raise UndefinedError("It needs errors and finite uncertainties that vary.")
    below, above = pool.margins(without)
    return Score(value, max(value - below, -1.0), min(value + above, 1.0))


def _about_means(products: Floats) -> Floats:
    return (
        products[..., 1:, 1:]
        - products[..., 1:, :1] * products[..., :1, 1:] / products[..., :1, :1]
    )


def curve_error(summary: Curve, pool: Pool, name: str) -> Noisy:
    return _calibration_error(pool, pool.sums(name) - pool.sizes[:, None] * LEVELS, summary)


def binned_error(pool: Pool, name: str) -> Noisy:
    _, promised, observed = pool.sums(name).swapaxes(0, 1)
    return _calibration_error(pool, observed - promised, None)


def _calibration_error(pool: Pool, gaps: Floats, curve: Curve | None) -> Noisy:
    """As for rows, the estimate is off by at most the size of the noise in the gaps."""
    size = curve.size if curve else lambda gaps: np.abs(gaps).sum(-1)
    sampling, n, total = pool.sampling(), len(pool), pool.sizes.sum()
    value = float(size(gaps.sum(0) / total))
    if n == 1:
        return Score(value, 0.0, 1.0), None
    without = (gaps.sum(0) - gaps) / (total - pool.sizes[:, None])
    variances, axes = np.linalg.eigh((n - 1) * np.atleast_2d(np.cov(without.T, bias=True)))
    # The symmetric root of the covariance does not depend on the order of the images.
    root = axes * np.sqrt(variances.clip(0)) @ axes.T
    noise = size(np.random.default_rng(0).standard_normal((_SIMULATIONS, len(root))) @ root)
    margin = float(np.quantile(noise, pool.confidence)) * sampling.t / sampling.z
    tail = (1 - pool.confidence) / 2
    return (
        Score(value, max(value - margin, 0.0), min(value + margin, 1.0)),
        Score(float(noise.mean()), *np.quantile(noise, [tail, 1 - tail]).tolist()),
    )


def overlap(kind: str, pool: Pool, name: str, classes: Sequence[int] | None = None) -> Score:
    """The mean over those `classes` that occur in the truth or the prediction."""
    if classes is None:
        classes = list(pool.classes) if kind == "iou" else scored(list(pool.classes))
    true, predicted, both = pool.sums(name)[:, :, classes].swapaxes(0, 1)
    hits, trials = {
        "iou": (both, true + predicted - both),
        "dice": (2 * both, true + predicted),
        "precision": (both, predicted),
        "recall": (both, true),
    }[kind]
    occurs = true + predicted
    used = occurs.any(1)
    if not used.any():
        raise UndefinedError("The class occurs in neither the truth nor the prediction.")
    if not trials.any():
        return Score(0.0, 0.0, 1.0)

    def average(hits: Floats, trials: Floats, occurs: Floats) -> Floats:
        return (hits / np.maximum(trials, 1)).sum(-1) / (occurs > 0).sum(-1)

    found = jackknife(average, hits[used], trials[used], occurs[used])
    return pool.share(*found, trials.any(1).sum(), trials.sum())


def average_precision(pool: Pool, name: str, classes: Sequence[int] | None = None) -> Score:
    values, pulls, sizes = [], np.zeros(len(pool)), np.zeros(len(pool))
    for k in classes or scored(list(pool.classes)):
        sides = zip(*(sketches[k] for sketches in pool.each(name)), strict=True)
        yes, no = (Ranked(side, pool.unit) for side in sides)
        ranks, weight = np.append(yes.points, no.points), np.append(yes.weights, no.weights)
        if part := ranked_precision(ranks, np.arange(len(ranks)) < len(yes.points), weight):
            unit = np.append(yes.unit, no.unit)[part.rows]
            own = np.bincount(unit, weight[part.rows] * part.influence, len(pool))
            # Without a unit, the others have its share of the positives too.
            pulls += own / np.maximum(1 - yes.sizes / yes.sizes.sum(), 1 / 2)
            values.append(part.value)
            sizes += yes.sizes
    if not values:
        raise UndefinedError("It needs examples of the class.")
    value = float(np.mean(values))
    return pool.share(value, value - pulls / len(values), int(np.count_nonzero(sizes)), sizes.sum())


def class_misses(pool: Pool, k: int) -> tuple[Floats, Floats]:
    """Return each unit's sum of its images' missed shares of a class, and how many had it."""
    pixels, missed, _ = np.transpose([totals[:, k] for totals in pool.each("class_sets")])
    return pool.by_unit(missed / np.maximum(pixels, 1)), pool.by_unit(pixels > 0)


def class_sets(pool: Pool, k: int) -> dict[str, Score]:
    """As in the guarantee, coverage is a mean over the images that have the class."""
    (missed, images), (pixels, _, sizes) = class_misses(pool, k), pool.sums("class_sets")[..., k].T
    if not images.any():
        raise UndefinedError("It needs examples of the class.")
    return {
        "coverage": pool.ratio(images - missed, images, most=pixels.sum()),
        "set_size": _mean(Mean(), pool, sizes[pixels > 0], pixels[pixels > 0]),
    }


def auroc(pool: Pool, name: str) -> Score:
    """The standard error is DeLong's, with each unit's pixels taken together."""
    yes, no = pool.ranked(name)
    n_yes, n_no = yes.sizes.sum(), no.sizes.sum()
    if not n_yes or not n_no:
        raise UndefinedError(f"It needs {pool.sites.site}s of both kinds.")
    wins, losses = yes.by_unit(no.placements(yes.points)), no.by_unit(1 - yes.placements(no.points))
    value = min(float(wins.sum() / n_yes), 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = sum(
            (value * side.sizes - own) / (side.sizes.sum() - side.sizes)
            for side, own in ((yes, wins), (no, losses))
        )
    units = min(np.count_nonzero(yes.sizes), np.count_nonzero(no.sizes))
    return pool.share(value, value + np.asarray(shifts), int(units), n_yes * n_no)


def pavpu(pool: Pool, name: str, entropy: str) -> Score:
    """The share of patches that are accurate and certain, or else inaccurate and uncertain."""
    (good, bad), totals = pool.ranked(name), pool.sums(entropy)
    patches = good.sizes + bad.sizes

    def limit(total: Floats, pixels: Floats) -> Floats:
        return (total / pixels).astype(np.float32)  # As the sketches were, so that ties hold.

    def agreeing(limits: Floats) -> Floats:
        return good.up_to(limits) + bad.sizes.sum() - bad.up_to(limits)

    value = float(agreeing(limit(totals.sum(), pool.sizes.sum())) / patches.sum())
    without = np.array([value])
    if len(pool) > 1:
        limits = limit(totals.sum() - totals, pool.sizes.sum() - pool.sizes)
        own = good.by_unit(good.points <= limits[good.unit])
        own += bad.by_unit(bad.points > limits[bad.unit])
        without = (agreeing(limits) - own) / (patches.sum() - patches)
    return pool.share(value, without, len(pool), patches.sum())


def missed_shares(pool: Pool, name: str) -> tuple[Floats, Floats]:
    """Return each unit's sum of its images' missed shares, and how many images had a share."""
    if name == "mask":
        trials, missed, _ = np.transpose(pool.each(name))
    else:
        trials, missed = np.array(pool.each("pixels")), np.array(pool.each(name))
    return pool.by_unit(missed / np.maximum(trials, 1)), pool.by_unit(trials > 0)


def risk(pool: Pool, name: str) -> Score:
    return pool.ratio(*missed_shares(pool, name), most=pool.sizes.sum())


def mask_size(pool: Pool, name: str) -> Score:
    return pool.ratio(pool.sums(name)[:, 2], pool.sizes)
