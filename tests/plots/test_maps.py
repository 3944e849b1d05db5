import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pixel_cases import labels, numbers

import errorbar as eb
from errorbar.metrics.pixels.images import read_images
from errorbar.metrics.pixels.verdict import new_tally
from errorbar.plots import pooled

RNG = np.random.default_rng(0)


def shown(*arguments, **options):
    figure = eb.plots.maps(*arguments, figure=Figure(), **options)
    return {ax.get_title(): ax.images[0].get_array().filled(np.nan) for ax in figure.axes}


def test_numbers_show_the_middle_channel_and_each_side_of_a_miss():
    mean = np.arange(3.0)[:, None, None] * np.ones((1, 3, 4, 5))
    y = mean[0] + [-2, 0, 2, 1, np.nan]
    found = shown(eb.Normal(mean, 1), y, image=np.zeros((3, 4, 5)))
    assert found["Image"].shape == (4, 5, 3)
    assert_array_equal(found["Mean"], 1)
    assert_allclose(found["Width at 90%"], 2 * 1.644854, rtol=1e-6)
    assert_array_equal(found["Truth and interval"], [[1, 0, 2, 0, np.nan]] * 4)


def test_a_mask_shows_the_known_foreground_that_it_misses():
    p, y = labels(np.random.default_rng(0), (10, 8, 9), shared=0)
    p, y = eb.calibrate(p, y)(p[0]), np.where(np.arange(9) < 7, y[0], 255)
    found, mask = shown(p, y, level=0.6, ignore=255), p.mask(0.6)[0]
    assert_array_equal(found["60% mask"], np.where((y == 1) & ~mask, 2, mask))
    assert_array_equal(np.isnan(found["Truth"]), y == 255)


@pytest.mark.parametrize(
    ("rows", "image", "words"),
    [
        (slice(2), None, r"pick one, as in p\[3\]"),
        (0, np.zeros((5, 4)), r"needs a height and width of \(4, 5\)"),
        (0, "cell.png", "Read any file first"),
    ],
)
def test_bad_input_is_explained(rows, image, words):
    with pytest.raises(eb.InputError, match=words):
        eb.plots.maps(numbers(RNG, (2, 4, 5))[0][rows], image=image)


def test_the_pooled_figures_show_each_image_and_level():
    y = np.array([0.1, 3])[:, None, None] * np.ones((2, 2, 2))
    tally, axes = new_tally(0.9), Figure().subplots(3)
    for image in read_images(eb.Normal(0 * y, 1), y):
        tally.add(image)
    pooled.misses_by_image(tally.pool(), 0.9, axes[0])
    pooled.errors_by_image(tally.pool(), axes[1])
    pooled.calibration_curve(tally.pool(), axes[2])
    misses, errors, curve = (ax.lines[0].get_xydata() for ax in axes)
    assert_array_equal(misses[:, 1], [0, 1])
    assert_allclose(errors, [[1, 0.1], [1, 3]])
    assert_array_equal(curve[:, 1], np.where(curve[:, 0] < 0.0797, 0, 0.5))
