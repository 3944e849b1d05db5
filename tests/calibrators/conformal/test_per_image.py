import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pixel_cases import labels, numbers
from scipy import stats

import errorbar as eb
from errorbar.calibrators import Masks, PixelIntervals
from errorbar.prediction import concatenate


def rng():
    return np.random.default_rng(0)


def outside(p, y, level):
    lower, upper = p.interval(level)
    return ((y < lower) | (y > upper)).mean((1, 2))


def unmasked(p, y, level):
    some = (y > 0).any((1, 2))
    return ((y > 0) & ~p.mask(level))[some].sum((1, 2)) / (y > 0)[some].sum((1, 2))


def unlisted(p, y, level):
    return 1 - np.take_along_axis(p.sets(level), y[..., None], -1).mean((1, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "method", "loss"),
    [
        (numbers, "conformal", outside),
        (labels, "conformal", unmasked),
        (labels, Masks(adaptive=True), unmasked),
        (labels, Masks(by_class=False), unlisted),
    ],
)
def test_the_mean_risk_is_within_the_bound_and_near_it(make, method, loss):
    n, splits, generator = 19, 80, rng()
    p, y = make(generator, (400, 6, 6), factor=2, shared=0.9)
    risks = []
    for _ in range(splits):
        order = generator.permutation(len(p))
        calibrator = eb.calibrate(p[order[:n]], y[order[:n]], method=method)
        risks.append(loss(calibrator(p[order[n:60]]), y[order[n:60]], 0.8).mean())
    # The allowance for one more image, which might be missed whole, costs up to 1 / (n + 1).
    assert 0.2 - 1 / (n + 1) - 2 * stats.sem(risks) < np.mean(risks) < 0.2


def test_counting_pixels_as_examples_would_break_the_bound():
    generator, risks = rng(), []
    for _ in range(100):
        p, y = numbers(generator, (60, 5, 5), shared=0.9)
        t = np.quantile(np.abs((y - p.mean) / p.std)[:5], 0.8)
        by_image = outside(eb.calibrate(p[:5], y[:5])(p[5:]), y[5:], 0.8)
        risks.append([by_image.mean(), (np.abs(y - p.mean) > t * p.std)[5:].mean()])
    assert np.mean(risks, 0)[0] < 0.2 < np.mean(risks, 0)[1] - 2 * stats.sem(risks)[1]


def test_n_counts_images():
    # Each image is wrong by one amount, so the risk is that of the ranks of split conformal.
    y = np.arange(1.0, 10)[:, None, None] * np.ones((4, 4))
    p = eb.Point(0 * y)
    calibrated = eb.calibrate(p, y)(p)
    for level, end in ((0.9, 9), (0.8, 8), (0.75, 8), (0.5, 5)):  # Pixels would give 7 at 0.75.
        assert end <= calibrated.interval(level)[1][0, 0, 0] < end * 1.003
    with pytest.warns(eb.ErrorbarWarning, match="at least 19 calibration images, but there are 9"):
        assert np.isinf(calibrated.interval(0.95)).all()


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_uneven_intervals_match_a_direct_search(confidence):
    generator = rng()
    m, below, above = generator.uniform(0.5, 2, (3, 60, 5, 4, 3))
    y = m + generator.normal(size=m.shape)
    p = eb.Quantiles([0.1, 0.5, 0.9], [m - below, m, m + above])
    calibrated = eb.calibrate(p, y, method=PixelIntervals(confidence=confidence))(p)

    def loss(t):
        return ((y < m - t * below) | (y > m + t * above)).mean((1, 2, 3))

    t = eb.control_risk(loss, np.linspace(0.5, 3, 1000), risk=0.2, confidence=confidence)
    lower, upper = calibrated.interval(0.8)
    assert_allclose([(m - lower) / below, (upper - m) / above], t, rtol=0.006)
    scores = eb.evaluate(calibrated, y, level=0.8)
    assert scores["risk"].value == pytest.approx(loss((upper - m) / above).mean())
    assert ("mace" in scores) == (confidence is None)
    assert ("90% of calibration sets" in calibrated.guarantee) == (confidence is not None)


def test_counts_and_lengths_of_zero():
    y = rng().poisson(0.5, (30, 4, 4))
    p = eb.NegativeBinomial(np.full(y.shape, 0.01), 0)  # Its own interval is [0, 0].
    assert outside(eb.calibrate(p, y)(p), y, 0.9).mean() <= 0.1
    p = eb.Normal(np.zeros(y.shape), 0)
    with pytest.warns(eb.ErrorbarWarning, match="Give floor="):
        eb.calibrate(p, y)(p).interval(0.9)
    upper = eb.calibrate(p, y, method=PixelIntervals(floor=0.1))(p).interval(0.9)[1]
    assert_allclose(upper, 2, rtol=0.003)


def test_masks_match_a_direct_search_and_images_without_foreground_do_not_count():
    p, y = labels(rng(), (30, 6, 6), classes=3)
    y[:10] = 0
    probs, truth = p.probs[10:, ..., 2], y[10:] == 2
    calibrator = eb.calibrate(p, y, method=Masks(foreground=2))
    calibrated = calibrator(p)

    def loss(threshold):
        return (truth & (probs < threshold)).sum((1, 2)) / truth.sum((1, 2))

    threshold = eb.control_risk(loss, np.sort(probs[truth])[::-1], risk=0.2)
    mask = calibrated.mask(0.8)
    assert mask[10:][probs >= threshold].all()
    assert not mask[10:][probs < threshold**1.003].any()
    assert calibrator.parameters == {"images_with_foreground": 20}
    assert "foreground ('2')" in calibrated.guarantee

    scores = eb.evaluate(calibrated, y, level=0.8)
    assert scores["risk"].value == pytest.approx(unmasked(calibrated, y == 2, 0.8).mean())
    assert scores["set_risk"].value == pytest.approx(unlisted(calibrated, y, 0.8).mean())
    assert scores["mask_size"].value == pytest.approx(mask.mean())
    with pytest.warns(eb.ErrorbarWarning, match="99 calibration images with foreground.* are 20"):
        assert calibrated.mask(0.99).all()


def test_an_adaptive_mask_holds_a_share_of_its_own_mass_and_survives_a_crop():
    # The one true pixel comes after 0.7 of the mass, so masks must go just beyond that share.
    probs = np.tile([[0.4, 0.3], [0.2, 0.1]], (9, 1, 1))
    calibrator = eb.calibrate(eb.Bernoulli(probs), probs == 0.2, method=Masks(adaptive=True))
    new = [[[4e-9, 3e-9], [2e-9, 1e-9]], [[0.9, 0.1], [0.1, 0]], [[0.5, 0.2], [0.2, 0.1]]]
    p = calibrator(eb.Bernoulli(new))
    expected = np.array([[[1, 1], [1, 0]], [[1, 0], [0, 0]], [[1, 1], [1, 0]]], dtype=bool)
    assert_array_equal(p.mask(0.9), expected)
    assert_array_equal(p[:, 1:].mask(0.9), expected[:, 1:])
    assert_array_equal(concatenate([p[2], calibrator(eb.Bernoulli(new))]).mask(0.9)[1:], expected)


@pytest.mark.parametrize(("make", "loss"), [(numbers, outside), (labels, unmasked)])
def test_each_group_has_its_own_threshold(make, loss):
    (p, y), groups = make(rng(), (30, 5, 5)), np.array([1, 0] * 15)
    calibrator = eb.calibrate(p, y, groups=groups)
    found = calibrator(p, groups=groups)
    for chosen in (groups == 0, groups == 1):
        alone = eb.calibrate(p[chosen], y[chosen])(p[chosen])
        assert_allclose(loss(found, y, 0.8)[chosen], loss(alone, y[chosen], 0.8))
    with pytest.warns(eb.ErrorbarWarning, match="there are 0 in the group 7"):
        assert not loss(calibrator(p[:1], groups=[7]), y[:1], 0.8).any()
