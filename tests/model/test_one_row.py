"""One row takes shorter ways than a table does, and must get the same answer or the same error."""

import warnings
from functools import cache
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import errorbar as eb
from errorbar._arrays import row_hashes

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "a": np.append(RNG.normal(size=60), 20 + RNG.normal(size=60)),
        "gaps": np.where(np.arange(120) % 9, RNG.exponential(size=120), np.nan),
        "kind": ["p", "q", "3"] * 40,
        "on": RNG.random(120) < 0.5,
        "always": 5,
    }
)
ROW = {"a": 0.5, "gaps": 1, "kind": "p", "on": True}
ODD = [
    None,
    np.nan,
    np.inf,
    True,
    0,
    10,
    -999,
    10**400,
    np.float32(0.1),
    1j,
    [1, 2],
    "",
    "1,5",
    "P",
]
VALUES = st.sampled_from([*ODD, "q", "3", 3, "new"]) | st.floats(-30, 30)


@cache
def fitted(case):
    y = X["a"] / 10 + np.random.default_rng(1).normal(size=120)
    options = {"columns": eb.Columns(missing=[-999])} if case == "marks" else {}
    with warnings.catch_warnings(action="ignore"):
        y = np.exp(y) if case == "skewed" else y
        return eb.fit(X, y, training=eb.Training(epochs=1), **options)


def answer(model, make):
    try:
        return model.predict(make()).to_frame().to_csv()
    except (eb.InputError, OverflowError) as error:
        return str(error)


@pytest.mark.parametrize("case", ["plain", "marks"])
@given(
    changes=st.dictionaries(st.sampled_from([*X, "A", "other"]), VALUES, max_size=2),
    without=st.sampled_from([None, None, None, *ROW]),
)
@example(changes={}, without=None)
@example(changes={"a": -999}, without=None)
@example(changes={"a": np.inf}, without=None)
@example(changes={"a": 10.0, "gaps": None}, without=None)
@example(changes={"always": 6}, without=None)
@settings(max_examples=60)
def test_a_dictionary_is_read_as_its_table_is(case, changes, without):
    row, model = {k: v for k, v in (ROW | changes).items() if k != without}, fitted(case)
    table = lambda: pd.DataFrame(row if list in map(type, row.values()) else [row])  # noqa: E731
    assert answer(model, lambda: row) == answer(model, table)


def test_a_plain_dictionary_is_read_without_a_table():
    source = (predictor := fitted("plain")._predictor).open(ROW)
    assert predictor.record.inputs.read_to_encode(source).tolist() == [[0.5, 1, "p", 1]]
    assert "table" not in vars(source)


@pytest.mark.parametrize("case", ["plain", "skewed"])
def test_few_rows_get_the_answers_of_many(case):
    model = fitted(case)
    x = X.assign(a=np.where(np.arange(120) % 4, X["a"], [10, np.nan, 90] * 40))
    whole = model.predict(x)
    for rows in [*(slice(row, row + 1) for row in range(9)), slice(3, 20)]:
        p, wanted = model.predict(x[rows]), whole[rows]
        for ask in (lambda p: p.quantile([0.001, 0.5, 0.9]), lambda p: p.crps(np.ones(len(p)))):
            np.testing.assert_allclose(ask(p), ask(wanted), rtol=1e-4)
        pd.testing.assert_frame_equal(p[::-1].to_frame(), wanted[::-1].to_frame(), rtol=1e-3)
        np.testing.assert_array_equal(p._seen, wanted._seen)


@given(st.lists(st.floats(), max_size=5))
def test_one_row_has_the_hash_that_it_has_among_others(row):
    assert row_hashes(np.array([row])) == row_hashes(np.array([row, row]))[0]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_rounding_shuts_no_tied_row_out_of_a_conformal_prediction(task):
    rng, kinds = np.random.default_rng(0), np.array([[1, 2.0], [0, 5], [3, 1]])
    kind = rng.integers(3, size=800)
    x, y = kinds[kind], rng.poisson(1 + kind).clip(max=3 if task == "classification" else 99)
    model = eb.fit(x[:300], y[:300], task=task, training=eb.Training(epochs=5))
    model = model.calibrate(x[300:], y[300:])
    for level in (0.5, 0.6, 0.7, 0.8, 0.9):
        ask = methodcaller("sets" if task == "classification" else "interval", level)
        axis = int(task == "regression")
        alone = np.concatenate([ask(model.predict(row[None])) for row in kinds], axis)
        np.testing.assert_array_equal(ask(model.predict(x)), alone.take(kind, axis))


def test_rows_that_are_predicted_alone_keep_the_coverage_of_tied_fractions():
    rng, kinds = np.random.default_rng(3), np.array([[1, 2.0], [0, 5], [3, 1]])
    kind = rng.integers(3, size=1300)
    x, y = kinds[kind], rng.binomial(4, 0.3 + 0.15 * kind) / 2 + 0.25
    model = eb.fit(x[:300], y[:300], training=eb.Training(epochs=5)).calibrate(x[300:], y[300:])
    for level in (0.5, 0.6, 0.7, 0.8, 0.9):
        alone = [model.predict(row[None]).interval(level) for row in kinds]
        lower, upper = np.concatenate(alone, 1)[:, kind]
        assert ((lower <= y) & (y <= upper))[300:].mean() >= level
