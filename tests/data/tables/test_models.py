"""Each form of a table gives a model the same rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import errorbar as eb
from errorbar.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=60), "b": RNG.normal(size=60), "c": ["u", "v"] * 30})
FRAME = FRAME.assign(dose=0.0, site="Bern", y=3 * FRAME["a"] + RNG.normal(size=60))


def fit(x, y="y", **options):
    return eb.fit(x, y, method="single", training=eb.Training(epochs=2), **options)


@pytest.fixture(scope="module")
def model():
    return fit(FRAME)


@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_other_frames_are_matched_by_name(model, form):
    columns = FRAME.to_dict("list")
    truth, backward = model.predict(FRAME).mean, form(dict(reversed(columns.items())))
    np.testing.assert_array_equal(model.predict(backward).mean, truth)
    np.testing.assert_array_equal(fit(form(columns)).predict(FRAME).mean, truth)
    assert model.evaluate(backward).to_dict() == model.evaluate(FRAME).to_dict()


def test_a_model_of_an_array_takes_a_table_by_position(tmp_path):
    x = FRAME[["a", "b"]].to_numpy()
    model = fit(x, FRAME["y"].to_numpy())
    FRAME[["a", "b"]].to_csv(path := tmp_path / "indexed.csv")
    for table in (FRAME[["a", "b"]], pl.DataFrame(x), path):
        with pytest.warns(eb.ErrorbarWarning, match="in this order"):
            np.testing.assert_array_equal(model.predict(table).mean, model.predict(x).mean)
    assert model.evaluate(FRAME[["a", "y", "b"]], "y")["mae"] == model.evaluate(x, FRAME.y)["mae"]
    with pytest.raises(eb.InputError, match=r"shape \(2,\), but the DataFrame has 3 columns"):
        model.predict(FRAME[["a", "b", "y"]])
    with pytest.raises(eb.InputError, match="'c' needs numbers"):
        model.predict(FRAME[["a", "c"]])


def test_a_folder_of_parquet_files_is_a_table(model, tmp_path):
    FRAME[:25].to_parquet(tmp_path / "0.parquet")
    FRAME[25:].to_parquet(tmp_path / "1.parquet")
    truth = model.predict(FRAME).mean
    np.testing.assert_allclose(fit(tmp_path).predict(tmp_path).mean, truth, atol=1e-5)


def test_a_dictionary_or_a_series_is_one_row(model):
    truth = model.predict(FRAME[3:4]).mean
    for row in (FRAME.iloc[3], FRAME.iloc[3].to_dict(), FRAME[3:4].to_dict("list")):
        np.testing.assert_array_equal(model.predict(row).mean, truth)
    with pytest.raises(eb.InputError, match="lists of one length"):
        model.predict({"a": [1, 2], "b": [1]})


def test_a_sparse_matrix_is_an_array():
    x = FRAME[["a", "b"]].clip(0).to_numpy()
    made = fit(sparse.csr_matrix(x), FRAME["y"]).predict(sparse.coo_array(x))
    np.testing.assert_array_equal(made.mean, fit(x, FRAME["y"]).predict(x).mean)


def test_a_column_that_was_constant_is_flagged_but_not_needed(model, tmp_path):
    model.save(tmp_path / "m")
    new = FRAME.iloc[[0] * 4].assign(dose=[0, 500, None, 0], site=["BERN", "Bern", None, "Chur"])
    p = eb.load(tmp_path / "m").predict(new)
    flags = [f"another {name} than training always had" for name in ("dose", "site")]
    assert p.flags.tolist() == ["", flags[0], "", flags[1]]
    np.testing.assert_array_equal(p.mean, model.predict(new.drop(columns=["dose", "site"])).mean)


@pytest.mark.parametrize("classes", [[2**60, 2**60 + 1], ["3.1", "3.10"]])
@pytest.mark.parametrize("saved", [False, True])
def test_classes_that_are_one_float_stay_apart(tmp_path, classes, saved):
    frame = FRAME.assign(y=classes * 30)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    made = fit(path if saved else frame, task="classification")
    assert made.predict(frame).classes.tolist() == classes
    right = made.predict(frame).probs.argmax(1) == np.arange(60) % 2
    assert made.evaluate(path)["accuracy"].value == pytest.approx(right.mean())


def test_no_escape_reaches_the_terminal(tmp_path, capsys):
    frame = FRAME.rename(columns={"a": "a\x1b[2J"}).assign(y=["\x1b[31m", "b"] * 30)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    frame.assign(**{"a\x1b[2J": 99}).to_csv(far := tmp_path / "far.csv", index=False)
    model, quick = tmp_path / "m", ["--epochs", 1, "--method", "single"]
    for command in (
        ["fit", path, "--target", "y", "--out", model, *quick],
        ["predict", model, far, "--out", tmp_path / "p.csv"],
        ["evaluate", model, far],
    ):
        assert main(list(map(str, command))) == 0
    said = "".join(capsys.readouterr())
    assert "a\\x1b[2J" in said
    assert "\x1b" not in said
