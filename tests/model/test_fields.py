"""Curves and fields as targets, on simulations whose errors are known."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from torch import nn

import errorbar as eb
from errorbar.cli import main
from errorbar.data.fields import FieldBasis

GRID = np.linspace(0, 1, 12)
MODES = np.stack([np.outer(np.sin(np.pi * k * GRID), GRID**k) for k in (1, 2, 3)]).round(12)
QUICK = eb.Training(epochs=60)


def fields(n, seed, noise=0.02):
    """Two modes follow x. The third is random, and so is each site. Three sides are walls."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, size=(n, 2))
    y = np.tensordot(np.column_stack([2 * x[:, 0], x[:, 1] ** 2, rng.normal(0, 0.3, n)]), MODES, 1)
    return x, 0.1 + y + noise * rng.normal(size=y.shape) * (MODES[0] != 0)


@cache
def model(seed=0):
    return eb.fit(*fields(300, seed), training=QUICK)


def inside(ends, y):
    return (ends[0] <= y) & (y <= ends[1])


def test_the_basis_has_the_rank_of_the_signal_and_leaves_the_noise():
    basis = FieldBasis.fit(fields(300, 0)[1])
    assert len(basis.vectors) == 3
    assert basis.rest[:, MODES[0].ravel() != 0].std() == pytest.approx(0.02, rel=0.05)


# With the second seed, the errors of the coefficients are strongly correlated.
@pytest.mark.parametrize("seed", [0, 3])
def test_intervals_bands_and_integrals_cover(seed):
    x, y = fields(600, 1)
    p, free = model(seed).predict(x), MODES[0] != 0
    assert p.shape == y.shape
    true = np.sqrt((0.3 * MODES[2]) ** 2 + 0.02**2)
    assert p.std.mean(0)[free] == pytest.approx(true[free], rel=0.25)
    # Three standard errors, of 300 examples that calibrate and 600 that test.
    margin = 3 * (0.09 / 300 + 0.09 / 600) ** 0.5
    assert inside(p.interval(0.9), y)[:, free].mean() == pytest.approx(0.9, abs=margin)
    assert inside(p.band(0.9), y).all((1, 2)).mean() == pytest.approx(0.9, abs=margin)
    most = inside(p.band(0.9, share=0.95), y).mean((1, 2)) >= 0.95
    assert most.mean() == pytest.approx(0.9, abs=margin)
    half = eb.propagate(p[:, :4], lambda some: some.sum((1, 2)), samples=300)
    assert inside(half.interval(0.9), y[:, :4].sum((1, 2))).mean() == pytest.approx(0.9, abs=margin)


def test_walls_are_exact():
    p = model().predict(fields(3, 1)[0])
    for values in (p.mean, *p.band(0.9), *p.sample(2, seed=0)):
        assert (values[:, 0] == 0.1).all()


def test_draws_have_each_sites_own_distribution():
    p = model().predict(fields(1, 1)[0])
    draws, free = p.sample(20_000, seed=0)[:, 0], MODES[0] != 0
    assert inside(p.interval(0.9), draws).mean(0)[free] == pytest.approx(0.9, abs=0.01)


def test_it_is_judged_calibrated_and_saved(tmp_path):
    x, y = fields(200, 2)
    assert "90% bands hold" in str(eb.report(model().predict(x), y, tmp_path / "report.html"))
    assert "Coverage by place" in (tmp_path / "report.html").read_text(encoding="utf-8")
    model().calibrate(x, y).save(tmp_path / "model.errorbar")
    conformal = eb.load(tmp_path / "model.errorbar")
    # On its own examples, the band holds the ceil(0.9 * 201) least surprising.
    assert "whole fields" in str(eb.verdict(conformal.predict(x), y))
    assert conformal.evaluate(x, y)["band_coverage"].value == 181 / 200
    total = [eb.propagate(m.predict(x[:1]), np.sum).std for m in (model(), conformal)]
    assert total[1] == pytest.approx(total[0])


def test_a_map_shows_where_intervals_fail():
    x, y = fields(200, 3)
    y[:, 5, 6] += 1
    shown = eb.plots.coverage_map(model().predict(x), y).images[0].get_array()
    assert shown[5, 6] == 0
    assert shown[2, 3] > 0.75
    assert shown.mask[0].all()


def test_missing_values_and_channels_in_other_units():
    x, y = fields(400, 4)
    y = np.stack([y[:, 3], 1e6 * y[:, 6]], axis=-1)  # (n, time, channel)
    gaps = np.random.default_rng(0).random(y.shape) < 0.2
    found = eb.fit(x[:200], np.where(gaps, np.nan, y)[:200], training=QUICK)
    p = found.predict(x[200:])
    assert (((p.mean - y[200:]) ** 2).mean((0, 1)) < 0.1 * y.var(0).mean(0)).all()
    assert found.evaluate(x[200:], y[200:])["coverage"].value == pytest.approx(0.9, abs=0.07)


def runs(n, seed):
    """Damped waves, and a copy in which each stops at some time in its second half."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 10, 60)
    x = rng.uniform(size=(n, 3))
    y = (1 + x[:, :1]) * np.exp(-(0.1 + 0.3 * x[:, 1:2]) * t) * np.sin((1 + 0.6 * x[:, 2:]) * t)
    y += 0.02 * rng.normal(size=y.shape)
    return x, y, np.where(np.arange(60) < rng.integers(30, 61, (n, 1)), y, np.nan)


def test_gaps_do_not_become_directions():
    _, y, short = runs(150, 0)
    whole, basis = FieldBasis.fit(y), FieldBasis.fit(short)
    assert abs(len(basis.vectors) - len(whole.vectors)) <= 1
    error = (basis.mean + basis.coefficients @ basis.vectors - y)[np.isnan(short)]
    assert np.sqrt(np.mean(error**2)) < 0.4 * y[np.isnan(short)].std()


def test_runs_that_stop_early_give_bands_for_whole_runs():
    (x, _, short), (new, y, _) = runs(150, 0), runs(600, 1)
    p = eb.fit(x, short, training=QUICK).predict(new)
    margin = 3 * (0.09 / 150 + 0.09 / 600) ** 0.5
    assert inside(p.band(0.9), y).all(1).mean() == pytest.approx(0.9, abs=margin)


def test_a_site_that_few_runs_have_is_no_wall():
    (x, y), (new, truth) = fields(60, 0), fields(200, 1)
    y[:, 5, 10], y[1:, 6, 10], y[3:, 7, 10], y[10:, 0, 0] = [np.nan] * 4
    p = eb.fit(x, y, training=QUICK).predict(new)
    assert (inside(p.interval(0.9), truth)[:, 5:8, 10].mean(0) > 0.5).all()
    assert (p.std[:, 0] == 0).all()


def test_held_out_fields_and_points_on_one_axis(tmp_path):
    (x, y), (more, truth) = fields(100, 5), fields(50, 6)
    pair = more, truth.reshape(50, -1)
    found = eb.fit(x, y.reshape(100, -1), task="field", held_out=pair, training=QUICK)
    assert found.held_out.n == 50
    eb.report(found.predict(more), pair[1], tmp_path / "report.html")
    assert (
        found.calibrate(*fields(20, 7)[:1], fields(20, 7)[1].reshape(20, -1))
        .predict(more)
        .guarantee
    )


def test_several_targets_learn_their_band_too():
    x, y = fields(800, 8)
    curves = y[:, 2, 1:]
    p = eb.fit(x[:300], curves[:300], training=QUICK).predict(x[300:])
    assert inside(p.band(0.9), curves[300:]).all(1).mean() == pytest.approx(0.9, abs=0.065)


@pytest.mark.slow
def test_fields_from_fields_have_coherent_draws():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 8, 8)).astype(np.float32)
    y = x + 0.5 * rng.normal(size=(900, 1, 1)) + 0.1 * rng.normal(size=x.shape)
    p = eb.fit(x[:600], y[:600], training=eb.Training(epochs=3)).predict(x[600:])
    totals = eb.propagate(p, lambda some: some.sum((1, 2)), samples=256)
    assert inside(totals.interval(0.9), y[600:].sum((1, 2))).mean() == pytest.approx(0.9, abs=0.08)
    assert inside(p.band(0.9), y[600:]).all((1, 2)).mean() == pytest.approx(0.9, abs=0.09)


class Operator(nn.Module):
    """Like an FNO, it has complex weights, and reshapes its last layer's output."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.modes = nn.Parameter(torch.ones(inputs, 3, 3, dtype=torch.cfloat))
        self.last, self.outputs = nn.Conv1d(inputs, outputs, 1), outputs

    def forward(self, x):
        h = torch.fft.irfft2(torch.fft.rfft2(x)[..., :3, :3] * self.modes, x.shape[2:])
        return self.last(h.flatten(2)).reshape(len(x), self.outputs, *x.shape[2:])


@cache
def operator_data():
    """The error is smooth, and grows from the top row down."""
    torch.manual_seed(0)
    net, x, rng = Operator(1, 1), torch.randn(800, 1, 8, 8).numpy(), np.random.default_rng(0)
    net.last.weight.data[:] = 3
    std = np.linspace(0.02, 0.3, 8)[:, None] * np.ones(8)
    error = std * (0.8 * rng.normal(size=(800, 1, 1, 1)) + 0.6 * rng.normal(size=x.shape))
    return net, x, net(torch.from_numpy(x)).detach().numpy() + error, std


@pytest.mark.parametrize("wrapping", [True, False])
def test_a_neural_operator_gets_bands_and_coherent_draws(wrapping, tmp_path):
    net, x, y, std = operator_data()
    call = partial(eb.wrap, net)
    if not wrapping:
        training = eb.Training(epochs=25, learning_rate=0.05)
        call = partial(eb.fit, net=Operator, method="single", training=training)
    call(x[:200], y[:200], held_out=(x[200:500], y[200:500])).save(tmp_path / "model.errorbar")
    found = eb.load(tmp_path / "model.errorbar", net=Operator)
    p, y, margin = found.predict(x[500:]), y[500:], 3 * (2 * 0.09 / 300) ** 0.5
    assert p.std.mean(0)[0, 2:] == pytest.approx(std[2:], rel=0.25)
    assert inside(p.band(0.9), y).all((1, 2, 3)).mean() == pytest.approx(0.9, abs=margin)
    totals = eb.propagate(p, lambda some: some.sum((1, 2, 3)), samples=200)
    assert inside(totals.interval(0.9), y.sum((1, 2, 3))).mean() == pytest.approx(0.9, abs=margin)
    # On a finer grid, the errors do not average out either.
    finer = found.predict(x[:1].repeat(2, 2).repeat(2, 3))
    assert eb.propagate(finer, np.mean).std == pytest.approx(0.8 * std.mean(), rel=0.3)


def test_curves_with_errors_of_another_shape_cover_at_their_level():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(3000, 1))
    y = x * np.linspace(1, 2, 16) + rng.uniform(-1, 1, (3000, 16))
    p = eb.fit(x[:300], y[:300], bounds=(None, None), training=QUICK).predict(x[300:])
    # The likeliest t covers more than 0.95 of a uniform error.
    assert inside(p.interval(0.9), y[300:]).mean() == pytest.approx(0.9, abs=0.025)


def test_methods_are_compared_on_fields():
    def average(x, y, seed):
        return lambda new: eb.Normal(y.mean(0) + np.zeros((len(new), 1, 1)), y.std(0) + 1e-9)

    methods = {"single": "single", "average": average}
    found = eb.compare(*fields(90, 0), methods=methods, folds=2, seeds=1, training=QUICK)
    table = found.to_frame()
    assert [*table.index] == ["single", "average"]
    assert 0.6 < table.loc["single", "band_coverage"] <= 1


@pytest.mark.slow
def test_the_command_takes_fields(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (x, y), (new, truth) = fields(60, 0), fields(30, 1)
    np.savez("runs.npz", x_train=x, y_train=y, x_test=new, y_test=truth)
    np.savetxt("new.csv", new, delimiter=",", header="a,b", comments="")
    np.save("new.npy", truth)
    for line in (
        "fit new.csv --masks new.npy --epochs 5 --out table.errorbar",
        "compare runs.npz --methods single --folds 2 --seeds 1 --epochs 5",
        "fit runs.npz --epochs 5 --out raw.errorbar",
        "calibrate raw.errorbar runs.npz:test --save model.errorbar",
        "evaluate model.errorbar runs.npz:test",
        *["predict model.errorbar runs.npz:test --out fields.npz"] * 2,
    ):
        assert main(line.split()) == 0, line
    assert "bands hold 93%" in " ".join(capsys.readouterr().out.split())  # ceil(0.9 * 31) of 30.
    with np.load("fields.npz") as arrays:
        assert inside([arrays["band_lower"], arrays["band_upper"]], truth).all((1, 2)).sum() == 28
    for out in ("fields.csv", "runs.npz"):
        assert main(["predict", "model.errorbar", "new.npy", "--out", out]) != 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y[:5], {}, "at least 10 fields"),
        (lambda y: y * 0, {}, "all the same"),
        (lambda y: np.where(np.arange(20)[:, None, None] == 3, np.nan, y), {}, "all NaN"),
        (lambda y: y, {"bounds": (0, None)}, "no bounds"),
        (lambda y: y, {"net": nn.Linear(2, 144)}, "lambda inputs, outputs"),
    ],
)
def test_what_cannot_be_a_field_is_refused(change, options, message):
    x, y = fields(20, 0)
    with pytest.raises(eb.InputError, match=message):
        eb.fit(x[: len(y := change(y))], y, **options)
