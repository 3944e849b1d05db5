"""Each figure is read back, and must show the numbers that it claims."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import errorbar as eb
from errorbar import plots
from errorbar.plots.calibration import _chance

Z = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
STANDARD = eb.Normal(np.zeros(2000), 1)


@pytest.fixture
def ax():
    return Figure().subplots()


def heights(band, x):
    corners = band.get_paths()[0].vertices
    return np.unique(corners[corners[:, 0] == x, 1])


def test_bands_split_the_interval(ax):
    assert plots.bands([2, 1], eb.Normal([10, 0], 5, epistemic_std=4), ax=ax) is ax
    inner, _, upper = ax.collections
    assert_allclose(heights(inner, 2), 10 + 1.644854 * np.array([-3, 3]), atol=1e-4)
    assert_allclose(heights(upper, 1), 1.644854 * np.array([3, 5]), atol=1e-4)


def test_trajectories_are_the_members_in_the_order_of_x(ax):
    plots.trajectories([2, 1], eb.Mixture([eb.Normal([1, 2], 1), eb.Normal([3, 6], 1)]), ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 1], [6, 3], [4, 2]]


def test_intervals_that_miss_are_marked(ax):
    plots.predicted_against_true(eb.Normal([0, 1, 2], 1), [0, 5, 2], ax=ax)
    assert ax.lines[1].get_xydata().tolist() == [[5, 1]]


def test_the_calibration_curve_of_a_narrow_forecast(ax):
    level, covered = plots.calibration_curve(STANDARD, 2 * Z, ax=ax).lines[0].get_data()
    assert_allclose(covered, 2 * stats.norm.cdf(stats.norm.ppf((1 + level) / 2) / 2) - 1, atol=1e-3)


def test_the_pit_histogram_of_a_low_forecast(ax):
    bars = plots.pit_histogram(STANDARD, Z + 1, bins=2, ax=ax).containers[0]
    assert_allclose([bar.get_height() for bar in bars], stats.norm.cdf([-1, 1]), atol=1e-3)


def test_error_against_uncertainty(ax):
    std = np.repeat([1.0, 3.0], 20)
    plots.error_against_uncertainty(eb.Normal(0 * std, std), 2 * std, ax=ax)
    assert ax.lines[1].get_xydata().tolist() == [[1, 2], [3, 6]]


def test_the_reliability_diagram_and_risk_curve(ax):
    p, y = eb.Bernoulli([0.2] * 20 + [0.9] * 20), [0, 1] * 10 + [1] * 20
    assert_allclose(
        plots.reliability_diagram(p, y, ax=ax).lines[0].get_xydata(), [[0.2, 0.5], [0.9, 1]]
    )
    kept, risk = plots.risk_coverage(p, y, ax=Figure().subplots()).lines[0].get_data()
    assert_allclose(risk, np.maximum(kept - 0.5, 0) / 2 / kept)


def test_group_names_are_never_read_as_mathematics(ax):
    plots.coverage_by_group(STANDARD, Z, np.where(Z > 0, r"$\oops$", "low"), ax=ax)
    ax.figure.draw_without_rendering()
    assert [line.get_xdata()[0] for line in ax.lines[:2]] == [0.9, 0.9]


def test_several_targets_are_refused(ax):
    with pytest.raises(eb.InputError, match=r"p\[:, 0\]"):
        plots.pit_histogram(eb.Normal(np.zeros((5, 2)), 1), np.zeros((5, 2)), ax=ax)


def test_the_range_of_chance_is_the_binomial_one():
    n, share = np.array([[1], [7], [300], [10**6]]), np.array([1e-9, 0.03, 0.5, 0.9, 1 - 1e-9])
    assert_allclose(_chance(n, share), np.array(stats.binom.interval(0.95, n, share)) / n)
