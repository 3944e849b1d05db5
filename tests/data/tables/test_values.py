"""Cells become the right values, in training and in later files."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from errorbar._errors import InputError, command_line_wording
from errorbar.data.tables import (
    Columns,
    Schema,
    infer_schema,
    read_column,
    read_labels,
    read_table,
)
from errorbar.data.tables.dates import parse_date, parse_plain
from errorbar.data.tables.numerals import parse_number

NAN = np.nan


def column(cells, name="x", separator=";"):
    """Return a file with these cells, beside a column that keeps empty ones from being skipped."""
    return "".join(f'"{cell}"{separator}k\n' for cell in [name, *cells])


def days(*date):
    return (dt.datetime(*date) - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)


@pytest.mark.parametrize(
    ("cells", "truth"),
    [
        (["1.5", " 2 ", "-3e2", "+.5"], [1.5, 2, -300, 0.5]),
        (["1,5", "-0,25", "1,234"], [1.5, -0.25, 1.234]),
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\xa0234,5", "2 000", "3'000"], [1234.5, 2000, 3000]),
        (["\N{MINUS SIGN}1.5", "(2.5)", "3.5-", "\uff14"], [-1.5, -2.5, -3.5, 4]),
        (["$1,200.50", "-$3", "4 $", "0"], [1200.5, -3, 4, 0]),
        (["1.1%", "50 %"], [0.011, 0.5]),
        (["39,1 mm", "40mm", "NA"], [39.1, 40, NAN]),
        ([f"{area},5 sqm" for area in range(10)], [area + 0.5 for area in range(10)]),
        (["1", "", "NA", "n/A", "?", "#DIV/0!", "nan", "None", "2"], [1, *[NAN] * 7, 2]),
    ],
)
def test_numbers(learn, cells, truth):
    assert_array_equal(learn(column(cells))[1]["x"], truth)


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from([",.", ".,", " ,"]))
def test_any_number_survives_grouping_and_either_mark(value, marks):
    text = f"{value:,}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1]) == value


@pytest.mark.parametrize("cells", [["1.234", "900"], ["1,234", "900"]])
def test_an_ambiguous_mark_is_a_question(learn, cells):
    with pytest.raises(InputError, match=f"'x' has '{cells[0]}' on line 2.*decimal=','"):
        learn(column(cells))
    assert learn(column(cells), decimal=cells[0][1])[1]["x"][0] == 1.234
    assert learn(column(cells), decimal=",."[cells[0][1] == ","])[1]["x"][0] == 1234


def test_other_columns_or_comma_separators_settle_the_mark(learn):
    assert learn("x;y\n1.234;0,5\n900;1\n")[1]["x"][0] == 1234
    assert learn("x,y\n1.234,5\n900,1\n")[1]["x"][0] == 1.234
    with pytest.raises(InputError, match=r"could be 1234 or 1\.234"):
        learn('x,y\n"1,234",5\n900,1\n')


def test_stored_numbers_ignore_the_decimal_mark(learn):
    frame = pd.DataFrame({"x": [1.234, "0,5", Decimal("2.125"), None]})
    assert_array_equal(learn(frame)[1]["x"], [1.234, 0.5, 2.125, NAN])


@pytest.mark.parametrize("mark", [-200, "-200", -200.0, "-200,0"])
@pytest.mark.parametrize("cell", ["-200", "-200,0", "-2e2"])
def test_a_missing_mark_matches_by_value(learn, mark, cell):
    _, values = learn(column(["1,5", cell, "2"]), missing=mark)
    assert_array_equal(values["x"], [1.5, NAN, 2])


def test_a_missing_mark_matches_single_precision(learn):
    frame = pd.DataFrame({"x": np.float32([1, -999.9, 2])})
    assert_array_equal(learn(frame, missing=-999.9)[1]["x"], [1, NAN, 2])


@pytest.mark.parametrize("stray", ["n.d.", "<0.5", "1_000", "10²", "2,5", "inf", "-1e999"])
def test_a_stray_cell_among_numbers_names_its_place_and_fix(learn, stray):
    with pytest.raises(InputError, match=r"'x' needs (finite )?numbers.* line 4 .*missing=") as e:
        learn(column(["1.5", "2.5", stray, "4.5"]))
    assert repr(stray) in str(e.value)


def test_the_offered_fixes_work(learn):
    text = column(["1", "2", "3+", "1", "2", "inf"])
    assert_array_equal(learn(text, missing=["3+", "inf"])[1]["x"], [1, 2, NAN, 1, 2, NAN])
    assert learn(text, categorical="x")[1]["x"].tolist()[:3] == ["1", "2", "3+"]
    with pytest.raises(InputError, match="row with index b of the DataFrame"):
        learn(pd.DataFrame({"x": [1, np.inf]}, index=["a", "b"]))


@pytest.mark.parametrize(
    "cells",
    [
        ["2020-03-04", "2020-03-25"],
        ["2020/3/4", "2020/3/25"],
        ["04/03/2020", "25/03/2020"],
        ["3/4/20", "3/25/20"],
        ["4.3.2020", "25.3.2020"],
        ["4 Mar 2020", "25-MAR-20"],
        ["March 4, 2020", "Mar 25, 2020"],
        ["20200304", "20200325"],
        ["2020030400", "2020032500"],
        ["2020-03-04T00:00:00+01:30", "2020-03-25 00:00:00Z"],
        ["4th March 2020", "2020 Mar 25"],
        ["3/4/2020 12:00\u202fAM", "3/25/2020, 12:00:00\u202fam"],
        ["3/4/2020 12:00 AM", "3/25/2020 0:00"],
        ["43894", "43915"],
    ],
)
def test_dates(learn, later, cells):
    truth = [days(2020, 3, 4), days(2020, 3, 25), NAN]
    schema, values = learn(column([*cells, "NA"], "date"))
    assert schema.used[0].kind == "date"
    assert_array_equal(values["date"], truth)
    iso, _ = learn(column(["1999-01-01", "1999-01-02"], "date"))
    assert_array_equal(later(iso, column([*cells, ""], "date"))["date"], truth)


@given(st.datetimes(dt.datetime(1800, 1, 1), dt.datetime(2200, 1, 1)))
def test_any_moment_reads_alike_as_text_and_as_a_timestamp(moment):
    table = read_table(pd.DataFrame({"t": [moment]}), Columns())
    stored = read_column(table, "t", Columns())[1][0]
    assert stored == pytest.approx(days(*moment.timetuple()[:6], moment.microsecond), abs=1e-10)
    assert parse_date(moment.isoformat(), "day-first").days == stored
    assert parse_date(f"{moment:%m/%d/%Y %H:%M:%S.%f}", "month-first").days == stored


@pytest.mark.parametrize("cells", [["03/04/2020", "05/04/2020"], ["20-03-15", "20-04-16"]])
def test_ambiguous_dates_are_a_question(learn, cells):
    message = f"'x' has '{cells[0]}' on line 2.*--dates day-first"
    with command_line_wording(), pytest.raises(InputError, match=message):
        learn(column(cells))


def test_the_option_settles_ambiguous_dates(learn):
    text = column(["03/04/2020", "05/04/2020"])
    assert learn(text, dates="day-first")[1]["x"][0] == days(2020, 4, 3)
    assert learn(text, dates="month-first")[1]["x"][0] == days(2020, 3, 4)


def test_the_learnt_order_holds_only_for_dates_spelt_alike(learn, later):
    schema, _ = learn(column(["03/04/2020", "25/04/2020"]))
    assert later(schema, column(["05/06/2021"]))["x"][0] == days(2021, 6, 5)
    assert later(schema, column(["05/06/2021", "05/26/2021"]))["x"][0] == days(2021, 5, 6)
    for other in ["5/6/2021", "05-06-2021", "05/06/21"]:
        with pytest.raises(InputError, match="day first or month first"):
            later(schema, column([other]))


@pytest.mark.parametrize("bad", ["04/26/2020", "31/02/2020", "soon"])
def test_a_date_that_does_not_fit_is_an_error(learn, bad):
    with pytest.raises(InputError, match=f"needs dates.*'{bad}' on line 4"):
        learn(column(["25/04/2020", "26/04/2020", bad]))


@pytest.mark.parametrize(
    "cells",
    [["18:30", "0:15"], ["18.30.00", "00.15.00"], ["6:30 PM", "12:15 am"], ["18.30", "0.15"]],
)
def test_times(learn, cells):
    _, values = learn("Date,Time\n" + "".join(f"2020-01-01,{cell}\n" for cell in cells))
    assert values["Time"].tolist() == [18.5, 0.25]


def test_a_dotted_time_needs_a_date_beside_it_and_survives_a_spreadsheet(learn, later):
    assert learn("time,y\n10.25,1\n9.58,2\n")[1]["time"].tolist() == [10.25, 9.58]
    schema, _ = learn("Date,Time\n2020-01-01,18.30\n2020-01-01,19.00\n")
    assert later(schema, "Time;z\n18,3;1\n19;1\n20:15;1\n")["Time"].tolist() == [18.5, 19, 20.25]


def test_booleans_read_alike_in_every_spelling(learn, later):
    schema, values = learn(column(["TRUE", "false", ""]))
    assert_array_equal(values["x"], [1, 0, NAN])
    for cells in (["yes", "No"], ["1", "0.0"], ["Y", "N"]):
        assert later(schema, column(cells))["x"].tolist() == [1, 0]
    assert later(learn(column([1, 0]))[0], column(["TRUE", "FALSE"]))["x"].tolist() == [1, 0]
    with pytest.raises(InputError, match="needs true or false, but has '2'"):
        later(schema, column([2]))


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["M", "F", "NA"], ("F", "M")),
        (["None", "Mild", ""], ("Mild", "None")),
        (["Gd", "NA", ""], ("Gd", "NA")),
        (["EU", "NA", "AS"], ("AS", "EU", "NA")),
        (["+", "-"], ("+", "-")),
        (["male", "male ", "MALE", "male.", "female"], ("female", "male")),
        (["CO", "Co", "AABB", "aabb"], ("AABB", "CO", "Co", "aabb")),
        (["Zu\u0308rich", "Zürich", "Bern"], ("Bern", "Zürich")),
        (["1_1", "1_2"], ("1_1", "1_2")),
        (["3A", "4A"], ("3A", "4A")),
        (["020", "120"], ("020", "120")),
    ],
)
def test_levels(learn, cells, levels):
    schema, values = learn(column(cells * 3))
    assert schema.used[0].levels == levels
    assert set(values["x"]) - {None} == set(levels)


def test_later_categories_match_by_meaning_and_new_ones_pass_through(learn, later):
    schema, _ = learn("c,t\n" + "020,red\n1,blue\n0.50,red\n10,red\n" * 2, categorical=["c", "t"])
    assert schema.used[0].levels == ("0.50", "1", "10", "020")
    values = later(schema, "T ;C;more\n RED;20;\ngreen;1,0;\nNA;0,5;\nblue;7,0;\n")
    assert values.to_dict("list") == {
        "c": ["020", "1", "0.50", "7"],
        "t": ["red", "green", None, "blue"],
    }
    frame = pd.DataFrame({"c": [20.0, NAN], "t": pd.Categorical(["blue", None])})
    assert later(schema, frame).to_dict("list") == {"c": ["020", None], "t": ["blue", None]}


def test_what_is_left_out_and_what_is_kept(learn):
    n = np.arange(60)
    shuffled = np.random.default_rng(0).permutation(1000)[:60]
    left_out = {
        "Unnamed: 0": (shuffled, "an index"),
        "PassengerId": (shuffled, "an ID"),
        "Order": (n + 1, "an ID"),
        "tag": ([f"a{i}" for i in n], "an ID"),
        "story": ([f"word number {i}" for i in n], "free text"),
        "lists": ([[i] for i in n], "an ID"),
        "same": (7, "constant"),
        "nothing": (NAN, "empty"),
        "unwanted": (n, "on request"),
    }
    kept = {
        "year": (1950 + n, "number"),
        "atomic number": (n + 1, "number"),
        "acid": (shuffled, "number"),
        "income": (20_000_000 + 7919 * n, "number"),
        "site_id": (n % 4, "category, 4 levels"),
        "town": ([f"New Town {i % 15}" for i in n], "category, 15 levels"),
        "ticked": (["x", None] * 30, "category, 1 level, 30 missing"),
        "row": (n, "number"),
    }
    frame = pd.DataFrame({name: cells for name, (cells, _) in (left_out | kept).items()})
    schema, values = learn(frame, drop="unwanted", numeric="row")
    assert {c.name: c.description for c in schema.columns} == {
        **{name: f"left out: {why}" for name, (_, why) in left_out.items()},
        **{name: what for name, (_, what) in kept.items()},
    }
    assert list(values) == list(kept)


def test_exclude_and_keep(saved):
    table = read_table(saved(",row,y\n0,1,5\n1,2,6\n2,3,8\n"), Columns())
    schema, _ = infer_schema(table, Columns(), exclude=["y"], keep=["row"])
    assert [(c.name, c.kind) for c in schema.columns] == [
        ("column 1", "ignored"),
        ("row", "number"),
    ]
    with pytest.raises(InputError, match="named column 'rwo'"):
        infer_schema(table, Columns(drop="rwo"), exclude=[])


@pytest.mark.parametrize("through", [None, "parquet", "xlsx"])
def test_typed_columns(learn, tmp_path, through):
    source = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], dtype="Int64"),
            "b": pd.array([True, None, False], dtype="boolean"),
            "t": pd.to_datetime(["1970-01-02 12:00", None, "1970-01-03 00:00"]),
            "d": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 3)],
            "h": [dt.time(6, 30), None, dt.time(7)],
            "c": pd.Categorical(["u", "v", "u"]),
        }
    )
    if through:
        path = tmp_path / f"data.{through}"
        source.to_parquet(path) if through == "parquet" else source.to_excel(path, index=False)
        source = path
    _, values = learn(source)
    assert values.pop("c").tolist() == ["u", "v", "u"]
    assert_array_equal(values, [[1, 1, 1.5, 1, 6.5], [NAN] * 5, [3, 0, 2, 2, 7]])


def test_time_zones_give_the_local_clock_and_durations_seconds(learn, tmp_path):
    frame = pd.DataFrame(
        {
            "t": pd.to_datetime(["1970-01-02 06:00+06:00", None, "1970-01-03 06:00+06:00"]),
            "d": pd.to_timedelta([90, None, 1.5], unit="s"),
        }
    )
    frame.to_parquet(path := tmp_path / "data.parquet")
    for source in (frame, path):
        assert_array_equal(learn(source)[1], [[1.25, 90], [NAN, NAN], [2.25, 1.5]])


def test_a_target_is_never_left_out_and_can_be_forced(saved):
    table = read_table(saved("id,y,z\n1,a,yes\n2,NA,no\n3,,no\n4,b,no\n"), Columns())
    assert read_column(table, "id", Columns())[1].tolist() == [1, 2, 3, 4]
    assert read_column(table, "y", Columns())[1].tolist() == ["a", None, None, "b"]
    assert read_column(table, "z", Columns(), kind="number")[1].tolist() == [1, 0, 0, 0]
    with pytest.raises(InputError, match="needs numbers, but has 'a'"):
        read_column(table, "y", Columns(), kind="number")
    target, _ = read_column(table, "z", Columns(), kind="category")
    again = read_table(pd.DataFrame({"Z": [True, False]}), Columns())
    assert read_labels(again, "z", target.levels, Columns()).tolist() == ["yes", "no"]


def test_a_later_file_must_have_every_used_column(learn, later):
    schema, _ = learn("depth,t,T\n1,2,3\n4,5,6\n")
    with pytest.raises(InputError, match=r"needs the column 'depth'.*Did you mean 'dept'"):
        later(schema, "dept,t,T\n1,2,3\n")
    with pytest.raises(InputError, match="needs the column 't'"):
        later(schema, "depth,T\n1,3\n")


def test_settings_survive_json(learn):
    schema, _ = learn("d,c,m\n25/01/2020,a,1 kg\n26/01/2020,a,2 kg\n27/01/2020,b,3 kg\n")
    columns = Columns(drop="a", numeric=[0], missing=[-200, "-", np.inf], decimal=",", sheet=2)
    for settings, kind in [(schema, Schema), (columns, Columns)]:
        assert kind(**json.loads(json.dumps(settings.model_dump(mode="json")))) == settings
    assert columns.for_later_files() == Columns(drop="a", numeric="0", missing=[-200, "-", "inf"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
        ({"numeric": "a", "categorical": "a"}, "both categorical and numeric"),
        ({"dates": "european"}, "day-first"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Columns(**settings)


@given(
    st.datetimes(dt.datetime(1000, 1, 1), dt.datetime(2999, 1, 1)), st.sampled_from([10, 16, 19])
)
def test_plain_dates_read_alike_singly_and_all_at_once(moment, length):
    text = moment.isoformat(" ")[:length]
    assert_array_equal(parse_plain([text, ""]), [parse_date(text, "day-first").days, np.nan])
    assert parse_plain([text, "2021-02-29"]) is None


@pytest.mark.parametrize(("name", "kind"), [("Day", "date"), ("steps_per_day", "number")])
def test_only_a_telling_name_makes_dates_of_serial_numbers(learn, name, kind):
    assert learn(column(["43894", "43915", "43900"], name))[0].used[0].kind == kind


def test_sept_is_september(learn):
    values = learn(column(["1 Sept 2021", "Sept. 2, 2021", "Sept 2021"]))[1]
    assert values["x"].tolist() == [days(2021, 9, 1), days(2021, 9, 2), days(2021, 9, 1)]


@pytest.mark.parametrize("separator", "/.-")
def test_a_short_year_may_come_first(learn, later, separator):
    text = column(["21/03/15", "21/04/16"]).replace("/", separator)
    with pytest.raises(InputError, match=r"day first or year first.*dates='year-first'"):
        learn(text)
    assert learn(text, dates="day-first")[1]["x"][0] == days(2015, 3, 21)
    schema, values = learn(text, dates="year-first")
    assert values["x"][0] == days(2021, 3, 15)
    assert later(schema, column(["22/01/02"]).replace("/", separator))["x"][0] == days(2022, 1, 2)


def test_other_dates_can_settle_a_short_year(learn):
    assert learn(column(["21/03/15", "99/04/16"]))[1]["x"][0] == days(2021, 3, 15)
    assert learn(column(["21/03/15", "21/04/99"]))[1]["x"][0] == days(2015, 3, 21)
    with pytest.raises(InputError, match="day first or year first"):
        learn(column(["2021/03/14", "21/03/15"]))


@pytest.mark.parametrize("cells", [["03/15/72", "03/15/55"], ["15-Mar-72", "15-Mar-55"]])
def test_a_year_in_either_century_is_a_question(learn, cells):
    with pytest.raises(InputError, match=f"'{cells[1]}' on line 3.*century.*four digits"):
        learn(column(cells))


def test_durations_are_hours(learn, later):
    schema, values = learn(column(["25:30", "1:15", "2:00"]))
    assert values["x"].tolist() == [25.5, 1.25, 2]
    for cells in ([dt.timedelta(hours=49.5), "1:30:00"], pd.to_timedelta([49.5, 1.5], "h")):
        assert later(schema, pd.DataFrame({"x": cells}))["x"].tolist() == [49.5, 1.5]
    assert learn(column([f"{h}:30" for h in range(25, 40)]))[1]["x"][0] == 25.5
    assert learn(column(["50:50", "60:40"] * 2))[0].used[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$100", "$5", "€100"], r"amounts in \$, but has '€100' on line 4"),
        (["12%", "0", "15"], "percentages, but has '15' on line 4"),
        (["1:02:03", "12:30"], "'12:30' on line 3.*minutes and seconds"),
        ([f"{n} {'g' if n % 3 else 'kg'}" for n in range(1, 30)], "in g, but has '3 kg'"),
    ],
)
def test_mixed_units_are_refused(learn, cells, message):
    with pytest.raises(InputError, match=message):
        learn(column(cells))


def test_a_later_file_keeps_to_the_currency(learn, later):
    schema, _ = learn(column(["$1", "$2"]))
    assert later(schema, column(["3", "$4"]))["x"].tolist() == [3, 4]
    with pytest.raises(InputError, match=r"amounts in \$, but has '€3'"):
        later(schema, column(["€3"]))


@pytest.mark.parametrize("codes", [["3.1", "3.10"], [str(-(2**60) - 1), str(-(2**60))]])
def test_codes_that_are_one_float_stay_apart(learn, later, codes):
    schema, values = learn(column(codes * 2), categorical="x")
    assert values["x"].tolist() == codes * 2
    assert later(schema, column(codes[1:]))["x"].tolist() == codes[1:]
    schema, _ = learn(column([codes[0], "7"] * 2), categorical="x")
    assert later(schema, column(codes))["x"].tolist() == codes
