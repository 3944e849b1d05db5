"""No row, column or sheet of a user's file is silently misread, dropped or overwritten."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from image_cases import spots, write
from numpy.testing import assert_allclose

import errorbar as eb
from errorbar._arrays import places_of_files
from errorbar._errors import silenced
from errorbar.data.source import Needs
from errorbar.data.sources.opening import open_source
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
    for out, again in {
        "p.csv": lambda: write_predictions(model, "data.csv", "p.csv"),
        "s.csv": lambda: eb.files.write_scores("monitor", "data.csv", "s.csv"),
    }.items():
        again()
        (edited := pd.read_csv(out)).insert(place, name, "yes")
        edited.to_csv(out, index=False)
        with pytest.raises(eb.InputError, match="it exists"):
            again()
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


@pytest.mark.parametrize("maker", ["python", "command"])
def test_a_monitor_matches_columns_by_name_whoever_saved_it(maker):
    DATA.assign(id=[f"W{i}" for i in range(90)], rig=1).to_csv("normal.csv", index=False)
    given = {"held_out": 0.5, "detector": "mahalanobis", "columns": Columns(drop="y")}
    with pytest.warns(eb.ErrorbarWarning, match="Left out 'id'"):  # noqa: PT031
        if maker == "python":
            eb.ood.fit(None, "normal.csv", **given).save("m")
        else:
            eb.files.fit_monitor(None, "normal.csv", "m", **given)
    assert b"W17" not in Path("m").read_bytes()
    plain = DATA.assign(rig=1)[["a", "b", "rig"]]
    expected = eb.ood.fit(None, plain.to_numpy(), held_out=0.5, detector="mahalanobis").score(plain)
    (new := DATA.assign(rig=1).iloc[:, ::-1]).to_csv("new.csv", index=False)
    for x in ("new.csv", new.convert_dtypes(), new.to_dict("list"), new.to_dict("records")):
        assert_allclose(eb.ood.load("m").score(x), expected)
    eb.files.write_scores("m", "new.csv", "scores.csv")
    assert_allclose(pd.read_csv("scores.csv")["score"], expected)


def test_a_monitor_is_fitted_on_any_form_of_table():
    expected = eb.ood.fit(None, DATA.to_numpy()).score(DATA.to_numpy())
    for x in (DATA.convert_dtypes(), DATA.to_dict("list"), DATA.to_dict("records")):
        assert_allclose(eb.ood.fit(None, x).score(DATA.iloc[:, ::-1]), expected)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("form", ["s{}", "s{}.png", "img/s{}.png", "C:\\img\\S{}.JPG"])
def test_labels_go_with_the_files_that_index_them(form, listed):
    Path("img").mkdir()
    for path in (paths := [f"img/s{i}.png" for i in range(12)]):
        Path(path).touch()
    y = pd.Series(range(12), index=[form.format(i) for i in range(12)]).sort_index()
    source = open_source(paths if listed else "img", y, Needs())
    assert source.y.tolist() == list(range(12))
    with pytest.raises(eb.InputError, match="names some of the files"):
        open_source("img", y.rename({form.format(3): "other"}), Needs())
    with pytest.raises(eb.InputError, match="in another order"):
        eb.evaluate(eb.Point(source.y), y)


def test_files_of_one_name_are_told_apart_by_their_folders():
    files, y = ["a/1.png", "b/1.png"], pd.Series([0, 1], index=["data/b/1", "data/a/1"])
    assert places_of_files(files, y).tolist() == [1, 0]
    assert places_of_files(["1.png", "0.png"], pd.Series([5, 6])) is None
    assert places_of_files(files, pd.Series([5, 6], index=["Ann", "Bo"])) is None


def test_spellings_of_a_class_are_merged_in_every_form():
    kinds = ["oak", "oak", "Oak", "oak ", "elm", "elm", "ELM", "CO", "Co"] * 10
    (frame := DATA.assign(y=kinds)).to_csv("trees.csv", index=False)
    models = [eb.fit(frame, "y", **BRIEF), eb.fit("trees.csv", "y", **BRIEF)]
    with pytest.warns(eb.ErrorbarWarning, match="other spellings"):
        models.append(eb.fit(frame[["a", "b"]], frame.y, **BRIEF))
    for model in models:
        assert model.predict(frame).classes.tolist() == ["CO", "Co", "elm", "oak"]
        assert model.evaluate(frame, frame.y)["nll"].value == model.evaluate(frame)["nll"].value


def test_a_dataframe_names_its_targets_and_classes():
    p = eb.Normal(DATA, 1.0)
    for y in (DATA.iloc[:, ::-1], DATA.add_prefix("true_"), DATA.to_dict("list")):
        assert eb.evaluate(p, y, scores=["rmse"])["rmse"].value == 0
    probs = pd.DataFrame({"dog": [0.9, 0.2], "cat": [0.1, 0.8]})
    for given in (probs, probs.add_prefix("p_")):
        assert eb.Categorical(given).label.tolist() == ["dog", "cat"]
        with pytest.raises(eb.InputError, match="would be the class 'cat'"):
            eb.Categorical(given, classes=["cat", "dog"])
        with pytest.raises(eb.InputError, match="would be the class 'cat'"):
            read_predictions(PredictionColumns(probs="*", classes=["cat", "dog"]), given)
    assert eb.Categorical(probs.set_axis(["p0", "p1"], axis=1)).label.tolist() == [0, 1]
    assert eb.Categorical(probs.set_axis(["p1", "p2"], axis=1), classes=[0, 1]).label[0] == 0


def test_units_must_agree():
    def shown(form):
        return DATA.assign(y=DATA.y.abs().round(2).map(form.format))

    eb.fit(shown("{} kg"), "y", **BRIEF).save("m")
    model = eb.load("m")
    assert model.evaluate(shown("{} kg"))["rmse"].value == model.evaluate(shown("{}"))["rmse"].value
    for call in (model.evaluate, model.calibrate, lambda x: eb.files.evaluate(model, x)):
        with pytest.raises(eb.InputError, match="is in kg, but 'y' is in lb"):
            call(shown("{} lb"))
    with pytest.raises(eb.InputError, match="is in kg, but that of the other set is in lb"):
        eb.fit(shown("{} kg")[:60], "y", held_out=shown("{} lb")[60:], **BRIEF)
    with pytest.raises(eb.InputError, match=r"'a' is in \$, but 'y' is in €"):
        read_predictions(MEAN, shown("{} €").assign(a="$5"), target="y")
    with pytest.raises(eb.InputError, match="'s' is in %, but 'a' is not"):
        read_predictions(PredictionColumns(mean="a", std="s"), DATA.assign(s="5%"))


def test_wrap_drops_a_column_and_takes_held_out_columns():
    torch.manual_seed(0)
    named, net = DATA.assign(id=[f"W{i}" for i in range(90)]), torch.nn.Linear(2, 1)
    given = {"check": False, "method": "single"}
    with silenced():
        held = named[60:].to_dict("list")
        model = eb.wrap(net, named[:60], "y", held_out=held, columns=Columns(drop="id"), **given)
        plain = eb.wrap(net, DATA[:60], "y", held_out=DATA[60:], **given)
    assert_allclose(model.predict(named).interval(0.9), plain.predict(DATA).interval(0.9))


def test_other_forms_are_read_or_named(model):
    np.save("x.npy", X[:, :2])
    np.save("y.npy", X[:, 2])
    expected = eb.fit(X[:, :2], X[:, 2], **BRIEF).predict(X[:, :2]).mean
    assert_allclose(eb.fit("x.npy", "y.npy", **BRIEF).predict("x.npy").mean, expected)
    assert column_of(["08Nov2022", "10NOV2022"]).tolist() == [19304, 19306]
    assert column_of(["EUR 4643.54", "EUR -1,200.50"]).tolist() == [4643.54, -1200.5]
    with pytest.raises(eb.InputError, match="amounts in EUR"):
        column_of(["EUR 1.5", "EUR 2.5", "USD 3.5"])
    with pytest.raises(eb.InputError, match="not the file"):
        eb.evaluate(model.predict(DATA), "data.csv")
    with pytest.raises(eb.InputError, match="several tables"):
        model.predict(["data.csv", "data.csv"])
    with Path("data.csv").open() as file, pytest.raises(eb.InputError, match="open file"):
        model.predict(file)


def test_measures_keep_the_names_of_their_files():
    model = eb.load(Path(__file__).parents[1] / "fixtures" / "format_1" / "segmentation.errorbar")
    write(Path("images"), spots(2, (16, 16))[0])
    assert model.measure("images").to_frame().index.tolist() == ["0.png", "1.png"]
