import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import errorbar as eb
from errorbar import calibrators

RNG = np.random.default_rng(0)
STD = RNG.uniform(0.5, 2, 200)
P, Y = eb.Normal(np.zeros(200), STD), 12 * STD * RNG.normal(size=200)


@pytest.mark.filterwarnings("ignore:The threshold has reached 1")
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 0.05]))
def test_cumulative_sets_are_their_definition_even_with_ties(seed, by_class, penalty):
    rng = np.random.default_rng(seed)
    probs, y = rng.multinomial(8, [0.25] * 4, 120) / 8, np.arange(120) % 4
    order = np.argsort(-probs, axis=1, kind="stable")
    ranks = order.argsort(1)
    scores = np.take_along_axis(np.take_along_axis(probs, order, 1).cumsum(1), ranks, 1)
    scores += penalty * np.maximum(ranks + 1 - 2, 0)
    own = scores[np.arange(120), y]
    limit = np.sort(own.reshape(30, 4), axis=0)[15] if by_class else np.sort(own)[60]
    method = calibrators.RAPS(
        penalty=penalty, free=2, randomise=False, by_class=by_class, never_empty=False
    )
    p = eb.Categorical(probs)
    assert_array_equal(eb.calibrate(p, y, method=method)(p).sets(0.5), scores <= limit + 1e-12)


def test_one_hot_probabilities():
    p = eb.Categorical(np.eye(3)[np.arange(60) % 3])
    sets = eb.calibrate(p, p.label, method="aps", seed=0)(p, seed=0).sets(0.9)
    assert not sets[p.probs == 0].any()
    with pytest.warns(eb.ErrorbarWarning, match="has reached 1"):
        assert eb.calibrate(p, np.zeros(60, int), method="aps")(p).sets(0.9).all()


def test_randomised_sets_repeat_and_do_not_depend_on_the_batch():
    p = eb.Categorical(RNG.dirichlet([1, 1, 1], 200))
    calibrator = eb.calibrate(p, p.sample(1, seed=0)[0], method="aps")
    one_by_one = [calibrator(p[i]).sets(0.7)[0] for i in range(200)]
    assert_array_equal(calibrator(p).sets(0.7), one_by_one)
    first, again, other = (
        calibrator(p, seed=np.random.default_rng(s)).sets(0.7) for s in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_the_options_that_add_a_label():
    p = eb.Categorical(RNG.dirichlet([1, 1, 1, 1], 200))

    def sizes(**options):
        return (
            eb.calibrate(p, p.label, method=calibrators.APS(by_class=False, **options))(p)
            .sets(0.5)
            .sum(1)
        )

    assert sizes().min() == 0
    assert_array_equal(sizes(never_empty=True), np.maximum(sizes(), 1))
    assert_array_equal(sizes(include_crossing=True), np.minimum(sizes() + 1, 4))


def test_a_class_that_calibration_lacked():
    p, y = eb.Categorical(RNG.dirichlet([3, 3, 0.1], 100), classes=[*"abc"]), [*"ab"] * 50
    assert eb.calibrate(p, y)(p).sets(0.9).shape == (100, 3)
    assert eb.calibrate(p, y, method="temperature")(p).probs.shape == (100, 3)
    marginal = eb.calibrate(p, y, method=calibrators.LAC(by_class=False, never_empty=True))
    assert_array_equal(eb.calibrate(p, y)(p).sets(0.9)[:, 2], marginal(p).sets(0.9)[:, 2])


@pytest.mark.parametrize("p", [P, eb.Mixture([P, P])], ids=["normal", "mixture"])
def test_dcp_of_a_normal_law_is_normalised_far_into_the_tails(p):
    dcp, normalised = (eb.calibrate(p, Y, method=m)(p).interval(0.9) for m in ("dcp", "normalised"))
    assert_allclose(dcp, normalised, rtol=1e-9)


def test_the_shortest_dcp_interval_is_shorter_for_a_skewed_law():
    p = eb.Mixture(
        [eb.Normal(np.zeros(2000), 0.3), eb.Normal(np.full(2000, 4), 3)],
        [0.85, 0.15],
        epistemic=False,
    )
    y = p.sample(1, seed=0)[0]
    central, shortest = (
        np.diff(
            eb.calibrate(p, y, method=calibrators.DCP(shortest_at=at))(p[:1]).interval(0.85), axis=0
        )
        for at in (None, 0.85)
    )
    assert shortest < 0.6 * central


def test_a_predictive_distribution_is_the_ensemble_of_its_atoms():
    p = eb.calibrate(P, Y, method="cpd")(eb.Normal([1, 5], [2, 0.1]))
    atoms = eb.Samples(np.outer(Y / STD, [2, 0.1]) + np.array([1, 5]))
    assert_allclose(
        [p.mean, p.std, p.crps([3, 4]), p.cdf([3, 4])],
        [atoms.mean, atoms.std, atoms.crps([3, 4]), atoms.cdf([3, 4])],
    )


def test_a_conformal_step_changes_the_intervals_and_nothing_else():
    p = eb.calibrate(P, Y, method="normalised")(P)
    assert P.guarantee is None
    assert "exchangeable" in p[3:9].guarantee
    assert_array_equal(
        [p.mean, p.std, p.crps(Y), p.log_prob(Y)], [P.mean, P.std, P.crps(Y), P.log_prob(Y)]
    )
    with pytest.raises(eb.InputError, match="conformalise last"):
        eb.calibrate(p, Y, method="std_scaling")


@pytest.mark.filterwarnings("ignore:Level")
@pytest.mark.parametrize("method", ["normalised", calibrators.CQR(two_tailed=True), "cv_plus"])
def test_the_calibration_curve_is_that_of_the_conformal_intervals(method):
    options = {"folds": np.arange(107) % 2} if method == "cv_plus" else {}
    calibrator = eb.calibrate(P[:107], Y[:107], method=method, **options)
    p, y = calibrator([P[107:], eb.Normal(STD[107:], 1)] if options else P[107:]), Y[107:]
    levels = np.linspace(0, 1, 100)[1:-1]
    shares = [np.mean((low <= y) & (y <= high)) for low, high in map(p.interval, levels)]
    assert eb.evaluate(p, y)["mace"].value == pytest.approx(np.abs(shares - levels).sum() / 100)
