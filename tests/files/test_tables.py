"""The calls that read predictions from tables, and write them back."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from forecast_cases import forecasts
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import errorbar as eb
from errorbar.cli import main
from errorbar.files import PredictionColumns, output_table

T = forecasts(400, seed=0)
NORMAL = PredictionColumns(mean="mu", std="sigma")
RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    T.to_csv("past.csv", index=False, sep=";", decimal=",")


def test_a_file_gives_the_prediction_its_truth_and_its_other_columns():
    found = eb.files.read_predictions(NORMAL, "past.csv", target="y")
    assert_allclose([found.p.mean, found.p.std, found.y], T[["mu", "sigma", "y"]].T)
    assert_array_equal(found.column("site"), T.site)
    assert_allclose(found.features("q*"), T.filter(regex="^q"))
    assert eb.files.read_predictions(NORMAL, "past.csv").y is None


def test_levels_and_classes_may_be_numbers():
    ends = PredictionColumns(lower="q05", upper="q975", levels=[0.05, 0.975])
    assert_allclose(eb.files.read_predictions(ends, T).p.quantile(0.975), T.q975)
    pets = PredictionColumns(probs=T.filter(like="p_").columns, classes=np.array([3, 7]))
    found = eb.files.read_predictions(pets, T.assign(pet=3 + 4 * T.is_cow), target="pet")
    assert_array_equal(found.p.label, np.where(T.p_cow > 0.5, 7, 3))
    assert_array_equal(found.y, 3 + 4 * T.is_cow)


@given(st.lists(st.sampled_from(["", "", "y", "mu"]), min_size=1, max_size=8), st.randoms())
def test_rows_stay_together_whatever_is_left_out(gaps, random):
    table = T.iloc[random.sample(range(len(T)), len(gaps) + 1)].copy()
    for label, column in zip(table.index, gaps, strict=False):
        table.loc[label, [column] * bool(column)] = np.nan
    source = PredictionColumns(mean="mu", skip_missing=True)
    found, kept = eb.files.read_predictions(source, table, target="y"), table.dropna()
    pd.testing.assert_series_equal(found.p.to_frame()["mean"], kept.mu, check_names=False)
    assert_array_equal(found.y, kept.y)
    assert_array_equal(found.column("site"), kept.site)
    assert_array_equal(table.index[found.rows], kept.index)


@pytest.mark.parametrize("past", ["past.csv", T.sample(frac=1, random_state=0)], ids=["file", "df"])
def test_a_saved_calibrator_finds_its_columns_in_a_later_table(past):
    fitted = eb.files.calibrate(NORMAL, past, target="y", method="normalised", groups="site")
    fitted.calibrated.save("c")
    new = forecasts(50, seed=1)
    by_hand = eb.calibrate(eb.Normal(T.mu, T.sigma), T.y, method="normalised", groups=T.site)
    expected = by_hand(eb.Normal(new.mu, new.sigma), groups=new.site).interval(0.8)

    calibrator, later = eb.Calibrator.load("c"), new[["site", "sigma", "mu"]]
    assert_allclose(eb.files.read_predictions(calibrator, later).p.interval(0.8), expected)
    for _ in range(2):  # The second time it replaces its own file.
        written = eb.files.write_predictions(calibrator, later, "out.csv", level=0.8)
    assert_allclose(pd.read_csv("out.csv")[["lower", "upper"]].T, expected)
    assert (written["rows"], written["flagged"], fitted["n"]) == (50, 0, 400)


@pytest.mark.parametrize("name", ["members", "quantiles", "probs"])
def test_the_calibrators_that_release_0_1_0_saved_give_its_tables(name):
    calibrator = eb.Calibrator.load(RELEASED / f"table_{name}.errorbar")
    eb.files.write_predictions(calibrator, RELEASED / "table_new.csv", "out.csv")
    expected = pd.read_csv(RELEASED / f"table_{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, rtol=1e-6)


def test_a_table_is_evaluated_as_its_arrays_are():
    found = eb.files.evaluate(NORMAL, "past.csv", target="y", groups="site", features="odds")
    p = eb.Normal(T.mu, T.sigma)
    assert found.verdict == eb.verdict(p, T.y, groups=T.site, features=T[["odds"]])
    expected = eb.evaluate(p, T.y, groups=T.site).groups["b"]["crps"]
    assert found.scores.groups["b"]["crps"] == pytest.approx(expected)
    assert str(found).startswith("The 90% intervals are too narrow.")


def test_sets_are_joined_in_a_column_on_request():
    p = eb.Categorical([[0.95, 0.03, 0.02], [0.05, 0.5, 0.45]], classes=["a", "b", "c"])
    frame = p.to_frame(0.9, sets=True)
    assert list(frame)[:4] == ["label", "confidence", "set", "entropy"]
    assert frame["set"].tolist() == ["a", "b | c"]
    assert "set" not in p.to_frame()
    assert "set" not in eb.Normal([0], 1).to_frame(sets=True)


def test_many_classes_are_written_in_blocks_of_bounded_size(monkeypatch):
    source = PredictionColumns(probs="p_*")
    calibrator = eb.files.calibrate(source, T, target="pet", method="temperature").calibrated
    monkeypatch.setattr(output_table, "_CELLS_AT_ONCE", 100)
    blocks = []
    eb.files.write_predictions(calibrator, T, blocks.append)
    assert max(map(len, blocks)) == 50
    whole = eb.files.read_predictions(calibrator, T).p.to_frame(sets=True)
    pd.testing.assert_frame_equal(pd.concat(blocks, ignore_index=True), whole)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PredictionColumns(), "just one of mean=, members="),
        (lambda: PredictionColumns(lower="q05"), "lower= goes with upper="),
        (lambda: eb.files.evaluate(NORMAL, T), "true values with target="),
        (lambda: eb.files.evaluate(NORMAL, T, target="y", groups=T.site), "the name of the group"),
        (lambda: eb.files.evaluate(NORMAL, np.eye(3), target="y"), "need a table"),
        (lambda: eb.files.evaluate("model.errorbar", T), "with eb.load"),
        (lambda: eb.files.read_predictions("past.csv", NORMAL), "source must be"),
        (lambda: eb.files.read_predictions(NORMAL, T.shift(), target="y"), "skip_missing=True"),
        (lambda: eb.files.calibrate(NORMAL, T, target="y", method="cv_plus"), "eb.calibrate"),
        (
            lambda: eb.files.evaluate(NORMAL, "past.csv", target="y", report="past.csv"),
            "report= would overwrite",
        ),
        (
            lambda: eb.files.read_predictions(eb.calibrate(eb.Point(T.mu), T.y), T),
            "knows no columns",
        ),
    ],
)
def test_messages_speak_python(call, message):
    with pytest.raises(eb.InputError, match=message) as caught:
        call()
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(
    "form",
    [
        lambda: T.to_dict("records"),
        lambda: T.to_dict("list"),
        lambda: iter([T[:150], T[150:]]),
        lambda: pyarrow.Table.from_pandas(T),
    ],
    ids=["records", "columns", "batches", "arrow"],
)
def test_predictions_are_read_from_every_form_of_table(form):
    found = eb.files.evaluate(NORMAL, form(), target="y").scores["crps"]
    assert found == pytest.approx(eb.evaluate(eb.Normal(T.mu, T.sigma), T.y)["crps"])
    calibrator = eb.files.calibrate(NORMAL, form(), target="y").calibrated
    eb.files.write_predictions(calibrator, form(), "out.csv")
    expected = eb.calibrate(eb.Normal(T.mu, T.sigma), T.y)(eb.Normal(T.mu, T.sigma)).interval(0.9)
    assert_allclose(
        pd.read_csv("out.csv").iloc[:, len(T.columns) :][["lower", "upper"]].T, expected
    )


def test_a_column_of_weights_weighs_the_scores_and_not_the_verdict(capsys):
    found = eb.files.evaluate(NORMAL, "past.csv", target="y", weights="sigma", report="r.html")
    rmse = np.average((T.y - T.mu) ** 2, weights=T.sigma) ** 0.5
    assert found.scores["rmse"].value == pytest.approx(rmse)
    assert found.verdict == eb.files.evaluate(NORMAL, "past.csv", target="y").verdict
    assert "are weighted" in Path("r.html").read_text(encoding="utf-8")
    main(["evaluate", "past.csv", "--target=y", "--mean=mu", "--std=sigma", "--weights=sigma"])
    assert str(found).rpartition("\nWrote")[0] in capsys.readouterr().out
    with pytest.raises(ValueError, match="weight column 'w' is missing"):
        eb.files.evaluate(NORMAL, T.assign(w=T.sigma.shift()), target="y", weights="w")
