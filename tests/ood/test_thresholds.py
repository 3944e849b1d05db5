import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ood_cases import feature_case, images, small_cnn
from scipy import stats

import errorbar as eb
from errorbar.ood import thresholds

CASE = feature_case()


def reading(calibration, scores):
    return eb.ood.Reading(np.array(scores, float), None, None, None, np.sort(calibration), False)


@given(st.lists(st.integers(-5, 5), min_size=4, max_size=30), st.integers(-6, 6))
def test_a_p_value_counts_ties_and_the_example_itself(calibration, score):
    found = reading(np.array(calibration, float), [score])
    expected = (1 + sum(one >= score for one in calibration)) / (1 + len(calibration))
    assert found.p_values[0] == expected
    above = score > thresholds.threshold(found._calibration, 0.2)
    assert found.flag(false_alarm_rate=0.2)[0] == (expected <= 0.2) == above


def test_the_false_alarm_rate_is_exact_in_small_samples():
    rng, size, rank, trials = np.random.default_rng(0), 29, 3, 2000
    grid = np.linspace(0, 1, 1001)  # With uniform scores, the flagged share of it is the rate.
    draws = [reading(rng.uniform(size=size), grid) for _ in range(trials)]
    law = stats.beta(rank, size + 1 - rank)
    rates = [one.flag(false_alarm_rate=0.1).mean() for one in draws]
    assert np.mean(rates) == pytest.approx(0.1, abs=4 * law.std() / trials**0.5)
    sure = np.array([one.flag(false_alarm_rate=0.1, confidence=0.8).mean() for one in draws])
    # The second highest score is the lowest that is safe for 80% of the held-out sets.
    assert np.mean(sure <= 0.1) == pytest.approx(stats.beta(2, 28).cdf(0.1), abs=0.036)


@pytest.mark.slow
def test_every_detector_keeps_its_rate_when_features_outnumber_half_the_rows():
    rates = []
    for seed in range(12):
        case = feature_case(n=500, width=260, seed=seed)
        sets = (case.x, case.y), case.draw(400), {"far": case.far[:2]}
        table = eb.ood.compare(case.head, *sets, grid=False, false_alarm_rate=0.1).to_frame()
        rates.append(table.set_index("detector")["false_alarms"])
    means = sum(rates) / len(rates)
    # A rate from 67 held-out and 400 new rows has an error of 0.038. In-sample rows give 1.
    assert len(means) == 26
    assert means.between(0.088 - 0.038, 0.1 + 0.038).all(), means


def test_false_discoveries_are_controlled_as_in_scipy():
    rng, shares = np.random.default_rng(0), []
    for _ in range(300):
        found = reading(rng.normal(size=500), rng.normal(np.repeat([0, 3], [80, 20])))
        flags = found.flag(false_discovery_rate=0.2)
        assert (flags == (stats.false_discovery_control(found.p_values) <= 0.2 + 1e-12)).all()
        shares.append(flags[:80].sum() / max(flags.sum(), 1))
    assert np.mean(shares) == pytest.approx(0.2 * 0.8, abs=4 * stats.sem(shares))


@pytest.mark.parametrize("size", [1, 10, 2000])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_shift_test_keeps_its_level(size, decimals):
    rng = np.random.default_rng(0)
    pairs = [[rng.normal(size=n).round(decimals) for n in (150, size)] for _ in range(200)]
    alarms = sum(reading(*pair).shift_test().p_value <= 0.1 for pair in pairs)
    assert stats.binomtest(alarms, 200, 0.1, "greater").pvalue > 0.01


@pytest.mark.parametrize("shift", [0.3, -0.3, np.repeat([0, 6], [485, 15])])
def test_the_shift_test_finds_a_small_shift_of_all_and_a_large_one_of_few(shift):
    rng = np.random.default_rng(0)
    assert reading(rng.normal(size=2000), rng.normal(shift, 1, 500)).shift_test().p_value < 1e-4


def test_no_row_serves_twice():
    class Memory(eb.ood.Detector):
        name = "memory"

        def fit(self, known):
            return {"seen": np.vstack([known.rows.features, known.held_out.features]).sum(1)}

        def score(self, state, rows):
            return np.isin(rows.features.sum(1), state["seen"])

    monitor = eb.ood.fit(None, CASE.x, detector=Memory())
    assert monitor.score(CASE.x).sum() == 900 - 120
    assert monitor.held_out_scores.tolist() == [0] * 120


def test_a_rate_that_cannot_be_kept_is_refused_before_the_pass():
    monitor = eb.ood.fit(None, CASE.x, detector="dknn", held_out=CASE.held[:19])
    assert monitor.flag(100 * np.eye(24)).all()
    with pytest.raises(eb.InputError, match="at least 99 held-out examples"):
        monitor.flag(None, false_alarm_rate=0.01)
    with pytest.raises(eb.InputError, match="at least 45 held-out examples"):
        monitor.flag(None, confidence=0.9)
    with pytest.raises(eb.InputError, match="strictly between"):
        monitor.flag(None, 5)
    with pytest.raises(eb.InputError, match="no threshold"):
        eb.ood.fit(None, CASE.x, detector="dknn", held_out=0).p_value(None)


@pytest.mark.parametrize(
    ("net", "x"),
    [
        (CASE.head, CASE.x),
        (None, {"features": CASE.x, "logits": CASE.x[:, :3]}),
        (None, (CASE.x, CASE.y)),
    ],
)
def test_no_rate_is_promised_on_rows_that_a_network_may_have_trained_on(net, x, tmp_path):
    eb.ood.fit(net, x).save(tmp_path / "monitor")
    monitor, vouched = eb.ood.load(tmp_path / "monitor"), eb.ood.fit(net, x, held_out=0.2)
    for question in (monitor.flag, monitor.p_value, monitor.shift_test):
        with pytest.raises(eb.InputError, match=r"may have been trained.*held_out=0\.2"):
            question(None)
    assert "no threshold" in repr(monitor)
    assert "p_value" not in monitor.read(x).to_frame()
    np.testing.assert_array_equal(monitor.score(x), vouched.score(x))
    vouched.flag(x)


def test_training_rows_given_as_held_out_set_no_threshold_unless_new_rows_repeat_too():
    with pytest.warns(eb.ErrorbarWarning, match="100% of held_out is in x"):
        monitor = eb.ood.fit(CASE.head, CASE.x, held_out=CASE.x[::3])
    with pytest.raises(eb.InputError, match="may have been trained"):
        monitor.flag(CASE.new)
    x, held = CASE.x[np.random.default_rng(0).integers(100, size=(2, 500))]
    with pytest.warns(eb.ErrorbarWarning, match="of held_out is in x"):
        eb.ood.fit(CASE.head, x, held_out=held).flag(CASE.new)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_the_shift_test_claims_no_more_than_chance_allows_when_most_scores_tie(size):
    normal, batch = np.repeat([0.0, 1], [194, 6]), np.arange(size) == 0
    chance = stats.hypergeom.sf(0, 200 + size, 7, size)
    assert reading(normal, batch).shift_test().p_value >= chance


@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
@pytest.mark.parametrize(
    "detector", ["auto", "dknn", "gram", "rmds", "combined(detectors=['vim', 'she'])"]
)
def test_repeated_inputs_keep_their_p_values_under_the_rounding_of_another_batch(detector):
    kinds, rng = images(12), np.random.default_rng(0)
    x, held, new = (kinds[rng.integers(12, size=900)] for _ in range(3))
    monitor = eb.ood.fit(small_cnn(), x, held_out=held, detector=detector)
    exact = monitor.read(new)
    for factor in (1 - 5e-7, 1 + 5e-7):
        rounded = monitor.read(new * np.float32(factor))
        np.testing.assert_allclose(rounded.p_values, exact.p_values, atol=0.01)
        assert rounded.shift_test().p_value > 0.05
    assert monitor.flag(10 * images(20, seed=1)).mean() > 0.5


def test_fisher_gives_a_far_outlier_the_least_p_value():
    detector = eb.ood.Combined(detectors=["mahalanobis", "mahalanobis(ridge=0.01)"])
    for seed in range(5):
        monitor = eb.ood.fit(None, CASE.x, detector=detector, held_out=CASE.held[:30], seed=seed)
        assert monitor.flag(100 * CASE.far[:1]).all()


@pytest.mark.parametrize("hashes", [100, 10_000])
def test_repeated_rows_are_a_warning(hashes, monkeypatch):
    monkeypatch.setattr("errorbar.ood.hold_out._HASHES", hashes)
    with pytest.warns(eb.ErrorbarWarning, match="held-out part of x is in the rest"):
        eb.ood.fit(None, np.tile(CASE.x, (3, 1)), detector="residual")
    eb.ood.fit(None, CASE.x, detector="residual")
