"""No row, column or sheet of a user's file is silently misread, dropped or overwritten."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import errorbar as eb
from errorbar.data.tables import Columns, read_column, read_table
from errorbar.files import PredictionColumns, read_predictions, write_predictions

X = np.random.default_rng(0).normal(size=(90, 3)).round(3)
DATA = pd.DataFrame({"a": X[:, 0], "b": 50 + 9 * X[:, 1], "y": X[:, 0] + X[:, 2]})
BRIEF = {"method": "single", "training": eb.Training(epochs=2)}
MEAN = PredictionColumns(mean="a")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)


@pytest.fixture(scope="module")
def model():
    return eb.fit(DATA, "y", **BRIEF)


def test_a_workbook_with_another_sheet_is_not_replaced(model):
    write_predictions(model, DATA, "out.xlsx")
    (book := openpyxl.load_workbook("out.xlsx")).save("out.xlsx")
    write_predictions(model, DATA, "out.xlsx")
    book.create_sheet("Analysis").append(["a week of work"])
    book.save("out.xlsx")
    with pytest.raises(eb.InputError, match="it exists"):
        write_predictions(model, DATA, "out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").sheetnames == ["Sheet1", "Analysis"]


@pytest.mark.parametrize("place", [0, 2, 3, 4])
@pytest.mark.parametrize("name", ["checked", "label"])
def test_an_inserted_column_is_not_lost(model, place, name):
    eb.ood.fit(None, DATA, held_out=0.5).save("monitor")
    for out, write in {
        "p.csv": lambda: write_predictions(model, "data.csv", "p.csv"),
        "s.csv": lambda: eb.files.write_scores("monitor", "data.csv", "s.csv"),
    }.items():
        write()
        (edited := pd.read_csv(out)).insert(place, name, "yes")
        edited.to_csv(out, index=False)
        with pytest.raises(eb.InputError, match="it exists"):
            write()
        assert name in pd.read_csv(out)


def test_predictions_of_another_kind_are_replaced(model):
    write_predictions(eb.fit(DATA.assign(y=DATA.y > 0), "y", **BRIEF), DATA, "out.csv")
    write_predictions(model, DATA, "out.csv")
    assert_allclose(pd.read_csv("out.csv")["mean"], model.predict(DATA).mean)


def test_a_sheet_is_never_chosen_silently_among_equals(model):
    with pd.ExcelWriter("book.xlsx") as book:
        DATA[:60].to_excel(book, sheet_name="train", index=False)
        DATA[60:].to_excel(book, sheet_name="new rows", index=False)
    with pytest.raises(eb.InputError, match=r"suit equally well.*'book.xlsx:new rows'"):
        model.predict("book.xlsx")
    with pytest.warns(eb.ErrorbarWarning, match="Read the sheet 'train'"):
        assert len(read_table("book.xlsx", Columns())) == 60
    assert_allclose(model.predict("book.xlsx:new rows").mean, model.predict(DATA[60:]).mean)
    assert eb.files.evaluate(model, "book.xlsx:2").scores.n == 30
    with pytest.raises(eb.InputError, match="would overwrite the input"):
        write_predictions(model, "book.xlsx:train", "book.xlsx")
    study = "{data: {d: {path: 'book.xlsx:1', target: y, test: 'book.xlsx:%s'}}, methods: [single]}"
    Path("study.yaml").write_text(study % "train")
    with pytest.raises(eb.InputError, match="The test set is the training set"):
        eb.run("study.yaml", workers=1)


@pytest.mark.parametrize(
    ("last", "rows"), [("9.9,10.4", 5), ("46.4,44.7", 4), ("11.6,11.2", 4), ("90,80", 4)]
)
def test_a_row_called_total_stays_unless_its_numbers_agree(last, rows):
    firms = "name,a,y\nShell,12.3,11.1\nBP,8.4,9.2\nEni,5.5,6.1\nExxon,20.2,18.3\n"
    Path("firms.csv").write_text(f"{firms}Total,{last}\n")
    for target in (None, "y"):
        found = read_predictions(MEAN, "firms.csv", target=target)
        assert (len(found.p), "totals on line 6" in str(found.notes)) == (rows, rows == 4)


def test_a_model_reports_the_totals_that_it_does_not_score(model):
    pd.concat([DATA, DATA.sum().to_frame().T]).to_csv("summed.csv", index=False)
    assert "totals on line 92" in str(eb.files.evaluate(model, "summed.csv"))
    with pytest.warns(eb.ErrorbarWarning, match="totals on line 92"):
        assert model.evaluate("summed.csv").n == 90


def column_of(cells, **options):
    pd.DataFrame({"k": range(len(cells)), "v": cells}).to_excel("cells.xlsx", index=False)
    return read_column(read_table("cells.xlsx", Columns(**options)), "v", Columns(**options))[1]


def test_cells_that_a_spreadsheet_converted_by_halves_are_refused():
    with pytest.raises(eb.InputError, match="swapped their day and month"):
        column_of([datetime.date(2021, 3, 1), "13/01/2021"])
    assert np.diff(column_of([datetime.date(2021, 1, 20), "23/01/2021"])) == 3
    with pytest.raises(eb.InputError, match=r"2.1 or 2100"):
        column_of([1234, 950, "2.100"])
    assert column_of([1234, 950, "2.100"], decimal=",").tolist() == [1234, 950, 2100]
    assert column_of([1.25, 0.5, "2.100"]).tolist() == [1.25, 0.5, 2.1]
    with pytest.warns(eb.ErrorbarWarning, match="never calculated, in 'B3'"):
        assert np.isnan(column_of([1, "=A2*2"])[1])


def test_a_folder_of_parquet_files_holds_its_rows_once(model):
    Path("parts").mkdir()
    DATA.to_parquet("parts/0.parquet")
    Path("parts/README.txt").write_text("Measurements")
    with pytest.raises(eb.InputError, match="a part of the input"):
        write_predictions(model, "parts", "parts/predictions.parquet")
    assert len(model.predict("parts")) == 90
    Path("parts/_delta_log").mkdir()
    with pytest.raises(eb.InputError, match="Delta"):
        model.predict("parts")
