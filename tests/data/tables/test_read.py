"""Files become the right cells, however they were saved."""

import csv
import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from errorbar._errors import ErrorbarWarning, InputError, MissingExtraError
from errorbar.data.tables import Columns, find_column, infer_schema, read_table, stream_table

HEAD, BODY = "site,depth,mass\n", "Zürich,1.5,20\nBern,-2.25,30\nGenève,3,45\n"
PLAIN = HEAD + BODY
CELLS = {
    "site": ["Zürich", "Bern", "Genève"],
    "depth": ["1.5", "-2.25", "3"],
    "mass": ["20", "30", "45"],
}
WAYS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned with spaces": PLAIN.replace(",", "   "),
    "savetxt": "# " + PLAIN.replace(",", " "),
    "windows": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "title": "Survey of lakes, 2020\n\n" + PLAIN,
    "padded title": "Survey,,\n,,\n" + PLAIN,
    "details": "Exported,2024-01-31\nVersion,2\n" + PLAIN,
    "comments": "# one\n# two, three\n" + PLAIN + "# end\n",
    "group names": "Place,Sizes,\n" + PLAIN,
    "units": HEAD + ",m,kg\n" + BODY,
    "bracketed units": HEAD + ",[fathoms],(stone)\n" + BODY,
    "dashes for units": HEAD + ",-,-\n" + BODY,
    "totals": PLAIN + "Total,2.25,95\n\n",
    "empty rows": PLAIN.replace("Bern", "\n  \n,,\nBern") + ",,,,,\n",
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "trailing separators in rows only": HEAD + BODY.replace("\n", ",\n"),
    "padded quotes": PLAIN.replace(",1.5", ', "1.5"'),
    "padded names": "site , depth,mass \n" + BODY,
    "nul padding": PLAIN.replace("Bern", "Bern\0\0"),
    **{code: PLAIN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
}


def cells(path, expect=(), **overrides):
    return read_table(path, Columns(**overrides), expect=expect).cells.to_dict("list")


@pytest.mark.parametrize("expect", [(), ["mass"]])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same_cells(saved, way, expect):
    assert cells(saved(WAYS[way]), expect) == CELLS


def test_notes_say_what_was_detected_and_skipped(saved):
    text = "Lakes\n" + (HEAD + ",m,kg\n" + BODY + "\n\nSum,2.25,95\n").replace(",", ";")
    assert read_table(saved(text, encoding="cp1252"), Columns()).notes == [
        "Cells are separated by semicolons.",
        "The text is read as cp1252. If that is wrong, name it, as in "
        "columns=eb.Columns(encoding='cp1250').",
        "Skipped 1 row above the table.",
        "Skipped the units on line 3.",
        "Skipped 2 empty rows.",
        "Skipped the totals on line 9. To keep them, pass columns=eb.Columns(keep_totals=True).",
    ]


def test_encoding_is_judged_on_the_whole_file(saved):
    text = "a,b\n" + "x,1\n" * 300_000 + "é,2\n"
    assert cells(saved(text, encoding="cp1252"))["a"][-1] == "é"


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        (["東京", "大阪", "名古屋です"], "cp932"),
        (["北京", "上海", "广州"], "gbk"),
        (["20 °C", "5 µg", "3 €"], "cp1252"),
        (["Größe", *"x" * 30], "cp1252"),
        (["北京", "x"] * 30, "gbk"),
    ],
)
def test_common_code_pages_are_detected(saved, words, encoding):
    path = saved("a,n\n" + "".join(f"{word},1\n" for word in words), encoding=encoding)
    assert cells(path)["a"] == words


def test_other_code_pages_can_be_named(saved):
    path = saved("город,n\nМосква,1\n", encoding="cp1251")  # noqa: RUF001
    assert cells(path, encoding="cp1251")["город"] == ["Москва"]
    path = saved("a,b\nŁódź,1\n", encoding="cp1250")
    assert cells(path, encoding="cp1250")["a"] == ["Łódź"]
    with pytest.raises(InputError, match="not valid utf-8"):
        cells(path, encoding="utf-8")


def test_a_file_without_a_header_keeps_its_first_row(saved):
    table = read_table(saved(BODY), Columns())
    assert table.cells["column 3"].tolist() == CELLS["mass"]
    with pytest.raises(InputError, match="no header"):
        find_column(table, "mass", role="target")


def test_a_stray_word_in_a_headerless_file_is_not_taken_for_the_header(saved):
    assert cells(saved("1,2\n3,4\nlost,6\n7,8\n9,10\n"))["column 2"] == ["2", "4", "6", "8", "10"]


def test_an_expected_name_finds_a_header_of_numbers(saved):
    path = saved("land,2019,2020\nPeru,1,2\nChad,3,4\n")
    assert cells(path, ["2020"])["2020"] == ["2", "4"]


def test_a_first_row_with_a_stray_word_is_not_taken_for_units(saved):
    assert cells(saved("a,b\nx,lost\ny,2\nz,3\n"))["b"] == ["lost", "2", "3"]


def test_total_stays_when_it_is_an_ordinary_label(saved):
    assert len(cells(saved("sex,n\nMale,1\nTotal,3\nMale,2\nFemale,2\nTotal,4\n"))["n"]) == 5


def test_repeated_and_empty_names_become_unique(saved):
    assert list(cells(saved(",a,a,a.1\n0,1,2,3\n"))) == ["column 1", "a", "a.2", "a.1"]


def test_one_column_of_decimal_commas_needs_the_option(saved):
    path = saved("x\n1,5\n2,25\n3\n")
    with pytest.raises(InputError, match="decimal=','"):
        cells(path)
    assert cells(path, decimal=",") == {"x": ["1,5", "2,25", "3"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEAD, "header but no rows"),
        (PLAIN + "Basel,4", "middle of line 5"),
        (PLAIN + "Bas", "Line 5 .* holds only 'Bas'"),
        (PLAIN + 'Basel,4,"5\nChur,6,7\n', "quoted cell on line 5"),
        (PLAIN + "Basel,4,5,6\n", "Line 5 .* has 4 cells, but the table has 3 columns"),
        (PLAIN.encode("utf-16")[:-1], "cut short"),
        (gzip.compress(b"a,b\n"), "Unpack"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old or protected Excel"),
        (b"PK\x03\x04 and no more", "not an xlsx workbook"),
        (b"PAR1\x15\x04 and no more", "not a Parquet file"),
        (np.random.default_rng(0).bytes(2000), "not a table"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_gets_a_message(saved, content, message):
    with pytest.raises(InputError, match=message):
        cells(saved(content))


def test_a_wrong_source_gets_a_message(tmp_path):
    for source, message in [(tmp_path, "folder"), (tmp_path / "no.csv", "No such"), ([], "list")]:
        with pytest.raises(InputError, match=message):
            cells(source)


def test_short_rows_are_padded_with_a_warning(saved):
    with pytest.warns(ErrorbarWarning, match="1 row with too few cells, first on line 3"):
        assert cells(saved("a,b,c\n1,2,3\n4,5\n7,8,9\n"))["c"] == ["3", "", "9"]


def test_a_misspelt_name_gets_the_nearest(saved):
    table = read_table(saved("Body Mass（g）,x\n1,2\n"), Columns())  # noqa: RUF001
    assert find_column(table, "body_mass (g)", role="target") == table.names[0]
    with pytest.raises(InputError, match=r"target column 'Body Mas\(g\)'.*Did you mean 'Body Mass"):
        find_column(table, "Body Mas(g)", role="target")


def test_a_dataframe_keeps_every_row_and_is_left_alone():
    frame = pd.DataFrame({0: [1.0, np.nan, -9.0], "b": ["x", None, "x"]}, index=[7, 7, 2])
    before, columns = frame.copy(), Columns(missing=-9)
    table = read_table(frame, columns)
    _, values = infer_schema(table, columns, exclude=())
    np.testing.assert_array_equal(values["0"], [1, np.nan, np.nan])
    assert table.cells["0"][2] == -9
    pd.testing.assert_frame_equal(frame, before)


def test_the_sheet_is_found_by_its_names_or_chosen(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this workbook"])
    sheet = book.create_sheet("Data")
    for row in [["Lakes"], [], ["code", "mass"], ["007", 1.5], [], ["008", None]]:
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    truth = {"code": ["007", "008"], "mass": [1.5, None]}
    assert cells(path, ["mass"]) == cells(path, sheet="data") == cells(path, sheet=2) == truth
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        cells(path, sheet="Dta")


def test_only_parquet_and_xlsx_need_the_extra(saved, monkeypatch):
    for module in ("pyarrow", "pyarrow.parquet", "python_calamine"):
        monkeypatch.setitem(sys.modules, module, None)
    assert len(read_table(saved(PLAIN), Columns())) == 3
    for start in (b"PAR1\x15", b"PK\x03\x04"):
        with pytest.raises(MissingExtraError, match=r"errorbar\[tables\]"):
            cells(saved(start))


@pytest.mark.parametrize("rows", [1, 7, 1500])
def test_chunks_are_read_with_evidence_from_the_whole_file(saved, learn, rows):
    schema, _ = learn("day,x\n2020-01-01,1\n2020-01-02,2\n")
    n = max(20, rows + 600)
    path = saved("day;x\n" + "03/04/1970;1.234\n" * n + "13/04/1970;0,5\n\n", "later.csv")
    chunks = list(stream_table(path, Columns(), rows=rows))
    values = pd.concat([schema.read(chunk, Columns()) for chunk in chunks])
    assert len(chunks[0]) == rows
    assert values.to_dict("list") == {"day": [92] * n + [102], "x": [1234] * n + [0.5]}
    assert chunks[0].notes[-1] == "Skipped 1 empty row."


def test_parquet_streams_with_the_same_types_in_every_chunk(tmp_path):
    frame = pd.DataFrame({"n": pd.array([1, 2, None, 2**60 + 1], dtype="Int64")})
    frame.to_parquet(path := tmp_path / "data.parquet")
    first, second = stream_table(path, Columns(), rows=2)
    assert first.cells["n"].dtype == second.cells["n"].dtype
    assert second.cells["n"][1] == 2**60 + 1
    assert second.where(1) == f"row 4 of {path}"


@pytest.mark.parametrize("end", ["Total,6\nAverage,2", "Mean,2\nSD,1\nn,3"])
def test_several_closing_rows_of_statistics_are_skipped(tmp_path, end):
    (tmp_path / "t.csv").write_text(f"name,x\na,1\nb,2\nc,3\n{end}\n")
    assert read_table(tmp_path / "t.csv", Columns()).series("x").tolist() == ["1", "2", "3"]


def test_the_row_names_of_r_do_not_shift_the_header(tmp_path):
    (tmp_path / "t.txt").write_text('"x" "y"\n"1" 0.5 7\n"2" 0.6 8\n"3" 0.7 9\n')
    assert read_table(tmp_path / "t.txt", Columns()).series("y").tolist() == ["7", "8", "9"]


@given(
    rows=st.lists(st.tuples(*[st.text(' a1,;"\n\r\t#é', max_size=4)] * 2), min_size=1, max_size=6),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.integers(1, 3),
)
@settings(max_examples=50)
def test_cells_and_their_lines_are_right_in_any_chunks(tmp_path_factory, rows, newline, size):
    path, text, lines = tmp_path_factory.getbasetemp() / "chunks.csv", "sep=,\na,b,n\n", []
    for row in rows:
        lines.append(len(io.StringIO(text, newline="").readlines()) + 1)
        csv.writer(line := io.StringIO(newline="")).writerow([*row, 1])
        text += line.getvalue()[:-2] + newline
    path.write_bytes(text.encode())
    chunks = list(stream_table(path, Columns(), expect=["a"], rows=size))
    if not chunks[0].origin.dialect.padded:
        assert [tuple(r) for c in chunks for r in c.cells[["a", "b"]].to_numpy()] == rows
    assert [line for chunk in chunks for line in chunk.positions] == lines


def test_a_column_turns_to_text_however_late_its_first_word_comes(saved, learn):
    path = saved("a,b\n" + "1,0.1\n2,0.7\n" * 110_000 + "3,$5\n")
    assert learn(path)[1]["b"].tolist()[-3:] == [0.1, 0.7, 5]


def test_an_escape_in_a_name_is_spelt_out(saved):
    table = read_table(saved("a\x1b[2J,b\n1,2\n"), Columns())
    assert table.names == ["a\\x1b[2J", "b"]
    assert find_column(table, "a\x1b[2J", role="target") == table.names[0]


def test_merged_cells_hold_their_value_in_each_row(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Lakes"], ["site", "Sizes"], [None, "depth", "mass"], ["Bern", 1, 5], [None, 2.5]]
    for row in [*rows, ["Chur", 9, 7], ["Total", None, 14.5]]:
        book.active.append(row)
    for merged in ("A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A7:B7"):
        book.active.merge_cells(merged)
    book.save(path := tmp_path / "book.xlsx")
    truth = {"site": ["Bern", "Bern", "Chur"], "depth": [1, 2.5, 9], "mass": [5, 2.5, 7]}
    assert cells(path) == truth


@pytest.mark.parametrize("form", ["csv", "excel", "parquet"])
def test_the_saved_index_of_a_dataframe_is_no_feature(tmp_path, learn, form):
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5, 8.0]}, index=[0, 1, 1, 0])
    getattr(frame, f"to_{form}")(path := tmp_path / f"t.{form.replace('excel', 'xlsx')}")
    schema, values = learn(path)
    assert list(values) == ["x"]
    assert not any(column.is_guessed_useless for column in schema.columns)


def test_nor_is_an_index_that_was_read_and_saved_again(tmp_path, learn):
    pd.DataFrame({"x": [1.5, 2.5, 0.5, 8.0]}, index=[7, 1, 4, 0]).to_csv(path := tmp_path / "t.csv")
    for _ in range(2):
        pd.read_csv(path).to_csv(path)
    described = [column.description for column in learn(path)[0].columns]
    assert described == ["left out: an index"] * 3 + ["number"]


def test_a_stray_far_cell_is_refused_before_its_grid_is_built(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Far")):
        for row in (["a", "b"], [1, 2], [3, 4]):
            sheet.append(row)
    book["Far"]["ALL90000"] = "stray"  # 1,000 columns by 90,000 rows would take 3 GB.
    book.active["ALL90000"].number_format = "0.00"
    book.save(path := tmp_path / "t.xlsx")
    assert cells(path, sheet=1) == {"a": [1, 3], "b": [2, 4]}
    monkeypatch.setattr("errorbar.data.tables.workbook._records", None)
    with pytest.raises(InputError, match=r"'Far' .* at least 89,999,923 surplus blank cells"):
        cells(path, sheet="Far")


def test_a_named_index_in_parquet_can_be_asked_for(tmp_path, learn):
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5]}, index=pd.Index([0.1, 0.4, 0.2], name="depth"))
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert list(learn(path)[1]) == ["x"]
    assert learn(path, numeric="depth")[1]["depth"].tolist() == [0.1, 0.4, 0.2]


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    for part in range(12):
        (folder := tmp_path / f"site=New%20{part // 6}").mkdir(exist_ok=True)
        frame = pd.DataFrame({"n": [part], "m": [-part]})
        frame[["m", "n"] if part % 2 else ["n", "m"]].to_parquet(folder / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    truth = {"n": [*range(12)], "m": [*range(0, -12, -1)], "site": ["New 0"] * 6 + ["New 1"] * 6}
    assert cells(tmp_path) == truth
    frame[["n"]].to_parquet(folder / "part-12.parquet")
    with pytest.raises(InputError, match=r"Only some of the files .* have 'm'"):
        cells(tmp_path)
