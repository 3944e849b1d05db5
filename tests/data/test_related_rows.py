import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from errorbar.data.related_rows import find_units

UNIT, VISIT = np.divmod(np.arange(400), 10)


def found(features, y, ids=None):
    y = y if y.dtype.kind == "i" else ((y - y.mean()) / y.std())[:, None]
    return [(set(b.columns), b.number) for b in find_units(features, ids or {}, y)]


def subjects(seed, effect=1.0):
    rng = np.random.default_rng(seed)
    age, weight, own = rng.normal(size=(3, 40))[:, UNIT]
    features = {"age": age.round(1), "weight": weight.round(1), "dose": rng.normal(size=400)}
    return features, age + features["dose"] + effect * own + 0.3 * rng.normal(size=400)


@pytest.mark.parametrize("seed", range(5))
def test_units_are_found_without_an_id(seed):
    (columns, number), *others = found(*subjects(seed))
    assert (columns, others) == ({"age", "weight"}, [])
    assert number >= 38


@pytest.mark.parametrize("as_text", [True, False])
def test_an_id_is_found_whether_or_not_the_model_sees_it(as_text):
    features, y = subjects(0)
    names = {"subject": UNIT.astype(str).astype(object) if as_text else UNIT * 1.0}
    dose = {"dose": features["dose"]}
    assert found(dose | names, y) == found(dose, y, names) == [({"subject"}, 40)]


def test_units_are_found_for_classes():
    features, y = subjects(0, effect=2)
    assert found(features, (y > 0) * 1)[0][0] == {"age", "weight"}


def test_the_unit_is_chosen_over_a_design_grid():
    rng = np.random.default_rng(0)
    batch, speed, load = np.indices((12, 6, 6)).reshape(3, -1) * 1.0
    y = speed + 0.5 * load + 2 * rng.normal(size=12)[batch.astype(int)] + rng.normal(0, 0.3, 432)
    assert found({"batch": batch, "speed": speed, "load": load}, y) == [({"batch"}, 12)]


@pytest.mark.parametrize("seed", range(5))
def test_independent_rows_with_coarse_columns_have_no_units(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, [2, 3, 5, 12, 40], (800, 5)) * 1.0
    y = x @ [1, 1, 0.5, 0.2, 0.05] + np.sin(x[:, 4] / 8) + rng.normal(size=800)
    assert found(dict(zip("abcde", x.T, strict=True)), y) == []


@given(st.integers(1, 120), st.lists(st.integers(1, 30), min_size=1, max_size=5), st.randoms())
def test_the_rows_of_a_unit_agree_in_its_columns(rows, levels, source):
    rng = np.random.default_rng(source.getrandbits(32))
    x = rng.integers(0, levels, (rows, len(levels))) * 1.0
    features = {str(i): np.where(column == 1, np.nan, column) for i, column in enumerate(x.T)}
    for blocks in find_units(features, {}, rng.normal(size=(30, 1))[x[:, 0].astype(int)]):
        keys = x[:, list(map(int, blocks.columns))]
        assert len(np.unique(np.c_[keys, blocks.of_row], axis=0)) == blocks.number
