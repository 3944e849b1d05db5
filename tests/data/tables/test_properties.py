"""However a table is saved, it reads to its own values or is refused. Nothing else happens."""

import csv
import datetime
import io
import warnings
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from errorbar import InputError
from errorbar.data.tables import Columns, infer_schema, read_table, stream_table

EPOCH = datetime.date(1970, 1, 1)
LEVELS = ["red", "dark blue", "a,b", "c;d", 'say "hi"', "two\nlines", "grün", "x|y", "it's"]
CELLS = {
    "amount": st.integers(-(10**9), 10**9).map(lambda n: n / 100),
    "ratio": st.integers(-9999, 9999).map(lambda n: n / 1000),
    "units sold": st.integers(-999, 9999).map(float),
    "größe": st.floats(-1e30, 1e30),
    "colour": st.sampled_from(LEVELS),
    "day": st.dates(datetime.date(1950, 1, 1), datetime.date(2050, 1, 1)),
    "sold": st.booleans(),
}


@st.composite
def tables(draw):
    """Columns by name. The first has no gaps, as a row of nothing but gaps is rightly skipped."""
    names = draw(st.lists(st.sampled_from(list(CELLS)), min_size=2, max_size=4, unique=True))
    rows, table = draw(st.integers(3, 8)), {}
    for name in names:
        cells = CELLS[name] | st.none() if table else CELLS[name]
        table[name] = [draw(CELLS[name]), *draw(st.lists(cells, min_size=rows, max_size=rows))]
    return table


DIALECTS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "newline": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "marks": st.sampled_from([(".", ""), (",", ""), (".", ","), (",", "."), (",", " ")]),
        "missing": st.sampled_from(["", "NULL", "#N/A", "nan"]),
        "date": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]),
        "truth": st.sampled_from([("false", "true"), ("No", "Yes"), ("FALSE", "TRUE")]),
        "above": st.sampled_from(["", "Sales report\n", "# exported\n\n"]),
        "below": st.sampled_from(["", "\n", "\n\n\n"]),
    }
)


def as_text(table, dialect):
    point, group = dialect["marks"]

    def spelt(cell):
        if cell is None or isinstance(cell, bool):
            return dialect["missing"] if cell is None else dialect["truth"][cell]
        if isinstance(cell, float):
            return f"{cell:,}".removesuffix(".0").translate({ord("."): point, ord(","): group})
        return cell if isinstance(cell, str) else cell.strftime(dialect["date"])

    text = io.StringIO(newline="")
    options = {"quoting": dialect["quoting"], "lineterminator": dialect["newline"]}
    writer = csv.writer(text, delimiter=dialect["separator"], **options)
    writer.writerows([table, *(map(spelt, row) for row in zip(*table.values(), strict=True))])
    whole = dialect["above"] + text.getvalue().removesuffix(dialect["newline"]) + dialect["below"]
    return whole.encode(dialect["encoding"])


def as_workbook(table):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [list(table), *zip(*table.values(), strict=True)]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def as_parquet(table):
    return pd.DataFrame(table).to_parquet()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "data"


def read(path, data, keep=(), **options):
    path.write_bytes(data)
    columns = Columns(**options)
    schema, values = infer_schema(read_table(path, columns), columns, exclude=(), keep=keep)
    chunks = [schema.read(chunk, columns) for chunk in stream_table(path, columns, rows=3)]
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), values)
    return values


def assert_holds(values, table):
    assert list(values) == list(table)
    for name, cells in table.items():
        if name == "colour":
            assert values[name].tolist() == cells
        else:
            numbers = [(c - EPOCH).days if name == "day" and c else c for c in cells]
            np.testing.assert_allclose(values[name], np.array(numbers, dtype=float), rtol=1e-14)


@given(tables(), DIALECTS)
@settings(max_examples=30)
def test_text_reads_to_its_values_or_asks(path, table, dialect):
    data, order = as_text(table, dialect), "month" if dialect["date"][1] == "m" else "day"
    told = {"decimal": dialect["marks"][0], "dates": f"{order}-first"}
    # Where commas separate the cells, 1.234 has a decimal point unless the user says otherwise.
    misleading = dialect["marks"] == (",", ".") and dialect["separator"] == ","
    for options in [told] if misleading else [told, {}]:
        try:
            values = read(path, data, table, **options)
        except InputError as error:
            asks = not options and "no other value settles it" in str(error)
            # A title is much like the header of one column, if the other columns are nearly empty.
            assert asks or (dialect["above"] and "has 1 column" in str(error))  # noqa: PT017
        else:
            assert_holds(values, table)


@pytest.mark.parametrize("first", ["1", "red"])
def test_a_title_is_skipped_though_the_last_column_is_mostly_empty(path, first):
    rows = "".join(f"{first},{cell}\n" for cell in ["5", "", "", "", "", "", "7"])
    values = read(path, f"Sales report\na,b\n{rows}".encode(), ["a", "b"])
    np.testing.assert_array_equal(values["b"], [5, *[np.nan] * 5, 7])


@given(tables(), st.sampled_from([as_workbook, as_parquet]))
@settings(max_examples=10)
def test_typed_files_read_to_their_values(path, table, form):
    assert_holds(read(path, form(table), table), table)


def read_or_refuse(path, data):
    with warnings.catch_warnings(action="ignore", category=UserWarning), suppress(InputError):
        values = read(path, data)
        assert not np.isinf(values.select_dtypes("number")).any(axis=None)


PIECES = [
    *',;\t|"\n\r\0 #.-e0179%()$:/\ufeff²٣é',
    "NA",
    "inf",
    "1e999",
    "sep=",
    "total",
    "2020-01-31",
]


@given(st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
@settings(max_examples=40)
def test_any_bytes_are_read_or_refused(path, data):
    read_or_refuse(path, data if isinstance(data, bytes) else data.encode())


@given(tables(), DIALECTS, st.sampled_from([None, None, as_workbook, as_parquet]), st.randoms())
@settings(max_examples=25)
def test_a_damaged_file_is_read_or_refused(path, table, dialect, form, random):
    data = bytearray(form(table) if form else as_text(table, dialect))
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        new = random.choice([random.randbytes(1), random.choice(PIECES).encode(), b""])
        data[at : at + random.choice([0, 1, len(new), len(new), len(data)])] = new
    read_or_refuse(path, bytes(data))
