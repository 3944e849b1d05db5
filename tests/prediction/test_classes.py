import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from errorbar._errors import ErrorbarWarning, InputError
from errorbar.prediction import Bernoulli, Categorical, annotate

LOGITS = 2 * np.random.default_rng(0).normal(size=(4, 30, 3))
PETS = Categorical([[0.1, 0.6, 0.3], [0.5, 0.5, 0.0]], classes=["fox", "cat", "dog"])


def test_members_are_averaged_as_probabilities():
    each = special.softmax(LOGITS, axis=-1)
    p, entropy = Categorical.from_members(LOGITS), stats.entropy(each.mean(0), axis=-1)
    assert_allclose(p.probs, each.mean(0))
    assert_allclose(p.entropy, entropy)
    assert_allclose(p.mutual_information, entropy - stats.entropy(each, axis=-1).mean(0))


def test_one_member_equals_that_member():
    one, member = Categorical.from_members(LOGITS[:1]), Categorical(logits=LOGITS[0])
    assert_allclose(one.to_frame(), member.to_frame(), rtol=1e-14)


def test_one_logit_equals_two():
    one = Bernoulli.from_members(LOGITS)
    two = Categorical.from_members(np.stack([np.zeros_like(LOGITS), LOGITS], axis=-1))
    y = LOGITS[0] > 0
    assert_allclose(one.probs, special.expit(LOGITS).mean(0))
    assert_array_equal(one.label, two.label)
    assert_allclose(one.log_prob(y), two.log_prob(y))
    assert_allclose(one.mutual_information, two.mutual_information)


def test_extreme_logits_keep_their_log_probability():
    assert Categorical(logits=[[1e4, -1e4, -np.inf]]).log_prob([1]) == -2e4
    assert_array_equal(Bernoulli(logits=[800, -800]).log_prob([0, 1]), [-800, -800])
    split = Categorical.from_members([[[900, 0, -np.inf]], [[0, 900, -np.inf]]])
    assert split.mutual_information == split.entropy == pytest.approx(np.log(2))
    assert split.log_prob([2]) == -np.inf


def test_labels_are_the_users_own():
    assert list(PETS.label) == ["cat", "fox"]
    for y in ["dog", "cat"], pd.Series(["dog", "cat"], dtype="category"):
        assert_allclose(PETS.log_prob(y), np.log([0.3, 0.5]))
    assert Categorical([[0.2, 0.8]], classes=[7, 3]).log_prob([3.0]) == np.log(0.8)
    assert Categorical([[0.2, 0.8]], classes=[1, "many"]).log_prob([1]) == np.log(0.2)


@pytest.mark.parametrize(
    ("level", "expected"),
    [(0.5, [[0, 1, 0], [1, 0, 0]]), (0.9, [[0, 1, 1], [1, 1, 0]]), (0.99, [[1, 1, 1], [1, 1, 0]])],
)
def test_sets_are_the_smallest_that_reach_the_level(level, expected):
    assert_array_equal(PETS.sets(level), np.array(expected, dtype=bool), strict=True)


def test_draws_follow_the_probabilities():
    draws = PETS.sample(10_000, seed=0)
    shares = (draws[..., None] == PETS.classes).mean(0)
    assert (np.abs(shares - PETS.probs) <= 4 * np.sqrt(PETS.probs * (1 - PETS.probs) / 1e4)).all()


def test_each_class_gets_its_own_column():
    frame = PETS.to_frame()
    assert list(frame)[:4] == ["label", "confidence", "entropy", "mutual_information"]
    assert_array_equal(frame[["prob_fox", "prob_cat", "prob_dog"]], PETS.probs)
    assert list(frame["confidence"]) == [0.6, 0.5]
    frame = annotate(Bernoulli([[0.2, 0.9]]), names=["wet", "cold"]).to_frame()
    assert list(frame.loc[0, ["wet_label", "wet_prob", "cold_label"]]) == [0, 0.2, 1]


def test_rounded_probabilities_are_normalised():
    assert_allclose(Categorical([[0.33, 0.33, 0.33]]).probs, 1 / 3)


def test_probabilities_given_as_logits_warn():
    with pytest.warns(ErrorbarWarning, match="pass probs="):
        Categorical(logits=PETS.probs)
    with pytest.warns(ErrorbarWarning, match="pass probs="):
        Bernoulli(logits=special.expit(LOGITS[0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Categorical(LOGITS[0]), "pass logits="),
        (lambda: Bernoulli(LOGITS[0]), "pass logits="),
        (lambda: Categorical([[0.9, 0.9]]), "1 unnormalised row"),
        (lambda: Categorical(logits=[[2.0], [1.0]]), r"use eb\.Bernoulli"),
        (lambda: Categorical([0.2, 0.8]), r"use eb\.Bernoulli"),
        (lambda: Categorical(logits=[[np.nan, 1]]), "logits has 1 NaN value"),
        (lambda: Categorical(logits=[[np.inf, 1]]), "finite largest value"),
        (lambda: Categorical(), "exactly one"),
        (lambda: Categorical([[0.5, 0.5]], classes=["a", "a"]), "2 distinct labels"),
        (lambda: Categorical.from_members(LOGITS[0]), "members, examples"),
        (lambda: Bernoulli.from_members([1.0, 2.0]), "members, examples"),
        (lambda: PETS.log_prob(["cat", "owl"]), "1 label .* 'owl'. Its classes are 'fox'"),
        (lambda: PETS.log_prob(pd.array(["cat", None], dtype="string")), "1 NaN value"),
        (lambda: Bernoulli([0.5]).log_prob(["1"]), "'1'. Its classes are 0, 1"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
