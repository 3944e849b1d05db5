"""The plain call on targets with a range, and on several that err together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import errorbar as eb

pytestmark = pytest.mark.slow
SMALL = {"net": eb.nets.MLP(hidden=(32, 32)), "training": eb.Training(epochs=60)}
RNG = np.random.default_rng(0)
X, Z = RNG.uniform(-2, 2, (1600, 2)), RNG.normal(size=1600)
OLD, NEW = np.s_[:800], np.s_[800:]


@pytest.mark.parametrize("method", [None, "single", "laplace"])
def test_the_mass_on_a_bound_is_the_true_probability(method):
    y = np.minimum(95 + 6 * X[:, 0] + 5 * Z, 100)
    p = eb.fit(X[OLD], y[OLD], method=method, **SMALL).predict(X[NEW])
    truth = stats.norm.sf(100, 95 + 6 * X[NEW, 0], 5)
    assert np.abs(p.exceedance(100 - 1e-9) - truth).mean() < 0.05
    assert p.exceedance(100).max() == 0
    assert max(p.sample(20, seed=0).max(), p.interval(0.99)[1].max(), p.mean.max()) <= 100


def test_counts_are_whole_and_almost_as_likely_as_under_their_true_law():
    rate = np.exp(0.5 + 0.7 * X[:, 0])
    y = np.random.default_rng(1).poisson(rate)
    p = eb.fit(X[OLD], y[OLD], task="regression", **SMALL).predict(X[NEW])
    draws = p.sample(20, seed=0)
    assert draws.min() == 0
    assert not (draws % 1).any()
    assert p.cdf(0).mean() == pytest.approx(np.exp(-rate[NEW]).mean(), abs=0.025)
    assert p.log_prob(y[NEW]).mean() > stats.poisson.logpmf(y[NEW], rate[NEW]).mean() - 0.06


def test_stated_bounds_hold_far_outside_the_data_and_through_calibration(tmp_path):
    y = 5 + X[:, 0] + 0.3 * Z
    model = eb.fit(X[OLD], y[OLD], bounds=(0, 10), **SMALL)
    for index, calibrator in enumerate(["conformal", "std_scaling"]):
        model.calibrate(X[NEW], y[NEW], method=calibrator).save(tmp_path / str(index))
        lower, upper = eb.load(tmp_path / str(index)).predict([[40, 0], [-40, 0]]).interval(0.99)
        assert lower.min() >= 0
        assert upper.max() <= 10
    assert "taken to be from 0 to 10" in str(model)


def test_one_mistyped_target_is_named_and_changes_little():
    y = np.exp(12 + 0.4 * X[:, 0] + 0.2 * Z)
    clean = eb.fit(X[OLD], y[OLD], **SMALL).predict(X[NEW])
    with pytest.warns(eb.ErrorbarWarning, match="has 5000000000"):
        p = eb.fit(X[OLD], np.r_[5e9, y[1:800]], **SMALL).predict(X[NEW])
    assert np.median(p.std / clean.std) == pytest.approx(1, abs=0.15)


def test_a_positive_long_tail_has_no_mass_on_zero_and_survives_std_scaling():
    y = np.exp(1.2 * X[:, 0] + Z)
    model = eb.fit(X[:400], y[:400], **SMALL)
    assert model.predict(X[NEW]).cdf(0).max() < 0.005
    lower, upper = (
        model.calibrate(X[400:800], y[400:800], method="std_scaling").predict(X[NEW]).interval(0.9)
    )
    assert np.mean((lower <= y[NEW]) & (y[NEW] <= upper)) == pytest.approx(0.9, abs=0.04)


def test_caution_does_not_raise_a_mean_on_a_log_scale():
    model = eb.fit(X[OLD], np.exp(X[OLD, 0] + 0.1 * Z[OLD]), **SMALL)
    p = model.predict([[0, 0], [0, 12]])  # The second input has no effect.
    assert p.epistemic_std[1] > 3 * p.epistemic_std[0]
    assert p.mean[1] == pytest.approx(p.mean[0], rel=0.2)


@pytest.mark.parametrize(("rows", "method"), [(60, None), (600, "single")])
def test_the_mean_of_a_curve_is_covered(rows, method, tmp_path):
    grid, rng = np.linspace(0, 3, 70), np.random.default_rng(1)
    y = X[:, :1] * np.sin(grid) + 0.5 * Z[:, None] + 0.1 * rng.normal(size=(1600, 70))
    model = eb.fit(X[:rows], y[:rows], method=method, **SMALL)
    model.save(tmp_path / "model")
    p, truth = eb.load(tmp_path / "model").predict(X[1500:]), y[1500:].mean(1)
    lower, upper = eb.propagate(p, lambda curves: curves.mean(1), samples=300).interval(0.9)
    assert 0.8 < np.mean((lower <= truth) & (truth <= upper)) < 0.99  # Independence gives 0.3.


def test_a_constant_target_passes_through():
    table = pd.DataFrame({"x": X[OLD, 0], "a": X[OLD, 0] + Z[OLD], "b": 7.5})
    model = eb.fit(table[200:], ["a", "b"], **SMALL)
    for method in ("normalised", "cqr", "dcp", "cpd", "emos", "std_scaling", "isotonic"):
        ends = model.calibrate(table[:200], method=method).predict(table[:5]).interval(0.9)
        assert_array_equal(np.array(ends)[..., 1], 7.5)
    p = model.predict(table[:5])
    assert_array_equal([p.mean[:, 1], *np.array(p.interval(0.9))[..., 1]], 7.5)
    assert_array_equal(p.sample(4, seed=0)[..., 1], 7.5)
    assert_allclose(p.std, [[1, 0]] * 5, atol=0.2)
