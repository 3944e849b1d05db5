import numpy as np
import pandas as pd
import pytest
from compare_cases import line
from hypothesis import given
from hypothesis import strategies as st

import errorbar as eb
from errorbar.comparisons.datasets import open_dataset
from errorbar.comparisons.splits import calibration_split, runs_of, split_of


def splits(dataset, folds, seed=0):
    return [split_of(dataset, run) for run in runs_of(dataset, folds, [seed])]


@given(st.integers(0, 1000), st.integers(2, 6))
def test_each_row_is_tested_once_and_no_group_is_parted(seed, folds):
    group = np.random.default_rng(seed).integers(25, size=200)
    dataset = open_dataset(*line(), group=group)
    found = splits(dataset, folds, seed)
    assert sorted(np.concatenate([test for _, test in found])) == list(range(200))
    for train, test in found:
        fit, aside = calibration_split(dataset, train, seed)
        assert sorted([*fit, *aside, *test]) == list(range(200))
        assert sum(len({*group[rows]}) for rows in (fit, aside, test)) == len({*group})


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(20, 300))
def test_in_time_nothing_learns_from_the_future(seed, folds, times):
    time = np.random.default_rng(seed).integers(times, size=200)
    dataset = open_dataset(*line(), time=time)
    found = splits(dataset, folds, seed)
    for train, test in found:
        fit, aside = calibration_split(dataset, train, seed)
        assert time[fit].max() < time[aside].min() <= time[aside].max() < time[test].min()
        assert len(train) == np.sum(time < time[test].min())
    assert len(found[0].train) + sum(len(test) for _, test in found) == 200
    assert 80 < len(found[0].train) < 120


def test_repeated_rows_stay_together_and_seeds_deal_anew():
    x, y = line(100)
    dataset = open_dataset(pd.DataFrame(np.vstack([x, x[:40]])), np.r_[y, y[:40]])
    for train, test in splits(dataset, 5):
        assert not {*train % 100} & {*test % 100}
    assert {*splits(dataset, 5)[0].held_out} != {*splits(dataset, 5, seed=1)[0].held_out}


def test_classes_are_balanced_and_a_rare_one_is_never_only_in_calibration():
    y = np.array(["a"] * 150 + ["b"] * 48 + ["c"] * 2)
    dataset = open_dataset(line()[0], y)
    for seed in range(10):
        for train, test in splits(dataset, 5, seed):
            assert np.sum(y[test] == "a") == 30
            assert "c" in y[calibration_split(dataset, train, seed).train]


def test_given_splits_and_test_sets(tmp_path):
    x, y = line(50)
    found = splits(open_dataset(x, y, splits=[[3, 1], [0], [2]]), 2)
    assert [test.tolist() for _, test in found] == [[3, 1], [0]]
    assert found[0].train.tolist() == [0, 2, *range(4, 50)]
    table = pd.DataFrame({"a": x[:, 0], "b": np.where(x[:, 1] > 0, "u", "v"), "y": y})
    table[:40].to_csv(tmp_path / "train.csv", index=False)
    table[40:][["y", "b", "a"]].to_csv(tmp_path / "test.csv", index=False, sep=";")
    dataset = open_dataset(tmp_path / "train.csv", "y", test=tmp_path / "test.csv")
    part = dataset.part(splits(dataset, None)[0].held_out)
    np.testing.assert_allclose([part.x["a"], part.y], [x[40:, 0], y[40:]])
    assert part.x["b"].tolist() == table["b"][40:].tolist()


@pytest.mark.parametrize("rows", [[], [[50]], [[1, 1]], [[-1]], [[0.5]], [range(50)], [[]]])
def test_bad_splits_are_refused(rows):
    with pytest.raises(eb.InputError, match="numbers from 0 to 49"):
        open_dataset(*line(50), splits=rows)
