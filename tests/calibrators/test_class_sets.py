"""The sets that a model's held-out rows give it, with no conformal step."""

import pickle

import numpy as np
import pytest
from label_cases import class_coverage, imbalanced
from numpy.testing import assert_array_equal

import errorbar as eb
from errorbar.calibrators.class_sets import fit_class_sets, with_class_sets
from errorbar.prediction import concatenate

SHARES = [0.9, 0.08, 0.02]


def learnt(n, seed=0):
    return fit_class_sets(*imbalanced(np.random.default_rng(seed), n, SHARES))


P, Y = imbalanced(np.random.default_rng(9), 20_000, SHARES)


def test_the_rare_class_is_covered_and_no_likely_label_is_lost():
    found = [class_coverage(with_class_sets(learnt(1500, s), P).sets(0.9), Y) for s in range(40)]
    # 30 held-out examples give one fit's coverage a std of 0.055, and 400 test examples 0.015.
    assert np.mean(found, axis=0)[2] == pytest.approx(
        0.91, abs=3 * np.hypot(0.055 / 40**0.5, 0.015)
    )
    assert class_coverage(P.sets(0.9), Y)[2] < 0.5
    p = with_class_sets(learnt(1500), P)
    assert p.guarantee is None
    assert_array_equal(p.probs, P.probs)
    assert_array_equal(p.sets(0.9, by_class=False), P.sets(0.9))
    assert (p.sets(0.9) >= P.sets(0.9)).all()
    assert p.sets(0.9).sum(1).mean() < 2


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_a_large_class_is_thinned_with_little_change_to_its_threshold(level):
    state = fit_class_sets(P, Y)
    assert np.diff(state["starts"]).tolist() == np.minimum(np.bincount(Y), 1000).tolist()
    added = with_class_sets(state, P).sets(level)
    for k in range(3):
        own = np.sort(P.probs[k == Y, k])[::-1]
        rank = int(np.ceil((len(own) + 1) * level))
        least, most = P.probs[:, k] >= own[[rank - 1, rank + len(own) // 1000], None]
        assert ((least | P.sets(level)[:, k]) <= added[:, k]).all()
        assert (added[:, k] <= (most | P.sets(level)[:, k])).all()


@pytest.mark.parametrize("n", [0, 1, 8])
def test_too_few_rows_leave_the_sets_of_the_probabilities(n):
    assert_array_equal(with_class_sets(fit_class_sets(P[:n], Y[:n]), P).sets(0.9), P.sets(0.9))


def test_each_row_keeps_its_set_when_joined_indexed_pickled_or_recalibrated():
    first, second = learnt(1500), learnt(300, seed=1)
    parts = [with_class_sets(state, P[i::3]) for i, state in enumerate([first, second, first])]
    p, expected = concatenate(parts), np.concatenate([part.sets(0.9) for part in parts])
    y, rows = np.concatenate([Y[i::3] for i in range(3)]), np.arange(len(Y))[::-7]
    assert (with_class_sets(first, P[1::3]).sets(0.9) != parts[1].sets(0.9)).any()
    assert_array_equal(pickle.loads(pickle.dumps(p))[rows].sets(0.9), expected[rows])
    assert p[:0].sets(0.9).shape == (0, 3)
    cold = eb.calibrate(eb.Categorical(logits=np.log(p.probs) / 3), y, method="temperature")(p)
    added = expected & ~p.sets(0.9, by_class=False)
    assert (added <= cold.sets(0.9)).all()
    assert (cold.sets(0.9) <= expected).all()
    plain = eb.Categorical(logits=np.log(p.probs))
    assert_array_equal(
        eb.calibrate(p, y)(p[::9]).sets(0.8), eb.calibrate(plain, y)(plain[::9]).sets(0.8)
    )
