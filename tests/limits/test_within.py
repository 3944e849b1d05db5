"""Input that is large or odd, but within the limits, is read rightly."""

import io
import re
import time
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from torch import nn

import errorbar as eb
from errorbar import _limits
from errorbar.data.tables import Column, Columns, Schema, infer_schema, read_table
from errorbar.data.tables.table import match_column, unique_names
from errorbar.nets.sequential import describe


@pytest.mark.slow
def test_work_on_the_names_of_a_wide_table_is_not_quadratic(tmp_path):
    names = [f"Gene {n}" for n in range(30_000)]
    (tmp_path / "t.csv").write_text(",".join(names) + "\n" + ",".join("1" * len(names)) + "\n")
    table, began = read_table(tmp_path / "t.csv", Columns()), time.process_time()
    assert [match_column(table, f"gene_{n}") for n in range(len(names))] == names
    assert list(unique_names(["a"] * len(names), []))[-1] == "a.29999"
    with pytest.raises(eb.InputError, match="needs the column 'x'"):
        Schema(columns=(Column(name="x", kind="number"),)).read(table, Columns())
    assert time.process_time() - began < 5  # Each took minutes when it was.


def test_a_sheet_that_declares_the_whole_grid_is_read_as_it_is(tmp_path):
    book, made = openpyxl.Workbook(), io.BytesIO()
    for row in [["a", "b"], *([n, None, n + 1] for n in range(3))]:
        book.active.append(row)
    book.save(made)
    with zipfile.ZipFile(made) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb'ref="A1:C4"', b'ref="A1:XFD1048576"', old.read(name)))
    table = read_table(tmp_path / "t.xlsx", Columns())
    assert table.cells.to_numpy().tolist() == [[0, None, 1], [1, None, 2], [2, None, 3]]


def test_text_in_a_parquet_dictionary_stays_text(tmp_path):
    frame = pd.DataFrame({"a": ["1.5", None, "2"], "b": pd.Categorical(["1.5", "2", "2"])})
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    table = read_table(tmp_path / "t.parquet", Columns())
    values = infer_schema(table, Columns(), exclude=())[1]
    np.testing.assert_array_equal(values["a"], [1.5, np.nan, 2])
    assert values["b"].tolist() == ["1.5", "2", "2"]


def test_the_deepest_settings_can_be_saved_and_loaded(tmp_path):
    method = eb.methods.Single()
    for _ in range(_limits.SETTINGS_DEPTH.most - 1):
        method = eb.methods.Ensemble(members=1, base=method)
    x = np.random.default_rng(0).normal(size=(40, 2))
    model = eb.fit(x, x.sum(1), method=method, training=eb.Training(epochs=1))
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(eb.load(tmp_path / "m").predict(x).mean, model.predict(x).mean)
    with pytest.raises(eb.InputError, match="levels of settings"):
        eb.methods.Ensemble(members=1, base=method)


def test_a_sequential_too_long_to_rebuild_is_left_to_the_user(monkeypatch):
    monkeypatch.setattr(_limits, "LAYERS", _limits.Limit(3, "layers"))
    assert describe(nn.Sequential(nn.Linear(2, 2), nn.ReLU())) is not None
    assert describe(nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))) is None
