"""Public data sets, with the faults that they were published with."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

# Each file's rows, the columns to leave out, and the kinds that its dtypes do not give away.
FILES = {
    "tabular/AirQualityUCI.csv": (9357, [], {"Date": "date", "Time": "time"}),
    "tabular/AmesHousing.csv": (2930, ["Order", "PID"], {"MS SubClass": "category"}),
    "tabular/auto-mpg.csv": (398, ["name"], {"horsepower": "number"}),
    "tabular/penguins_raw.csv": (
        344,
        ["Sample Number", "Region", "Stage", "Individual ID", "Comments"],
        {"Date Egg": "date", "Clutch Completion": "boolean"},
    ),
    "tabular/titanic.csv": (891, ["name", "ticket", "cabin"], {}),
    "tabular/winequality-red.csv": (1599, [], {}),
    "mauna_loa_co2/co2.csv": (2284, [], {"date": "date"}),
    "ensemble_weather/innsbruck_rain.csv": (2749, [], {"date": "date"}),
    "ensemble_weather/innsbruck_temp.csv": (2749, [], {"date": "date"}),
    "ensemble_weather/srft.csv": (36826, [], {"date": "date", "station": "category"}),
}


@pytest.mark.parametrize("name", FILES)
def test_columns_and_numbers_agree_with_pandas(real_data, learn, name):
    rows, left_out, kinds = FILES[name]
    schema, values = learn(real_data / name)
    assert len(values) == rows
    assert [c.name for c in schema.columns if c.kind == "ignored"] == left_out
    assert kinds.items() <= {c.name: c.kind for c in schema.used}.items()
    separator = ";" if "Air" in name or "wine" in name else ","
    truth = pd.read_csv(real_data / name, sep=separator, na_values="?", nrows=rows)
    numbers = [c.name for c in schema.used if c.kind == "number"]
    assert set(truth.select_dtypes("number").dropna(axis=1, how="all")) <= {
        *numbers,
        *left_out,
        *kinds,
    }
    assert_allclose(values[numbers], truth[numbers], rtol=1e-15)  # pandas may be a digit off.


def test_air_quality_is_hourly(real_data, learn):
    _, values = learn(real_data / "tabular/AirQualityUCI.csv", missing=-200)
    assert (np.diff(24 * values["Date"] + values["Time"]) == 1).all()
    assert values["CO(GT)"].isna().sum() == 1683


def test_the_three_energy_files_are_identical(real_data, learn):
    first, *others = (learn(p)[1] for p in sorted((real_data / "energy_efficiency").glob("*.csv")))
    assert first.shape == (768, 10)
    assert len(others) == 2
    for other in others:
        pd.testing.assert_frame_equal(other, first, check_exact=True)
