"""The commands on public tables, faults and all."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "flags", "rows", "score", "limit"),
    [
        # The limits are well below the scores of a constant prediction.
        ("AirQualityUCI", ["--target", "CO(GT)", "--missing", -200], 9357, "rmse", 0.6),
        ("AmesHousing", ["--target", "SalePrice"], 2930, "mae", 20_000),
        ("auto-mpg", ["--target", "mpg"], 398, "rmse", 4.5),
        ("penguins_raw", ["--target", "Species"], 344, "nll", 0.2),
        ("titanic", ["--target", "survived"], 891, "nll", 0.5),
        ("winequality-red", ["--target", "quality", "--task", "regression"], 1599, "rmse", 0.7),
    ],
)
def test_tables_fit_and_predict(run, real_data, tmp_path, name, flags, rows, score, limit):
    data, model = real_data / "tabular" / f"{name}.csv", tmp_path / "m"
    fitted = run("fit", data, *flags, "--epochs", 10, "--out", model, "--json").json()
    assert fitted["held_out"]["scores"][score]["value"] < limit
    assert run("predict", model, data, "--out", tmp_path / "p.csv", "--json").json()["rows"] == rows


def test_three_spellings_of_one_table_give_one_model(run, real_data, tmp_path):
    results = []
    for data in sorted((real_data / "energy_efficiency").glob("*.csv")):
        run("fit", data, "--target", "Y1,Y2", "--epochs", 5, "--out", tmp_path / "m")
        rows = run("predict", tmp_path / "m", data, "--json").json()["predictions"]
        results.append(pd.DataFrame(rows).select_dtypes("number"))
    assert np.shape(results)[:2] == (3, 768)
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
