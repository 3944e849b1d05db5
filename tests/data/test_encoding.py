import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import errorbar as eb
from errorbar.data.features import CategoryFeature, NumberFeature
from errorbar.data.targets import Scale
from errorbar.data.tasks import choose_task

NORMAL = stats.norm.ppf(np.linspace(0.001, 0.999, 1000))


def encoded(feature, values):
    out = np.empty((len(values), feature.width), dtype=np.float32)
    feature.encode(np.array(values), out)
    return out


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_a_number_is_encoded_alike_in_any_units(unit, origin):
    values = unit * (NORMAL + origin)
    np.testing.assert_allclose(
        encoded(NumberFeature.fit("x", values), values)[:, 0], stats.zscore(NORMAL), atol=0.01
    )


def test_one_wild_value_does_not_flatten_the_rest():
    feature = NumberFeature.fit("x", np.append(NORMAL, 1e9))
    assert encoded(feature, NORMAL).std() > 0.7


def test_a_gap_is_the_mean_and_an_indicator():
    feature = NumberFeature.fit("x", np.append(NORMAL + 5, np.nan))
    np.testing.assert_allclose(encoded(feature, [np.nan, 5.0]), [[0, 1], [0, 0]], atol=1e-6)


def test_the_ends_of_a_day_are_neighbours():
    feature = NumberFeature.fit("hour", np.arange(24.0), "time")
    before, after = encoded(feature, [23.999, 0.0])[:, 1:]
    np.testing.assert_allclose(before, after, atol=1e-3)


def test_an_unseen_category_is_the_average_one():
    values = np.array([*"aaabbc", None, None], dtype=object)
    feature = CategoryFeature.fit("x", values)
    np.testing.assert_allclose(
        encoded(feature, ["z"])[0], encoded(feature, values).mean(0), atol=1e-7
    )
    assert len(np.unique(encoded(feature, values), axis=0)) == 4


@given(st.lists(st.none() | st.integers(0, 40).map("<{}>".format), min_size=1, max_size=60))
def test_a_level_seen_once_is_not_kept_and_counts_as_unseen(values):
    feature = CategoryFeature.fit("x", np.array(values, dtype=object))
    np.testing.assert_allclose(encoded(feature, values).mean(0), 0, atol=1e-6)
    for value in filter(None, values):
        kept = value in feature.model_dump_json()
        assert kept == (values.count(value) > 1)
        assert kept != np.array_equal(*encoded(feature, [value, "new"])) or feature.width == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shifted_log_normal_target_becomes_normal(sign):
    y = sign * (10 + np.exp(NORMAL))
    scale = Scale.fit(y, may_warp=True)
    assert scale.warp[2] == pytest.approx(sign * 10, abs=0.01)
    np.testing.assert_allclose(scale.encode(y)[20:], sign * NORMAL[20:], atol=0.06)


@pytest.mark.parametrize("y", [NORMAL, np.concatenate([2 * NORMAL, 2 * NORMAL, 3 * NORMAL + 8])])
def test_a_target_with_no_long_tail_is_not_warped(y):
    assert Scale.fit(y, may_warp=True).warp is None


def test_the_floor_of_whole_numbers_is_the_spread_of_rounding():
    scale = Scale.fit((3 * NORMAL).round(), may_warp=True)
    assert scale.floor * scale.scale == pytest.approx(stats.uniform.std())


@pytest.mark.parametrize(
    ("y", "task"),
    [
        ([0, 1, 1], "classification"),
        (["a", "b", "c"], "classification"),
        ([0.5, 1, 2], "regression"),
        ([*range(21)] * 3, "regression"),
        (range(5), "regression"),
        ([[0, 1], [1, 1], [0, 0]], "multilabel"),
        ([[0, 1], [2, 1], [0, 0]], "regression"),
    ],
)
def test_the_task_is_inferred_when_there_is_no_doubt(y, task):
    y = np.array(y)
    assert choose_task(y, ["a", "b"][: y.ndim], None) == task


@pytest.mark.parametrize("y", [[0, 1, 2] * 4, [*range(20)] * 3, [[0, 1], [1, 0]]])
def test_a_doubtful_task_is_asked_for(y):
    y = np.array(y)
    with pytest.raises(eb.InputError, match="task="):
        choose_task(y, ["a", "b"][: y.ndim], None)
