"""Masks, zeros, rounding and ensembles, in every calibrator of probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_cases import imbalanced
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.neighbors import KNeighborsClassifier

import errorbar as eb
from errorbar.prediction import concatenate

METHODS = ["temperature", "vector", "dirichlet", "platt", "isotonic", "histogram"]
every_method = pytest.mark.parametrize("method", METHODS)


def labels_of(logits, rng):
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=-1)


def calibrated(method, p, y):
    """Learn from the first half, and return the second."""
    half = len(y) // 2
    return eb.calibrate(p[:half], y[:half], method=method)(p[half:]), y[half:]


def loss(p, y):
    return -p.log_prob(y).mean()


def brier(p, y):
    return ((p.probs - np.eye(len(p.classes))[y]) ** 2).sum(1).mean()


@every_method
def test_any_mask_is_as_minus_infinity_and_stays_impossible(method):
    rng = np.random.default_rng(0)
    z, out = 2 * rng.normal(size=(3000, 5)), rng.random((3000, 5)) < [0, 0.4, 0.4, 0.4, 1]
    truth = np.where(out, -np.inf, z)
    y = labels_of(truth, rng)
    expected, new = calibrated(method, eb.Categorical(logits=0.4 * truth), y)
    assert_array_equal(expected.probs == 0, out[1500:])
    # Uncalibrated, the loss is 0.1 above the best.
    assert loss(expected, new) < loss(eb.Categorical(logits=truth[1500:]), new) + 0.04
    for mask in (-1000, -1e9, np.finfo(np.float32).min, np.finfo(float).min):
        found = calibrated(method, eb.Categorical(logits=0.4 * z + mask * out), y)[0]
        assert_allclose(found.probs, expected.probs, atol=1e-6)


@every_method
@pytest.mark.parametrize("as_logits", [False, True])
def test_vote_shares_are_mended_and_no_miss_costs_everything(method, as_logits):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 5))
    y = labels_of(x @ rng.normal(size=(5, 3)) * 1.5, rng)
    votes = KNeighborsClassifier(10).fit(x[:1000], y[:1000]).predict_proba(x[1000:])
    with np.errstate(divide="ignore"):
        p = eb.Categorical(logits=np.log(votes)) if as_logits else eb.Categorical(votes)
    found, new = calibrated(method, p, y[1000:])
    assert loss(p[2000:], new) == np.inf
    assert brier(found, new) < brier(p[2000:], new)
    assert loss(found, new) < loss(eb.Categorical(0.997 * votes[2000:] + 0.001), new)


@every_method
def test_hard_labels_get_their_error_rate(method):
    said = np.arange(400) % 2
    y = np.where(np.arange(400) < 80, 1 - said, said)
    found = eb.calibrate(eb.Bernoulli(said), y, method=method)(eb.Bernoulli([0, 1]))
    assert_allclose(found.probs, [0.2, 0.8], atol=1e-3)


@given(
    st.integers(0, 999), st.sampled_from([2, 7, 40, 1000]), st.sampled_from([2, 3]), st.booleans()
)
def test_rounded_probabilities_are_read_to_within_their_rounding(seed, classes, digits, narrow):
    exact = np.random.default_rng(seed).dirichlet(np.full(classes, 0.3), 5)
    rounded = exact.round(digits).astype(np.float32 if narrow else float)
    found = eb.Categorical(rounded).probs
    assert_allclose(found.sum(1), 1)
    assert np.abs(found - exact).max() < 0.02


@pytest.mark.parametrize("row", [[0.5, 0.3, 0.1], [0.6, 0.6] + [0] * 98, [0.00123456] * 500])
def test_a_sum_that_rounding_cannot_explain_is_refused(row):
    with pytest.raises(eb.InputError, match="unnormalised row"):
        eb.Categorical([row])


@pytest.mark.parametrize("method", ["temperature", "platt", "isotonic"])
def test_rounded_probabilities_of_many_classes_are_mended(method):
    rng = np.random.default_rng(0)
    z = 3 * rng.normal(size=(2000, 200))
    p, y = eb.Categorical(special.softmax(1.5 * z, axis=1).round(2)), labels_of(z, rng)
    found, new = calibrated(method, p, y)
    best = brier(eb.Categorical(logits=z[1000:]), new)
    assert brier(found, new) < best + 0.01 < brier(p[1000:], new) - 0.02


@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_few_separated_examples_do_not_make_it_certain(method):
    p, y = imbalanced(np.random.default_rng(0), 2000, [1, 1, 1], apart=2)
    rows = np.flatnonzero(p.label == y)[:12]
    found = eb.calibrate(p[rows], y[rows], method=method)(p)
    assert found.probs.max(1).mean() < 0.95
    assert loss(found, y) < loss(p, y) + 0.3


def ensemble(factor, shape=(600,), classes=3):
    rng = np.random.default_rng(0)
    centre = 2 * rng.normal(size=(*shape, classes))
    return factor * (centre + 0.7 * rng.normal(size=(20, *centre.shape))), labels_of(centre, rng)


def share(p):
    return p.mutual_information / p.entropy


def share_of(members):
    probs = special.softmax(members, axis=-1)
    return 1 - special.entr(probs).sum(-1).mean(0) / special.entr(probs.mean(0)).sum(-1)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_mutual_information_is_that_of_the_calibrated_members(factor):
    z, y = ensemble(factor)
    p = eb.Categorical.from_members(z)
    first = eb.calibrate(p, y, method="temperature")
    temperature = first.parameters["temperature"]
    assert_allclose(share(first(p[::-1]))[::-1], share_of(z / temperature), rtol=1e-4)
    second = eb.calibrate(eb.Categorical(logits=z[0] / factor / 2), y, method="temperature")
    both = temperature * second.parameters["temperature"]
    assert_allclose(share(second(first(p))), share_of(z / both), rtol=1e-4)
    odds = eb.Bernoulli.from_members(z[..., 1:] - z[..., :1])
    each = eb.calibrate(odds, y[:, None] == [1, 2], method="temperature")
    expected = share_of(z[..., ::2] / each.parameters["1_temperature"])
    assert_allclose(share(each(odds))[:, 1], expected, rtol=1e-4)


@pytest.mark.parametrize("method", ["temperature", "vector", "platt"])
@pytest.mark.parametrize("factor", [0.3, 3])
def test_without_the_members_the_share_is_near_theirs(method, factor):
    z, y = ensemble(factor, (20, 6, 6))
    pixels, rows = (eb.Categorical.from_members(x) for x in (z, z.reshape(20, -1, 3)))
    found = share(eb.calibrate(pixels, y, method=method)(pixels)).ravel()
    expected = share(eb.calibrate(rows, y.ravel(), method=method)(rows))
    # Left as it was, it would be off by a factor of 3 or more.
    assert np.median(np.abs(np.log(found / expected))) < 0.3


@every_method
def test_ensembles_of_any_size_are_joined_and_keep_information_below_entropy(method):
    z, y = ensemble(0.3)
    z[:, y != 2, 2] = np.where(np.arange((y != 2).sum()) % 2, -np.inf, z[:, y != 2, 2])
    whole = eb.Categorical.from_members(z)
    parts = (
        whole[:200],
        eb.Categorical.from_members(z[:5, 200:400]),
        eb.Categorical(logits=z[0, 400:]),
    )
    for p in (whole, concatenate(parts)):
        found = eb.calibrate(p, y, method=method)(p)
        assert ((found.mutual_information >= 0) & (found.mutual_information < found.entropy)).all()
    assert not found.mutual_information[400:].any()
