import numpy as np
import pandas as pd
import pytest
from contract_cases import QUICK
from torch import nn

import errorbar as eb


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "y"])


def fit(*data, **options):
    return eb.fit(*data, method="single", training=QUICK, **options)


def test_a_target_among_the_features_is_refused(table):
    with pytest.raises(eb.InputError, match="also the column 'y'"):
        fit(table, table.y.to_numpy())
    assert "y  left out" in str(fit(table, table.y, columns=eb.Columns(drop="y")))


def test_a_group_given_as_a_series_is_not_a_feature(table):
    model = fit(
        table.assign(g=np.arange(60) % 6), "y", group=pd.Series(np.arange(60) % 6, name="g")
    )
    assert len(model.predict(table)) == 60


@pytest.mark.parametrize("labels", [[0, 1], [100, 250], ["01", "02"], ["missing", "present"]])
def test_classes_come_back_as_they_were_written(table, labels):
    model = fit(table.assign(y=labels * 30), "y", task="classification")
    assert list(map(repr, model.predict(table).classes.tolist())) == list(map(repr, labels))


def test_a_wild_target_is_named(table):
    table.loc[0, "y"] = 1e30
    with pytest.warns(eb.ErrorbarWarning, match=r"'y' has 1e\+30, far"):
        fit(table, "y")


def test_one_stray_value_does_not_switch_off_the_flags(table):
    table.loc[0, "a"] = 5000
    assert "far above" in fit(table, "y").predict(table[:1].assign(a=100)).flags[0]


def test_a_column_left_out_by_a_guess_is_a_warning(table):
    with pytest.warns(eb.ErrorbarWarning, match="Left out 'id'"):
        fit(table.assign(id=range(60)), "y")


@pytest.mark.parametrize("name", ["S", "NO", "COVID"])
def test_a_measurement_with_a_name_like_an_id_is_kept(table, name):
    values = np.random.default_rng(0).choice(5000, 60, replace=False)
    assert "left out" not in str(fit(table.assign(**{name: values}), "y"))


def test_a_likely_mark_for_missing_values_is_a_warning(table):
    table.loc[:4, "b"] = -999
    with pytest.warns(eb.ErrorbarWarning, match="-999 is far from the other values in 'b'"):
        fit(table, "y")


@pytest.mark.parametrize(
    ("rows", "method", "held_out"),
    [(50, "single", 10), (140, "ensemble", 20), (300, "single", 30), (50, "single(folds=2)", 25)],
)
def test_a_small_table_holds_out_more_than_a_tenth(rows, method, held_out):
    x, y = np.random.default_rng(0).normal(size=(2, rows))
    assert eb.fit(x, y, method=method, training=QUICK).held_out.n == held_out


def claims(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, np.where(rng.random(rows) < 0.7, 0, rng.gamma(2, 100 * np.exp(0.5 * x[:, 0])))


@pytest.mark.slow
def test_a_target_that_is_mostly_zero_gets_its_mean_and_coverage():
    model = eb.fit(*claims(1000, seed=0), training=eb.Training(epochs=30))
    x, y = claims(4000, seed=1)
    p = model.predict(x)
    assert p.mean.mean() == pytest.approx(0.3 * 200 * np.exp(0.125), rel=0.15)
    assert np.mean(y <= p.quantile(0.95)) == pytest.approx(0.95, abs=0.02)
    assert model.held_out["coverage"].low > 0.87


@pytest.mark.slow
def test_settings_that_do_not_suit_the_target_are_a_warning():
    settings = {"head": "student_t", "bounds": (None, None), "training": eb.Training(epochs=30)}
    with pytest.warns(eb.ErrorbarWarning, match="Try head='mixture'"):
        eb.fit(*claims(1000, seed=0), **settings)


@pytest.mark.slow
def test_narrow_intervals_are_blamed_on_calibration_if_that_is_off():
    x = (rng := np.random.default_rng(0)).normal(size=(200, 30))
    training = eb.Training(epochs=40, early_stopping=False)
    with pytest.warns(eb.ErrorbarWarning, match="hold only .* Calibration is turned off"):
        eb.fit(x, x[:, 0] + rng.normal(size=200), calibrate=False, training=training)


def test_forecasts_that_failed_widen_the_next():
    day = np.arange(700.0)
    y = np.maximum(day - 600, 0) + np.random.default_rng(0).normal(size=700)
    with pytest.warns(eb.ErrorbarWarning, match="periods are unlike the others"):
        p = eb.fit(day, y, time=day, training=eb.Training(epochs=20)).predict([300.5, 750])
    lower, upper = p.interval(0.9)
    assert upper[0] - lower[0] < 10
    assert lower[1] < 150 < upper[1]


@pytest.mark.slow
def test_a_last_layer_does_not_overfit_the_labels_that_it_chose():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(6000, 300))
    x = factors / np.arange(1, 301) ** 0.5 @ rng.normal(size=(300, 300))  # Like embeddings.
    signal, known = factors[:, :10].sum(1), np.arange(100)
    y = signal + 3 * rng.normal(size=6000) > 0
    for _ in range(7):
        model, left = eb.fit(x[known], y[known], net=nn.Linear), np.setdiff1d(range(3000), known)
        known = np.append(known, left[eb.select_to_label(model, x[left], n=100).position])
    models = (eb.fit(x[rows], y[rows], net=nn.Linear) for rows in (known, np.arange(800)))
    chosen, random = (np.mean(m.predict(x[3000:]).label == (signal[3000:] > 0)) for m in models)
    assert chosen > random
