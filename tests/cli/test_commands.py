import numpy as np
import pandas as pd
import pytest

import errorbar as eb


def test_predict_finds_the_law_that_made_the_data(run, model, beams, save, tmp_path):
    assert run("predict", model, save(beams), "--out", tmp_path / "p.csv").status == 0
    written = pd.read_csv(tmp_path / "p.csv")
    truth = 2 * beams.cement + 5 * (beams.frame == "steel")
    assert np.abs(written["mean"] - truth).mean() < 0.2
    assert (written.upper - written.lower).mean() == pytest.approx(2 * 1.645, rel=0.12)
    assert beams.strength.between(written.lower, written.upper).mean() == pytest.approx(
        0.9, abs=0.04
    )


def test_predict_keeps_rows_order_and_columns(run, model, beams, save, tmp_path):
    table = beams[["frame", "id", "cement"]][::-1].assign(code="007", note="=1+1")
    run("predict", model, save(table), "--level", 0.5, "--out", tmp_path / "p.csv")
    written = pd.read_csv(tmp_path / "p.csv", dtype={"code": str})
    assert list(written)[:5] == list(table)
    assert written.id.tolist() == table.id.tolist()
    assert set(written.code) == {"007"}
    assert set(written.note) == {"'=1+1"}
    lower, upper = eb.load(model).predict(table).interval(0.5)
    np.testing.assert_allclose(written[["lower", "upper"]].T, [lower, upper], atol=1e-3)


def test_predict_marks_rows_unlike_the_training_data(run, model, save):
    table = pd.DataFrame({"cement": [5, 50, 5], "frame": ["wood", "wood", "glass"]})
    outcome = run("predict", model, save(table), "--json")
    usual, far, unseen = outcome.json()["predictions"]
    assert usual["flag"] == ""
    assert "cement" in far["flag"]
    assert "frame" in unseen["flag"]
    assert min(far["epistemic_std"], unseen["epistemic_std"]) > 3 * usual["epistemic_std"]
    assert "Marked 2 rows of 3" in outcome.err


def test_predict_prints_a_table_without_out(run, model, beams, save):
    lines = run("predict", model, save(beams[:3])).out.splitlines()
    assert lines[0].startswith("id,cement,frame,strength,mean,")
    assert len(lines) == 4


def test_evaluate_agrees_with_the_written_predictions(run, model, beams, save, tmp_path):
    beams.loc[:9, "strength"] = np.nan
    run("predict", model, save(beams), "--level", 0.8, "--out", tmp_path / "p.csv")
    written = pd.read_csv(tmp_path / "p.csv").dropna(subset="strength")
    result = run("evaluate", model, save(beams), "--level", 0.8, "--json").json()
    scores = {name: score["value"] for name, score in result["scores"].items()}
    assert (result["n"], result["rows_without_target"]) == (990, 10)
    assert scores["rmse"] == pytest.approx(
        np.hypot.reduce(written["mean"] - written.strength) / 990**0.5, rel=1e-3
    )
    assert scores["coverage"] == pytest.approx(
        written.strength.between(written.lower, written.upper).mean(), abs=0.002
    )


def test_fit_reports_how_it_read_the_table(run, beams, save, tmp_path):
    table = beams[:100].assign(mix=[1, 2, 3, 4] * 25, junk=np.sin(np.arange(100)))
    table.loc[:2, "strength"] = -200
    words = ["fit", save(table, sep=";", decimal=","), "--target", "strength", "--epochs", 1]
    words += ["--missing", -200, "--categorical", "mix", "--drop", "junk", "--out", tmp_path / "m"]
    result = run(*words, "--json").json()
    assert (result["rows"], result["rows_without_target"]) == (97, 3)
    kinds = {column["name"]: column["kind"] for column in result["columns"]}
    assert kinds["cement"] == "number"
    assert kinds["mix"] == "category"
    assert kinds["id"] == kinds["junk"] == "ignored"
    assert "Rows with no target: 3" in run(*words).out


def test_fit_takes_bounds_and_can_leave_a_method_raw(run, beams, save, tmp_path):
    flags = ("--method", "single", "--epochs", 3, "--bounds", -5, "inf", "--no-calibrate")
    run("fit", save(beams), "--target", "strength", *flags, "--out", tmp_path / "m")
    model, rows = eb.load(tmp_path / "m"), beams.assign(cement=-30.0)[:5]
    settings = {"method": "single", "training": eb.Training(epochs=3), "bounds": (-5, None)}
    with pytest.warns(eb.ErrorbarWarning):
        raw = eb.fit(beams, "strength", calibrate=False, **settings)
    np.testing.assert_array_equal(model.predict(beams).std, raw.predict(beams).std)
    assert model.predict(rows).interval(0.999)[0].min() == -5


def test_classes_keep_their_names(run, beams, save, tmp_path):
    data, model = save(beams), tmp_path / "m"
    assert run("fit", data, "--target", "frame", "--epochs", 20, "--out", model).status == 0
    rows = pd.DataFrame(run("predict", model, data, "--json").json()["predictions"])
    accuracy = run("evaluate", model, data, "--json").json()["scores"]["accuracy"]["value"]
    assert accuracy == pytest.approx((rows.label == beams.frame).mean())
    assert accuracy > 0.98


@pytest.mark.slow
def test_several_targets_keep_their_order(run, beams, save, tmp_path):
    data, model = save(beams.assign(cost=1000 - beams.cement)), tmp_path / "m"
    run("fit", data, "--target", "cost,strength", "--epochs", 20, "--out", model)
    targets = run("evaluate", model, data, "--target", "strength,cost", "--json").json()["targets"]
    assert targets["cost"]["scores"]["rmse"]["value"] < 0.2
    assert targets["strength"]["scores"]["rmse"]["value"] == pytest.approx(1, abs=0.1)


def test_the_same_seed_writes_the_same_file(run, beams, save, tmp_path):
    def fitted(seed):
        out = tmp_path / "m"
        run("fit", save(beams), "--target", "strength", "--epochs", 1, "--seed", seed, "--out", out)
        return out.read_bytes()

    assert fitted(1) == fitted(1) != fitted(2)


@pytest.mark.slow
def test_demo(run, tmp_path):
    result = run("demo", "--out", tmp_path, "--json").json()
    truth = pd.read_csv(tmp_path / "test.csv").progression
    assert result["scores"]["rmse"]["value"] < 0.9 * truth.std()
    assert result["scores"]["coverage"]["low"] < 0.9 < result["scores"]["coverage"]["high"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_fit_says_each_thing_once_and_ends_with_its_caveats(run, save, beams, tmp_path):
    table = beams[:60].copy()
    table.loc[[3, 4], "strength"] = np.nan, 123456
    words = "--target", "strength", "--epochs", 1, "--out", tmp_path / "m", "--json"
    found = run("fit", save(table), *words)
    caveats = found.json()["caveats"]
    assert caveats
    assert found.json()["rows_without_target"] == 1
    assert found.err.splitlines() == [f"Warning: {caveat}" for caveat in caveats]
