"""Written files hold the user's table as it was, and the added columns."""

import csv
import time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from errorbar import _limits
from errorbar._errors import InputError
from errorbar._files import INTERNAL
from errorbar.data.tables import Columns, check_table_path, read_table, stream_table, write_table

SUFFIXES = [".csv", ".tsv", ".parquet", ".xlsx"]


def copy(source, target, *, rows=2, **added):
    chunks = stream_table(source, Columns(), rows=rows)
    write_table(target, ((c, pd.DataFrame(added, range(len(c)))) for c in chunks), INTERNAL)
    return target


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_csv_keeps_the_dialect_and_the_text(saved, tmp_path, encoding):
    lines = [";code;x;x", "é;007;1,50; a", 'b;008;-2,0;"p;q"', "c;009;;NA"]
    source = saved("\r\n".join(lines), encoding=encoding)
    truth = lines[0] + ";mean\r\n" + "".join(f"{line};-0,25\r\n" for line in lines[1:])
    assert copy(source, tmp_path / "out.csv", mean=-0.25).read_bytes() == truth.encode(encoding)


def test_the_suffix_chooses_the_separator_and_none_is_standard_output(saved, tmp_path, capsys):
    source = saved("a\tb\r\n1\t2\r\n", "data.tsv")
    assert copy(source, tmp_path / "out.csv", m=1).read_bytes() == b"a,b,m\r\n1,2,1\r\n"
    assert copy(source, tmp_path / "out.TSV", m=1).read_bytes() == b"a\tb\tm\r\n1\t2\t1\r\n"
    copy(source, None, m=np.nan)
    assert capsys.readouterr().out == "a,b,m\n1,2,\n"


def test_formulas_stay_text_and_negative_numbers_stay_numbers(saved, tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    harmless = ["-1.5", "-2", "+3", "-1e-3", "-", "a=b"]
    source = saved("=name,k\n" + "".join(f'"{cell}",1\n' for cell in formulas + harmless))
    with copy(source, tmp_path / "out.csv", label="=yes").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'" + cell for cell in ["=name", *formulas]] + harmless
    assert rows[1][2] == "'=yes"
    sheet = openpyxl.load_workbook(copy(source, tmp_path / "out.xlsx", label="=yes")).active
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    assert [sheet[cell].value for cell in ("A1", "A2", "A9", "C2")] == [
        "=name",
        "=1+1",
        -1.5,
        "=yes",
    ]


def test_xlsx_shows_cells_as_they_were_written(saved, tmp_path):
    source = saved("code;x;long\n007;1,50;12345678901234567890\n")
    sheet = openpyxl.load_workbook(copy(source, tmp_path / "out.xlsx", up=np.inf)).active
    assert [cell.value for cell in sheet[2]] == ["007", 1.5, "12345678901234567890", "inf"]
    assert sheet["B2"].number_format == "0.00"


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, 2, None], dtype="Int64"),
            "t": pd.to_datetime(["2020-01-01"] * 3, utc=True),
            "f": np.float32([0.1, np.nan, 2]),
            "s": [None, None, "a"],
        }
    )
    frame.to_parquet(source := tmp_path / "in.parquet")
    result = pyarrow.parquet.read_table(copy(source, tmp_path / "out.parquet", m=0.1))
    assert result["m"].to_pylist() == [0.1] * 3
    assert result.drop_columns("m").equals(pyarrow.parquet.read_table(source))
    lines = copy(source, tmp_path / "out.csv").read_text().splitlines()
    assert lines[1:3] == ["1,2020-01-01 00:00:00+00:00,0.1,", "2,2020-01-01 00:00:00+00:00,,"]


def test_added_names_never_collide(saved, tmp_path):
    out = copy(saved("Mean,mean_2\n1,2\n"), tmp_path / "out.csv", mean=3, std=4)
    assert out.read_text() == "Mean,mean_2,mean_3,std\n1,2,3,4\n"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_same_rows_give_the_same_bytes_at_any_time(saved, tmp_path, monkeypatch, suffix):
    source = saved("a,b\n1,x\n2,y\n3,z\n")
    first = copy(source, tmp_path / f"one{suffix}", m=1 / 3).read_bytes()
    monkeypatch.setattr(time, "time", lambda: 2e9)
    out = copy(source, tmp_path / f"two{suffix}", m=1 / 3)
    assert out.read_bytes() == first
    assert read_table(out, Columns()).cells["m"].astype(float).tolist() == [1 / 3] * 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_old_file_whole(saved, tmp_path, suffix):
    source = saved("a,b\n" + "1,2\n" * 9 + "1,2,3\n")
    out = saved("old", f"out{suffix}")
    with pytest.raises(InputError, match="Line 11"):
        copy(source, out)
    assert out.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [source, out]


def test_a_bad_path_fails_early(tmp_path):
    for name, message in [("out.json", r"\.csv, \.tsv"), ("no/out.csv", "Create that folder")]:
        with pytest.raises(InputError, match=message):
            check_table_path(tmp_path / name)


@given(
    rows=st.lists(
        st.tuples(st.text(' ab,;"\n\r\té日').map("x".__add__), st.floats(allow_nan=False)),
        min_size=1,
    ),
    suffix=st.sampled_from([".csv", ".tsv", ".parquet"]),
)
def test_any_text_and_float_reads_back_equal(tmp_path_factory, rows, suffix):
    texts, floats = map(list, zip(*rows, strict=True))
    path = tmp_path_factory.getbasetemp() / f"round{suffix}"
    table = read_table(pd.DataFrame({"t": texts}), Columns())
    write_table(path, [(table, pd.DataFrame({"f": floats}))], INTERNAL)
    cells = read_table(path, Columns(), expect=["t", "f"]).cells
    assert cells["t"].tolist() == texts
    assert [float(cell) for cell in cells["f"]] == floats


def test_pandas_reads_back_its_own_types_and_index(tmp_path):
    frame = pd.DataFrame(
        {"n": pd.array([1, None, 2**60 + 1], dtype="Int64"), "c": pd.Categorical(["b", "a", "b"])},
        index=pd.Index([7, 3, 5], name="key"),
    )
    frame.to_parquet(source := tmp_path / "in.parquet")
    result = pd.read_parquet(copy(source, tmp_path / "out.parquet", m=0.1))
    pd.testing.assert_frame_equal(result, frame.assign(m=0.1))


def test_a_cell_too_long_for_a_sheet_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match=r"32,767 characters.*has 40,000"):
        copy(saved("a,b\n1," + "x" * 40_000), tmp_path / "out.xlsx")


def test_too_many_rows_for_a_sheet_are_refused_at_the_first_chunk(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "SHEET_ROWS", _limits.Limit(9, "rows"))
    first = next(stream_table(saved("a,b\n" + "1,2\n" * 9), Columns(), rows=2))
    with pytest.raises(InputError, match="the table has 10"):
        write_table(tmp_path / "out.xlsx", [(first, pd.DataFrame({"m": [0, 0]}))])


@pytest.mark.filterwarnings("ignore:.*too few cells")
@pytest.mark.parametrize(
    ("line", "written"),
    [("-1e-3, x ,", "-1e-3, x ,"), ("1,=2,3", "1,'=2,3"), ("1,2", "1,2,"), ("1,2,3,,", "1,2,3")],
)
def test_a_line_is_copied_only_if_it_is_whole_and_harmless(saved, tmp_path, line, written):
    out = copy(saved(f"a,b,c\n1,2,3\n{line}\n1,2,3\n"), tmp_path / "out.csv", m="p,q")
    assert out.read_text().splitlines()[2] == f'{written},"p,q"'
