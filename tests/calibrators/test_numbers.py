import numpy as np
import pandas as pd
import pytest
import scoringrules as sr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import errorbar as eb
from errorbar import calibrators
from errorbar.prediction import Recalibrated

N = 20_000
Z = np.random.default_rng(0).normal(size=N)
STANDARD = eb.Normal(np.zeros(N), 1)


@pytest.mark.parametrize("factor", [1e-3, 1e4])
def test_std_scaling_recovers_the_factor(factor):
    calibrator = eb.calibrate(STANDARD, factor * Z, method="std_scaling")
    assert calibrator.parameters["factor"] == pytest.approx(factor * np.sqrt(np.mean(Z**2)))
    p = eb.Mixture([eb.Normal([1], 1), eb.StudentT([3], 1, 5)])
    new = calibrator(p)
    assert_allclose([new.mean, new.epistemic_std / factor], [p.mean, p.epistemic_std], rtol=0.02)


@pytest.mark.parametrize("method", [calibrators.StdScaling, calibrators.Normalised])
def test_a_scale_of_zero_needs_a_floor(method):
    p = eb.Normal(np.zeros(N), 0)
    with pytest.raises(eb.InputError, match="floor="):
        eb.calibrate(p, Z, method=method())
    upper = eb.calibrate(p, Z, method=method(floor=0.1))(p[:1]).interval(0.9)[1]
    assert upper == pytest.approx(1.645, abs=0.03)


def test_quantile_recalibration_mends_a_shift():
    assert np.mean(STANDARD.quantile(0.5) > Z + 1) == pytest.approx(0.159, abs=0.01)
    p = eb.calibrate(STANDARD, Z + 1, method="isotonic")(STANDARD[:1])
    assert_allclose(
        stats.norm.cdf(p.quantile([0.1, 0.5, 0.9])[:, 0], 1), [0.1, 0.5, 0.9], atol=0.01
    )


@pytest.mark.parametrize("base", [STANDARD, eb.StudentT(np.zeros(N), 0.2, 4)], ids=repr)
def test_quantile_recalibration_finds_a_skewed_law(base):
    law = stats.gamma(4)
    p = eb.calibrate(base, law.ppf(stats.norm.cdf(Z)), method="isotonic")(base[:1])
    assert_allclose(p.quantile([0.05, 0.5, 0.99])[:, 0], law.ppf([0.05, 0.5, 0.99]), rtol=0.03)
    assert_allclose([p.mean[0], p.std[0]], [4, 2], rtol=0.03)
    assert p.crps([5]) == pytest.approx(sr.crps_gamma(5, 4, 1), rel=0.03)
    assert p.log_prob([3]) == pytest.approx(law.logpdf(3), abs=0.1)


def ensemble(n, seed=0):
    rng = np.random.default_rng(seed)
    members = rng.normal(size=n) + rng.uniform(0.1, 2, n) * rng.normal(size=(5, n))
    return members, np.sqrt(0.3 + 2 * members.var(0)) * rng.normal(size=n)


@pytest.mark.parametrize("bound", [None, 0])
def test_emos_recovers_its_parameters(bound):
    members, noise = ensemble(N)
    y = (0.5 + 1.5 * members.mean(0) + noise).clip(bound, np.inf)
    found = eb.calibrate(eb.Samples(members), y, method=calibrators.EMOS(censored_at=bound))
    expected = {"intercept": 0.5, "slope": 1.5, "variance_intercept": 0.3, "variance_slope": 2}
    assert found.parameters == pytest.approx(expected, abs=0.07)


def test_emos_reaches_the_least_crps_with_a_slope_for_each_member():
    members, noise = ensemble(400)
    y, p = 280 + members[0] - members[1] + noise, eb.Samples(members)

    def crps(t):
        return sr.crps_normal(
            y, t[0] + t[1:6] @ members, np.hypot(t[6], t[7] * members.std(0))
        ).mean()

    found = eb.calibrate(p, y, method=calibrators.EMOS(exchangeable=False))(p).crps(y).mean()
    assert found == pytest.approx(optimize.minimize(crps, [280, 0, 0, 0, 0, 0, 1, 1]).fun, rel=1e-7)


@pytest.mark.slow
def test_the_crps_network_learns_what_features_and_places_add():
    rng = np.random.default_rng(0)
    mean, x, place = rng.normal(size=6000), rng.uniform(-1, 1, 6000), rng.integers(3, size=6000)
    truth = eb.Normal(mean + 2 * x**2 + np.array([-1, 2, 0])[place], 0.5 + 0.3 * x)
    y, p, features = truth.sample(1, seed=1)[0], eb.Point(mean), pd.DataFrame({"x": x, "idle": 1})
    calibrator = eb.calibrate(
        p[:4000], y[:4000], method="crps_net", features=features[:4000], groups=place[:4000]
    )
    new = calibrator(p[4000:], features=features[4000:][["idle", "x"]], groups=place[4000:])
    assert new.crps(y[4000:]).mean() < 1.03 * truth.crps(y)[4000:].mean()


def test_emos_on_later_years_in_innsbruck(real_data):
    def scores(name, method):
        table = pd.read_csv(real_data / f"ensemble_weather/innsbruck_{name}.csv")
        p, y = eb.Samples(table.filter(like="fc.").T), table[name].to_numpy()
        new = eb.calibrate(p[:1800], y[:1800], method=method)(p[1800:])
        return new.crps(y[1800:]).mean(), p.crps(y)[1800:].mean()

    mended, raw = scores("temp", "emos")
    assert mended < raw / 4
    censored, raw = scores("rain", calibrators.EMOS(censored_at=0))
    assert censored < scores("rain", "emos")[0] < raw


def test_an_identity_map_keeps_the_moments_of_two_distant_modes():
    base = eb.Mixture([eb.Normal([-3], 0.4), eb.StudentT([4], 0.5, 5)], [0.3, 0.7])
    p = Recalibrated(base, np.array([[-1.0, 1.0]]), np.array([-1.0, 1.0]))
    assert_allclose([p.mean, p.std], [base.mean, base.std], rtol=1e-3)
