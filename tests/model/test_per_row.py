"""What the user says of rows: which are held out, their weights, errors and censoring."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import errorbar as eb
from errorbar.cli import main
from errorbar.data.folds import in_proportion
from errorbar.metrics.inexact import inexact_scores
from errorbar.training import stage

NET = eb.nets.MLP(hidden=(24,), periodic=0, sparsity=0)
SMALL = {"net": NET, "training": eb.Training(epochs=30)}
QUICK = {"net": NET, "training": eb.Training(epochs=2)}
CLASSES = [getattr(eb.methods, name) for name in eb.methods.__all__]
ON_ROWS = [cls.name for cls in CLASSES if hasattr(cls, "name") and "regression" in cls.tasks]
SLOW = {"hmc", "subspace", "sgld", "sghmc", "card", "vi_latent", "dkl", "due"}
EVERY_METHOD = [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in ON_ROWS]
quietly = pytest.mark.filterwarnings("ignore::errorbar._errors.ErrorbarWarning")


def line(n, seed=0, std=1.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 2))
    return x, 2 * x[:, 0] + std * rng.normal(size=n), rng


def quickly(method):
    return {"method": method} | ({} if method == "gp" else QUICK)


@quietly
@pytest.mark.parametrize("method", EVERY_METHOD)
def test_held_out_rows_are_never_trained_on_and_give_the_scores(method, monkeypatch):
    (x, y, _), (new_x, new_y, _), seen = line(60), line(45, 1), [0]
    batch_rows = stage.batch_rows

    def spying(rows, *rest):
        seen.extend(own.max() for own in rows)
        return batch_rows(rows, *rest)

    monkeypatch.setattr(stage, "batch_rows", spying)
    model = eb.fit(x, y, held_out=(new_x, new_y), **quickly(method))
    assert max(seen) < 60
    assert model.held_out.n == 45
    own = model.evaluate(new_x, new_y)["rmse"].value
    assert model.held_out["rmse"].value == pytest.approx(own, rel=0.02)


@pytest.mark.parametrize("options", [SMALL, {"method": "gp"}])
def test_held_out_rows_set_the_width(options):
    (x, y, _), new, test = line(200, std=0.5), line(600, 1), line(4000, 2)
    model = eb.fit(x, y, held_out=new[:2], **options)
    assert model.evaluate(*test[:2])["coverage"].value == pytest.approx(0.9, abs=0.04)


def test_training_rows_are_refused_as_held_out():
    x, y, _ = line(100)
    with pytest.raises(eb.InputError, match="also among the training"):
        eb.fit(x, y, held_out=(x[:40], y[:40]))


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any), st.integers(0, 99))
def test_resampling_is_within_one_of_each_rows_share(weights, seed):
    weights = np.array(weights, float)
    times = np.bincount(in_proportion(weights, np.random.default_rng(seed)), minlength=len(weights))
    assert (np.abs(times - weights / weights.mean()) < 1).all()


def biased(n=6000):
    """Rows with a high error are kept five times as often, which lifts the mean by 0.53."""
    x, y, rng = line(n)
    chance = np.where(y > 2 * x[:, 0], 0.5, 0.1)
    kept = rng.random(n) < chance
    return x[kept], y[kept], 1 / chance[kept]


@pytest.mark.parametrize("method", ["cv_ensemble", "laplace", "bagging", "sngp"])
def test_weights_restore_the_populations_mean_and_coverage(method):
    (x, y, weights), (new_x, new_y, _) = biased(), line(5000, 1)
    model = eb.fit(x, y, weights=weights, method=method, **SMALL)
    p = model.predict(new_x)
    assert np.mean(p.mean - 2 * new_x[:, 0]) == pytest.approx(0, abs=0.15)
    assert eb.evaluate(p, new_y)["coverage"].value == pytest.approx(0.9, abs=0.05)
    # Unweighted, the errors of these rows have the same square, but another mean.
    own = model.evaluate(x, y, weights=weights)["mae"].value
    assert own == pytest.approx(np.average(abs(model.predict(x).mean - y), weights=weights))


def test_weights_reach_calibration_and_the_held_out_scores():
    x, errors, rng = line(2000, std=0)
    wide = rng.random(2000) < 0.2  # They are half of the population.
    y = errors + rng.normal(size=2000) * np.where(wide, 3, 1)
    model = eb.fit(x, y, weights=np.where(wide, 4, 1), head="point", **SMALL)
    assert model.held_out["rmse"].value == pytest.approx(5**0.5, rel=0.06)
    half = model.held_out["width"].value / 2
    assert np.mean(2 * stats.norm.cdf(half / np.array([1, 3])) - 1) == pytest.approx(0.9, abs=0.025)


def test_weights_restore_a_class_that_was_sampled_too_often():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1500, 2)), rng.random(1500) < 0.5
    estimator = eb.sklearn.Classifier(**SMALL).fit(x, y, sample_weight=np.where(y, 1, 9))
    assert estimator.predict_proba(x)[:, 1].mean() == pytest.approx(0.1, abs=0.02)


@quietly
def test_a_column_of_weights_is_no_feature_and_rows_of_no_weight_have_no_say(tmp_path):
    x, y, rng = line(80)
    table = pd.DataFrame({"a": x[:, 0], "w": rng.uniform(1, 2, 80), "y": y})
    extra = pd.DataFrame({"a": [0.1, 0.2, 0.3], "w": [0, 0, None], "y": [1e6, -1e6, None]})
    whole = pd.concat([extra, table], ignore_index=True)
    eb.fit(whole, "y", weights="w", **QUICK).save(tmp_path / "model.errorbar")
    plain = eb.fit(table[["a", "y"]], "y", weights=7 * table.w.to_numpy(), **QUICK)
    found = eb.load(tmp_path / "model.errorbar").predict(table[["a"]])
    np.testing.assert_allclose(found.mean, plain.predict(table).mean, atol=1e-3)


@quietly
@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.parametrize("role", ["weights", "noise", "censored"])
def test_every_method_heeds_them_or_refuses(method, role):
    x, y, _ = line(60)
    unable = {"gp", "card", "zigzag", "vi_latent", "sngp", "vbll", "dkl", "due"}
    values = 1.0 * (y > 0) + (role != "censored")
    if method == "gp" or (role != "weights" and method in unable):
        with pytest.raises(eb.InputError, match=f"{method} (counts all rows alike|needs exact)"):
            eb.fit(x, y, **{role: values}, **quickly(method))
    else:
        p = eb.fit(x, y, **{role: values}, **quickly(method)).predict(x)
        assert np.isfinite(p.interval()).all()


def test_known_errors_are_left_out_of_predictions():
    (x, y, rng), (new_x, new_y, _) = line(1500, std=0.3), line(4000, 1, std=0.3)
    noise = np.where(rng.random(1500) < 0.3, 0.1, 3.0)
    model = eb.fit(x, y + noise * rng.normal(size=1500), noise=noise, **SMALL)
    scores = eb.evaluate(model.predict(new_x), new_y)
    assert scores["coverage"].value == pytest.approx(0.9, abs=0.04)
    assert scores["rmse"].value < 0.32  # Counting the rows alike would add 2.5 * (p / 1500) ** 0.5.
    assert model.held_out["coverage"].value == pytest.approx(0.9, abs=0.03)


def test_errors_that_hide_the_spread_do_not_make_a_model_sure():
    (x, y, _), (new_x, new_y, _) = line(300), line(1000, 1, std=0)
    p = eb.fit(x, y, noise=np.ones(300), **SMALL).predict(new_x)
    assert eb.evaluate(p, new_y)["coverage"].value > 0.9
    assert p.std.mean() < 0.5


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("method", "head"), [("cv_ensemble", None), ("cv_ensemble", "mixture"), ("laplace", "normal")]
)
def test_censored_targets_give_the_uncensored_distribution(side, method, head):
    (x, y, rng), (new_x, new_y, _) = line(1500), line(5000, 1)
    limit = rng.normal(0.5, 1, 1500)
    censored = side * y > limit
    seen = np.where(censored, side * limit, y)
    model = eb.fit(x, seen, censored=side * censored, method=method, head=head, **SMALL)
    p = model.predict(new_x)
    assert p.cdf(side * 1.5).mean() == pytest.approx(np.mean(new_y < side * 1.5), abs=0.03)
    assert eb.evaluate(p, new_y)["coverage"].value == pytest.approx(0.9, abs=0.04)


def test_survival_times_stay_positive_and_a_cap_is_no_bound(tmp_path):
    x, z, _ = line(1200, std=0.7)
    table = pd.DataFrame({"a": x[:, 0], "days": np.exp(z).clip(max=3), "alive": np.exp(z) > 3})
    eb.fit(table[:900], "days", censored="alive", **SMALL).save(tmp_path / "model.errorbar")
    model = eb.load(tmp_path / "model.errorbar")
    p = model.predict(table[["a"]])
    assert p.quantile(0.001).min() >= 0
    assert 1 - p.cdf(6).mean() == pytest.approx(np.mean(np.exp(z) > 6), abs=0.03)
    assert model.evaluate(table[900:])["coverage"].value == pytest.approx(0.9, abs=0.05)
    for use in (model.calibrate, lambda rows: eb.files.evaluate(model, rows)):
        with pytest.raises(eb.InputError, match="needs exact targets"):
            use(table[900:])
    with pytest.warns(eb.ErrorbarWarning, match="count as exact"):
        model.evaluate(table[900:].drop(columns="alive"))


def test_inexact_scores_of_the_true_distribution():
    rng = np.random.default_rng(0)
    p, y = eb.Normal(np.zeros(20_000), 1), rng.normal(size=20_000)
    scores = inexact_scores(p, y.clip(max=0.5), censored=1 * (y > 0.5))
    nll = -np.where(y > 0.5, stats.norm.logsf(0.5), stats.norm.logpdf(y)).mean()
    assert scores["nll"].value == pytest.approx(nll)
    assert scores["coverage"].value == pytest.approx(0.9, abs=0.007)
    for noise in (0.3, 30):
        noisy = inexact_scores(p, y + noise * rng.normal(size=20_000), noise=noise)
        assert noisy["coverage"].value == pytest.approx(0.9, abs=0.007)


def test_units_and_dates_are_backtested_with_them():
    x, y, rng = line(400)
    table = pd.DataFrame({"a": x[:, 0], "y": y.clip(max=1), "w": rng.uniform(1, 3, 400)})
    table = table.assign(day=pd.date_range("2020-01-01", periods=400), capped=y > 1)
    model = eb.fit(table, "y", weights="w", censored="capped", **SMALL)
    (backtest,) = model.to_dict()["backtests"]
    assert all(0.7 < band["coverage"] <= 1 for band in backtest["scores"].values())


X, Y, _ = line(40)
TABLE = pd.DataFrame({"a": X[:, 0], "status": 1 * (Y < 1), "y": Y})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": np.ones(39)}, "one value for each of 40"),
        ({"weights": -np.ones(40)}, "negative"),
        ({"weights": np.zeros(40)}, "all zero"),
        ({"weights": np.full(40, np.nan)}, "NaN"),
        ({"weights": "wieght"}, "wieght"),
        ({"weights": TABLE.a.abs()[::-1]}, "another order"),
        ({"censored": np.full(40, 2)}, "unclear"),
        ({"censored": np.ones(40)}, "Every target is censored"),
        ({"censored": TABLE.status == 0}, "'status' of x tells which"),
        ({"noise": np.ones(40), "head": "point"}, "point head cannot take noise"),
        ({"noise": np.ones(40), "y": ["y", "a"]}, "one target"),
        ({"noise": np.ones(40), "held_out": TABLE + 0.1}, "held-out rows need their noise"),
    ],
)
def test_what_is_unclear_is_refused(arguments, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(TABLE, **{"y": "y"} | arguments)


@quietly
def test_the_command_takes_them(tmp_path, capsys):
    x, y, rng = line(160)
    table = pd.DataFrame({"a": x[:, 0], "y": y.clip(max=1), "capped": y > 1})
    table = table.assign(w=rng.uniform(1, 2, 160), error=rng.uniform(0, 0.1, 160))
    train, other, out = (str(tmp_path / name) for name in ("a.csv", "b.csv", "m.errorbar"))
    table[:100].to_csv(train, index=False)
    table[100:].to_csv(other, index=False)
    flags = (
        "--target y --weights w --noise error --censored capped --epochs 2 --optimiser SGD --json"
    )
    assert main(["fit", train, "--held-out", other, "--out", out, *flags.split()]) == 0
    said = json.loads(capsys.readouterr().out)
    assert [column["name"] for column in said["columns"] if column["kind"] != "ignored"] == ["a"]
    own = eb.load(out).evaluate(other, weights="w")
    assert said["held_out"]["scores"]["coverage"]["value"] == pytest.approx(
        own["coverage"].value, abs=0.01
    )


def test_weighted_rows_still_show_a_mean_that_is_off():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(900, 2)), rng.uniform(0.5, 2, 900)
    y = x[:, 0] + 0.3 * rng.normal(size=900) + (np.arange(900) >= 600)
    own = {"method": "single", "training": eb.Training(epochs=10), "weights": weights}
    with pytest.warns(eb.ErrorbarWarning, match="but the truth averages"):
        eb.fit(x[:600], y[:600], held_out=(x[600:], y[600:]), **own)
