"""The plain call on tables with repeated units, or with a time."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import errorbar as eb

pytestmark = pytest.mark.slow
SMALL = {"net": eb.nets.MLP(hidden=(32, 32)), "training": eb.Training(epochs=60)}
NOISE = 0.3


def visits(first, subjects, each, seed=0):
    """Each subject has an effect of its own, with a standard deviation of 1."""
    rng, subject = np.random.default_rng([first, seed]), np.arange(subjects).repeat(each)
    effect, age, height = np.random.default_rng(first).normal(size=(3, subjects))[:, subject]
    dose = rng.normal(size=len(subject))
    return pd.DataFrame(
        {
            "subject": [f"s{first + number}" for number in subject],
            "age": age,
            "height": height,
            "dose": dose,
            "y": dose + effect + NOISE * rng.normal(size=len(subject)),
        }
    )


TRAIN, KNOWN, NEW = visits(0, 60, 8), visits(0, 60, 10, seed=1), visits(100, 600, 2)


@cache
def of_subjects(*dropped, method=None):
    return eb.fit(TRAIN.drop(columns=list(dropped)), "y", method=method, **SMALL)


def coverage(p, y):
    lower, upper = p.interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize("dropped", [(), ("subject",), ("age", "height")], ids=str)
def test_known_and_new_units_each_get_their_own_width(dropped):
    model = of_subjects(*dropped)
    known, new = model.predict(KNOWN), model.predict(NEW)
    assert "The rows fall into 60 units, by '" in str(model)
    # The spread of 60 effects is itself uncertain by 9%.
    assert coverage(new, NEW.y) == pytest.approx(0.9, abs=0.065)
    assert coverage(known, KNOWN.y) == pytest.approx(0.9, abs=0.05)
    assert np.median(known.std) < 0.65 * np.median(new.std)
    assert np.median(new.epistemic_std) > np.median(new.aleatoric_std)


def test_a_new_id_is_no_flag_and_does_not_move_the_mean():
    rows = NEW[:1].loc[[0] * 5].assign(subject=list("vwxyz"))
    p = of_subjects("age", "height").predict(rows)
    assert not any(p.flags)
    assert_allclose(p.mean, p.mean[0], rtol=1e-5)


def test_units_with_no_effect_of_their_own_cost_little():
    train, new = (
        rows.drop(columns="subject").assign(y=rows.dose + rows.age + NOISE * noise[: len(rows)])
        for rows, noise in zip(
            (TRAIN, NEW), np.random.default_rng(7).normal(size=(2, 1200)), strict=True
        )
    )
    p = eb.fit(train, "y", **SMALL).predict(new)
    assert np.median(p.std) == pytest.approx(NOISE, rel=0.3)


def test_a_method_with_one_split_covers_new_units_too():
    p = of_subjects(method="single").predict(NEW)
    assert coverage(p, NEW.y) == pytest.approx(0.9, abs=0.065)


def test_a_row_answers_alike_alone_among_others_and_after_saving(tmp_path):
    rows, model = pd.concat([KNOWN[:3], NEW[:3]]).iloc[[0, 3, 4, 1, 5, 2]], of_subjects()
    alone = np.concatenate([model.predict(rows[i : i + 1]).std for i in range(6)])
    model.save(tmp_path / "model")
    assert_allclose(model.predict(rows).std, alone, rtol=1e-4)
    assert_array_equal(eb.load(tmp_path / "model").predict(rows).std, model.predict(rows).std)


def test_the_scores_of_new_units_count_each_unit_once():
    rows = visits(1000, 12, 100)
    score = eb.evaluate(of_subjects().predict(rows), rows.y)["rmse"]
    assert score.high - score.low > 0.3  # For 1,200 independent rows it would be 0.08.


@pytest.mark.parametrize("options", [{"group": "subject"}, {"calibrate": False}], ids=str)
def test_the_search_for_units_is_overridden(options):
    model = eb.fit(TRAIN, "y", training=eb.Training(epochs=2), **options)
    assert "units" not in str(model)


def test_classes_of_new_units_are_less_sure_and_their_sets_cover():
    train, known, new = (
        rows.assign(y=np.where(rows.y > 0.7 * rows.dose, "up", "down"))
        for rows in (TRAIN, KNOWN, NEW)
    )
    model = eb.fit(train, "y", **SMALL)
    p = model.predict(new)
    assert -p.log_prob(new.y).mean() < np.log(2) + 0.03
    assert -model.predict(known).log_prob(known.y).mean() < 0.5
    assert p.sets(0.9)[np.arange(len(new)), (new.y == "up") * 1].mean() > 0.85


def walk(seed, days=400, step=0.15):
    """The level wanders, and forgets where it was within about a month."""
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=days), lfilter([step], [1, -0.95], rng.normal(size=days))
    dates = pd.date_range("2020-01-01", periods=days).strftime("%Y-%m-%d")
    return pd.DataFrame({"date": dates, "x": x, "y": x + level + NOISE * rng.normal(size=days)})


@cache
def of_walk(seed):
    return eb.fit(walk(seed)[:300], "y", **SMALL)


def test_later_rows_of_a_wandering_level_are_covered():
    later = [(of_walk(seed).predict(rows := walk(seed)[300:]), rows.y) for seed in range(6)]
    # One series has a standard error of about 0.12.
    assert np.mean([coverage(*pair) for pair in later]) == pytest.approx(0.9, abs=0.1)
    near, far = (np.mean([p.std[part] for p, _ in later]) for part in (np.s_[:5], np.s_[-5:]))
    assert far > 1.1 * near


def test_a_late_row_is_flagged_only_past_the_horizon_that_was_tested():
    model = of_walk(0)
    p = model.predict(pd.DataFrame({"date": ["2020-06-01", "2021-02-20", "2022-06-01"], "x": 0}))
    assert list(p.flags) == ["", "", "later than the backtest of date reached"]
    assert p.std[0] < p.std[1] < p.std[2]
    assert "days ahead" in str(model)


def test_later_rows_are_no_wider_where_nothing_drifts():
    spreads = []
    for rows in (walk(seed, step=0) for seed in range(6)):
        p = eb.fit(rows[:300], "y", **SMALL).predict(rows[300:])
        assert np.sqrt(np.mean((p.mean - rows.x[300:]) ** 2)) < NOISE / 2
        spreads.append(np.median(p.std))
    assert np.mean(spreads) == pytest.approx(NOISE, rel=0.3)


def test_a_trend_is_continued():
    rows = walk(0, step=0).assign(day=np.arange(400)).drop(columns="date")
    rows["y"] += 0.05 * rows.day
    p = eb.fit(rows[:300], "y", time="day", **SMALL).predict(later := rows[300:360])
    assert np.abs(p.mean - later.y).mean() < 0.75  # The last level would be off by 1.5.
    assert coverage(p, later.y) > 0.8


def test_a_year_of_two_digits_tells_the_time():
    rows = walk(0, step=0).assign(year=60 + np.arange(400) // 10).drop(columns="date")
    assert "Rows after the last 'year'" in str(eb.fit(rows, "y", **SMALL))


def test_group_and_time_work_together():
    def table(first, subjects, days):
        rows = visits(first, subjects, len(days)).assign(day=np.tile(days, subjects))
        return rows.assign(y=rows.y + 3 * np.sin(rows.day / 5)).drop(columns=["age", "height"])

    model = eb.fit(table(0, 30, range(20)), "y", group="subject", time="day", **SMALL)
    later = table(100, 100, range(20, 26))
    assert "Each group was held out whole" in str(model)
    assert "Rows after the last 'day'" in str(model)
    assert coverage(model.predict(later), later.y) > 0.8


def test_copies_of_a_row_count_once():
    rows = visits(0, 1300, 1)[["dose", "y"]]
    train = pd.concat([rows[:300], rows.loc[[0] * 600]])
    p = eb.fit(train, "y", **SMALL).predict(rows[300:])
    assert coverage(p, rows.y[300:]) == pytest.approx(0.9, abs=0.05)


def test_a_hole_in_the_range_counts_as_outside_it():
    x = np.r_[np.linspace(-3, -2, 100), np.linspace(2, 3, 100)]
    y = x + NOISE * np.random.default_rng(0).normal(size=200)
    p = eb.fit(pd.DataFrame({"x": x, "y": y}), "y", **SMALL).predict(pd.DataFrame({"x": [0, 2.5]}))
    assert list(p.flags) == ["in a gap in the training values of x", ""]
    assert p.std[0] > 3 * p.std[1]


@pytest.mark.parametrize("settings", [2, 3])
def test_intervals_hold_between_the_few_settings_of_a_dial(settings):
    rng, known = np.random.default_rng(1), np.linspace(100, 200, settings)
    rows = pd.DataFrame({"dial": np.r_[rng.choice(known, 300), rng.uniform(100, 200, 1000)]})
    rows["b"] = rng.random(1300)
    rows["y"] = rows.dial / 10 + rows.b + 0.05 * rng.normal(size=1300)
    model = eb.fit(rows[:300], "y", training=eb.Training(epochs=100))
    assert coverage(model.predict(rows[300:]), rows.y[300:]) > 0.85
    p = model.predict(pd.DataFrame({"dial": [*known, 200 - 1e-5, 125], "b": 0.5}))
    assert [flag != "" for flag in p.flags] == [False] * (settings + 1) + [True]
    assert p.std[:-1].max() < 0.2


def averages(p, y, size):
    """Return the prediction of the mean of each `size` rows, and the truth."""
    means = lambda values: np.reshape(values, (-1, size)).mean(1)  # noqa: E731
    return eb.propagate(p, means, samples=400), means(np.asarray(y))


@pytest.mark.parametrize("group", [None, "subject"])
def test_the_average_of_a_new_unit_is_covered(group, tmp_path):
    (eb.fit(TRAIN, "y", group=group, **SMALL) if group else of_subjects()).save(tmp_path / "model")
    rows = visits(2000, 300, 20)
    p = eb.load(tmp_path / "model").predict(rows)
    mean, truth = averages(p, rows.y, 20)
    assert coverage(mean, truth) == pytest.approx(0.9, abs=0.07)
    # Different units stay nearly independent, and each row keeps its own law.
    assert 0.05 < averages(p, rows.y, len(rows))[0].std[0] < 0.35
    assert coverage(p, p.sample(50, seed=0)) == pytest.approx(0.9, abs=0.01)


def test_the_average_of_a_later_week_is_covered():
    weeks = [
        averages(of_walk(seed).predict(rows := walk(seed)[300:398]), rows.y, 7) for seed in range(6)
    ]
    assert np.mean([coverage(*pair) for pair in weeks]) == pytest.approx(0.9, abs=0.1)
