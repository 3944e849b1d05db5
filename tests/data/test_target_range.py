import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from errorbar import InputError
from errorbar.data.target_range import Range, read_bounds, without_strays

RNG = np.random.default_rng(0)
Z = RNG.normal(size=1000)
CASES = {
    "rain": (np.maximum(Z, 0), "at least 0"),
    "percentage": (np.minimum(90 + 12 * Z, 100), "from 0 to 100"),
    "share": ((0.5 + 0.4 * Z).clip(0, 1), "from 0 to 1"),
    "detection limit": (np.maximum(5 + Z, 4.2), "at least 4.2"),
    "saturated sensor": (np.minimum(Z, 1.3), "at most 1.3"),
    "count": (RNG.poisson(2, 1000) * 1.0, "a whole number, at least 0"),
    "price": (np.exp(12 + 0.7 * Z), "at least 0"),
    "constant": (np.full(9, 7.0), "always 7"),
}
FREE = {
    "warm days": 20 + 4 * Z,
    "warm days in whole degrees": np.round(20 + 4 * Z),
    "days near freezing": 3.6 + Z,
    "a grid of settings": np.tile(np.arange(2.0, 12), 100),
    "a grid from zero, once": np.arange(50) / 7,
    "skewed, on both sides of zero": np.exp(Z) - 0.5,
    "one stray value": np.append(100 + Z, 1e6),
    "three rows": np.array([1.0, 2.0, 40.0]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_range_is_recognised(name):
    y, expected = CASES[name]
    assert str(Range.of(y, "y", None)) == expected


@pytest.mark.parametrize("name", FREE)
def test_a_target_is_not_bounded_merely_for_having_no_negative_value(name):
    assert not Range.of(FREE[name], "y", None)


def test_stated_bounds_replace_recognised_ones():
    rain = CASES["rain"][0]
    assert not Range.of(rain, "y", (None, None))
    assert str(Range.of(rain, "y", (-1.0, 9.0))) == "from -1 to 9"
    with pytest.raises(InputError, match=r"'rain' has \d+ values outside its bounds"):
        Range.of(rain, "'rain'", (0.0, 1.0))


@given(st.lists(st.sampled_from([0, 1, 100, -3]) | st.floats(-1e6, 1e6, width=32), min_size=3))
def test_every_training_value_lies_in_the_range(values):
    y = np.array(values, float)
    low, high, step = Range.of(y, "y", None).limits
    assert low <= y.min() <= y.max() <= high
    assert not step or not (y % 1).any()


def test_bounds_are_one_pair_or_a_pair_for_some_targets():
    assert read_bounds((0, np.inf), None, 2) == [(0, None)] * 2
    assert read_bounds({"b": [None, 1]}, ["a", "b"], 2) == [None, (None, 1)]
    with pytest.raises(InputError, match="'c', which is no target"):
        read_bounds({"c": (0, 1)}, ["a", "b"], 2)


@pytest.mark.parametrize("bounds", [0, (1, 0), (1, 1), (0,), ("0", "1"), (np.nan, 1), "01"])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(InputError, match=r"bounds=\(0, 100\)"):
        read_bounds(bounds, None, 1)


@pytest.mark.parametrize("y", [np.exp(2 * Z), RNG.standard_t(3, 1000), RNG.pareto(2, 1000)])
def test_a_long_tail_has_no_strays(y):
    assert without_strays(y) == (y.min(), y.max())


def test_a_mistyped_value_is_a_stray():
    prices = CASES["price"][0]
    assert without_strays(np.append(prices, 1e10)) == (prices.min(), prices.max())
