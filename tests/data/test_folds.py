import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import errorbar as eb
from errorbar.data.folds import Units

keys = st.lists(st.integers(0, 12), min_size=10, max_size=60).filter(lambda k: len(set(k)) >= 3)


def folds_of(x, y=None, folds=5, **keys):
    units = Units.find(x, np.zeros((len(x), 1)) if y is None else y, **keys)
    return units.splits(min(folds, len(units)), folds, np.random.default_rng(0))


@given(keys, st.sampled_from(["group", "time"]), st.integers(2, 6))
def test_each_row_is_held_out_once_and_with_its_unit(key, role, folds):
    key = np.array(key)
    splits = folds_of(np.zeros((len(key), 1)), folds=folds, **{role: key})
    assert sorted(np.concatenate([s.held_out for s in splits])) == list(range(len(key)))
    for train, held_out in splits:
        assert 0 < len(held_out) == len(key) - len(train)
        assert not set(key[train]) & set(key[held_out])


@given(keys)
def test_periods_are_unbroken_and_the_latest_comes_first(time):
    time = np.array(time)
    splits = folds_of(np.zeros((len(time), 1)), time=time)
    assert time[splits[0].held_out].min() > time[splits[0].train].max()
    for train, held_out in splits:
        inside = (time[train] > time[held_out].min()) & (time[train] < time[held_out].max())
        assert not inside.any()


def test_copies_of_a_row_stay_together():
    x = np.random.default_rng(0).normal(size=(50, 2)).repeat(3, axis=0)
    for train, held_out in folds_of(x, x[:, :1]):
        assert not set(x[train, 0]) & set(x[held_out, 0])


def test_replicates_of_a_few_doses_are_split():
    x = np.arange(4.0).repeat(50)[:, None]
    for train, _ in folds_of(x, np.random.default_rng(0).normal(size=(200, 1))):
        assert set(x[train, 0]) == {0, 1, 2, 3}


def test_a_rare_class_is_spread_over_the_folds():
    y = np.array([0] * 98 + [1] * 5)
    splits = folds_of(np.arange(103.0)[:, None], y)
    assert [y[split.held_out].sum() for split in splits] == [1] * 5


@pytest.mark.slow
def test_naming_the_group_keeps_intervals_honest_for_new_groups():
    rng = np.random.default_rng(0)

    def patients(number, visits):
        who = np.arange(number).repeat(visits)
        x = rng.normal(size=(number, 4))[who] + 0.01 * rng.normal(size=(len(who), 4))
        return x, x[:, 0] + rng.normal(size=number)[who] + 0.1 * rng.normal(size=len(who)), who

    (x, y, who), (x_new, y_new, _) = patients(100, 6), patients(2000, 1)

    def coverage(group):
        model = eb.fit(x, y, group=group, training=eb.Training(epochs=100))
        return eb.evaluate(model.predict(x_new), y_new)["coverage"].value

    assert coverage(None) < 0.8
    assert coverage(who) == pytest.approx(0.9, abs=0.05)
