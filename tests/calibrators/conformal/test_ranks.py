"""The threshold is exactly the order statistic that the theory names."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import errorbar as eb


def threshold(scores, level, **options):
    calibrator = eb.calibrate(eb.Point(np.zeros(len(scores))), scores, **options)
    return calibrator(eb.Point([0])).interval(level)[1][0]


@pytest.mark.parametrize("alpha", ["0.01", "0.05", "0.1", "0.2", "0.5"])
def test_every_rank_from_2_to_200_examples(alpha):
    for n in range(2, 201):
        k = math.ceil((n + 1) * (1 - Fraction(alpha)))
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = threshold(np.arange(n, 0, -1), 1 - float(alpha))
        assert (found, len(caught)) == ((k, 0) if k <= n else (np.inf, 1))


@pytest.mark.parametrize(
    ("n", "level", "expected"),
    [(9, 0.9, 9), (19, 0.9, 18), (99, 0.9, 90), (100, 1 - (1 - 0.9), 91), (149, 1 - 0.18, 123)],
)
def test_rounding_never_moves_a_rank(n, level, expected):
    assert threshold(np.arange(1, n + 1), level) == expected


@pytest.mark.parametrize("n", [5, 8])
def test_too_few_examples_give_everything_and_say_how_many_are_needed(n):
    with pytest.warns(
        eb.ErrorbarWarning, match=f"at least 9 calibration examples, but there are {n}"
    ):
        assert threshold(np.arange(n), 0.9) == np.inf
    p = eb.Categorical([[0.9, 0.1]] * n)
    with pytest.warns(eb.ErrorbarWarning, match="at least 9"):
        assert eb.calibrate(p, [0] * n)(p).sets(0.9).all()


def test_two_tails_need_nineteen_examples():
    method = eb.calibrators.Absolute(two_tailed=True)
    assert threshold(np.arange(1, 20), 0.9, method=method) == 19
    with pytest.warns(eb.ErrorbarWarning, match="at least 19"):
        assert threshold(np.arange(1, 19), 0.9, method=method) == np.inf


@pytest.mark.parametrize(("zeros", "expected"), [(91, 0), (90, 1)])
def test_a_score_equal_to_the_threshold_is_inside(zeros, expected):
    y = np.arange(100) >= zeros
    assert expected <= threshold(y, 0.9) <= expected * 1.0002  # Tied scores get a margin.
    p = eb.calibrate(eb.Point(np.zeros(100)), y)(eb.Point([0]))
    assert eb.evaluate(p, [expected])["coverage"].value == 1


@pytest.mark.parametrize("method", ["absolute", "normalised", "cqr", "dcp", "cpd", "cv_plus"])
@given(st.integers(-30, 30), st.integers(-30, 30))
def test_rounding_never_shuts_out_a_tied_value(method, mean, value):
    p, y = eb.Normal(np.full(40, mean / 10), 1.3), np.tile([0, value / 10], 20)
    folds = {"folds": np.zeros(40)} if method == "cv_plus" else {}
    lower, upper = eb.calibrate(p, y, method=method, **folds)([p] if folds else p).interval(0.9)
    assert ((lower <= y) & (y <= upper)).all()


@pytest.mark.parametrize("method", ["absolute", "normalised", "cqr", "dcp", "cpd", "cv_plus"])
@pytest.mark.parametrize("rounding", [-3e-6, 3e-6])
def test_a_networks_rounding_shuts_no_tied_value_out(method, rounding):
    y = np.tile([-0.75, 0.25, 1.25], 20)
    folds = {"folds": np.zeros(60)} if method == "cv_plus" else {}
    calibrator = eb.calibrate(eb.Normal(np.full(60, 0.25), 1.3), y, method=method, **folds)
    p = eb.Normal([0.25 + rounding], 1.3)
    (lower,), (upper,) = calibrator([p] if folds else p).interval(0.9)
    assert -0.751 < lower <= -0.75
    assert 1.25 <= upper < 1.251


@pytest.mark.parametrize("method", ["lac", "aps", "raps", "cv_plus"])
@pytest.mark.parametrize("by_class", [True, False])
def test_a_networks_rounding_changes_no_set_of_a_tied_row(method, by_class):
    rng = np.random.default_rng(0)
    kinds = np.array([[0.3, -1.1, 0.7], [1.9, 0.2, -0.4], [-0.6, 0.9, 0.1]])
    p, y = eb.Categorical(logits=kinds[rng.integers(3, size=300)]), rng.integers(3, size=300)
    folds = {"folds": np.zeros(300)} if method == "cv_plus" else {}
    calibrator = eb.calibrate(p, y, method={"name": method, "by_class": by_class}, **folds)
    moved = [eb.Categorical(logits=kinds + by * rng.uniform(-1, 1, (3, 3))) for by in (0, 2e-6)]
    exact, rounded = (calibrator([one] if folds else one) for one in moved)
    for level in (0.5, 0.6, 0.7, 0.8, 0.9):
        np.testing.assert_array_equal(rounded.sets(level), exact.sets(level))


def test_the_percentiles_of_a_predictive_distribution():
    p = eb.calibrate(eb.Point(np.zeros(48)), np.arange(1, 49), method="cpd")(eb.Point([0]))
    assert p.quantile([0.05, 0.95]).ravel().tolist() == [2, 47]
    with pytest.warns(eb.ErrorbarWarning, match="at least 99"):
        assert p.quantile(0.99) == np.inf


@given(st.integers(20, 300), st.floats(1e-6, 1e6), st.sampled_from([0.5, 0.8, 0.82, 0.9, 0.95]))
def test_equal_weights_are_split_conformal_exactly(n, weight, level):
    calibrator = eb.calibrate(eb.Point(np.zeros(n)), np.arange(n), weights=np.full(n, weight))
    found = calibrator(eb.Point([0]), weights=[weight]).interval(level)[1][0]
    assert found == threshold(np.arange(n), level)


def test_the_new_examples_weight_sits_at_infinity():
    calibrator = eb.calibrate(eb.Point(np.zeros(4)), [1, 2, 3, 4], weights=[1, 1, 2, 4])
    assert calibrator.parameters["effective_size"] == pytest.approx(64 / 22)
    with pytest.warns(eb.ErrorbarWarning, match="weight is too large"):
        upper = calibrator(eb.Point(np.zeros(3)), weights=[0, 8, 9]).interval(0.5)[1]
    assert upper.tolist() == [3, 4, np.inf]


def test_a_small_or_unseen_group_gets_an_infinite_interval():
    groups = ["big"] * 19 + ["small"] * 3
    calibrator = eb.calibrate(eb.Point(np.zeros(22)), np.arange(1, 23), groups=groups)
    p = calibrator(eb.Point(np.zeros(3)), groups=["new", "big", "small"])
    with pytest.warns(eb.ErrorbarWarning, match=r"'small \(3\)', 'new \(0\)'"):
        assert p.interval(0.9)[1].tolist() == [np.inf, 18, np.inf]
    with pytest.warns(eb.ErrorbarWarning):
        scores = eb.evaluate(p, [99, 0, 99])
    assert [scores[k].value for k in ("coverage", "width", "interval_score")] == [1, np.inf, np.inf]


def test_crossed_quantiles_are_sorted_before_they_are_widened():
    calibrator = eb.calibrate(
        eb.Quantiles([0.05, 0.95], np.zeros((2, 100))), np.arange(1, 101) / 100, method="cqr"
    )
    with pytest.warns(eb.ErrorbarWarning, match="cross in 1 row"):
        p = eb.Quantiles([0.05, 0.95], [[5], [-5]])
    assert np.ravel(calibrator(p).interval(0.9)) == pytest.approx([-5.91, 5.91])


def test_a_negative_threshold_can_leave_an_empty_interval():
    wide = eb.Quantiles([0.05, 0.95], [[-3] * 20, [3] * 20])
    p = eb.calibrate(wide, np.zeros(20), method="cqr")(eb.Quantiles([0.05, 0.95], [[-1], [1]]))
    assert np.ravel(p.interval(0.9)) == pytest.approx([2, -2], abs=1e-3)
    scores = eb.evaluate(p, [0])
    assert (scores["coverage"].value, scores["width"].value) == (0, 0)


def test_large_targets_keep_their_half_width():
    y = 1e9 + np.random.default_rng(0).normal(size=5000)
    p = eb.Normal(np.full(5000, 1e9), 2)
    for method in ("conformal", "normalised", "cqr", "dcp", "cpd", "std_scaling", "isotonic"):
        lower, upper = eb.calibrate(p, y, method=method)(p[:1]).interval(0.9)
        assert (upper - lower) / 2 == pytest.approx(1.645, abs=0.06), method
