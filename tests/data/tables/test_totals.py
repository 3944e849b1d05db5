"""Rows that add up others are left out and reported. Rows of data are not."""

import numpy as np
import pandas as pd
import pytest

import errorbar as eb
from errorbar.data.tables import Columns, read_table, stream_table
from errorbar.data.tables.totals import find_totals

SUMMED = ["units", "sales"]


def sales(sizes=(5, 1, 7, 2, 4, 6)):
    rng, n = np.random.default_rng(0), sum(sizes)
    return pd.DataFrame(
        {
            "shop": np.repeat([f"shop {i}" for i in range(len(sizes))], sizes),
            "year": rng.integers(2001, 2020, n),
            "units": rng.integers(1, 400, n),
            "sales": rng.uniform(5, 9000, n),
        }
    )


def total(rows, label):
    return pd.DataFrame([{"shop": label, **rows[SUMMED].sum()}])


def kept(path, frame, **options):
    """Return the column of units, which is the same read whole and in chunks."""
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path, index=False)
    else:
        frame.to_csv(path, index=False, **({"float_format": "%.2f"} | options))
    table, chunks = read_table(path, Columns()), list(stream_table(path, Columns(), rows=7))
    assert [line for chunk in chunks for line in chunk.positions] == list(table.positions)
    assert chunks[0].notes == table.notes
    assert any("totals" in note for note in table.notes) == (len(table) < len(frame))
    return [float(str(cell).replace(",", ".")) for cell in table.series("units")]


@pytest.mark.parametrize("label", ["Gesamtergebnis", "Total général", "合計", None])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_total_is_found_whatever_its_label(tmp_path, label, suffix):
    data = sales()
    for parts in ([data, total(data, label)], [total(data, label), data]):
        assert kept(tmp_path / f"t{suffix}", pd.concat(parts)[list(data)]) == list(data["units"])


def test_a_total_is_found_among_nothing_but_numbers_with_decimal_commas(tmp_path):
    data = sales()
    frame = pd.concat([data, total(data, None)])[SUMMED]
    assert kept(tmp_path / "t.csv", frame, sep=";", decimal=",") == list(data["units"])


@pytest.mark.parametrize("grand", [False, True])
@pytest.mark.parametrize("above", [False, True])
def test_subtotals_are_found(tmp_path, grand, above):
    data, parts = sales(), []
    for shop, rows in data.groupby("shop"):
        parts += [rows, total(rows, f"{shop} Ergebnis")][:: -1 if above else 1]
    frame = pd.concat(parts + [total(data, "Alle")] * grand)[list(data)]
    assert kept(tmp_path / "t.csv", frame) == list(data["units"])


def test_subtotals_of_subtotals_are_found(tmp_path):
    data, parts = sales((3, 4, 2, 5, 3, 3)), []
    for _, region in data.groupby(data["shop"].str[-1].astype(int) // 2):
        for _, rows in region.groupby("shop"):
            parts += [rows, total(rows, "Shop")]
        parts.append(total(region, "Region"))
    assert kept(tmp_path / "t.csv", pd.concat([*parts, total(data, "All")])) == list(data["units"])


def test_totals_can_be_kept(tmp_path):
    pd.concat([sales(), total(sales(), "Total")]).to_csv(path := tmp_path / "t.csv", index=False)
    assert len(read_table(path, Columns(keep_totals=True))) == len(sales()) + 1


DRAWS = {
    "binary": lambda rng, shape: rng.integers(0, 2, shape),
    "sparse": lambda rng, shape: rng.poisson(0.2, shape),
    "signed": lambda rng, shape: rng.integers(-3, 4, shape),
    "normal": lambda rng, shape: rng.normal(size=shape).round(2),
    "heavy": lambda rng, shape: rng.lognormal(2, 2, shape).round(),
    "ramp": lambda rng, shape: np.outer(np.arange(shape[0]), rng.uniform(size=shape[1]).round(3)),
    "twice": lambda rng, shape: rng.uniform(size=shape).round(3).repeat(2, axis=0),
}


@pytest.mark.parametrize("kind", DRAWS)
def test_chance_makes_no_totals(tmp_path, kind):
    rng, path = np.random.default_rng(0), tmp_path / "t.csv"
    for shape in [(rows, width) for rows in (3, 6, 30, 300) for width in (1, 2, 8)]:
        frame = pd.DataFrame(DRAWS[kind](rng, shape)).add_prefix("x")
        frame.to_csv(path, index=False)
        assert len(read_table(path, Columns())) == len(frame), shape


def test_terms_that_cancel_make_no_totals():
    """Their running sum stays as small as one term, so it often equals the next by chance."""
    for values in np.random.default_rng(0).normal(0, 10, size=(400, 180, 2)).round():
        assert not find_totals([read_table(pd.DataFrame(values), Columns())], Columns(), ()).any()


def test_a_second_mark_for_no_data_is_no_total(tmp_path):
    frame = pd.DataFrame({"units": [1.5, 9.96921e36, 2.25, 3.75, 9.96921e36]})
    assert len(kept(tmp_path / "t.csv", frame)) == 5


BRIEF = {"method": eb.methods.MCDropout(samples=2), "training": eb.Training(epochs=1)}


@pytest.fixture(scope="module")
def model():
    return eb.fit(sales(), "sales", **BRIEF)


@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
def test_a_dataframe_with_totals_is_predicted_whole_but_never_learnt_or_scored(model):
    frame = pd.concat([sales(), total(sales(), "Gesamtergebnis")], ignore_index=True)
    forecast = eb.files.PredictionColumns(mean="units")
    for call in [
        lambda: eb.fit(frame, "sales", **BRIEF),
        lambda: eb.fit(frame[["shop", "year"]], frame["sales"].to_numpy(), **BRIEF),
        lambda: eb.fit(sales(), "sales", **BRIEF).calibrate(frame),
        lambda: model.evaluate(frame),
        lambda: eb.files.evaluate(model, frame),
        lambda: eb.files.evaluate(forecast, frame, target="sales"),
        lambda: eb.ood.fit(None, frame[SUMMED]),
    ]:
        with pytest.raises(eb.InputError, match=r"1 row of totals.* index '25'.*keep_totals"):
            call()
    assert model.predict(frame).to_frame().index.equals(frame.index)
    assert model.evaluate(frame, columns=Columns(keep_totals=True)).n == 26


def test_a_mean_is_found_by_its_label_in_the_index():
    frame = sales().set_index("shop").astype(float)
    frame.loc["Mean"] = frame.mean()
    with pytest.raises(eb.InputError, match="index 'Mean'"):
        eb.fit(frame, "sales", **BRIEF)
