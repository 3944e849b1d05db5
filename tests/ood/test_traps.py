"""Numerical cases in which a plain implementation gives a plausible, wrong score."""

import tracemalloc

import numpy as np
import pytest
from ood_cases import feature_case

import errorbar as eb
from errorbar.ood.detectors.catalogue import BUILT_IN

CASE = feature_case()
ON_ARRAYS = [name for name in BUILT_IN if name not in ("odin", "gram")]
ON_ARRAYS += ["react", "ash_p", "ash_b", "ash_s", "scale"]


def fitted(detector, x=CASE.x, y=CASE.y, head=CASE.head):
    return eb.ood.fit(head, x, y, detector=detector, held_out=0.2)


@pytest.mark.parametrize("name", ["msp", "entropy", "gen"])
@pytest.mark.parametrize("margins", [(22, 30), (200, 300)])
def test_confident_examples_do_not_tie(name, margins):
    logits = np.float32([[margin, 0, 0] for margin in margins])
    less, more = fitted(name, {"logits": CASE.x[:, :3]}, None, None).score({"logits": logits})
    assert less > more


@pytest.mark.parametrize("name", ON_ARRAYS)
def test_a_score_ignores_its_batch_and_survives_odd_rows(name):
    monitor, z = fitted(name), np.vstack([CASE.new[::40], np.zeros(24), np.full(24, 1e6)])
    alone = np.concatenate([monitor.score(row[None]) for row in z])
    np.testing.assert_allclose(alone, monitor.score(z), 1e-5, 1e-9, equal_nan=False)
    assert monitor.score(z[:0]).shape == (0,)


def test_shaping_leaves_a_row_of_zeros_alone_and_does_not_overflow():
    rng = np.random.default_rng(0)
    x, head = rng.uniform(1, 1.01, (60, 2000)), (rng.normal(size=(3, 2000)), np.zeros(3))
    scores = fitted("scale(quantile=0.9999)", x, None, head).score(np.vstack([0 * x[0], x[:2]]))
    assert scores[0] == pytest.approx(-np.log(3))
    assert scores[1] != scores[2]


def test_a_dead_unit_that_fires_is_an_outlier():
    x, z = CASE.x.copy(), CASE.test.copy()
    x[:, 3], z[:, 3] = 0, np.repeat([0, 0.1], 100)
    flags = fitted("mahalanobis", x).flag(z)
    assert flags[100:].all()
    assert flags[:100].mean() < 0.15


@pytest.mark.parametrize("name", ["mahalanobis", "rmds", "dknn(normalise=False)", "residual"])
def test_a_large_offset_does_not_cancel(name):
    expected = fitted(name, head=None).score(CASE.new)
    found = fitted(name, CASE.x + 1e7, head=None).score(CASE.new + 1e7)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["mahalanobis", "vim", "gradnorm"])
def test_half_precision_is_widened(name):
    x, z = (100 * CASE.x).astype(np.float16), (100 * CASE.new).astype(np.float16)
    expected = fitted(name, x.astype(float)).score(z.astype(float))
    np.testing.assert_allclose(fitted(name, x).score(z), expected, 1e-10)


def test_a_class_that_is_absent_is_skipped():
    kept = np.isin(CASE.y, (1, 4))
    x, y = CASE.x[kept], CASE.y[kept]
    renumbered = fitted("mahalanobis", x, y // 4, None).score(CASE.new)
    np.testing.assert_allclose(fitted("mahalanobis", x, y).score(CASE.new), renumbered)
    with pytest.warns(eb.ErrorbarWarning, match="class '0', '2', '3'"):
        monitor = eb.ood.fit(CASE.head, x, y, detector="she", held_out=0)
    reading = monitor.read(CASE.new)
    absent = reading.predicted == 2
    np.testing.assert_allclose(reading.scores[absent], -CASE.new[absent] @ x.mean(0))


def test_k_above_the_bank_is_capped_with_a_warning():
    with pytest.warns(eb.ErrorbarWarning, match="k=5000, but only 720"):
        monitor = fitted("dknn(k=5000)")
    np.testing.assert_allclose(monitor.score(CASE.new), fitted("dknn(k=720)").score(CASE.new))


def test_scores_that_may_be_negative_are_not_divided_by_their_mean():
    with pytest.raises(eb.InputError, match="negative scores"):
        fitted(eb.ood.Combined(detectors=["energy", "she"], aggregation="mean"))


@pytest.mark.parametrize("how", ["fisher", "variance"])
def test_a_constant_layer_is_dropped_and_far_outliers_keep_their_order(how):
    def layers(z):
        return {"dead": np.ones((len(z), 3)), "early": z[:, :9], "features": z}

    detector = eb.ood.DKNN(layers=["dead", "early", "features"], aggregation=how, normalise=False)
    scores = fitted(detector, layers(CASE.x)).score(layers(np.outer([50, 60, 70], CASE.x[0])))
    assert scores[0] < scores[1] < scores[2]


def test_fdbd_skips_classes_with_equal_weights():
    weight, bias = CASE.head
    twice = np.vstack([weight[:2], weight[:1]]), np.append(bias[:2], bias[0] - 1)
    reading = fitted("fdbd", y=None, head=twice).read(CASE.new)
    expected, first = fitted("fdbd", y=None, head=(weight[:2], bias[:2])), reading.predicted == 0
    np.testing.assert_allclose(reading.scores[first], expected.score(CASE.new[first]))


def test_vim_needs_a_residual_and_a_positive_logit():
    with pytest.raises(eb.InputError, match="fewer principal dimensions than the 24"):
        fitted("vim(dimension=24)")
    with pytest.warns(eb.ErrorbarWarning, match="negative on average"):
        fitted("vim", head=(CASE.head[0], CASE.head[1] - 100))


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("ash_s", CASE.x - 1, "never negative"),
        ("scale", CASE.x - 1, "never negative"),
        ("mahalanobis", CASE.x[:50], "is noisy"),
        ("nnguide", -5 * CASE.x, "log-sum-exp is positive"),
    ],
)
def test_a_broken_assumption_is_a_warning(name, x, message):
    with pytest.warns(eb.ErrorbarWarning, match=message):
        fitted(name, x, None)


@pytest.mark.parametrize("name", ["energy", "mls", "vim", "nnguide"])
def test_log_probabilities_are_refused_where_true_logits_matter(name):
    logits = CASE.x[:, :4] - np.logaddexp.reduce(CASE.x[:, :4], axis=1, keepdims=True)
    with pytest.raises(eb.InputError, match="gives log-probabilities"):
        fitted(name, {"features": CASE.x, "logits": logits}, None, None)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr("errorbar.ood.rows.BLOCK_BYTES", 2**19)
    monkeypatch.setattr("errorbar.ood.hold_out.MOST_HELD_OUT", 600)
    monkeypatch.setattr("errorbar.ood.hold_out._HASHES", 600)
    detector = eb.ood.Combined(detectors=["rmds++", "she", "dknn(bank=500)", "fdbd"])

    def peak(batches):
        tracemalloc.start()
        fitted(detector, (CASE.draw(500) for _ in range(batches)), None)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(100) < 1.1 * peak(20)


@pytest.mark.parametrize("name", ["energy", "mls", "nci", "vim"])
def test_a_lone_logit_treats_its_two_classes_alike(name):
    weight, y = CASE.head[0][:1] - CASE.head[0][1:2], CASE.y == 0
    one, other = fitted(name, y=y, head=(weight, [1])), fitted(name, y=~y, head=(-weight, [-1]))
    np.testing.assert_allclose(one.score(CASE.new), other.score(CASE.new))


def test_few_features_do_not_make_a_huge_block(monkeypatch):
    monkeypatch.setattr("errorbar.ood.rows.BLOCK_BYTES", 2**18)
    z = np.random.default_rng(0).normal(size=(10_000, 3))
    monitor = fitted("dknn", z[:600], None, eb.ood.Network(None, batch_size=100))
    tracemalloc.start()
    monitor.score(z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_a_layer_of_another_width_is_refused():
    x = {"early": CASE.x[:, :8], "features": CASE.x}
    monitor = fitted("dknn(layers='early')", x, head=eb.ood.Network(None, pool="max"))
    for name in x:
        with pytest.raises(eb.InputError, match="in the same form"):
            monitor.score(x | {name: CASE.x[:, :1]})


@pytest.mark.parametrize("kind", [bool, float])
def test_several_labels_for_an_example_are_not_one_class(kind):
    assert fitted("dknn", y=(CASE.x[:, :5] > 0.5).astype(kind)).read(CASE.new).predicted is None
